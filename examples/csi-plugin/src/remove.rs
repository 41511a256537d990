//! Removing a directory tree that a workload created.
//!
//! `std::fs::remove_dir_all` needs a stack frame and a descriptor for each level, and enters mounts.

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use csinode::text::printable;
use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, fstat, openat, unlinkat};
use rustix::io::Errno;

/// A directory on the way down from the top.
struct Level {
    inode: (u64, u64),
    /// Its subdirectories that are not empty yet. The last is the one being emptied.
    pending: Vec<CString>,
}

fn open(parent: impl AsFd, name: &CStr) -> io::Result<(OwnedFd, (u64, u64))> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let directory = openat(parent, name, flags, Mode::empty())?;
    let stat = fstat(&directory)?;
    Ok((directory, (stat.st_dev, stat.st_ino)))
}

/// Removes one entry. Returns `false` for a directory that is not empty. A mount point is an error,
/// so no mount is ever entered.
fn remove(parent: impl AsFd, name: &CStr) -> io::Result<bool> {
    let removed = match unlinkat(&parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => unlinkat(&parent, name, AtFlags::REMOVEDIR),
        other => other,
    };
    match removed {
        Ok(()) | Err(Errno::NOENT) => Ok(true),
        Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(false),
        Err(errno) => {
            let name = printable(OsStr::from_bytes(name.to_bytes()));
            let hint = if errno == Errno::BUSY { ", which is a mount point" } else { "" };
            Err(io::Error::new(errno.kind(), format!("the entry {name}{hint}: {errno}")))
        }
    }
}

/// Removes a directory's files and empty subdirectories, and returns the names of the rest.
fn clear(directory: &OwnedFd) -> io::Result<Vec<CString>> {
    let mut pending = Vec::new();
    for entry in Dir::read_from(directory)? {
        let name = entry?.file_name().to_owned();
        if !matches!(name.to_bytes(), b"." | b"..") && !remove(directory, &name)? {
            pending.push(name);
        }
    }
    Ok(pending)
}

/// Removes `path` and everything in it, if it exists. No symlink is followed.
pub fn remove_all(path: &Path) -> io::Result<()> {
    let top = CString::new(path.as_os_str().as_bytes())?;
    if remove(CWD, &top)? {
        return Ok(());
    }
    let (mut directory, inode) = open(CWD, &top)?;
    let mut levels = vec![Level { inode, pending: clear(&directory)? }];
    while let Some(level) = levels.last() {
        if let Some(name) = level.pending.last() {
            let inode;
            (directory, inode) = open(&directory, name)?;
            levels.push(Level { inode, pending: clear(&directory)? });
            continue;
        }
        levels.pop();
        let Some(above) = levels.last_mut() else { break };
        let inode;
        (directory, inode) = open(&directory, c"..")?;
        if inode != above.inode {
            return Err(io::Error::other("a directory was moved while it was being deleted"));
        }
        if let Some(name) = above.pending.pop() {
            unlinkat(&directory, name, AtFlags::REMOVEDIR)?;
        }
    }
    Ok(unlinkat(CWD, top, AtFlags::REMOVEDIR)?)
}
