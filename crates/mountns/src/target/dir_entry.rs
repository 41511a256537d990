//! A target that has been resolved to a name in an open directory.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nodekit_types::text::printable;
use rustix::fs::{AtFlags, OFlags, StatxFlags};
use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use super::walk::{self, DIRECTORY, MAX_SYMLINKS, Resolve, read_link};
use super::{CreatedPaths, Target};
use crate::path_or_fd::PathOrFd;
use crate::{Error, MountTable, Result, errno, failure, fd, procfs, stat};

/// A name in an open directory. Unlike a descriptor of the target itself, it does not keep a mount
/// on that name busy, and it always leads to the current top mount.
pub(crate) struct DirEntry {
    pub(crate) parent: OwnedFd,
    pub(crate) name: OsString,
    /// The whole path, unless the target is confined.
    plain: Option<PathBuf>,
}

fn open_directory(path: &Path) -> Result<OwnedFd, Errno> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    fd::open(path, DIRECTORY)
}

fn open_or_create(path: &Path, created: &mut CreatedPaths) -> Result<OwnedFd> {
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
            created.create(&directory, name, true)?;
        }
        directory = open_directory(path).map_err(Error::os)?;
    }
    Ok(directory)
}

fn parent_missing(target: &Target, how: Resolve) -> Error {
    let path = target.display_path();
    if how.follow_last && DirEntry::find(target, Resolve::NO_FOLLOW).is_ok() {
        let message = "the target is a symbolic link into a directory that does not exist";
        return Error::os(Errno::NOENT)
            .because("parent-missing", message)
            .fix("create that directory, or remove the link")
            .at(path);
    }
    let parent = path.parent().unwrap_or(&path);
    Error::os(Errno::NOENT)
        .because("parent-missing", format!("the directory {} does not exist", printable(parent)))
        .fix("create it; in a container, check that the host's directory is mounted there")
        .at(parent)
}

impl DirEntry {
    pub(crate) fn find(target: &Target, how: Resolve) -> Result<Self> {
        Self::resolve(target, how, &mut CreatedPaths::default())
    }

    pub(crate) fn resolve(target: &Target, how: Resolve, new: &mut CreatedPaths) -> Result<Self> {
        if target.path().as_os_str().is_empty() {
            return Err(Error::invalid_input("the path is empty"));
        }
        let how = Resolve { follow_last: how.follow_last && target.follow_symlink, ..how };
        let entry = match &target.root {
            None => Self::plain(target.path(), how, new),
            Some(PathOrFd::Fd(root)) => {
                let root = root.try_clone().map_err(Error::io)?;
                walk::beneath(root, target.path(), how, new).map(Self::confined)
            }
            Some(PathOrFd::Path(root)) => {
                let root = open_directory(root).map_err(|errno| Error::os(errno).at(root))?;
                walk::beneath(root, target.path(), how, new).map(Self::confined)
            }
        };
        entry.map_err(
            |error| if error.is(Errno::NOENT) { parent_missing(target, how) } else { error },
        )
    }

    /// Finds `path` beneath the open directory `root`, without following its last component.
    pub(crate) fn beneath(root: &OwnedFd, path: &Path) -> Result<Self> {
        let root = root.try_clone().map_err(Error::io)?;
        walk::beneath(root, path, Resolve::NO_FOLLOW, &mut CreatedPaths::default())
            .map(Self::confined)
    }

    fn confined((parent, name): (OwnedFd, OsString)) -> Self {
        Self { parent, name, plain: None }
    }

    fn plain(path: &Path, how: Resolve, created: &mut CreatedPaths) -> Result<Self> {
        let mut path = path.to_owned();
        for _ in 0..=MAX_SYMLINKS {
            if path.file_name().is_none() {
                path = path.canonicalize().map_err(Error::io)?;
            }
            let (directory, name) =
                path.parent().zip(path.file_name()).unwrap_or((&path, OsStr::new(".")));
            let parent = match how.create_parents {
                true => open_or_create(directory, created)?,
                false => open_directory(directory).map_err(Error::os)?,
            };
            let link = if how.follow_last { read_link(parent.as_fd(), name)? } else { None };
            let Some(link) = link else {
                // Joining drops a trailing slash, which would make the kernel follow a link.
                let plain = Some(directory.join(name));
                return Ok(Self { parent, name: name.to_owned(), plain });
            };
            path = directory.join(link);
        }
        Err(Error::os(Errno::LOOP))
    }

    /// Whether this is the process's root directory, or the root that the target is confined to.
    pub(crate) fn is_root(&self) -> bool {
        self.name == "."
    }

    pub(crate) fn is_symlink(&self) -> Result<bool> {
        Ok(read_link(self.parent.as_fd(), &self.name)?.is_some())
    }

    pub(crate) fn open(&self) -> Result<OwnedFd, Errno> {
        fd::open_at(&self.parent, &self.name, OFlags::PATH | OFlags::NOFOLLOW)
    }

    /// Returns the absolute path, as the mount table would show it.
    pub(crate) fn absolute(&self) -> Result<PathBuf> {
        let parent = procfs::path_of(&self.parent)?;
        Ok(if self.is_root() { parent } else { parent.join(&self.name) })
    }

    /// Like [`absolute`](Self::absolute), but fails unless that path leads to this entry in
    /// `table`. It does not if the entry is under a covered mount, or in another namespace, as a
    /// path through `/proc/PID/root` is.
    pub(crate) fn listed_path(&self, table: &MountTable) -> Result<PathBuf> {
        let (path, id) = (self.absolute()?, procfs::mount_id_of(&self.parent)?);
        let parent = if self.is_root() { &path } else { path.parent().unwrap_or(&path) };
        let expected = match table.holding(parent) {
            Some(mount) => mount.id(),
            // The table does not list the mount that contains a chroot.
            None => procfs::mount_id_of(open_directory("/".as_ref()).map_err(Error::os)?)?,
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

    /// Whether `opened`, the result of opening this entry, is on another mount than its parent.
    pub(crate) fn is_crossed_by(&self, opened: BorrowedFd<'_>) -> Result<bool> {
        if self.is_root() {
            return self.is_listed();
        }
        Ok(procfs::mount_id_of(opened)? != procfs::mount_id_of(&self.parent)?)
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
            None => procfs::with_path(&self.parent, |parent| {
                rustix::mount::unmount(parent.join(&self.name), flags)
            }),
        }
    }
}
