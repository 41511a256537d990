//! Runs calls that can block forever, one at a time for each target, on threads that the caller can
//! abandon.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::mutex::lock;
use crate::{Error, ErrorKind, Namespace, NamespaceId, Result, Target, threads};

/// How many threads, and how many probes, may be stuck before new work is refused.
pub(crate) const MAX_STUCK: usize = 64;

/// Calls in different queues do not wait for each other. So a stuck unmount delays neither the
/// probe that diagnoses it nor the forced unmount that releases it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Queue {
    Change,
    ForcedUnmount,
    Probe,
    /// Replaces `flock` for a directory that cannot be locked.
    Lock,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueKey(Queue, Option<NamespaceId>, PathBuf);

impl QueueKey {
    /// Returns the key of a directory, given a name that does not depend on its path.
    pub(crate) fn of_directory(name: String) -> Self {
        Self(Queue::Lock, None, name.into())
    }

    pub(crate) fn new(queue: Queue, target: &Target) -> Self {
        let namespace =
            target.namespace().map(Namespace::id).or_else(|| NamespaceId::current().ok());
        let path = target.display_path();
        Self(queue, namespace, std::path::absolute(&path).unwrap_or(path))
    }
}

/// The calls that are running, each with its caller's deadline.
static IN_FLIGHT: Mutex<BTreeMap<QueueKey, Instant>> = Mutex::new(BTreeMap::new());
static FINISHED: Condvar = Condvar::new();

/// Exclusive access to a target within one queue.
pub(crate) struct QueueGuard(QueueKey);

impl QueueGuard {
    /// Waits for earlier work on the target. Returns `None` if that is still running at the
    /// deadline.
    pub(crate) fn wait(key: QueueKey, deadline: Instant) -> Option<Self> {
        let timeout = deadline.saturating_duration_since(Instant::now());
        let waited =
            FINISHED.wait_timeout_while(lock(&IN_FLIGHT), timeout, |all| all.contains_key(&key));
        let (mut all, _) = waited.unwrap_or_else(PoisonError::into_inner);
        (!all.contains_key(&key)).then(|| {
            all.insert(key.clone(), deadline);
            Self(key)
        })
    }
}

impl Drop for QueueGuard {
    fn drop(&mut self) {
        lock(&IN_FLIGHT).remove(&self.0);
        FINISHED.notify_all();
    }
}

pub(crate) fn too_many_stuck() -> Error {
    let message =
        format!("{MAX_STUCK} earlier calls are stuck in the kernel, so no more are started");
    Error::new(ErrorKind::Busy, "too-many-stuck", message)
        .fix("restore their servers, or release them with a forced unmount")
}

pub(crate) fn deadline_passed() -> Error {
    Error::new(ErrorKind::TimedOut, "timed-out", "the deadline had already passed")
}

pub(crate) fn still_running(which_call: &str) -> Error {
    let message = format!("{which_call} is still running in the kernel, and may yet take effect");
    Error::new(ErrorKind::StillRunning, "still-running", message)
        .fix("try again later; if the server will not come back, a forced unmount ends the call")
}

/// How a piece of work is run.
#[derive(Clone, Copy, Default)]
pub(crate) struct RunOptions {
    /// The extra time for cleanup, for work that watches the deadline itself.
    pub(crate) grace: Duration,
    /// Whether the work contacts a server, and so must never run on the calling thread.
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
    let guard = QueueGuard::wait(key, deadline)
        .ok_or_else(|| still_running("an earlier call on this target"))?;
    let now = Instant::now();
    if now >= deadline {
        return Err(deadline_passed());
    }
    let stuck = lock(&IN_FLIGHT).iter().filter(|(key, due)| key.0 == queue && **due < now).count();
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
