//! Whether a thread that has been joined is still a member of its process.

use std::mem::MaybeUninit;

use rustix::process::{Pid, getpid};

/// Whether the kernel has removed the thread `id` from the calling process.
pub(crate) fn has_left_process(id: Pid) -> bool {
    let (process, thread) = (getpid().as_raw_pid(), id.as_raw_pid());
    // SAFETY: signal 0 is not sent.
    if unsafe { libc::syscall(libc::SYS_tgkill, process, thread, 0) } == 0 {
        return false;
    }
    // The kernel frees the ID just before it takes the thread off the process's list, and does both
    // under the process's signal lock. This call takes that lock.
    let mut pending = MaybeUninit::uninit();
    // SAFETY: it only writes the set.
    unsafe { libc::sigpending(pending.as_mut_ptr()) };
    true
}
