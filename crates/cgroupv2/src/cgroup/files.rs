//! Opening, reading and writing interface files.

use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::{fs, io};

use rustix::buffer::spare_capacity;
use rustix::fs::{Access, AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, retry_on_intr};

use super::{Cgroup, child_name};
use crate::Result;
use crate::explain::Attempt;

pub(crate) fn errno_of(error: &io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::INVAL)
}

/// The id of the mount that `fd` is on, as in `mountinfo`.
pub(crate) fn mount_id(fd: BorrowedFd<'_>) -> Option<u64> {
    let info = fs::read_to_string(format!("/proc/thread-self/fdinfo/{}", fd.as_raw_fd())).ok()?;
    info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok())
}

/// Reads from the start of the file to its end, in place of what `text` held.
pub(crate) fn read_whole(fd: impl AsFd, text: &mut Vec<u8>) -> Result<(), Errno> {
    text.clear();
    loop {
        text.reserve(4096);
        let offset = text.len() as u64;
        if retry_on_intr(|| rustix::io::pread(&fd, spare_capacity(text), offset))? == 0 {
            return Ok(());
        }
    }
}

impl Cgroup {
    /// Opens one name in the directory. It never creates, follows a link or crosses a mount.
    pub(crate) fn open_at(&self, name: impl AsRef<OsStr>, flags: OFlags) -> Result<OwnedFd, Errno> {
        let (name, flags) = (name.as_ref(), flags | OFlags::CLOEXEC | OFlags::NOFOLLOW);
        if !self.is_classic() {
            match rustix::fs::openat2(self, name, flags, Mode::empty(), ResolveFlags::NO_XDEV) {
                Err(Errno::NOSYS | Errno::PERM) => {}
                result => return result,
            }
        }
        let fd = rustix::fs::openat(self, name, flags, Mode::empty())?;
        match mount_id(self.as_fd()).zip(mount_id(fd.as_fd())) {
            Some((ours, its)) if ours == its => Ok(fd),
            Some(_) => Err(Errno::XDEV),
            None => Err(Errno::NOSYS),
        }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        rustix::fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    pub(crate) fn may_write(&self, name: &str) -> Result<(), Errno> {
        match rustix::fs::accessat(self, name, Access::WRITE_OK, AtFlags::EACCESS) {
            // Before `faccessat2` there is no asking on behalf of the effective user.
            Err(Errno::NOSYS | Errno::PERM) => {
                rustix::fs::accessat(self, name, Access::WRITE_OK, AtFlags::empty())
            }
            result => result,
        }
    }

    pub(crate) fn try_read(&self, file: &str) -> Result<String, Errno> {
        let mut text = Vec::new();
        read_whole(self.open_at(file, OFlags::RDONLY)?, &mut text)?;
        Ok(String::from_utf8_lossy(text.trim_ascii_end()).into_owned())
    }

    /// One command, in one write. The newline lets an empty value reach the kernel.
    pub(crate) fn try_write(&self, file: &str, value: &str) -> Result<(), Errno> {
        let fd = self.open_at(file, OFlags::WRONLY)?;
        let line = format!("{value}\n");
        retry_on_intr(|| rustix::io::write(&fd, line.as_bytes())).map(drop)
    }

    /// The text of any interface file, less its last newline.
    pub fn read(&self, file: &str) -> Result<String> {
        child_name(file.as_ref())?;
        self.try_read(file).map_err(|errno| self.failure(Attempt::Read(file), errno))
    }

    pub(crate) fn write(&self, file: &str, value: &str) -> Result<()> {
        self.try_write(file, value)
            .map_err(|errno| self.failure(Attempt::Write(file, value), errno))
    }
}
