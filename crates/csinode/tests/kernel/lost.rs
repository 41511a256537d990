//! Volumes whose files are restored, moved or reached another way while they are mounted.

use std::fs;
use std::os::unix::fs::symlink;

use csinode::*;
use mountns::Unmount;
use testkit::{Bindfs, Need, Test, sh};

use crate::rig::*;
use crate::scene::Call::*;
use crate::scene::{Kind, Volume, state};
use testkit::loops::Detach;

pub fn tests() -> Vec<Test> {
    let bodies = [
        ("restored_beside_the_old_copy", restored_beside_the_old_copy as fn(Kind)),
        ("reached_through_a_second_mount", reached_through_a_second_mount),
        ("on_a_dead_server", on_a_dead_server),
        ("on_a_server_that_came_back", on_a_server_that_came_back),
    ];
    let mut tests = Vec::new();
    for kind in [Kind::Directory, Kind::Ext4, Kind::Raw] {
        for (name, body) in bodies {
            let test = kind.test(format!("lost::{kind:?}::{name}"), move || body(kind));
            tests.push(test.needs(Need::Fuse).needs(Need::Program("bindfs")));
        }
    }
    tests.push(Kind::Ext4.test("lost::an_image_is_known_by_its_first_name".into(), renamed));
    tests
}

fn published(volume: Volume) -> Volume {
    volume.must(&[Stage, Publish]);
    volume
}

/// A volume that the driver finds through a link to the share `remote`.
fn on_a_share(kind: Kind) -> (Bindfs, Volume) {
    let (server, volume) = (Bindfs::uncached("real", "remote"), Volume::new(kind, "v", "", ""));
    let (storage, node) = (volume.storage(), node().lock_directory(at("remote")));
    let name = storage.file_name().unwrap();
    fs::rename(&storage, at("real").join(name)).unwrap();
    symlink(at("remote").join(name), &storage).unwrap();
    (server, published(Volume { node, ..volume }))
}

fn is_abnormal(volume: &Volume) -> bool {
    let stats = volume.node.stats(&volume.id, &volume.target, soon()).unwrap();
    stats.finding().is_some_and(|finding| finding.code() == "mount-broken")
}

fn is_taken_down(volume: &Volume) -> bool {
    volume.must(&[Unpublish, Unstage, Unpublish, Unstage]);
    let is_left = |line: &String| {
        line.starts_with("loop") || line.contains("v-target") || line.contains("v-staging\":")
    };
    !state().iter().any(is_left) && !is_mounted("v-staging/device")
}

fn restored_beside_the_old_copy(kind: Kind) {
    let (_detach, volume) = (Detach, published(Volume::new(kind, "v", "", "")));
    sh(&format!("mkdir old; mv {0} old; cp -a old/* .", volume.storage().display()));
    assert!(is_abnormal(&volume));
    refused(volume.call(Delete, soon()), ErrorKind::Busy, "volume-in-use");
    assert!(is_taken_down(&volume));
    volume.must(&[Delete]);
}

/// As when each container of a plugin mounts the share itself.
fn reached_through_a_second_mount(kind: Kind) {
    let (_detach, (_first, volume)) = (Detach, on_a_share(kind));
    Unmount::new().lazy(true).ensure(at("remote")).unwrap();
    let _second = Bindfs::uncached("real", "remote");
    if kind != Kind::Directory {
        refused(LoopDevice::attach(volume.storage(), soon()), ErrorKind::Busy, "device-busy");
    }
    refused(volume.call(Delete, soon()), ErrorKind::Busy, "volume-in-use");
    assert!(is_taken_down(&volume));
    volume.must(&[Stage, Unstage]);
}

fn on_a_dead_server(kind: Kind) {
    let (_detach, (server, volume)) = (Detach, on_a_share(kind));
    drop(server);
    assert!(is_abnormal(&volume) && volume.call(Delete, soon()).is_err());
    assert!(is_taken_down(&volume));
    let staging = volume.staging.as_ref().unwrap();
    assert_eq!(codes(volume.node.unstage(&volume.id, staging, soon())), ["not-detached"]);
}

fn on_a_server_that_came_back(kind: Kind) {
    let (_detach, (server, volume)) = (Detach, on_a_share(kind));
    let written = Default::default();
    volume.check_data(&written);
    drop(server);
    Unmount::new().lazy(true).ensure(at("remote")).unwrap();
    let _server = Bindfs::uncached("real", "remote");
    assert!(is_abnormal(&volume));
    volume.must(&[Stage, Publish, Stats]);
    volume.check_data(&written);
    assert!(is_taken_down(&volume));
}

fn renamed() {
    let (_detach, volume) = (Detach, published(Volume::new(Kind::Ext4, "v", "", "")));
    fs::rename(volume.storage(), "trash").unwrap();
    assert!(is_taken_down(&volume) && testkit::loops::attached().is_empty());
}
