use std::fs::{self, File};
use std::process::{Command, Stdio};

use mountns::{Api, Bind, ErrorKind, Outcome, Target, Unmount};
use testkit::{Bindfs, Namespace, Need, Test, after, sh, tmpfs};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    let mut tests = testkit::tests![the_root_is_never_unmounted, a_deep_stack_goes,
        a_busy_forced_unmount_lists_the_abort: [Need::Fuse, BINDFS],
        an_abort_is_listed_after_its_mount_has_gone: [Need::Fuse, BINDFS],
        force_aborts_nothing_without_a_server,
    ];
    tests.extend(each_way![
        one_mount_or_the_stack,
        the_top_of_a_stack_goes_with_its_submounts,
        a_tree_with_stacks_and_covered_mounts,
        a_tree_below_a_plain_directory,
        a_peer_keeps_its_submounts,
        only_an_empty_target_is_removed,
        busy_names_the_process_and_lazy_goes_ahead,
    ]);
    tests
}

fn one_mount_or_the_stack(_: Api) {
    tmpfs_each(&["m", "m", "m"]);
    assert_eq!(Unmount::new().top_only(true).ensure("m").unwrap(), Outcome::Changed);
    assert_eq!(mounts(), ["m", "m"]);
    assert_eq!(Unmount::new().ensure_within("m", after(60.0)).unwrap(), Outcome::Changed);
    assert!(mounts().is_empty());
    for unmount in [Unmount::new(), Unmount::new().lazy(true), Unmount::new().recursive(true)] {
        for path in ["m", "absent", "absent/below"] {
            assert_eq!(unmount.ensure(path).unwrap(), Outcome::Unchanged);
        }
    }
}

fn the_top_of_a_stack_goes_with_its_submounts(_: Api) {
    tmpfs_each(&["m", "m/covered", "m", "m/sub", "m/sub"]);
    let unmount = Unmount::new().recursive(true).top_only(true);
    assert_eq!(unmount.ensure("m").unwrap(), Outcome::Changed);
    assert_eq!(mounts(), ["m", "m/covered"]);
}

fn a_deep_stack_goes() {
    for unmount in [Unmount::new(), Unmount::new().recursive(true)] {
        (0..500).for_each(|_| drop(tmpfs("m")));
        unmount.ensure("m").unwrap();
        assert!(mounts().is_empty());
    }
}

fn a_tree_with_stacks_and_covered_mounts(_: Api) {
    sh("mount --make-shared .");
    let host = Namespace::copy();
    tmpfs("tree-sibling");
    for unmount in [Unmount::new().recursive(true), Unmount::new().lazy(true)] {
        let tree =
            ["tree/under", "tree", "tree/a/b", "tree/a", "tree/a", "tree/a/c", "tree", "tree/d"];
        tmpfs_each(&tree);
        let error = leaves_nothing(|| {
            refused(Unmount::new().ensure("tree"), ErrorKind::Busy, "has-submounts")
        });
        assert!(error.to_string().contains("tree/d"), "{error}");
        unmount.ensure("tree").unwrap();
        Unmount::new().ensure("tree/under").unwrap();
        assert_eq!(mounts(), ["tree-sibling"]);
        assert_eq!(host.run(mounts), ["tree-sibling"]);
    }
}

fn a_tree_below_a_plain_directory(_: Api) {
    tmpfs_each(&["pods/a/b/c", "pods/a/b", "pods/x", "pods/x", "podsy"]);
    let outcome = Unmount::new().recursive(true).ensure(Target::beneath(".", "pods"));
    assert_eq!(outcome.unwrap(), Outcome::Changed);
    assert_eq!(mounts(), ["podsy"]);
}

/// A plain `mount --rbind` leaves the copy a peer, and unmounting it has cost hosts their /dev/pts.
fn a_peer_keeps_its_submounts(_: Api) {
    tmpfs_each(&["dev", "dev/pts"]);
    sh("mount --make-rshared .; mkdir copy");
    for unmount in [Unmount::new().recursive(true), Unmount::new().lazy(true)] {
        sh("mount --rbind dev copy");
        unmount.ensure("copy").unwrap();
        assert_eq!(mounts(), ["dev", "dev/pts"]);
    }
}

fn only_an_empty_target_is_removed(api: Api) {
    sh(
        "mkdir share written; echo data >share/file; echo mine >written/file; echo mine >full; touch file",
    );
    let unpublish = Unmount::new().remove_target(true);
    for (source, target) in [("share", "dir"), ("file", "empty")] {
        Bind::new(source).create_target(true).api(api).ensure(target).unwrap();
        assert_eq!(unpublish.ensure(target).unwrap(), Outcome::Changed);
        assert_eq!(unpublish.ensure(target).unwrap(), Outcome::Unchanged);
        assert!(!at(target).exists());
    }
    for (source, target) in [("share", "written"), ("file", "full")] {
        Bind::new(source).api(api).ensure(target).unwrap();
        refused(unpublish.ensure(target), ErrorKind::NotEmpty, "target-not-empty");
    }
    assert_eq!(sh("cat share/file written/file full"), "data\nmine\nmine\n");
    assert!(mounts().is_empty());
}

fn busy_names_the_process_and_lazy_goes_ahead(_: Api) {
    sh("mount --make-shared .");
    let volume = tmpfs("volume");
    // The user is in another namespace, on a copy.
    let other = Namespace::copy();
    let mut user = other
        .run(|| Command::new("cat").current_dir(&volume).stdin(Stdio::piped()).spawn().unwrap());
    let error = refused(Unmount::new().ensure("volume"), ErrorKind::Busy, "mount-busy");
    let expected =
        format!("cat (pid {}) has its working directory at {}", user.id(), volume.display());
    assert!(error.to_string().contains(&expected), "{error}");
    assert!(error.not_undone().is_empty());
    tmpfs("volume");
    let partly = refused(Unmount::new().ensure("volume"), ErrorKind::Busy, "mount-busy");
    assert_eq!(partly.not_undone(), ["1 other mount(s) were unmounted"]);
    assert_eq!(mounts(), ["volume"]);
    assert_eq!(Unmount::new().lazy(true).ensure("volume").unwrap(), Outcome::Changed);
    assert!(mounts().is_empty());
    user.wait().unwrap();
}

/// The kernel answers an unmount of the caller's root by making its filesystem read-only.
fn the_root_is_never_unmounted() {
    sh("ln -s / link; mkdir dir");
    rustix::process::chroot(".").unwrap();
    for path in ["/", "/..", "/link", "/link/", "/dir/..", "."] {
        refused(Unmount::new().ensure(path), ErrorKind::InvalidInput, "target-is-root");
    }
    std::fs::write("/still-writable", "").unwrap();
}

fn aborts(error: &mountns::Error) -> usize {
    error.not_undone().iter().filter(|entry| entry.contains("were aborted")).count()
}

fn a_busy_forced_unmount_lists_the_abort() {
    for (live, recursive) in [("plain", false), ("tree", true)] {
        let _server = Bindfs::uncached("share", live);
        sh(&format!("touch share/file; mkdir -p v; mount -n --bind {live} v"));
        let open = File::open("v/file").unwrap();
        let unmount = Unmount::new().recursive(recursive).force(true);
        let error = refused(unmount.ensure("v"), ErrorKind::Busy, "mount-busy");
        assert!(fs::read(at(live).join("file")).is_err());
        assert_eq!((aborts(&error), error.not_undone().len()), (1, 1), "{error}");
        assert!(error.not_undone()[0].contains(at("v").to_str().unwrap()), "{error}");
        let fix = error.finding().unwrap().fix().unwrap();
        assert!(!fix.contains("force the unmount") && fix.contains("its server"), "{error}");
        drop(open);
        assert!(Unmount::new().ensure("v").unwrap().is_changed());
    }
}

fn an_abort_is_listed_after_its_mount_has_gone() {
    sh("mkdir v; touch v/beneath");
    for (live, recursive) in [("plain", false), ("tree", true)] {
        let _server = Bindfs::uncached("share", live);
        sh(&format!("mount -n --bind {live} v"));
        tmpfs("v");
        let unmount = Unmount::new().recursive(recursive).force(true).remove_target(true);
        let error = refused(unmount.ensure("v"), ErrorKind::NotEmpty, "target-not-empty");
        assert_eq!(aborts(&error), 1, "{error}");
    }
}

fn force_aborts_nothing_without_a_server() {
    let _open = File::open(tmpfs("m")).unwrap();
    let error = refused(Unmount::new().force(true).ensure("m"), ErrorKind::Busy, "mount-busy");
    assert!(error.not_undone().is_empty(), "{error}");
    assert!(!error.to_string().contains("force the unmount"), "{error}");
}
