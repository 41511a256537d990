//! Ending every process in a tree.

use std::time::{Duration, Instant};

use nodekit_types::Outcome;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};

use super::freeze::{FREEZE, is_asked_to_freeze};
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
    pub fn kill(&self, deadline: Instant) -> Result<Outcome> {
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
                    Ok(()) => {}
                    Err(Errno::NOENT | Errno::NODEV) => by_signals = true,
                    Err(errno) => {
                        return Err(self.failure(Attempt::Write("cgroup.kill", "1"), errno));
                    }
                }
            }
            let round_ends = || deadline.min(Instant::now() + patience);
            if by_signals && !processes.is_empty() {
                self.signal_all(processes.clone(), round_ends())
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

    /// Asks the tree to freeze, and answers whether it must be thawed afterwards. It does not if
    /// it was frozen already, or if there is no freezer that the caller may use.
    fn freeze_for_signals(&self) -> Result<bool> {
        let frozen = match is_asked_to_freeze(self) {
            Ok(true) => return Ok(false),
            Ok(false) => self.write(FREEZE, "1"),
            Err(error) => Err(error),
        };
        let unavailable = [Errno::NOENT, Errno::ACCESS, Errno::PERM, Errno::ROFS];
        match frozen {
            Ok(()) => Ok(true),
            Err(error) if unavailable.into_iter().any(|errno| error.is(errno)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn signal_all(&self, seen: Processes, deadline: Instant) -> Result<()> {
        // Its tasks are threads, and a signal would end their whole processes.
        if self.cgroup_type()? == CgroupType::Threaded {
            return Err(self.failure(Attempt::Write("cgroup.kill", "1"), Errno::OPNOTSUPP));
        }
        if seen.unseen() > 0 {
            return Err(Error::refused(ACTION, self.path(), explain::unseen(self, seen)));
        }
        // Frozen processes neither fork nor exit, so the list is whole and no id in it is reused.
        let froze = self.freeze_for_signals()?;
        let signalled = (|| {
            if froze {
                self.wait_for(|state| state.frozen, None, deadline)?;
            }
            let processes = self.others(ACTION)?;
            let pids = processes.pids().iter().filter_map(|pid| Pid::from_raw(pid.cast_signed()));
            let results = pids.map(|pid| match kill_process(pid, Signal::KILL) {
                Ok(()) | Err(Errno::SRCH) => Ok(()),
                Err(errno) => {
                    Err(Error::os(format!("signal process {pid} in"), self.path(), errno))
                }
            });
            // One that cannot be signalled does not spare the rest.
            results.collect::<Vec<_>>().into_iter().collect()
        })();
        let thawed = if froze { self.write(FREEZE, "0") } else { Ok(()) };
        thawed.map_err(|error| error.leaving(["cgroup.freeze is 1".to_owned()])).and(signalled)
    }
}
