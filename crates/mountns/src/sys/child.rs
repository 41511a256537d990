//! Child processes, and the memory through which they answer.
//!
//! A child starts with every signal blocked, and neither allocates nor takes a lock.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

use linux_raw_sys::general as raw;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};

use super::errno::{checked, last_errno};

/// Four numbers that a child can write and its parent can read. Each starts as zero.
#[derive(Debug)]
pub(super) struct SharedMemory(NonNull<[AtomicU64; 5]>);

// SAFETY: it owns the mapping, and gives out only atomics.
unsafe impl Send for SharedMemory {}

impl SharedMemory {
    const SIZE: usize = size_of::<[AtomicU64; 5]>();

    pub(super) fn new() -> Result<Self, Errno> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let sharing = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let page = unsafe { libc::mmap(ptr::null_mut(), Self::SIZE, access, sharing, -1, 0) };
        let page = NonNull::new(page.cast()).filter(|_| page != libc::MAP_FAILED);
        page.map(Self).ok_or_else(last_errno)
    }
}

impl Deref for SharedMemory {
    type Target = [AtomicU64; 5];

    fn deref(&self) -> &Self::Target {
        // SAFETY: the page is aligned and zeroed, and stays mapped until `self` is dropped.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: the page is this value's own. A child has its own mapping of it.
        unsafe { libc::munmap(self.0.as_ptr().cast(), Self::SIZE) };
    }
}

/// The memory on which a child runs.
pub(super) struct Stack(Vec<u128>);

impl Stack {
    pub(super) fn new() -> Self {
        Self(Vec::with_capacity(4096))
    }
}

/// Starts a child that runs `body`. With `CLONE_PIDFD`, its pidfd is written to `pidfd`.
///
/// # Safety
///
/// `body` runs in a copy of a threaded process, so it must be async-signal-safe. `CLONE_VM` must
/// come with `CLONE_VFORK`, and no other child may be running on `stack` in this address space.
pub(super) unsafe fn clone(
    flags: c_int,
    stack: &Stack,
    pidfd: &mut c_int,
    mut body: &dyn Fn(),
) -> Result<Pid, Errno> {
    extern "C" fn main(body: *mut c_void) -> c_int {
        // SAFETY: `clone` passes a pointer to this type, which the child can read.
        unsafe { (*body.cast::<&dyn Fn()>())() };
        0
    }
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each signal set is filled before it is read. Nothing else refers to the stack's spare
    // capacity, whose end is aligned.
    let pid = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let top = stack.0.as_ptr().add(stack.0.capacity()).cast_mut().cast();
        let pid = libc::clone(main, top, flags, (&raw mut body).cast(), ptr::from_mut(pidfd));
        let pid = checked(pid.into());
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        pid?
    };
    Pid::from_raw(pid as i32).ok_or(Errno::CHILD)
}

/// Closes every descriptor from `first` on, in a table that this process shares with no other.
///
/// Closing a file flushes it, which waits for a FUSE server. close_range(2) never copies the
/// descriptors that it is to close, and so flushes none of a shared table.
///
/// # Safety
///
/// The caller must be a child that uses none of those descriptors.
pub(super) unsafe fn close_from(first: u32) -> Result<(), Errno> {
    const CLOSE_RANGE_UNSHARE: libc::c_uint = 2;
    // SAFETY: the table is unshared before anything in it is closed.
    unsafe {
        let number = raw::__NR_close_range as libc::c_long;
        match checked(libc::syscall(number, first, u32::MAX, CLOSE_RANGE_UNSHARE)) {
            Err(Errno::NOSYS | Errno::PERM) => checked(libc::unshare(libc::CLONE_FILES).into())?,
            closed => return closed.map(drop),
        };
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        for fd in u64::from(first)..limit.unwrap_or(u64::MAX).min(1 << 20) {
            libc::close(fd as c_int);
        }
    }
    Ok(())
}

/// A child that never executes a program. It sends no SIGCHLD, so the host program's `wait` does
/// not see it.
#[derive(Debug)]
pub(crate) struct Child {
    pub(super) pid: Pid,
}

impl Child {
    /// Starts one that keeps none of this process's descriptors, and dies with the calling thread.
    /// `body` is told whether it is rid of them.
    ///
    /// # Safety
    ///
    /// `body` must be async-signal-safe.
    pub(super) unsafe fn start(
        flags: c_int,
        body: &dyn Fn(Result<(), Errno>),
    ) -> Result<Self, Errno> {
        let body = || {
            let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
            // SAFETY: this child uses no descriptor of its parent's.
            body(unsafe { close_from(0) });
        };
        // SAFETY: the child has a copy of the address space, and the caller vouches for `body`.
        let pid = unsafe { clone(flags | libc::CLONE_FILES, &Stack::new(), &mut -1, &body) }?;
        Ok(Self { pid })
    }

    /// A child that waits to be killed, alone in a new user namespace.
    pub(crate) fn in_new_user_namespace() -> Result<Self, Errno> {
        let idle = |_| loop {
            rustix::event::pause();
        };
        // SAFETY: the body only makes system calls.
        unsafe { Self::start(libc::CLONE_NEWUSER, &idle) }
    }

    pub(crate) fn pid(&self) -> i32 {
        self.pid.as_raw_pid()
    }

    /// It must not have been reaped.
    pub(super) fn kill(&self) {
        let _ = rustix::process::kill_process(self.pid, Signal::KILL);
    }

    /// Whether it has ended, and then it is reaped.
    pub(super) fn reap(&self, options: WaitOptions) -> bool {
        let options = options | WaitOptions::from_bits_retain(raw::__WALL);
        let waited =
            rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(self.pid), options));
        !matches!(waited, Ok(None))
    }

    pub(crate) fn kill_and_reap(self) {
        self.kill();
        self.reap(WaitOptions::empty());
    }
}
