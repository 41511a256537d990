//! System calls for block and loop devices, leases and locks. This is the only module with
//! `unsafe`.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;

use linux_raw_sys::ioctl::{BLKROGET, FIFREEZE, FITHAW};
use linux_raw_sys::loop_device::{self as raw, loop_config, loop_info64};
use mountns::shared::on_prepared_thread;
use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::ioctl::{Getter, NoArg, Opcode, Setter, ioctl};

nix::ioctl_none_bad!(loop_ctl_get_free, raw::LOOP_CTL_GET_FREE);
nix::ioctl_write_int_bad!(loop_ctl_add, raw::LOOP_CTL_ADD);

fn from_nix(errno: nix::Error) -> Errno {
    Errno::from_raw_os_error(errno as i32)
}

/// Returns the lowest number of a free loop device. `control` is `/dev/loop-control`.
pub(crate) fn loop_get_free(control: BorrowedFd<'_>) -> Result<u32> {
    // SAFETY: LOOP_CTL_GET_FREE takes no argument.
    unsafe { loop_ctl_get_free(control.as_raw_fd()) }.map(i32::unsigned_abs).map_err(from_nix)
}

/// Creates the loop device with this number, unless it exists.
pub(crate) fn loop_add(control: BorrowedFd<'_>, number: u32) -> Result<()> {
    // SAFETY: LOOP_CTL_ADD takes an integer.
    match unsafe { loop_ctl_add(control.as_raw_fd(), number.cast_signed()) } {
        Ok(_) | Err(nix::Error::EEXIST) => Ok(()),
        Err(errno) => Err(from_nix(errno)),
    }
}

/// Sets a loop device's backing file, flags and name in one step.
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

/// Asks the kernel to detach a loop device when it is last closed.
pub(crate) fn loop_clear(device: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: LOOP_CLR_FD takes no argument.
    unsafe { ioctl(device, NoArg::<{ raw::LOOP_CLR_FD as Opcode }>::new()) }
}

pub(crate) fn is_read_only(device: BorrowedFd<'_>) -> Result<bool> {
    // SAFETY: BLKROGET fills one `int`.
    unsafe { ioctl(device, Getter::<{ BLKROGET as Opcode }, i32>::new()) }.map(|flag| flag != 0)
}

/// Freezes the filesystem that `file` is in. The errno is `EBUSY` if it is already frozen.
pub(crate) fn freeze(file: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: FIFREEZE ignores its argument.
    unsafe { ioctl(file, NoArg::<{ FIFREEZE as Opcode }>::new()) }
}

/// Thaws the filesystem that `file` is in. The errno is `EINVAL` if it is not frozen.
pub(crate) fn thaw(file: BorrowedFd<'_>) -> Result<()> {
    // SAFETY: FITHAW ignores its argument.
    unsafe { ioctl(file, NoArg::<{ FITHAW as Opcode }>::new()) }
}

/// Runs `work` on a thread with its own descriptor table, so that no child process inherits what it
/// opens. Such a child would keep a device claimed until its exec, and the exec would wait for the
/// server of each FUSE file that it closes.
///
/// Before Linux 5.9, or if no thread can be started, `work` uses the table of the process.
///
/// `work` must neither use a descriptor that was opened elsewhere, nor return one.
pub(crate) fn with_own_descriptors<T: Send>(work: impl Fn() -> T + Sync) -> T {
    let close_inherited = || {
        // SAFETY: this closes only the new thread's copies, which `work` does not use.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
    };
    on_prepared_thread(close_inherited, work)
}

/// Whether a mount, a device mapping or a program has a block device open exclusively. The only way
/// to find out is to try an `O_EXCL` open.
pub(crate) fn is_claimed(device: &Path) -> Result<bool> {
    let flags = OFlags::RDONLY | OFlags::EXCL | OFlags::CLOEXEC;
    with_own_descriptors(|| match rustix::fs::open(device, flags, Mode::empty()) {
        Ok(_) => Ok(false),
        Err(Errno::BUSY) => Ok(true),
        Err(errno) => Err(errno),
    })
}

/// Whether `file` is certainly the only open file description of its file. The kernel grants a
/// write lease only in that case. The lease is released at once.
pub(crate) fn is_only_open_file(file: BorrowedFd<'_>) -> Result<bool> {
    let set = |command, value: libc::c_int| {
        // SAFETY: both commands take an integer.
        nix::Error::result(unsafe { libc::fcntl(file.as_raw_fd(), command, value) })
    };
    // If another process opens the file now, we get a signal. SIGURG is ignored by default, whereas
    // SIGIO would kill us.
    let leased = set(linux_raw_sys::general::F_SETSIG as libc::c_int, libc::SIGURG)
        .and_then(|_| set(libc::F_SETLEASE, libc::F_WRLCK));
    match leased {
        Ok(_) => set(libc::F_SETLEASE, libc::F_UNLCK).map(|_| true).map_err(from_nix),
        Err(_) => Ok(false),
    }
}

/// Describes a lock of this type on the byte at `offset`.
fn byte_lock(lock_type: i32, offset: u64) -> libc::flock {
    // SAFETY: the struct is made of integers, for which zero is valid.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = lock_type as libc::c_short;
    lock.l_start = offset as libc::off_t & (libc::off_t::MAX >> 1);
    lock.l_len = 1;
    lock
}

/// Takes a read lock on one byte, and returns whether nobody else has one. A write lock would be
/// simpler, but a directory cannot be opened for writing.
pub(crate) fn lock_byte_alone(file: BorrowedFd<'_>, offset: u64) -> Result<bool> {
    fcntl(file, FcntlArg::F_OFD_SETLK(&byte_lock(libc::F_RDLCK, offset))).map_err(from_nix)?;
    let mut conflict = byte_lock(libc::F_WRLCK, offset);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut conflict)).map_err(from_nix)?;
    Ok(i32::from(conflict.l_type) == libc::F_UNLCK)
}

pub(crate) fn unlock_byte(file: BorrowedFd<'_>, offset: u64) -> Result<()> {
    let unlock = byte_lock(libc::F_UNLCK, offset);
    fcntl(file, FcntlArg::F_OFD_SETLK(&unlock)).map(drop).map_err(from_nix)
}
