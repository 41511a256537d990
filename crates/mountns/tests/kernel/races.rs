//! Tables that change while they are read, and processes that race.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, thread};

use mountns::{Bind, Change, Mount, MountTable, Watcher};
use rustix::mount::{UnmountFlags, mount_bind, unmount};
use testkit::{Namespace, Test, sh, wait_until};

use crate::support::*;

/// Makes the test program a racer, and names the source that it binds.
pub const RACER: &str = "NODEKIT_TEST_RACER";

pub fn tests() -> Vec<Test> {
    testkit::tests![
        a_live_table_has_no_id_twice,
        replaying_the_changes_gives_the_table,
        processes_that_race_to_replace_leave_one_mount: [STATMOUNT],
    ]
}

fn has_an_id_twice(ids: impl IntoIterator<Item = impl std::hash::Hash + Eq>) -> bool {
    let mut seen = HashSet::new();
    !ids.into_iter().all(|id| seen.insert(id))
}

/// Calls `check` again and again while the oldest mounts give their ids to new ones on other paths,
/// until plain reads of the table have met that ten times.
fn while_ids_are_reused(mut check: impl FnMut() + Send) {
    sh("mkdir source");
    let mount = |number: usize| {
        fs::create_dir(number.to_string()).unwrap();
        mount_bind("source", number.to_string()).unwrap();
        number
    };
    let mut live: VecDeque<_> = (0..300).map(mount).collect();
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for number in (live.len()..).take_while(|_| !done.load(Ordering::Relaxed)) {
                let oldest = live.pop_front().unwrap().to_string();
                unmount(&oldest, UnmountFlags::DETACH).unwrap();
                live.push_back(mount(number));
                fs::remove_dir(oldest).unwrap();
            }
        });
        let reader = scope.spawn(|| {
            let mut met = 0;
            wait_until("reads have met reused ids", || {
                check();
                let text = fs::read_to_string("/proc/self/mountinfo").unwrap();
                met += u32::from(has_an_id_twice(text.lines().map(|line| line.split(' ').next())));
                met == 10
            });
        });
        let checked = reader.join();
        done.store(true, Ordering::Relaxed);
        checked.unwrap();
    });
}

fn a_live_table_has_no_id_twice() {
    while_ids_are_reused(|| {
        let table = MountTable::current().unwrap();
        assert!(!has_an_id_twice(table.iter().map(Mount::id)));
        assert!(table.mounted_at(testkit::scratch()).is_some());
    });
}

fn replaying_the_changes_gives_the_table() {
    let id = |mount: Mount<'_>| mount.id().to_string();
    let path = |mount: Mount<'_>| mount.mount_point().to_owned();
    let by_id = |table: &MountTable| -> BTreeMap<String, PathBuf> {
        table.iter().map(|mount| (id(mount), path(mount))).collect()
    };
    let mut watcher = Watcher::current().unwrap();
    let mut replayed = by_id(watcher.table());
    let mut paths: HashSet<_> = replayed.values().cloned().collect();
    while_ids_are_reused(|| {
        for change in watcher.changes().unwrap() {
            let (went, came) = match change {
                Change::Came(mount) => (None, Some(mount)),
                Change::Went(mount) => (Some(mount), None),
                Change::Changed { before, after } => (Some(before), Some(after)),
                other => panic!("{other:?}"),
            };
            if let Some(mount) = went {
                assert_eq!(replayed.remove(&id(mount)), Some(path(mount)));
                assert!(paths.remove(&path(mount)));
            }
            if let Some(mount) = came {
                assert_eq!(replayed.insert(id(mount), path(mount)), None);
                assert!(paths.insert(path(mount)));
            }
        }
        assert_eq!(replayed, by_id(watcher.table()));
    });
}

/// The whole work of a racer.
pub fn replace_repeatedly(source: PathBuf) {
    for _ in 0..50 {
        Bind::new(&source).create_target(true).replace("m").unwrap();
    }
}

fn processes_that_race_to_replace_leave_one_mount() {
    sh("mount --make-shared .; mkdir a b c d");
    let host = Namespace::copy();
    let start = |source| Command::new(env::current_exe().unwrap()).env(RACER, source).spawn();
    for racer in ["a", "b", "c", "d"].map(start) {
        assert!(racer.unwrap().wait().unwrap().success());
    }
    assert_eq!([mounts(), host.run(mounts)], [["m"], ["m"]]);
}
