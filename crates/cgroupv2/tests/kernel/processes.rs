//! Starting, freezing, killing, waiting and removing.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::thread;

use cgroupv2::{Api, Cgroup, ErrorKind, Outcome, Rule};
use rustix::mount::MountFlags;
use rustix::thread::UnshareFlags;
use testkit::{Need, Test, after, sh, wait_until};

use crate::common::*;
use crate::sys;

pub fn tests() -> Vec<Test> {
    let mut tests = contained(testkit::tests![
        failing_to_join_is_not_a_missing_program: [HUGETLB],
        a_command_with_another_user_joins,
        hooks_run_inside_the_cgroup_or_not_at_all: [HUGETLB],
        a_failure_before_exec_is_not_a_missing_program,
        a_command_may_be_started_on_another_thread,
        a_freeze_that_times_out_is_cancelled: [Need::Fuse],
        a_kill_that_times_out_is_still_running: [Need::Fuse],
        the_fallback_never_signals_process_zero,
        the_fallback_works_without_a_freezer,
    ]);
    tests.extend(each_way(
        module_path!(),
        named![
            a_program_starts_inside,
            freezing_is_confirmed,
            a_frozen_ancestor_is_named,
            a_forking_tree_is_killed_and_removed,
            a_frozen_tree_is_killed_and_stays_frozen,
            the_caller_is_spared,
            waiting_blocks_and_names_who_is_left,
            waiting_ends_when_the_cgroup_is_removed,
        ],
    ));
    tests
}

fn a_program_starts_inside(job: Cgroup) {
    // Twice, because some kernels kill what is cloned into a cgroup that was killed before.
    for _ in 0..2 {
        let mut command = shell("grep ^0:: /proc/self/cgroup; ls -l /proc/$$/fd | grep -c cgroup");
        command.stdout(Stdio::piped());
        let output = job.spawn(command).unwrap().wait_with_output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "0::/job\n0\n");
        let mut child = sleeper(&job);
        assert_eq!(job.kill(soon()).unwrap(), Outcome::Changed);
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
    }
}

fn failing_to_join_is_not_a_missing_program() {
    let root = nested();
    let job = root.child("job").unwrap();
    let error = job.spawn(Command::new("/no/such/program")).unwrap_err();
    assert_eq!((error.kind(), error.errno()), (ErrorKind::Exec, Some(libc::ENOENT)));
    says(&error, "/no/such/program");

    refused(root.spawn(shell("touch ran")), Rule::InnerNode, libc::EBUSY);
    job.remove().unwrap();
    refused(job.spawn(shell("touch ran")), Rule::Removed, libc::ENOENT);
    assert!(!fs::exists("ran").unwrap());
}

fn a_command_with_another_user_joins() {
    let job = root().child("job").unwrap();
    let mut command = sleep();
    command.uid(NOBODY).gid(NOBODY);
    let pid = job.spawn(command).unwrap().id();
    assert_eq!(job.processes().unwrap().pids(), [pid]);
}

fn hooks_run_inside_the_cgroup_or_not_at_all() {
    let root = nested();
    let command = || {
        let mut command = shell("grep ^0:: /proc/self/cgroup");
        sys::before_exec(command.stdout(Stdio::piped()), || {
            rustix::fs::mkdir(c"hook-ran", rustix::fs::Mode::RWXU)?;
            sys::unshare(UnshareFlags::NEWCGROUP);
            Ok(())
        });
        command
    };
    refused(root.spawn(command()), Rule::InnerNode, libc::EBUSY);
    assert!(!fs::exists("hook-ran").unwrap());
    // The new namespace is rooted where the child was when the hook ran.
    let output = root.child("job").unwrap().spawn(command()).unwrap().wait_with_output().unwrap();
    assert_eq!(output.stdout, b"0::/\n");

    let mut later = shell("grep ^0:: /proc/self/cgroup");
    sys::before_exec(&mut later, || Ok(()));
    assert_eq!(later.output().unwrap().stdout, b"0::/init\n", "a later fork is left alone");
}

fn a_failure_before_exec_is_not_a_missing_program() {
    let job = root().child("job").unwrap();
    let error_with = |change: fn(&mut Command)| {
        let mut command = sleep();
        change(&mut command);
        job.spawn(command).unwrap_err()
    };
    let error = error_with(|command| _ = command.current_dir("/no/directory"));
    assert_eq!((error.errno(), error.path()), (Some(libc::ENOENT), Some("/no/directory".as_ref())));
    says(&error, "working directory /no/directory");
    sh("mkdir -m 700 closed");
    says(&error_with(|command| _ = command.current_dir("closed").uid(NOBODY)), "entering closed");
    let error = error_with(|command| sys::before_exec(command, || Err(rustix::io::Errno::NOENT)));
    says(&error, "a pre_exec hook");
}

fn a_command_may_be_started_on_another_thread() {
    let job = root().child("job").unwrap();
    let elsewhere = |mut command: Command| thread::spawn(move || command.spawn()).join().unwrap();
    let pid = job.spawn_with(sleep(), elsewhere).unwrap().id();
    assert_eq!(job.processes().unwrap().pids(), [pid]);
}

fn freezing_is_confirmed(job: Cgroup) {
    background(&job.child("below").unwrap(), "while :; do echo >> ticks; done");
    let ticks = || fs::metadata("ticks").map_or(0, |file| file.len());
    wait_until("it runs", || ticks() > 0);
    assert_eq!(job.freeze(soon()).unwrap(), Outcome::Changed);
    let frozen_at = ticks();
    assert!(job.is_frozen().unwrap());
    assert_eq!(job.freeze(soon()).unwrap(), Outcome::Unchanged);
    refused(job.spawn(sleep()), Rule::Frozen, None);
    thread::sleep(std::time::Duration::from_millis(50));
    assert_eq!(ticks(), frozen_at);

    assert_eq!(job.thaw(soon()).unwrap(), Outcome::Changed);
    assert_eq!(job.thaw(soon()).unwrap(), Outcome::Unchanged);
    assert!(!job.is_frozen().unwrap());
    wait_until("it runs again", || ticks() > frozen_at);
}

fn a_frozen_ancestor_is_named(job: Cgroup) {
    let below = job.child("below").unwrap();
    below.freeze(soon()).unwrap();
    job.freeze(soon()).unwrap();
    says(&refused(below.thaw(soon()), Rule::Frozen, None), "/sys/fs/cgroup/job is frozen");
    assert_eq!(below.read("cgroup.freeze").unwrap(), "1");
}

/// A cgroup whose process waits for a FUSE server, and so cannot be frozen, and the server's end.
fn hung_job() -> (Cgroup, File) {
    let fuse = File::options().read(true).write(true).open("/dev/fuse").unwrap();
    let options = format!("fd={},rootmode=40000,user_id=0,group_id=0", fuse.as_raw_fd());
    fs::create_dir("hung").unwrap();
    rustix::mount::mount(
        "hung",
        "hung",
        "fuse",
        MountFlags::empty(),
        &*CString::new(options).unwrap(),
    )
    .unwrap();
    let job = root().child("job").unwrap();
    let pid = job.spawn(shell("test -e hung/file")).unwrap().id();
    wait_until("it hangs", || {
        fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") D ")
    });
    (job, fuse)
}

fn a_kill_that_times_out_is_still_running() {
    let (job, mut fuse) = hung_job();
    // Once the server has taken a request, not even SIGKILL ends the wait for its answer.
    let mut request = vec![0; 1 << 20];
    assert!(fuse.read(&mut request).unwrap() > 16);
    let [length, error, major, minor] = [40u32, 0, 7, 22].map(u32::to_ne_bytes);
    let greeting = [&length, &error, &request[8..16], &major, &minor, &[0; 16]].concat();
    fuse.write_all(&greeting).unwrap();
    assert!(fuse.read(&mut request).unwrap() > 16);

    let stuck = job.processes().unwrap();
    for job in [job.clone(), job.clone().api(Api::Classic)] {
        let error = job.kill(after(0.2)).unwrap_err();
        assert_eq!((error.kind(), error.processes()), (ErrorKind::StillRunning, Some(&stuck)));
        assert_eq!(job.read("cgroup.freeze").unwrap(), "0");
        assert_eq!(error.not_undone(), ["processes were sent SIGKILL"]);
    }
    drop(fuse);
    job.wait_empty(soon()).unwrap();
}

fn a_freeze_that_times_out_is_cancelled() {
    let (job, _fuse) = hung_job();
    assert_eq!(job.freeze(after(0.1)).unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(job.read("cgroup.freeze").unwrap(), "0");
    job.clone().api(Api::Classic).kill(soon()).unwrap();
    assert_eq!(job.read("cgroup.freeze").unwrap(), "0");
}

const FORKER: &str = "while :; do sleep 0.05 & (sleep 0.05 &); wait; done";

fn a_forking_tree_is_killed_and_removed(job: Cgroup) {
    let descriptors = testkit::open_descriptors();
    for path in ["", "a", "a/b", "c"] {
        background(&job.descendant(path, []).unwrap(), FORKER);
    }
    wait_until("they fork", || job.processes_in_tree().unwrap().len() > 6);
    assert_eq!(job.kill(soon()).unwrap(), Outcome::Changed);
    assert!(!job.is_populated().unwrap() && !job.is_frozen().unwrap());
    assert_eq!(job.kill(soon()).unwrap(), Outcome::Unchanged);
    assert_eq!(job.remove_tree().unwrap(), Outcome::Changed);
    assert_eq!(job.remove_tree().unwrap(), Outcome::Unchanged);
    assert_eq!(testkit::open_descriptors(), descriptors);
}

fn a_frozen_tree_is_killed_and_stays_frozen(job: Cgroup) {
    occupy(&job);
    job.freeze(soon()).unwrap();
    job.kill(soon()).unwrap();
    assert!(!job.is_populated().unwrap() && job.read("cgroup.freeze").unwrap() == "1");
}

fn the_caller_is_spared(job: Cgroup) {
    job.child("below").unwrap().add_process(me()).unwrap();
    refused(job.kill(soon()), Rule::CallerInside, None);
    refused(job.freeze(soon()), Rule::CallerInside, None);
    refused(job.wait_empty(soon()), Rule::CallerInside, None);
}

fn the_fallback_never_signals_process_zero() {
    let job = root().child("job").unwrap();
    let pid = occupy(&job);
    sys::unshare(UnshareFlags::NEWPID);
    sys::in_child(|| {
        // Should it signal 0 after all, that is this process alone.
        rustix::process::setsid().unwrap();
        let error =
            refused(job.clone().api(Api::Classic).kill(soon()), Rule::UnseenProcesses, None);
        assert_eq!(
            (error.kind(), error.processes().unwrap().unseen()),
            (ErrorKind::Unsupported, 1)
        );
        assert!(job.is_populated().unwrap() && !job.is_frozen().unwrap());
        job.kill(soon()).unwrap();
    });
    assert!(!job.processes().unwrap().pids().contains(&pid));
}

fn the_fallback_works_without_a_freezer() {
    let given = root().child("given").unwrap();
    let job = given.child("job").unwrap().api(Api::Classic);
    given.delegate(NOBODY, NOBODY).unwrap();
    sh("chmod 0 /sys/fs/cgroup/given/job/cgroup.freeze");
    given.add_process(me()).unwrap();
    become_nobody();
    (0..4).for_each(|_| background(&job, FORKER));
    job.kill(soon()).unwrap();
    job.remove().unwrap();
}

fn sleeps_so_far() -> u64 {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

fn reads_so_far() -> Option<u64> {
    let io = fs::read_to_string("/proc/thread-self/io").ok()?;
    io.lines().find_map(|line| line.strip_prefix("syscr: ")?.parse().ok())
}

fn waiting_blocks_and_names_who_is_left(job: Cgroup) {
    let mut command = Command::new("cat");
    command.stdin(Stdio::piped());
    let mut child = job.child("below").unwrap().spawn(command).unwrap();
    let cost = |seconds| {
        let before = reads_so_far().unwrap_or_else(sleeps_so_far);
        let error = refused(job.wait_empty(after(seconds)), Rule::NotEmpty, None);
        assert_eq!(
            (error.kind(), error.processes().unwrap().pids()),
            (ErrorKind::TimedOut, &[child.id()][..])
        );
        reads_so_far().unwrap_or_else(sleeps_so_far) - before
    };
    let (short, long) = (cost(0.1), cost(1.0));
    assert!(long < short + 25, "it polls: {short} reads, and then {long}");

    thread::scope(|scope| {
        scope.spawn(|| job.wait_empty(soon()).unwrap());
        thread::sleep(std::time::Duration::from_millis(80));
        child.stdin.take();
    });
    job.remove_tree().unwrap();
    child.wait().unwrap();
}

fn waiting_ends_when_the_cgroup_is_removed(job: Cgroup) {
    // The process lives on elsewhere, and the notification is held back and then dropped.
    let pid = occupy(&job);
    for _ in 0..20 {
        let brief = job.create_child("brief").unwrap();
        brief.add_process(pid).unwrap();
        let deadline = soon();
        thread::scope(|scope| {
            scope.spawn(|| brief.wait_empty(deadline).unwrap());
            thread::sleep(std::time::Duration::from_millis(1));
            job.add_process(pid).unwrap();
            brief.remove().unwrap();
        });
        assert!(std::time::Instant::now() < deadline);
    }
}
