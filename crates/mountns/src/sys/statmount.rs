//! listmount(2) and statmount(2).

use std::ffi::CStr;
use std::mem::offset_of;
use std::ptr;

use libc::c_long;
use linux_raw_sys::general as raw;
use rustix::io::Errno;

use super::errno::checked;

/// `mnt_ns_id` is a namespace's unique ID (Linux 6.11), or 0 for the calling thread's.
fn request(mnt_ns_id: u64, mnt_id: u64, param: u64) -> raw::mnt_id_req {
    let size = if mnt_ns_id == 0 { raw::MNT_ID_REQ_SIZE_VER0 } else { raw::MNT_ID_REQ_SIZE_VER1 };
    raw::mnt_id_req { size, spare: 0, mnt_id, param, mnt_ns_id }
}

fn listmount(request: raw::mnt_id_req, ids: &mut [u64]) -> Result<usize, Errno> {
    let (out, most) = (ids.as_mut_ptr(), ids.len());
    // SAFETY: the kernel reads `request`, and writes at most `most` ids.
    let count =
        unsafe { libc::syscall(raw::__NR_listmount as c_long, &raw const request, out, most, 0) };
    Ok(checked(count)? as usize)
}

/// Returns the unique ID of some mount of a namespace.
pub(crate) fn first_mount(namespace: u64) -> Result<u64, Errno> {
    let mut id = [0];
    let count = listmount(request(namespace, raw::LSMT_ROOT as u64, 0), &mut id)?;
    if count == 0 { Err(Errno::NOENT) } else { Ok(id[0]) }
}

/// Returns the unique IDs of all the mounts below `parent`, in ascending order.
pub(crate) fn list_mounts(namespace: u64, parent: u64) -> Result<Vec<u64>, Errno> {
    const BATCH: usize = 1024;
    let mut ids = Vec::new();
    loop {
        let request = request(namespace, parent, ids.last().copied().unwrap_or(0));
        let known = ids.len();
        ids.resize(known + BATCH, 0);
        let count = listmount(request, &mut ids[known..])?;
        ids.truncate(known + count);
        if count < BATCH {
            return Ok(ids);
        }
    }
}

/// The result of statmount(2).
pub(crate) struct Statmount {
    pub(crate) fixed: raw::statmount,
    buffer: Vec<u8>,
}

impl Statmount {
    pub(crate) fn of(unique_id: u64, mask: u32) -> Result<Self, Errno> {
        Self::in_namespace(0, unique_id, mask)
    }

    pub(crate) fn in_namespace(namespace: u64, unique_id: u64, mask: u32) -> Result<Self, Errno> {
        const HEAD: usize = size_of::<raw::statmount>();
        let request = request(namespace, unique_id, mask.into());
        let mut buffer = vec![0u8; HEAD + 512];
        loop {
            let (out, size) = (buffer.as_mut_ptr(), buffer.len());
            // SAFETY: the kernel reads `request` and writes at most the buffer's length.
            let result = unsafe {
                libc::syscall(raw::__NR_statmount as c_long, &raw const request, out, size, 0)
            };
            match checked(result) {
                Err(Errno::OVERFLOW) if size < 1 << 24 => buffer.resize(size * 8, 0),
                Err(errno) => return Err(errno),
                Ok(_) => break,
            }
        }
        // SAFETY: the buffer is longer than the struct, which holds only integers.
        let fixed = unsafe { ptr::read_unaligned(buffer.as_ptr().cast()) };
        Ok(Self { fixed, buffer })
    }

    pub(crate) fn has(&self, mask: u32) -> bool {
        self.fixed.mask & u64::from(mask) == u64::from(mask)
    }

    /// Returns the string at `offset`, if the kernel filled in `field`.
    pub(crate) fn string(&self, field: u32, offset: u32) -> Option<&[u8]> {
        let rest = self.buffer.get(offset_of!(raw::statmount, str_) + offset as usize..)?;
        CStr::from_bytes_until_nul(rest).ok().filter(|_| self.has(field)).map(CStr::to_bytes)
    }
}
