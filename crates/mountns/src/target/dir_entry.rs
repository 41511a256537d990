//! A resolved target.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nodekit_types::text::printable;
use rustix::fs::{AtFlags, Mode, OFlags, StatxFlags};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use super::walk::{self, DIRECTORY, MAX_SYMLINKS, Resolve, read_link};
use super::{CreatedPaths, Target};
use crate::{Error, ErrorKind, MountTable, Result, errno, failure, procfs, stat};

/// A name in an open directory. Unlike a descriptor of the target itself, it keeps no mount on
/// that name busy, and it leads to whatever is on top now.
pub(crate) struct DirEntry {
    pub(crate) parent: OwnedFd,
    pub(crate) name: OsString,
    /// A path to it, if the caller trusts paths.
    plain: Option<PathBuf>,
}

fn open_directory(path: &Path) -> Result<OwnedFd, Errno> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    rustix::fs::open(path, DIRECTORY, Mode::empty())
}

fn open_or_make(path: &Path, created: &mut CreatedPaths) -> Result<OwnedFd> {
    let (mut existing, mut missing) = (path, Vec::new());
    let mut directory = loop {
        match (open_directory(existing), existing.parent()) {
            (Err(Errno::NOENT), Some(parent)) => {
                missing.push(std::mem::replace(&mut existing, parent))
            }
            (opened, _) => break opened.map_err(Error::os)?,
        }
    };
    for path in missing.into_iter().rev() {
        if let Some(name) = path.file_name() {
            created.make(directory.as_fd(), name, true)?;
        }
        directory = open_directory(path).map_err(Error::os)?;
    }
    Ok(directory)
}

impl DirEntry {
    pub(crate) fn find(target: &Target, how: Resolve) -> Result<Self> {
        Self::resolve(target, how, &mut CreatedPaths::default())
    }

    pub(crate) fn resolve(
        target: &Target,
        how: Resolve,
        created: &mut CreatedPaths,
    ) -> Result<Self> {
        if target.path().as_os_str().is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "invalid-input", "the path is empty"));
        }
        let how = Resolve { follow_last: how.follow_last && target.follows_symlink(), ..how };
        let entry = match &target.root {
            None => Self::plain(target.path(), how, created),
            Some(root) => {
                let root = open_directory(root).map_err(|errno| Error::os(errno).at(root))?;
                Self::beneath(root, target.path(), how, created)
            }
        };
        entry.map_err(|error| {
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
        created: &mut CreatedPaths,
    ) -> Result<Self> {
        let (parent, name) = walk::beneath(root, path, how, created)?;
        Ok(Self { parent, name, plain: None })
    }

    fn plain(path: &Path, how: Resolve, created: &mut CreatedPaths) -> Result<Self> {
        let mut path = path.to_owned();
        for _ in 0..=MAX_SYMLINKS {
            if path.file_name().is_none() {
                path = path.canonicalize().map_err(Error::io)?;
            }
            let (directory, name) =
                path.parent().zip(path.file_name()).unwrap_or((&path, OsStr::new(".")));
            let parent = match how.make_parents {
                true => open_or_make(directory, created)?,
                false => open_directory(directory).map_err(Error::os)?,
            };
            let link = if how.follow_last { read_link(parent.as_fd(), name)? } else { None };
            let Some(link) = link else {
                // Joined again, it has no final slash, which would make the kernel follow a link.
                return Ok(Self {
                    parent,
                    name: name.to_owned(),
                    plain: Some(directory.join(name)),
                });
            };
            path = directory.join(link);
        }
        Err(Error::os(Errno::LOOP))
    }

    /// Whether it is the root of the process, or the one that a target is confined to.
    pub(crate) fn is_root(&self) -> bool {
        self.name == "."
    }

    pub(crate) fn is_symlink(&self) -> Result<bool> {
        Ok(read_link(self.parent.as_fd(), &self.name)?.is_some())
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

    /// As [`absolute`](Self::absolute), if that path leads here in `table`. It does not if this is
    /// in another namespace, as a path through `/proc/PID/root` is, or under a covered mount.
    pub(crate) fn listed_path(&self, table: &MountTable) -> Result<PathBuf> {
        let (path, id) = (self.absolute()?, procfs::mount_of(self.parent.as_fd())?);
        let parent = if self.is_root() { &path } else { path.parent().unwrap_or(&path) };
        let expected = match table.holding(parent) {
            Some(holder) => holder.id(),
            // The mount that holds a chroot is not listed.
            None => procfs::mount_of(open_directory("/".as_ref()).map_err(Error::os)?.as_fd())?,
        };
        if id == expected { Ok(path) } else { Err(failure::foreign(&path)) }
    }

    /// A mount that is dead, or that belongs to another user, is still a mount.
    pub(crate) fn is_mount_point(&self) -> Result<bool> {
        let flags = stat::CACHED | AtFlags::SYMLINK_NOFOLLOW;
        let stat = rustix::fs::statx(&self.parent, &self.name, flags, StatxFlags::empty());
        if let Some(answer) = stat.ok().as_ref().and_then(stat::is_mount_root) {
            return Ok(answer);
        }
        match self.open() {
            Ok(fd) => self.is_crossed_by(fd.as_fd()),
            Err(Errno::NOENT) => Ok(false),
            Err(errno) if !errno::is_transient(errno) && self.is_listed()? => Ok(true),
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
