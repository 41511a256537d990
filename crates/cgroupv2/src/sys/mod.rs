//! System calls that know nothing of cgroup handles. All of the crate's unsafe code is here, apart
//! from the one call in `Cgroup::fork`.

pub(crate) mod bpf;
pub(crate) mod clone;
pub(crate) mod exec;
pub(crate) mod fs;
pub(crate) mod start;

use std::time::Duration;

use rustix::event::Timespec;
use rustix::io::Errno;

pub(crate) fn errno_of(error: &std::io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::INVAL)
}

/// Converts a timeout for `poll(2)`. It is capped at one day, which every kernel accepts.
pub(crate) fn timeout(time: Duration) -> Timespec {
    let time = time.min(Duration::from_secs(86_400));
    Timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ }
}

pub(crate) fn thread_id() -> u32 {
    rustix::thread::gettid().as_raw_pid().unsigned_abs()
}
