//! Ending every process in a tree.

use std::time::{Duration, Instant};

use nodekit_types::Outcome;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};

use super::freeze::{Request, is_asked_to_freeze};
use crate::explain::{self, Attempt};
use crate::{Cgroup, CgroupType, Error, ErrorKind, Processes, Result};

const ACTION: &str = "kill the processes in";

impl Cgroup {
    /// Kills every process in the tree, frozen or forking, and waits until all are gone, so that
    /// the tree can be [removed](Self::remove_tree). Unchanged if there was none.
    ///
    /// It uses `cgroup.kill` (Linux 5.14). Without that it freezes the tree where it can, signals
    /// each process, and thaws; that needs the right to signal them, and is `Unsupported` if any is
    /// in another PID namespace. A cgroup that holds the caller is refused. The caller must still
    /// reap its own children.
    ///
    /// At the deadline the kind is `StillRunning`: those that are left have been sent `SIGKILL`.
    /// Any error after the first signal says in [`Error::not_undone`] that it was sent.
    pub fn kill(&self, deadline: Instant) -> Result<Outcome> {
        let mut has_signalled = false;
        self.kill_in_rounds(deadline, &mut has_signalled).map_err(|error| {
            error.leaving(has_signalled.then(|| "processes were sent SIGKILL".to_owned()))
        })
    }

    fn kill_in_rounds(&self, deadline: Instant, has_signalled: &mut bool) -> Result<Outcome> {
        let mut processes = self.others(ACTION)?;
        if processes.is_empty() && self.wait_for_empty(None, Instant::now())? {
            return Ok(Outcome::Unchanged);
        }
        let mut by_signals = self.is_classic();
        // A process that is moved in after the kill is not hit by it, hence the rounds.
        let mut patience = Duration::from_millis(50);
        loop {
            if !by_signals {
                match self.try_write("cgroup.kill", "1") {
                    Ok(()) => *has_signalled = true,
                    Err(Errno::NOENT | Errno::NODEV) => by_signals = true,
                    Err(errno) => {
                        return Err(self.failure(Attempt::Write("cgroup.kill", "1"), errno));
                    }
                }
            }
            let round_ends = || deadline.min(Instant::now() + patience);
            if by_signals && !processes.is_empty() {
                self.signal_all(processes.clone(), round_ends(), has_signalled)
                    .or_else(|error| if self.exists() { Err(error) } else { Ok(()) })?;
            }
            if self.wait_for_empty(processes.pids().last().copied(), round_ends())? {
                return Ok(Outcome::Changed);
            }
            if Instant::now() >= deadline {
                let error = Error::cannot(ErrorKind::StillRunning, ACTION, self.path());
                let error = error.reason("the deadline passed").because(explain::still_dying(self));
                return Err(error.of_kind(ErrorKind::StillRunning));
            }
            patience = Duration::from_secs(5).min(patience * 2);
            processes = self.others(ACTION)?;
        }
    }

    /// Asks the tree to freeze, unless it is frozen already or has no freezer for the caller to use.
    fn freeze_for_signals(&self) -> Result<Option<Request<'_>>> {
        let request = match is_asked_to_freeze(self) {
            Ok(true) => return Ok(None),
            Ok(false) => Request::make(self),
            Err(error) => Err(error),
        };
        let unavailable = [Errno::NOENT, Errno::ACCESS, Errno::PERM, Errno::ROFS];
        match request {
            Err(error) if unavailable.into_iter().any(|errno| error.is(errno)) => Ok(None),
            request => request.map(Some),
        }
    }

    fn signal_all(
        &self,
        seen: Processes,
        deadline: Instant,
        has_signalled: &mut bool,
    ) -> Result<()> {
        // Its tasks are threads, and a signal would end their whole processes.
        if self.cgroup_type()? == CgroupType::Threaded {
            return Err(self.failure(Attempt::Write("cgroup.kill", "1"), Errno::OPNOTSUPP));
        }
        if seen.unseen() > 0 {
            return Err(Error::refused(ACTION, self.path(), explain::unseen(self, seen)));
        }
        // Frozen processes neither fork nor exit, so the list is whole and no id in it is reused.
        let Some(request) = self.freeze_for_signals()? else {
            return self.signal_each(has_signalled);
        };
        let frozen = self.wait_for(|state| state.frozen, None, deadline);
        match frozen.and_then(|_| self.signal_each(has_signalled)) {
            Ok(()) => request.take_back(),
            Err(error) => Err(error.after_undoing(request.take_back())),
        }
    }

    /// A process that cannot be signalled does not spare the rest.
    fn signal_each(&self, has_signalled: &mut bool) -> Result<()> {
        let processes = self.others(ACTION)?;
        let mut result = Ok(());
        for pid in processes.pids().iter().filter_map(|pid| Pid::from_raw(pid.cast_signed())) {
            match kill_process(pid, Signal::KILL) {
                Ok(()) => *has_signalled = true,
                Err(Errno::SRCH) => {}
                Err(errno) => {
                    let error = Error::os(format!("signal process {pid} in"), self.path(), errno);
                    result = result.and(Err(error));
                }
            }
        }
        result
    }
}
