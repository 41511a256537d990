//! Bind mounts.

mod builder;
mod compare;
mod copy_limit;
mod prepare;
mod source;

use std::path::Path;
use std::time::Instant;

use nodekit_types::text::printable;

pub use self::builder::Bind;
use self::compare::ExistingBind;
use self::source::OpenBind;
use crate::attach::{Leftovers, LockedTarget, Mode, Mountable, PreparedMount, Request};
use crate::worker::{self, Queue, QueueKey, RunOptions};
use crate::{
    Api, DetachedMount, Error, MountStatus, MountTable, Outcome, Propagation, Result, Target,
    failure, wait,
};

impl Bind {
    /// Creates the bind mount at `target`, unless it is there already.
    ///
    /// Threads and processes that race on one target create one mount. Each takes a `flock` on the
    /// directory that it covers, or on the parent of a file, and waits up to ten seconds for it.
    /// Repeating a recursive bind reads the mount table, to compare the submounts. [`Bind`] has an
    /// example.
    ///
    /// # Errors
    ///
    /// - [`Conflict`](crate::ErrorKind::Conflict) if the target has a mount with another source,
    ///   other flags, or a propagation type other than the one that was set.
    /// - [`Busy`](crate::ErrorKind::Busy) if another caller holds the lock for too long.
    /// - Any error of [`mount`](Self::mount).
    pub fn ensure(&self, target: impl Into<Target>) -> Result<Outcome> {
        self.run(target.into(), Mode::Ensure, wait::in_millis(10_000))
    }

    /// Like [`ensure`](Self::ensure), with a deadline, for paths on which a server may hang. It
    /// runs on a separate thread.
    ///
    /// # Errors
    ///
    /// Fails as [`ensure`](Self::ensure) does, with
    /// [`StillRunning`](crate::ErrorKind::StillRunning) if the deadline passes during the call, and
    /// with [`TimedOut`](crate::ErrorKind::TimedOut) if it has passed before.
    pub fn ensure_within(&self, target: impl Into<Target>, deadline: Instant) -> Result<Outcome> {
        let (bind, target) = (self.clone(), target.into());
        let (key, shown) = (QueueKey::new(Queue::Change, &target), target.display_path());
        let work = move || bind.run(target, Mode::Ensure, deadline);
        worker::run(key, deadline, RunOptions::default(), work)
            .map_err(|error| self.name_operation(error, &shown))
    }

    /// Creates the bind mount on top of whatever is at `target`, as a container runtime does.
    ///
    /// # Errors
    ///
    /// - [`NotFound`](crate::ErrorKind::NotFound) if the source, the target or the target's parent
    ///   is missing.
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if only one of the source and the target
    ///   is a directory, or if the source is unbindable.
    /// - [`Conflict`](crate::ErrorKind::Conflict) if [`peer`](Self::peer) refuses the request.
    /// - [`PermissionDenied`](crate::ErrorKind::PermissionDenied) without `CAP_SYS_ADMIN`.
    /// - [`Locked`](crate::ErrorKind::Locked) if a more privileged namespace has locked the flags
    ///   or the submounts.
    /// - [`TooManyMounts`](crate::ErrorKind::TooManyMounts) beyond `fs.mount-max` or
    ///   [`max_copies`](Self::max_copies).
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the kernel lacks a feature that the
    ///   request needs.
    pub fn mount(&self, target: impl Into<Target>) -> Result<()> {
        self.run(target.into(), Mode::Stack, Instant::now()).map(drop)
    }

    /// Replaces the top mount at `target`, if there is one, without ever exposing the directory
    /// beneath it.
    ///
    /// The old mount may be dead, and is unmounted lazily. Callers that race take turns through a
    /// `flock` on the target's parent.
    ///
    /// ```no_run
    /// // The volume was mounted again at the staging path, so the old bind is stale.
    /// mountns::Bind::new("/csi/staging/db").replace("/csi/per-alloc/a/db")?;
    /// # Ok::<(), mountns::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`mount`](Self::mount) does. If there is a mount to replace, it also fails with
    /// [`Unsupported`](crate::ErrorKind::Unsupported) before Linux 6.5, and with
    /// [`Locked`](crate::ErrorKind::Locked) if the kernel allows no mount beneath that one.
    #[doc(alias = "MOVE_MOUNT_BENEATH")]
    pub fn replace(&self, target: impl Into<Target>) -> Result<()> {
        self.run(target.into(), Mode::Replace, wait::in_millis(10_000)).map(drop)
    }

    /// Creates the bind mount without attaching it. [`DetachedMount`] has an example.
    ///
    /// There is no target yet, so [`create_target`](Self::create_target),
    /// [`create_parents`](Self::create_parents) and [`max_copies`](Self::max_copies) have no effect,
    /// and nothing checks where a shared bind will propagate. An unbindable one cannot be attached
    /// on a shared mount.
    ///
    /// # Errors
    ///
    /// Fails as [`mount`](Self::mount) does for its source, and with
    /// [`Unsupported`](crate::ErrorKind::Unsupported) without the new mount API (Linux 5.12).
    pub fn detach(&self) -> Result<DetachedMount> {
        self.detach_as(Some(self.wanted_propagation().unwrap_or(Propagation::Private)))
    }

    /// With `None`, each mount keeps the propagation of its source.
    pub(crate) fn detach_as(&self, propagation: Option<Propagation>) -> Result<DetachedMount> {
        let tree = match self.api {
            Api::Classic => Err(failure::unsupported("mount(2) cannot make a detached mount")),
            _ => self.detached(propagation),
        };
        tree.map(DetachedMount::new)
            .map_err(|error| error.doing("make a detached bind of", &self.source.name()))
    }

    fn run(&self, target: Target, mode: Mode, deadline: Instant) -> Result<Outcome> {
        let (&Self { create_target, create_parents, api, .. }, left) = (self, Leftovers::default());
        let request = Request { target, mode, create_target, create_parents, api, deadline, left };
        let attached = OpenBind::new(self, &request).and_then(|bind| request.attach(&bind));
        attached.map_err(|error| self.name_operation(error, &request.target.display_path()))
    }

    fn name_operation(&self, error: Error, target: &Path) -> Error {
        let source = self.source.name();
        let (from, to) = (printable(&source), printable(target));
        error.at(target).during(format_args!("bind {from} on {to}"))
    }
}

impl Mountable for OpenBind<'_> {
    type Existing = ExistingBind;

    fn is_dir(&self) -> bool {
        self.stat.is_dir()
    }

    fn prepare(&self, api: Api, _: Option<&LockedTarget>) -> Result<PreparedMount> {
        match api {
            Api::Classic => self.prepare_on_scratch().map(PreparedMount::Scratch),
            _ => self.detached().map(PreparedMount::Detached),
        }
    }

    fn inspect(&self, locked: &LockedTarget) -> Result<ExistingBind> {
        let status = MountStatus::of_fd(&locked.fd, Api::Auto)?;
        let table = self.bind.recursive.then(MountTable::current).transpose()?;
        Ok(ExistingBind { stat: locked.stat, status, table })
    }

    fn difference(&self, found: &ExistingBind) -> Result<Option<String>> {
        self.compare(found)
    }

    fn before_attaching(&self, locked: &LockedTarget) -> Result<()> {
        self.check_copy_limit(locked)
    }

    fn propagation_after_attaching(&self) -> Option<Propagation> {
        self.bind.wanted_propagation().filter(|to| *to == Propagation::Unbindable)
    }
}
