//! clone3(2) and clone(2), with a pidfd.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_long, c_ulong};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, ptr};

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{WaitId, WaitIdOptions, waitid};

use super::errno_of;

pub(crate) const CLONE_NEWTIME: c_int = 0x80;
const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// A child process, as its parent sees it.
#[derive(Debug)]
pub(crate) struct Child {
    pub(crate) pid: u32,
    pub(crate) pidfd: OwnedFd,
}

impl Child {
    pub(crate) fn signal(&self, signal: c_int) -> Result<(), Errno> {
        let (pidfd, no_info) = (self.pidfd.as_raw_fd(), ptr::null::<libc::siginfo_t>());
        // rustix has no safe way to name a real-time signal.
        // SAFETY: the call reads no memory.
        checked(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd, signal, no_info, 0) })
            .map(drop)
    }

    /// Ends a child that the caller is not going to see.
    pub(crate) fn kill_and_reap(self) {
        // Each call fails only if the calling program has reaped the child already.
        let _ = self.signal(libc::SIGKILL);
        let _ = retry_on_intr(|| waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED));
    }

    /// # Safety
    ///
    /// The arguments must be the results of a successful call with `CLONE_PIDFD`.
    unsafe fn new(pid: c_long, pidfd: c_int) -> Self {
        // SAFETY: the kernel has opened this descriptor for the caller.
        Self { pid: pid as u32, pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) } }
    }
}

fn checked(result: c_long) -> Result<c_long, Errno> {
    if result < 0 { Err(errno_of(&io::Error::last_os_error())) } else { Ok(result) }
}

/// `struct clone_args`, as of Linux 5.7.
#[repr(C, align(8))]
#[derive(Default)]
struct CloneArgs {
    flags: u64,
    pidfd: u64,
    child_tid: u64,
    parent_tid: u64,
    exit_signal: u64,
    stack: u64,
    stack_size: u64,
    tls: u64,
    set_tid: u64,
    set_tid_size: u64,
    cgroup: u64,
}

impl CloneArgs {
    fn new(flags: c_int, cgroup: Option<BorrowedFd<'_>>, pidfd: *mut c_int) -> Self {
        let flags = u64::from((flags | libc::CLONE_PIDFD).cast_unsigned());
        Self {
            flags: flags | cgroup.map_or(0, |_| CLONE_INTO_CGROUP),
            pidfd: pidfd.expose_provenance() as u64,
            exit_signal: libc::SIGCHLD as u64,
            cgroup: cgroup.map_or(0, |fd| fd.as_raw_fd() as u64),
            ..Self::default()
        }
    }
}

/// Copies the calling process, into `cgroup` if one is given. Returns `None` in the child.
///
/// # Safety
///
/// As for fork(2), except that the C library's fork handlers do not run. `flags` must share
/// nothing with the child.
pub(super) unsafe fn fork(
    flags: c_int,
    cgroup: Option<BorrowedFd<'_>>,
) -> Result<Option<Child>, Errno> {
    let mut pidfd = -1;
    let pid = if cgroup.is_some() || flags & CLONE_NEWTIME != 0 {
        let args = CloneArgs::new(flags, cgroup, &raw mut pidfd);
        // SAFETY: the kernel reads `args` and writes `pidfd`.
        unsafe { libc::syscall(libc::SYS_clone3, &raw const args, size_of::<CloneArgs>()) }
    } else {
        // An old kernel would ignore `CLONE_PIDFD`, or could not wait for the pidfd.
        if waitid(WaitId::PidFd(stand_in_pidfd()), WaitIdOptions::EXITED).err()
            == Some(Errno::INVAL)
        {
            return Err(Errno::NOSYS);
        }
        let flags = c_ulong::from((flags | libc::CLONE_PIDFD | libc::SIGCHLD).cast_unsigned());
        let (first, second) = if cfg!(target_arch = "s390x") { (0, flags) } else { (flags, 0) };
        // SAFETY: the kernel writes `pidfd`. With no new stack, the child continues on a copy.
        unsafe { libc::syscall(libc::SYS_clone, first, second, &raw mut pidfd, 0usize, 0usize) }
    };
    // SAFETY: a positive result means that the call succeeded, in the parent.
    Ok((checked(pid)? > 0).then(|| unsafe { Child::new(pid, pidfd) }))
}

/// A number that no descriptor can have, for asking whether the kernel accepts a pidfd.
fn stand_in_pidfd() -> BorrowedFd<'static> {
    // SAFETY: it is above the kernel's highest descriptor, so it refers to nobody's file.
    unsafe { BorrowedFd::borrow_raw(c_int::MAX) }
}

/// Ends a child, and runs none of its parent's exit handlers.
pub(super) fn exit_child() -> ! {
    // SAFETY: it is always safe to end the process.
    unsafe { libc::_exit(127) }
}

/// Runs `body` in a child that has a copy of the address space. Returns when the child has
/// executed a program or ended.
///
/// # Safety
///
/// `body` must be async-signal-safe.
pub(super) unsafe fn run_copied(
    cgroup: Option<BorrowedFd<'_>>,
    body: &impl Fn(),
) -> Result<Child, Errno> {
    // SAFETY: the child runs only `body`.
    Ok(unsafe { fork(libc::CLONE_VFORK, cgroup) }?.unwrap_or_else(|| {
        body();
        exit_child()
    }))
}

/// Like [`run_copied`], but the child borrows the address space, as with vfork(2).
///
/// No C library exports a clone3 that takes a function, and a child that starts on a new stack
/// cannot return from syscall(2). So this needs assembly.
///
/// # Safety
///
/// `body` must be async-signal-safe, and every signal must be blocked.
#[cfg(all(target_arch = "x86_64", target_pointer_width = "64"))]
pub(super) unsafe fn run_shared<F: Fn()>(cgroup: BorrowedFd<'_>, body: &F) -> Result<Child, Errno> {
    extern "C" fn main<F: Fn()>(body: &F) -> ! {
        body();
        exit_child()
    }
    let (stack, mut pidfd) = (mountns::shared::Stack::new(), -1);
    let (bottom, size) = stack.bounds();
    let args = CloneArgs {
        stack: bottom.expose_provenance() as u64,
        stack_size: size as u64,
        ..CloneArgs::new(libc::CLONE_VM | libc::CLONE_VFORK, Some(cgroup), &raw mut pidfd)
    };
    let result: c_long;
    // SAFETY: the child starts with the same registers on the new, aligned stack, and never leaves
    // this block. The parent is suspended until the child has stopped using `stack` and `body`.
    unsafe {
        std::arch::asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "xor ebp, ebp",
            "mov rdi, rdx",
            "call {main}",
            "2:",
            main = sym main::<F>,
            inlateout("rax") libc::SYS_clone3 => result,
            in("rdi") &raw const args,
            in("rsi") size_of::<CloneArgs>(),
            in("rdx") ptr::from_ref(body),
            out("rcx") _,
            out("r11") _,
        );
    }
    if result < 0 {
        return Err(Errno::from_raw_os_error(-result as i32));
    }
    // SAFETY: the call succeeded.
    Ok(unsafe { Child::new(result, pidfd) })
}

/// On other processors the address space is copied.
///
/// # Safety
///
/// As for [`run_copied`].
#[cfg(not(all(target_arch = "x86_64", target_pointer_width = "64")))]
pub(super) unsafe fn run_shared<F: Fn()>(cgroup: BorrowedFd<'_>, body: &F) -> Result<Child, Errno> {
    // SAFETY: the caller's promise.
    unsafe { run_copied(Some(cgroup), body) }
}
