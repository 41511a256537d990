//! The mount events of fanotify(7), which Linux has from 6.15.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use rustix::io::Errno;

use super::errno::checked;

const FAN_REPORT_MNT: u32 = 0x4000;
const FAN_MARK_MNTNS: u32 = 0x110;
const FAN_MNT_ATTACH: u64 = 0x0100_0000;
const FAN_MNT_DETACH: u64 = 0x0200_0000;
const FAN_EVENT_INFO_TYPE_MNT: u8 = 7;

/// A `fanotify_event_metadata` of 24 bytes, and then a `fanotify_event_info_mnt`.
const EVENT_BYTES: usize = 40;

/// The queue of a namespace's mount events. It does not keep the namespace alive.
#[derive(Debug)]
pub(crate) struct MountEvents(OwnedFd);

/// Returns the unique ID in an event. The event for a full queue has none.
fn mount_of(event: &[u8]) -> Option<u64> {
    let length = u32::from_ne_bytes(*event.first_chunk()?);
    let is_known =
        length as usize == EVENT_BYTES && event.get(24) == Some(&FAN_EVENT_INFO_TYPE_MNT);
    Some(u64::from_ne_bytes(*event.get(32..)?.first_chunk()?)).filter(|_| is_known)
}

impl MountEvents {
    pub(crate) fn of(namespace: BorrowedFd<'_>) -> Result<Self, Errno> {
        let flags = FAN_REPORT_MNT | libc::FAN_CLOEXEC | libc::FAN_NONBLOCK;
        // SAFETY: the call takes no pointer.
        let fd = checked(unsafe { libc::fanotify_init(flags, 0) }.into())? as i32;
        // SAFETY: the descriptor is new, and nothing else owns it.
        let queue = unsafe { OwnedFd::from_raw_fd(fd) };
        let (how, mask) = (libc::FAN_MARK_ADD | FAN_MARK_MNTNS, FAN_MNT_ATTACH | FAN_MNT_DETACH);
        // SAFETY: with a null path, the call marks the descriptor and reads no memory.
        let marked =
            unsafe { libc::fanotify_mark(fd, how, mask, namespace.as_raw_fd(), ptr::null()) };
        checked(marked.into()).map(|_| Self(queue))
    }

    /// Empties the queue, and returns the unique IDs of the mounts that were attached, moved or
    /// detached. The kernel queues an event before the call that caused it returns.
    ///
    /// Returns `None` if an event may have been lost.
    pub(crate) fn take(&self) -> Option<Vec<u64>> {
        let (mut ids, mut buffer) = (Some(Vec::new()), [0; 100 * EVENT_BYTES]);
        loop {
            let length = match rustix::io::read(&self.0, &mut buffer) {
                Ok(length @ 1..) => length,
                Err(Errno::AGAIN) => return ids,
                _ => return None,
            };
            for event in buffer[..length].chunks(EVENT_BYTES) {
                match (&mut ids, mount_of(event)) {
                    (Some(ids), Some(id)) => ids.push(id),
                    _ => ids = None,
                }
            }
        }
    }
}
