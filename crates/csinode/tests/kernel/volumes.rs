//! Devices with filesystems.

use std::fs;

use csinode::*;
use rustix::thread::CapabilitySet;
use testkit::{Namespace, Need, Test, sh};

use crate::rig::*;
use testkit::loops::{Detach, attached};

const MAY_RESIZE: Need = Need::Probe("cap_sys_resource", || {
    has_sys_resource().then_some(()).ok_or("the capability is missing".to_owned())
});

fn has_sys_resource() -> bool {
    rustix::thread::capabilities(None).unwrap().effective.contains(CapabilitySet::SYS_RESOURCE)
}

pub fn tests() -> Vec<Test> {
    let ext4 = on_loops(testkit::tests![
        a_blank_device_is_not_formatted_for_a_reader,
        a_failed_stage_detaches_and_hides_its_flags,
        another_type_flag_or_volume_is_a_conflict,
        a_copy_in_another_namespace_keeps_the_device,
        a_device_is_published_with_no_staging,
        the_filesystem_under_a_directory_is_not_grown,
        mounted_ext4_says_which_capability_it_lacks,
    ]);
    let mut growth = for_each_type("volumes::a_volume_grows", a_volume_grows);
    let first = growth.remove(0).needs(MAY_RESIZE);
    let cycles =
        for_each_type("volumes::a_life_cycle_can_be_repeated", a_life_cycle_can_be_repeated);
    let two = for_each_type("volumes::a_volume_is_staged_at_two_paths", staged_at_two_paths);
    [ext4, growth, vec![first], cycles, two].into_iter().flatten().collect()
}

/// Each call is made by a new node, as after a restart.
fn a_life_cycle_can_be_repeated(fs_type: &'static str) {
    let (_detach, request, staging) = (Detach, of_type("v", fs_type), directory("s"));
    image("v", 320);
    for round in ["first", "second"] {
        twice(|| node().stage(&request, &staging, soon()));
        twice(|| node().publish(&request, at("t"), soon()));
        assert_eq!(mountns::MountStatus::of(at("t")).unwrap().fs_type(), fs_type);
        fs::write(at("t").join(round), round).unwrap();
        assert_eq!(fs::read("t/first").unwrap(), b"first");

        let stats = node().stats("v", at("t"), soon()).unwrap();
        let (bytes, total) = (stats.bytes().unwrap(), sh("df --output=size -B1 t | tail -1"));
        assert_eq!((bytes.total(), stats.finding()), (total.trim().parse().unwrap(), None));
        assert!(bytes.used().unwrap() + bytes.available().unwrap() <= bytes.total());
        assert_eq!(stats.inodes().is_some(), fs_type != "btrfs");

        twice(|| node().unpublish("v", at("t"), soon()));
        twice(|| node().unstage("v", &staging, soon()));
        assert!(!at("t").exists() && staging.exists() && attached().is_empty());
    }
}

/// The reader comes first, so the filesystem itself is read-only when the writer arrives.
fn staged_at_two_paths(fs_type: &'static str) {
    let (_detach, node, staging, second) = (Detach, node(), directory("s"), directory("ro"));
    image("v", 320);
    node.stage(&of_type("v", fs_type), &staging, soon()).unwrap();
    node.unstage("v", &staging, soon()).unwrap();
    for _ in 0..2 {
        twice(|| node.stage(&reader("v"), &second, soon()));
        node.stage(&writer("v"), &staging, soon()).unwrap();
        fs::write("s/file", "shared").unwrap();
        assert_eq!(fs::read("ro/file").unwrap(), b"shared");
        assert!(fs::write("ro/file", "").is_err());
        let published = node.publish(&writer("v").staging_path(&second), at("t"), soon());
        refused(published, ErrorKind::Precondition, "volume-read-only");
        node.unstage("v", &second, soon()).unwrap();
        assert_eq!(attached().len(), 1);
    }
    node.unstage("v", &staging, soon()).unwrap();
    assert!(attached().is_empty());
}

fn total(path: &str) -> u64 {
    node().stats("v", at(path), soon()).unwrap().bytes().unwrap().total() / MIB
}

fn a_volume_grows(fs_type: &'static str) {
    let (_detach, node, request) = (Detach, node(), of_type("v", fs_type));
    image("v", 320);
    node.stage(&request, directory("s"), soon()).unwrap();
    node.publish(&request.clone().read_only(true), at("t"), soon()).unwrap();
    let (before, to_640) = (total("t"), Expansion::new("v").required_bytes(640 * MIB));
    refused(node.expand(&to_640, at("t"), soon()), ErrorKind::Unavailable, "");
    image("v", 640);
    for _ in 0..2 {
        assert_eq!(node.expand(&to_640, at("t"), soon()).unwrap(), Some(640 * MIB));
    }
    assert!(total("t") > before + 280);

    node.unpublish("v", at("t"), soon()).unwrap();
    for (mib, findings) in [(640, &[][..]), (960, &["grown"])] {
        node.unstage("v", at("s"), soon()).unwrap();
        image("v", mib);
        assert_eq!(codes(node.stage(&request, at("s"), soon())), findings);
    }
    assert!(total("s") > before + 560);
}

fn mounted_ext4_says_which_capability_it_lacks() {
    let (_detach, node) = (Detach, node());
    if has_sys_resource() {
        rustix::thread::remove_capability_from_bounding_set(CapabilitySet::SYS_RESOURCE).unwrap();
        let mut rights = rustix::thread::capabilities(None).unwrap();
        rights.effective -= CapabilitySet::SYS_RESOURCE;
        rights.inheritable -= CapabilitySet::SYS_RESOURCE;
        rustix::thread::set_capabilities(None, rights).unwrap();
    }
    image("v", 32);
    node.stage(&writer("v"), directory("s"), soon()).unwrap();
    image("v", 96);
    let expanded = node.expand(&Expansion::new("v"), at("s"), soon());
    refused(expanded, ErrorKind::Precondition, "privilege-missing");
    node.unstage("v", at("s"), soon()).unwrap();
    assert_eq!(codes(node.stage(&writer("v"), at("s"), soon())), ["not-grown"]);
}

fn a_blank_device_is_not_formatted_for_a_reader() {
    let (_detach, file) = (Detach, image("v", 16));
    for request in [reader("v"), with("v", MountVolume::new().mount_flags(["noatime,ro"]))] {
        refused(
            node().stage(&request, directory("s"), soon()),
            ErrorKind::Precondition,
            "device-blank",
        );
    }
    refused(node().stage(&of_type("v", "vfat"), at("s"), soon()), ErrorKind::Unsupported, "");
    assert!(fs::read(file).unwrap().iter().all(|byte| *byte == 0) && attached().is_empty());
}

fn a_failed_stage_detaches_and_hides_its_flags() {
    let _detach = Detach;
    image("v", 16);
    for flag in ["errors=hunter2", "hunter2", "commit=1,hunter2"] {
        let request = with("v", MountVolume::new().mount_flags([flag]));
        let error = node().stage(&request, directory("s"), soon()).unwrap_err();
        let said = format!("{error} {error:?} {:?} {request:?}", error.finding());
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{said}");
        assert!(!said.contains("hunter2") && attached().is_empty(), "{said}");
    }
}

fn another_type_flag_or_volume_is_a_conflict() {
    let (_detach, node, staging) = (Detach, node(), directory("s"));
    let _ = [image("v", 16), image("w", 16)];
    node.stage(&of_type("v", " EXT4"), &staging, soon()).unwrap();
    assert_eq!(node.stage(&writer("v"), &staging, soon()).unwrap().outcome(), Outcome::Unchanged);
    let noexec = with("v", MountVolume::new().mount_flags(["noexec"]));
    for other in [of_type("v", "xfs"), reader("v"), noexec, writer("w")] {
        refused(node.stage(&other, &staging, soon()), ErrorKind::Conflict, "target-conflict");
    }
    assert_eq!(attached().len(), 1);

    // Nomad unstages after a stage that failed.
    assert_eq!(codes(node.unstage("w", &staging, soon())), ["other-volume"]);
    refused(node.unstage("none", &staging, soon()), ErrorKind::NotFound, "");
    refused(node.publish(&writer("w"), at("t"), soon()), ErrorKind::Precondition, "other-volume");
    refused(node.stats("w", &staging, soon()), ErrorKind::NotFound, "");
    assert!(is_mounted("s"));
    node.unstage("v", &staging, soon()).unwrap();
    let staged = node.stage(&of_type("v", "xfs"), &staging, soon());
    refused(staged, ErrorKind::Precondition, "other-filesystem");
}

fn a_copy_in_another_namespace_keeps_the_device() {
    let (_detach, node) = (Detach, node());
    image("v", 16);
    node.stage(&writer("v"), directory("s"), soon()).unwrap();
    let container = Namespace::copy();
    let error = refused(node.unstage("v", at("s"), soon()), ErrorKind::Busy, "device-busy");
    assert!(error.to_string().contains(&format!("pid {}", container.pid())), "{error}");
    drop(container);
    node.unstage("v", at("s"), soon()).unwrap();
    assert!(attached().is_empty());
}

fn a_device_is_published_with_no_staging() {
    let (_detach, node) = (Detach, node().staging(false));
    image("v", 16);
    twice(|| node.publish(&writer("v"), at("a"), soon()));
    twice(|| node.publish(&writer("v").read_only(true), at("b"), soon()));
    fs::write("a/file", "x").unwrap();
    assert!(fs::read("b/file").is_ok() && fs::write("b/file", "").is_err());
    node.unpublish("v", at("a"), soon()).unwrap();
    assert_eq!(attached().len(), 1);
    node.unpublish("v", at("b"), soon()).unwrap();
    assert!(attached().is_empty());
}

fn the_filesystem_under_a_directory_is_not_grown() {
    let (_detach, expansion) = (Detach, Expansion::new("d").required_bytes(64 * MIB));
    image("host", 16);
    node().stage(&writer("host"), directory("d.dir"), soon()).unwrap();
    node().stage(&writer("d"), directory("s"), soon()).unwrap();
    assert_eq!(node().expand(&expansion, at("s"), soon()).unwrap(), None);
    let unknown = Node::new(Always(Source::Directory(at("d.dir"))));
    refused(unknown.expand(&expansion, at("s"), soon()), ErrorKind::Unsupported, "");
}
