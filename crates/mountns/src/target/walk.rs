//! Resolving a path beneath a root.
//!
//! Each step opens one name without following it, and `..` goes back to a descriptor that is
//! already held, so the kernel never follows a link for us. openat2 is not used: it cannot make
//! missing directories, or say which directory a final symlink leads into.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::CreatedPaths;
use crate::{Error, MountTable, Result, bytes, errno, procfs};

/// The kernel's own limit.
pub(super) const MAX_SYMLINKS: usize = 40;

pub(super) const DIRECTORY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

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

/// Where the symlink `name` in `parent` leads. `None` if it is something else, or nothing.
pub(super) fn read_link(parent: BorrowedFd<'_>, name: &OsStr) -> Result<Option<PathBuf>> {
    match rustix::fs::readlinkat(parent, name, Vec::new()) {
        Ok(link) => Ok(Some(OsString::from_vec(link.into_bytes()).into())),
        Err(Errno::INVAL | Errno::NOENT) => Ok(None),
        // A dead NFS mount answers every question with its error.
        Err(errno) if errno::is_broken(errno) => {
            let path = procfs::path_of(parent)?.join(name);
            MountTable::current()?.mounted_at(path).map(|_| None).ok_or(Error::os(errno))
        }
        Err(errno) => Err(Error::os(errno)),
    }
}

/// The names in `path`, last first.
fn names(path: &Path) -> impl Iterator<Item = OsString> {
    let named = |part: &Component<'_>| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().rev().filter(named).map(|part| part.as_os_str().to_owned())
}

/// Gives the directory that holds the last name, and that name: `.` for the root itself.
pub(super) fn beneath(
    root: OwnedFd,
    path: &Path,
    how: Resolve,
    created: &mut CreatedPaths,
) -> Result<(OwnedFd, OsString)> {
    if bytes::of(path).len() >= bytes::LONGEST_PATH {
        return Err(Error::os(Errno::NAMETOOLONG));
    }
    let (mut here, mut above) = (root, Vec::<(OwnedFd, OsString)>::new());
    let (mut ahead, mut links) = (Vec::from_iter(names(path)), 0);
    while let Some(name) = ahead.pop() {
        if name == ".." {
            here = above.pop().map_or(here, |(parent, _)| parent);
            continue;
        }
        if ahead.is_empty() && !how.follow_last {
            return Ok((here, name));
        }
        if let Some(link) = read_link(here.as_fd(), &name)? {
            links += 1;
            if links > MAX_SYMLINKS {
                return Err(Error::os(Errno::LOOP));
            }
            if link.is_absolute() {
                here = above.drain(..).next().map_or(here, |(root, _)| root);
            }
            ahead.extend(names(&link));
            continue;
        }
        if ahead.is_empty() {
            return Ok((here, name));
        }
        let open = || rustix::fs::openat(&here, &name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty());
        let next = match open() {
            Err(Errno::NOENT) if how.make_parents => {
                created.make(here.as_fd(), &name, true)?;
                open()
            }
            opened => opened,
        };
        above.push((std::mem::replace(&mut here, next.map_err(Error::os)?), name));
    }
    Ok(above.pop().unwrap_or((here, ".".into())))
}
