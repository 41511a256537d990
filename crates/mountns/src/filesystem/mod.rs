//! Mounting new filesystems.

mod builder;
mod command;
mod compare;
mod detach;
mod helper;
mod kernel;

use std::time::{Duration, Instant};

use nodekit_types::text::printable;

pub use self::builder::{Filesystem, Helper};
pub use self::command::HelperCommand;
use self::compare::ExistingMount;
use self::helper::MountHelper;
use crate::attach::{Leftovers, LockedTarget, Mode, Mountable, PreparedMount, Request};
use crate::worker::{self, Queue, QueueKey, RunOptions};
use crate::{Api, Outcome, Propagation, Remount, Result, Target, threads};

impl Filesystem {
    /// Mounts the filesystem at `target`, unless it is mounted there already.
    ///
    /// The type, the source and the flags are compared. So are the layers of an overlay, and the
    /// `size` and `mode` of a tmpfs. Other options are not, because each filesystem prints them in
    /// its own way. [`Filesystem`] has an example.
    ///
    /// # Errors
    ///
    /// - [`Conflict`](crate::ErrorKind::Conflict) if the target has a mount that differs.
    /// - [`Broken`](crate::ErrorKind::Broken) if it has the right mount, but the server is dead.
    ///   Use [`replace`](Self::replace) then.
    /// - Any error of [`mount`](Self::mount).
    pub fn ensure(&self, target: impl Into<Target>, deadline: Instant) -> Result<Outcome> {
        self.run(target.into(), Mode::Ensure, deadline)
    }

    /// Mounts the filesystem on top of whatever is at `target`.
    ///
    /// # Errors
    ///
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if the type, the source or an option is
    ///   rejected.
    /// - [`NotFound`](crate::ErrorKind::NotFound) if the source device, the target or the target's
    ///   parent is missing.
    /// - [`PermissionDenied`](crate::ErrorKind::PermissionDenied) without `CAP_SYS_ADMIN`.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the kernel does not know the filesystem
    ///   type.
    /// - [`Busy`](crate::ErrorKind::Busy) if the device is in use.
    /// - [`TimedOut`](crate::ErrorKind::TimedOut) or
    ///   [`StillRunning`](crate::ErrorKind::StillRunning) if the deadline passes.
    /// - [`Other`](crate::ErrorKind::Other) if a mount helper fails. The message includes its
    ///   output.
    pub fn mount(&self, target: impl Into<Target>, deadline: Instant) -> Result<()> {
        self.run(target.into(), Mode::Stack, deadline).map(drop)
    }

    /// Replaces the top mount at `target` without ever exposing the directory beneath it.
    ///
    /// # Errors
    ///
    /// Fails as [`mount`](Self::mount) or [`Bind::replace`](crate::Bind::replace) does.
    pub fn replace(&self, target: impl Into<Target>, deadline: Instant) -> Result<()> {
        self.run(target.into(), Mode::Replace, deadline).map(drop)
    }

    fn run(&self, target: Target, mode: Mode, deadline: Instant) -> Result<Outcome> {
        let path = target.display_path();
        self.run_on_worker(target, mode, deadline).map_err(|error| {
            error.at(&path).during(format_args!("mount {} on {}", self.name(), printable(&path)))
        })
    }

    fn run_on_worker(&self, target: Target, mode: Mode, deadline: Instant) -> Result<Outcome> {
        self.check()?;
        let key = QueueKey::new(Queue::Change, &target);
        let job = self.job(target.clone(), mode, deadline)?;
        // The time to kill the helper and undo what it did.
        let grace = Duration::from_secs(if job.helper.is_some() { 5 } else { 0 });
        let needs_thread = job.needs_server();
        match worker::run(key, deadline, RunOptions { grace, needs_thread }, move || job.run()) {
            Err(error) if !needs_thread && self.can_do_without_thread(&error, Some(&target)) => {
                self.job(target, mode, deadline)?.run()
            }
            result => result,
        }
    }

    fn job(&self, target: Target, mode: Mode, deadline: Instant) -> Result<Job> {
        let (&Self { create_target, create_parents, api, .. }, left) = (self, Leftovers::default());
        let request = Request { target, mode, create_target, create_parents, api, deadline, left };
        Ok(Job { fs: self.clone(), helper: self.helper.find(&self.fs_type)?, request })
    }
}

/// One call that mounts a filesystem.
struct Job {
    fs: Filesystem,
    helper: Option<MountHelper>,
    request: Request,
}

impl Job {
    fn run(self) -> Result<Outcome> {
        match (self.request.attach(&self)?, self.propagation_after_attaching()) {
            // An interrupted call may have attached the mount without setting its propagation.
            (Outcome::Unchanged, Some(to)) => {
                Remount::new().propagation(to).api(self.fs.api).ensure(self.request.target)
            }
            (outcome, _) => Ok(outcome),
        }
    }
}

impl Mountable for Job {
    type Existing = ExistingMount;

    fn is_dir(&self) -> bool {
        true
    }

    fn prepare(&self, api: Api, locked: Option<&LockedTarget>) -> Result<PreparedMount> {
        match &self.helper {
            Some(helper) => helper.prepare(&self.fs, locked, &self.request),
            None => self.fs.prepare(api, &self.request.left),
        }
    }

    fn needs_server(&self) -> bool {
        self.helper.is_some() || threads::has_server(self.fs.fs_type.as_bytes())
    }

    fn propagation_after_attaching(&self) -> Option<Propagation> {
        self.fs.options.propagation()
    }

    fn inspect(&self, locked: &LockedTarget) -> Result<ExistingMount> {
        ExistingMount::at(locked)
    }

    fn difference(&self, found: &ExistingMount) -> Result<Option<String>> {
        match self.fs.compare(found, self.helper.is_some())? {
            None => found.check_alive().map(|()| None),
            difference => Ok(difference),
        }
    }
}
