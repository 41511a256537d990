//! The ioctls of namespace files, from ioctl_nsfs(2).

use std::ffi::c_ulong;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Errno;
use rustix::ioctl::{Opcode, opcode};

use super::errno::checked;

const NS_GET_NSTYPE: Opcode = opcode::none(0xb7, 3);
const NS_GET_PID_FROM_PIDNS: Opcode = opcode::read::<i32>(0xb7, 6);
const NS_MNT_GET_INFO: Opcode = opcode::read::<NamespaceInfo>(0xb7, 10);

/// `struct mnt_ns_info`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct NamespaceInfo {
    _size: u32,
    pub(crate) mounts: u32,
    /// Unlike the inode number, it is never reused.
    pub(crate) id: u64,
}

impl NamespaceInfo {
    /// Describes the mount namespace of a file that was opened in `/proc/PID/ns`. It requires
    /// Linux 6.12.
    pub(crate) fn of(namespace: BorrowedFd<'_>) -> Result<Self, Errno> {
        let mut info = Self::default();
        // SAFETY: the request has the size of `info` in it, and the kernel writes no more.
        let result =
            unsafe { libc::ioctl(namespace.as_raw_fd(), NS_MNT_GET_INFO as _, &raw mut info) };
        checked(result.into()).map(|_| info)
    }
}

/// Makes a request whose argument and result are numbers. Returns `None` for a file outside nsfs.
fn ask(file: BorrowedFd<'_>, request: Opcode, argument: c_ulong) -> Result<Option<i32>, Errno> {
    if rustix::fs::fstatfs(file)?.f_type != linux_raw_sys::general::NSFS_MAGIC as rustix::fs::FsWord
    {
        return Ok(None);
    }
    // SAFETY: on nsfs, neither request reads or writes memory.
    let answer = unsafe { libc::ioctl(file.as_raw_fd(), request as _, argument) };
    checked(answer.into()).map(|_| Some(answer))
}

pub(crate) fn is_mount_namespace(file: BorrowedFd<'_>) -> Result<bool, Errno> {
    Ok(ask(file, NS_GET_NSTYPE, 0)? == Some(libc::CLONE_NEWNS))
}

/// Whether the kernel says that a PID namespace has no process 1. It can from Linux 6.11.
pub(crate) fn lacks_init(namespace: BorrowedFd<'_>) -> bool {
    ask(namespace, NS_GET_PID_FROM_PIDNS, 1) == Err(Errno::SRCH)
}
