//! Child processes that never exec: one probes a mount, one holds a user namespace.
//!
//! They send no SIGCHLD, so the host program's `wait` never sees them. They start with every
//! signal blocked, keep none of its descriptors, and neither allocate nor take a lock.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering};

use linux_raw_sys::general as raw;
use rustix::fs::{AtFlags, Mode, OFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::mount::OpenTreeFlags;
use rustix::process::{Pid, Signal, WaitOptions};

use super::{checked, last_errno};

#[derive(Debug)]
pub(crate) struct Child {
    pid: Pid,
}

fn drop_descriptors() {
    const CLOSE_RANGE_UNSHARE: libc::c_uint = 2;
    // SAFETY: this child uses no descriptor of its parent's, and unshares the table before it
    // closes any. Closing a file flushes it, which can hang; close_range never copies them.
    unsafe {
        let number = raw::__NR_close_range as libc::c_long;
        if libc::syscall(number, 0, libc::c_uint::MAX, CLOSE_RANGE_UNSHARE) != 0 {
            if libc::unshare(libc::CLONE_FILES) != 0 {
                return;
            }
            let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
            (0..limit.unwrap_or(u64::MAX).min(1 << 20)).for_each(|fd| _ = libc::close(fd as c_int));
        }
    }
}

impl Child {
    /// # Safety
    ///
    /// `body` runs in a copy of a threaded process, so it must be async-signal-safe.
    unsafe fn start(flags: c_int, mut body: &dyn Fn() -> u8) -> Result<Self, Errno> {
        extern "C" fn main(body: *mut c_void) -> c_int {
            let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
            drop_descriptors();
            // SAFETY: `start` passes a pointer to this type, and the child has a copy of it.
            unsafe { (*body.cast::<&dyn Fn() -> u8>())().into() }
        }
        let mut stack = Vec::<u128>::with_capacity(4096);
        let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: each signal set is filled before it is read. The child gets a copy of the
        // address space, in which the stack is its own and its top is aligned.
        let pid = unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
            let top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast();
            let pid = libc::clone(main, top, flags | libc::CLONE_FILES, (&raw mut body).cast());
            let pid = checked(pid.into());
            libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
            pid?
        };
        Ok(Self { pid: Pid::from_raw(pid as i32).ok_or(Errno::CHILD)? })
    }

    /// A child that waits to be killed, alone in a new user namespace.
    pub(crate) fn in_new_user_namespace() -> Result<Self, Errno> {
        let idle = || loop {
            rustix::event::pause();
        };
        // SAFETY: the body only makes system calls.
        unsafe { Self::start(libc::CLONE_NEWUSER, &idle) }
    }

    pub(crate) fn pid(&self) -> i32 {
        self.pid.as_raw_pid()
    }

    /// It must not have been reaped.
    pub(crate) fn kill(&self) {
        let _ = rustix::process::kill_process(self.pid, Signal::KILL);
    }

    /// Reaps it if it has ended, and then gives its exit status if it had one.
    fn reap(&self, options: WaitOptions) -> Option<Option<i32>> {
        let options = options | WaitOptions::from_bits_retain(raw::__WALL);
        match rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(self.pid), options)) {
            Ok(status) => status.map(|(_, status)| status.exit_status()),
            Err(_) => Some(None),
        }
    }

    pub(crate) fn kill_and_reap(self) {
        self.kill();
        self.reap(WaitOptions::empty());
    }
}

/// What a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probed {
    /// The filesystem answered. Whether the path is a mount point, if statx could tell.
    Answered(Option<bool>),
    Absent,
    /// It is one of the filesystems that are known to hang.
    KnownToHang,
    Failed(Errno),
    Killed,
}

/// The answers that are not error numbers, which take the exit statuses below these.
const ANSWERS: [Probed; 5] = [
    Probed::Answered(Some(true)),
    Probed::Answered(Some(false)),
    Probed::Answered(None),
    Probed::Absent,
    Probed::KnownToHang,
];
const FIRST_ANSWER: usize = 200;

fn examine(path: &CStr, hung: &[u64], device: &AtomicU64) -> Result<Probed, Errno> {
    let mut fd = match rustix::fs::open(path, OFlags::PATH, Mode::empty()) {
        Err(Errno::NOENT | Errno::NOTDIR) => return Ok(Probed::Absent),
        opened => opened?,
    };
    let mut is_root = None;
    let cached = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    if let Ok(stat) = rustix::fs::statx(&fd, c"", cached, StatxFlags::empty()) {
        let known = stat.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT);
        is_root = known.then(|| stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT));
        let number = rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor);
        device.store(number, Ordering::Release);
        match is_root {
            Some(false) => return Ok(Probed::Answered(is_root)),
            _ if hung.contains(&number) => return Ok(Probed::KnownToHang),
            _ => {}
        }
    }
    // Stuck on a detached copy, the probe does not keep the mount itself busy.
    let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_EMPTY_PATH;
    if let Ok(copy) = rustix::mount::open_tree(fd.as_fd(), c"", copy) {
        fd = copy;
    }
    // statfs always goes to the server; stat is what fails on a filesystem that has shut down.
    rustix::fs::fstatfs(&fd)?;
    rustix::fs::fstat(&fd)?;
    Ok(Probed::Answered(is_root))
}

/// A process that asks a filesystem a question. A thread would not do: one that waits for a FUSE
/// server cannot be killed, and keeps its whole process from exiting.
#[derive(Debug)]
pub(crate) struct Probe {
    child: Child,
    /// In a page that is shared with the child.
    device: NonNull<AtomicU64>,
}

// SAFETY: the probe owns the page, and touches it only atomically.
unsafe impl Send for Probe {}

impl Probe {
    /// `hung` lists the device numbers of filesystems that are not to be asked.
    pub(crate) fn start(path: &CStr, hung: &[u64]) -> Result<Self, Errno> {
        let (access, sharing) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping overlaps nothing.
        let page = unsafe { libc::mmap(ptr::null_mut(), 8, access, sharing, -1, 0) };
        let device = NonNull::new(page.cast()).filter(|_| page != libc::MAP_FAILED);
        let device = device.ok_or_else(last_errno)?;
        // SAFETY: the page is aligned and zeroed, and stays mapped until the probe is dropped.
        let shared = unsafe { device.as_ref() };
        let body = || match examine(path, hung, shared) {
            Ok(found) => (FIRST_ANSWER + ANSWERS.iter().take_while(|a| **a != found).count()) as u8,
            Err(errno) => errno.raw_os_error().clamp(1, FIRST_ANSWER as i32 - 1) as u8,
        };
        // SAFETY: the body only makes system calls, on C strings that exist already.
        match unsafe { Child::start(0, &body) } {
            Ok(child) => Ok(Self { child, device }),
            Err(errno) => {
                // SAFETY: nothing refers to the page.
                unsafe { libc::munmap(page, 8) };
                Err(errno)
            }
        }
    }

    /// The device number of the filesystem, if the child got as far as learning it.
    pub(crate) fn device(&self) -> Option<u64> {
        // SAFETY: the page is mapped until `self` is dropped.
        Some(unsafe { self.device.as_ref() }.load(Ordering::Acquire)).filter(|number| *number != 0)
    }

    /// The answer, once. It does not wait.
    pub(crate) fn answer(&self) -> Option<Probed> {
        Some(match self.child.reap(WaitOptions::NOHANG)? {
            Some(status @ 1..) => {
                let answer =
                    (status as usize).checked_sub(FIRST_ANSWER).and_then(|n| ANSWERS.get(n));
                answer.copied().unwrap_or(Probed::Failed(Errno::from_raw_os_error(status)))
            }
            _ => Probed::Killed,
        })
    }

    /// It must not have given its answer.
    pub(crate) fn kill(&self) {
        self.child.kill();
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        // SAFETY: the page is this probe's own. The child has its own mapping of it.
        unsafe { libc::munmap(self.device.as_ptr().cast(), 8) };
    }
}
