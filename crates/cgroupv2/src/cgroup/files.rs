//! Opening, reading and writing interface files.

use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::{fs, io};

use rustix::buffer::spare_capacity;
use rustix::fs::{Access, AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, retry_on_intr};

use super::{Cgroup, child_name};
use crate::explain::Attempt;
use crate::{Error, Result};

pub(crate) fn errno_of(error: &io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::INVAL)
}

/// The id of the mount that `fd` is on, as in `mountinfo`. It fails with `ENOSYS` without `/proc`.
pub(crate) fn mount_id(fd: BorrowedFd<'_>) -> Result<u64, Errno> {
    let info = match fs::read_to_string(format!("/proc/thread-self/fdinfo/{}", fd.as_raw_fd())) {
        Ok(info) => info,
        Err(error) if errno_of(&error) == Errno::NOENT => return Err(Errno::NOSYS),
        Err(error) => return Err(errno_of(&error)),
    };
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
    id.ok_or(Errno::NOSYS)
}

/// The text of a file in `/proc` or `/sys`, or `None` if it is missing or hidden from the caller.
pub(crate) fn read_kernel_file(path: &str) -> Result<Option<String>> {
    match fs::read(path).map_err(|error| errno_of(&error)) {
        Ok(text) => Ok(Some(String::from_utf8_lossy(&text).into_owned())),
        Err(Errno::NOENT | Errno::ACCESS | Errno::PERM) => Ok(None),
        Err(errno) => Err(Error::os("read", path.as_ref(), errno)),
    }
}

/// Writes one command in one `write(2)`. The newline lets an empty value reach the kernel.
pub(crate) fn write_line(fd: impl AsFd, value: &str) -> Result<(), Errno> {
    let line = format!("{value}\n");
    retry_on_intr(|| rustix::io::write(&fd, line.as_bytes())).map(drop)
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
            let resolve = ResolveFlags::NO_XDEV;
            match retry_on_intr(|| rustix::fs::openat2(self, name, flags, Mode::empty(), resolve)) {
                Err(Errno::NOSYS | Errno::PERM) => {}
                result => return result,
            }
        }
        let fd = retry_on_intr(|| rustix::fs::openat(self, name, flags, Mode::empty()))?;
        if mount_id(self.as_fd())? == mount_id(fd.as_fd())? { Ok(fd) } else { Err(Errno::XDEV) }
    }

    /// Whether the directory has an entry `name`. Only `ENOENT` means that it has none.
    pub(crate) fn has(&self, name: &str) -> Result<bool> {
        match rustix::fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(_) => Ok(true),
            Err(Errno::NOENT) => Ok(false),
            Err(errno) => Err(Error::os(format!("look for {name} in"), self.path(), errno)),
        }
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

    /// The text of an interface file, or `None` if the cgroup does not have that file.
    pub(crate) fn read_if_present(&self, file: &str) -> Result<Option<String>> {
        match self.try_read(file) {
            Ok(text) => Ok(Some(text)),
            // A child cgroup can have the name of a file whose controller is off.
            Err(Errno::NOENT | Errno::ISDIR) => Ok(None),
            Err(errno) => Err(self.failure(Attempt::Read(file), errno)),
        }
    }

    pub(crate) fn try_write(&self, file: &str, value: &str) -> Result<(), Errno> {
        write_line(self.open_at(file, OFlags::WRONLY)?, value)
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
