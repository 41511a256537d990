//! Freezing and thawing.

use std::os::fd::OwnedFd;
use std::time::Instant;

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::cgroup::failure::Attempt;
use crate::error::Cause;
use crate::sys::fs::write_line;
use crate::{Cgroup, ErrorKind, Outcome, Result, Rule};

const FREEZE: &str = "cgroup.freeze";

/// Returns the highest of `cgroups` whose `cgroup.freeze` is 1, among those the caller may read.
fn highest_frozen(cgroups: impl Iterator<Item = Result<Cgroup>>) -> Result<Option<Cgroup>> {
    let mut highest = None;
    for cgroup in cgroups {
        let cgroup = cgroup?;
        match cgroup.is_freeze_requested() {
            Ok(true) => highest = Some(cgroup),
            Err(error) if !error.is(Errno::ACCESS) => return Err(error),
            _ => {}
        }
    }
    Ok(highest)
}

fn frozen_by(cgroup: &Cgroup) -> Cause {
    let why = format!("{} is frozen, and so are its descendants", cgroup.display());
    cgroup.cause(Rule::Frozen, why, "thaw that cgroup")
}

/// Explains a cgroup that was seen frozen. If it can, it names the cgroup that keeps it frozen.
pub(crate) fn frozen(cgroup: &Cgroup) -> Cause {
    if let Ok(Some(highest)) = highest_frozen(cgroup.visible_ancestors()) {
        return frozen_by(&highest);
    }
    let why = "it was frozen, by itself or by an ancestor, which may be above this mount";
    let fix = "thaw the cgroup whose cgroup.freeze is 1, from the host if necessary";
    Cause::new(Rule::Frozen, why, fix)
}

impl Cgroup {
    /// Writes 1 to `cgroup.freeze`. Returns the open file, so that
    /// [`cancel_freeze`](Self::cancel_freeze) needs no free descriptor.
    pub(super) fn request_freeze(&self) -> Result<OwnedFd> {
        let fail = |errno| self.failure(Attempt::Write(FREEZE, "1"), errno);
        let file = self.open_at(FREEZE, OFlags::WRONLY).map_err(fail)?;
        write_line(&file, "1").map(|()| file).map_err(fail)
    }

    /// Writes 0 to the open `cgroup.freeze`. Its error lists the freeze as not undone.
    pub(super) fn cancel_freeze(&self, file: OwnedFd) -> Result<()> {
        let written = self.unless_removed(write_line(file, "0"));
        let error = |errno| self.failure(Attempt::Write(FREEZE, "0"), errno);
        written.map_err(|errno| error(errno).leaving(["cgroup.freeze is 1".to_owned()]))
    }

    /// Stops every process in the subtree, and waits until the kernel confirms it. Requires
    /// Linux 5.2.
    ///
    /// # Errors
    ///
    /// `TimedOut` if a process has not stopped by the deadline, as in uninterruptible sleep. The
    /// request is then cancelled, so the cgroup is never left half frozen. `Conflict` if the caller
    /// is in the subtree. `Unsupported` for the host's root cgroup, and on older kernels.
    ///
    /// ```no_run
    /// use std::time::{Duration, Instant};
    ///
    /// let job = cgroupv2::Cgroup::open("/sys/fs/cgroup/job")?;
    /// job.freeze(Instant::now() + Duration::from_secs(10))?;
    /// assert!(job.is_frozen()?);
    /// job.thaw(Instant::now() + Duration::from_secs(10))?;
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    #[doc(alias("cgroup.freeze", "pause", "freezer"))]
    pub fn freeze(&self, deadline: Instant) -> Result<Outcome> {
        self.processes_without_caller("freeze")?;
        let was_requested = self.is_freeze_requested()?;
        let file = self.request_freeze()?;
        let error = match self.wait_for(|events| events.frozen, None, deadline) {
            Ok(true) => return Ok(Outcome::changed_if(!was_requested)),
            Ok(false) => {
                self.error(ErrorKind::TimedOut, "freeze", "a process did not stop in time")
            }
            Err(error) => error,
        };
        Err(if was_requested { error } else { error.after_undoing(self.cancel_freeze(file)) })
    }

    /// Lets the processes run again, and waits until the kernel confirms it. Requires Linux 5.2.
    /// See [`freeze`](Self::freeze) for an example.
    ///
    /// # Errors
    ///
    /// `Conflict` if an ancestor is frozen, and then nothing is changed. `TimedOut` if the cgroup
    /// is still frozen at the deadline, as when that ancestor is above the mount. `Unsupported` for
    /// the host's root cgroup, and on older kernels.
    #[doc(alias("resume", "unfreeze"))]
    pub fn thaw(&self, deadline: Instant) -> Result<Outcome> {
        if let Some(ancestor) = highest_frozen(self.visible_ancestors().skip(1))? {
            return Err(self.refusal("thaw", frozen_by(&ancestor)));
        }
        let was_requested = self.is_freeze_requested()?;
        self.write(FREEZE, "0")?;
        let error = match self.wait_for(|events| !events.frozen, None, deadline) {
            Ok(true) => return Ok(Outcome::changed_if(was_requested)),
            Ok(false) => self.deadline_error(ErrorKind::TimedOut, "thaw", Some(frozen(self))),
            Err(error) => error,
        };
        Err(error.leaving(was_requested.then(|| "cgroup.freeze is 0".to_owned())))
    }
}
