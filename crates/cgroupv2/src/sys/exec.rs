//! Joining a cgroup between fork and exec.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use mountns::shared::SharedMemory;
use rustix::fs::{Access, AtFlags, CWD};
use rustix::io::{Errno, retry_on_intr};

use super::clone::exit_child;

/// Moves the calling process into the cgroup whose `cgroup.procs` is open.
pub(super) fn join(procs: BorrowedFd<'_>) -> Result<(), Errno> {
    retry_on_intr(|| rustix::io::write(procs, b"0")).map(drop)
}

/// Indexes into the shared memory.
const JOIN_ERROR: usize = 0;
const EXEC_ERROR: usize = 1;
const IS_SET_UP: usize = 2;

/// The cgroup that the child of a `Command` is to join, and how far that child has got.
///
/// A child that fails stores the errno here and exits. If it returned the error through `Command`
/// instead, `Command` would wait for it, and would panic if the calling program had reaped it first.
pub(crate) struct Joining {
    procs: OwnedFd,
    report: SharedMemory,
}

thread_local! {
    /// What the next child of this thread joins. It is null except during [`Joining::during`].
    static JOINING: Cell<*const Joining> = const { Cell::new(ptr::null()) };
    /// In a child, what it has joined.
    static JOINED: Cell<*const Joining> = const { Cell::new(ptr::null()) };
}

/// Runs in the child of every fork(2) of the program.
///
/// `Command` runs its hooks in the order in which they were added, and only after it has changed
/// the user. A fork handler is the only code that can run before the caller's hooks.
extern "C" fn join_after_fork() {
    // SAFETY: the pointer is null, or the thread that forked is inside `during`, which borrows it.
    if let Some(joining) = unsafe { JOINING.replace(ptr::null()).as_ref() } {
        joining.join_or_exit();
    }
}

fn register_fork_handler() -> Result<(), Errno> {
    // Threads that race here register it twice, and the second call then finds nothing to do.
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.load(Acquire) {
        // SAFETY: the handler is async-signal-safe.
        match unsafe { libc::pthread_atfork(None, None, Some(join_after_fork)) } {
            0 => IS_REGISTERED.store(true, Release),
            errno => return Err(Errno::from_raw_os_error(errno)),
        }
    }
    Ok(())
}

impl Joining {
    /// Makes the child of `command` look for its program among `programs` before it execs.
    pub(crate) fn new(
        command: &mut Command,
        procs: OwnedFd,
        programs: Vec<CString>,
    ) -> Result<Arc<Self>, Errno> {
        register_fork_handler()?;
        let joining = Arc::new(Self { procs, report: SharedMemory::new()? });
        let shared = Arc::clone(&joining);
        let last_hook = move || {
            // The fork handler has not run if the command was started on another thread.
            if JOINED.replace(ptr::null()) != Arc::as_ptr(&shared) {
                shared.join_or_exit();
            }
            shared.report[IS_SET_UP].store(1, Release);
            predict_exec_error(&programs).map_or(Ok(()), |errno| shared.exit(EXEC_ERROR, errno))
        };
        // SAFETY: the hook only makes system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(last_hook) };
        Ok(joining)
    }

    /// Runs `spawn`. Each child that it forks on this thread joins the cgroup first of all.
    pub(crate) fn during<T>(&self, spawn: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        struct Restore(*const Joining);
        impl Drop for Restore {
            fn drop(&mut self) {
                JOINING.set(self.0);
            }
        }
        let _restore = Restore(JOINING.replace(self));
        spawn()
    }

    fn join_or_exit(&self) {
        match join(self.procs.as_fd()) {
            Ok(()) => JOINED.set(self),
            Err(errno) => self.exit(JOIN_ERROR, errno),
        }
    }

    fn exit(&self, index: usize, errno: Errno) -> ! {
        self.report[index].store(errno.raw_os_error() as u64, Release);
        exit_child()
    }

    fn errno(&self, index: usize) -> Option<Errno> {
        let number = self.report[index].load(Acquire);
        (number != 0).then(|| Errno::from_raw_os_error(number as i32))
    }

    pub(crate) fn join_error(&self) -> Option<Errno> {
        self.errno(JOIN_ERROR)
    }

    pub(crate) fn exec_error(&self) -> Option<Errno> {
        self.errno(EXEC_ERROR)
    }

    /// Whether the child got past its user, its working directory and the caller's hooks.
    pub(crate) fn is_set_up(&self) -> bool {
        self.report[IS_SET_UP].load(Acquire) != 0
    }
}

/// Returns the error that `execvp(3)` is certain to fail with for these paths, if there is one.
fn predict_exec_error(programs: &[CString]) -> Option<Errno> {
    let mut why = None;
    for program in programs {
        match rustix::fs::accessat(CWD, program.as_c_str(), Access::EXEC_OK, AtFlags::EACCESS) {
            Err(Errno::NOENT) => why = why.or(Some(Errno::NOENT)),
            // Without `faccessat2`, the kernel answers as if only root had capabilities.
            Err(Errno::ACCESS) if rustix::process::geteuid().is_root() => why = Some(Errno::ACCESS),
            _ => return None,
        }
    }
    why
}
