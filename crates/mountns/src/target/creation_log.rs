//! Reporting the mount points that mounts have created.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::MountId;
use crate::mutex::lock;

/// A directory or a file that was created for a mount.
#[derive(Debug)]
pub struct CreatedPath {
    /// The path, with symlinks resolved.
    pub path: PathBuf,
    /// The mount on which it was created.
    pub mount_id: MountId,
}

/// The paths that successful mounts have created. A mount that fails removes what it created.
#[derive(Clone, Debug, Default)]
pub struct CreationLog(pub(super) Arc<Mutex<Vec<CreatedPath>>>);

impl CreationLog {
    /// Removes and returns the entries, oldest first.
    pub fn take(&self) -> Vec<CreatedPath> {
        std::mem::take(&mut lock(&self.0))
    }
}
