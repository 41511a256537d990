//! Raw block volumes.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use csinode::*;
use testkit::{Test, sh};

use crate::rig::*;
use testkit::loops::{Detach, attached};

pub fn tests() -> Vec<Test> {
    on_loops(testkit::tests![
        a_read_only_target_cannot_be_written,
        the_device_goes_with_its_last_staging_path,
        raw_and_mounted_use_do_not_mix,
        a_new_dev_directory_changes_nothing,
        a_device_that_has_gone_is_dead,
        a_directory_as_target_is_named,
    ])
}

fn write(path: &str) -> std::io::Result<()> {
    let device = File::options().write(true).open(at(path))?;
    device.write_all_at(b"data", 0).and_then(|()| device.sync_all())
}

fn staged() -> Detach {
    let detach = Detach;
    image("v", 16);
    twice(|| node().stage(&raw("v"), directory("s"), soon()));
    detach
}

fn a_read_only_target_cannot_be_written() {
    let (_detach, node, read_only) = (staged(), node(), raw("v").read_only(true));
    twice(|| node.publish(&raw("v"), at("rw"), soon()));
    write("rw").unwrap();
    twice(|| node.publish(&read_only, at("ro"), soon()));
    assert!(fs::read("ro").unwrap().starts_with(b"data"));
    assert!(write("ro").is_err());
    // Not even root in the workload can turn it writable.
    sh("blockdev --setrw ro || true");
    assert!(write("ro").is_err());
    refused(node.publish(&raw("v"), at("ro"), soon()), ErrorKind::Conflict, "target-conflict");
    refused(node.publish(&read_only, at("rw"), soon()), ErrorKind::Conflict, "target-conflict");

    image("v", 24);
    assert_eq!(node.expand(&Expansion::new("v"), at("ro"), soon()).unwrap(), Some(24 * MIB));
    for path in ["s", "rw", "ro"] {
        let bytes = node.stats("v", at(path), soon()).unwrap().bytes().unwrap();
        assert_eq!((bytes.total(), bytes.used()), (24 * MIB, None), "{path}");
    }
    for path in ["rw", "ro"] {
        twice(|| node.unpublish("v", at(path), soon()));
        assert!(!at(path).exists());
    }
    assert_eq!(attached().len(), 2);
    twice(|| node.unstage("v", at("s"), soon()));
    assert!(attached().is_empty() && fs::read_dir("s").unwrap().count() == 0);
}

fn the_device_goes_with_its_last_staging_path() {
    let (_detach, node) = (staged(), node());
    node.stage(&raw("v"), directory("second"), soon()).unwrap();
    node.unstage("v", at("s"), soon()).unwrap();
    write("second/device").unwrap();
    node.unstage("v", at("second"), soon()).unwrap();
    assert!(attached().is_empty());
}

fn raw_and_mounted_use_do_not_mix() {
    let (_detach, node) = (staged(), node());
    refused(node.stage(&writer("v"), at("s"), soon()), ErrorKind::Conflict, "other-access-type");
    refused(
        node.publish(&writer("v"), at("t"), soon()),
        ErrorKind::Precondition,
        "other-access-type",
    );
    // It is blank, but a workload may be about to write to it.
    refused(node.stage(&writer("v"), directory("fs"), soon()), ErrorKind::Busy, "device-busy");
    assert_eq!(attached().len(), 1);
    directory("d.dir");
    refused(node.stage(&raw("d"), at("fs"), soon()), ErrorKind::Unsupported, "");
}

/// A restarted container has new nodes for the same devices.
fn a_new_dev_directory_changes_nothing() {
    let (_detach, node) = (staged(), node());
    node.publish(&raw("v"), at("t"), soon()).unwrap();
    sh(
        "mkdir dev; mount -t tmpfs dev dev; cp -a /dev/null /dev/loop-control dev; mount --bind dev /dev",
    );
    assert_eq!(node.stage(&raw("v"), at("s"), soon()).unwrap().outcome(), Outcome::Unchanged);
    assert_eq!(node.publish(&raw("v"), at("t"), soon()).unwrap().outcome(), Outcome::Unchanged);
    node.stage(&raw("v"), directory("second"), soon()).unwrap();
    node.unpublish("v", at("t"), soon()).unwrap();
    node.unstage("v", at("s"), soon()).unwrap();
    assert_eq!(attached().len(), 1);
    node.unstage("v", at("second"), soon()).unwrap();
    assert!(attached().is_empty());
}

fn a_device_that_has_gone_is_dead() {
    let (_detach, node) = (staged(), node());
    node.publish(&raw("v"), at("t"), soon()).unwrap();
    // Emptied and not detached, since another test would take its number.
    LoopDevice::find(image("v", 0)).unwrap().unwrap().refresh_size().unwrap();
    assert_eq!(node.stats("v", at("t"), soon()).unwrap().finding().unwrap().code(), "mount-broken");
    refused(node.publish(&raw("v"), at("other"), soon()), ErrorKind::Precondition, "mount-broken");
    node.unpublish("v", at("t"), soon()).unwrap();
    node.unstage("v", at("s"), soon()).unwrap();
    assert!(attached().is_empty());
}

fn a_directory_as_target_is_named() {
    let _detach = staged();
    let published = node().publish(&raw("v"), directory("t"), soon());
    refused(published, ErrorKind::InvalidInput, "wrong-target-type");
}
