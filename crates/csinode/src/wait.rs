//! Waiting for what sends no notice.

use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fd::AsFd;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use crate::{Error, ErrorKind, Result};

/// How long undoing a failed call may take, even past its deadline.
pub(crate) const UNDO_TIME_LIMIT: Duration = Duration::from_secs(10);

/// Calls `attempt`, ever less often, until it gives something, fails, or the deadline has passed.
pub(crate) fn until<T>(
    deadline: Instant,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    nodekit_types::shared::until(deadline, || attempt().transpose()).transpose()
}

/// `deadline`, or `seconds` from now if that is sooner.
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
        let fault =
            "is locked by another process, such as a mkfs or fsck that an earlier call started";
        let fix = "call again when that has finished; `lslocks` names it";
        Error::refusal(ErrorKind::StillRunning, "device-locked", path, fault, fix)
    })
}
