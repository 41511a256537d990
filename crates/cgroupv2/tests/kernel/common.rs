//! What many tests need.

use std::fmt::Debug;
use std::fs;
use std::process::{Child, Command};
use std::time::Instant;

use cgroupv2::{Api, Cgroup, Error, Hierarchy, Nest, Result, Rule};
use rustix::fs::{Gid, Uid};
use testkit::{Need, Test};

pub const HUGETLB: Need = Need::Controller("hugetlb");
pub const NOBODY: u32 = 65534;

pub const PSI: Need = Need::Probe("psi", || {
    fs::read("/proc/pressure/cpu").map(drop).map_err(|error| format!("PSI is off: {error}"))
});

pub const HUGE_2MB: Need = Need::Probe("hugepages-2mb", || {
    let size = fs::metadata("/sys/kernel/mm/hugepages/hugepages-2048kB");
    size.map(drop).map_err(|_| "the machine has no 2 MiB pages".to_owned())
});

/// Gives each test the container that all of them run in.
pub fn contained(tests: Vec<Test>) -> Vec<Test> {
    tests.into_iter().map(|test| test.needs(Need::Container)).collect()
}

pub type Named = (&'static str, fn(Cgroup));

/// Each test three times, on a new cgroup: as is, with the fallbacks forced, and under a seccomp
/// filter that hides the newer system calls.
pub fn each_way(module: &str, tests: &[Named]) -> Vec<Test> {
    let ways =
        tests.iter().flat_map(|test| ["auto", "classic", "filtered"].map(|way| (*test, way)));
    let make = |((name, body), way): (Named, &'static str)| {
        Test::new(Test::name_in(module, &format!("{name}::{way}")), move || {
            if way == "filtered" {
                let calls = [libc::SYS_openat2, libc::SYS_pidfd_open, libc::SYS_clone3];
                testkit::deny_syscalls(&calls, libc::ENOSYS);
            }
            body(
                root()
                    .api(if way == "classic" { Api::Classic } else { Api::Auto })
                    .child("job")
                    .unwrap(),
            )
        })
    };
    contained(ways.map(make).collect())
}

/// The pairs that [`each_way`] takes.
macro_rules! named {
    ($($function:ident),* $(,)?) => { &[$((stringify!($function), $function)),*] };
}
pub(crate) use named;

pub fn root() -> Cgroup {
    Hierarchy::discover().unwrap().root().unwrap()
}

/// The root, with the test moved to the leaf `init` and every controller enabled.
pub fn nested() -> Cgroup {
    let root = root();
    root.nest(&Nest::new("init"), soon()).unwrap();
    root
}

/// A deadline that is not reached, even on a busy machine.
pub fn soon() -> Instant {
    testkit::after(60.0)
}

pub fn me() -> u32 {
    std::process::id()
}

pub fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

pub fn sleep() -> Command {
    let mut command = Command::new("sleep");
    command.arg("600");
    command
}

pub fn sleeper(cgroup: &Cgroup) -> Child {
    cgroup.spawn(sleep()).unwrap()
}

/// Starts a process that the harness ends, and gives its id.
pub fn occupy(cgroup: &Cgroup) -> u32 {
    sleeper(cgroup).id()
}

/// Starts a script that the harness ends.
pub fn background(cgroup: &Cgroup, script: &str) {
    drop(cgroup.spawn(shell(script)).unwrap());
}

/// The ids of this process's children, including those that wait to be reaped.
pub fn children() -> Vec<u32> {
    let is_child = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{}\n", me()))
    };
    let names = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name());
    names.filter_map(|name| name.to_str()?.parse().ok()).filter(is_child).collect()
}

/// Writes to the file directly, without this crate.
pub fn plain_write(cgroup: &Cgroup, file: &str, text: &str) -> Result<(), i32> {
    fs::write(cgroup.path().join(file), text).map_err(|error| error.raw_os_error().unwrap())
}

/// Drops every privilege of a process that has one thread.
pub fn become_nobody() {
    let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    rustix::thread::set_thread_groups(&[]).unwrap();
    rustix::thread::set_thread_res_gid(gid, gid, gid).unwrap();
    rustix::thread::set_thread_res_uid(uid, uid, uid).unwrap();
}

/// Makes every later attempt of this thread to start a thread or a process fail.
pub fn forbid_threads() {
    testkit::deny_syscalls(&[libc::SYS_clone, libc::SYS_clone3], libc::EAGAIN);
}

/// The error of a call that must have broken `rule`, with this errno, and come with a fix.
#[track_caller]
pub fn refused<T: Debug>(result: Result<T>, rule: Rule, errno: impl Into<Option<i32>>) -> Error {
    let error = result.unwrap_err();
    assert_eq!((error.rule(), error.errno()), (Some(rule), errno.into()), "{error}");
    assert!(error.finding().unwrap().fix().is_some() && error.to_string().contains("Fix: "));
    error
}

#[track_caller]
pub fn says(error: &Error, words: &str) {
    assert!(error.to_string().contains(words), "no {words:?} in: {error}");
}
