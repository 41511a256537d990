//! Making a config's mounts, as a runtime does.

mod operation;
mod progress;

use std::path::{Path, PathBuf};
use std::time::Instant;

use mountns::{FlagChange, Flags, MountId, MountStatus, Remount, Target};

pub use operation::{Action, Operation};

use self::progress::Progress;
use crate::layout::{Entry, clean};
use crate::nesting::Nesting;
use crate::{Config, Error, ErrorKind, Result};

/// A config's mounts, checked and ready to be made beneath a rootfs.
///
/// Words mean what they mean to runc, the last one winning, with these differences:
///
/// - A bind keeps each flag of its source that no word names.
/// - A bind with no propagation word is private, and a word covers the whole of an `rbind`.
/// - Flags are set before a mount is attached, so a read-only bind is never writable anywhere.
/// - The type `cgroup` is cgroup v2. With no cgroup namespace it is a bind of `/sys/fs/cgroup`.
///
/// Namespaces, the root mode, devices, masked paths and `pivot_root` are the caller's.
///
/// ```no_run
/// use std::time::{Duration, Instant};
/// use ocispec_helpers::{Document, Mounts};
///
/// let config = Document::parse(&std::fs::read("/bundle/config.json")?)?;
/// let mounts = Mounts::new(&config, "/bundle")?;
/// // In the container's new mount namespace:
/// mounts.apply("/bundle/rootfs", Instant::now() + Duration::from_secs(30))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Mounts {
    operations: Vec<Operation>,
    /// For each, whether a later one is mounted inside it.
    holds_another: Vec<bool>,
}

impl Mounts {
    /// Reads every mount of `config`, with no system call. Relative sources start from `bundle`.
    ///
    /// # Errors
    ///
    /// `Unsupported` for `tmpcopyup`, crun's own words, and id mapping of anything but a bind.
    /// `InvalidInput` for filesystem data on a bind, or mappings that are missing.
    pub fn new(config: &(impl Config + ?Sized), bundle: impl AsRef<Path>) -> Result<Self> {
        let layout = config.layout()?;
        let read = |(index, entry): (usize, &Entry)| {
            Operation::new(entry, &layout, bundle.as_ref())
                .map_err(|error| error.in_mount(index, &entry.destination))
        };
        let operations: Vec<_> =
            layout.mounts.iter().enumerate().map(read).collect::<Result<_>>()?;
        let targets: Vec<PathBuf> = layout.mounts.iter().map(Entry::target).collect();
        let (nesting, mut holds_another) = (Nesting::new(&targets), vec![false; targets.len()]);
        for index in 0..targets.len() {
            nesting
                .above(index)
                .filter(|above| *above < index)
                .for_each(|above| holds_another[above] = true);
        }
        Ok(Self { operations, holds_another })
    }

    /// One for each item of the config's `mounts`, in order.
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// Makes the mounts, and any missing mount points, in the calling thread's mount namespace.
    ///
    /// No symlink or `..` leads out of `rootfs`, even one that is swapped in meanwhile. `proc` and
    /// `sysfs` are refused a destination that a symlink redirects. A read-only tmpfs stays writable
    /// until the mount points in it are made.
    ///
    /// It takes `CAP_SYS_ADMIN` over the namespace, and Linux 5.12 for id mapping. `deadline` bounds
    /// the mounting of new filesystems.
    ///
    /// # Errors
    ///
    /// If one fails, those before it are unmounted. The mount points and directories that were made
    /// for them stay, and so does the effect of a `remount`. [`Error::not_undone`] lists these, and
    /// any mount that could not be unmounted.
    pub fn apply(&self, rootfs: impl AsRef<Path>, deadline: Instant) -> Result<()> {
        let mut done = Progress::default();
        self.mount_all(rootfs.as_ref(), deadline, &mut done).map_err(|error| done.undo(error))
    }

    fn mount_all(&self, rootfs: &Path, deadline: Instant, done: &mut Progress) -> Result<()> {
        let rootfs = &rootfs.canonicalize().map_err(|error| Error::from_io(rootfs, &error))?;
        let in_mount = |index: usize| {
            move |error: Error| error.in_mount(index, self.operations[index].destination())
        };
        let mut unsealed = Vec::new();
        for (index, operation) in self.operations.iter().enumerate() {
            let waits = self.holds_another[index] && operation.is_read_only_tmpfs();
            let made =
                perform(operation, rootfs, waits, deadline, done).map_err(in_mount(index))?;
            unsealed.extend(made.filter(|_| waits).map(|id| (index, id)));
        }
        for (index, id) in unsealed {
            let target = Target::beneath(rootfs, self.operations[index].destination());
            seal(&target, id).map_err(in_mount(index))?;
        }
        Ok(())
    }
}

/// Carries out one operation, and gives the id of the mount that it made.
fn perform(
    operation: &Operation,
    rootfs: &Path,
    keep_writable: bool,
    deadline: Instant,
    done: &mut Progress,
) -> Result<Option<MountId>> {
    let target = done.watch(Target::beneath(rootfs, operation.destination()));
    match operation.action_with(operation.flags(keep_writable))? {
        Action::Bind(bind) => bind.mount(&target)?,
        Action::Filesystem(filesystem) => filesystem.mount(&target, deadline)?,
        Action::Remount(remount) => {
            let before = MountStatus::of(&target)?;
            done.remounted(&before, remount.ensure(&target)?);
            done.remounted(&before, operation.finish(&target)?);
            return Ok(None);
        }
    }
    let expected = rootfs.iter().chain(clean(target.path()).iter().skip(1)).collect::<PathBuf>();
    let status = done.mounted(operation, &target, &expected)?;
    if operation.must_not_be_redirected() && status.mount_point() != expected {
        let message =
            "a symlink in the rootfs redirects it, which would get round its masked paths";
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    // A recursive change reads the whole table, so it is made only where it is needed.
    if !operation.sets_own_mode() || status.propagation().is_shared() {
        operation.finish(&target)?;
    }
    Ok(Some(status.id()))
}

/// Makes the mount `id` at `target` read-only. One that is hidden by now cannot be reached, by us or
/// by the container.
fn seal(target: &Target, id: MountId) -> Result<()> {
    match MountStatus::of(target) {
        Ok(top) if top.id() == id => {
            Remount::new().flags(FlagChange::new().set(Flags::READ_ONLY)).ensure(target)?;
        }
        Err(error) if !leads_nowhere(&error) => return Err(error.into()),
        _ => {}
    }
    Ok(())
}

/// Whether a lookup met a missing name, a file in place of a directory, or a loop of symlinks.
fn leads_nowhere(error: &mountns::Error) -> bool {
    use mountns::ErrorKind::{InvalidInput, NotFound};
    error.errno().is_some() && matches!(error.kind(), NotFound | InvalidInput)
}
