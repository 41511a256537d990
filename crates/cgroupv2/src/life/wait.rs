//! Waiting on `cgroup.events`.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::error::Cause;
use crate::explain::{self, Attempt};
use crate::{Cgroup, Error, ErrorKind, Processes, Result, Rule};

const EVENTS: &str = "cgroup.events";

/// What `cgroup.events` says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct State {
    pub(crate) populated: bool,
    pub(crate) frozen: bool,
}

impl State {
    /// Reading also arms the descriptor for the next change.
    pub(crate) fn read(events: impl AsFd) -> Result<Self, Errno> {
        let mut text = [0; 512];
        let length = rustix::io::retry_on_intr(|| rustix::io::pread(&events, &mut text, 0))?;
        let has =
            |wanted: &[u8]| text[..length].split(|byte| *byte == b'\n').any(|line| line == wanted);
        Ok(Self { populated: has(b"populated 1"), frozen: has(b"frozen 1") })
    }
}

/// A time to wait, cut to a day so that every kernel takes it.
pub(crate) fn timeout(time: Duration) -> Timespec {
    let time = time.min(Duration::from_secs(86_400));
    Timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ }
}

/// After one notification the kernel holds the next back for 10 to 20 ms, and drops it if the
/// cgroup is removed in that time. So for that long the file is also read unprompted, at intervals
/// that double from the first of these to the second: ten reads at most. Then the wait just blocks.
const FIRST_LOOK: Duration = Duration::from_micros(30);
const LAST_LOOK: Duration = Duration::from_millis(16);

impl Cgroup {
    pub(crate) fn state(&self) -> Result<State> {
        let state = self.open_at(EVENTS, OFlags::RDONLY).and_then(State::read);
        state.map_err(|errno| self.failure(Attempt::Read(EVENTS), errno))
    }

    /// Whether there is a live process in this cgroup or below it. Zombies do not count.
    pub fn is_populated(&self) -> Result<bool> {
        self.state()
            .map(|state| state.populated)
            .or_else(|error| self.is_true_root().then_some(true).ok_or(error))
    }

    /// Waits until `done`, and answers false at the deadline. The end of the process `hint`, which
    /// is told without delay, is a reason to look again.
    pub(super) fn wait_for(
        &self,
        done: impl Fn(State) -> bool,
        hint: Option<u32>,
        deadline: Instant,
    ) -> Result<bool> {
        let fail = |errno| self.failure(Attempt::Read(EVENTS), errno);
        let events = self.open_at(EVENTS, OFlags::RDONLY).map_err(fail)?;
        let mut process: Option<OwnedFd> = hint.filter(|_| !self.is_classic()).and_then(|pid| {
            pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty()).ok()
        });
        let mut look = FIRST_LOOK;
        loop {
            if done(State::read(&events).map_err(fail)?) {
                return Ok(true);
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(false);
            }
            let mut fds = vec![PollFd::new(&events, PollFlags::PRI)];
            fds.extend(process.as_ref().map(|process| PollFd::new(process, PollFlags::IN)));
            let wait = if look <= LAST_LOOK { look.min(left) } else { left };
            match poll(&mut fds, Some(&timeout(wait))) {
                Ok(0) => look = look.saturating_mul(2),
                Ok(_) => {
                    look = FIRST_LOOK;
                    if fds.get(1).is_some_and(|process| !process.revents().is_empty()) {
                        process = None;
                    }
                }
                Err(Errno::INTR) => {}
                Err(errno) => return Err(Error::os("wait for", self.path(), errno)),
            }
        }
    }

    pub(super) fn wait_for_empty(&self, hint: Option<u32>, deadline: Instant) -> Result<bool> {
        match self.wait_for(|state| !state.populated, hint, deadline) {
            Err(error) if error.rule() == Some(Rule::Removed) => Ok(true),
            // The files of a cgroup that is being removed fail before they vanish.
            Err(error) if error.is(Errno::NODEV) => Ok(true),
            result => result,
        }
    }

    /// The processes in the tree, which must not include the caller.
    pub(super) fn others(&self, action: &str) -> Result<Processes> {
        if self.try_is_true_root()? {
            return Err(Error::refused(action, self.path(), explain::true_root(self)));
        }
        let processes = match self.processes_in_tree() {
            Err(_) if !self.exists() => Processes::default(),
            result => result?,
        };
        let thread = rustix::thread::gettid().as_raw_pid().unsigned_abs();
        if processes.contains(std::process::id()) || processes.contains(thread) {
            let fix = "move the caller out first, or use a child cgroup for the others";
            let cause = Cause::new(Rule::CallerInside, "the caller is inside it", fix);
            return Err(Error::refused(action, self.path(), cause.at(self.path())));
        }
        Ok(processes)
    }

    /// Waits until there is no live process in this cgroup or below it, or it is removed.
    ///
    /// At the deadline the kind is `TimedOut`, and [`Error::processes`] has those that are left.
    pub fn wait_empty(&self, deadline: Instant) -> Result<()> {
        const ACTION: &str = "wait for the end of the processes in";
        let processes = self.others(ACTION)?;
        if self.wait_for_empty(processes.pids().last().copied(), deadline)? {
            return Ok(());
        }
        let error = Error::cannot(ErrorKind::TimedOut, ACTION, self.path());
        let error = error.reason("the deadline passed").because(explain::not_empty(self));
        Err(error.of_kind(ErrorKind::TimedOut))
    }
}
