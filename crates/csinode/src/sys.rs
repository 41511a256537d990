//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;
use std::{io, ptr};

use linux_raw_sys::ioctl::BLKROGET;
use linux_raw_sys::loop_device::{self as raw, loop_config, loop_info64};
use rustix::ffi::c_void;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::ioctl::{Getter, Ioctl, IoctlOutput, NoArg, Opcode, Setter, ioctl};
use rustix::thread::UnshareFlags;

struct GetFree;

// SAFETY: LOOP_CTL_GET_FREE takes no argument, and its answer is its return value.
unsafe impl Ioctl for GetFree {
    type Output = u32;
    const IS_MUTATING: bool = false;

    fn opcode(&self) -> Opcode {
        raw::LOOP_CTL_GET_FREE as Opcode
    }

    fn as_ptr(&mut self) -> *mut c_void {
        ptr::null_mut()
    }

    unsafe fn output_from_ptr(number: IoctlOutput, _: *mut c_void) -> Result<u32> {
        Ok(number.unsigned_abs())
    }
}

/// The number of a loop device that is free now. `control` is `/dev/loop-control`.
pub(crate) fn loop_get_free(control: BorrowedFd<'_>) -> Result<u32> {
    // SAFETY: see `GetFree`.
    unsafe { ioctl(control, GetFree) }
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

/// Whether a mount, a device mapping or a program has claimed a block device for itself.
///
/// The only test is to claim it. A child that another thread starts in that moment would inherit the
/// claim until its exec, and the mount that follows would fail, so the claim is made on a thread with
/// a descriptor table of its own.
pub(crate) fn is_claimed(device: &Path) -> io::Result<bool> {
    let claim = || {
        // SAFETY: this thread uses no descriptor from elsewhere, and hands none out.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FILES) }?;
        let flags = OFlags::RDONLY | OFlags::EXCL | OFlags::CLOEXEC;
        match rustix::fs::open(device, flags, Mode::empty()) {
            Ok(_) => Ok(false),
            Err(Errno::BUSY) => Ok(true),
            Err(errno) => Err(errno.into()),
        }
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, claim)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
