use std::path::{Path, PathBuf};

use crate::MountPropagation;

/// A request for a recursive bind mount of a host path into a container.
///
/// ```
/// use nodekit_types::{BindRequest, MountPropagation};
///
/// let bind = BindRequest::new("/var/log", "/logs", MountPropagation::HostToContainer);
/// assert!(!bind.is_read_only());
/// assert!(bind.read_only(true).is_read_only());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindRequest {
    source: PathBuf,
    destination: PathBuf,
    propagation: MountPropagation,
    read_only: bool,
}

impl BindRequest {
    /// Creates a request to bind the host's `source` at `destination` in the container, read-write.
    pub fn new(
        source: impl Into<PathBuf>,
        destination: impl Into<PathBuf>,
        propagation: MountPropagation,
    ) -> Self {
        let (source, destination) = (source.into(), destination.into());
        Self { source, destination, propagation, read_only: false }
    }

    /// Sets whether the bind mount is read-only.
    #[must_use]
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    /// Returns the path on the host.
    pub fn source(&self) -> &Path {
        &self.source
    }

    /// Returns the path in the container.
    pub fn destination(&self) -> &Path {
        &self.destination
    }

    /// Returns the direction in which mounts must propagate across the bind mount.
    pub fn propagation(&self) -> MountPropagation {
        self.propagation
    }

    /// The earlier name of [`propagation`](Self::propagation).
    pub fn flow(&self) -> MountPropagation {
        self.propagation
    }

    /// Returns true if the bind mount must be read-only.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }
}
