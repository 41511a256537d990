//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;
use std::{io, panic, ptr, thread};

use linux_raw_sys::ioctl::BLKROGET;
use linux_raw_sys::loop_device::{self as raw, loop_config, loop_info64};
use rustix::ffi::c_void;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::ioctl::{Getter, Ioctl, IoctlOutput, NoArg, Opcode, Setter, ioctl};
use rustix::thread::UnshareFlags;

/// A request to `/dev/loop-control`, with its argument.
struct Control(u32, u32);

// SAFETY: these requests take an integer, and their answer is their return value.
unsafe impl Ioctl for Control {
    type Output = u32;
    const IS_MUTATING: bool = false;

    fn opcode(&self) -> Opcode {
        self.0 as Opcode
    }

    fn as_ptr(&mut self) -> *mut c_void {
        ptr::without_provenance_mut(self.1 as usize)
    }

    unsafe fn output_from_ptr(number: IoctlOutput, _: *mut c_void) -> Result<u32> {
        Ok(number.unsigned_abs())
    }
}

/// The lowest number of a loop device that is free now. `control` is `/dev/loop-control`.
pub(crate) fn loop_get_free(control: BorrowedFd<'_>) -> Result<u32> {
    // SAFETY: see `Control`.
    unsafe { ioctl(control, Control(raw::LOOP_CTL_GET_FREE, 0)) }
}

/// Makes the loop device with this number, unless it exists.
pub(crate) fn loop_add(control: BorrowedFd<'_>, number: u32) -> Result<()> {
    // SAFETY: see `Control`.
    match unsafe { ioctl(control, Control(raw::LOOP_CTL_ADD, number)) } {
        Ok(_) | Err(Errno::EXIST) => Ok(()),
        Err(errno) => Err(errno),
    }
}

/// Gives a loop device its file, flags and name in one step.
pub(crate) fn loop_configure(
    device: BorrowedFd<'_>,
    file: BorrowedFd<'_>,
    flags: u32,
    name: &[u8],
) -> Result<()> {
    // SAFETY: the struct is made of integers, for which zero is valid.
    let mut config: loop_config = unsafe { std::mem::zeroed() };
    config.fd = file.as_raw_fd().unsigned_abs();
    config.info.lo_flags = flags;
    let length = name.len().min(config.info.lo_file_name.len() - 1);
    config.info.lo_file_name[..length].copy_from_slice(&name[..length]);
    // SAFETY: LOOP_CONFIGURE reads one `loop_config`.
    unsafe { ioctl(device, Setter::<{ raw::LOOP_CONFIGURE as Opcode }, _>::new(config)) }
}

pub(crate) fn loop_status(device: BorrowedFd<'_>) -> Result<loop_info64> {
    // SAFETY: LOOP_GET_STATUS64 fills one `loop_info64`.
    unsafe { ioctl(device, Getter::<{ raw::LOOP_GET_STATUS64 as Opcode }, loop_info64>::new()) }
}

pub(crate) fn loop_set_status(device: BorrowedFd<'_>, status: loop_info64) -> Result<()> {
    // SAFETY: LOOP_SET_STATUS64 reads one `loop_info64`.
    unsafe { ioctl(device, Setter::<{ raw::LOOP_SET_STATUS64 as Opcode }, _>::new(status)) }
}

pub(crate) fn loop_set_capacity(device: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: LOOP_SET_CAPACITY takes no argument.
    unsafe { ioctl(device, NoArg::<{ raw::LOOP_SET_CAPACITY as Opcode }>::new()) }
}

/// Has the kernel detach a loop device when it is last closed.
pub(crate) fn loop_clear(device: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: LOOP_CLR_FD takes no argument.
    unsafe { ioctl(device, NoArg::<{ raw::LOOP_CLR_FD as Opcode }>::new()) }
}

pub(crate) fn is_read_only(device: BorrowedFd<'_>) -> Result<bool> {
    // SAFETY: BLKROGET fills one `int`.
    unsafe { ioctl(device, Getter::<{ BLKROGET as Opcode }, i32>::new()) }.map(|flag| flag != 0)
}

fn checked(result: libc::c_int) -> Result<()> {
    match result {
        -1 => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)),
        _ => Ok(()),
    }
}

/// Runs `work` on a thread with a descriptor table of its own, so that no child process inherits
/// what it opens. A child would keep a claim on a device until its exec, and the exec would wait for
/// the server of each FUSE file that it closes.
///
/// Before Linux 5.9, or if no thread can be started, `work` uses the table of the process.
///
/// `work` must neither use a descriptor that was opened elsewhere, nor return one.
pub(crate) fn with_own_descriptors<T: Send>(work: impl Fn() -> T + Sync) -> T {
    let apart = || {
        // SAFETY: this closes only the new thread's copies, which `work` does not use.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
        work()
    };
    thread::scope(|scope| match thread::Builder::new().spawn_scoped(scope, apart) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)),
        Err(_) => work(),
    })
}

/// Moves the calling thread into a copy of its mount namespace.
pub(crate) fn unshare_mounts() -> Result<()> {
    // SAFETY: the descriptor table stays shared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS | UnshareFlags::NEWNS) }
}

/// Whether a mount, a device mapping or a program has claimed a block device for itself. The only
/// test is to claim it.
pub(crate) fn is_claimed(device: &Path) -> Result<bool> {
    let flags = OFlags::RDONLY | OFlags::EXCL | OFlags::CLOEXEC;
    with_own_descriptors(|| match rustix::fs::open(device, flags, Mode::empty()) {
        Ok(_) => Ok(false),
        Err(Errno::BUSY) => Ok(true),
        Err(errno) => Err(errno),
    })
}

/// Whether `file` is proved to be the only opening of its file: the kernel grants a write lease on
/// no other. The lease is given back at once.
pub(crate) fn is_only_opening(file: BorrowedFd<'_>) -> Result<bool> {
    let set = |command, value: libc::c_int| {
        // SAFETY: both commands take an integer.
        checked(unsafe { libc::fcntl(file.as_raw_fd(), command, value) })
    };
    // Someone who opens the file meanwhile causes a signal. Unlike SIGIO, SIGURG ends no process.
    let leased = set(linux_raw_sys::general::F_SETSIG as libc::c_int, libc::SIGURG)
        .and_then(|()| set(libc::F_SETLEASE, libc::F_WRLCK));
    match leased {
        Ok(()) => set(libc::F_SETLEASE, libc::F_UNLCK).map(|()| true),
        Err(_) => Ok(false),
    }
}

/// Applies an open file description lock command to one byte, and gives the resulting lock type.
fn lock_byte(file: BorrowedFd<'_>, command: libc::c_int, kind: i32, offset: u64) -> Result<i32> {
    // SAFETY: the struct is made of integers, for which zero is valid.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = kind as libc::c_short;
    lock.l_start = offset as libc::off_t & (libc::off_t::MAX >> 1);
    lock.l_len = 1;
    // SAFETY: the lock commands read and fill one `flock`.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) })?;
    Ok(lock.l_type.into())
}

/// Takes a read lock on one byte, and says whether no one else has one. A directory cannot be opened
/// for writing, and so cannot have a write lock.
pub(crate) fn lock_byte_alone(file: BorrowedFd<'_>, offset: u64) -> Result<bool> {
    lock_byte(file, libc::F_OFD_SETLK, libc::F_RDLCK, offset)?;
    Ok(lock_byte(file, libc::F_OFD_GETLK, libc::F_WRLCK, offset)? == libc::F_UNLCK)
}

pub(crate) fn unlock_byte(file: BorrowedFd<'_>, offset: u64) -> Result<()> {
    lock_byte(file, libc::F_OFD_SETLK, libc::F_UNLCK, offset).map(drop)
}
