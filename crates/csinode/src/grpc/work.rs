//! Running the node's blocking calls for an asynchronous server.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use nodekit_types::Report;
use nodekit_types::text::printable;
use tokio::sync::{Mutex as Queue, RwLock};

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
    /// Whether the server has stopped. Each piece of work holds it for reading.
    is_closed: Arc<RwLock<bool>>,
}

impl Workers {
    pub(super) fn new() -> Self {
        let (queues, is_closed) = Default::default();
        Self { time_limit: Duration::from_secs(600), observer: Arc::new(|_| ()), queues, is_closed }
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

    /// Waits for the volume's turn, then does `work` with the volume's id, the path and a deadline.
    /// Once it has begun, dropping this future neither stops it nor gives up the turn.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        method: &'static str,
        (volume_id, path): (String, String),
        work: impl FnOnce(&str, &str, Instant) -> Result<Noted<T>> + Send + 'static,
    ) -> Result<T> {
        let (started, limit, observer) = (Instant::now(), self.time_limit, self.observer.clone());
        let turn = tokio::time::timeout(limit, self.queue(&volume_id).lock_owned()).await;
        let running = self.is_closed.clone().read_owned().await;
        if *running {
            return Err(Error::new(ErrorKind::Unavailable, "the plugin is stopping"));
        }
        let ended = tokio::task::spawn_blocking(move || {
            let (volume_id, path, _running) = (volume_id.as_str(), path.as_str(), running);
            let ended = match &turn {
                Ok(_) => work(volume_id, path, Instant::now() + limit),
                Err(_) => Err(pending()),
            };
            let result = ended.as_ref().map(|(_, report)| report);
            let (path, elapsed) = (path.as_ref(), started.elapsed());
            observer(&Call { method, volume_id, path, elapsed, result });
            ended.map(|(answer, _)| answer)
        });
        // The panic's own words could hold a secret, and its hook has printed them.
        ended.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Other, "the plugin panicked")))
    }

    /// Lets no more work begin, and waits for all to end, also that of cancelled calls.
    pub(super) async fn close(&self) {
        *self.is_closed.write().await = true;
    }
}
