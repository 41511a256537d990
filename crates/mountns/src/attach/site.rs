//! A target that has been opened, made if need be, and locked against other callers.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rustix::fs::{FileType, FlockOperation, Mode, OFlags, flock};
use rustix::io::Errno;

use super::{Create, Mode as AttachMode, Request};
use crate::node::Node;
use crate::target::{Made, Resolve, Spot};
use crate::{Error, ErrorKind, Result, Target, wait};

/// Keeps a second thread or process from mounting between our look and our mount.
enum Lock {
    /// On the directory that is about to be covered, or else on the target's parent.
    Directory(OwnedFd),
    /// Where that directory cannot be locked, at least this process's threads take turns.
    Process { _turn: MutexGuard<'static, ()> },
}

impl Lock {
    fn on(directory: BorrowedFd<'_>, deadline: Instant) -> Result<Self> {
        static UNLOCKABLE: Mutex<()> = Mutex::new(());
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let locked = rustix::fs::openat(directory, c".", flags, Mode::empty()).and_then(|fd| {
            let attempt = || flock(&fd, FlockOperation::NonBlockingLockExclusive);
            let answer =
                wait::until(deadline, || Some(attempt()).filter(|r| *r != Err(Errno::AGAIN)));
            answer.unwrap_or(Err(Errno::AGAIN)).map(|()| fd)
        });
        match locked {
            Ok(fd) => Ok(Self::Directory(fd)),
            Err(Errno::AGAIN) => {
                let message = "another caller holds a lock (flock) on the target or its parent";
                Err(Error::new(ErrorKind::Busy, "target-locked", message)
                    .fix("call again when it has finished; `lslocks` names it"))
            }
            Err(_) => {
                let _turn = UNLOCKABLE.lock().unwrap_or_else(PoisonError::into_inner);
                Ok(Self::Process { _turn })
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

pub(crate) struct Site {
    pub(crate) spot: Spot,
    pub(crate) fd: OwnedFd,
    /// `None` if it is a mount too broken to say.
    pub(crate) node: Option<Node>,
    pub(crate) is_mount_point: bool,
    _lock: Option<Lock>,
}

impl Site {
    pub(super) fn claim(target: &Target, request: &Request, made: &mut Made) -> Result<Self> {
        let how = Resolve { follow_last: true, make_parents: request.create == Create::Parents };
        let spot = Spot::resolve(target, how, made)?;
        let opened = match spot.open() {
            Err(Errno::NOENT) if request.create != Create::Nothing => {
                made.make(spot.parent.as_fd(), &spot.name, request.is_dir)?;
                spot.open()
            }
            opened => opened,
        };
        let site = Self::look(spot, opened, None)?;
        let directory = match (request.mode, site.is_mount_point) {
            (AttachMode::Stack, _) | (AttachMode::Ensure, true) => return Ok(site),
            (_, false) if site.node.is_some_and(|node| node.is_dir()) => site.fd.as_fd(),
            _ => site.spot.parent.as_fd(),
        };
        let lock = Some(Lock::on(directory, request.deadline)?);
        if site.is_mount_point || site.spot.is_mount_point()? {
            let opened = site.spot.open();
            return Self::look(site.spot, opened, lock);
        }
        Ok(Self { _lock: lock, ..site })
    }

    fn look(spot: Spot, opened: Result<OwnedFd, Errno>, _lock: Option<Lock>) -> Result<Self> {
        let fd = opened.map_err(|errno| match errno {
            Errno::NOENT => {
                Error::new(ErrorKind::NotFound, "target-missing", "the target does not exist")
                    .with_errno(errno)
                    .fix("make it first, or ask for that with create_target")
            }
            _ => Error::os(errno),
        })?;
        let node = Node::of(&fd).ok();
        if node.is_some_and(|node| node.file_type == FileType::Symlink) {
            let message = "the target was replaced by a symlink during the call";
            return Err(Error::new(ErrorKind::Busy, "target-changed", message));
        }
        let is_mount_point = match node.and_then(|node| node.is_mount_root) {
            Some(known) => known,
            None => spot.is_crossed_by(fd.as_fd())?,
        };
        Ok(Self { spot, fd, node, is_mount_point, _lock })
    }

    pub(super) fn check_type(&self, source_is_dir: bool) -> Result<()> {
        let (message, fix) = match (source_is_dir, self.node.map(|node| node.is_dir())) {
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
