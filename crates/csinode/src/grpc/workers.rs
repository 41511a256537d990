//! Running a call in its turn and to its end, whatever its client does.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nodekit_types::Report;
use tokio::sync::{OwnedMutexGuard, OwnedRwLockReadGuard, oneshot};
use tokio::time::timeout_at;
use tonic::body::Body;
use tonic::codegen::http;

use super::call::Call;
use super::incoming::{Incoming, Plugin, in_current_call};
use super::panics::{catch, catch_async, panicked};
use super::pool::Pool;
use super::turns::Key;
use crate::Result;
use crate::node::call::{GRACE, in_callers_runtime, still_running};
use crate::node::locks::pending;

tokio::task_local! {
    /// The turn of the controller's call that is running.
    static TURN: Arc<Turn>;
}

/// Runs blocking `work` on its own thread. See [`unary`](super::unary()) for an example.
///
/// Unlike tokio's `spawn_blocking`, it does not panic if no thread can be started. Stuck work does
/// not keep other work from starting, or the runtime from shutting down. In a controller's method,
/// the call keeps its turn until the work ends, even if the method has returned.
///
/// # Errors
///
/// - The error of `work`, or [`Other`](crate::ErrorKind::Other) if it panics.
/// - [`StillRunning`](crate::ErrorKind::StillRunning) half a second after the deadline. The work
///   continues.
/// - [`Exhausted`](crate::ErrorKind::Exhausted) if no thread can be started while a FUSE or network
///   filesystem is mounted. Without such a mount, the work runs on the calling thread.
pub async fn blocking<T: Send + 'static>(
    deadline: Instant,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    blocking_in(None, deadline, work).await
}

async fn blocking_in<T: Send + 'static>(
    pool: Option<Arc<Pool>>,
    deadline: Instant,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    let turn = TURN.try_with(Arc::clone);
    let work = in_current_call(move || {
        let _turn = turn;
        work()
    });
    let work = in_callers_runtime(move || {
        if let Ok(result) = catch(work) {
            let _ = sender.send(result);
        }
    });
    match pool {
        Some(pool) => pool.spawn(work)?,
        None => mountns::shared::spawn(work)?,
    }
    answer_by(deadline, receiver).await
}

/// Waits for the result of work that runs elsewhere. `outcome` fails if the work panicked.
async fn answer_by<T, E>(
    deadline: Instant,
    outcome: impl Future<Output = Result<Result<T>, E>>,
) -> Result<T> {
    let due = deadline.checked_add(GRACE).unwrap_or(deadline);
    let response = timeout_at(due.into(), outcome).await.map_err(|_| still_running())?;
    response.unwrap_or_else(|_| Err(panicked()))
}

/// A flag that is set when the future that owns this is dropped.
struct Cancellation(Arc<AtomicBool>);

impl Drop for Cancellation {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// A response, and the findings for the observer.
pub(super) type WithReport<T> = (T, Report);

type Observer = Arc<dyn Fn(&Call<'_>) + Send + Sync>;

/// How a service runs its calls.
#[derive(Clone)]
pub struct Workers {
    time_limit: Duration,
    observer: Observer,
    /// Stands in for the server's, if the service is served by something other than a `Server`.
    alone: Arc<Plugin>,
    /// Without one, each call gets a new thread.
    pub(super) pool: Option<Arc<Pool>>,
}

impl Default for Workers {
    fn default() -> Self {
        let (time_limit, observer) = (Duration::from_secs(600), Arc::new(|_: &Call<'_>| ()));
        Self { time_limit, observer, alone: Arc::default(), pool: None }
    }
}

impl Workers {
    /// Sets how long a call may wait, and then how long it may run.
    pub fn set_time_limit(&mut self, limit: Duration) {
        self.time_limit = limit.min(Duration::from_secs(365 * 24 * 3600));
    }

    /// Sets the function that is called at the end of each call.
    pub fn set_observer(&mut self, observer: impl Fn(&Call<'_>) + Send + Sync + 'static) {
        self.observer = Arc::new(observer);
    }

    /// Prepares to run the call that `request` makes.
    pub fn job(&self, method: &'static str, request: &http::Request<Body>) -> Job {
        let incoming = request.extensions().get().cloned();
        let incoming = incoming.unwrap_or_else(|| Incoming::new(self.alone.clone(), request));
        Job { workers: self.clone(), method, incoming }
    }
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workers").field("time_limit", &self.time_limit).finish_non_exhaustive()
    }
}

/// A call that has not begun. Once its work has started, dropping the future that runs it neither
/// stops the work nor ends its turn.
#[derive(Debug)]
pub struct Job {
    workers: Workers,
    method: &'static str,
    incoming: Incoming,
}

/// A call that has begun.
struct Running {
    job: Job,
    volume_id: String,
    path: String,
    started: Instant,
    deadline: Instant,
    turn: Arc<Turn>,
}

/// What later calls and a stopping server wait for.
struct Turn {
    /// `None` if the earlier calls did not end in time.
    keys: Option<Vec<OwnedMutexGuard<()>>>,
    _delays_shutdown: OwnedRwLockReadGuard<()>,
}

impl Job {
    async fn begin(self, keys: Vec<Key>, path: String) -> Result<Running> {
        let volume_id = keys.first().map_or("", Key::id).to_owned();
        self.incoming.trace.record_subject(keys.first());
        let (started, limit) = (Instant::now(), self.workers.time_limit);
        let turns = &self.incoming.plugin.turns;
        let keys = tokio::time::timeout(limit, turns.take(keys)).await.ok();
        let deadline = Instant::now() + limit;
        let turn = Arc::new(Turn { keys, _delays_shutdown: turns.begin(deadline)? });
        self.incoming.trace.record_start();
        Ok(Running { job: self, volume_id, path, started, deadline, turn })
    }

    /// Waits for earlier calls on the volume, then runs `work` on a thread, with its deadline and a
    /// cancellation flag.
    pub(super) async fn run_blocking<T: Send + 'static>(
        self,
        (volume_id, path): (String, String),
        work: impl FnOnce(Instant, Arc<AtomicBool>) -> Result<WithReport<T>> + Send + 'static,
    ) -> Result<T> {
        let (incoming, pool) = (self.incoming.clone(), self.workers.pool.clone());
        let running = self.begin(vec![Key::Volume(volume_id)], path).await?;
        let cancellation = Cancellation(Arc::default());
        let (deadline, cancelled) = (running.deadline, cancellation.0.clone());
        let work = move || {
            let ended = running.require_turn().and_then(|()| catch(|| work(deadline, cancelled))?);
            running.finish(ended)
        };
        incoming.scope(blocking_in(pool, deadline, work)).await
    }

    /// Waits for earlier calls that have any of `keys`, then runs `work` as a task, with its
    /// deadline. The first key is the one that is logged.
    ///
    /// # Errors
    ///
    /// Fails with the error of `work`, if it panics, if the wait or the work exceeds the time
    /// limit, or if the server is stopping.
    pub async fn run<T: Send + 'static, Work>(
        self,
        keys: Vec<Key>,
        work: impl FnOnce(Instant) -> Work + Send + 'static,
    ) -> Result<T>
    where
        Work: Future<Output = Result<T>> + Send + 'static,
    {
        let incoming = self.incoming.clone();
        let running = self.begin(keys, String::new()).await?;
        let deadline = running.deadline;
        let task = tokio::spawn(incoming.scope(async move {
            let ended = match running.require_turn() {
                Ok(()) => {
                    TURN.scope(running.turn.clone(), async { catch_async(work(deadline)).await? })
                        .await
                }
                Err(error) => Err(error),
            };
            running.finish(ended.map(|response| (response, Report::new())))
        }));
        answer_by(deadline, task).await
    }
}

impl Running {
    fn require_turn(&self) -> Result<()> {
        self.turn.keys.as_ref().map(drop).ok_or_else(pending)
    }

    /// Reports how the call ended, and lets the next one begin.
    fn finish<T>(self, ended: Result<WithReport<T>>) -> Result<T> {
        let call = Call {
            method: self.job.method,
            volume_id: &self.volume_id,
            path: Path::new(&self.path),
            elapsed: self.started.elapsed(),
            result: ended.as_ref().map(|(_, report)| report),
        };
        // `eprintln!` panics if stderr is closed, which must not fail a finished call.
        let _ = catch(|| (self.job.workers.observer)(&call));
        self.job.incoming.trace.record_end(&call);
        ended.map(|(response, _)| response)
    }
}
