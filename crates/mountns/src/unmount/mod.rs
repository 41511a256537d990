//! Unmounting, and removing mount points.

mod builder;
mod explain;
mod log;
mod peers;
mod rejoin;
mod steps;
mod tree;

use std::time::Instant;

use rustix::fs::{AtFlags, FileType};
use rustix::io::Errno;

pub use self::builder::Unmount;
use self::log::Log;
pub(crate) use self::tree::Replaced;
use crate::stat::FileStat;
use crate::target::{DirEntry, Resolve};
use crate::worker::{self, Queue, QueueKey, RunOptions};
use crate::{Error, ErrorKind, MountTable, Outcome, Result, Target};

impl Unmount {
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
