//! Telling a caller which mount points its mounts have made.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use crate::MountId;

/// A directory or a file that was made for a mount.
#[derive(Debug)]
pub struct CreatedPath {
    /// Its path, with no symlink in it.
    pub path: PathBuf,
    /// The mount on which it was made.
    pub mount_id: MountId,
}

/// What successful mounts have made of their targets. A mount that fails removes what it made.
#[derive(Clone, Debug, Default)]
pub struct CreationLog(Arc<Mutex<Vec<CreatedPath>>>);

impl CreationLog {
    /// Takes the entries out, the oldest first.
    pub fn take(&self) -> Vec<CreatedPath> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn extend(&self, entries: Vec<CreatedPath>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(entries);
    }
}
