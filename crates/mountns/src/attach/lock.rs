//! A target that has been opened, made if need be, and locked against other callers.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::fs::{FileType, FlockOperation, Mode, OFlags, flock};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use super::request::{Mode as AttachMode, Request};
use crate::stat::FileStat;
use crate::target::{CreatedPaths, DirEntry, Resolve};
use crate::worker::{QueueGuard, QueueKey};
use crate::{Error, ErrorKind, Result, Target, errno, failure, procfs, wait};

/// Keeps a second thread or process from mounting between our look and our mount.
enum Lock {
    /// On the directory that is about to be covered, or else on the target's parent.
    Directory(OwnedFd),
    /// Where that directory cannot be locked, at least this process's threads take turns.
    Process { _guard: QueueGuard },
}

impl Lock {
    fn on(directory: BorrowedFd<'_>, deadline: Instant) -> Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let locked = rustix::fs::openat(directory, c".", flags, Mode::empty()).and_then(|fd| {
            let attempt = || flock(&fd, FlockOperation::NonBlockingLockExclusive);
            let answer =
                wait::until(deadline, || Some(attempt()).filter(|r| *r != Err(Errno::AGAIN)));
            answer.unwrap_or(Err(Errno::AGAIN)).map(|()| fd)
        });
        let taken = || {
            let message = "another caller holds a lock (flock) on the target or its parent";
            Error::new(ErrorKind::Busy, "target-locked", message)
                .fix("call again when it has finished; `lslocks` names it")
        };
        match locked {
            Ok(fd) => Ok(Self::Directory(fd)),
            Err(Errno::AGAIN) => Err(taken()),
            Err(errno) if errno::is_transient(errno) || errno::is_broken(errno) => {
                Err(Error::os(errno))
            }
            // The caller may not read the directory, or its filesystem has no locks.
            Err(_) => {
                let key = QueueKey::of_directory(
                    FileStat::of(directory).map_err(Error::os)?.unique_name(),
                );
                Ok(Self::Process { _guard: QueueGuard::wait(key, deadline).ok_or_else(taken)? })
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
    /// `None` if it is a mount too broken to say.
    pub(crate) stat: Option<FileStat>,
    pub(crate) is_mount_point: bool,
    /// On its parent, and on itself.
    _locks: [Option<Lock>; 2],
}

/// What the open target is, and whether it is a mount point.
fn examine(entry: &DirEntry, fd: BorrowedFd<'_>) -> Result<(Option<FileStat>, bool)> {
    let stat = match errno::retry_transient(|| FileStat::of(fd)) {
        Ok(stat) => Some(stat),
        Err(errno) if !errno::is_transient(errno) && entry.is_crossed_by(fd)? => {
            return Ok((None, true));
        }
        Err(errno) => return Err(Error::os(errno)),
    };
    match stat.and_then(|stat| stat.is_mount_root) {
        Some(known) => Ok((stat, known)),
        None => Ok((stat, entry.is_crossed_by(fd)?)),
    }
}

impl LockedTarget {
    pub(super) fn claim(
        target: &Target,
        request: &Request,
        created: &mut CreatedPaths,
    ) -> Result<Self> {
        let how = Resolve { follow_last: true, make_parents: request.create_parents };
        let entry = DirEntry::resolve(target, how, created)?;
        // What is on top changes with each replacement, so those who replace lock the parent.
        let mut on_parent = None;
        if request.mode == AttachMode::Replace {
            on_parent = Some(Lock::on(entry.parent.as_fd(), request.deadline)?);
        }
        let fd = match entry.open() {
            Err(Errno::NOENT) if request.create_target || request.create_parents => {
                created.make(entry.parent.as_fd(), &entry.name, request.is_dir)?;
                entry.open().map_err(|errno| match errno {
                    Errno::NOENT => failure::changed(),
                    _ => Error::os(errno),
                })?
            }
            Err(Errno::NOENT) => {
                let message = "the target does not exist";
                return Err(Error::new(ErrorKind::NotFound, "target-missing", message)
                    .with_errno(Errno::NOENT)
                    .fix("make it first, or ask for that with create_target"));
            }
            opened => opened.map_err(Error::os)?,
        };
        let (stat, is_mount_point) = examine(&entry, fd.as_fd())?;
        if stat.is_some_and(|stat| stat.file_type == FileType::Symlink) {
            // A link that was to be followed has been swapped in since.
            let follows = target.follows_symlink();
            return Err(if follows {
                failure::changed()
            } else {
                failure::symlink(&target.shown())
            });
        }
        let mut on_itself = None;
        if request.mode != AttachMode::Stack && !is_mount_point {
            if stat.is_some_and(|stat| stat.is_dir()) && !(entry.is_root() && on_parent.is_some()) {
                on_itself = Some(Lock::on(fd.as_fd(), request.deadline)?);
            } else if on_parent.is_none() {
                on_parent = Some(Lock::on(entry.parent.as_fd(), request.deadline)?);
            }
            if entry.is_mount_point()? {
                return Err(failure::changed());
            }
        }
        Ok(Self { entry, fd, stat, is_mount_point, _locks: [on_parent, on_itself] })
    }

    /// Whether its name is known to lead to another file or mount by now.
    pub(super) fn has_changed(&self) -> bool {
        let now = match self.entry.open() {
            Ok(now) => now,
            Err(errno) => return errno == Errno::NOENT,
        };
        let mounts = (procfs::mount_of(now.as_fd()), procfs::mount_of(self.fd.as_fd()));
        let stats = FileStat::of(&now).ok().zip(self.stat);
        matches!(mounts, (Ok(now), Ok(before)) if now != before)
            || stats.is_some_and(|(now, before)| !now.is_same_file(&before))
    }

    /// Takes away the mount that this call has put on it, or adds to `error` that it stays.
    pub(crate) fn undo_mount(&self, error: Error) -> Error {
        match errno::retry_transient(|| self.entry.unmount(UnmountFlags::DETACH)) {
            Ok(()) | Err(Errno::INVAL) => error,
            Err(_) => error.leaving("the new mount"),
        }
    }

    pub(super) fn check_type(&self, source_is_dir: bool) -> Result<()> {
        let (message, fix) = match (source_is_dir, self.stat.map(|stat| stat.is_dir())) {
            (true, Some(false)) => {
                ("a directory cannot be mounted on a file", "make the target a directory")
            }
            (false, Some(true)) => (
                "a file or a device cannot be mounted on a directory",
                "make the target an empty file",
            ),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::InvalidInput, "wrong-target-type", message)
            .with_errno(Errno::NOTDIR)
            .fix(fix))
    }
}
