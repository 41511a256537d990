//! Preparing a cgroup that holds processes to have children with controllers.

use std::ffi::OsString;
use std::thread;
use std::time::{Duration, Instant};

use nodekit_types::text::printable;
use nodekit_types::{Outcome, Verdict};
use rustix::io::Errno;

use super::owner::systemd_owned;
use crate::cgroup::child_name;
use crate::explain::{self, Attempt};
use crate::life::frozen;
use crate::{Cgroup, CgroupType, Controllers, Error, ErrorKind, Hierarchy, Result};

/// How [`Cgroup::nest`] prepares a cgroup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nest {
    leaf: OsString,
    controllers: Option<Controllers>,
    ignore_systemd: bool,
}

impl Nest {
    /// Moves the processes into the child `leaf`, and enables every controller that is available.
    pub fn new(leaf: impl Into<OsString>) -> Self {
        Self { leaf: leaf.into(), controllers: None, ignore_systemd: false }
    }

    /// Enables just these. If one is not available, nothing is changed.
    #[must_use]
    pub fn controllers(mut self, controllers: impl Into<Controllers>) -> Self {
        self.controllers = Some(controllers.into());
        self
    }

    /// Goes ahead even where [systemd owns](Cgroup::systemd_owns) the cgroup, and may undo it all.
    #[must_use]
    pub fn ignore_systemd(mut self, ignore: bool) -> Self {
        self.ignore_systemd = ignore;
        self
    }
}

const ACTION: &str = "nest cgroups in";

impl Cgroup {
    /// Makes this cgroup able to have children with controllers, although it holds processes.
    ///
    /// It moves every process, **the caller too**, into a leaf, and enables the controllers in one
    /// write. While processes keep arriving it does both again, until `deadline`; it always tries
    /// once. A cgroup that became a thread root by accident is made a domain again.
    ///
    /// It is harmless to repeat, and to run in several processes at once. On the true root, which
    /// needs no emptying, it only enables the controllers.
    ///
    /// # Errors
    ///
    /// At the deadline the kind is `TimedOut`, and [`Error::processes`] has those that are left.
    /// Processes that were moved stay in the leaf, under the same limits as before.
    ///
    /// ```no_run
    /// use std::time::{Duration, Instant};
    /// use cgroupv2::{Controller, Hierarchy, Nest};
    ///
    /// let root = Hierarchy::discover()?.root()?;
    /// let nest = Nest::new("init").controllers([Controller::Memory]);
    /// root.nest(&nest, Instant::now() + Duration::from_secs(10))?;
    /// let job = root.child("job-42")?;
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    pub fn nest(&self, nest: &Nest, deadline: Instant) -> Result<Outcome> {
        child_name(&nest.leaf)?;
        let refused = |cause| Err(Error::refused(ACTION, self.path(), cause));
        let cgroup_type = self.cgroup_type()?;
        let by_accident =
            cgroup_type == CgroupType::DomainThreaded && self.threaded_child()?.is_none();
        if !by_accident && let Some(cause) = explain::bad_type(self)? {
            return refused(cause);
        }
        let wanted = nest.controllers.clone().map_or_else(|| self.controllers(), Ok)?;
        if let Some(cause) = explain::missing_controllers(self, &wanted)?.pop() {
            return refused(cause);
        }
        let (enabled, is_true_root) = (self.enabled()?, self.try_is_true_root()?);
        if wanted.without(&enabled).is_empty() && (is_true_root || self.processes()?.is_empty()) {
            return Ok(Outcome::Unchanged);
        }
        if !nest.ignore_systemd && self.try_systemd_owns()? == Verdict::Yes {
            return refused(systemd_owned(self));
        }
        if is_true_root {
            return self.enable(wanted);
        }
        // Find out now, not after the processes have been moved.
        let may_enable = self.may_write("cgroup.subtree_control");
        may_enable.map_err(|errno| self.failure(Attempt::Enable(&wanted), errno))?;

        let (leaf, made) = self.ensure_child(&nest.leaf)?;
        // The caller would freeze itself by moving in, and never return.
        if !made.is_changed() && leaf.is_frozen()? && !self.is_frozen()? {
            return refused(frozen(&leaf));
        }
        let wanted = wanted.with(&enabled);
        let mut run = Run { cgroup: self, leaf, wanted, enabled: enabled.clone(), moved: 0 };
        let Err(error) = run.until(deadline) else { return Ok(Outcome::Changed) };

        let leaf = printable(run.leaf.path());
        let mut left = Vec::new();
        if run.moved > 0 {
            left.push(format!("processes were moved into {leaf}"));
        } else if made.is_changed() && run.leaf.remove().is_err() {
            left.push(format!("{leaf} was made"));
        }
        let (lost, gained) = (enabled.without(&run.enabled), run.enabled.without(&enabled));
        left.extend((!lost.is_empty()).then(|| format!("{lost} was disabled")));
        left.extend((!gained.is_empty()).then(|| format!("{gained} was enabled")));
        Err(error.leaving(left))
    }
}

impl Hierarchy {
    /// [Nests](Cgroup::nest) the caller's own cgroup, and gives the cgroup that can now have
    /// children. This suits a service with `Delegate=yes`.
    ///
    /// If the caller is already in a leaf of that name, it is the leaf's parent that is meant, so
    /// a repeat does not go a level deeper.
    pub fn nest_current(&self, nest: &Nest, deadline: Instant) -> Result<Cgroup> {
        let current = self.current()?;
        let in_leaf =
            current.path().file_name() == Some(&nest.leaf) && current.id()? != self.root()?.id()?;
        let cgroup = if in_leaf { current.parent()?.unwrap_or(current) } else { current };
        cgroup.nest(nest, deadline)?;
        Ok(cgroup)
    }
}

struct Run<'a> {
    cgroup: &'a Cgroup,
    leaf: Cgroup,
    wanted: Controllers,
    /// What `cgroup.subtree_control` holds after the writes so far.
    enabled: Controllers,
    moved: usize,
}

impl Run<'_> {
    fn until(&mut self, deadline: Instant) -> Result<()> {
        const SHORTEST: Duration = Duration::from_micros(100);
        const LONGEST: Duration = Duration::from_millis(100);
        let mut pause = SHORTEST;
        let mut previous = None;
        loop {
            let found = self.cgroup.processes()?;
            if self.round(found.pids())? {
                return Ok(());
            }
            let time_left = deadline.saturating_duration_since(Instant::now());
            if time_left.is_zero() {
                return Err(self.gave_up()?);
            }
            // Newcomers are raced at once. Those that stay are invisible or exiting, and the kernel
            // has no event for a cgroup's own processes.
            if previous.as_ref() == Some(&found) {
                thread::sleep(pause.min(time_left));
                pause = LONGEST.min(pause * 2);
            } else {
                pause = SHORTEST;
            }
            previous = Some(found);
        }
    }

    /// Moves `pids` and enables the controllers. Answers whether that left all as it should be.
    fn round(&mut self, pids: &[u32]) -> Result<bool> {
        let cgroup = self.cgroup;
        if cgroup.cgroup_type()? == CgroupType::DomainThreaded {
            cgroup.disable(cgroup.enabled()?)?;
            self.enabled = Controllers::default();
        }
        for pid in pids {
            match self.leaf.try_write("cgroup.procs", &pid.to_string()) {
                Ok(()) => self.moved += 1,
                Err(Errno::SRCH) => {}
                Err(errno) => return Err(self.leaf.failure(Attempt::Move(*pid), errno)),
            }
        }
        // For a domain controller the kernel itself checks that the cgroup is empty. For the
        // others it would make a thread root, so they need a look before and after.
        let kernel_checks = !self.wanted.domain().is_empty();
        if !kernel_checks && !cgroup.processes()?.is_empty() {
            return Ok(false);
        }
        match cgroup.try_write("cgroup.subtree_control", &self.wanted.command('+')) {
            Ok(()) => {
                self.enabled = self.wanted.clone();
                Ok(kernel_checks || cgroup.cgroup_type()? == CgroupType::Domain)
            }
            Err(Errno::BUSY) => Ok(false),
            Err(errno) => Err(cgroup.failure(Attempt::Enable(&self.wanted), errno)),
        }
    }

    fn gave_up(&self) -> Result<Error> {
        let left = self.cgroup.processes()?;
        let cause = match left.unseen() {
            0 => explain::kept_arriving(self.cgroup, left),
            _ => explain::unseen(self.cgroup, left),
        };
        let error =
            Error::refused(ACTION, self.cgroup.path(), cause.controllers(self.wanted.clone()));
        Ok(error.reason("the deadline passed").of_kind(ErrorKind::TimedOut))
    }
}
