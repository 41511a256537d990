//! Bind mounts.

mod compare;
mod copy_limit;
mod prepare;

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use nodekit_types::text::printable;
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::attach::{
    self, Create, Leftovers, LockedTarget, Mode, Mountable, PreparedMount, Request,
};
use crate::stat::FileStat;
use crate::worker::{self, Queue, QueueKey, RunOptions};
use crate::{
    Api, Error, ErrorKind, FlagChange, Flags, MountTable, Outcome, Propagation, Result, Target,
    wait,
};

/// A bind mount of a directory, a file or a device.
///
/// Flags and propagation are set before the mount is attached, so a read-only bind is read-only in
/// every namespace that it reaches. A failed call leaves no mount, directory or descriptor behind,
/// except as [`Error::not_undone`] lists. It takes `CAP_SYS_ADMIN` over the mount namespace.
///
/// ```no_run
/// use mountns::{Bind, Outcome};
///
/// let publish = Bind::new("/csi/staging/db").read_only(true).create_target(true);
/// assert_eq!(publish.ensure("/csi/per-alloc/a/db")?, Outcome::Changed);
/// assert_eq!(publish.ensure("/csi/per-alloc/a/db")?, Outcome::Unchanged);
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Bind {
    source: PathBuf,
    recursive: bool,
    read_only: bool,
    flags: FlagChange,
    recursive_flags: FlagChange,
    /// The user namespace, and whether it maps submounts too.
    id_map: Option<(Arc<OwnedFd>, bool)>,
    propagation: Option<Propagation>,
    max_copies: usize,
    create_target: bool,
    create_parents: bool,
    api: Api,
}

impl Bind {
    /// A bind of `source` that inherits its flags and is cut from its peer group.
    pub fn new(source: impl Into<PathBuf>) -> Self {
        Self {
            source: source.into(),
            recursive: false,
            read_only: false,
            flags: FlagChange::new(),
            recursive_flags: FlagChange::new(),
            id_map: None,
            propagation: None,
            max_copies: 1024,
            create_target: false,
            create_parents: false,
            api: Api::Auto,
        }
    }

    /// Takes the mounts below the source along.
    #[must_use]
    pub fn recursive(self, recursive: bool) -> Self {
        Self { recursive, ..self }
    }

    /// Makes every mount of the bind read-only. With `false`, a read-only source stays read-only.
    ///
    /// This does not stop writes to a device through its node.
    #[must_use]
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Sets and clears flags of the top mount.
    #[must_use]
    pub fn flags(self, flags: FlagChange) -> Self {
        Self { flags, ..self }
    }

    /// Sets and clears flags of every mount of the bind. These win over [`flags`](Self::flags).
    #[must_use]
    pub fn recursive_flags(self, recursive_flags: FlagChange) -> Self {
        Self { recursive_flags, ..self }
    }

    /// Maps the owners of files in the top mount by a user namespace, such as one from
    /// [`user_namespace`](crate::user_namespace). It takes Linux 5.12 and a filesystem that allows it.
    #[must_use]
    pub fn id_map(self, user_namespace: impl Into<OwnedFd>) -> Self {
        Self { id_map: Some((Arc::new(user_namespace.into()), false)), ..self }
    }

    /// As [`id_map`](Self::id_map), for every mount of the bind.
    #[must_use]
    pub fn recursive_id_map(self, user_namespace: impl Into<OwnedFd>) -> Self {
        Self { id_map: Some((Arc::new(user_namespace.into()), true)), ..self }
    }

    /// How every mount of the bind relates to its source.
    ///
    /// - `Private`, the default, cuts it off. Unmounting it can then never take the source's
    ///   submounts, and no writable submount arrives later under a read-only bind.
    /// - `Slave` receives the source's later submounts, with their own flags.
    /// - `Shared` stays its peer. This reads the mount table, to refuse a bind that would multiply.
    ///
    /// Whichever it is, a bind under a shared parent is copied to that parent's receivers, and
    /// shows as shared with those copies.
    #[must_use]
    pub fn propagation(self, propagation: Propagation) -> Self {
        Self { propagation: Some(propagation), ..self }
    }

    /// How many further mounts propagation may make of a `Shared` bind in the target's namespace:
    /// 1,024 unless set. One that would receive its own copies is refused whatever their number.
    #[must_use]
    pub fn max_copies(self, max_copies: usize) -> Self {
        Self { max_copies, ..self }
    }

    /// Makes the target's last component if it is missing: a directory, or an empty file.
    #[must_use]
    pub fn create_target(self, create_target: bool) -> Self {
        Self { create_target, ..self }
    }

    /// Makes the target and the directories above it. A CSI plugin should not: a missing parent
    /// means that the host's directory is not there.
    #[must_use]
    pub fn create_parents(self, create_parents: bool) -> Self {
        Self { create_parents, ..self }
    }

    /// Forces one of the kernel's interfaces.
    #[must_use]
    pub fn api(self, api: Api) -> Self {
        Self { api, ..self }
    }

    /// Makes the bind unless it is there.
    ///
    /// Another source, other flags, or a stated propagation that differs is an
    /// [`ErrorKind::Conflict`]. Threads and processes that race on one target make one mount: each
    /// takes a `flock` on the directory that it covers (for a file, on its parent), and waits up to
    /// ten seconds for it. Repeating a recursive bind reads the table, to compare the submounts.
    pub fn ensure(&self, target: impl Into<Target>) -> Result<Outcome> {
        self.run(&target.into(), Mode::Ensure, wait::in_millis(10_000))
    }

    /// As [`ensure`](Self::ensure), for paths on which a server may hang. It runs on a thread of its
    /// own, and past the deadline gives [`ErrorKind::StillRunning`].
    pub fn ensure_within(&self, target: impl Into<Target>, deadline: Instant) -> Result<Outcome> {
        let (bind, target) = (self.clone(), target.into());
        let (key, shown) = (QueueKey::new(Queue::Change, &target), target.shown());
        worker::run(key, deadline, RunOptions::default(), move || {
            bind.run(&target, Mode::Ensure, deadline)
        })
        .map_err(|error| self.failed(error, &shown))
    }

    /// Makes the bind on top of whatever is there, as a runtime does for each mount of a config.
    pub fn mount(&self, target: impl Into<Target>) -> Result<()> {
        self.run(&target.into(), Mode::Stack, Instant::now()).map(drop)
    }

    /// Puts the bind in place of the top mount there, if any, with no moment at which the directory
    /// beneath shows. The old mount may be dead, and is unmounted lazily. Callers that race take
    /// turns through a `flock` on the target's parent. It requires Linux 6.5.
    pub fn replace(&self, target: impl Into<Target>) -> Result<()> {
        self.run(&target.into(), Mode::Replace, wait::in_millis(10_000)).map(drop)
    }

    fn run(&self, target: &Target, mode: Mode, deadline: Instant) -> Result<Outcome> {
        let attempt = || {
            let opened = Opened::new(self, target)?;
            let create = Create::new(self.create_target, self.create_parents);
            let request =
                Request { mode, create, is_dir: opened.stat.is_dir(), api: self.api, deadline };
            attach::attach(&opened, target, &request)
        };
        attempt().map_err(|error| self.failed(error, &target.shown()))
    }

    fn failed(&self, error: Error, target: &Path) -> Error {
        let (from, to) = (printable(&self.source), printable(target));
        error.at(target).during(format_args!("bind {from} on {to}"))
    }

    /// The change to every mount of the bind.
    fn tree_flags(&self) -> FlagChange {
        self.recursive_flags.set(if self.read_only { Flags::READ_ONLY } else { Flags::empty() })
    }

    /// The propagation to set before attaching. An unbindable mount cannot go under a shared one.
    fn first_propagation(&self) -> Propagation {
        self.propagation.filter(|to| *to != Propagation::Unbindable).unwrap_or(Propagation::Private)
    }
}

/// A bind with its source open.
struct Opened<'a> {
    bind: &'a Bind,
    target: &'a Target,
    fd: OwnedFd,
    stat: FileStat,
    /// The source's table, for a bind that stays its peer.
    table: Option<(MountTable, crate::MountId, PathBuf)>,
}

impl<'a> Opened<'a> {
    fn new(bind: &'a Bind, target: &'a Target) -> Result<Self> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let open = |flags| rustix::fs::open(&bind.source, flags, rustix::fs::Mode::empty());
        // Asking for a directory is what sets off an automount.
        let opened = match open(flags | OFlags::DIRECTORY) {
            Err(Errno::NOTDIR) => open(flags),
            opened => opened,
        };
        let (stat, fd) = opened.and_then(|fd| Ok((FileStat::of(&fd)?, fd))).map_err(|errno| {
            let error = match errno {
                Errno::NOENT => Error::new(
                    ErrorKind::NotFound,
                    "source-missing",
                    "the source does not exist",
                )
                .with_errno(errno)
                .fix(
                    "make it; if a plugin mounted it, `nodekit doctor` says why it did not arrive",
                ),
                _ => Error::os(errno),
            };
            error.at(&bind.source)
        })?;
        let place = || {
            let (id, path) =
                (crate::procfs::mount_of(fd.as_fd())?, crate::procfs::path_of(fd.as_fd())?);
            Ok((MountTable::current()?, id, path))
        };
        let table = (bind.propagation == Some(Propagation::Shared)).then(place).transpose()?;
        Ok(Self { bind, target, fd, stat, table })
    }
}

impl Mountable for Opened<'_> {
    type Found = compare::Found;

    fn prepare(
        &self,
        api: Api,
        _: Option<&LockedTarget>,
        leftovers: &Leftovers,
    ) -> Result<PreparedMount> {
        match api {
            Api::Classic => self.prepare_on_scratch(leftovers).map(PreparedMount::Scratch),
            _ => self.detached().map(PreparedMount::Detached),
        }
    }

    fn inspect(&self, locked: &LockedTarget) -> Result<Self::Found> {
        compare::Found::at(locked, self.bind.recursive)
    }

    fn compare(&self, found: Self::Found) -> Result<()> {
        match self.difference(&found)? {
            Some(difference) => Err(crate::failure::conflict(&self.target.shown(), difference)),
            None => Ok(()),
        }
    }

    fn before_attaching(&self, locked: &LockedTarget) -> Result<()> {
        self.check_copy_limit(locked)
    }

    fn last_propagation(&self) -> Option<Propagation> {
        self.bind.propagation.filter(|to| *to == Propagation::Unbindable)
    }
}
