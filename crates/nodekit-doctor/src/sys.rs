//! The system calls that rustix does not wrap, and the crate's only unsafe code.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use linux_raw_sys::loop_device::{LOOP_GET_STATUS64, loop_info64};
use rustix::ioctl::{Getter, Opcode, ioctl};

pub(crate) fn loop_status(device: BorrowedFd<'_>) -> rustix::io::Result<loop_info64> {
    // SAFETY: LOOP_GET_STATUS64 fills one `loop_info64`.
    unsafe { ioctl(device, Getter::<{ LOOP_GET_STATUS64 as Opcode }, loop_info64>::new()) }
}

/// Returns the process that listens at the other end of a socket, or `None` if it is outside the
/// caller's PID namespace. rustix's type for the answer cannot hold that case.
pub(crate) fn peer_pid(socket: BorrowedFd<'_>) -> io::Result<Option<u32>> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    let (socket, value) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: SO_PEERCRED writes at most `length` bytes to `value`, which points to that many.
    match unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut length)
    } {
        0 => Ok(u32::try_from(peer.pid).ok().filter(|pid| *pid != 0)),
        _ => Err(io::Error::last_os_error()),
    }
}
