//! Running a probe process with a deadline, and keeping track of the ones that get stuck.

use std::ffi::CString;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rustix::io::Errno;

use crate::sys::{Probe, ProbeResult, ProbedMount};
use crate::worker::{self, MAX_STUCK, Queue, QueueGuard, QueueKey};
use crate::{Error, Result, Target, bytes, wait};

/// Probes that were killed and have not exited. A FUSE request that the server has read cannot be
/// interrupted.
static STUCK: Mutex<Vec<(QueueKey, Probe)>> = Mutex::new(Vec::new());

fn stuck_probes() -> MutexGuard<'static, Vec<(QueueKey, Probe)>> {
    let mut stuck = STUCK.lock().unwrap_or_else(PoisonError::into_inner);
    stuck.retain(|(_, probe)| probe.result().is_none());
    stuck
}

/// Probes `path` from a child process. The caller itself does not look the path up.
pub(super) fn run(path: &Path, deadline: Instant) -> Result<(ProbeResult, ProbedMount)> {
    let hung = Ok((ProbeResult::Hung, ProbedMount::default()));
    if Instant::now() >= deadline {
        return Err(worker::deadline_passed());
    }
    let c_path = CString::new(bytes::of(path)).map_err(|_| Error::os(Errno::INVAL))?;
    let key = QueueKey::new(Queue::Probe, &Target::from(path));
    let Some(_guard) = QueueGuard::wait(key.clone(), deadline) else { return hung };
    let hung_devices: Vec<_> = {
        let stuck = stuck_probes();
        // A probe that has no device is stuck on the way to the mount, which counts for its own
        // path only.
        let mut same_path = stuck.iter().filter(|(other, _)| *other == key).peekable();
        let was_stuck = same_path.peek().is_some();
        if same_path.any(|(_, probe)| probe.device().is_none()) {
            return hung;
        }
        if stuck.len() >= MAX_STUCK {
            return if was_stuck { hung } else { Err(worker::too_many_stuck()) };
        }
        stuck.iter().filter_map(|(_, probe)| probe.device()).collect()
    };
    let probe = Probe::start(&c_path, &hung_devices).map_err(Error::os)?;
    if let Some(result) = wait::until(deadline, || probe.result()) {
        return Ok((result, probe.mount()));
    }
    probe.kill();
    if wait::until(wait::in_millis(50), || probe.result()).is_none() {
        stuck_probes().push((key, probe));
    }
    hung
}
