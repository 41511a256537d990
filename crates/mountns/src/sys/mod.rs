//! The system calls that rustix lacks, and the crate's only unsafe code.
#![allow(unsafe_code)]

mod child;
mod probe;
mod process;

use std::ffi::CStr;
use std::mem::{offset_of, size_of};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, ptr};

use libc::c_long;
use linux_raw_sys::general as raw;
use rustix::io::Errno;
use rustix::thread::UnshareFlags;

pub(crate) use self::child::Child;
pub(crate) use self::probe::{Probe, Probed};
pub(crate) use self::process::{Exec, Process};
use crate::{FlagChange, Propagation};

fn last_errno() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}

fn checked(result: c_long) -> Result<c_long, Errno> {
    if result < 0 { Err(last_errno()) } else { Ok(result) }
}

/// The calls of the descriptor API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Call {
    OpenTree = raw::__NR_open_tree,
    MoveMount = raw::__NR_move_mount,
    MountSetattr = raw::__NR_mount_setattr,
    Fsopen = raw::__NR_fsopen,
    Fsconfig = raw::__NR_fsconfig,
    Fsmount = raw::__NR_fsmount,
}

impl Call {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::OpenTree => "open_tree",
            Self::MoveMount => "move_mount",
            Self::MountSetattr => "mount_setattr",
            Self::Fsopen => "fsopen",
            Self::Fsconfig => "fsconfig",
            Self::Fsmount => "fsmount",
        }
    }

    /// Whether a caller that may mount is kept from making this call. The kernel answers
    /// nonsense with EINVAL or EBADF, and a filter answers it as it answers anything.
    pub(crate) fn is_refused(self) -> bool {
        let bad: c_long = -1;
        // SAFETY: every flag word is invalid, so the call fails before it reads a pointer.
        let result = unsafe { libc::syscall(self as c_long, bad, bad, bad, bad, bad) };
        matches!(checked(result), Err(Errno::NOSYS | Errno::PERM))
    }
}

/// Whether this thread may change its mount namespace.
pub(crate) fn may_mount() -> bool {
    use rustix::mount::MountPropagationFlags as Type;
    // Two types at once are invalid, which the kernel notices after it has checked the privilege.
    rustix::mount::mount_change(c"/", Type::SHARED | Type::PRIVATE) != Err(Errno::PERM)
}

/// Gives this thread a root and a working directory of its own.
pub(crate) fn unshare_fs() -> Result<(), Errno> {
    // SAFETY: only unsharing the descriptor table can invalidate descriptors.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }
}

/// One call of mount_setattr(2).
#[derive(Clone, Copy, Default)]
pub(crate) struct Setattr<'a> {
    pub(crate) flags: FlagChange,
    pub(crate) propagation: Option<Propagation>,
    pub(crate) id_map: Option<BorrowedFd<'a>>,
    pub(crate) recursive: bool,
}

impl Setattr<'_> {
    pub(crate) fn apply(self, mount: BorrowedFd<'_>) -> Result<(), Errno> {
        let (set, clear) = self.flags.attribute_bits();
        let attr = raw::mount_attr {
            attr_set: (set | self.id_map.map_or(0, |_| raw::MOUNT_ATTR_IDMAP)).into(),
            attr_clr: clear.into(),
            propagation: self.propagation.map_or(0, |to| to.mount_flags().bits().into()),
            userns_fd: self.id_map.map_or(0, |fd| fd.as_raw_fd() as u64),
        };
        let flags = raw::AT_EMPTY_PATH | if self.recursive { raw::AT_RECURSIVE } else { 0 };
        // SAFETY: the path is a C string, and `attr` lives through the call and has the size given.
        let result = unsafe {
            let (number, size) = (Call::MountSetattr as c_long, size_of::<raw::mount_attr>());
            libc::syscall(number, mount.as_raw_fd(), c"".as_ptr(), flags, &raw const attr, size)
        };
        checked(result).map(drop)
    }
}

/// The unique ids of the mounts that this thread can see, in order.
pub(crate) fn list_mounts() -> Result<Vec<u64>, Errno> {
    const BATCH: usize = 4096;
    let mut ids = Vec::new();
    loop {
        let request = raw::mnt_id_req {
            size: raw::MNT_ID_REQ_SIZE_VER0,
            spare: 0,
            mnt_id: raw::LSMT_ROOT as u64,
            param: ids.last().copied().unwrap_or(0),
            mnt_ns_id: 0,
        };
        let known = ids.len();
        ids.resize(known + BATCH, 0);
        // SAFETY: the kernel reads `request`, and writes at most `BATCH` ids.
        let count = checked(unsafe {
            let out = ids[known..].as_mut_ptr();
            libc::syscall(raw::__NR_listmount as c_long, &raw const request, out, BATCH, 0)
        })? as usize;
        ids.truncate(known + count);
        if count < BATCH {
            return Ok(ids);
        }
    }
}

/// The answer of statmount(2).
pub(crate) struct Statmount {
    pub(crate) fixed: raw::statmount,
    buffer: Vec<u8>,
}

impl Statmount {
    pub(crate) fn of(unique_id: u64, mask: u32) -> Result<Self, Errno> {
        const HEAD: usize = size_of::<raw::statmount>();
        let request = raw::mnt_id_req {
            size: raw::MNT_ID_REQ_SIZE_VER0,
            spare: 0,
            mnt_id: unique_id,
            param: mask.into(),
            mnt_ns_id: 0,
        };
        let mut buffer = vec![0u8; HEAD + 512];
        loop {
            // SAFETY: the kernel reads `request` and writes at most the buffer's length.
            let result = unsafe {
                let (out, size) = (buffer.as_mut_ptr(), buffer.len());
                libc::syscall(raw::__NR_statmount as c_long, &raw const request, out, size, 0)
            };
            match checked(result) {
                Err(Errno::OVERFLOW) if buffer.len() < 1 << 24 => {
                    buffer.resize(buffer.len() * 8, 0)
                }
                Err(errno) => return Err(errno),
                Ok(_) => break,
            }
        }
        // SAFETY: the buffer is longer than the struct, which holds only integers.
        let fixed = unsafe { ptr::read_unaligned(buffer.as_ptr().cast()) };
        Ok(Self { fixed, buffer })
    }

    pub(crate) fn has(&self, mask: u32) -> bool {
        self.fixed.mask & u64::from(mask) == u64::from(mask)
    }

    /// The string at `offset`, if the kernel filled in `field`.
    pub(crate) fn string(&self, field: u32, offset: u32) -> Option<&[u8]> {
        let rest = self.buffer.get(offset_of!(raw::statmount, str_) + offset as usize..)?;
        self.has(field).then(|| CStr::from_bytes_until_nul(rest).ok().map(CStr::to_bytes))?
    }
}
