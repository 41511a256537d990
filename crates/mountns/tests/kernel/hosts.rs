//! The crate as a guest in a program that takes its children away, or cannot start a thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use linux_raw_sys::general as nr;
use mountns::{Bind, ErrorKind, Filesystem, Health, Namespace, Outcome, Target, Unmount};
use rustix::process::{WaitOptions, wait};
use testkit::{DeafFuse, Need, Test, after, sh, wait_until};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    testkit::tests![
        sigchld_is_ignored: [Need::PidNamespace],
        sigchld_is_ignored_and_pidfds_keep_no_status: [Need::PidNamespace],
        every_child_is_reaped: [Need::PidNamespace],
        every_child_is_reaped_and_pidfds_keep_no_status: [Need::PidNamespace],
        without_a_thread_local_work_is_done_inline: [Need::PidNamespace],
        without_a_thread_nothing_that_may_hang_is_begun: [Need::Fuse],
    ]
}

/// Checks every way in which a child can end.
fn children_are_understood() {
    let share = |body| Filesystem::new("tmpfs", "share").helper(script(body)).create_target(true);
    for _ in 0..10 {
        let mounted = share(r#"exec mount -n -t tmpfs "$1" "$2""#).ensure("m", after(60.0));
        assert_eq!(mounted.unwrap(), Outcome::Changed);
        assert_eq!(Health::probe("m", after(60.0)).unwrap(), Health::Healthy);
        Unmount::new().remove_target(true).ensure("m").unwrap();
        for (body, said) in [("echo no; exit 32", "(exit status: 32): no"), ("kill $$", "SIGTERM")]
        {
            let failed = share(body).ensure("m", after(60.0));
            let error = refused(failed, ErrorKind::Other, "program-failed");
            assert!(error.to_string().contains(said), "{error}");
        }
    }
    let missing = share("").helper(mountns::Helper::Program(at("absent")));
    assert_eq!(missing.ensure("m", after(60.0)).unwrap_err().errno(), Some(libc::ENOENT));
    refused(share("exec sleep 600").ensure("m", after(1.0)), ErrorKind::TimedOut, "timed-out");
    assert!(mounts().is_empty() && !at("m").exists());
    let is_process = |name: &str| name.parse::<u32>().is_ok();
    let names = || fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name());
    wait_until("no child is left", || {
        names().filter(|name| name.to_str().is_some_and(is_process)).count() == 1
    });
}

fn sigchld_is_ignored() {
    testkit::ignore_sigchld(true);
    children_are_understood();
}

fn sigchld_is_ignored_and_pidfds_keep_no_status() {
    deny_pidfd_get_info();
    sigchld_is_ignored();
}

fn every_child_is_reaped() {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                if wait(WaitOptions::empty()).is_err() {
                    thread::yield_now();
                }
            }
        });
        let checked = scope.spawn(children_are_understood).join();
        done.store(true, Ordering::Relaxed);
        checked.unwrap();
    });
}

fn every_child_is_reaped_and_pidfds_keep_no_status() {
    deny_pidfd_get_info();
    every_child_is_reaped();
}

fn deny_threads() {
    deny(&[nr::__NR_clone, nr::__NR_clone3], libc::EAGAIN);
}

fn without_a_thread_local_work_is_done_inline() {
    // In a root of its own, the test sees none of the machine's FUSE and network filesystems.
    sh("mkdir source m proc; mount -n -t proc proc proc");
    rustix::process::chroot(".").unwrap();
    deny_threads();
    assert!(Filesystem::tmpfs().ensure("source", after(60.0)).unwrap().is_changed());
    assert!(Bind::new("source").ensure_within("m", after(60.0)).unwrap().is_changed());
    assert!(Unmount::new().ensure_within("source", after(60.0)).unwrap().is_changed());
    let nfs = Filesystem::new("nfs", "server:/").helper(mountns::Helper::Never);
    refused(nfs.ensure("source", after(60.0)), ErrorKind::Other, "no-thread");
    let inside = Target::inside(&Namespace::current().unwrap(), "/m");
    refused(Unmount::new().ensure(inside), ErrorKind::Other, "no-thread");
    assert_eq!(Health::probe("m", after(60.0)).unwrap_err().errno(), Some(libc::EAGAIN));
    assert_eq!(["source", "m"].map(|path| mountns::is_mount_point(path).unwrap()), [false, true]);
}

fn without_a_thread_nothing_that_may_hang_is_begun() {
    sh("mkdir source");
    let _server = DeafFuse::mount("deaf");
    deny_threads();
    let bind = Bind::new("source").ensure_within("deaf/m", after(60.0));
    assert_eq!(refused(bind, ErrorKind::Other, "no-thread").errno(), Some(libc::EAGAIN));
}
