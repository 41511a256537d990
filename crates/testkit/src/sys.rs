//! The harness's unsafe calls.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::net::{AddressFamily, SocketType};
use rustix::thread::UnshareFlags;

pub(crate) fn unshare(flags: UnshareFlags) -> io::Result<()> {
    assert!(!flags.contains(UnshareFlags::FILES));
    // SAFETY: only unsharing the descriptor table can invalidate descriptors.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

pub(crate) fn unshare_before_exec(command: &mut Command, flags: UnshareFlags) {
    // SAFETY: the hook makes one system call and does not allocate.
    unsafe { command.pre_exec(move || unshare(flags)) };
}

pub(crate) fn bring_loopback_up() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// For a call that checks its flags first, as all of the newer mount calls do.
pub(crate) fn has_syscall(number: u32) -> bool {
    let bad: libc::c_long = -1;
    // SAFETY: no flag word and no pointer is valid, so the call does nothing.
    unsafe { libc::syscall(number as libc::c_long, bad, bad, bad, bad, bad) };
    io::Error::last_os_error().raw_os_error() != Some(libc::ENOSYS)
}
