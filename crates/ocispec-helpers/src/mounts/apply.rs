//! Carries out a config's mounts in order.

use std::path::{Path, PathBuf};
use std::time::Instant;

use mountns::shared::find_beneath;
use mountns::{FlagChange, Flags, MountId, MountStatus, Remount, Target};
use rustix::fs::{Mode, OFlags};

use super::flags::Defaults;
use super::kind::Kind;
use super::progress::Progress;
use super::{MountAction, MountOperation};
use crate::ErrorKind::Unsupported;
use crate::layout::{Entry, clean};
use crate::nesting::Nesting;
use crate::{Config, Error, Result};

/// A config's mounts, validated and ready to be mounted beneath a rootfs.
///
/// Mount options mean what they mean to runc, and the last one wins. The differences are:
///
/// - A bind keeps each flag of its source that no option names.
/// - A bind with no propagation option is private. A propagation option applies to the whole of an
///   `rbind`.
/// - Flags are set before a mount is attached, so a read-only bind is never writable anywhere.
/// - The type `cgroup` is cgroup v2. With no cgroup namespace it is a bind of `/sys/fs/cgroup`.
///
/// A tmpfs with no `mode` option gets the mode of its mount point, if that exists.
///
/// The caller is responsible for namespaces, `rootfsPropagation`, devices, masked paths and
/// `pivot_root`. [`Rootfs`](crate::Rootfs) does those too. It is faster, and keeps a read-only
/// `/dev` writable until the devices are in it, but undoes nothing after a failure.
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
#[doc(alias = "mountToRootfs")]
#[derive(Clone, Debug)]
pub struct Mounts {
    operations: Vec<MountOperation>,
    /// For each operation, whether a later one is mounted inside it.
    holds_another: Vec<bool>,
}

impl Mounts {
    /// Reads every mount of `config`, with no system call. Relative sources start from `bundle`.
    ///
    /// # Errors
    ///
    /// `Unsupported` for `tmpcopyup`, crun's own options, and id mapping of anything but a bind.
    /// `InvalidInput` for filesystem data on a bind, a mount with no type or a bind with no source,
    /// and id mappings that are missing.
    pub fn new(config: &(impl Config + ?Sized), bundle: impl AsRef<Path>) -> Result<Self> {
        let layout = config.layout()?;
        let read = |(index, entry): (usize, &Entry)| {
            match MountOperation::new(entry, &layout, bundle.as_ref(), Defaults::Nodekit) {
                Ok(MountOperation { kind: Kind::Filesystem(new), .. }) if new.copy_up => {
                    Unsupported.fail("only Rootfs supports the option \"tmpcopyup\"")
                }
                result => result,
            }
            .map_err(|error| error.in_mount(index, &entry.destination))
        };
        let operations: Vec<_> =
            layout.mounts.iter().enumerate().map(read).collect::<Result<_>>()?;
        let targets: Vec<PathBuf> = layout.mounts.iter().map(Entry::target).collect();
        let (nesting, mut holds_another) = (Nesting::new(&targets), vec![false; targets.len()]);
        for index in 0..targets.len() {
            for above in nesting.above(index) {
                holds_another[above] |= above < index;
            }
        }
        Ok(Self { operations, holds_another })
    }

    /// Returns one operation for each item of the config's `mounts`, in order.
    pub fn operations(&self) -> &[MountOperation] {
        &self.operations
    }

    /// Mounts everything in the calling thread's mount namespace, creating missing mount points.
    ///
    /// No symlink or `..` leads out of `rootfs`, even one that is swapped in meanwhile. It refuses
    /// to mount `proc` or `sysfs` at a destination that a symlink redirects. A read-only tmpfs
    /// stays writable until the mount points in it have been created.
    ///
    /// It requires `CAP_SYS_ADMIN` over the namespace, and Linux 5.12 for id mapping. `deadline`
    /// bounds the mounting of new filesystems.
    ///
    /// # Errors
    ///
    /// Fails with the error of the first mount that fails, and unmounts those before it. The mount
    /// points and directories that were created for them stay, and so does the effect of a
    /// `remount`. [`Error::not_undone`] lists these, and any mount that could not be unmounted.
    pub fn apply(&self, rootfs: impl AsRef<Path>, deadline: Instant) -> Result<()> {
        let mut done = Progress::default();
        self.mount_all(rootfs.as_ref(), deadline, &mut done).map_err(|error| done.undo(error))
    }

    fn mount_all(&self, rootfs: &Path, deadline: Instant, done: &mut Progress) -> Result<()> {
        let rootfs = &rootfs.canonicalize().map_err(|error| Error::from_io(rootfs, error))?;
        let in_mount = |index: usize| {
            move |error: Error| error.in_mount(index, self.operations[index].destination())
        };
        let mut still_writable = Vec::new();
        for (index, operation) in self.operations.iter().enumerate() {
            let deferred =
                self.holds_another[index] && operation.is_tmpfs() && operation.is_read_only();
            let id =
                perform(operation, rootfs, deferred, deadline, done).map_err(in_mount(index))?;
            still_writable.extend(id.filter(|_| deferred).map(|id| (index, id)));
        }
        for (index, id) in still_writable {
            let target = Target::beneath(rootfs, self.operations[index].destination());
            make_read_only(&target, id).map_err(in_mount(index))?;
        }
        Ok(())
    }
}

/// The mode of the mount point, if it exists and a tmpfs is to inherit it.
fn mode_to_inherit(operation: &MountOperation, rootfs: &Path) -> Result<Option<Mode>> {
    if !matches!(&operation.kind, Kind::Filesystem(new) if new.inherits_mode()) {
        return Ok(None);
    }
    let root = rustix::fs::open(rootfs, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .map_err(|errno| Error::from_io(rootfs, errno.into()))?;
    Ok(find_beneath(&root, operation.destination())?.map(|point| Mode::from_raw_mode(point.mode)))
}

/// Carries out one operation, and returns the id of the new mount.
fn perform(
    operation: &MountOperation,
    rootfs: &Path,
    keep_writable: bool,
    deadline: Instant,
    done: &mut Progress,
) -> Result<Option<MountId>> {
    let target = done.track(Target::beneath(rootfs, operation.destination()));
    match operation
        .action_with(operation.flags(keep_writable), mode_to_inherit(operation, rootfs)?)?
    {
        MountAction::Bind(bind) => bind.mount(&target)?,
        MountAction::Filesystem(filesystem) => filesystem.mount(&target, deadline)?,
        MountAction::Remount(remount) => {
            let before = MountStatus::of(&target)?;
            done.remounted(&before, remount.ensure(&target)?);
            done.remounted(&before, operation.finish(&target)?);
            return Ok(None);
        }
    }
    let expected = rootfs.iter().chain(clean(target.path()).iter().skip(1)).collect::<PathBuf>();
    let status = done.mounted(operation, &target, &expected)?;
    operation.check_not_redirected(status.mount_point(), &expected)?;
    // A recursive change reads the whole table, so it is made only where it is needed.
    if !operation.sets_propagation() || status.propagation().is_shared() {
        operation.finish(&target)?;
    }
    Ok(Some(status.id()))
}

/// Makes the mount `id` at `target` read-only. If a later mount hides it, it is left alone, because
/// the container cannot reach it either.
fn make_read_only(target: &Target, id: MountId) -> Result<()> {
    match MountStatus::of(target) {
        Ok(top) if top.id() == id => {
            Remount::new().flags(FlagChange::new().set(Flags::READ_ONLY)).ensure(target)?;
        }
        Err(error) if !is_unreachable(&error) => return Err(error.into()),
        _ => {}
    }
    Ok(())
}

/// Whether a lookup met a missing name, a file in place of a directory, or a loop of symlinks.
fn is_unreachable(error: &mountns::Error) -> bool {
    use mountns::ErrorKind::{InvalidInput, NotFound};
    error.errno().is_some() && matches!(error.kind(), NotFound | InvalidInput)
}
