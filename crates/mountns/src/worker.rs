//! Calls that can block for ever: one in flight for each target, on a thread that can be left.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, NamespaceId, Result, Target, threads};

/// How many threads, and how many probes, may be stuck before new work is refused.
pub(crate) const MAX_STUCK: usize = 64;

/// Work in different lanes does not queue, so that a stuck unmount holds up neither the probe that
/// diagnoses it nor the forced unmount that frees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Queue {
    Change,
    ForcedUnmount,
    Probe,
    /// Stands in for `flock` on a directory that cannot be locked.
    Lock,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueKey(Queue, Option<NamespaceId>, PathBuf);

impl QueueKey {
    /// The key of a directory, whatever its path.
    pub(crate) fn of_directory(name: String) -> Self {
        Self(Queue::Lock, None, name.into())
    }

    pub(crate) fn new(queue: Queue, target: &Target) -> Self {
        let namespace = target.namespace().map(|namespace| namespace.id());
        let path = target.shown();
        Self(
            queue,
            namespace.or_else(|| NamespaceId::current().ok()),
            std::path::absolute(&path).unwrap_or(path),
        )
    }
}

/// What is in flight, and when each caller stops waiting for it.
static IN_FLIGHT: Mutex<BTreeMap<QueueKey, Instant>> = Mutex::new(BTreeMap::new());
static LANDED: Condvar = Condvar::new();

fn in_flight() -> MutexGuard<'static, BTreeMap<QueueKey, Instant>> {
    IN_FLIGHT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The right to work on a target.
pub(crate) struct QueueGuard(QueueKey);

impl QueueGuard {
    /// `None` if earlier work on it outlasts the deadline.
    pub(crate) fn wait(key: QueueKey, deadline: Instant) -> Option<Self> {
        let patience = deadline.saturating_duration_since(Instant::now());
        let waited = LANDED.wait_timeout_while(in_flight(), patience, |all| all.contains_key(&key));
        let (mut all, _) = waited.unwrap_or_else(PoisonError::into_inner);
        (!all.contains_key(&key)).then(|| {
            all.insert(key.clone(), deadline);
            Self(key)
        })
    }
}

impl Drop for QueueGuard {
    fn drop(&mut self) {
        in_flight().remove(&self.0);
        LANDED.notify_all();
    }
}

pub(crate) fn too_many_stuck() -> Error {
    let message = format!("{MAX_STUCK} earlier calls are stuck in the kernel, so no more start");
    Error::new(ErrorKind::Busy, "too-many-stuck", message)
        .fix("bring their servers back, or free them with a forced unmount")
}

pub(crate) fn deadline_passed() -> Error {
    Error::new(ErrorKind::TimedOut, "timed-out", "the deadline had already passed")
}

fn still_running(whose: &str) -> Error {
    let message = format!("{whose} is still running in the kernel, and may yet take effect");
    Error::new(ErrorKind::StillRunning, "still-running", message)
        .fix("call again later; if its server is gone for good, a forced unmount frees it")
}

/// How a piece of work is run.
#[derive(Clone, Copy, Default)]
pub(crate) struct RunOptions {
    /// How long past the deadline work that watches the deadline itself may take to clean up.
    pub(crate) grace: Duration,
    /// Whether the work reaches a server of its own, and so must never block the calling thread.
    pub(crate) needs_thread: bool,
}

/// Runs `work` on a fresh thread, which inherits the caller's mount namespace.
pub(crate) fn run<T: Send + 'static>(
    key: QueueKey,
    deadline: Instant,
    options: RunOptions,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let queue = key.0;
    let guard =
        QueueGuard::wait(key, deadline).ok_or_else(|| still_running("an earlier call on it"))?;
    let now = Instant::now();
    if now >= deadline {
        return Err(deadline_passed());
    }
    let stuck = in_flight().iter().filter(|(key, due)| key.0 == queue && **due < now).count();
    if stuck >= MAX_STUCK {
        return Err(too_many_stuck());
    }
    let work = move || {
        let _guard = guard;
        work()
    };
    let due = deadline.checked_add(options.grace).unwrap_or(deadline);
    threads::wait_for(due, options.needs_thread, work)?.ok_or_else(|| still_running("the call"))?
}
