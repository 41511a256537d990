//! What a new process does in a cgroup before it executes a program, or returns from a fork.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::{Acquire, Release};

use mountns::shared::{SharedMemory, pointers, redirect, reset_signals, with_signals_blocked};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::{Gid, Uid};
use rustix::io::{Errno, retry_on_intr};
use rustix::thread::{self, UnshareFlags};

use super::clone::{self, Child};
use super::errno_of;
use super::exec::join;

/// How a child gets into its cgroup.
#[derive(Clone, Copy)]
pub(crate) enum Entry<'a> {
    /// `CLONE_INTO_CGROUP` with this directory.
    Clone(BorrowedFd<'a>),
    /// The child writes itself to this `cgroup.procs`.
    Write(BorrowedFd<'a>),
}

impl<'a> Entry<'a> {
    fn directory(self) -> Option<BorrowedFd<'a>> {
        if let Self::Clone(directory) = self { Some(directory) } else { None }
    }
}

/// The step at which starting a process failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Clone,
    /// The child ended before its first step.
    Killed,
    Join,
    SetUp,
    User,
    Directory,
    Exec,
}

impl Step {
    const IN_CHILD: [Self; 5] = [Self::Join, Self::SetUp, Self::User, Self::Directory, Self::Exec];
}

pub(crate) type Failure = (Step, Errno);

/// What a child tells its parent, as a number that is never zero.
fn encode(result: Result<(), Failure>) -> u64 {
    result.map_or_else(|(step, errno)| (step as u64) << 32 | errno.raw_os_error() as u64, |()| 1)
}

/// Returns the child if `report` says that it has started, and otherwise reaps it.
fn started(child: Child, report: u64) -> Result<Child, Failure> {
    let failure = match Step::IN_CHILD.into_iter().find(|step| *step as u64 == report >> 32) {
        Some(step) => (step, Errno::from_raw_os_error(report as i32)),
        None if report == 0 => (Step::Killed, Errno::SRCH),
        None => return Ok(child),
    };
    child.kill_and_reap();
    Err(failure)
}

/// A program and its surroundings, in the form that a child can use without allocating.
pub(crate) struct Exec<'a> {
    /// The paths to try, in order.
    pub(crate) paths: Vec<CString>,
    pub(crate) args: Vec<CString>,
    pub(crate) env: Vec<CString>,
    pub(crate) directory: Option<CString>,
    pub(crate) streams: [Option<BorrowedFd<'a>>; 3],
    pub(crate) user: Option<(Uid, Gid)>,
    pub(crate) new_session: bool,
}

impl Exec<'_> {
    /// Starts the program. Returns when it has been executed. With `may_share`, the child may borrow
    /// the address space until then.
    pub(crate) fn start(&self, entry: Entry<'_>, may_share: bool) -> Result<Child, Failure> {
        let (args, env) = (pointers(&self.args), pointers(&self.env));
        let report = SharedMemory::new().map_err(|errno| (Step::Clone, errno))?;
        let body = || {
            report[0].store(encode(Ok(())), Release);
            let failed =
                self.set_up(entry).and_then(|()| Err((Step::Exec, self.exec(&args, &env))));
            report[0].store(encode(failed), Release);
        };
        // SAFETY: the body only makes system calls, and the signals are blocked.
        let child = with_signals_blocked(|| unsafe {
            match entry {
                Entry::Clone(directory) if may_share && self.user.is_none() => {
                    clone::run_shared(directory, &body)
                }
                // A process of another user must never share our memory. Nor may one that moves,
                // because a cpuset would migrate that memory to its own nodes.
                _ => clone::run_copied(entry.directory(), &body),
            }
        });
        started(child.map_err(|errno| (Step::Clone, errno))?, report[0].load(Acquire))
    }

    fn set_up(&self, entry: Entry<'_>) -> Result<(), Failure> {
        let during = |step| move |errno| (step, errno);
        if let Entry::Write(procs) = entry {
            join(procs).map_err(during(Step::Join))?;
        }
        redirect(self.streams).map_err(during(Step::SetUp))?;
        if self.new_session {
            rustix::process::setsid().map_err(during(Step::SetUp))?;
        }
        if let Some((uid, gid)) = self.user {
            thread::set_thread_groups(&[])
                .and_then(|()| thread::set_thread_res_gid(gid, gid, gid))
                .and_then(|()| thread::set_thread_res_uid(uid, uid, uid))
                .map_err(during(Step::User))?;
        }
        if let Some(directory) = &self.directory {
            rustix::process::chdir(directory.as_c_str()).map_err(during(Step::Directory))?;
        }
        reset_signals();
        Ok(())
    }

    /// Tries each path as execvp(3) does, but never falls back to a shell.
    fn exec(&self, args: &[*const c_char], env: &[*const c_char]) -> Errno {
        let mut why = Errno::NOENT;
        for path in &self.paths {
            // SAFETY: both lists end in a null pointer, and point into `self`.
            unsafe { libc::execve(path.as_ptr(), args.as_ptr(), env.as_ptr()) };
            match errno_of(&io::Error::last_os_error()) {
                Errno::NOENT | Errno::NOTDIR => {}
                Errno::ACCESS => why = Errno::ACCESS,
                errno => return errno,
            }
        }
        why
    }
}

/// Copies the calling process into a cgroup and new namespaces. Returns `None` in the child.
///
/// # Safety
///
/// As for [`clone::fork`].
pub(crate) unsafe fn fork(namespaces: c_int, entry: Entry<'_>) -> Result<Option<Child>, Failure> {
    let in_parent = |errno| (Step::Clone, errno);
    let report = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(in_parent)?;
    // A cgroup namespace is rooted where its creator is, so a child that moves creates it afterwards.
    let later = if entry.directory().is_some() { 0 } else { namespaces & libc::CLONE_NEWCGROUP };
    // SAFETY: the caller's promise.
    let forked = unsafe { clone::fork(namespaces & !later, entry.directory()) };
    let Some(child) = forked.map_err(in_parent)? else {
        let mut result = Ok(());
        if let Entry::Write(procs) = entry {
            result = join(procs).map_err(|errno| (Step::Join, errno));
        }
        if result.is_ok() && later != 0 {
            // SAFETY: only unsharing the descriptor table can invalidate descriptors.
            let unshared = unsafe { thread::unshare_unsafe(UnshareFlags::NEWCGROUP) };
            result = unshared.map_err(|errno| (Step::SetUp, errno));
        }
        let sent = retry_on_intr(|| rustix::io::write(&report, &encode(result).to_ne_bytes()));
        return if sent.is_ok() && result.is_ok() { Ok(None) } else { clone::exit_child() };
    };
    let mut number = [0; 8];
    let mut either =
        [PollFd::new(&report, PollFlags::IN), PollFd::new(&child.pidfd, PollFlags::IN)];
    let received = retry_on_intr(|| poll(&mut either, None))
        .and_then(|_| retry_on_intr(|| rustix::io::read(&report, &mut number)));
    match received {
        Ok(_) | Err(Errno::AGAIN) => started(child, u64::from_ne_bytes(number)).map(Some),
        Err(errno) => {
            child.kill_and_reap();
            Err(in_parent(errno))
        }
    }
}
