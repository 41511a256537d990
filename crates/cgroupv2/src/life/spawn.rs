//! Starting a process inside a cgroup.

use std::process::{Child, Command};

use nodekit_types::text::printable;
use rustix::fs::OFlags;

use super::freeze::frozen;
use crate::cgroup::errno_of;
use crate::explain::Attempt;
use crate::{Cgroup, Error, ErrorKind, Result, sys};

impl Cgroup {
    /// Starts `command` in this cgroup. The child joins before it execs, so the program never runs,
    /// forks or allocates outside it.
    ///
    /// The command is consumed because the hook that joins would stay on it. From Linux 5.16 the
    /// caller's credentials count for the move, even if the command sets a user. A frozen cgroup is
    /// refused, because the call would not return until it is thawed.
    ///
    /// # Errors
    ///
    /// A program that is missing or cannot be run gives [`ErrorKind::Exec`]. Any other kind is a
    /// failure to join, and then the program has not run.
    ///
    /// ```no_run
    /// # let job = cgroupv2::Cgroup::open("/sys/fs/cgroup/job")?;
    /// let mut command = std::process::Command::new("worker");
    /// command.arg("--once");
    /// let status = job.spawn(command)?.wait()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn spawn(&self, mut command: Command) -> Result<Child> {
        let refused = |errno| self.failure(Attempt::Spawn, errno);
        let procs = self.open_at("cgroup.procs", OFlags::WRONLY).map_err(refused)?;
        if self.is_frozen()? {
            return Err(Error::refused(Attempt::Spawn, self.path(), frozen(self)));
        }
        // `CLONE_INTO_CGROUP` cannot give a `Child`, and on some kernels it kills what it starts in
        // a cgroup that was ever killed.
        sys::join_before_exec(&mut command, procs);
        command.spawn().map_err(|error| match sys::join_failure(&error) {
            Some(errno) => refused(errno),
            None => {
                let action = format!("run {} in", printable(command.get_program()));
                Error::os(action, self.path(), errno_of(&error)).of_kind(ErrorKind::Exec)
            }
        })
    }
}
