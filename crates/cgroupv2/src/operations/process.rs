//! A child process that is held by a pidfd.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nodekit_types::shared::until;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{WaitId, WaitIdOptions, WaitIdStatus, waitid};

use crate::sys::clone::Child;
use crate::sys::timeout;
use crate::{Error, ErrorKind, Result};

/// A child from [`Cgroup::start`](crate::Cgroup::start) or [`Cgroup::fork`](crate::Cgroup::fork).
///
/// It is held by a pidfd, so a signal never reaches another process that has been given its id. The
/// descriptor is readable once the process has exited: poll it in an event loop, and then call
/// [`try_wait`](Self::try_wait). Dropping the value neither kills nor reaps the process.
///
/// ```no_run
/// use std::time::{Duration, Instant};
/// use cgroupv2::{Cgroup, Program};
///
/// let mut worker = Cgroup::open("/sys/fs/cgroup/job")?.start(&Program::new("worker"))?;
/// worker.signal(libc::SIGTERM)?;
/// println!("{}", worker.wait(Instant::now() + Duration::from_secs(10))?);
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[doc(alias = "pidfd")]
#[derive(Debug)]
pub struct Process {
    child: Child,
    status: Option<ExitStatus>,
}

/// Encodes the result of waitid(2) as wait(2) would.
fn wait_status(ended: &WaitIdStatus) -> i32 {
    const CORE_DUMPED: i32 = 0x80;
    match ended.terminating_signal() {
        Some(signal) if ended.dumped() => signal | CORE_DUMPED,
        Some(signal) => signal,
        None => ended.exit_status().unwrap_or_default() << 8,
    }
}

impl Process {
    pub(crate) fn new(child: Child) -> Self {
        Self { child, status: None }
    }

    /// Returns the process id, in the caller's PID namespace.
    pub fn id(&self) -> u32 {
        self.child.pid
    }

    /// Sends a signal, such as `libc::SIGTERM`. It does nothing if the process has exited.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the number is not a signal, and `PermissionDenied` if the caller may not
    /// signal the process.
    pub fn signal(&self, signal: i32) -> Result<()> {
        match self.child.signal(signal) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(errno) => Err(self.error(&format!("send signal {signal} to")).with_errno(errno)),
        }
    }

    /// Reaps the process and returns its status, or returns `None` if it is still running.
    ///
    /// # Errors
    ///
    /// `Other` with `ECHILD` if the status is lost. That happens only before Linux 6.15, when the
    /// calling program ignores `SIGCHLD` or has reaped the process itself.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>> {
        if self.status.is_none() {
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
            let status = match retry_on_intr(|| waitid(WaitId::PidFd(self.as_fd()), options)) {
                Err(Errno::CHILD) => self.kept_status().map(Some),
                ended => ended.map(|ended| ended.as_ref().map(wait_status)),
            };
            let status =
                status.map_err(|errno| self.error("get the status of").with_errno(errno))?;
            self.status = status.map(ExitStatus::from_raw);
        }
        Ok(self.status)
    }

    /// Returns the status of a process that was reaped by other means. It may take a moment to
    /// appear while another thread is reaping it.
    fn kept_status(&self) -> Result<i32, Errno> {
        let deadline = Instant::now() + Duration::from_secs(5);
        match until(deadline, || mountns::shared::kept_status(self.as_fd()).transpose()) {
            None | Some(Err(Errno::NOTTY | Errno::INVAL | Errno::SRCH)) => Err(Errno::CHILD),
            Some(result) => result,
        }
    }

    /// Waits until the process has exited, reaps it and returns its status.
    ///
    /// # Errors
    ///
    /// `TimedOut` at the deadline, and then the process keeps running. Also the errors of
    /// [`try_wait`](Self::try_wait).
    pub fn wait(&mut self, deadline: Instant) -> Result<ExitStatus> {
        loop {
            if let Some(status) = self.try_wait()? {
                return Ok(status);
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                let error = self.error("wait for").reason("the deadline passed");
                return Err(error.of_kind(ErrorKind::TimedOut));
            }
            match poll(&mut [PollFd::new(self, PollFlags::IN)], Some(&timeout(left))) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(self.error("wait for").with_errno(errno)),
            }
        }
    }

    fn error(&self, action: &str) -> Error {
        Error::new(ErrorKind::Other, format!("cannot {action} process {}", self.id()))
    }
}

/// Borrows the pidfd.
impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.child.pidfd.as_fd()
    }
}

impl AsRawFd for Process {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
