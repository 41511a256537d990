//! A data directory that the plugin of version 0.1.0 made, at commit ba40fec.
//!
//! The archive has three volumes of 16 MiB. `ext4` and `directory` hold one file each. The mkfs of
//! `half-formatted` was killed at its twelfth write. Never make the archive again with a later plugin.

use std::fs;

use csinode::{Contents, Disk, LoopDevice};
use testkit::loops::Detach;
use testkit::{Need, Test, after, scratch, sh};

use crate::client::{Client, Kind, MIB};
use crate::plugin::Plugin;

const EXT4: Kind = Kind("ext4");
const HALF_FORMATTED: &str = "5175d12e9f1682149dbd1399c99c5201";

pub fn tests() -> Vec<Test> {
    let (tar, mkfs) = (Need::Program("tar"), Need::Program("mkfs.ext4"));
    testkit::tests![
        its_volumes_are_whole: [Need::Loop, tar, mkfs],
        its_unfinished_format_is_redone: [Need::Loop, tar, mkfs],
    ]
}

fn start() -> (Plugin, Client) {
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/data.tar.gz");
    fs::copy(archive, "data.tar.gz").unwrap();
    sh("tar -xzf data.tar.gz");
    Plugin::with_client(&[])
}

fn its_volumes_are_whole() {
    let (_detach, (_plugin, client)) = (Detach, start());
    let volumes = [
        (EXT4, "6ce5812ab98bf775dc5690c73950250f"),
        (Kind("directory"), "333178788eae3e0b14c9b07bbbb6232b"),
    ];
    for (kind, id) in volumes {
        let found = client.create(kind.request(kind.0)).unwrap();
        assert_eq!((found.id(), found.capacity_bytes()), (id, 16 * MIB));
        let path = client.mount(id, kind, kind.0);
        let text = fs::read_to_string(path.join("file")).unwrap();
        assert_eq!(text, format!("written by 0.1.0 to {}\n", kind.0));
        client.unstage(id, &path).unwrap();
        client.delete(id).unwrap();
        assert!(!scratch().join("data").join(id).exists());
    }
}

fn its_unfinished_format_is_redone() {
    let (_detach, (_plugin, client)) = (Detach, start());
    let image = scratch().join("data").join(HALF_FORMATTED).join("image");
    let contents = || {
        let device = LoopDevice::attach(&image, after(60.0)).unwrap();
        Disk::new(device.path()).contents(after(60.0)).unwrap()
    };
    assert_eq!(contents(), Contents::Unfinished);

    let path = client.mount(HALF_FORMATTED, EXT4, "staging");
    fs::write(path.join("file"), "new").unwrap();
    client.unstage(HALF_FORMATTED, &path).unwrap();
    assert_eq!(contents(), Contents::Filesystem("ext4".into()));
}
