//! Enabling and disabling controllers for a cgroup's children.

use crate::cgroup::failure::Attempt;
use crate::explain::processes::has_processes;
use crate::{Cgroup, CgroupType, Controllers, Outcome, Result};

impl Cgroup {
    /// Enables `controllers` for the children: all of them, or none.
    ///
    /// # Errors
    ///
    /// `Busy` if the cgroup holds processes; [`nest`](Self::nest) moves them into a child first.
    /// This applies even to cpu, cpuset and pids, for which the kernel would accept the write and
    /// silently make the cgroup a thread root. `Unsupported` if a controller is not available here.
    /// `Conflict` if a threaded subtree, a realtime task or the name of a grandchild prevents it.
    ///
    /// ```no_run
    /// use cgroupv2::{Cgroup, Controller};
    ///
    /// let jobs = Cgroup::open("/sys/fs/cgroup/jobs")?;
    /// jobs.enable([Controller::Memory, Controller::Pids])?;
    /// jobs.disable(Controller::Pids)?;
    /// assert!(jobs.enabled()?.contains(Controller::Memory));
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    #[doc(alias = "cgroup.subtree_control")]
    pub fn enable(&self, controllers: impl Into<Controllers>) -> Result<Outcome> {
        let wanted = controllers.into();
        let new = if wanted.is_empty() { wanted } else { wanted.without(&self.enabled()?) };
        if new.is_empty() {
            return Ok(Outcome::Unchanged);
        }
        if new.domain().is_empty()
            && new.is_subset(&self.controllers()?)
            && !self.try_is_true_root()?
            && self.cgroup_type()? == CgroupType::Domain
            && let processes = self.processes()?
            && !processes.is_empty()
        {
            let cause = has_processes(self, processes).controllers(new.clone());
            return Err(self.refusal(Attempt::Enable(&new), cause));
        }
        let written = self.try_write("cgroup.subtree_control", &new.command('+'));
        written.map(|()| Outcome::Changed).map_err(|e| self.failure(Attempt::Enable(&new), e))
    }

    /// Disables `controllers` for the children: all of them, or none. The children lose the limits
    /// of those controllers. See [`enable`](Self::enable) for an example.
    ///
    /// # Errors
    ///
    /// `Busy` if a child still enables one of them for its own children.
    pub fn disable(&self, controllers: impl Into<Controllers>) -> Result<Outcome> {
        let old = controllers.into().intersection(&self.enabled()?);
        if old.is_empty() {
            return Ok(Outcome::Unchanged);
        }
        let written = self.try_write("cgroup.subtree_control", &old.command('-'));
        written.map(|()| Outcome::Changed).map_err(|e| self.failure(Attempt::Disable(&old), e))
    }
}
