//! Moving a cgroup's processes into a leaf, so that it can enable controllers for its children.

use std::ffi::OsString;
use std::thread;
use std::time::{Duration, Instant};

use nodekit_types::{Outcome, Verdict};
use rustix::io::Errno;

use crate::cgroup::failure::Attempt;
use crate::cgroup::tree::check_name;
use crate::explain::controllers::missing_controllers;
use crate::explain::processes::in_other_pid_namespace;
use crate::explain::threaded::not_a_domain;
use crate::operations::freeze::frozen;
use crate::{Cgroup, CgroupType, Controllers, Error, ErrorKind, Hierarchy, Result, Rule};

/// The options of [`Cgroup::nest`], which has an example.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NestOptions {
    leaf: OsString,
    controllers: Option<Controllers>,
    ignore_systemd: bool,
}

impl NestOptions {
    /// Creates options that move the processes into the child `leaf`, and enable every available
    /// controller.
    pub fn new(leaf: impl Into<OsString>) -> Self {
        Self { leaf: leaf.into(), controllers: None, ignore_systemd: false }
    }

    /// Enables only these controllers. If one of them is not available, nothing is changed.
    #[must_use]
    pub fn controllers(mut self, controllers: impl Into<Controllers>) -> Self {
        self.controllers = Some(controllers.into());
        self
    }

    /// Nests the cgroup even if [systemd manages it](Cgroup::systemd_owns), and so may undo the
    /// change.
    #[must_use]
    pub fn ignore_systemd(mut self, ignore: bool) -> Self {
        self.ignore_systemd = ignore;
        self
    }
}

const ACTION: &str = "nest cgroups in";

impl Cgroup {
    /// Moves this cgroup's processes into a leaf, and enables controllers for its children. This
    /// cures the `EBUSY` that a write to `cgroup.subtree_control` gets in a container.
    ///
    /// It moves every process, **including the caller**, and then enables the controllers in one
    /// write. While new processes keep arriving it repeats both steps until `deadline`, and it
    /// always tries once. A cgroup that became a thread root by accident is made a domain cgroup
    /// again.
    ///
    /// It is safe to repeat, and to run in several processes at once. In the host's root cgroup,
    /// which may hold processes, it only enables the controllers.
    ///
    /// # Errors
    ///
    /// `Unsupported` if a requested controller is not available. `Conflict` if systemd manages the
    /// cgroup, the cgroup is part of a threaded subtree, or the leaf is frozen. `InvalidInput` if
    /// the leaf's name is not valid. In these cases nothing is changed.
    ///
    /// `TimedOut` at the deadline, and then [`Error::processes`] lists the processes that are left.
    /// Processes that were moved stay in the leaf, under the same limits as before.
    ///
    /// ```no_run
    /// use std::time::{Duration, Instant};
    /// use cgroupv2::{Controller, Hierarchy, NestOptions};
    ///
    /// let root = Hierarchy::discover()?.root()?;
    /// let options = NestOptions::new("init").controllers([Controller::Memory]);
    /// root.nest(&options, Instant::now() + Duration::from_secs(10))?;
    /// let job = root.child("job-42")?;
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    #[doc(alias("EBUSY", "cgroup.subtree_control"))]
    pub fn nest(&self, options: &NestOptions, deadline: Instant) -> Result<Outcome> {
        check_name(&options.leaf)?;
        let refused = |cause| Err(self.refusal(ACTION, cause));
        let is_thread_root = self.cgroup_type()? == CgroupType::DomainThreaded;
        let by_accident = is_thread_root && self.threaded_child()?.is_none();
        if !by_accident && let Some(cause) = not_a_domain(self)? {
            return refused(cause);
        }
        let wanted = options.controllers.clone().map_or_else(|| self.controllers(), Ok)?;
        if let Some(cause) = missing_controllers(self, &wanted)?.pop() {
            return refused(cause);
        }
        let (enabled, is_host_root) = (self.enabled()?, self.try_is_true_root()?);
        if wanted.is_subset(&enabled) && (is_host_root || self.processes()?.is_empty()) {
            return Ok(Outcome::Unchanged);
        }
        if !options.ignore_systemd && self.try_systemd_owns()? == Verdict::Yes {
            return refused(self.systemd_owned_cause());
        }
        if is_host_root {
            return self.enable(wanted);
        }
        // Find out now, not after the processes have been moved.
        let may_enable = self.may_write("cgroup.subtree_control");
        may_enable.map_err(|errno| self.failure(Attempt::Enable(&wanted), errno))?;

        let (leaf, is_new) = self.mkdir(&options.leaf, true)?;
        // The caller would freeze itself by moving in, and never return.
        if !is_new && leaf.is_frozen()? && !self.is_frozen()? {
            return refused(frozen(&leaf));
        }
        let wanted = Controllers::from_iter([wanted, enabled.clone()]);
        let mut run =
            Nesting { cgroup: self, leaf, wanted, enabled: enabled.clone(), moved: false };
        let Err(error) = run.retry_until(deadline) else { return Ok(Outcome::Changed) };

        let leaf = run.leaf.display();
        let mut left = Vec::new();
        if run.moved {
            left.push(format!("processes were moved into {leaf}"));
        } else if is_new && run.leaf.remove().is_err() {
            left.push(format!("{leaf} was created"));
        }
        let (lost, gained) = (enabled.without(&run.enabled), run.enabled.without(&enabled));
        left.extend((!lost.is_empty()).then(|| format!("{lost} was disabled")));
        left.extend((!gained.is_empty()).then(|| format!("{gained} was enabled")));
        Err(error.leaving(left))
    }
}

impl Hierarchy {
    /// [Nests](Cgroup::nest) the caller's own cgroup, and returns it. Use this in a service with
    /// `Delegate=yes`.
    ///
    /// If the caller is already in a leaf of that name, it nests the leaf's parent, so a repeated
    /// call does not go one level deeper.
    ///
    /// # Errors
    ///
    /// The errors of [`current`](Self::current) and [`Cgroup::nest`].
    ///
    /// ```no_run
    /// use std::time::{Duration, Instant};
    /// use cgroupv2::{Hierarchy, NestOptions};
    ///
    /// let deadline = Instant::now() + Duration::from_secs(10);
    /// let options = NestOptions::new("supervisor");
    /// let service = Hierarchy::discover()?.nest_current(&options, deadline)?;
    /// let job = service.child("job-42")?;
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    pub fn nest_current(&self, options: &NestOptions, deadline: Instant) -> Result<Cgroup> {
        let current = self.current()?;
        let in_leaf = current.path().file_name() == Some(&options.leaf)
            && current.id()? != self.root()?.id()?;
        let cgroup = if in_leaf { current.parent()?.unwrap_or(current) } else { current };
        cgroup.nest(options, deadline)?;
        Ok(cgroup)
    }
}

/// The state of one call of [`Cgroup::nest`].
struct Nesting<'a> {
    cgroup: &'a Cgroup,
    leaf: Cgroup,
    wanted: Controllers,
    /// What `cgroup.subtree_control` holds after the writes so far.
    enabled: Controllers,
    /// Whether any process has been moved.
    moved: bool,
}

impl Nesting<'_> {
    fn retry_until(&mut self, deadline: Instant) -> Result<()> {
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
                return Err(self.timeout_error()?);
            }
            // If new processes arrived, retry at once. Those that stay are exiting or in another
            // PID namespace. The kernel has no event for a cgroup's own processes, so poll.
            if previous.as_ref() == Some(&found) {
                thread::sleep(pause.min(time_left));
                pause = LONGEST.min(pause * 2);
            } else {
                pause = SHORTEST;
            }
            previous = Some(found);
        }
    }

    /// Moves `pids` and enables the controllers. Returns whether the cgroup is now nested.
    fn round(&mut self, pids: &[u32]) -> Result<bool> {
        let cgroup = self.cgroup;
        if cgroup.cgroup_type()? == CgroupType::DomainThreaded {
            cgroup.disable(cgroup.enabled()?)?;
            self.enabled = Controllers::default();
        }
        for pid in pids {
            match self.leaf.try_write("cgroup.procs", &pid.to_string()) {
                Ok(()) => self.moved = true,
                Err(Errno::SRCH) => {}
                Err(errno) => return Err(self.leaf.failure(Attempt::Move(*pid), errno)),
            }
        }
        // For a domain controller the kernel itself checks that the cgroup is empty. For the
        // others it would create a thread root, so check before and after the write.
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

    fn timeout_error(&self) -> Result<Error> {
        let (cgroup, left) = (self.cgroup, self.cgroup.processes()?);
        let cause = if left.unseen() > 0 {
            in_other_pid_namespace(cgroup, left)
        } else {
            let why = format!("processes kept arriving or were slow to exit, and it holds {left}");
            let fix = "allow more time, or start the new processes in the leaf";
            cgroup.cause(Rule::HasProcesses, why, fix).processes(left)
        };
        let cause = cause.controllers(self.wanted.clone());
        Ok(cgroup.deadline_error(ErrorKind::TimedOut, ACTION, Some(cause)))
    }
}
