//! The controllers that a cgroup has, and those that it passes on.

use nodekit_types::Outcome;

use super::{Cgroup, CgroupType};
use crate::explain::{self, Attempt};
use crate::{Controllers, Error, Result};

impl Cgroup {
    /// The controllers that this cgroup has: `cgroup.controllers`.
    pub fn controllers(&self) -> Result<Controllers> {
        Ok(Controllers::from_names(self.read("cgroup.controllers")?.split_whitespace()))
    }

    /// The controllers that its children have: `cgroup.subtree_control`.
    pub fn enabled(&self) -> Result<Controllers> {
        Ok(Controllers::from_names(self.read("cgroup.subtree_control")?.split_whitespace()))
    }

    /// Gives `controllers` to the children, all or none.
    ///
    /// A cgroup that holds processes is refused, even for cpu, cpuset and pids alone, where the
    /// kernel would agree and silently turn it into a thread root. [`nest`](Self::nest) moves the
    /// processes out of the way.
    pub fn enable(&self, controllers: impl Into<Controllers>) -> Result<Outcome> {
        let controllers = controllers.into();
        if controllers.is_empty() {
            return Ok(Outcome::Unchanged);
        }
        let new = controllers.without(&self.enabled()?);
        if new.is_empty() {
            return Ok(Outcome::Unchanged);
        }
        if new.domain().is_empty()
            && new.without(&self.controllers()?).is_empty()
            && !self.try_is_true_root()?
            && self.cgroup_type()? == CgroupType::Domain
        {
            let processes = self.processes()?;
            if !processes.is_empty() {
                let cause = explain::has_processes(self, processes).controllers(new.clone());
                return Err(Error::refused(format!("enable {new} in"), self.path(), cause));
            }
        }
        let written = self.try_write("cgroup.subtree_control", &new.command('+'));
        written.map_err(|errno| self.failure(Attempt::Enable(&new), errno))?;
        Ok(Outcome::Changed)
    }

    /// Takes `controllers` from the children, all or none. Their limits are lost.
    pub fn disable(&self, controllers: impl Into<Controllers>) -> Result<Outcome> {
        let controllers = controllers.into();
        let on = controllers.without(&controllers.without(&self.enabled()?));
        if on.is_empty() {
            return Ok(Outcome::Unchanged);
        }
        let written = self.try_write("cgroup.subtree_control", &on.command('-'));
        written.map_err(|errno| self.failure(Attempt::Disable(&on), errno))?;
        Ok(Outcome::Changed)
    }
}
