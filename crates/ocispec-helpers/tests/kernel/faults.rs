//! Fault sweeps of `Mounts::apply`: each of its system calls fails in turn.

use ocispec_helpers::mountns::{Flags, MountStatus, Unmount};
use ocispec_helpers::{Error, ErrorKind, Mounts, Result};
use serde_json::{Value, json};
use testkit::{Fixture, Need, State, Test, after, scratch};

use crate::common::*;

pub fn tests() -> Vec<Test> {
    testkit::tests![apply: [Need::PidNamespace], undo: [Need::PidNamespace]]
}

/// The rootfs is shared with a second namespace, and a dangling link leads to new directories.
const NODE: &str = "volume src; volume src/sub; volume rootfs/old; mount -n --make-rshared .
    ln -s /far/away rootfs/link";

fn mounts() -> Vec<Value> {
    vec![
        bind("w/src", "/a/b/peer", "rbind,rshared"),
        bind("w/src/data", "/link", "bind,ro"),
        // With no mode, a second attempt would inherit that of the first one's mount point.
        tmpfs("/sealed", "ro,mode=755"),
        tmpfs("/sealed/inner", ""),
        json!({"destination": "/old", "options": ["remount", "bind", "noexec"]}),
    ]
}

fn apply_all(mounts: &[Value]) -> Result<()> {
    Mounts::new(&document(&json!({"mounts": mounts})), scratch())?.apply("w/rootfs", after(60.0))
}

/// Checks that `not_undone` has every change, and that none is outside the rootfs.
fn check_listed(error: &Error, changes: &[String]) {
    for change in changes {
        let path = change.split(' ').nth(1).unwrap();
        let inside = path.trim_start_matches("w/").strip_prefix("rootfs/");
        let inside = inside.unwrap_or_else(|| panic!("{change} is outside the rootfs: {error}"));
        let names = |entry: &String, what: &str| {
            let named = entry.strip_prefix(what)?.split(' ').next()?;
            Some(named.rsplit("/rootfs/").next()?.to_owned())
        };
        let is_named = |entry: &String| match change.starts_with("+file") {
            true => ["The new directory ", "The new mount point ", "The new file "]
                .iter()
                .any(|what| names(entry, what).is_some_and(|named| inside.ends_with(&named))),
            // A mount is listed without its submounts, and by its destination if need be.
            false => ["The mount at ", "The remount of "].iter().any(|what| {
                names(entry, what).is_some_and(|named| {
                    inside.starts_with(&named) || (&*named, inside) == ("link", "far/away")
                })
            }),
        };
        assert!(error.not_undone().iter().any(is_named), "{change} is not listed: {error}");
    }
}

fn has_mounts_left(error: &Error) -> bool {
    error.not_undone().iter().any(|entry| entry.starts_with("The mount at"))
}

fn apply() {
    let mut wanted = None::<State>;
    testkit::sweep_faults(|trial| {
        let fixture = Fixture::new(NODE);
        let before = fixture.state();
        if let Err(error) = trial.run(|| apply_all(&mounts())) {
            assert!(trial.was_disturbed(), "{error}");
            check_listed(&error, &fixture.state().since(&before));
            assert!(trial.fault_lasted() || !has_mounts_left(&error), "{error}");
            // Applying stacks mounts, so the caller removes those that are listed.
            for stuck in ["a", "far", "sealed"].iter().filter(|_| has_mounts_left(&error)) {
                Unmount::new().recursive(true).ensure(format!("w/rootfs/{stuck}")).unwrap();
            }
            apply_all(&mounts()).unwrap();
        }
        assert!(MountStatus::of("w/rootfs/sealed").unwrap().flags().contains(Flags::READ_ONLY));
        let now = fixture.state();
        now.assert_is(wanted.get_or_insert_with(|| now.clone()), "after success");
    });
}

/// The last mount fails by itself, so the faults hit the undoing too.
fn undo() {
    let mut mounts = mounts();
    mounts.push(bind("absent", "/last", "bind"));
    testkit::sweep_faults(|trial| {
        let fixture = Fixture::new(NODE);
        let before = fixture.state();
        let error = trial.run(|| apply_all(&mounts)).unwrap_err();
        check_listed(&error, &fixture.state().since(&before));
        if !trial.was_disturbed() {
            assert_eq!(error.kind(), ErrorKind::NotFound);
            let rootfs = scratch().join("w/rootfs");
            let left = [
                ("new directory", "a"),
                ("new directory", "a/b"),
                ("new mount point", "a/b/peer"),
                ("new directory", "far"),
                ("new mount point", "far/away"),
                ("new mount point", "sealed"),
            ];
            let describe =
                |(what, path)| format!("The {what} {} still exists", rootfs.join(path).display());
            let remount = format!("The remount of {}/old is still in effect", rootfs.display());
            assert_eq!(error.not_undone(), [&left.map(describe)[..], &[remount]].concat());
        }
    });
}
