//! The orchestrator's requests. A controller reads them, and a client builds them.

use csinode::{Capability, Secret};

use super::capacity::CapacityRange;
use super::map::{Map, collect};
use super::volume::ContentSource;

/// A `CreateVolume` request.
///
/// ```
/// use csicontroller::csinode::{AccessMode, Capability};
/// use csicontroller::{CapacityRange, CreateRequest};
///
/// let request = CreateRequest::new("db", Capability::mount(AccessMode::SingleNodeWriter))
///     .with_capacity_range(CapacityRange::new(1 << 30, 0))
///     .with_parameters([("tier", "fast")]);
/// assert_eq!(request.parameters()["tier"], "fast");
/// ```
#[derive(Clone, Debug)]
pub struct CreateRequest {
    pub(crate) name: String,
    pub(crate) capabilities: Vec<Capability>,
    pub(crate) capacity_range: CapacityRange,
    pub(crate) parameters: Map,
    pub(crate) mutable_parameters: Map,
    pub(crate) source: Option<ContentSource>,
    pub(crate) requisite: Vec<Map>,
    pub(crate) preferred: Vec<Map>,
}

impl CreateRequest {
    /// Creates a request for an empty volume of any size.
    pub fn new(name: impl Into<String>, capability: Capability) -> Self {
        Self {
            name: name.into(),
            capabilities: vec![capability],
            capacity_range: CapacityRange::default(),
            parameters: Map::new(),
            mutable_parameters: Map::new(),
            source: None,
            requisite: Vec::new(),
            preferred: Vec::new(),
        }
    }

    /// Adds another capability that the volume must have.
    #[must_use]
    pub fn with_capability(mut self, capability: Capability) -> Self {
        self.capabilities.push(capability);
        self
    }

    /// Sets the sizes that are acceptable.
    #[must_use]
    pub fn with_capacity_range(self, capacity_range: CapacityRange) -> Self {
        Self { capacity_range, ..self }
    }

    /// Sets the parameters.
    #[must_use]
    pub fn with_parameters(
        self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self { parameters: collect(pairs), ..self }
    }

    /// Sets the mutable parameters.
    #[must_use]
    pub fn with_mutable_parameters(
        self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self { mutable_parameters: collect(pairs), ..self }
    }

    /// Sets the snapshot or volume to copy.
    #[must_use]
    pub fn with_source(self, source: ContentSource) -> Self {
        Self { source: Some(source), ..self }
    }

    /// Adds a requisite topology.
    #[must_use]
    pub fn with_requisite(
        mut self,
        segments: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        self.requisite.push(collect(segments));
        self
    }

    /// Adds a preferred topology.
    #[must_use]
    pub fn with_preferred(
        mut self,
        segments: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        self.preferred.push(collect(segments));
        self
    }

    /// Returns the name, by which a repeated request is recognized. It can contain `/` and `..`, so
    /// validate it before you use it in a path.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the capabilities, all of which the volume must have. There is at least one.
    pub fn capabilities(&self) -> &[Capability] {
        &self.capabilities
    }

    /// Returns the sizes that are acceptable.
    pub fn capacity_range(&self) -> CapacityRange {
        self.capacity_range
    }

    /// Returns the parameters, such as those of a StorageClass. Kubernetes may add its own, whose
    /// keys start with `csi.storage.k8s.io/`.
    pub fn parameters(&self) -> &Map {
        &self.parameters
    }

    /// Returns the parameters that `ControllerModifyVolume` can change later. They take precedence
    /// over the others.
    pub fn mutable_parameters(&self) -> &Map {
        &self.mutable_parameters
    }

    /// Returns the snapshot or volume to copy.
    pub fn source(&self) -> Option<&ContentSource> {
        self.source.as_ref()
    }

    /// Returns the requisite topologies. If there are any, the volume must be accessible from at
    /// least one.
    pub fn requisite(&self) -> &[Map] {
        &self.requisite
    }

    /// Returns the topologies to try first, in order.
    pub fn preferred(&self) -> &[Map] {
        &self.preferred
    }
}

/// A `ControllerPublishVolume` request. `Debug` omits the volume context.
///
/// ```
/// use csicontroller::PublishRequest;
/// use csicontroller::csinode::{AccessMode, Capability};
///
/// let request = PublishRequest::new("db", "node-1", Capability::block(AccessMode::SingleNodeWriter));
/// assert!(request.with_read_only(true).is_read_only());
/// ```
#[derive(Clone, Debug)]
pub struct PublishRequest {
    volume_id: String,
    node_id: String,
    capability: Capability,
    read_only: bool,
    volume_context: Secret<Map>,
}

impl PublishRequest {
    /// Creates a request to make a volume available to a node.
    pub fn new(
        volume_id: impl Into<String>,
        node_id: impl Into<String>,
        capability: Capability,
    ) -> Self {
        let (volume_id, node_id) = (volume_id.into(), node_id.into());
        Self { volume_id, node_id, capability, read_only: false, volume_context: Secret::default() }
    }

    /// Sets the `readonly` field.
    #[must_use]
    pub fn with_read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Sets the volume context.
    #[must_use]
    pub fn with_volume_context(
        self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self { volume_context: collect(pairs).into(), ..self }
    }

    /// Returns the volume ID. Validate it before you use it in a path.
    pub fn volume_id(&self) -> &str {
        &self.volume_id
    }

    /// Returns the ID that the node gave in `NodeGetInfo`.
    pub fn node_id(&self) -> &str {
        &self.node_id
    }

    /// Returns how the node will use the volume.
    pub fn capability(&self) -> &Capability {
        &self.capability
    }

    /// Returns the `readonly` field. An orchestrator sets it only for a controller with
    /// [`PUBLISHES_READ_ONLY`](crate::Controller::PUBLISHES_READ_ONLY).
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// Returns the volume context.
    pub fn volume_context(&self) -> &Map {
        self.volume_context.expose()
    }
}

/// A `CreateSnapshot` request.
///
/// ```
/// let request = csicontroller::SnapshotRequest::new("monday", "db");
/// assert_eq!((request.name(), request.source_volume_id()), ("monday", "db"));
/// ```
#[derive(Clone, Debug)]
pub struct SnapshotRequest {
    name: String,
    source_volume_id: String,
    parameters: Map,
}

impl SnapshotRequest {
    /// Creates a request for a snapshot of a volume.
    pub fn new(name: impl Into<String>, source_volume_id: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            source_volume_id: source_volume_id.into(),
            parameters: Map::new(),
        }
    }

    /// Sets the parameters.
    #[must_use]
    pub fn with_parameters(
        self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        Self { parameters: collect(pairs), ..self }
    }

    /// Returns the name, by which a repeated request is recognized. Validate it before you use it
    /// in a path.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the ID of the volume to take a snapshot of.
    pub fn source_volume_id(&self) -> &str {
        &self.source_volume_id
    }

    /// Returns the parameters, such as those of a VolumeSnapshotClass.
    pub fn parameters(&self) -> &Map {
        &self.parameters
    }
}
