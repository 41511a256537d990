//! Processes that are created directly in a cgroup.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;

use cgroupv2::{Cgroup, ErrorKind, Limits, Program, Rule};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use testkit::{Need, Test, after, sh};

use crate::common::*;
use crate::sys;

pub fn tests() -> Vec<Test> {
    let mut tests = contained(testkit::tests![
        the_cgroup_is_never_written_to,
        the_address_space_is_not_copied: [Need::X86_64],
        an_inner_cgroup_is_refused: [HUGETLB],
        the_limit_on_processes_holds: [Need::Controller("pids")],
        a_lost_status_is_an_error,
    ]);
    tests.extend(each_way(
        module_path!(),
        named![
            a_program_gets_what_was_set,
            a_process_is_polled_signalled_and_reaped,
            each_failure_names_its_step,
            a_killed_cgroup_can_be_used_again,
            a_fork_is_the_root_of_its_namespaces,
        ],
    ));
    tests
}

fn script(text: &str) -> Program {
    Program::new("sh").args(["-c", text])
}

fn output(job: &Cgroup, program: Program) -> String {
    let program = program.stdout(File::create("output").unwrap());
    assert!(job.start(&program).unwrap().wait(soon()).unwrap().success());
    fs::read_to_string("output").unwrap()
}

fn a_program_gets_what_was_set(job: Cgroup) {
    let inside =
        script("grep ^0:: /proc/self/cgroup; ls -l /proc/$$/fd | grep -c 'cgroup\\|anon' || :");
    assert_eq!(output(&job, inside), "0::/job\n0\n");
    let blocked = Program::new("grep").args(["^SigBlk", "/proc/self/status"]);
    assert_eq!(output(&job, blocked), "SigBlk:\t0000000000000000\n");
    assert_eq!(output(&job, Program::new("env").env("A", "b=c").inherit_env(false)), "A=b=c\n");
    let path = std::env::var("PATH").unwrap();
    assert_eq!(output(&job, script("echo $PATH $HOME").env("HOME", "/x")), format!("{path} /x\n"));
    let ids = script("id -u; id -G; pwd").user(NOBODY, 7).current_dir("/proc");
    assert_eq!(output(&job, ids), "65534\n7\n/proc\n");
    let leads = || script("test $(cut -d' ' -f6 /proc/$$/stat) = $$; echo $?");
    assert_eq!([output(&job, leads()), output(&job, leads().new_session(true))], ["1\n", "0\n"]);
    sh("mkdir plain bin; touch plain/own; ln -s /bin/sh bin/own");
    let own = Program::new("own").args(["-c", "echo found"]).env("PATH", "/none:plain:bin");
    assert_eq!(output(&job, own), "found\n");
    assert!(!format!("{:?}", script("hunter2").env("KEY", "hunter2")).contains("hunter2"));
}

fn a_process_is_polled_signalled_and_reaped(job: Cgroup) {
    let mut process = job.start(&Program::new("sleep").arg("600")).unwrap();
    assert_eq!(job.processes().unwrap().pids(), [process.id()]);
    assert_eq!(process.try_wait().unwrap(), None);
    assert_eq!(process.wait(after(0.01)).unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(process.signal(1000).unwrap_err().kind(), ErrorKind::InvalidInput);
    process.signal(libc::SIGTERM).unwrap();
    let minute = Timespec { tv_sec: 60, tv_nsec: 0 };
    assert_eq!(poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&minute)), Ok(1));
    assert_eq!(process.try_wait().unwrap().unwrap().signal(), Some(libc::SIGTERM));
    assert_eq!(process.wait(soon()).unwrap().signal(), Some(libc::SIGTERM));
    process.signal(libc::SIGKILL).unwrap();
    assert_eq!(job.start(&script("exit 7")).unwrap().wait(soon()).unwrap().code(), Some(7));
    assert!(children().is_empty());
}

fn each_failure_names_its_step(job: Cgroup) {
    sh("mkdir -m 700 closed; echo 'touch ran' >plain; cp plain text; chmod +x text");
    let ran = || script("touch ran");
    for (program, errno, words) in [
        (Program::new("no-program"), libc::ENOENT, "run no-program in"),
        (Program::new("./plain"), libc::EACCES, "run ./plain in"),
        (Program::new("./text"), libc::ENOEXEC, "run ./text in"),
        (ran().current_dir("/no/directory"), libc::ENOENT, "working directory /no/directory"),
        (ran().current_dir("closed").user(NOBODY, NOBODY), libc::EACCES, "directory closed"),
    ] {
        let error = job.start(&program).unwrap_err();
        assert_eq!((error.kind(), error.errno()), (ErrorKind::Exec, Some(errno)), "{error}");
        says(&error, words);
    }
    for program in [ran().arg("\0"), ran().env("A=B", ""), ran().user(u32::MAX, 0)] {
        assert_eq!(job.start(&program).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    job.freeze(soon()).unwrap();
    refused(job.start(&ran()), Rule::Frozen, None);
    refused(sys::fork_into(&job, 0, || ()), Rule::Frozen, None);
    job.remove().unwrap();
    assert_eq!(job.start(&ran()).unwrap_err().rule(), Some(Rule::Removed));
    assert!(!fs::exists("ran").unwrap() && children().is_empty());
}

/// Some kernels kill what is cloned into a cgroup that was killed before.
fn a_killed_cgroup_can_be_used_again(job: Cgroup) {
    for _ in 0..2 {
        let mut process = job.start(&Program::new("sleep").arg("600")).unwrap();
        assert!(job.kill(soon()).unwrap().is_changed());
        assert_eq!(process.wait(soon()).unwrap().signal(), Some(libc::SIGKILL));
        assert_eq!(output(&job, script("grep ^0:: /proc/self/cgroup")), "0::/job\n");
        assert!(sys::fork_into(&job, 0, || ()).unwrap().wait(soon()).unwrap().success());
    }
    assert!(children().is_empty());
}

fn a_fork_is_the_root_of_its_namespaces(job: Cgroup) {
    let namespaces = libc::CLONE_NEWCGROUP | libc::CLONE_NEWPID | libc::CLONE_NEWUSER;
    let inside = || {
        assert!(fs::read_to_string("/proc/self/cgroup").unwrap().ends_with("0::/\n"));
        assert_eq!((me(), job.processes().unwrap().pids()), (1, &[1][..]));
    };
    assert!(sys::fork_into(&job, namespaces, inside).unwrap().wait(soon()).unwrap().success());
    let error = sys::fork_into(&job, libc::CLONE_VM, || ()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

fn the_cgroup_is_never_written_to() {
    let job = root().child("job").unwrap();
    sh("touch cover; mount --bind cover /sys/fs/cgroup/job/cgroup.procs");
    assert_eq!(output(&job, script("grep ^0:: /proc/self/cgroup")), "0::/job\n");
    assert!(sys::fork_into(&job, 0, || ()).unwrap().wait(soon()).unwrap().success());
    assert_eq!(job.spawn(sleep()).unwrap_err().kind(), ErrorKind::Conflict);
}

fn the_address_space_is_not_copied() {
    let job = root().child("job").unwrap();
    let copies = |program| testkit::copies_address_space(|| drop(output(&job, program)));
    assert!(!copies(script("true")));
    assert!(copies(script("true").user(NOBODY, NOBODY)), "another user shared our memory");
}

fn an_inner_cgroup_is_refused() {
    let root = nested();
    for root in [root.clone(), root.api(cgroupv2::Api::Classic)] {
        refused(root.start(&script("touch ran")), Rule::InnerNode, libc::EBUSY);
        refused(
            sys::fork_into(&root, 0, || drop(File::create("ran"))),
            Rule::InnerNode,
            libc::EBUSY,
        );
    }
    assert!(!fs::exists("ran").unwrap() && children().is_empty());
}

fn the_limit_on_processes_holds() {
    let job = nested().child("job").unwrap();
    job.apply(&Limits::new().pids_max(1)).unwrap();
    occupy(&job);
    assert_eq!(job.start(&script("true")).unwrap_err().errno(), Some(libc::EAGAIN));
}

/// As before Linux 6.15, where a pidfd does not keep the status.
fn a_lost_status_is_an_error() {
    const PIDFD_GET_INFO: u32 = rustix::ioctl::opcode::read_write::<[u64; 8]>(0xff, 11) as _;
    testkit::deny_ioctl(PIDFD_GET_INFO, libc::ENOTTY);
    testkit::ignore_sigchld(true);
    let mut process = root().child("job").unwrap().start(&script("exit 7")).unwrap();
    assert_eq!(process.wait(soon()).unwrap_err().errno(), Some(libc::ECHILD));
}
