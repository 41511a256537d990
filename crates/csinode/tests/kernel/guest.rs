//! The node in a program that has its own ways with children, threads and standard streams.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use mountns::{MountTable, Unmount};
use rustix::process::{WaitOptions, wait};
use testkit::Test;

use crate::scene::{Call, Kind, Volume};
use testkit::loops::{Detach, attached};

/// Does some work as a host with one habit would.
type Habit = fn(&(dyn Fn() + Sync));

pub fn tests() -> Vec<Test> {
    // With no thread there is no process either, so no filesystem can be made.
    let cases: [(&str, Kind, Habit); 5] = [
        ("sigchld_is_ignored", Kind::Ext4, ignoring_sigchld),
        ("every_child_is_reaped", Kind::Ext4, reaping_every_child),
        ("the_standard_streams_are_closed", Kind::Ext4, |work| {
            testkit::without_standard_streams(work)
        }),
        ("no_thread_can_be_started::directory", Kind::Directory, without_threads),
        ("no_thread_can_be_started::raw", Kind::RawForReader, without_threads),
    ];
    let test = |(name, kind, habit): (&str, Kind, Habit)| {
        kind.test(format!("guest::{name}"), move || life_cycles_work(kind, habit))
    };
    cases.map(test).into()
}

fn life_cycles_work(kind: Kind, habit: Habit) {
    let (_detach, volume) = (Detach, Volume::new(kind, "v", "", ""));
    habit(&|| {
        let written = Default::default();
        for call in Call::LIFE_CYCLE.repeat(3) {
            volume.must(&[call]);
            volume.check_data(&written);
        }
    });
    assert!(attached().is_empty() && !volume.target.exists());
}

fn ignoring_sigchld(work: &(dyn Fn() + Sync)) {
    testkit::ignore_sigchld(true);
    work();
    testkit::ignore_sigchld(false);
}

fn reaping_every_child(work: &(dyn Fn() + Sync)) {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                if wait(WaitOptions::empty()).is_err() {
                    thread::sleep(Duration::from_micros(100));
                }
            }
        });
        let ended = scope.spawn(work).join();
        is_over.store(true, Ordering::Relaxed);
        ended.unwrap();
    });
}

fn without_threads(work: &(dyn Fn() + Sync)) {
    // Beside a filesystem that could hang, a call is refused instead.
    for mount in MountTable::current().unwrap().iter() {
        if mountns::shared::has_server(mount.fs_type().as_encoded_bytes()) {
            Unmount::new().lazy(true).ensure(mount.mount_point()).unwrap();
        }
    }
    let restricted = || {
        testkit::deny_syscalls(&[libc::SYS_clone, libc::SYS_clone3], libc::EAGAIN);
        assert!(thread::Builder::new().spawn(|| ()).is_err());
        work();
    };
    thread::scope(|scope| scope.spawn(restricted).join()).unwrap();
}
