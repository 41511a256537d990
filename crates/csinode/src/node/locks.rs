//! One call at a time for each volume, within this process.

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Instant;

use crate::{Error, ErrorKind, Result};

#[derive(Default)]
pub(super) struct Locks {
    held: Mutex<HashSet<String>>,
    released: Condvar,
}

pub(super) struct Lock(Arc<Locks>, String);

pub(crate) fn pending() -> Error {
    Error::new(ErrorKind::StillRunning, "an earlier call on the volume is still running")
}

impl Locks {
    pub(super) fn take(self: &Arc<Self>, volume_id: &str, deadline: Instant) -> Result<Lock> {
        let timeout = deadline.saturating_duration_since(Instant::now());
        let held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.released.wait_timeout_while(held, timeout, |h| h.contains(volume_id));
        let (mut held, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let is_taken = held.insert(volume_id.to_owned());
        if is_taken { Ok(Lock(self.clone(), volume_id.to_owned())) } else { Err(pending()) }
    }
}

impl Lock {
    pub(super) fn volume_id(&self) -> &str {
        &self.1
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.held.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.1);
        self.0.released.notify_all();
    }
}
