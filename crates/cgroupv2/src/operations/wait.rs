//! Waiting for a change of `cgroup.events`.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::cgroup::failure::{Attempt, host_root};
use crate::cgroup::state::Events;
use crate::explain::processes::not_empty;
use crate::{Cgroup, ErrorKind, Processes, Result, Rule, sys};

// After one notification the kernel delays the next by 10 to 20 ms, and drops it if the cgroup is
// removed in that time. So for that long the file is also read without a notification, at intervals
// that double from the first of these to the second: ten reads at most. After that the wait blocks.
const FIRST_INTERVAL: Duration = Duration::from_micros(30);
const LAST_INTERVAL: Duration = Duration::from_millis(16);

impl Cgroup {
    /// Waits until `is_done`. Returns false at the deadline. It also reads the file again when the
    /// process `pid` exits, because the kernel reports that without delay.
    pub(super) fn wait_for(
        &self,
        is_done: impl Fn(Events) -> bool,
        pid: Option<u32>,
        deadline: Instant,
    ) -> Result<bool> {
        let fail = |errno| self.failure(Attempt::Read(Events::FILE), errno);
        let file = self.open_at(Events::FILE, OFlags::RDONLY).map_err(fail)?;
        let pid =
            pid.filter(|_| !self.is_classic()).and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let mut pidfd = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        let mut interval = FIRST_INTERVAL;
        while !is_done(Events::read(&file).map_err(fail)?) {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(false);
            }
            let mut fds = vec![PollFd::new(&file, PollFlags::PRI)];
            fds.extend(pidfd.as_ref().map(|pidfd| PollFd::new(pidfd, PollFlags::IN)));
            let wait = if interval <= LAST_INTERVAL { interval.min(left) } else { left };
            match poll(&mut fds, Some(&sys::timeout(wait))) {
                Ok(0) => interval = interval.saturating_mul(2),
                Ok(_) => interval = FIRST_INTERVAL,
                Err(Errno::INTR) => {}
                Err(errno) => return Err(self.os_error("wait for", errno)),
            }
            if fds.get(1).is_some_and(|pidfd| !pidfd.revents().is_empty()) {
                pidfd = None;
            }
        }
        Ok(true)
    }

    /// Waits until the subtree, which was seen to hold `processes`, is empty or removed.
    pub(super) fn wait_for_empty(&self, processes: &Processes, deadline: Instant) -> Result<bool> {
        match self.wait_for(|events| !events.populated, processes.pids().last().copied(), deadline)
        {
            // While a cgroup is being removed, its files fail with `ENODEV` before they disappear.
            Err(error) if error.rule() == Some(Rule::Removed) || error.is(Errno::NODEV) => Ok(true),
            result => result,
        }
    }

    /// Returns the processes in the subtree. Fails if the caller is one of them.
    pub(crate) fn processes_without_caller(&self, action: &str) -> Result<Processes> {
        if self.try_is_true_root()? {
            return Err(self.refusal(action, host_root(self)));
        }
        let processes = self.unless_removed(self.processes_in_tree())?;
        if processes.contains(std::process::id()) || processes.contains(sys::thread_id()) {
            let why = "the calling process is in this cgroup or a descendant";
            let fix = "move the caller out first, or put the other processes in a child cgroup";
            return Err(self.refusal(action, self.cause(Rule::CallerInside, why, fix)));
        }
        Ok(processes)
    }

    /// Waits until the cgroup and its descendants have no live process, or the cgroup is removed.
    ///
    /// # Errors
    ///
    /// `TimedOut` at the deadline, and then [`Error::processes`](crate::Error::processes) lists the
    /// processes that are left. `Conflict` if the caller is in the subtree, and `Unsupported` for
    /// the host's root cgroup.
    ///
    /// ```no_run
    /// use std::time::{Duration, Instant};
    ///
    /// let job = cgroupv2::Cgroup::open("/sys/fs/cgroup/job")?;
    /// job.wait_empty(Instant::now() + Duration::from_secs(60))?;
    /// job.remove()?;
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    pub fn wait_empty(&self, deadline: Instant) -> Result<()> {
        const ACTION: &str = "wait for the exit of the processes in";
        if self.wait_for_empty(&self.processes_without_caller(ACTION)?, deadline)? {
            return Ok(());
        }
        Err(self.deadline_error(ErrorKind::TimedOut, ACTION, not_empty(self)))
    }
}
