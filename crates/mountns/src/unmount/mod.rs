//! Unmounting, and removing mount points.

mod builder;
mod explain;
mod job;
mod peers;
mod restore;
mod steps;
mod tree;

use std::time::Instant;

use rustix::fs::{AtFlags, FileType};
use rustix::io::Errno;

pub use self::builder::Unmount;
use self::job::Job;
pub(crate) use self::tree::Replaced;
use crate::stat::FileStat;
use crate::target::{DirEntry, Resolve};
use crate::worker::{self, Queue, QueueKey, RunOptions};
use crate::{Error, ErrorKind, Outcome, Result, Target};

impl Unmount {
    /// Unmounts `target`, on the calling thread.
    ///
    /// This blocks until the filesystem has written back its data. [`Unmount`] has an example.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Busy`] if the mount is in use, or if a propagated copy cannot be unmounted.
    ///   The message names the submounts or the processes that use it.
    /// - [`ErrorKind::NotEmpty`] if the target is to be removed and contains data.
    /// - [`ErrorKind::Locked`] if a more privileged namespace has locked the mount.
    /// - [`ErrorKind::InvalidInput`] if the target is the root directory, or if its path leads into
    ///   another namespace, as one through `/proc/PID/root` does.
    /// - [`ErrorKind::PermissionDenied`] without `CAP_SYS_ADMIN`.
    pub fn ensure(&self, target: impl Into<Target>) -> Result<Outcome> {
        let target = target.into();
        target
            .enter(|| self.run(&target))
            .map_err(|error| error.doing("unmount", &target.display_path()))
    }

    /// Like [`ensure`](Self::ensure), with a deadline, for a mount whose server may hang.
    ///
    /// It runs on a separate thread. A retry waits for that thread and starts no other, unless the
    /// retry is lazy or forced.
    ///
    /// # Errors
    ///
    /// Fails as [`ensure`](Self::ensure) does, with [`ErrorKind::StillRunning`] if the deadline
    /// passes during the call, and with [`ErrorKind::TimedOut`] if it has passed before.
    pub fn ensure_within(&self, target: impl Into<Target>, deadline: Instant) -> Result<Outcome> {
        let (unmount, target) = (self.clone(), target.into());
        let queue = if self.lazy || self.force { Queue::ForcedUnmount } else { Queue::Change };
        let (key, shown) = (QueueKey::new(queue, &target), target.display_path());
        worker::run(key, deadline, RunOptions::default(), move || unmount.ensure(target))
            .map_err(|error| error.doing("unmount", &shown))
    }

    fn run(&self, target: &Target) -> Result<Outcome> {
        let find = |how| match DirEntry::find(target, how) {
            Err(error) if error.is_absent() => Ok(None),
            Ok(entry) if entry.is_root() => {
                let message = "the root directory cannot be unmounted";
                Err(Error::new(ErrorKind::InvalidInput, "target-is-root", message))
            }
            found => found.map(Some),
        };
        let Some(entry) = find(Resolve::NO_FOLLOW)? else { return Ok(Outcome::Unchanged) };
        let mut job = Job::new(self);
        let mut outcome = Outcome::Unchanged;
        let mut work = || {
            job.unmount(&entry)?;
            if job.removed == 0
                && target.follow_symlink
                && entry.is_symlink()?
                && let Some(linked) = find(Resolve::FOLLOW)?
            {
                job.unmount(&linked)?;
            }
            if self.remove_target {
                outcome = remove(&entry)?;
            }
            Ok(())
        };
        let result = work();
        Ok(Outcome::changed_if(job.finish(result)? > 0) | outcome)
    }
}

fn remove(entry: &DirEntry) -> Result<Outcome> {
    let unlink = |flags| rustix::fs::unlinkat(&entry.parent, &entry.name, flags);
    let not_empty = |message| Error::new(ErrorKind::NotEmpty, "target-not-empty", message);
    let is_empty_file = |stat: FileStat| stat.file_type == FileType::RegularFile && stat.size == 0;
    let removed = match unlink(AtFlags::REMOVEDIR) {
        Err(Errno::NOTDIR) => match entry.open().and_then(FileStat::of) {
            Ok(stat) if is_empty_file(stat) => unlink(AtFlags::empty()),
            Ok(stat) if stat.file_type == FileType::Symlink => {
                let message = "the target is a symbolic link, not an empty directory or file";
                return Err(not_empty(message).fix("remove the link yourself"));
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
                           or file, so something wrote to the disk beneath the mount";
            let fix = "move that data to where it belongs, then try again";
            Err(not_empty(message).with_errno(Errno::NOTEMPTY).fix(fix))
        }
        Err(errno) => Err(Error::os(errno)),
    }
}
