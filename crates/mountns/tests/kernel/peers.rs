//! Recursive unmounts of trees that have peers and copies.

use std::fs::File;

use mountns::{ErrorKind, MountTable, Unmount};
use testkit::{Fixture, Need, Test, sh};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    testkit::tests![
        a_failure_keeps_the_propagation: [STATMOUNT, Need::PidNamespace],
        a_failure_keeps_the_groups_that_have_no_other_member: [STATMOUNT, Need::PidNamespace],
        a_failure_lists_propagation_that_cannot_be_restored: [Need::PidNamespace],
        the_copies_go_too: [Need::PidNamespace],
        a_copy_with_a_mount_of_its_own_stays: [Need::PidNamespace],
        a_covered_copy_is_reported: [Need::PidNamespace],
        the_hosts_submounts_stay: [Need::PidNamespace],
        a_plain_directory_takes_what_umount_takes: [Need::PidNamespace],
        a_path_into_another_namespace_is_refused,
    ]
}

const RBIND: &str = "volume src; volume src/sub; mkdir dst; mount -n --make-rshared .
    mount -n --rbind src dst";
const SOURCE_ALONE: [&str; 4] = ["disk", "w", "w/src", "w/src/sub"];

fn tree() -> Unmount {
    Unmount::new().recursive(true)
}

fn a_failure_keeps_the_propagation() {
    let private = format!("{RBIND}; mount -n --make-private .");
    for (script, busy) in [(RBIND, "/proc/{}/root"), (&private, "")] {
        let fixture = Fixture::new(script);
        let before = fixture.state();
        let busy = busy.replace("{}", &fixture.other().pid().to_string());
        let _open = File::open(format!("{busy}{}", at("w/dst/sub/data").display())).unwrap();
        let error = refused(tree().ensure("w/dst"), ErrorKind::Busy, "mount-busy");
        fixture.state().assert_is(&before, &error);
        assert!(error.not_undone().is_empty(), "{error}");
    }
}

fn a_failure_keeps_the_groups_that_have_no_other_member() {
    let _world = Fixture::new("volume dst; volume dst/sub");
    sh("mount -n --make-rshared w/dst");
    let (before, _open) = (MountTable::current().unwrap(), File::open("w/dst/sub/data").unwrap());
    let error = refused(tree().ensure("w/dst"), ErrorKind::Busy, "mount-busy");
    assert_eq!(before.changes(&MountTable::current().unwrap()), []);
    assert!(error.not_undone().is_empty(), "{error}");
}

fn a_failure_lists_propagation_that_cannot_be_restored() {
    let _world = Fixture::new(&format!("{RBIND}; mount -n --make-private ."));
    let _open = File::open("w/dst/sub/data").unwrap();
    deny_new_calls(libc::ENOSYS);
    let error = refused(tree().ensure("w/dst"), ErrorKind::Busy, "mount-busy");
    assert_eq!(error.not_undone(), ["The tree's propagation is now private"]);
}

fn the_copies_go_too() {
    for unmount in [tree(), Unmount::new().lazy(true)] {
        let fixture = Fixture::new(RBIND);
        fixture.other().run(|| sh(&format!("mount -n --make-rslave {}", at("w").display())));
        unmount.ensure("w/dst").unwrap();
        assert_eq!([mounts(), fixture.other().run(mounts)], [SOURCE_ALONE; 2]);
    }
}

fn a_copy_with_a_mount_of_its_own_stays() {
    let fixture = Fixture::new(RBIND);
    fixture.other().run(|| {
        sh(&format!("mount -n --make-rslave {}", at("w").display()));
        testkit::tmpfs("w/dst/own");
    });
    tree().ensure("w/dst").unwrap();
    assert_eq!(mounts(), SOURCE_ALONE);
    assert!(fixture.other().run(mounts).contains(&"w/dst/own".to_owned()));
}

fn a_covered_copy_is_reported() {
    let fixture = Fixture::new(RBIND);
    fixture.other().run(|| {
        sh(&format!("mount -n --make-rslave {}", at("w").display()));
        testkit::tmpfs("w");
    });
    let error = refused(tree().ensure("w/dst"), ErrorKind::Busy, "copy-left");
    assert!(error.to_string().contains(&format!("(pid {})", fixture.other().pid())), "{error}");
    assert_eq!(mounts(), SOURCE_ALONE);
}

/// The test is the host. The container has the bind, and no longer has its source.
fn the_hosts_submounts_stay() {
    let fixture =
        Fixture::new("volume src; volume src/sub; mkdir dst; mount -n --make-rshared src");
    fixture.other().run(|| {
        let rbind = "mount -n --rbind src dst; mount -n --make-rprivate src; umount -n -R src";
        sh(&format!("cd {}; {rbind}", at("w").display()));
        assert!(tree().ensure(at("w/dst")).unwrap().is_changed());
        assert_eq!(mounts(), ["disk", "w"]);
    });
    assert_eq!(mounts(), SOURCE_ALONE);
}

/// Below a directory that is no mount point, the source's mounts look like propagated copies.
fn a_plain_directory_takes_what_umount_takes() {
    let script = "volume src; volume src/sub; mkdir src/dir dst; volume src/dir/m
        volume src/dir/m/n; mount -n --make-rshared .; mount -n --rbind src dst";
    let left_by = |unmount: &dyn Fn()| {
        let _world = Fixture::new(script);
        unmount();
        mounts()
    };
    let ours = || assert!(tree().ensure("w/dst/dir").unwrap().is_changed());
    let left = left_by(&ours);
    assert_eq!(left, ["disk", "w", "w/dst", "w/dst/sub", "w/src", "w/src/sub"]);
    assert_eq!(left, left_by(&|| drop(sh("umount -n w/dst/dir/m/n w/dst/dir/m"))));
    let left = left_by(&|| {
        sh("mount -n --make-rprivate w/dst");
        ours();
    });
    assert_eq!(left[4..], ["w/src", "w/src/dir/m", "w/src/dir/m/n", "w/src/sub"]);
}

fn a_path_into_another_namespace_is_refused() {
    let fixture = Fixture::new("volume both");
    fixture.other().run(|| testkit::tmpfs("w/theirs"));
    let before = fixture.state();
    for name in ["w/theirs", "w/both"] {
        let path = format!("/proc/{}/root{}", fixture.other().pid(), at(name).display());
        for unmount in [Unmount::new(), tree(), Unmount::new().lazy(true)] {
            refused(unmount.ensure(&path), ErrorKind::InvalidInput, "foreign-mount");
        }
    }
    fixture.state().assert_is(&before, "after the refusals");
}
