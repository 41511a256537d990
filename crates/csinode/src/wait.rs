//! Polling for events that the kernel does not report.

use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fd::AsFd;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use crate::{Error, ErrorKind, Result};

/// How long the cleanup after a failed call may take, even past the call's deadline.
pub(crate) const UNDO_TIME_LIMIT: Duration = Duration::from_secs(10);

/// Calls `attempt` at growing intervals until it returns a value or an error, or the deadline
/// passes.
pub(crate) fn until<T>(
    deadline: Instant,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    nodekit_types::shared::until(deadline, || attempt().transpose()).transpose()
}

/// Polls `condition` as [`until`] does, and returns whether it became true in time.
pub(crate) fn until_true(
    deadline: Instant,
    mut condition: impl FnMut() -> Result<bool>,
) -> Result<bool> {
    Ok(until(deadline, || Ok(condition()?.then_some(())))?.is_some())
}

/// Returns `deadline`, or the time `seconds` from now if that is earlier.
pub(crate) fn at_most(seconds: u64, deadline: Instant) -> Instant {
    deadline.min(Instant::now() + Duration::from_secs(seconds))
}

/// Takes an exclusive `flock`, which lasts until every copy of the descriptor is closed.
pub(crate) fn lock(file: impl AsFd, path: &Path, deadline: Instant) -> Result<()> {
    let locked = until(deadline, || match flock(&file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(Some(())),
        Err(Errno::AGAIN) => Ok(None),
        Err(errno) => Err(Error::io("lock", path, errno)),
    });
    locked?.ok_or_else(|| {
        let problem = "is locked by another process, such as a mkfs or fsck from an earlier call";
        let fix = "retry when that process has finished; `lslocks` shows which it is";
        Error::refusal(ErrorKind::StillRunning, "device-locked", path, problem, fix)
    })
}
