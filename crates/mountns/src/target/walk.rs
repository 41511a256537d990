//! Resolving a path beneath a root.
//!
//! Each step opens one name without following it, and `..` goes back to a descriptor that is
//! already held, so the kernel never follows a link for us. openat2 is not used: it cannot create
//! missing directories, or say which directory a final symlink leads into.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::CreatedPaths;
use crate::{Error, MountTable, Result, bytes, errno, fd, procfs};

/// The kernel's limit on the symlinks in one lookup.
pub(super) const MAX_SYMLINKS: usize = 40;

pub(super) const DIRECTORY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

/// How a path is resolved.
#[derive(Clone, Copy)]
pub(crate) struct Resolve {
    pub(crate) follow_last: bool,
    pub(crate) create_parents: bool,
}

impl Resolve {
    pub(crate) const FOLLOW: Self = Self { follow_last: true, create_parents: false };
    /// This never accesses the filesystem that is mounted on the last component.
    pub(crate) const NO_FOLLOW: Self = Self { follow_last: false, create_parents: false };
}

/// Reads the symlink `name` in `parent`. Returns `None` if it is missing or is not a symlink.
pub(super) fn read_link(parent: BorrowedFd<'_>, name: &OsStr) -> Result<Option<PathBuf>> {
    match fd::read_link_at(parent, name) {
        Ok(link) => Ok(Some(link)),
        Err(Errno::INVAL | Errno::NOENT) => Ok(None),
        // A dead NFS mount returns its error for every call.
        Err(errno) if errno::is_broken(errno) => {
            let path = procfs::path_of(parent)?.join(name);
            MountTable::current()?.mounted_at(path).map(|_| None).ok_or(Error::os(errno))
        }
        Err(errno) => Err(Error::os(errno)),
    }
}

/// Returns the components of `path` in reverse order.
fn names(path: &Path) -> impl Iterator<Item = OsString> {
    let named = |part: &Component<'_>| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().rev().filter(named).map(|part| part.as_os_str().to_owned())
}

/// Where a walk has ended. For the root the name is `.`.
pub(super) struct End {
    pub(super) parent: OwnedFd,
    pub(super) name: OsString,
    /// Each directory above `parent`, and the name that was taken from it.
    above: Vec<(OwnedFd, OsString)>,
}

impl End {
    /// The absolute path from the root.
    pub(super) fn path(&self) -> PathBuf {
        let names = self.above.iter().map(|(_, name)| name).chain([&self.name]);
        let names = names.map(OsString::as_os_str).filter(|name| *name != ".");
        [OsStr::new("/")].into_iter().chain(names).collect()
    }
}

/// Returns the last component of `path` and its parent directory. For the root the name is `.`.
pub(super) fn beneath(
    root: OwnedFd,
    path: &Path,
    how: Resolve,
    created: &mut CreatedPaths,
) -> Result<(OwnedFd, OsString)> {
    to_end(root, path, how, created).map(|end| (end.parent, end.name))
}

pub(super) fn to_end(
    root: OwnedFd,
    path: &Path,
    how: Resolve,
    created: &mut CreatedPaths,
) -> Result<End> {
    if bytes::of(path).len() >= bytes::LONGEST_PATH {
        return Err(Error::os(Errno::NAMETOOLONG));
    }
    let (mut here, mut above) = (root, Vec::<(OwnedFd, OsString)>::new());
    let (mut remaining, mut links) = (Vec::from_iter(names(path)), 0);
    while let Some(name) = remaining.pop() {
        if name == ".." {
            here = above.pop().map_or(here, |(parent, _)| parent);
            continue;
        }
        if remaining.is_empty() && !how.follow_last {
            return Ok(End { parent: here, name, above });
        }
        if let Some(link) = read_link(here.as_fd(), &name)? {
            links += 1;
            if links > MAX_SYMLINKS {
                return Err(Error::os(Errno::LOOP));
            }
            if link.is_absolute() {
                here = above.drain(..).next().map_or(here, |(root, _)| root);
            }
            remaining.extend(names(&link));
            continue;
        }
        if remaining.is_empty() {
            return Ok(End { parent: here, name, above });
        }
        let open = || fd::open_at(&here, &name, DIRECTORY | OFlags::NOFOLLOW);
        let next = match open() {
            Err(Errno::NOENT) if how.create_parents => {
                created.create(&here, &name, true)?;
                open()
            }
            opened => opened,
        };
        above.push((std::mem::replace(&mut here, next.map_err(Error::os)?), name));
    }
    let (parent, name) = above.pop().unwrap_or((here, ".".into()));
    Ok(End { parent, name, above })
}
