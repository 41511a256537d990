//! Calls that can block for ever: one in flight for each target, on a thread that can be left.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, NamespaceId, Result, Target, threads};

/// How many threads, and how many probes, may be stuck before new work is refused.
pub(crate) const MOST_STUCK: usize = 64;

/// Work in different lanes does not queue, so that a stuck unmount holds up neither the probe that
/// diagnoses it nor the forced unmount that frees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Change,
    Rescue,
    Probe,
    /// Stands in for `flock` on a directory that cannot be locked.
    Lock,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(Lane, Option<NamespaceId>, PathBuf);

impl Key {
    /// The key of a directory, whatever its path.
    pub(crate) fn of_directory(name: String) -> Self {
        Self(Lane::Lock, None, name.into())
    }

    pub(crate) fn new(lane: Lane, target: &Target) -> Self {
        let namespace = target.namespace().map(|namespace| namespace.id());
        let path = target.shown();
        Self(
            lane,
            namespace.or_else(|| NamespaceId::current().ok()),
            std::path::absolute(&path).unwrap_or(path),
        )
    }
}

/// What is in flight, and when each caller stops waiting for it.
static IN_FLIGHT: Mutex<BTreeMap<Key, Instant>> = Mutex::new(BTreeMap::new());
static LANDED: Condvar = Condvar::new();

fn in_flight() -> MutexGuard<'static, BTreeMap<Key, Instant>> {
    IN_FLIGHT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The right to work on a target.
pub(crate) struct Turn(Key);

impl Turn {
    /// `None` if earlier work on it outlasts the deadline.
    pub(crate) fn wait(key: Key, deadline: Instant) -> Option<Self> {
        let patience = deadline.saturating_duration_since(Instant::now());
        let waited = LANDED.wait_timeout_while(in_flight(), patience, |all| all.contains_key(&key));
        let (mut all, _) = waited.unwrap_or_else(PoisonError::into_inner);
        (!all.contains_key(&key)).then(|| {
            all.insert(key.clone(), deadline);
            Self(key)
        })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        in_flight().remove(&self.0);
        LANDED.notify_all();
    }
}

pub(crate) fn too_many_stuck() -> Error {
    let message = format!("{MOST_STUCK} earlier calls are stuck in the kernel, so no more start");
    Error::new(ErrorKind::Busy, "too-many-stuck", message)
        .fix("bring their servers back, or free them with a forced unmount")
}

pub(crate) fn too_late() -> Error {
    Error::new(ErrorKind::TimedOut, "timed-out", "the deadline had already passed")
}

fn still_running(whose: &str) -> Error {
    let message = format!("{whose} is still running in the kernel, and may yet take effect");
    Error::new(ErrorKind::StillRunning, "still-running", message)
        .fix("call again later; if its server is gone for good, a forced unmount frees it")
}

/// How a piece of work is run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Manner {
    /// How long past the deadline work that watches the deadline itself may take to clean up.
    pub(crate) grace: Duration,
    /// Whether the work reaches a server of its own, and so must never block the calling thread.
    pub(crate) needs_thread: bool,
}

/// Runs `work` on a fresh thread, which inherits the caller's mount namespace.
pub(crate) fn run<T: Send + 'static>(
    key: Key,
    deadline: Instant,
    manner: Manner,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let lane = key.0;
    let turn = Turn::wait(key, deadline).ok_or_else(|| still_running("an earlier call on it"))?;
    let now = Instant::now();
    if now >= deadline {
        return Err(too_late());
    }
    let stuck = in_flight().iter().filter(|(key, due)| key.0 == lane && **due < now).count();
    if stuck >= MOST_STUCK {
        return Err(too_many_stuck());
    }
    let work = move || {
        let _turn = turn;
        work()
    };
    let due = deadline.checked_add(manner.grace).unwrap_or(deadline);
    threads::wait_for(due, manner.needs_thread, work)?.ok_or_else(|| still_running("the call"))?
}
