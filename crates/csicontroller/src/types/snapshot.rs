//! Snapshots, as a controller describes them.

use std::time::SystemTime;

/// A snapshot of a volume.
///
/// ```
/// use std::time::SystemTime;
/// use csicontroller::Snapshot;
///
/// let uploading = Snapshot::new("monday", "db", 1 << 30, SystemTime::now()).with_ready(false);
/// assert_eq!((uploading.source_volume_id(), uploading.is_ready()), ("db", false));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    id: String,
    source_volume_id: String,
    size_bytes: u64,
    creation_time: SystemTime,
    is_ready: bool,
}

impl Snapshot {
    /// Describes a snapshot that is ready to use. `size_bytes` is the size of the smallest volume
    /// that it can be restored to, or zero if that is unknown.
    pub fn new(
        id: impl Into<String>,
        source_volume_id: impl Into<String>,
        size_bytes: u64,
        creation_time: SystemTime,
    ) -> Self {
        let (id, source_volume_id) = (id.into(), source_volume_id.into());
        Self { id, source_volume_id, size_bytes, creation_time, is_ready: true }
    }

    /// Sets whether a volume can be restored from it yet. If not, the orchestrator repeats
    /// `CreateSnapshot` until it can.
    #[must_use]
    pub fn with_ready(self, is_ready: bool) -> Self {
        Self { is_ready, ..self }
    }

    /// Returns the snapshot ID.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Returns the ID of the volume that it was taken of.
    pub fn source_volume_id(&self) -> &str {
        &self.source_volume_id
    }

    /// Returns its size, or zero if that is unknown.
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// Returns when it was taken.
    pub fn creation_time(&self) -> SystemTime {
        self.creation_time
    }

    /// Returns whether a volume can be restored from it.
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }
}
