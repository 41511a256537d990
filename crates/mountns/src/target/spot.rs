//! A resolved target.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nodekit_types::text::printable;
use rustix::fs::{AtFlags, Mode, OFlags, StatxFlags};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use super::walk::{self, DIRECTORY, MOST_LINKS};
use super::{Made, Target};
use crate::{Error, ErrorKind, MountTable, Result, node, procfs};

#[derive(Clone, Copy)]
pub(crate) struct Resolve {
    pub(crate) follow_last: bool,
    pub(crate) make_parents: bool,
}

impl Resolve {
    pub(crate) const FOLLOW: Self = Self { follow_last: true, make_parents: false };
    /// This never touches the filesystem that is mounted on the last name.
    pub(crate) const NO_FOLLOW: Self = Self { follow_last: false, make_parents: false };
}

/// A name in an open directory. Unlike a descriptor of the target itself, it keeps no mount on
/// that name busy, and it leads to whatever is on top now.
pub(crate) struct Spot {
    pub(crate) parent: OwnedFd,
    pub(crate) name: OsString,
    /// A path to it, if the caller trusts paths.
    plain: Option<PathBuf>,
}

fn open_directory(path: &Path) -> Result<OwnedFd, Errno> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    rustix::fs::open(path, DIRECTORY, Mode::empty())
}

fn open_or_make(path: &Path, made: &mut Made) -> Result<OwnedFd> {
    match (open_directory(path), path.parent().zip(path.file_name())) {
        (Err(Errno::NOENT), Some((parent, name))) => {
            let parent = open_or_make(parent, made)?;
            made.make(parent.as_fd(), name, true)?;
            open_directory(path).map_err(Error::os)
        }
        (opened, _) => opened.map_err(Error::os),
    }
}

impl Spot {
    pub(crate) fn find(target: &Target, how: Resolve) -> Result<Self> {
        Self::resolve(target, how, &mut Made::default())
    }

    pub(crate) fn resolve(target: &Target, how: Resolve, made: &mut Made) -> Result<Self> {
        if target.path.as_os_str().is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "invalid-input", "the path is empty"));
        }
        let spot = match &target.root {
            None => Self::plain(&target.path, how, made),
            Some(root) => {
                let root = open_directory(root).map_err(|errno| Error::os(errno).at(root))?;
                Self::beneath(root, &target.path, how, made)
            }
        };
        spot.map_err(|error| {
            if !error.is(Errno::NOENT) {
                return error;
            }
            let shown = target.shown();
            let parent = shown.parent().unwrap_or(&shown);
            let message = format!("the directory {} does not exist", printable(parent));
            Error::new(ErrorKind::NotFound, "parent-missing", message)
                .with_errno(Errno::NOENT)
                .fix("make it; in a container, check that the host's directory is bound there")
                .at(parent)
        })
    }

    pub(crate) fn beneath(
        root: OwnedFd,
        path: &Path,
        how: Resolve,
        made: &mut Made,
    ) -> Result<Self> {
        let (parent, name) = walk::beneath(root, path, how, made)?;
        Ok(Self { parent, name, plain: None })
    }

    fn plain(path: &Path, how: Resolve, made: &mut Made) -> Result<Self> {
        let mut path = path.to_owned();
        for _ in 0..=MOST_LINKS {
            if path.file_name().is_none() {
                path = path.canonicalize().map_err(Error::io)?;
            }
            let (directory, name) =
                path.parent().zip(path.file_name()).unwrap_or((&path, OsStr::new(".")));
            let parent = match how.make_parents {
                true => open_or_make(directory, made)?,
                false => open_directory(directory).map_err(Error::os)?,
            };
            let link = how.follow_last.then(|| rustix::fs::readlinkat(&parent, name, Vec::new()));
            let Some(Ok(link)) = link else {
                // Joined again, it has no final slash, which would make the kernel follow a link.
                return Ok(Self {
                    parent,
                    name: name.to_owned(),
                    plain: Some(directory.join(name)),
                });
            };
            path = directory.join(OsStr::from_bytes(link.as_bytes()));
        }
        Err(Error::os(Errno::LOOP))
    }

    /// Whether it is the root of the process, or the one that a target is confined to.
    pub(crate) fn is_root(&self) -> bool {
        self.name == "."
    }

    pub(crate) fn is_symlink(&self) -> bool {
        rustix::fs::readlinkat(&self.parent, &self.name, Vec::new()).is_ok()
    }

    pub(crate) fn open(&self) -> Result<OwnedFd, Errno> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        rustix::fs::openat(&self.parent, &self.name, flags, Mode::empty())
    }

    /// Its path as the mount table spells it.
    pub(crate) fn absolute(&self) -> Result<PathBuf> {
        let parent = procfs::path_of(self.parent.as_fd())?;
        Ok(if self.is_root() { parent } else { parent.join(&self.name) })
    }

    /// A mount that is dead, or that belongs to another user, is still a mount.
    pub(crate) fn is_mount_point(&self) -> Result<bool> {
        let flags = node::CACHED | AtFlags::SYMLINK_NOFOLLOW;
        let stat = rustix::fs::statx(&self.parent, &self.name, flags, StatxFlags::empty());
        if let Some(answer) = stat.ok().as_ref().and_then(node::is_mount_root) {
            return Ok(answer);
        }
        match self.open() {
            Ok(fd) => self.is_crossed_by(fd.as_fd()),
            Err(Errno::NOENT) => Ok(false),
            Err(_) if self.is_listed()? => Ok(true),
            Err(errno) => Err(Error::os(errno)),
        }
    }

    /// Whether opening it, which gave `opened`, crossed into another mount.
    pub(crate) fn is_crossed_by(&self, opened: BorrowedFd<'_>) -> Result<bool> {
        if self.is_root() {
            return self.is_listed();
        }
        Ok(procfs::mount_of(opened)? != procfs::mount_of(self.parent.as_fd())?)
    }

    fn is_listed(&self) -> Result<bool> {
        Ok(MountTable::current()?.mounted_at(self.absolute()?).is_some())
    }

    pub(crate) fn unmount(&self, flags: UnmountFlags) -> Result<(), Errno> {
        // Unmounting one's own root makes the kernel remount its filesystem read-only.
        if self.is_root() {
            return Err(Errno::BUSY);
        }
        let flags = flags | UnmountFlags::NOFOLLOW;
        match &self.plain {
            Some(path) => rustix::mount::unmount(path, flags),
            None => procfs::with_paths([self.parent.as_fd()], |[parent]| {
                rustix::mount::unmount(parent.join(&self.name), flags)
            }),
        }
    }
}
