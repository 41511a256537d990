//! Unmounting, and removing mount points.

mod explain;
mod peers;
mod rejoin;
mod tree;

use std::time::Instant;

use rustix::fs::{AtFlags, FileType};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use self::peers::Log;
pub(crate) use self::tree::Replaced;
use crate::stat::FileStat;
use crate::target::{DirEntry, Resolve};
use crate::worker::{self, Queue, QueueKey, RunOptions};
use crate::{Error, ErrorKind, Mount, MountTable, Outcome, Result, Target, wait};

/// An unmount. The copies that propagation made go too, unless something is mounted inside them.
///
/// A target that is missing or not mounted is `Unchanged`. A mount whose server has died is removed
/// like any other. If the tree is a peer of another in this namespace or on the host, as a plain
/// `mount --rbind` leaves it, it is made private first so that the other keeps its submounts. Its
/// copies are then unmounted from inside their namespaces, and if it proves busy it gets its
/// propagation back (Linux 5.15). It requires `CAP_SYS_ADMIN` over the mount namespace.
///
/// ```no_run
/// mountns::Unmount::new().remove_target(true).ensure("/csi/per-alloc/a/db")?;
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Unmount {
    recursive: bool,
    top_only: bool,
    lazy: bool,
    force: bool,
    remove_target: bool,
}

impl Unmount {
    /// An unmount of the whole stack at a target, neither lazy nor forced.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes every mount below the target too. The target need not be a mount point then. If it is
    /// not, each mount below it takes its copies in the peers of the mount that holds the target,
    /// even in the source of a `mount --rbind`. This reads the table.
    #[must_use]
    pub fn recursive(self, recursive: bool) -> Self {
        Self { recursive, ..self }
    }

    /// Takes only the top of a stack, and leaves what that covers. A repeat takes the next one.
    #[must_use]
    pub fn top_only(self, top_only: bool) -> Self {
        Self { top_only, ..self }
    }

    /// Detaches it at once, with its submounts, even if it is in use. Its device stays in use until
    /// the last user is done. This reads the table.
    #[must_use]
    pub fn lazy(self, lazy: bool) -> Self {
        Self { lazy, ..self }
    }

    /// Aborts the requests that a FUSE or network filesystem has pending. That hits every user of
    /// the filesystem, through any mount, and can lose their data. With `recursive`, mounts inside
    /// such a filesystem are detached with it, since no path leads to them afterwards.
    ///
    /// The kernel aborts the requests even if the mount then proves busy. A call that fails lists
    /// that in [`Error::not_undone`].
    #[must_use]
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Then removes the target if it is an empty directory or an empty file. Anything else is an
    /// [`ErrorKind::NotEmpty`], and stays.
    #[must_use]
    pub fn remove_target(self, remove_target: bool) -> Self {
        Self { remove_target, ..self }
    }

    /// Unmounts on the calling thread. That lasts as long as the filesystem takes to write back.
    ///
    /// If the mount is in use, the error names the submounts or the processes that hold it.
    pub fn ensure(&self, target: impl Into<Target>) -> Result<Outcome> {
        let target = target.into();
        target.enter(|| self.run(&target)).map_err(|error| error.doing("unmount", &target.shown()))
    }

    /// As [`ensure`](Self::ensure), for a mount whose server may hang. It runs on a thread of its
    /// own, and past the deadline gives [`ErrorKind::StillRunning`]. A repeat waits for that thread
    /// and starts no other, unless it is lazy or forced.
    pub fn ensure_within(&self, target: impl Into<Target>, deadline: Instant) -> Result<Outcome> {
        let (unmount, target) = (self.clone(), target.into());
        let queue = if self.lazy || self.force { Queue::ForcedUnmount } else { Queue::Change };
        let (key, shown) = (QueueKey::new(queue, &target), target.shown());
        worker::run(key, deadline, RunOptions::default(), move || unmount.ensure(target))
            .map_err(|error| error.doing("unmount", &shown))
    }

    fn run(&self, target: &Target) -> Result<Outcome> {
        let find = |how| match DirEntry::find(target, how) {
            Err(error) if error.is_absent() => Ok(None),
            Ok(entry) if entry.is_root() => {
                let message = "that is the root directory";
                Err(Error::new(ErrorKind::InvalidInput, "target-is-root", message))
            }
            found => found.map(Some),
        };
        let Some(entry) = find(Resolve::NO_FOLLOW)? else { return Ok(Outcome::Unchanged) };
        let mut log = Log::default();
        let mut outcome = Outcome::Unchanged;
        let mut work = || {
            self.clear(&entry, &mut log)?;
            if log.removed == 0
                && target.follows_symlink()
                && entry.is_symlink()?
                && let Some(linked) = find(Resolve::FOLLOW)?
            {
                self.clear(&linked, &mut log)?;
            }
            if self.remove_target {
                outcome = remove(&entry, target)?;
            }
            Ok(())
        };
        let result = work();
        Ok(Outcome::changed_if(log.explain(result)? > 0) | outcome)
    }

    fn clear(&self, entry: &DirEntry, log: &mut Log) -> Result<()> {
        if self.lazy || self.recursive {
            return self.clear_by_table(entry, log);
        }
        // The table only tells what force aborts, so the unmount goes ahead without one.
        let table = self.force.then(MountTable::current).and_then(Result::ok);
        let mut top = table.as_ref().and_then(|it| it.mounted_at(entry.listed_path(it).ok()?));
        while self.pop(entry, top, log)? {
            log.removed += 1;
            top = top.and_then(|top| top.parent().filter(|lower| lower.point() == top.point()));
            if self.top_only || !entry.is_mount_point()? {
                break;
            }
        }
        Ok(())
    }

    /// Unmounts the top mount, and says whether there was one. `top` is that mount, if it is known.
    fn pop(&self, entry: &DirEntry, top: Option<Mount<'_>>, log: &mut Log) -> Result<bool> {
        let mut flags = UnmountFlags::empty();
        flags.set(UnmountFlags::DETACH, self.lazy);
        flags.set(UnmountFlags::FORCE, self.force);
        // A lookup, or a child between fork and exec, holds a mount for a moment. Those whose
        // requests were just aborted need longer to let go.
        let patience = wait::in_millis(if self.force { 1000 } else { 50 });
        let mut attempt = || {
            let result = entry.unmount(flags);
            if self.force && matches!(result, Ok(()) | Err(Errno::BUSY)) {
                log.forced(top);
            }
            Some(result).filter(|result| *result != Err(Errno::BUSY))
        };
        let mut races = 0;
        loop {
            match wait::until(patience, &mut attempt).unwrap_or(Err(Errno::BUSY)) {
                Ok(()) => return Ok(true),
                Err(Errno::NOENT | Errno::INVAL | Errno::PERM) if !entry.is_mount_point()? => {
                    return Ok(false);
                }
                // Either it is locked, or someone has mounted there since.
                Err(Errno::NOENT | Errno::INVAL) if races < 100 => races += 1,
                Err(errno) => return Err(explain::unmount_error(entry, errno, self.force)),
            }
        }
    }
}

fn is_symlink(target: &Target) -> Error {
    let message = "the target is a symbolic link, and only an empty directory or file is removed";
    Error::new(ErrorKind::NotEmpty, "target-not-empty", message)
        .fix("remove the link yourself")
        .at(target.shown())
}

fn remove(entry: &DirEntry, target: &Target) -> Result<Outcome> {
    let unlink = |flags| rustix::fs::unlinkat(&entry.parent, &entry.name, flags);
    let is_empty_file = |stat: FileStat| stat.file_type == FileType::RegularFile && stat.size == 0;
    let removed = match unlink(AtFlags::REMOVEDIR) {
        Err(Errno::NOTDIR) => match entry.open().and_then(FileStat::of) {
            Ok(stat) if is_empty_file(stat) => unlink(AtFlags::empty()),
            Ok(stat) if stat.file_type == FileType::Symlink => {
                return Err(is_symlink(target));
            }
            other => other.and(Err(Errno::NOTEMPTY)),
        },
        other => other,
    };
    match removed {
        Ok(()) => Ok(Outcome::Changed),
        Err(Errno::NOENT) => Ok(Outcome::Unchanged),
        Err(Errno::NOTEMPTY | Errno::EXIST) => {
            let message = "nothing is mounted there now, but the target is not an empty directory \
                           or file: something wrote to the disk beneath the mount";
            Err(Error::new(ErrorKind::NotEmpty, "target-not-empty", message)
                .with_errno(Errno::NOTEMPTY)
                .fix("move that data to where it belongs, then call again"))
        }
        Err(errno) => Err(Error::os(errno)),
    }
}
