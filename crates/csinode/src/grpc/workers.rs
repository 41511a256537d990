//! Running the node's blocking calls for an asynchronous server.

use std::collections::HashMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use nodekit_types::Report;
use nodekit_types::text::printable;
use tokio::sync::{Mutex as Queue, OwnedRwLockReadGuard, RwLock, oneshot};
use tokio::time::timeout_at;

use crate::node::call::{GRACE, in_callers_runtime, still_running};
use crate::node::locks::pending;
use crate::{Error, ErrorKind, Result};

/// A finished call on a volume, for logging. It prints on one line, and contains no secrets.
///
/// ```
/// use csinode::Driver;
/// use csinode::grpc::NodeService;
///
/// fn log_failures<D: Driver>(service: NodeService<D>) -> NodeService<D> {
///     service.observer(|call| {
///         if call.result().is_err() {
///             eprintln!("{call}");
///         }
///     })
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    method: &'static str,
    volume_id: &'a str,
    path: &'a Path,
    elapsed: Duration,
    result: Result<&'a Report, &'a Error>,
}

impl<'a> Call<'a> {
    /// Returns the name of the RPC, such as `NodePublishVolume`.
    pub fn method(&self) -> &'static str {
        self.method
    }

    /// Returns the request's volume ID.
    pub fn volume_id(&self) -> &'a str {
        self.volume_id
    }

    /// Returns the request's staging, target or volume path.
    pub fn path(&self) -> &'a Path {
        self.path
    }

    /// Returns how long the call took, including its wait for the volume.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Returns the call's findings, for which CSI responses have no field.
    ///
    /// # Errors
    ///
    /// Returns the call's error if it failed.
    pub fn result(&self) -> Result<&'a Report, &'a Error> {
        self.result
    }
}

impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (volume, path) = (printable(self.volume_id), printable(self.path));
        write!(f, "{} {volume} at {path} ({:.1?}): ", self.method, self.elapsed)?;
        match self.result {
            Err(error) => write!(f, "{:?}: {}", error.kind(), printable(&error.to_string())),
            Ok(report) => {
                f.write_str("ok")?;
                report.findings().iter().try_for_each(|it| {
                    write!(f, "; {}[{}]: {}", it.severity(), it.code(), printable(&it.to_string()))
                })
            }
        }
    }
}

/// Runs blocking `work` on its own thread. See [`unary`](super::unary()) for an example.
///
/// Unlike tokio's `spawn_blocking`, it does not panic if no thread can be started. Stuck work does
/// not keep other work from starting, or the runtime from shutting down.
///
/// # Errors
///
/// - The error of `work`, or [`ErrorKind::Other`] if it panics.
/// - [`ErrorKind::StillRunning`] half a second after the deadline. The work continues.
/// - [`ErrorKind::Exhausted`] if no thread can be started while a FUSE or network filesystem is
///   mounted. Without such a mount, the work runs on the calling thread.
pub async fn blocking<T: Send + 'static>(
    deadline: Instant,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    mountns::shared::spawn(in_callers_runtime(move || {
        if let Ok(result) = catch_unwind(AssertUnwindSafe(work)) {
            let _ = sender.send(result);
        }
    }))?;
    let due = deadline.checked_add(GRACE).unwrap_or(deadline);
    let response = timeout_at(due.into(), receiver).await.map_err(|_| still_running())?;
    // The panic message could contain a secret, and the panic hook has already printed it.
    response.unwrap_or_else(|_| Err(Error::new(ErrorKind::Other, "the plugin panicked")))
}

/// A flag that is set when the future that owns this is dropped.
struct Cancellation(Arc<AtomicBool>);

impl Drop for Cancellation {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// What a server must wait for when it shuts down.
#[derive(Default)]
struct Closing {
    is_closed: bool,
    /// The latest deadline of any work that has begun.
    last_deadline: Option<Instant>,
}

/// A response, and the findings for the observer.
pub(super) type WithReport<T> = (T, Report);

pub(super) type Observer = Arc<dyn Fn(&Call<'_>) + Send + Sync>;

#[derive(Clone)]
pub(super) struct Workers {
    pub(super) time_limit: Duration,
    pub(super) observer: Observer,
    /// The node has its own locks, but a call that waits for those cannot be cancelled, does not
    /// keep its position, and occupies a thread. These queues have none of those problems.
    queues: Arc<Mutex<HashMap<String, Weak<Queue<()>>>>>,
    closing: Arc<Mutex<Closing>>,
    /// Each piece of work holds it for reading.
    running: Arc<RwLock<()>>,
}

impl Workers {
    pub(super) fn new() -> Self {
        let (queues, closing, running) = Default::default();
        let (time_limit, observer) = (Duration::from_secs(600), Arc::new(|_: &Call<'_>| ()));
        Self { time_limit, observer, queues, closing, running }
    }

    fn queue(&self, volume_id: &str) -> Arc<Queue<()>> {
        let mut queues = self.queues.lock().unwrap_or_else(PoisonError::into_inner);
        queues.get(volume_id).and_then(Weak::upgrade).unwrap_or_else(|| {
            if queues.len() == queues.capacity() {
                queues.retain(|_, queue| queue.strong_count() > 0);
            }
            let queue = Arc::default();
            queues.insert(volume_id.to_owned(), Arc::downgrade(&queue));
            queue
        })
    }

    /// Waits for earlier calls on the volume, then runs `work` with its deadline and a cancellation
    /// flag. Once the work has started, dropping this future neither stops it nor unlocks the
    /// volume.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        method: &'static str,
        (volume_id, path): (String, String),
        work: impl FnOnce(Instant, Arc<AtomicBool>) -> Result<WithReport<T>> + Send + 'static,
    ) -> Result<T> {
        let (started, limit, observer) = (Instant::now(), self.time_limit, self.observer.clone());
        let turn = tokio::time::timeout(limit, self.queue(&volume_id).lock_owned()).await;
        let deadline = Instant::now() + limit;
        let running = self.begin(deadline)?;
        let cancellation = Cancellation(Arc::default());
        let cancelled = cancellation.0.clone();
        let work = move || {
            let (volume_id, path, _running) = (volume_id.as_str(), Path::new(&path), running);
            let ended = match &turn {
                Ok(_) => work(deadline, cancelled),
                Err(_) => Err(pending()),
            };
            let result = ended.as_ref().map(|(_, report)| report);
            let call = Call { method, volume_id, path, elapsed: started.elapsed(), result };
            // `eprintln!` panics if stderr is closed, which must not fail a finished call.
            let _ = catch_unwind(AssertUnwindSafe(|| observer(&call)));
            ended.map(|(response, _)| response)
        };
        blocking(deadline, work).await
    }

    fn begin(&self, deadline: Instant) -> Result<OwnedRwLockReadGuard<()>> {
        let mut closing = self.closing.lock().unwrap_or_else(PoisonError::into_inner);
        let running = self.running.clone().try_read_owned().ok().filter(|_| !closing.is_closed);
        let stopping = || Error::new(ErrorKind::Unavailable, "the plugin is stopping");
        let running = running.ok_or_else(stopping)?;
        closing.last_deadline = closing.last_deadline.max(Some(deadline));
        Ok(running)
    }

    /// Rejects new work, and waits until all running work has ended or passed its deadline. That
    /// includes the work of cancelled calls.
    pub(super) async fn close(&self) {
        let last_deadline = {
            let mut closing = self.closing.lock().unwrap_or_else(PoisonError::into_inner);
            closing.is_closed = true;
            closing.last_deadline
        };
        if let Some(deadline) = last_deadline {
            let _ = timeout_at((deadline + GRACE).into(), self.running.write()).await;
        }
    }
}
