//! Calling programs that reap their children, have closed their standard streams or cannot start a thread.

use std::fs::{self, File};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::{panic, thread};

use cgroupv2::{Api, Cgroup, DeviceRules, ErrorKind, Limits, Program, Rule, Watcher};
use rustix::process::{WaitOptions, wait};
use testkit::Test;

use crate::common::*;

pub fn tests() -> Vec<Test> {
    contained(testkit::tests![
        sigchld_may_be_ignored: [HUGETLB],
        the_caller_may_reap_every_child: [HUGETLB],
        a_program_is_found_as_execvp_finds_it,
        standard_streams_may_be_closed,
        no_thread_is_needed,
    ])
}

fn pidfds_keep_status() -> bool {
    testkit::linux_at_least(6, 15).is_ok()
}

/// Starts, fails to start and kills processes, with no panic, not even one that is caught.
fn spawn_and_kill(root: &Cgroup) {
    static PANICS: AtomicUsize = AtomicUsize::new(0);
    let hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        PANICS.fetch_add(1, Relaxed);
        hook(info);
    }));
    fs::write("plain", "").unwrap();
    for api in [Api::Auto, Api::Classic].repeat(10) {
        let job = root.child("job").unwrap().api(api);
        refused(root.spawn(sleep()), Rule::InnerNode, libc::EBUSY);
        for (program, errno) in
            [("/no/program", libc::ENOENT), ("no-program", libc::ENOENT), ("./plain", libc::EACCES)]
        {
            let error = job.spawn(Command::new(program)).unwrap_err();
            assert_eq!((error.kind(), error.errno()), (ErrorKind::Exec, Some(errno)), "{error}");
        }
        let mut lost = sleep();
        lost.current_dir("/no/directory");
        assert_eq!(job.spawn(lost).unwrap_err().errno(), Some(libc::ENOENT));
        assert_eq!(job.start(&Program::new("no-program")).unwrap_err().errno(), Some(libc::ENOENT));
        match job.start(&Program::new("false")).unwrap().wait(soon()) {
            Ok(status) => assert_eq!(status.code(), Some(1)),
            Err(error) => assert!(error.errno() == Some(libc::ECHILD) && !pidfds_keep_status()),
        }
        occupy(&job);
        job.kill(soon()).unwrap();
        background(&job, "true");
        job.wait_empty(soon()).unwrap();
        job.remove().unwrap();
    }
    assert_eq!(PANICS.load(Relaxed), 0);
}

fn sigchld_may_be_ignored() {
    let root = nested();
    testkit::ignore_sigchld(true);
    spawn_and_kill(&root);

    let mut failing = sleep();
    crate::sys::before_exec(&mut failing, || Err(rustix::io::Errno::IO));
    assert_eq!(root.child("job").unwrap().spawn(failing).unwrap_err().kind(), ErrorKind::Exec);
}

fn the_caller_may_reap_every_child() {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let root = nested();
    let reaper = thread::spawn(|| {
        while !IS_OVER.load(Relaxed) {
            if wait(WaitOptions::empty()).is_err() {
                thread::yield_now();
            }
        }
    });
    spawn_and_kill(&root);
    IS_OVER.store(true, Relaxed);
    reaper.join().unwrap();
}

fn a_program_is_found_as_execvp_finds_it() {
    let job = root().child("job").unwrap();
    testkit::sh("mkdir plain bin; touch plain/own; ln -s /bin/sh bin/own");
    let runs = |program, change: fn(&mut Command) -> &mut Command| {
        let mut command = Command::new(program);
        change(command.args(["-c", "exit 7"]));
        assert_eq!(job.spawn(command).unwrap().wait().unwrap().code(), Some(7));
    };
    runs("own", |command| command.env("PATH", "/none:plain:bin"));
    runs("own", |command| command.env("PATH", "").current_dir("bin"));
    runs("./own", |command| command.current_dir("bin"));
    runs("sh", |command| command.env_clear());
}

fn standard_streams_may_be_closed() {
    let job = root().child("job").unwrap();
    let mut command = sleep();
    let log = File::create("log").unwrap();
    command.stdin(File::open("/dev/null").unwrap());
    command.stdout(log.try_clone().unwrap()).stderr(log);
    let pid = testkit::without_standard_streams(|| job.spawn(command)).unwrap().id();
    assert_eq!(job.processes().unwrap().pids(), [pid]);
    assert_eq!(fs::read_to_string("log").unwrap(), "");

    for _ in 0..10 {
        let (mut missing, null) = (Command::new("no-program"), || File::open("/dev/null").unwrap());
        missing.stdin(null()).stdout(null()).stderr(null());
        let error = testkit::without_standard_streams(|| job.spawn(missing)).unwrap_err();
        assert_eq!(error.errno(), Some(libc::ENOENT));
    }

    // The files get the numbers 0 and 1, so each has to move to where the other is.
    fs::write("input", "text").unwrap();
    testkit::without_standard_streams(|| {
        let (output, input) = (File::create("output").unwrap(), File::open("input").unwrap());
        job.start(&Program::new("cat").stdin(input).stdout(output)).unwrap().wait(soon()).unwrap()
    });
    assert_eq!(fs::read_to_string("output").unwrap(), "text");
}

fn no_thread_is_needed() {
    let job = root().child("job").unwrap();
    occupy(&job);
    forbid_threads();
    let error = job.spawn(sleep()).unwrap_err();
    assert_eq!((error.kind(), error.errno()), (ErrorKind::Other, Some(libc::EAGAIN)));

    nested();
    job.apply(&Limits::new().max_depth(1).devices(DeviceRules::standard())).unwrap();
    let mut watcher = Watcher::new().unwrap();
    watcher.watch(&job).unwrap();
    assert!(!watcher.wait(soon()).unwrap().is_empty());
    job.freeze(soon()).unwrap();
    job.kill(soon()).unwrap();
    assert!(job.remove_tree().unwrap().is_changed());
}
