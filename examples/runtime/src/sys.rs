//! The system calls that rustix does not offer here, and the program's only unsafe code.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::{MaybeUninit, zeroed};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use cgroupv2::Cgroup;
use nix::sys::signal::SigSet;
use rustix::net::{self, AddressFamily, SocketType};
use rustix::process::{Pid, Signal};

fn checked<T: From<i8> + PartialEq>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Like fork(2), into new namespaces and a cgroup. The child gets `None`.
pub fn fork(namespaces: i32, cgroup: Option<&Cgroup>) -> Result<Option<Pid>> {
    let pid = match cgroup {
        // SAFETY: the program starts no thread before it forks.
        Some(cgroup) => unsafe { cgroup.fork(namespaces) }?.map_or(0, |child| child.id() as i32),
        None => {
            let flags = (namespaces | libc::SIGCHLD) as libc::c_ulong;
            // SAFETY: as above. With no new stack, the child goes on with a copy of this one.
            let pid = checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0_usize, 0, 0, 0) });
            pid.context("cannot create the namespaces")? as i32
        }
    };
    Ok(Pid::from_raw(pid))
}

pub fn unshare(namespaces: i32) -> io::Result<()> {
    // SAFETY: it takes no pointer, and the flags leave the descriptors alone.
    checked(unsafe { libc::unshare(namespaces) }).map(drop)
}

pub fn join_namespace(file: BorrowedFd<'_>, flag: i32) -> io::Result<()> {
    // SAFETY: it takes no pointer.
    checked(unsafe { libc::setns(file.as_raw_fd(), flag) }).map(drop)
}

/// If the caller had SIGCHLD ignored, the container's exit status would be lost.
pub fn restore_sigchld() {
    // SAFETY: the default action runs no code.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// Waits for a blocked signal. A real-time signal gives `None`.
pub fn next_signal() -> io::Result<Option<Signal>> {
    let mut number = 0;
    // SAFETY: it reads the set and writes the number.
    match unsafe { libc::sigwait(SigSet::all().as_ref(), &mut number) } {
        0 => Ok(Signal::from_named_raw(number)),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

pub fn set_names(host: Option<&str>, domain: Option<&str>) -> io::Result<()> {
    for (call, name) in [(libc::SYS_sethostname, host), (libc::SYS_setdomainname, domain)] {
        if let Some(name) = name.filter(|name| !name.is_empty()) {
            // SAFETY: both calls read that many bytes.
            checked(unsafe { libc::syscall(call, name.as_ptr(), name.len()) })?;
        }
    }
    Ok(())
}

pub fn bring_loopback_up() -> io::Result<()> {
    let socket = net::socket(AddressFamily::UNIX, SocketType::DGRAM, None)?;
    // SAFETY: all zeroes is a valid `ifreq`, and SIOCSIFFLAGS reads one.
    unsafe {
        let mut request: libc::ifreq = zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)).map(drop)
    }
}

/// Closes every descriptor but the standard streams and `kept`. The caller must exec or exit
/// without using or dropping the others.
pub fn close_all_but(mut kept: [RawFd; 2]) -> io::Result<()> {
    kept.sort();
    let [low, high] = kept.map(|fd| fd as u32);
    for (first, last) in [(3, low - 1), (low + 1, high - 1), (high + 1, u32::MAX)] {
        if first <= last {
            // SAFETY: see above.
            checked(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) })?;
        }
    }
    Ok(())
}

pub fn replace_stream(stream: RawFd, with: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: nothing owns a standard stream, and it stays open.
    checked(unsafe { libc::dup2(with.as_raw_fd(), stream) }).map(drop)
}

/// Returns the master of a new pseudoterminal, and the terminal, which is not opened by its name.
pub fn open_terminal() -> io::Result<(File, OwnedFd)> {
    let flags = libc::O_NOCTTY | libc::O_NOFOLLOW;
    let master =
        File::options().read(true).write(true).custom_flags(flags).open("/dev/pts/ptmx")?;
    let (fd, flags) = (master.as_raw_fd(), libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC);
    // SAFETY: TIOCSPTLCK reads an int, and TIOCGPTPEER returns a new descriptor.
    unsafe {
        checked(libc::ioctl(fd, libc::TIOCSPTLCK, &0_i32))?;
        Ok((master, OwnedFd::from_raw_fd(checked(libc::ioctl(fd, libc::TIOCGPTPEER, flags))?)))
    }
}

/// Does nothing unless the standard input is a terminal.
pub fn copy_window_size(master: BorrowedFd<'_>) {
    // SAFETY: the first ioctl writes a `winsize`, and the second reads it.
    unsafe {
        let mut size: libc::winsize = zeroed();
        if libc::ioctl(0, libc::TIOCGWINSZ, &mut size) == 0 {
            libc::ioctl(master.as_raw_fd(), libc::TIOCSWINSZ, &size);
        }
    }
}

/// Keeps the standard input in raw mode until it is dropped.
pub struct RawMode(libc::termios);

impl RawMode {
    /// Returns `None` unless the standard input is a terminal.
    pub fn enter() -> Option<Self> {
        // SAFETY: all zeroes is a valid `termios`, and each call reads or writes one.
        unsafe {
            let mut before = zeroed();
            checked(libc::tcgetattr(0, &mut before)).ok()?;
            let mut raw = before;
            libc::cfmakeraw(&mut raw);
            libc::tcsetattr(0, libc::TCSANOW, &raw);
            Some(Self(before))
        }
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // SAFETY: it reads one `termios`.
        unsafe { libc::tcsetattr(0, libc::TCSANOW, &self.0) };
    }
}

pub fn send_fd(socket: &UnixStream, fd: BorrowedFd<'_>) -> io::Result<()> {
    let (mut space, fds) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [fd]);
    let mut control = net::SendAncillaryBuffer::new(&mut space);
    control.push(net::SendAncillaryMessage::ScmRights(&fds));
    net::sendmsg(socket, &[IoSlice::new(b"/dev/ptmx")], &mut control, net::SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Returns `None` if the other end was closed without sending one.
pub fn receive_fd(socket: &UnixStream) -> io::Result<Option<OwnedFd>> {
    let (mut space, mut name) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [0; 16]);
    let mut control = net::RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(socket, &mut [IoSliceMut::new(&mut name)], &mut control, net::RecvFlags::empty())?;
    Ok(control.drain().find_map(|message| match message {
        net::RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    }))
}
