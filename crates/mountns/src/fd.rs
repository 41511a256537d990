//! Opening files and reading symlinks relative to a directory descriptor.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::path::Arg;

/// Calls openat(2) with `O_CLOEXEC`.
pub(crate) fn open_at(dir: impl AsFd, path: impl Arg, flags: OFlags) -> Result<OwnedFd, Errno> {
    rustix::fs::openat(dir, path, flags | OFlags::CLOEXEC, Mode::empty())
}

/// Like [`open_at`], relative to the working directory.
pub(crate) fn open(path: impl Arg, flags: OFlags) -> Result<OwnedFd, Errno> {
    open_at(CWD, path, flags)
}

pub(crate) fn read_link_at(dir: impl AsFd, path: impl Arg) -> Result<PathBuf, Errno> {
    Ok(OsString::from_vec(rustix::fs::readlinkat(dir, path, Vec::new())?.into_bytes()).into())
}
