//! Paths of cgroups, which a workload can make longer than the kernel takes or gives.

use std::ffi::OsString;
use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use rustix::io::Errno;

use super::{DIRECTORY, each_entry, errno_of};

/// The size of the kernel's buffer for a path, which includes the final NUL.
pub(crate) const PATH_MAX: usize = libc::PATH_MAX as usize;

/// The longest start of `path` that a system call takes, and the names that follow it.
pub(super) fn split_at_path_max(path: &Path) -> (&Path, PathBuf) {
    let fits = |head: &&Path| (1..PATH_MAX).contains(&head.as_os_str().len());
    let head = path.ancestors().find(fits).unwrap_or(path);
    (head, path.components().skip(head.components().count()).collect())
}

/// The link in `/proc` that leads to what `fd` refers to.
pub(crate) fn link_to(fd: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/thread-self/fd/{}", fd.as_raw_fd()).into()
}

/// The path of `directory`. Where the kernel finds it too long, its end is put together from the
/// entries of the ancestors.
pub(super) fn path_of(directory: BorrowedFd<'_>) -> Result<PathBuf, Errno> {
    let mut names = Vec::new();
    let mut ancestor: Option<OwnedFd> = None;
    loop {
        let here = ancestor.as_ref().map_or(directory, AsFd::as_fd);
        match fs::read_link(link_to(here)).map_err(|error| errno_of(&error)) {
            Ok(mut path) => {
                path.extend(names.iter().rev());
                return Ok(path);
            }
            Err(Errno::NAMETOOLONG) => {}
            Err(errno) => return Err(errno),
        }
        let parent = rustix::fs::openat(here, "..", DIRECTORY, Mode::empty())?;
        names.push(name_in(&parent, rustix::fs::fstat(here)?.st_ino)?);
        ancestor = Some(parent);
    }
}

fn name_in(parent: &OwnedFd, inode: u64) -> Result<OsString, Errno> {
    let mut found = None;
    each_entry(parent, |name, _, its_inode| {
        if its_inode == inode {
            found = Some(name.to_owned());
        }
    })?;
    found.ok_or(Errno::NAMETOOLONG)
}
