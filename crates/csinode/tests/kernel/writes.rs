//! When in doubt, nothing is written to a device.

use std::fs;

use csinode::*;
use testkit::{Need, Test, sh};

use crate::rig::*;
use testkit::loops::{Detach, attached};

pub fn tests() -> Vec<Test> {
    let mut tests = on_loops(testkit::tests![
        marks_are_gone_before_anyone_can_write,
        a_full_disk_does_not_cost_the_journal,
        a_read_that_fails_for_blkid_formats_nothing,
        a_checker_that_met_io_errors_has_repaired_nothing,
        raw_use_and_a_filesystem_keep_each_other_out,
        a_failed_writer_leaves_the_readers_filesystem_read_only,
        a_failed_stage_lists_its_new_filesystem,
        a_dirty_filesystem_is_not_read_by_several_nodes,
        a_copy_of_xfs_is_staged_but_the_same_storage_is_not: [Need::Filesystem("xfs"), Need::Program("mkfs.xfs")],
    ]);
    tests.extend(for_each_type("writes::several_nodes_may_only_read", several_nodes_may_only_read));
    tests
}

fn in_mode(mode: AccessMode) -> Request {
    Request::new("v", Capability::mount(mode))
}

/// Leaves the volume with a file in it, and not staged.
fn with_a_file(request: &Request, mib: u64) {
    image(request.volume_id(), mib);
    node().stage(request, directory("s"), soon()).unwrap();
    fs::write("s/file", "precious").unwrap();
    node().unstage(request.volume_id(), at("s"), soon()).unwrap();
}

fn marks_are_gone_before_anyone_can_write() {
    let (_detach, node) = (Detach, node());
    // As when the plugin is killed and its mkfs goes on. ext2 is a type that the node does not make.
    stand_in("mkfs.ext4", r#"real/mkfs.ext4 "$@" -t $(cat type); exit 1"#);
    let ways = [vec![writer("v")], vec![reader("v"), writer("v")], vec![raw("v")]];
    for (fs_type, way) in
        ["ext4", "ext2"].iter().flat_map(|it| ways.iter().map(move |way| (it, way)))
    {
        fs::write("type", fs_type).unwrap();
        let file = image("v", 64);
        refused(
            node.stage(&writer("v"), directory("s"), soon()),
            ErrorKind::Other,
            "program-failed",
        );
        assert!(has_marks(&file));
        let paths = ["s", "second"].map(directory);
        for (request, path) in way.iter().zip(&paths) {
            node.stage(request, path, soon()).unwrap();
        }
        assert!(!has_marks(&file), "{fs_type}, {way:?}");
        paths.iter().for_each(|path| drop(node.unstage("v", path, soon()).unwrap()));
        fs::remove_file(file).unwrap();
    }
}

fn a_read_that_fails_for_blkid_formats_nothing() {
    let _detach = Detach;
    with_a_file(&writer("v"), 16);
    stand_in("blkid", r#"[ -e failed ] && exec real/blkid "$@"; touch failed; exit 2"#);
    let disk = Disk::new(LoopDevice::attach(image_of("v"), soon()).unwrap().path());
    assert_eq!(disk.blank_is_noise(true).ensure_formatted(soon()).unwrap(), Outcome::Unchanged);
}

/// The file's inode is only in the journal, and its place in the sparse image is a hole.
fn a_full_disk_does_not_cost_the_journal() {
    let (_detach, node) = (Detach, node());
    testkit::tmpfs("small");
    image("first", 64);
    node.stage(&writer("first"), directory("s"), soon()).unwrap();
    sh("for n in $(seq 200); do mkdir s/$n; done; echo precious >s/200/file; sync s/200/file s/200
        cp --sparse=always first.img small/v.img");
    node.unstage("first", at("s"), soon()).unwrap();
    sh("mount -o remount,size=$(df --output=used -k small | tail -1 | tr -d ' ')k small");
    let staged = node.stage(&writer("small/v"), at("s"), soon());
    let error = refused(staged, ErrorKind::Unavailable, "device-io-error");
    assert!(error.to_string().contains(&format!("os error {}", error.errno().unwrap())), "{error}");
    node.unstage("small/v", at("s"), soon()).unwrap();
    sh("mount -o remount,size=100m small");
    node.stage(&writer("small/v"), at("s"), soon()).unwrap();
    assert_eq!(fs::read("s/200/file").unwrap(), b"precious\n");
}

fn a_checker_that_met_io_errors_has_repaired_nothing() {
    let _detach = Detach;
    with_a_file(&writer("v"), 16);
    let script = r#"[ -e works ] && exec real/e2fsck "$@" >said
        echo 'Error writing block 9 (Input/output error).'; exit 1"#;
    stand_in("e2fsck", script);
    let staged = node().stage(&writer("v"), at("s"), soon());
    assert_eq!(refused(staged, ErrorKind::Unavailable, "device-io-error").not_undone().len(), 1);
    fs::write("works", "").unwrap();
    node().stage(&writer("v"), at("s"), soon()).unwrap();
    assert!(fs::read_to_string("said").unwrap().contains("check forced"));
}

fn raw_use_and_a_filesystem_keep_each_other_out() {
    let _detach = Detach;
    with_a_file(&writer("v"), 16);
    node().stage(&raw("v"), directory("raw"), soon()).unwrap();
    for request in [writer("v"), reader("v")] {
        refused(node().stage(&request, at("s"), soon()), ErrorKind::Busy, "device-busy");
    }
    refused(Disk::new(&attached()[0]).fsck(soon()), ErrorKind::Busy, "device-busy");
    node().unstage("v", at("raw"), soon()).unwrap();
    node().stage(&writer("v"), at("s"), soon()).unwrap();
    refused(node().stage(&raw("v"), at("raw"), soon()), ErrorKind::Busy, "device-busy");
}

fn a_failed_writer_leaves_the_readers_filesystem_read_only() {
    let _detach = Detach;
    with_a_file(&writer("v"), 16);
    node().stage(&reader("v"), at("s"), soon()).unwrap();
    let bad = with("v", MountVolume::new().mount_flags(["nosuchoption"]));
    let error = node().stage(&bad, directory("second"), soon()).unwrap_err();
    assert!(error.not_undone().is_empty(), "{error}");
    assert!(mountns::MountStatus::of(at("s")).unwrap().is_fs_read_only());
}

fn a_failed_stage_lists_its_new_filesystem() {
    let (_detach, bad) = (Detach, with("v", MountVolume::new().mount_flags(["nosuchoption"])));
    image("v", 16);
    let left = || node().stage(&bad, directory("s"), soon()).unwrap_err().not_undone().to_vec();
    assert_eq!([left(), left()], [vec!["The volume has been formatted"], vec![]]);
}

fn several_nodes_may_only_read(fs_type: &'static str) {
    let (_detach, node, file) = (Detach, node(), image("v", 320));
    let refuse_writers = || {
        for mode in [AccessMode::MultiNodeSingleWriter, AccessMode::MultiNodeMultiWriter] {
            let staged = node.stage(&in_mode(mode), directory("s"), soon());
            refused(staged, ErrorKind::Precondition, "not-a-cluster-filesystem");
        }
    };
    let modified = || fs::metadata(&file).unwrap().modified().unwrap();
    let blank = modified();
    refuse_writers();
    assert_eq!(modified(), blank);
    with_a_file(&of_type("v", fs_type), 320);
    let formatted = modified();
    refuse_writers();
    twice(|| node.stage(&in_mode(AccessMode::MultiNodeReaderOnly), directory("ro"), soon()));
    assert_eq!(fs::read("ro/file").unwrap(), b"precious");
    refused(node.stage(&writer("v"), at("s"), soon()), ErrorKind::Precondition, "volume-read-only");
    node.unstage("v", at("ro"), soon()).unwrap();
    assert_eq!(modified(), formatted);
}

/// A copy of a mounted filesystem is what another node sees of it.
fn a_dirty_filesystem_is_not_read_by_several_nodes() {
    let _detach = Detach;
    image("live", 16);
    node().stage(&writer("live"), directory("live"), soon()).unwrap();
    sh("sync -f live; cp live.img v.img; cp v.img before");
    let staged = node().stage(&in_mode(AccessMode::MultiNodeReaderOnly), directory("s"), soon());
    refused(staged, ErrorKind::Precondition, "filesystem-needs-recovery");
    sh("cmp v.img before");
}

fn a_copy_of_xfs_is_staged_but_the_same_storage_is_not() {
    let _detach = Detach;
    with_a_file(&of_type("v", "xfs"), 300);
    sh("cp --sparse=always v.img copy.img");
    node().stage(&writer("v"), at("s"), soon()).unwrap();
    twice(|| node().stage(&writer("copy"), directory("second"), soon()));
    assert_eq!(fs::read("second/file").unwrap(), b"precious");

    let second_path = sh("losetup --find --show v.img");
    let same = Node::new(Always(Source::device(second_path.trim()))).host(Host::Here);
    let error = same.stage(&writer("same"), directory("third"), soon()).unwrap_err();
    assert_eq!(error.errno(), Some(libc::EINVAL), "{error}");
}
