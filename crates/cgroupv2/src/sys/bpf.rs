//! The `bpf(2)` commands for device programs, which neither rustix nor nix wraps.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, ptr};

use rustix::io::{Errno, Result};

// Neither libc nor linux-raw-sys has <linux/bpf.h>. Each struct or array below is the start of one
// member of `union bpf_attr`, with no implicit padding. The kernel treats the rest as zero.
const PROG_LOAD: u32 = 5;
const PROG_ATTACH: u32 = 8;
const PROG_DETACH: u32 = 9;
const PROG_GET_FD_BY_ID: u32 = 13;
const OBJ_GET_INFO_BY_FD: u32 = 15;
const PROG_QUERY: u32 = 16;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_CGROUP_DEVICE: u32 = 6;
const F_ALLOW_MULTI: u32 = 2;
const F_REPLACE: u32 = 4;
/// `BPF_CGROUP_MAX_PROGS`.
const MAX_PROGRAMS: usize = 64;

/// `struct bpf_insn`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Instruction {
    pub(crate) code: u8,
    pub(crate) registers: u8,
    pub(crate) offset: i16,
    pub(crate) immediate: i32,
}

/// The start of `struct bpf_prog_info`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct ProgramInfo {
    kind_and_id: [u32; 2],
    /// A hash of the instructions.
    pub(crate) tag: [u8; 8],
    between: [u64; 6],
    pub(crate) name: [u8; 16],
}

/// # Safety
///
/// `attr` must be the argument of `command`, and each address in it valid for the length beside it.
unsafe fn bpf<T>(command: u32, attr: &mut T) -> Result<i32> {
    // SAFETY: guaranteed by the caller.
    match unsafe { libc::syscall(libc::SYS_bpf, command, ptr::from_mut(attr), size_of::<T>()) } {
        -1 => Err(super::errno_of(&io::Error::last_os_error())),
        result => Ok(result as i32),
    }
}

pub(crate) fn load_device_program(program: &[Instruction], name: [u8; 16]) -> Result<OwnedFd> {
    #[repr(C)]
    struct Load {
        kind: u32,
        count: u32,
        instructions: u64,
        license: u64,
        log_version_and_flags: [u32; 6],
        name: [u8; 16],
    }
    let mut attr = Load {
        kind: PROG_TYPE_CGROUP_DEVICE,
        count: program.len().try_into().map_err(|_| Errno::TOOBIG)?,
        instructions: program.as_ptr() as u64,
        license: c"MIT OR Apache-2.0".as_ptr() as u64,
        log_version_and_flags: [0; 6],
        name,
    };
    loop {
        // SAFETY: both addresses outlive the call, and its result is a new descriptor.
        match unsafe { bpf(PROG_LOAD, &mut attr).map(|fd| OwnedFd::from_raw_fd(fd)) } {
            // The verifier fails with `EAGAIN` when a signal interrupts it.
            Err(Errno::AGAIN) => {}
            result => return result,
        }
    }
}

pub(crate) fn attach_device_program(
    cgroup: BorrowedFd<'_>,
    program: BorrowedFd<'_>,
    replaced: Option<BorrowedFd<'_>>,
) -> Result<()> {
    let flags = F_ALLOW_MULTI | replaced.map_or(0, |_| F_REPLACE);
    let number = |fd: BorrowedFd<'_>| fd.as_raw_fd().unsigned_abs();
    let mut attr =
        [number(cgroup), number(program), ATTACH_CGROUP_DEVICE, flags, replaced.map_or(0, number)];
    // SAFETY: target, program, attach type, flags and program to replace; no address.
    unsafe { bpf(PROG_ATTACH, &mut attr) }.map(drop)
}

pub(crate) fn detach_device_program(cgroup: BorrowedFd<'_>, program: BorrowedFd<'_>) -> Result<()> {
    let [cgroup, program] = [cgroup, program].map(|fd| fd.as_raw_fd().unsigned_abs());
    // SAFETY: target, program and attach type; no address.
    unsafe { bpf(PROG_DETACH, &mut [cgroup, program, ATTACH_CGROUP_DEVICE]) }.map(drop)
}

/// Returns the ids of the device programs that are attached to `cgroup` itself.
pub(crate) fn device_program_ids(cgroup: BorrowedFd<'_>) -> Result<Vec<u32>> {
    #[repr(C)]
    struct Query {
        target: u32,
        attach_type: u32,
        flags: [u32; 2],
        ids: u64,
        count: u32,
        /// Some kernels write a revision here whatever size they were given.
        rest: [u32; 25],
    }
    let mut ids = vec![0; MAX_PROGRAMS];
    let mut attr = Query {
        target: cgroup.as_raw_fd().unsigned_abs(),
        attach_type: ATTACH_CGROUP_DEVICE,
        flags: [0; 2],
        ids: ids.as_mut_ptr() as u64,
        count: MAX_PROGRAMS as u32,
        rest: [0; 25],
    };
    // SAFETY: `ids` has room for `count` numbers.
    unsafe { bpf(PROG_QUERY, &mut attr) }?;
    ids.truncate(attr.count as usize);
    Ok(ids)
}

pub(crate) fn open_program(id: u32) -> Result<OwnedFd> {
    // SAFETY: the argument is one id, and the result is a new descriptor.
    unsafe { bpf(PROG_GET_FD_BY_ID, &mut [id]).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

pub(crate) fn program_info(program: BorrowedFd<'_>) -> Result<ProgramInfo> {
    #[repr(C)]
    struct GetInfo {
        fd: u32,
        length: u32,
        info: u64,
    }
    let mut info = ProgramInfo::default();
    let mut attr = GetInfo {
        fd: program.as_raw_fd().unsigned_abs(),
        length: size_of::<ProgramInfo>() as u32,
        info: ptr::from_mut(&mut info) as u64,
    };
    // SAFETY: `info` is `length` bytes long, and the addresses and lengths within it are zero.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut attr) }?;
    Ok(info)
}
