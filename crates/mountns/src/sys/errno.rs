//! Converting the errors of libc and nix to the errno type that the rest of the crate uses.

use libc::c_long;
use rustix::io::Errno;

pub(super) fn from_nix(errno: nix::Error) -> Errno {
    Errno::from_raw_os_error(errno as i32)
}

pub(super) fn last_errno() -> Errno {
    Errno::from_raw_os_error(nix::Error::last_raw())
}

/// Reads errno if `result`, the return value of a libc function, is negative.
pub(super) fn checked(result: c_long) -> Result<c_long, Errno> {
    if result < 0 { Err(last_errno()) } else { Ok(result) }
}
