//! Volumes, as a controller describes them.

use csinode::Secret;

use super::map::{Map, collect};

/// A volume. `Debug` omits its context, which can contain tokens.
///
/// ```
/// let volume = csicontroller::Volume::new("db", 1 << 30)
///     .with_context([("export", "filer:/db")])
///     .with_topology([("zone", "a")]);
/// assert_eq!(volume.context()["export"], "filer:/db");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub(crate) id: String,
    pub(crate) capacity_bytes: u64,
    pub(crate) context: Secret<Map>,
    pub(crate) source: Option<ContentSource>,
    pub(crate) topologies: Vec<Map>,
}

impl Volume {
    /// Describes a volume. A capacity of zero means that it is unknown, as for most shares.
    pub fn new(id: impl Into<String>, capacity_bytes: u64) -> Self {
        let (context, source, topologies) = Default::default();
        Self { id: id.into(), capacity_bytes, context, source, topologies }
    }

    /// Sets the volume context, which a node's driver reads with
    /// [`Request::attribute`](csinode::Request::attribute).
    #[must_use]
    pub fn with_context(
        self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self { context: collect(pairs).into(), ..self }
    }

    /// Sets what the volume was copied from when it was created.
    #[must_use]
    pub fn with_source(self, source: impl Into<Option<ContentSource>>) -> Self {
        Self { source: source.into(), ..self }
    }

    /// Adds a topology from which the volume is accessible. Without one, every node can reach it.
    #[must_use]
    pub fn with_topology(
        mut self,
        segments: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        self.topologies.push(collect(segments));
        self
    }

    /// Returns the volume ID.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Returns the capacity, or zero if it is unknown.
    pub fn capacity_bytes(&self) -> u64 {
        self.capacity_bytes
    }

    /// Returns the volume context.
    pub fn context(&self) -> &Map {
        self.context.expose()
    }

    /// Returns what the volume was copied from.
    pub fn source(&self) -> Option<&ContentSource> {
        self.source.as_ref()
    }

    /// Returns the topologies from which the volume is accessible.
    pub fn topologies(&self) -> &[Map] {
        &self.topologies
    }
}

/// What a new volume is a copy of.
///
/// ```
/// use csicontroller::{ContentSource, Volume};
///
/// let restored = Volume::new("db", 1 << 30).with_source(ContentSource::Snapshot("monday".into()));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ContentSource {
    /// The snapshot with this ID.
    Snapshot(String),
    /// The volume with this ID.
    Volume(String),
}

/// The result of expanding a volume.
///
/// ```
/// let share = csicontroller::Expanded::new(2 << 30).with_node_expansion(false);
/// assert!(!share.is_node_expansion_required());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expanded {
    capacity_bytes: u64,
    node_expansion: bool,
}

impl Expanded {
    /// Describes a volume that now has this capacity, and that its node must expand too.
    pub fn new(capacity_bytes: u64) -> Self {
        Self { capacity_bytes, node_expansion: true }
    }

    /// Sets whether the orchestrator must call `NodeExpandVolume`. A device requires that, and a
    /// share or a directory does not.
    #[must_use]
    pub fn with_node_expansion(self, node_expansion: bool) -> Self {
        Self { node_expansion, ..self }
    }

    /// Returns the new capacity.
    pub fn capacity_bytes(self) -> u64 {
        self.capacity_bytes
    }

    /// Returns whether the orchestrator must call `NodeExpandVolume`.
    pub fn is_node_expansion_required(self) -> bool {
        self.node_expansion
    }
}
