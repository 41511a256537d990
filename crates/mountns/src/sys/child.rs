//! Child processes, and the memory through which they return results.
//!
//! A child starts with every signal blocked, and neither allocates nor takes a lock.

use std::ffi::{c_int, c_void};
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

use linux_raw_sys::general as raw;
use nix::sched::{CloneFlags, unshare};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions};

use super::errno::{checked, from_nix};

/// Seven numbers that a child can write and its parent can read. Each starts as zero.
#[derive(Debug)]
pub struct SharedMemory(NonNull<[AtomicU64; 7]>);

// SAFETY: it owns the mapping, and gives out only atomics.
unsafe impl Send for SharedMemory {}
// SAFETY: as above.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    const SIZE: usize = size_of::<[AtomicU64; 7]>();

    /// Maps the memory.
    ///
    /// # Errors
    ///
    /// Fails if the memory cannot be mapped.
    pub fn new() -> Result<Self, Errno> {
        let size = const { NonZeroUsize::new(Self::SIZE).unwrap() };
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let page = unsafe { mmap_anonymous(None, size, access, MapFlags::MAP_SHARED) };
        Ok(Self(page.map_err(from_nix)?.cast()))
    }
}

impl Deref for SharedMemory {
    type Target = [AtomicU64; 7];

    fn deref(&self) -> &Self::Target {
        // SAFETY: the page is aligned and zeroed, and stays mapped until `self` is dropped.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: this value owns the page. A child has its own mapping of it, or has ended.
        let _ = unsafe { munmap(self.0.cast(), Self::SIZE) };
    }
}

/// The memory on which a child runs.
#[derive(Debug)]
pub struct Stack(Vec<u128>);

impl Stack {
    /// Allocates 64 KiB.
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        Self(Vec::with_capacity(4096))
    }

    /// Returns the lowest address, and the size in bytes. Both are aligned for a stack.
    pub fn bounds(&self) -> (*mut u8, usize) {
        (self.0.as_ptr().cast_mut().cast(), self.0.capacity() * size_of::<u128>())
    }
}

/// Runs `start_child` with every signal blocked, so that no handler runs in the child.
///
/// # Errors
///
/// Fails if `start_child` does, or if the signals cannot be blocked.
pub fn with_signals_blocked<T>(start_child: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
    let mask_before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).map_err(from_nix)?;
    let started = start_child();
    // This cannot fail with a valid mask, and the caller must learn of the child in any case.
    let _ = mask_before.thread_set_mask();
    started
}

/// Starts a child that runs `body`. With `CLONE_PIDFD`, its pidfd is written to `pidfd`.
///
/// # Safety
///
/// `body` runs in a copy of a threaded process, so it must be async-signal-safe. With `CLONE_VM`,
/// no other child may be running on `stack`. With `CLONE_VM` and no `CLONE_VFORK`, `body` and `stack`
/// must also outlive the child, and `body` must not touch thread-local storage, such as `errno`.
pub(super) unsafe fn clone<F: Fn()>(
    flags: c_int,
    stack: &Stack,
    pidfd: &mut c_int,
    body: &F,
) -> Result<Pid, Errno> {
    extern "C" fn main<F: Fn()>(body: *mut c_void) -> c_int {
        // SAFETY: `clone` passes a pointer to this type, which the child can read.
        unsafe { (*body.cast::<F>())() };
        0
    }
    let (bottom, size) = stack.bounds();
    let (body, pidfd) = (ptr::from_ref(body).cast_mut().cast(), ptr::from_mut(pidfd));
    let pid = with_signals_blocked(|| {
        // SAFETY: nothing else refers to the stack's memory.
        checked(
            unsafe { libc::clone(main::<F>, bottom.add(size).cast(), flags, body, pidfd) }.into(),
        )
    });
    Pid::from_raw(pid? as i32).ok_or(Errno::CHILD)
}

/// Unshares the descriptor table, and closes every descriptor from `first` upwards.
///
/// Closing a file flushes it, which waits for a FUSE server. close_range(2) never copies the
/// descriptors that it is to close, so it flushes no file of a shared table.
///
/// # Safety
///
/// The caller must be a child that uses none of those descriptors.
pub(super) unsafe fn close_from(first: u32) -> Result<(), Errno> {
    let number = raw::__NR_close_range as libc::c_long;
    // SAFETY: the table is unshared before anything in it is closed.
    match checked(unsafe { libc::syscall(number, first, u32::MAX, libc::CLOSE_RANGE_UNSHARE) }) {
        Err(Errno::NOSYS | Errno::PERM) => unshare(CloneFlags::CLONE_FILES).map_err(from_nix)?,
        closed => return closed.map(drop),
    }
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    for fd in u64::from(first)..limit.unwrap_or(u64::MAX).min(1 << 20) {
        let _ = nix::unistd::close(fd as c_int);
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
    /// Starts a child that closes all of its descriptors, and dies with the calling thread.
    /// `body` receives the result of closing them.
    ///
    /// # Safety
    ///
    /// `body` must be async-signal-safe.
    pub(super) unsafe fn start(
        flags: c_int,
        pidfd: &mut c_int,
        body: &dyn Fn(Result<(), Errno>),
    ) -> Result<Self, Errno> {
        let body = || {
            let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
            // SAFETY: this child uses no descriptor of its parent's.
            body(unsafe { close_from(0) });
        };
        // SAFETY: the child has a copy of the address space, and `body` is async-signal-safe.
        let pid = unsafe { clone(flags | libc::CLONE_FILES, &Stack::new(), pidfd, &body) }?;
        Ok(Self { pid })
    }

    /// Starts a child that waits to be killed, in a new user namespace. From Linux 5.2 it also
    /// returns the child's pidfd.
    pub(crate) fn in_new_user_namespace() -> Result<(Self, Option<OwnedFd>), Errno> {
        let idle = |_| loop {
            rustix::event::pause();
        };
        let mut pidfd = -1;
        // SAFETY: the body only makes system calls. A kernel that knows the flag opens the
        // descriptor, and an older one leaves -1.
        unsafe {
            let child = Self::start(libc::CLONE_NEWUSER | libc::CLONE_PIDFD, &mut pidfd, &idle)?;
            Ok((child, (pidfd >= 0).then(|| OwnedFd::from_raw_fd(pidfd))))
        }
    }

    /// Sends SIGKILL. The child must not have been reaped, or its ID may belong to another process.
    pub(super) fn kill(&self) {
        let _ = rustix::process::kill_process(self.pid, Signal::KILL);
    }

    /// Reaps the child if it has exited, and returns whether it has.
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
