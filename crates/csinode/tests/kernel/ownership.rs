//! A call removes only what is proved to be its volume's, and does remove that.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use csinode::*;
use testkit::{Bindfs, Namespace, Need, Test, sh, wait_until};

use crate::rig::*;
use testkit::loops::{Detach, attached};

pub fn tests() -> Vec<Test> {
    let mut tests = testkit::tests![
        a_symlink_is_never_followed,
        another_volume_beneath_stays,
        another_volume_on_top_is_an_error,
        with_no_locate_the_top_mount_is_the_volume,
        a_dead_mount_of_another_volume_stays,
        a_directory_that_a_container_has_is_not_deleted,
        a_failed_publish_leaves_a_dead_target_in_place: [Need::Fuse, Need::Program("bindfs")],
    ];
    tests.extend(on_loops(testkit::tests![
        a_raw_device_that_a_container_has_is_busy,
        a_raw_device_that_a_large_container_has_is_busy,
        a_deleted_image_is_taken_down,
        a_refused_stage_leaves_another_programs_loop_device,
        a_deleted_image_is_left_to_its_own_volume,
        a_frozen_filesystem_is_named_with_its_cure: [Need::Program("fsfreeze")],
    ]));
    tests
}

fn a_symlink_is_never_followed() {
    let (_, node) = (directory("v.dir"), node());
    node.stage(&writer("v"), directory("s"), soon()).unwrap();
    symlink(directory("elsewhere"), "link").unwrap();
    symlink(at("s"), "to-staging").unwrap();
    for link in ["link", "link/", "to-staging"].map(at) {
        refused(
            node.stage(&writer("v"), &link, soon()),
            ErrorKind::InvalidInput,
            "target-is-symlink",
        );
        refused(
            node.publish(&writer("v"), &link, soon()),
            ErrorKind::InvalidInput,
            "target-is-symlink",
        );
        refused(node.stats("v", &link, soon()), ErrorKind::NotFound, "");
        assert_eq!(codes(node.unpublish("v", &link, soon())), ["target-is-symlink"]);
        assert_eq!(codes(node.unstage("v", &link, soon())), ["target-is-symlink"]);
    }
    let through_link = writer("v").staging_path(at("to-staging"));
    refused(node.publish(&through_link, at("t"), soon()), ErrorKind::Precondition, "not-staged");
    fs::write("elsewhere/device", "").unwrap();
    node.unstage("v", at("link"), soon()).unwrap();
    assert!(is_mounted("s") && !is_mounted("elsewhere") && at("elsewhere/device").exists());
}

/// The directories `a.dir` and `b.dir` are bound on `t`, in the given order.
fn stack(order: &[&str]) {
    sh("mkdir a.dir b.dir t; touch a.dir/a b.dir/b");
    for id in order {
        sh(&format!("mount --bind {id}.dir t"));
    }
}

fn another_volume_beneath_stays() {
    stack(&["b", "a", "a"]);
    for _ in 0..2 {
        assert_eq!(codes(node().unpublish("a", at("t"), soon())), ["other-volume"]);
        assert!(at("t/b").exists());
    }
}

fn another_volume_on_top_is_an_error() {
    stack(&["a", "b"]);
    refused(node().unpublish("a", at("t"), soon()), ErrorKind::Busy, "other-volume");
    refused(node().unstage("a", at("t"), soon()), ErrorKind::Busy, "other-volume");
    assert!(at("t/b").exists());
    node().unpublish("b", at("t"), soon()).unwrap();
    node().unpublish("a", at("t"), soon()).unwrap();
    assert!(!at("t").exists());
}

fn with_no_locate_the_top_mount_is_the_volume() {
    stack(&["b", "a", "a"]);
    let node = Node::new(Always(Source::Directory(at("a.dir"))));
    assert_eq!(codes(node.unpublish("a", at("t"), soon())), ["other-volume"]);
    assert!(at("t/b").exists());
}

fn a_dead_mount_of_another_volume_stays() {
    stack(&["b"]);
    fs::remove_dir_all("b.dir").unwrap();
    let node = node().staging(false);
    assert_eq!(codes(node.unpublish("a", at("t"), soon())), ["other-volume"]);
    refused(node.publish(&writer("a"), at("t"), soon()), ErrorKind::Conflict, "other-volume");
    refused(node.stats("a", at("t"), soon()), ErrorKind::NotFound, "");
    assert_eq!(codes(node.unpublish("b", at("t"), soon())), ["broken-mount-removed"]);
}

fn a_directory_that_a_container_has_is_not_deleted() {
    let (source, container) = (directory("v.dir"), Namespace::copy());
    let delete = || {
        let source = source.clone();
        node().delete("v", soon(), || {
            fs::remove_dir(source).map_err(|it| Error::io("delete", "v", it))
        })
    };
    let inside = directory("inside");
    container.run(|| mountns::Bind::new(&source).ensure(inside)).unwrap();
    let error = refused(delete(), ErrorKind::Busy, "volume-in-use");
    assert!(error.to_string().contains(&format!("pid {}", container.pid())), "{error}");
    drop(container);
    delete().unwrap();
    assert!(!source.exists());
}

/// Removing the target would take it from the running container too.
fn a_failed_publish_leaves_a_dead_target_in_place() {
    let server = Bindfs::mount("real", "remote");
    let node = Node::new(Always(Source::Directory(at("remote")))).host(Host::Here);
    node.stage(&writer("v"), directory("s"), soon()).unwrap();
    node.publish(&writer("v"), at("t"), soon()).unwrap();
    let container = Namespace::copy();
    drop(server);
    let error = refused(
        node.publish(&writer("v"), at("t"), soon()),
        ErrorKind::Precondition,
        "mount-broken",
    );
    assert!(error.not_undone().is_empty() && is_mounted("t"));

    mountns::Unmount::new().ensure(at("remote")).unwrap();
    let _server = Bindfs::mount("real", "remote");
    node.stage(&writer("v"), at("s"), soon()).unwrap();
    assert!(codes(node.publish(&writer("v"), at("t"), soon())).contains(&"broken-mount-removed"));
    fs::write("t/file", "").unwrap();
    assert!(container.run(|| at("t/file").exists()));
}

fn a_raw_device_that_a_container_has_is_busy() {
    let (_detach, node) = (Detach, node());
    image("v", 16);
    for read_only in [false, true] {
        node.stage(&raw("v"), directory("s"), soon()).unwrap();
        node.publish(&raw("v").read_only(read_only), at("t"), soon()).unwrap();
        let container = Namespace::copy();
        container
            .run(|| mountns::Bind::new(at("t")).create_target(true).ensure(at("xvda")))
            .unwrap();
        node.unpublish("v", at("t"), soon()).unwrap();
        let error = refused(node.unstage("v", at("s"), soon()), ErrorKind::Busy, "device-busy");
        assert!(error.to_string().contains("xvda") && !error.not_undone().is_empty(), "{error}");
        refused(node.delete("v", soon(), || panic!("deleted")), ErrorKind::Busy, "device-busy");
        refused(node.stage(&writer("v"), at("s"), soon()), ErrorKind::Busy, "device-busy");
        assert_eq!(attached().len(), 1 + usize::from(read_only));
        drop(container);
        node.unstage("v", at("s"), soon()).unwrap();
        assert!(attached().is_empty());
    }
}

/// Among this many mounts, the tables are read only if the index of mounts cannot rule a use out.
fn a_raw_device_that_a_large_container_has_is_busy() {
    let crowd = testkit::tmpfs("crowd");
    for level in 0..9 {
        rustix::mount::mount_bind_recursive(&crowd, directory(&format!("crowd/{level}"))).unwrap();
    }
    a_raw_device_that_a_container_has_is_busy();
}

fn a_refused_stage_leaves_another_programs_loop_device() {
    let _detach = Detach;
    image("v", 16);
    let theirs = sh("losetup --find --show --read-only v.img");
    refused(node().stage(&writer("v"), directory("s"), soon()), ErrorKind::Busy, "device-busy");
    assert_eq!(attached(), [theirs.trim()]);
}

fn a_deleted_image_is_taken_down() {
    let (_detach, node) = (Detach, node());
    let losses = ["rm v.img", "rm v.img; truncate -s 16M v.img", "mkdir -p v; mv v.img v/moved"];
    for (request, loss) in
        [writer("v"), raw("v")].iter().flat_map(|it| losses.map(|loss| (it, loss)))
    {
        image("v", 16);
        node.stage(request, directory("s"), soon()).unwrap();
        node.publish(&request.clone().read_only(true), at("t"), soon()).unwrap();
        sh(loss);
        twice(|| node.unpublish("v", at("t"), soon()));
        twice(|| node.unstage("v", at("s"), soon()));
        assert!(!at("t").exists() && !is_mounted("s") && attached().is_empty(), "{loss}");
    }
}

fn a_deleted_image_is_left_to_its_own_volume() {
    let (_detach, node) = (Detach, node());
    let _ = [image("v", 16), image("w", 16)];
    node.stage(&writer("v"), directory("s"), soon()).unwrap();
    fs::remove_file("v.img").unwrap();
    assert_eq!(codes(node.unstage("w", at("s"), soon())), ["other-volume"]);
    // It still works, so a workload that uses it keeps it.
    let held = File::create("s/file").unwrap();
    assert_eq!(node.unstage("v", at("s"), soon()).unwrap_err().kind(), ErrorKind::Busy);
    drop(held);
    node.unstage("v", at("s"), soon()).unwrap();
}

fn a_frozen_filesystem_is_named_with_its_cure() {
    let (_detach, node) = (Detach, node());
    image("v", 16);
    node.stage(&writer("v"), directory("s"), soon()).unwrap();
    sh("fsfreeze --freeze s");
    let unstaged = node.unstage("v", at("s"), soon());
    let staged = node.stage(&writer("v"), at("s"), soon());
    sh(&format!("mountpoint -q s || mount {} s; fsfreeze --unfreeze s", attached()[0]));
    staged.unwrap();
    let error = refused(unstaged, ErrorKind::Busy, "device-busy");
    assert!(error.to_string().contains("fsfreeze --unfreeze"), "{error}");
    wait_until("it is unstaged", || node.unstage("v", at("s"), soon()).is_ok());
}
