//! Reading and writing files, and listing and naming directories.
//!
//! A workload can give a cgroup a name of nearly `PATH_MAX` bytes, and a path of any length.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::buffer::spare_capacity;
use rustix::fs::{FileType, Mode, OFlags, RawDir, RawDirEntry};
use rustix::io::{Errno, retry_on_intr};

use super::errno_of;
use crate::{Error, Result};

/// The size of the kernel's buffer for a path, which includes the final NUL.
pub(crate) const PATH_MAX: usize = libc::PATH_MAX as usize;

/// The flags with which a directory is opened.
pub(crate) const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Reads a file in `/proc` or `/sys`. Returns `None` if that fails with one of the errnos `absent`.
pub(crate) fn read_optional(path: &str, absent: &[Errno]) -> Result<Option<String>> {
    match fs::read(path).map_err(|error| errno_of(&error)) {
        Ok(text) => Ok(Some(String::from_utf8_lossy(&text).into_owned())),
        Err(errno) if absent.contains(&errno) => Ok(None),
        Err(errno) => Err(Error::os("read", path.as_ref(), errno)),
    }
}

/// The errnos for a file that does not exist or that the caller may not read.
pub(crate) const MISSING_OR_HIDDEN: &[Errno] = &[Errno::NOENT, Errno::ACCESS, Errno::PERM];

/// Reads an open file from its start to its end.
pub(crate) fn read_all(fd: impl AsFd) -> Result<Vec<u8>, Errno> {
    let mut text = Vec::new();
    loop {
        text.reserve(4096);
        let offset = text.len() as u64;
        if retry_on_intr(|| rustix::io::pread(&fd, spare_capacity(&mut text), offset))? == 0 {
            return Ok(text);
        }
    }
}

/// Writes `value` in one `write(2)`. The added newline lets an empty value reach the kernel.
pub(crate) fn write_line(fd: impl AsFd, value: &str) -> Result<(), Errno> {
    let line = format!("{value}\n");
    retry_on_intr(|| rustix::io::write(&fd, line.as_bytes())).map(drop)
}

/// Returns the id of the mount that `fd` is on, as in mountinfo. Without `/proc` it fails with
/// `ENOSYS`.
pub(crate) fn mount_id(fd: BorrowedFd<'_>) -> Result<u64, Errno> {
    let info = match fs::read_to_string(format!("/proc/thread-self/fdinfo/{}", fd.as_raw_fd())) {
        Ok(info) => info,
        Err(error) if errno_of(&error) == Errno::NOENT => return Err(Errno::NOSYS),
        Err(error) => return Err(errno_of(&error)),
    };
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
    id.ok_or(Errno::NOSYS)
}

/// Returns the names of the entries that `keep` accepts, never `.` or `..`. A directory that has
/// been removed has no entries.
pub(crate) fn list(
    directory: impl AsFd,
    keep: impl Fn(&RawDirEntry<'_>) -> bool,
) -> Result<Vec<OsString>, Errno> {
    // The directory is opened again so that the listing has its own file offset.
    let fd = retry_on_intr(|| rustix::fs::openat(&directory, ".", DIRECTORY, Mode::empty()))?;
    // `getdents64(2)` fails with `EINVAL` if the next entry does not fit.
    let mut buffer = [MaybeUninit::uninit(); 2 * PATH_MAX];
    let (mut entries, mut names) = (RawDir::new(fd, &mut buffer), Vec::new());
    loop {
        match entries.next() {
            Some(Ok(entry)) => match entry.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.extend(keep(&entry).then(|| OsStr::from_bytes(name).to_owned())),
            },
            None | Some(Err(Errno::NOENT)) => return Ok(names),
            Some(Err(Errno::INTR)) => {}
            Some(Err(errno)) => return Err(errno),
        }
    }
}

/// Returns the names of the regular files in `directory`.
pub(crate) fn list_files(directory: impl AsFd) -> Result<Vec<OsString>, Errno> {
    list(directory, |entry| entry.file_type() == FileType::RegularFile)
}

/// Splits `path` into the longest prefix that a system call accepts, and the rest.
pub(crate) fn split_at_path_max(path: &Path) -> (&Path, PathBuf) {
    let fits = |head: &&Path| (1..PATH_MAX).contains(&head.as_os_str().len());
    let head = path.ancestors().find(fits).unwrap_or(path);
    (head, path.components().skip(head.components().count()).collect())
}

/// Returns the magic link in `/proc` for `fd`.
pub(crate) fn magic_link(fd: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/thread-self/fd/{}", fd.as_raw_fd()).into()
}

/// Returns the path of `directory`. If it is too long for `readlink(2)`, its last components are
/// found by listing the ancestors.
pub(crate) fn path_of(directory: BorrowedFd<'_>) -> Result<PathBuf, Errno> {
    let mut names = Vec::new();
    let mut ancestor: Option<OwnedFd> = None;
    loop {
        let here = ancestor.as_ref().map_or(directory, AsFd::as_fd);
        match fs::read_link(magic_link(here)).map_err(|error| errno_of(&error)) {
            Ok(mut path) => {
                path.extend(names.iter().rev());
                return Ok(path);
            }
            Err(Errno::NAMETOOLONG) => {}
            Err(errno) => return Err(errno),
        }
        let parent = rustix::fs::openat(here, "..", DIRECTORY, Mode::empty())?;
        let inode = rustix::fs::fstat(here)?.st_ino;
        names.push(list(&parent, |entry| entry.ino() == inode)?.pop().ok_or(Errno::NAMETOOLONG)?);
        ancestor = Some(parent);
    }
}
