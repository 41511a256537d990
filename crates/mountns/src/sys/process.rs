//! Starting a program so that its exit status cannot be lost.
//!
//! The host program may ignore SIGCHLD or reap every child, and `wait` then has no status to give.
//! From Linux 6.15 a pidfd keeps the status. Before that, the program is started by a child that
//! sends no SIGCHLD and passes the status on. `std::process::Command` can do neither.
//!
//! That child can also be the subreaper of the program's daemons. They would otherwise become
//! children of process 1, and stay zombies if the host program is that process.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_int};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Mutex, mpsc};
use std::time::Duration;
use std::{io, ptr, thread};

use nix::sys::signal::SigSet;
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::io::{Errno, retry_on_intr};
use rustix::ioctl::{Opcode, Updater, opcode};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::child::{Child, SharedMemory, Stack, clone, close_from};
use super::errno::{checked, from_nix, last_errno};
use crate::mutex::lock;

/// Indexes into the shared memory.
const PID: usize = 0;
const START_ERROR: usize = 1;
const HAS_ENDED: usize = 2;
const STATUS: usize = 3;
/// Set by whichever comes first: the relay that starts the program, or the call that kills it.
const IS_DECIDED: usize = 4;

/// The child borrows the address space until it executes the program, as with `posix_spawn`.
const VFORK: c_int = libc::CLONE_VM | libc::CLONE_VFORK;

pub(crate) struct Exec<'a> {
    pub(crate) path: CString,
    pub(crate) args: Vec<CString>,
    pub(crate) env: Vec<CString>,
    pub(crate) stdin: BorrowedFd<'a>,
    pub(crate) stdout: BorrowedFd<'a>,
    pub(crate) stderr: BorrowedFd<'a>,
    /// A file that the program gets as descriptor 3.
    pub(crate) extra: Option<BorrowedFd<'a>>,
    /// Whether the processes that the program leaves behind are to be reaped.
    pub(crate) reaps_orphans: bool,
}

/// Returns the list for execve(2), which ends in a null pointer.
pub fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

/// Replaces standard input, output and error, or those that are given. Only a child with its own
/// descriptor table may call it.
///
/// # Errors
///
/// Fails if a descriptor cannot be duplicated.
pub fn redirect(streams: [Option<BorrowedFd<'_>>; 3]) -> Result<(), Errno> {
    // If the host program has closed its standard streams, these may be numbered 0, 1 or 2.
    let [stdin, stdout, stderr] =
        streams.map(|fd| fd.map(|fd| rustix::io::fcntl_dupfd_cloexec(fd, 3)).transpose());
    let (stdin, stdout, stderr) = (stdin?, stdout?, stderr?);
    stdin.map_or(Ok(()), dup2_stdin).map_err(from_nix)?;
    stdout.map_or(Ok(()), dup2_stdout).map_err(from_nix)?;
    stderr.map_or(Ok(()), dup2_stderr).map_err(from_nix)
}

/// Sets up the program's descriptors, as [`redirect`] does.
fn pass_descriptors(exec: &Exec<'_>) -> Result<(), Errno> {
    let extra = exec.extra.map(|fd| rustix::io::fcntl_dupfd_cloexec(fd, 4)).transpose()?;
    redirect([exec.stdin, exec.stdout, exec.stderr].map(Some))?;
    // SAFETY: the child has no other use for descriptor 3.
    extra.map_or(Ok(()), |fd| checked(unsafe { libc::dup2(fd.as_raw_fd(), 3) }.into()).map(drop))
}

/// Resets the signal handlers and unblocks every signal, in a child that is about to exec.
///
/// It uses libc because nix has no names for the real-time signals.
pub fn reset_signals() {
    // SAFETY: zeroes are a valid `sigaction`, and the child has its own signal actions.
    unsafe {
        for signal in 1..=libc::SIGRTMAX() {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, ptr::null(), &raw mut action);
            if action.sa_sigaction != libc::SIG_IGN
                || matches!(signal, libc::SIGPIPE | libc::SIGCHLD)
            {
                libc::signal(signal, libc::SIG_DFL);
            }
        }
    }
    let _ = SigSet::empty().thread_set_mask();
}

/// Returns the wait status that a pidfd keeps after its process has been reaped.
///
/// # Errors
///
/// Fails before Linux 6.13, and for a reaped process before Linux 6.15.
pub fn kept_status(pidfd: BorrowedFd<'_>) -> Result<Option<i32>, Errno> {
    /// The first version of `struct pidfd_info`.
    #[repr(C)]
    #[derive(Default)]
    struct Info {
        mask: u64,
        cgroup_id: u64,
        ids: [u32; 11],
        exit_code: i32,
    }
    const PIDFD_GET_INFO: Opcode = opcode::read_write::<Info>(0xff, 11);
    const PIDFD_INFO_EXIT: u64 = 1 << 3;
    let mut info = Info { mask: PIDFD_INFO_EXIT, ..Info::default() };
    // SAFETY: the ioctl reads and writes one struct, whose size is part of the opcode.
    unsafe { rustix::ioctl::ioctl(pidfd, Updater::<PIDFD_GET_INFO, Info>::new(&mut info)) }?;
    Ok((info.mask & PIDFD_INFO_EXIT != 0).then_some(info.exit_code))
}

/// Tests the kernel with a child that does nothing. Only `true` is cached, because `false` may come
/// from a temporary lack of resources.
fn pidfds_keep_status() -> bool {
    static SUPPORTED: AtomicBool = AtomicBool::new(false);
    if SUPPORTED.load(Acquire) {
        return true;
    }
    let (flags, mut pidfd) = (VFORK | libc::CLONE_FILES | libc::CLONE_PIDFD, -1);
    // SAFETY: the body does nothing.
    let Ok(pid) = (unsafe { clone(flags, &Stack::new(), &mut pidfd, &|| ()) }) else {
        return false;
    };
    Child { pid }.reap(WaitOptions::empty());
    // SAFETY: a kernel that knows the flag has opened this descriptor, and an older one leaves -1.
    let pidfd = (pidfd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(pidfd) });
    let supported = pidfd.is_some_and(|pidfd| matches!(kept_status(pidfd.as_fd()), Ok(Some(_))));
    SUPPORTED.fetch_or(supported, Release);
    supported
}

#[derive(Debug)]
enum Parent {
    /// This process, which has the program's pidfd.
    ThisProcess(OwnedFd),
    /// A child that starts the program, waits for it and stores its status. If it `stays`, it then
    /// waits for the program's orphans.
    Relay { child: Child, stays: bool },
}

/// A running program.
#[derive(Debug)]
pub(crate) struct Process {
    parent: Parent,
    shared: SharedMemory,
    /// Whether this process's child, which is the program or the relay, has been reaped.
    is_reaped: Cell<bool>,
}

/// The programs for which no thread could be started to wait.
static UNREAPED: Mutex<Vec<Process>> = Mutex::new(Vec::new());

impl Process {
    pub(crate) fn start(exec: &Exec<'_>) -> Result<Self, Errno> {
        lock(&UNREAPED).retain(|process| !process.try_reap());
        let (args, env) = (pointers(&exec.args), pointers(&exec.env));
        let (shared, stack) = (SharedMemory::new()?, Stack::new());
        let fail = |errno: Errno| shared[START_ERROR].store(errno.raw_os_error() as u64, Release);
        let execute = || {
            if let Err(errno) = rustix::process::setpgid(None, None) {
                return fail(errno);
            }
            shared[PID].store(rustix::process::getpid().as_raw_pid() as u64, Release);
            reset_signals();
            // nix's execve allocates, which a child of a threaded process must not do.
            // SAFETY: both lists end in a null pointer, and point into `exec`.
            unsafe { libc::execve(exec.path.as_ptr(), args.as_ptr(), env.as_ptr()) };
            fail(last_errno());
        };
        if !exec.reaps_orphans && pidfds_keep_status() {
            let body = || pass_descriptors(exec).map_or_else(fail, |()| execute());
            let (flags, mut pidfd) = (VFORK | libc::CLONE_PIDFD | libc::SIGCHLD, -1);
            // SAFETY: the body only makes system calls, and the kernel opens the descriptor.
            let pidfd = unsafe {
                clone(flags, &stack, &mut pidfd, &body)?;
                OwnedFd::from_raw_fd(pidfd)
            };
            return Ok(Self {
                parent: Parent::ThisProcess(pidfd),
                shared,
                is_reaped: Cell::new(false),
            });
        }
        let relay = || {
            pass_descriptors(exec)?;
            if exec.reaps_orphans {
                rustix::process::set_child_subreaper(Some(Pid::INIT))?;
            }
            // SAFETY: this child has signal actions and descriptors of its own, runs on another
            // stack, and from here on only makes system calls.
            let pid = unsafe {
                close_from(if exec.extra.is_some() { 4 } else { 3 })?;
                libc::signal(libc::SIGCHLD, libc::SIG_DFL);
                if shared[IS_DECIDED].swap(1, AcqRel) != 0 {
                    return Ok(());
                }
                clone(VFORK | libc::SIGCHLD, &stack, &mut -1, &execute)?
            };
            let wait = || retry_on_intr(|| rustix::process::wait(WaitOptions::empty()));
            while let Ok(Some((ended, status))) = wait() {
                if ended == pid && shared[HAS_ENDED].load(Acquire) == 0 {
                    shared[STATUS].store(status.as_raw() as u64, Release);
                    shared[HAS_ENDED].store(1, Release);
                }
            }
            Ok(())
        };
        // SAFETY: the child has a copy of the address space, and only makes system calls.
        let pid = unsafe { clone(0, &Stack::new(), &mut -1, &|| relay().unwrap_or_else(fail)) }?;
        let parent = Parent::Relay { child: Child { pid }, stays: exec.reaps_orphans };
        Ok(Self { parent, shared, is_reaped: Cell::new(false) })
    }

    /// Returns the wait status, or the reason why the program did not start. Returns `None` at once
    /// if the program is still running.
    pub(crate) fn status(&self) -> Option<io::Result<i32>> {
        let status = match &self.parent {
            Parent::ThisProcess(pidfd) => {
                let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
                let status = match rustix::process::waitid(WaitId::PidFd(pidfd.as_fd()), options) {
                    Ok(ended) => {
                        let ended = ended?;
                        ended.terminating_signal().or(ended.exit_status().map(|code| code << 8))?
                    }
                    // The status may take a moment to appear while another thread reaps it.
                    Err(_) => kept_status(pidfd.as_fd()).ok()??,
                };
                self.is_reaped.set(true);
                status
            }
            Parent::Relay { child, stays } => {
                let is_reaped = &self.is_reaped;
                is_reaped.set(is_reaped.get() || child.reap(WaitOptions::NOHANG));
                match (self.shared[HAS_ENDED].load(Acquire) != 0, is_reaped.get()) {
                    (true, is_reaped) if is_reaped || *stays => {
                        self.shared[STATUS].load(Acquire) as i32
                    }
                    // Whatever killed the relay has most likely killed the program too.
                    (false, true) => libc::SIGKILL,
                    _ => return None,
                }
            }
        };
        match self.shared[START_ERROR].load(Acquire) {
            0 => Some(Ok(status)),
            errno => Some(Err(io::Error::from_raw_os_error(errno as i32))),
        }
    }

    fn try_reap(&self) -> bool {
        let _ = self.status();
        self.is_reaped.get()
    }

    /// Reaps what is still running, on a new thread. Without a thread, a later start reaps it.
    pub(crate) fn reap_in_background(self) {
        if self.is_reaped.get() {
            return;
        }
        let (sender, receiver) = mpsc::channel::<Self>();
        let reap = move || {
            let Ok(process) = receiver.recv() else { return };
            match &process.parent {
                Parent::Relay { child, .. } => _ = child.reap(WaitOptions::empty()),
                Parent::ThisProcess(_) => {
                    while !process.try_reap() {
                        thread::sleep(Duration::from_millis(200));
                    }
                }
            }
        };
        match thread::Builder::new().name("mountns".into()).spawn(reap) {
            Ok(_) => _ = sender.send(self),
            Err(_) => lock(&UNREAPED).push(self),
        }
    }

    /// Kills the program and its process group. One that is just being started is missed, so repeat
    /// this until `status` returns one, and not after that.
    pub(crate) fn kill(&self) {
        match (Pid::from_raw(self.shared[PID].load(Acquire) as i32), &self.parent) {
            (Some(pid), _) => {
                let _ = rustix::process::kill_process_group(pid, Signal::KILL);
                let _ = rustix::process::kill_process(pid, Signal::KILL);
            }
            // Once the relay may have a child, killing it would leave that child running.
            (None, Parent::Relay { child, .. }) if self.shared[IS_DECIDED].swap(1, AcqRel) == 0 => {
                child.kill();
            }
            (None, _) => {}
        }
    }
}
