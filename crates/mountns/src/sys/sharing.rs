//! A child that runs beside its parent in the same address space, so that starting it costs the
//! same however large the program is.
//!
//! It also shares the thread-local storage of the thread that started it. So it may not call the C
//! library, which keeps `errno` and the thread's cancellation state there.

use std::cell::Cell;
use std::fmt;
use std::mem::ManuallyDrop;

use rustix::io::Errno;
use rustix::process::{Signal, WaitOptions};

use super::child::{Child, Stack, clone};

/// Calls close_range(2) from `first` upwards, without the C library.
///
/// # Safety
///
/// Nothing may use a descriptor that this closes.
#[cfg(all(target_arch = "x86_64", target_pointer_width = "64"))]
unsafe fn close_range(first: u32, flags: u32) -> Result<(), Errno> {
    let result: i64;
    // SAFETY: the system call takes three numbers, and changes only the registers that are named.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") i64::from(linux_raw_sys::general::__NR_close_range) => result,
            in("rdi") u64::from(first),
            in("rsi") u64::from(u32::MAX),
            in("rdx") u64::from(flags),
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    if result < 0 { Err(Errno::from_raw_os_error(-result as i32)) } else { Ok(()) }
}

#[cfg(not(all(target_arch = "x86_64", target_pointer_width = "64")))]
unsafe fn close_range(_first: u32, _flags: u32) -> Result<(), Errno> {
    Err(Errno::NOSYS)
}

/// Whether a child can do without the C library. Another crate of the program may have turned on
/// rustix's `use-libc` feature, and then a call that fails sets `errno`.
fn can_share() -> bool {
    nix::Error::clear();
    let _ = rustix::process::fchdir(rustix::fs::ABS);
    // SAFETY: no descriptor has the highest number.
    nix::Error::last_raw() == 0 && unsafe { close_range(u32::MAX, 0) }.is_ok()
}

type Body = Box<dyn Fn() + Send>;

/// A [`Child`] that shares the address space where it can, and the memory that it runs on.
pub(super) struct SharingChild {
    child: Child,
    /// It is leaked unless the child has been reaped.
    memory: ManuallyDrop<Option<(Stack, Body)>>,
    is_reaped: Cell<bool>,
}

impl SharingChild {
    /// Starts a child as [`Child::start`] does.
    ///
    /// # Safety
    ///
    /// `body` may only compute, and make system calls through rustix. It must not allocate, panic
    /// or drop an `OwnedFd`.
    pub(super) unsafe fn start(
        body: impl Fn(Result<(), Errno>) + Send + Sync + 'static,
    ) -> Result<Self, Errno> {
        let new = |child, memory| Self {
            child,
            memory: ManuallyDrop::new(memory),
            is_reaped: Cell::new(false),
        };
        if !can_share() {
            // SAFETY: such a body is async-signal-safe.
            return Ok(new(unsafe { Child::start(0, &mut -1, &body) }?, None));
        }
        let body = Box::new(move || {
            let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
            // SAFETY: the table is unshared first, and this child uses none of its descriptors.
            body(unsafe { close_range(0, libc::CLOSE_RANGE_UNSHARE) });
        });
        let stack = Stack::new();
        // SAFETY: the body and the stack are on the heap, and stay there until the child is reaped.
        let pid = unsafe { clone(libc::CLONE_VM | libc::CLONE_FILES, &stack, &mut -1, &*body) }?;
        Ok(new(Child { pid }, Some((stack, body))))
    }

    /// Reaps the child if it has exited, and returns whether it has.
    pub(super) fn try_reap(&self) -> bool {
        self.is_reaped.set(self.is_reaped.get() || self.child.reap(WaitOptions::NOHANG));
        self.is_reaped.get()
    }

    pub(super) fn kill(&self) {
        if !self.is_reaped.get() {
            self.child.kill();
        }
    }
}

impl Drop for SharingChild {
    fn drop(&mut self) {
        if self.is_reaped.get() {
            self.memory.take();
        }
    }
}

impl fmt::Debug for SharingChild {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.child.fmt(f)
    }
}
