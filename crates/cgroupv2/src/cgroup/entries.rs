//! Listing a directory, whose names a workload can make nearly as long as `PATH_MAX`.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{FileType, Mode, RawDir};
use rustix::io::{Errno, retry_on_intr};

use super::{DIRECTORY, PATH_MAX};

/// Calls `visit` with the name, the type and the inode number of each entry but `.` and `..`.
/// A directory that has been removed has none.
pub(crate) fn each_entry(
    directory: impl AsFd,
    mut visit: impl FnMut(&OsStr, FileType, u64),
) -> Result<(), Errno> {
    // A descriptor of its own has a position of its own.
    let fd = retry_on_intr(|| rustix::fs::openat(&directory, ".", DIRECTORY, Mode::empty()))?;
    // `getdents64(2)` fails with `EINVAL` if the next entry does not fit.
    let mut buffer = [MaybeUninit::uninit(); 2 * PATH_MAX];
    let mut entries = RawDir::new(fd, &mut buffer);
    loop {
        match entries.next() {
            Some(Ok(entry)) => match entry.file_name().to_bytes() {
                b"." | b".." => {}
                name => visit(OsStr::from_bytes(name), entry.file_type(), entry.ino()),
            },
            None | Some(Err(Errno::NOENT)) => return Ok(()),
            Some(Err(Errno::INTR)) => {}
            Some(Err(errno)) => return Err(errno),
        }
    }
}
