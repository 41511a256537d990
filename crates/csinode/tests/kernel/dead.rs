//! Mounts that have died, hung, or been stopped by errors.

use std::fs::{self, File};

use csinode::*;
use testkit::{Bindfs, Need, Test, after, sh};

use crate::rig::*;
use testkit::loops::{Detach, attached};

pub fn tests() -> Vec<Test> {
    let mut tests = testkit::tests![
        dead_mounts_are_replaced_and_removed: [Need::Fuse, Need::Program("bindfs")],
        a_hung_mount_is_reported_and_kept: [Need::Fuse, Need::Program("bindfs")],
        a_share_whose_server_died_is_published_again: [Need::Fuse, Need::Program("bindfs"), Need::PidNamespace],
        a_deleted_directory_is_unpublished,
        a_live_mount_in_use_is_never_detached_lazily,
    ];
    tests.extend(on_loops(testkit::tests![
        ext4_that_errors_have_stopped_takes_no_writer,
        xfs_that_was_shut_down_is_staged_again: [Need::Filesystem("xfs"), Need::Program("xfs_io")],
    ]));
    tests
}

fn fault(node: &Node<impl Driver>, path: &str, seconds: f64) -> Option<&'static str> {
    node.stats("v", at(path), after(seconds)).unwrap().finding().map(Finding::code)
}

fn served() -> (Bindfs, Node<Always>) {
    let server = Bindfs::mount("real", "remote");
    let node = Node::new(Always(Source::Directory(at("remote")))).host(Host::Here);
    node.stage(&writer("v"), directory("s"), soon()).unwrap();
    node.publish(&writer("v"), at("t"), soon()).unwrap();
    fs::write("t/file", "data").unwrap();
    (server, node)
}

fn dead_mounts_are_replaced_and_removed() {
    let (server, node) = served();
    node.publish(&writer("v"), at("held"), soon()).unwrap();
    let _held = File::open("held/file").unwrap();
    assert_eq!(fault(&node, "t", 120.0), None);
    drop(server);
    assert_eq!(fault(&node, "t", 120.0), Some("mount-broken"));
    refused(node.publish(&writer("v"), at("new"), soon()), ErrorKind::Precondition, "mount-broken");
    assert_eq!(codes(node.unpublish("v", at("held"), soon())), ["broken-mount-removed"]);
    assert!(!at("held").exists());

    mountns::Unmount::new().ensure(at("remote")).unwrap();
    let server = Bindfs::mount("real", "remote");
    assert_eq!(codes(node.stage(&writer("v"), at("s"), soon())), ["broken-mount-removed"]);
    assert_eq!(codes(node.publish(&writer("v"), at("t"), soon())), ["broken-mount-removed"]);
    assert_eq!(fs::read("t/file").unwrap(), b"data");

    drop(server);
    twice(|| node.unpublish("v", at("t"), soon()));
    twice(|| node.unstage("v", at("s"), soon()));
}

/// A mount program and no staging, as with NFS.
fn a_share_whose_server_died_is_published_again() {
    let script = r#"bindfs -f "$@" & echo $! >pid; until mountpoint -q "$2"; do sleep 0.01; done"#;
    fs::write("mount.sh", format!("#!/bin/sh\n{script}\n")).unwrap();
    sh("chmod +x mount.sh; mkdir real; echo data >real/file");
    let share =
        Share::new("fuse", at("real").to_str().unwrap()).helper(Helper::Program(at("mount.sh")));
    let node = Node::new(Always(Source::Share(share))).host(Host::Here).staging(false);
    let request = writer("v").read_only(true);
    twice(|| node.publish(&request, at("t"), soon()));
    sh("kill -KILL $(cat pid)");
    testkit::wait_until("it is dead", || fault(&node, "t", 120.0) == Some("mount-broken"));
    assert_eq!(codes(node.publish(&request, at("t"), soon())), ["broken-mount-removed"]);
    assert!(fs::read("t/file").unwrap() == b"data\n" && fs::write("t/file", "").is_err());
    twice(|| node.unpublish("v", at("t"), soon()));
}

fn a_hung_mount_is_reported_and_kept() {
    let (server, node) = served();
    server.stop();
    assert_eq!(fault(&node, "t", 2.0), Some("mount-hung"));
    refused(
        node.publish(&writer("v"), at("new"), after(2.0)),
        ErrorKind::Unavailable,
        "mount-hung",
    );
    refused(node.stage(&writer("v"), at("s"), after(2.0)), ErrorKind::Unavailable, "mount-hung");
    let expanded = node.expand(&Expansion::new("v"), at("t"), after(2.0));
    refused(expanded, ErrorKind::Unavailable, "mount-hung");
    node.unpublish("v", at("t"), soon()).unwrap();
    server.resume();
    assert_eq!(fault(&node, "s", 120.0), None);
}

fn a_deleted_directory_is_unpublished() {
    let (source, node) = (directory("v.dir"), node().staging(false));
    node.publish(&writer("v"), at("t"), soon()).unwrap();
    fs::remove_dir(source).unwrap();
    assert_eq!(codes(node.unpublish("v", at("t"), soon())), ["broken-mount-removed"]);
    assert!(!at("t").exists());
}

fn a_live_mount_in_use_is_never_detached_lazily() {
    let (_, node) = (directory("v.dir"), node().staging(false));
    node.publish(&writer("v"), at("t"), soon()).unwrap();
    let _held = File::create("t/file").unwrap();
    assert_eq!(node.unpublish("v", at("t"), soon()).unwrap_err().kind(), ErrorKind::Busy);
    assert!(is_mounted("t"));
}

fn ext4_that_errors_have_stopped_takes_no_writer() {
    let (_detach, node) = (Detach, node());
    let request = with("v", MountVolume::new().mount_flags(["errors=remount-ro"]));
    image("v", 16);
    node.stage(&request, directory("s"), soon()).unwrap();
    let name = attached().remove(0).replace("/dev/", "");
    fs::write(format!("/sys/fs/ext4/{name}/trigger_fs_error"), "a test").unwrap();
    assert!(fs::write("s/file", "").is_err());
    assert_eq!(fault(&node, "s", 120.0), Some("filesystem-read-only"));
    refused(
        node.publish(&request, at("t"), soon()),
        ErrorKind::Precondition,
        "filesystem-read-only",
    );
    assert!(node.stage(&request, at("s"), soon()).is_err());
    assert!(node.stage(&request, directory("second"), soon()).is_err() && !is_mounted("second"));
    node.publish(&request.clone().read_only(true), at("t"), soon()).unwrap();

    node.unpublish("v", at("t"), soon()).unwrap();
    node.unstage("v", at("s"), soon()).unwrap();
    node.stage(&request, at("s"), soon()).unwrap();
    fs::write("s/file", "").unwrap();
}

fn xfs_that_was_shut_down_is_staged_again() {
    let (_detach, node, request) = (Detach, node(), of_type("v", "xfs"));
    image("v", 320);
    node.stage(&request, directory("s"), soon()).unwrap();
    node.publish(&request, at("t"), soon()).unwrap();
    sh("echo data >t/file; sync -f t; xfs_io -x -c shutdown t");
    assert_eq!(fault(&node, "t", 120.0), Some("mount-broken"));
    // While a target holds the dead filesystem, a new mount would be just as dead.
    assert!(node.stage(&request, at("s"), soon()).is_err() && !is_mounted("s"));
    node.unpublish("v", at("t"), soon()).unwrap();
    node.stage(&request, at("s"), soon()).unwrap();
    assert_eq!(fs::read("s/file").unwrap(), b"data\n");
}
