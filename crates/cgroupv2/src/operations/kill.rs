//! Killing every process in a subtree.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};

use crate::cgroup::failure::Attempt;
use crate::error::Cause;
use crate::explain::processes::in_other_pid_namespace;
use crate::{Cgroup, CgroupType, ErrorKind, Outcome, Processes, Result, Rule};

const ACTION: &str = "kill the processes in";
const WRITE_KILL: Attempt<'_> = Attempt::Write("cgroup.kill", "1");

fn still_exiting(cgroup: &Cgroup) -> Option<Cause> {
    let left = cgroup.processes_in_tree().ok()?;
    let why = format!("its subtree is not empty yet, and lists {left}");
    let fix = "wait longer: a process exits only after it has freed its memory and left any \
               uninterruptible sleep, as on a hung mount";
    Some(cgroup.cause(Rule::NotEmpty, why, fix).processes(left))
}

impl Cgroup {
    /// Kills every process in the subtree, even if it is frozen or forking, and waits until all
    /// have exited. Returns `Unchanged` if there was none. The caller must still reap its own
    /// children.
    ///
    /// It uses `cgroup.kill` (Linux 5.14). Without that file it freezes the subtree if it can,
    /// signals each process, and thaws the subtree. That requires permission to signal them.
    ///
    /// # Errors
    ///
    /// `StillRunning` if processes are left at the deadline; they have been sent `SIGKILL`.
    /// `Conflict` if the caller is in the subtree, or the cgroup is threaded. `Unsupported` for the
    /// host's root cgroup, and without `cgroup.kill` if a process is in another PID namespace.
    /// After the first signal, [`Error::not_undone`](crate::Error::not_undone) says that signals
    /// were sent.
    ///
    /// ```no_run
    /// use std::time::{Duration, Instant};
    ///
    /// let job = cgroupv2::Cgroup::open("/sys/fs/cgroup/job")?;
    /// job.kill(Instant::now() + Duration::from_secs(10))?;
    /// job.remove_tree()?;
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    #[doc(alias("cgroup.kill", "signalAllProcesses"))]
    pub fn kill(&self, deadline: Instant) -> Result<Outcome> {
        let mut signalled = false;
        let result = self.kill_in_rounds(deadline, &mut signalled);
        result.map_err(|e| e.leaving(signalled.then(|| "processes were sent SIGKILL".to_owned())))
    }

    /// A process that is moved in after the kill survives it, so the kill is repeated.
    fn kill_in_rounds(&self, deadline: Instant, signalled: &mut bool) -> Result<Outcome> {
        let mut processes = self.processes_without_caller(ACTION)?;
        if processes.is_empty() && self.wait_for_empty(&processes, Instant::now())? {
            return Ok(Outcome::Unchanged);
        }
        let mut use_signals = self.is_classic();
        let mut round_time = Duration::from_millis(50);
        loop {
            if !use_signals {
                match self.try_write("cgroup.kill", "1") {
                    Ok(()) => *signalled = true,
                    Err(Errno::NOENT | Errno::NODEV) => use_signals = true,
                    Err(errno) => return Err(self.failure(WRITE_KILL, errno)),
                }
            }
            let round_end = || deadline.min(Instant::now() + round_time);
            if use_signals && !processes.is_empty() {
                self.unless_removed(self.freeze_and_signal(&processes, round_end(), signalled))?;
            }
            if self.wait_for_empty(&processes, round_end())? {
                return Ok(Outcome::Changed);
            }
            if Instant::now() >= deadline {
                let cause = still_exiting(self);
                return Err(self.deadline_error(ErrorKind::StillRunning, ACTION, cause));
            }
            round_time = Duration::from_secs(5).min(round_time * 2);
            processes = self.processes_without_caller(ACTION)?;
        }
    }

    /// Requests a freeze, unless one is requested already or the caller cannot use the freezer.
    fn freeze_if_possible(&self) -> Result<Option<OwnedFd>> {
        let request = || (!self.is_freeze_requested()?).then(|| self.request_freeze()).transpose();
        let unavailable = [Errno::NOENT, Errno::ACCESS, Errno::PERM, Errno::ROFS];
        match request() {
            Err(error) if unavailable.into_iter().any(|errno| error.is(errno)) => Ok(None),
            result => result,
        }
    }

    fn freeze_and_signal(
        &self,
        seen: &Processes,
        until: Instant,
        signalled: &mut bool,
    ) -> Result<()> {
        // A threaded cgroup holds threads, and a signal would kill their whole processes.
        if self.cgroup_type()? == CgroupType::Threaded {
            return Err(self.failure(WRITE_KILL, Errno::OPNOTSUPP));
        }
        if seen.unseen() > 0 {
            return Err(self.refusal(ACTION, in_other_pid_namespace(self, seen.clone())));
        }
        // Frozen processes neither fork nor exit, so the list is complete and no id is reused.
        let Some(file) = self.freeze_if_possible()? else { return self.signal_each(signalled) };
        let frozen = self.wait_for(|events| events.frozen, None, until);
        match frozen.and_then(|_| self.signal_each(signalled)) {
            Ok(()) => self.cancel_freeze(file),
            Err(error) => Err(error.after_undoing(self.cancel_freeze(file))),
        }
    }

    /// Signals every process, even if some cannot be signalled. Returns the first error.
    fn signal_each(&self, signalled: &mut bool) -> Result<()> {
        let processes = self.processes_without_caller(ACTION)?;
        let mut result = Ok(());
        for pid in processes.pids().iter().filter_map(|pid| Pid::from_raw(pid.cast_signed())) {
            let fail = |errno| self.os_error(format!("signal process {pid} in"), errno);
            match kill_process(pid, Signal::KILL) {
                Ok(()) => *signalled = true,
                Err(Errno::SRCH) => {}
                Err(errno) => result = result.and(Err(fail(errno))),
            }
        }
        result
    }
}
