//! Making calls on one volume take turns, and waiting for them when the server stops.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Instant;

use tokio::sync::{Mutex as Queue, OwnedMutexGuard, OwnedRwLockReadGuard, RwLock};
use tokio::time::timeout_at;

use crate::node::call::GRACE;
use crate::{Error, ErrorKind, Result};

/// What a call needs for itself. A name and an ID that are equal are one key, because many drivers
/// use the name as the ID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    /// A volume's ID or name.
    Volume(String),
    /// A snapshot's ID or name.
    Snapshot(String),
}

impl Key {
    /// Returns the ID or the name.
    pub fn id(&self) -> &str {
        let (Self::Volume(id) | Self::Snapshot(id)) = self;
        id
    }
}

/// What a server must wait for when it shuts down.
#[derive(Debug, Default)]
struct Closing {
    is_closed: bool,
    /// The latest deadline of any work that has begun.
    last_deadline: Option<Instant>,
}

#[derive(Debug, Default)]
pub(super) struct Turns {
    /// The node has its own locks, but a call that waits for those cannot be cancelled, does not
    /// keep its position, and occupies a thread. These queues have none of those problems.
    queues: Mutex<HashMap<Key, Weak<Queue<()>>>>,
    closing: Mutex<Closing>,
    /// Each piece of work holds it for reading.
    running: Arc<RwLock<()>>,
}

impl Turns {
    fn queue(&self, key: Key) -> Arc<Queue<()>> {
        let mut queues = self.queues.lock().unwrap_or_else(PoisonError::into_inner);
        queues.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            if queues.len() == queues.capacity() {
                queues.retain(|_, queue| queue.strong_count() > 0);
            }
            let queue = Arc::default();
            queues.insert(key, Arc::downgrade(&queue));
            queue
        })
    }

    /// Waits for the earlier calls that have any of these keys.
    pub(super) async fn take(&self, mut keys: Vec<Key>) -> Vec<OwnedMutexGuard<()>> {
        // All calls take their keys in the same order, so no two can wait for each other.
        keys.sort();
        keys.dedup();
        let mut held = Vec::new();
        for key in keys {
            held.push(self.queue(key).lock_owned().await);
        }
        held
    }

    /// Returns a guard that [`close`](Self::close) waits for, until `deadline`.
    pub(super) fn begin(&self, deadline: Instant) -> Result<OwnedRwLockReadGuard<()>> {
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
