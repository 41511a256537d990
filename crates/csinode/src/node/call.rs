//! What every call on a volume goes through: locking, the deadline, and masking secrets in errors.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nodekit_types::text::printable;

use super::locks::pending;
use super::service::Node;
use crate::machine::volume_lock::VolumeLock;
use crate::types::advice;
use crate::types::paths::validated;
use crate::types::secrets::Secrets;
use crate::{Driver, Error, ErrorKind, Result, wait};

/// The limit on a volume ID. CSI's is 128 bytes, but some drivers exceed that.
const MAX_ID_BYTES: usize = 4096;

/// How long to wait for a call after its deadline. Work that stops at the deadline needs a moment
/// to clean up, and its own error is more useful than `StillRunning`.
pub(crate) const GRACE: Duration = Duration::from_millis(500);

/// The operation, volume, paths and secrets of a call, for its locks and its error.
pub(super) struct Subject {
    verb: &'static str,
    volume_id: String,
    paths: Vec<PathBuf>,
    secrets: Secrets,
}

impl Subject {
    pub(super) fn new(verb: &'static str, volume_id: &str, secrets: Secrets) -> Self {
        Self { verb, volume_id: volume_id.to_owned(), paths: Vec::new(), secrets }
    }

    /// Adds a path of the request. An invalid path is skipped here, and rejected by the work.
    pub(super) fn at(mut self, path: &Path) -> Self {
        self.paths.extend(validated("path", path).ok());
        self
    }
}

pub(crate) fn still_running() -> Error {
    let message = "the deadline passed while the call was waiting for a server or a device. The \
                   call keeps the volume locked, and may still take effect";
    Error::new(ErrorKind::StillRunning, message)
}

/// Wraps `work` so that the caller's tokio runtime is current on whichever thread runs it.
pub(crate) fn in_callers_runtime<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    #[cfg(feature = "grpc")]
    let runtime = tokio::runtime::Handle::try_current().ok();
    move || {
        #[cfg(feature = "grpc")]
        let _entered = runtime.as_ref().map(tokio::runtime::Handle::enter);
        work()
    }
}

impl<D: Driver> Node<D> {
    /// Runs `work` with the volume locked. Any path lookup can block forever on a hung server, so
    /// the work runs on a thread that is abandoned at the deadline.
    pub(super) fn call<T: Send + 'static>(
        &self,
        subject: Subject,
        deadline: Instant,
        work: impl FnOnce(&Self, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Subject { verb, volume_id, paths, secrets } = subject;
        if volume_id.is_empty() {
            return Err(Error::missing("volume_id"));
        }
        if volume_id.len() > MAX_ID_BYTES {
            let message = format!("volume_id has more than {MAX_ID_BYTES} bytes");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let result = self.locks.take(&volume_id, deadline).and_then(|guard| {
            let (node, paths) = (self.clone(), paths.clone());
            let locked = move || {
                let _lock = node.exclude_other_processes(guard.volume_id(), &paths, deadline)?;
                if Instant::now() >= deadline {
                    return Err(Error::new(ErrorKind::TimedOut, "the deadline has passed"));
                }
                work(&node, guard.volume_id())
            };
            if self.cancelled.is_some() {
                return locked();
            }
            let due = deadline.checked_add(GRACE).unwrap_or(deadline);
            let (sender, receiver) = mpsc::channel();
            let work = in_callers_runtime(move || drop(sender.send(locked())));
            self.machine.run_with_deadline(due, Box::new(work))?;
            receiver.try_recv().map_err(|_| still_running())?
        });
        result.map_err(|error| {
            let error = secrets.hide(advice::reword(error, &paths), &volume_id, &paths);
            error.during(format_args!("{verb} volume {}", printable(&volume_id)))
        })
    }

    fn exclude_other_processes(
        &self,
        volume_id: &str,
        paths: &[PathBuf],
        deadline: Instant,
    ) -> Result<Option<VolumeLock>> {
        let directory = self.lock_directory.as_deref();
        let Some(lock) = self.machine.volume_lock(volume_id, directory, paths)? else {
            return Ok(None);
        };
        let take = || {
            if self.cancelled.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
                return Err(Error::new(ErrorKind::TimedOut, "it was cancelled before it began"));
            }
            lock.try_take()
        };
        if wait::until_true(deadline, take)? { Ok(Some(lock)) } else { Err(pending()) }
    }
}
