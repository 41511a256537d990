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

/// A call on a volume that has ended, for a log. It prints on one line, and holds no secret.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    method: &'static str,
    volume_id: &'a str,
    path: &'a Path,
    elapsed: Duration,
    result: Result<&'a Report, &'a Error>,
}

impl<'a> Call<'a> {
    /// Its name, such as `NodePublishVolume`.
    pub fn method(&self) -> &'static str {
        self.method
    }

    /// The request's volume.
    pub fn volume_id(&self) -> &'a str {
        self.volume_id
    }

    /// The request's staging, target or volume path.
    pub fn path(&self) -> &'a Path {
        self.path
    }

    /// How long it took, its wait for the volume included.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Its findings, for which CSI's answers have no room, or its error.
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
            Ok(report) => report.findings().iter().fold(f.write_str("ok"), |written, it| {
                written.and_then(|()| {
                    write!(f, "; {}[{}]: {}", it.severity(), it.code(), printable(&it.to_string()))
                })
            }),
        }
    }
}

/// Does `work`, which may block, on a thread of its own. It is for a service that is written by hand.
///
/// Unlike tokio's `spawn_blocking`, it does not panic when no thread can be started, and work that
/// is stuck keeps neither other work from starting nor the runtime from ending. Half a second after
/// the deadline it gives [`ErrorKind::StillRunning`], and the work goes on. A panic is an
/// [`ErrorKind::Other`].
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
    let answer = timeout_at(due.into(), receiver).await.map_err(|_| still_running())?;
    // The panic's own words could hold a secret, and its hook has printed them.
    answer.unwrap_or_else(|_| Err(Error::new(ErrorKind::Other, "the plugin panicked")))
}

/// A flag that is set when the future that owns this is dropped.
struct Cancellation(Arc<AtomicBool>);

impl Drop for Cancellation {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// What a call's work is given.
pub(super) struct Turn<'a> {
    pub(super) volume_id: &'a str,
    pub(super) path: &'a str,
    pub(super) deadline: Instant,
    pub(super) cancelled: Arc<AtomicBool>,
}

/// What a server that stops must wait for.
#[derive(Default)]
struct Closing {
    is_closed: bool,
    /// The latest deadline of any work that has begun.
    last_deadline: Option<Instant>,
}

/// An answer, and the findings for the observer.
pub(super) type Noted<T> = (T, Report);

pub(super) type Observer = Arc<dyn Fn(&Call<'_>) + Send + Sync>;

#[derive(Clone)]
pub(super) struct Workers {
    pub(super) time_limit: Duration,
    pub(super) observer: Observer,
    /// The node has locks of its own, but a call that waits for those can neither be cancelled nor
    /// keep its place. Here it can, and it holds no thread.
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

    /// Waits for the volume's turn, then does `work`. Once it has begun, dropping this future neither
    /// stops it nor gives up the turn.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        method: &'static str,
        (volume_id, path): (String, String),
        work: impl FnOnce(Turn<'_>) -> Result<Noted<T>> + Send + 'static,
    ) -> Result<T> {
        let (started, limit, observer) = (Instant::now(), self.time_limit, self.observer.clone());
        let turn = tokio::time::timeout(limit, self.queue(&volume_id).lock_owned()).await;
        let deadline = Instant::now() + limit;
        let running = self.begin(deadline)?;
        let cancellation = Cancellation(Arc::default());
        let cancelled = cancellation.0.clone();
        let work = move || {
            let (volume_id, path, _running) = (volume_id.as_str(), path.as_str(), running);
            let ended = match &turn {
                Ok(_) => work(Turn { volume_id, path, deadline, cancelled }),
                Err(_) => Err(pending()),
            };
            let result = ended.as_ref().map(|(_, report)| report);
            let call =
                Call { method, volume_id, path: path.as_ref(), elapsed: started.elapsed(), result };
            // `eprintln!` panics once the log has gone, and the work is done all the same.
            let _ = catch_unwind(AssertUnwindSafe(|| observer(&call)));
            ended.map(|(answer, _)| answer)
        };
        blocking(deadline, work).await
    }

    fn begin(&self, deadline: Instant) -> Result<OwnedRwLockReadGuard<()>> {
        let mut closing = self.closing.lock().unwrap_or_else(PoisonError::into_inner);
        let running = self.running.clone().try_read_owned().ok().filter(|_| !closing.is_closed);
        let running =
            running.ok_or_else(|| Error::new(ErrorKind::Unavailable, "the plugin is stopping"))?;
        closing.last_deadline = closing.last_deadline.max(Some(deadline));
        Ok(running)
    }

    /// Lets no more work begin, and waits until all has ended or passed its deadline, also that of
    /// cancelled calls.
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
