//! The harness's unsafe calls.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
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

/// Hands these system calls of the calling thread, and of all that it starts, to whoever reads the
/// descriptor. seccompiler has no such action.
pub(crate) fn filter_syscalls(numbers: &[u32]) -> io::Result<OwnedFd> {
    let step = |code: u32, k: u32, jt: usize| libc::sock_filter {
        code: code as u16,
        jt: jt as u8,
        jf: 0,
        k,
    };
    let mut steps = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for (index, number) in numbers.iter().enumerate() {
        steps.push(step(libc::BPF_JMP | libc::BPF_JEQ, *number, numbers.len() - index));
    }
    steps.push(step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    steps.push(step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0));
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (operation, flags) =
        (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the kernel reads `program` and its steps, and returns a new descriptor.
    unsafe {
        match libc::syscall(libc::SYS_seccomp, operation, flags, &raw const program) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd as i32)),
        }
    }
}

pub(crate) fn receive_syscall(listener: BorrowedFd<'_>) -> io::Result<libc::seccomp_notif> {
    // SAFETY: all zeroes is a valid `seccomp_notif`, and the ioctl fills one.
    unsafe {
        let mut request: libc::seccomp_notif = std::mem::zeroed();
        match libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut request) {
            0 => Ok(request),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Fails the system call with `errno`, or lets the kernel run it. Its caller may have gone.
pub(crate) fn answer_syscall(listener: BorrowedFd<'_>, id: u64, errno: Option<i32>) {
    let flags = if errno.is_some() { 0 } else { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 };
    let answer = libc::seccomp_notif_resp { id, val: 0, error: -errno.unwrap_or(0), flags };
    // SAFETY: the ioctl reads one `seccomp_notif_resp`.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) };
}

/// Runs `work` while descriptors 0, 1 and 2 are closed. It must leave none of them open.
pub fn without_standard_streams<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: nothing owns these three numbers, and each is put back.
    unsafe {
        let copies = [0, 1, 2].map(|fd| (fd, libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3)));
        copies.iter().for_each(|(fd, _)| assert_eq!(libc::close(*fd), 0));
        let result = work();
        for (fd, copy) in copies {
            assert_eq!((libc::dup2(copy, fd), libc::close(copy)), (fd, 0));
        }
        result
    }
}

/// Makes the kernel reap this process's children, as it does for a program that ignores SIGCHLD.
pub fn ignore_sigchld(ignore: bool) {
    // SAFETY: neither disposition runs any code.
    unsafe { libc::signal(libc::SIGCHLD, if ignore { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Sets `TMPDIR` for the rest of the test.
pub(crate) fn set_temp_dir(path: &Path) {
    if std::env::temp_dir() != path {
        // SAFETY: a test's threads read the environment only through std, which takes a lock.
        unsafe { std::env::set_var("TMPDIR", path) };
    }
}

pub(crate) fn set_hostname(name: &str) -> io::Result<()> {
    // SAFETY: the call reads `name.len()` bytes.
    match unsafe { libc::sethostname(name.as_ptr().cast(), name.len()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Runs `body` in a copy of this process, which must have one thread, and panics if that fails.
/// The copy is made by a bare clone(2) with these `CLONE_NEW*` flags, as a runtime makes it.
/// `parent` runs meanwhile, and is given the copy's process ID.
pub fn in_child(namespaces: i32, body: impl FnOnce(), parent: impl FnOnce(u32)) {
    assert_eq!(std::fs::read_dir("/proc/self/task").unwrap().count(), 1);
    let flags = (namespaces | libc::SIGCHLD) as libc::c_ulong;
    // SAFETY: no other thread holds a lock, and the child goes on with a copy of this stack.
    let pid = unsafe { libc::syscall(libc::SYS_clone, flags, 0_usize, 0, 0, 0) };
    assert!(pid >= 0, "clone: {}", io::Error::last_os_error());
    let Some(pid) = rustix::process::Pid::from_raw(pid as i32) else {
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
        std::process::exit(result.is_err().into());
    };
    drop(body);
    parent(pid.as_raw_pid() as u32);
    let waited = rustix::process::waitpid(Some(pid), rustix::process::WaitOptions::empty());
    assert_eq!(waited.unwrap().unwrap().1.exit_status(), Some(0), "the child failed");
}
