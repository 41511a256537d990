//! mount_setattr(2), and finding out which mount calls this thread may make.

use std::os::fd::{AsRawFd, BorrowedFd};

use libc::c_long;
use linux_raw_sys::general as raw;
use rustix::io::Errno;

use super::errno::checked;
use crate::{FlagChange, Propagation};

/// The system calls of the new mount API.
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

    /// Whether the call is missing or blocked by seccomp, for a caller that may mount.
    ///
    /// It passes invalid arguments. The kernel rejects those with EINVAL or EBADF, while a filter
    /// returns the same errno whatever the arguments are.
    pub(crate) fn is_blocked(self) -> bool {
        let bad: c_long = -1;
        // SAFETY: every flags argument is invalid, so the call fails before it reads a pointer.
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

/// The arguments of one call of mount_setattr(2).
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
