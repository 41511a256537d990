//! A target that has been opened, created if necessary, and locked against other callers.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::fs::{FileType, FlockOperation, OFlags, flock};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use super::request::{Mode, Request};
use crate::errno::{is_broken, is_transient, retry_transient};
use crate::stat::FileStat;
use crate::target::{CreatedPaths, DirEntry, Resolve};
use crate::worker::{QueueGuard, QueueKey};
use crate::{Error, ErrorKind, Result, failure, fd, procfs, wait};

pub(super) const STILL_MOUNTED: &str = "The new mount is still attached";

/// Prevents another thread or process from mounting between our check and our mount.
enum Lock {
    /// A flock on the directory that is about to be covered, or else on the target's parent.
    Directory(OwnedFd),
    /// The fallback if that directory cannot be locked. It excludes only this process's threads.
    Process { _guard: QueueGuard },
}

impl Lock {
    fn on(directory: &OwnedFd, deadline: Instant) -> Result<Self> {
        let locked =
            fd::open_at(directory, c".", OFlags::RDONLY | OFlags::DIRECTORY).and_then(|fd| {
                let try_lock = || flock(&fd, FlockOperation::NonBlockingLockExclusive);
                let result = wait::until(deadline, || {
                    Some(try_lock()).filter(|it| *it != Err(Errno::AGAIN))
                });
                result.unwrap_or(Err(Errno::AGAIN)).map(|()| fd)
            });
        let held = || {
            let message = "another caller holds a lock (flock) on the target or its parent";
            Error::new(ErrorKind::Busy, "target-locked", message)
                .fix("try again when it has finished; `lslocks` shows which process it is")
        };
        match locked {
            Ok(fd) => Ok(Self::Directory(fd)),
            Err(Errno::AGAIN) => Err(held()),
            Err(errno) if is_transient(errno) || is_broken(errno) => Err(Error::os(errno)),
            // The caller may not read the directory, or its filesystem has no locks.
            Err(_) => {
                let name = FileStat::of(directory).map_err(Error::os)?.unique_name();
                let guard = QueueGuard::wait(QueueKey::of_directory(name), deadline);
                Ok(Self::Process { _guard: guard.ok_or_else(held)? })
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing would not release it while a child that another thread forked has a copy.
        if let Self::Directory(fd) = self {
            let _ = flock(fd, FlockOperation::Unlock);
        }
    }
}

pub(crate) struct LockedTarget {
    pub(crate) entry: DirEntry,
    pub(crate) fd: OwnedFd,
    /// `None` for a mount point whose filesystem fails statx.
    pub(crate) stat: Option<FileStat>,
    pub(crate) is_mount_point: bool,
    /// The locks on the parent directory and on the target itself.
    _locks: [Option<Lock>; 2],
}

/// Returns the status of the open target, and whether it is a mount point.
fn examine(entry: &DirEntry, fd: BorrowedFd<'_>) -> Result<(Option<FileStat>, bool)> {
    match retry_transient(|| FileStat::of(fd)) {
        Ok(stat) => {
            Ok((Some(stat), stat.is_mount_root.map_or_else(|| entry.is_crossed_by(fd), Ok)?))
        }
        Err(errno) if !is_transient(errno) && entry.is_crossed_by(fd)? => Ok((None, true)),
        Err(errno) => Err(Error::os(errno)),
    }
}

impl LockedTarget {
    pub(super) fn open(request: &Request, is_dir: bool, new: &mut CreatedPaths) -> Result<Self> {
        let how = Resolve { follow_last: true, create_parents: request.create_parents };
        let entry = DirEntry::resolve(&request.target, how, new)?;
        if request.mode != Mode::Stack && entry.is_root() && request.target.has_open_root() {
            let message = "the target is the root descriptor itself, which does not show the \
                           mounts on top of it, so they can be neither compared nor replaced";
            return Err(Error::invalid_input(message).fix("name it beneath its parent directory"));
        }
        // Each replacement changes the top mount, so callers that replace it lock the parent.
        let mut on_parent = None;
        if request.mode == Mode::Replace {
            on_parent = Some(Lock::on(&entry.parent, request.deadline)?);
        }
        let fd = match entry.open() {
            Err(Errno::NOENT) if request.create_target || request.create_parents => {
                new.create(&entry.parent, &entry.name, is_dir)?;
                entry.open().map_err(|errno| match errno {
                    Errno::NOENT => failure::target_changed(),
                    _ => Error::os(errno),
                })
            }
            Err(Errno::NOENT) => Err(Error::os(Errno::NOENT)
                .because("target-missing", "the target does not exist")
                .fix("create it first")),
            opened => opened.map_err(Error::os),
        }?;
        let (stat, is_mount_point) = examine(&entry, fd.as_fd())?;
        if stat.is_some_and(|stat| stat.file_type == FileType::Symlink) {
            return Err(match request.target.follow_symlink {
                // The link has appeared since the path was resolved.
                true => failure::target_changed(),
                false => failure::symlink(&request.target.display_path()),
            });
        }
        let mut on_itself = None;
        if request.mode != Mode::Stack && !is_mount_point {
            if stat.is_some_and(|stat| stat.is_dir()) && !(entry.is_root() && on_parent.is_some()) {
                on_itself = Some(Lock::on(&fd, request.deadline)?);
            } else if on_parent.is_none() {
                on_parent = Some(Lock::on(&entry.parent, request.deadline)?);
            }
            if entry.is_mount_point()? {
                return Err(failure::target_changed());
            }
        }
        Ok(Self { entry, fd, stat, is_mount_point, _locks: [on_parent, on_itself] })
    }

    /// Whether the target's name is known to lead to a different file or mount now.
    pub(super) fn has_changed(&self) -> bool {
        let now = match self.entry.open() {
            Ok(now) => now,
            Err(errno) => return errno == Errno::NOENT,
        };
        let mounts = (procfs::mount_id_of(&now), procfs::mount_id_of(&self.fd));
        let stats = FileStat::of(&now).ok().zip(self.stat);
        matches!(mounts, (Ok(now), Ok(before)) if now != before)
            || stats.is_some_and(|(now, before)| !now.is_same_file(&before))
    }

    /// Unmounts what this call has mounted. If that fails, it records the mount in `error`.
    pub(crate) fn undo_mount(&self, error: Error) -> Error {
        match retry_transient(|| self.entry.unmount(UnmountFlags::DETACH)) {
            Ok(()) | Err(Errno::INVAL) => error,
            Err(_) => error.leaving(STILL_MOUNTED),
        }
    }

    pub(super) fn check_type(&self, source_is_dir: bool) -> Result<()> {
        self.stat.map_or(Ok(()), |stat| failure::check_target_type(source_is_dir, stat.is_dir()))
    }
}
