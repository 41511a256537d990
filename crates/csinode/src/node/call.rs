//! What every call on a volume has: its lock, its deadline, and an error without secrets.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nodekit_types::text::printable;

use super::Node;
use super::locks::pending;
use crate::machine::volume_lock::VolumeLock;
use crate::types::paths::validated;
use crate::types::secrets::Secrets;
use crate::{Driver, Error, ErrorKind, Result, wait};

/// Far more than CSI's 128, which some drivers' ids exceed.
const LONGEST_ID: usize = 4096;

/// How long past its deadline a call is waited for. Work that stops at the deadline needs a moment to
/// undo what it did, and its own error says more than `StillRunning` would.
pub(crate) const GRACE: Duration = Duration::from_millis(500);

/// What a call is about.
pub(super) struct Subject {
    verb: &'static str,
    volume_id: String,
    paths: Vec<PathBuf>,
    secrets: Secrets,
}

impl Subject {
    pub(super) fn new(verb: &'static str, volume_id: &str) -> Self {
        let (paths, secrets) = Default::default();
        Self { verb, volume_id: volume_id.to_owned(), paths, secrets }
    }

    /// Adds a path of the request. One that is not valid is left for the work to refuse.
    pub(super) fn at(mut self, path: &Path) -> Self {
        self.paths.extend(validated("path", path).ok());
        self
    }

    pub(super) fn hiding(self, secrets: Secrets) -> Self {
        Self { secrets, ..self }
    }
}

pub(crate) fn still_running() -> Error {
    let message = "the deadline has passed while the call waits for a server or a device. It keeps \
                   the volume locked, and may yet take effect";
    Error::new(ErrorKind::StillRunning, message)
}

/// `work`, with the caller's tokio runtime as the current one on whichever thread runs it.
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
    /// Does `work` with the volume locked. Any path lookup can wait for ever for a hung server, so it
    /// runs on a thread that is left behind at the deadline.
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
        if volume_id.len() > LONGEST_ID {
            let message = format!("volume_id has more than {LONGEST_ID} bytes");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let result = self.locks.take(&volume_id, deadline).and_then(|turn| {
            let (node, paths) = (self.clone(), paths.clone());
            let locked = move || {
                let _lock = node.exclude_other_processes(turn.volume_id(), &paths, deadline)?;
                if Instant::now() >= deadline {
                    return Err(Error::new(ErrorKind::TimedOut, "the deadline has passed"));
                }
                work(&node, turn.volume_id())
            };
            if self.cancelled.is_some() {
                return locked();
            }
            let due = deadline.checked_add(GRACE).unwrap_or(deadline);
            mountns::shared::run_with_deadline(due, in_callers_runtime(locked))?
                .ok_or_else(still_running)?
        });
        result.map_err(|error| {
            let error = secrets.hide(error, &volume_id, &paths);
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
            Ok(lock.try_take()?.then_some(()))
        };
        wait::until(deadline, take)?.ok_or_else(pending)?;
        Ok(Some(lock))
    }
}
