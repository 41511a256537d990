//! Directories and shares, and the rules about paths that hold for every kind.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use csinode::*;
use mountns::{Flags, MountStatus};
use testkit::{Need, Test, sh};

use crate::rig::*;

pub fn tests() -> Vec<Test> {
    testkit::tests![
        a_directory_is_published_with_its_flags,
        a_share_is_mounted_with_and_without_staging,
        missing_directories_and_mounts_are_refused,
        files_under_a_target_stay,
        a_single_writer_has_one_target,
        a_read_only_source_is_not_published_writable,
        no_descriptor_is_left_open,
        swarms_staging_directory_is_made_and_removed: [Need::Root],
        the_group_gets_the_files_and_nothing_else: [Need::Root],
        a_tree_that_is_too_deep_is_refused: [Need::Root],
    ]
}

fn a_directory_is_published_with_its_flags() {
    let (source, node) = (directory("v.dir"), node().staging(false));
    let request =
        with("v", MountVolume::new().mount_flags(["noexec", " nosuid,rw"])).read_only(true);
    twice(|| node.publish(&request, at("t"), soon()));
    let flags = MountStatus::of(at("t")).unwrap().flags();
    assert!(flags.contains(Flags::READ_ONLY | Flags::NO_EXEC | Flags::NO_SUID));
    refused(node.publish(&writer("v"), at("t"), soon()), ErrorKind::Conflict, "target-conflict");
    assert_eq!(Source::Directory(source).mount_points().unwrap(), [at("t")]);
    let discard = with("v", MountVolume::new().mount_flags(["discard"]));
    assert_eq!(codes(node.publish(&discard, at("u"), soon())), ["mount-flags-ignored"]);
    twice(|| node.unpublish("v", at("t"), soon()));
}

fn a_share_is_mounted_with_and_without_staging() {
    let share = Share::new("tmpfs", "filer:/v").options("size=1m".parse().unwrap());
    let new = || Node::new(Always(Source::Share(share.clone()))).host(Host::Here);
    twice(|| new().staging(false).publish(&writer("v"), at("direct"), soon()));
    assert_eq!(new().stats("v", at("direct"), soon()).unwrap().bytes().unwrap().total(), MIB);
    assert_eq!(new().expand(&Expansion::new("v"), at("direct"), soon()).unwrap(), None);
    let other = new().staging(false).publish(&writer("v").read_only(true), at("direct"), soon());
    refused(other, ErrorKind::Conflict, "target-conflict");

    twice(|| new().stage(&writer("v"), directory("s"), soon()));
    twice(|| new().publish(&writer("v"), at("t"), soon()));
    fs::write("t/file", "x").unwrap();
    assert!(at("s/file").exists());
    assert_eq!(Source::Share(share.clone()).mount_points().unwrap().len(), 3);
    twice(|| new().unpublish("v", at("t"), soon()));
    twice(|| new().unstage("v", at("s"), soon()));
}

fn missing_directories_and_mounts_are_refused() {
    let (_, node) = (directory("v.dir"), node());
    let missing = |result| refused::<Done>(result, ErrorKind::Precondition, "directory-missing");
    missing(node.stage(&writer("v"), at("s"), soon()));
    refused(node.publish(&writer("v"), at("t"), soon()), ErrorKind::Precondition, "not-staged");
    directory("s");
    refused(node.publish(&writer("v"), at("t"), soon()), ErrorKind::Precondition, "not-staged");
    node.stage(&writer("v"), at("s"), soon()).unwrap();
    assert_eq!(missing(node.publish(&writer("v"), at("a/t"), soon())).path(), Some(&*at("a")));
    assert!(!at("t").exists() && !at("a").exists());
    assert_eq!(node.unpublish("v", at("a/t"), soon()).unwrap().outcome(), Outcome::Unchanged);
    refused(node.stats("v", at("v.dir"), soon()), ErrorKind::NotFound, "");
}

fn files_under_a_target_stay() {
    let (_, node) = (directory("v.dir"), node().staging(false));
    fs::write(directory("t").join("stray"), "precious").unwrap();
    node.publish(&writer("v"), at("t"), soon()).unwrap();
    fs::write("t/file", "data").unwrap();
    for _ in 0..2 {
        refused(node.unpublish("v", at("t"), soon()), ErrorKind::Precondition, "target-not-empty");
    }
    assert!(!is_mounted("t") && at("t/stray").exists() && at("v.dir/file").exists());
}

/// The volume is a mount itself, and staging is seen at two paths. Neither is a target.
fn a_single_writer_has_one_target() {
    testkit::tmpfs("v.dir");
    mountns::ensure_shared(testkit::tmpfs("root")).unwrap();
    sh("mkdir root/s copy; mount --bind root copy");
    let capability = Capability::mount(AccessMode::SingleNodeSingleWriter);
    let (node, request) = (node(), Request::new("v", capability).staging_path(at("root/s")));
    node.stage(&request, at("root/s"), soon()).unwrap();
    twice(|| node.publish(&request, at("a"), soon()));
    let error =
        refused(node.publish(&request, at("b"), soon()), ErrorKind::Precondition, "second-target");
    assert_eq!(error.path(), Some(&*at("a")));
    node.unpublish("v", at("a"), soon()).unwrap();
    node.publish(&request, at("b"), soon()).unwrap();
}

fn a_read_only_source_is_not_published_writable() {
    let (source, node) = (directory("v.dir"), node().staging(false));
    mountns::Bind::new(directory("real")).read_only(true).ensure(&source).unwrap();
    refused(
        node.publish(&writer("v"), at("t"), soon()),
        ErrorKind::Precondition,
        "volume-read-only",
    );
    node.publish(&reader("v"), at("t"), soon()).unwrap();
}

fn no_descriptor_is_left_open() {
    let (_, node, before) = (directory("v.dir"), node(), testkit::open_descriptors());
    node.stage(&writer("v"), directory("s"), soon()).unwrap();
    node.publish(&writer("v"), at("t"), soon()).unwrap();
    node.publish(&reader("v"), at("t"), soon()).unwrap_err();
    node.stats("v", at("t"), soon()).unwrap();
    node.unpublish("v", at("t"), soon()).unwrap();
    node.unstage("v", at("s"), soon()).unwrap();
    assert_eq!(testkit::open_descriptors(), before);
}

fn swarms_staging_directory_is_made_and_removed() {
    sh("mkdir -p root/proc root/v root/data/published; mount --bind root root
        mount --rbind /proc root/proc");
    rustix::process::chroot(at("root")).unwrap();
    let node = Node::new(Always(Source::Directory("/v".into()))).host(Host::Here);
    let staging = "/data/staged/k3x9t0q7m2b5n8c1v4z6w0y2a";
    twice(|| node.stage(&writer("v"), staging, soon()));
    twice(|| node.unstage("v", staging, soon()));
    assert_eq!(fs::read_dir("/data/staged").unwrap().count(), 0);

    let target = staging.replace("staged", "published");
    node.stage(&writer("v"), staging, soon()).unwrap();
    node.publish(&writer("v").staging_path(staging), &target, soon()).unwrap();
    twice(|| node.unpublish("v", &target, soon()));
    assert_eq!(fs::read_dir("/data/staged").unwrap().count(), 0);
}

fn for_group(group: &str) -> Request {
    with("v", MountVolume::new().mount_group(group))
}

fn the_group_gets_the_files_and_nothing_else() {
    sh("umask 077; mkdir -p v.dir/a/b; touch v.dir/a/b/file v.dir/tool outside; chmod 4700 v.dir/tool
        mknod v.dir/null c 1 3");
    symlink(at("outside"), "v.dir/a/link").unwrap();
    let (node, owner) = (node().staging(false), |path| {
        fs::metadata(at(path)).map(|it| (it.gid(), it.mode() & 0o7777)).unwrap()
    });
    refused(node.publish(&for_group("staff"), at("t"), soon()), ErrorKind::InvalidInput, "");
    node.publish(&for_group("2000").read_only(true), at("ro"), soon()).unwrap();
    assert_eq!(owner("v.dir"), (0, 0o700));
    twice(|| node.publish(&for_group("2000"), at("t"), soon()));
    let expected =
        [(2000, 0o2770), (2000, 0o2770), (2000, 0o660), (2000, 0o4760), (0, 0o600), (0, 0o600)];
    assert_eq!(["t", "t/a/b", "t/a/b/file", "t/tool", "t/null", "outside"].map(owner), expected);
}

fn a_tree_that_is_too_deep_is_refused() {
    let node = node().staging(false);
    directory(&format!("v.dir/{}", "d/".repeat(256)));
    node.publish(&for_group("2000"), at("t"), soon()).unwrap();
    directory(&format!("v.dir/{}", "d/".repeat(257)));
    refused(
        node.publish(&for_group("3000"), at("u"), soon()),
        ErrorKind::Precondition,
        "tree-too-deep",
    );
    assert!(!at("u").exists());
}
