//! The messages of the CSI controller service, as of version 1.12 of the specification, and their
//! conversions. Those that the node service shares are csinode's.

use std::time::{Duration, SystemTime};

pub(crate) use csinode::grpc::proto::{CapacityRange, Empty, ServiceCapability, VolumeCapability};
use csinode::grpc::shared::{capacity_range, messages, signed};
use csinode::{Error, ErrorKind, Result};

use crate::{ContentSource, CreateRequest, Map};

// Messages that are the same on the wire share one type.
messages! {
    pub(crate),
    /// Any message whose first field is an ID, and whose second is the secrets if it has any:
    /// the requests to get or delete a volume or a snapshot, `SnapshotSource` and `VolumeSource`.
    ById {
        [string, tag = "1"] id: String,
        [btree_map = "string, string", tag = "2"] secrets: Map,
    }
    /// `Topology`, and the response of `ControllerPublishVolume`.
    Pairs {
        [btree_map = "string, string", tag = "1"] pairs: Map,
    }
    ControllerGetCapabilitiesResponse {
        [message, repeated, tag = "1"] capabilities: Vec<ServiceCapability>,
    }
    CreateVolumeRequest {
        [string, tag = "1"] name: String,
        [message, optional, tag = "2"] capacity_range: Option<CapacityRange>,
        [message, repeated, tag = "3"] volume_capabilities: Vec<VolumeCapability>,
        [btree_map = "string, string", tag = "4"] parameters: Map,
        [btree_map = "string, string", tag = "5"] secrets: Map,
        [message, optional, tag = "6"] volume_content_source: Option<VolumeContentSource>,
        [message, optional, tag = "7"] accessibility_requirements: Option<TopologyRequirement>,
        [btree_map = "string, string", tag = "8"] mutable_parameters: Map,
    }
    VolumeContentSource {
        [message, optional, tag = "1"] snapshot: Option<ById>,
        [message, optional, tag = "2"] volume: Option<ById>,
    }
    TopologyRequirement {
        [message, repeated, tag = "1"] requisite: Vec<Pairs>,
        [message, repeated, tag = "2"] preferred: Vec<Pairs>,
    }
    Volume {
        [int64, tag = "1"] capacity_bytes: i64,
        [string, tag = "2"] volume_id: String,
        [btree_map = "string, string", tag = "3"] volume_context: Map,
        [message, optional, tag = "4"] content_source: Option<VolumeContentSource>,
        [message, repeated, tag = "5"] accessible_topology: Vec<Pairs>,
    }
    /// The responses of `CreateVolume` and `ControllerGetVolume`, and an entry of `ListVolumes`.
    OneVolume {
        [message, optional, tag = "1"] volume: Option<Volume>,
        [message, optional, tag = "2"] status: Option<Empty>,
    }
    ControllerPublishVolumeRequest {
        [string, tag = "1"] volume_id: String,
        [string, tag = "2"] node_id: String,
        [message, optional, tag = "3"] volume_capability: Option<VolumeCapability>,
        [bool, tag = "4"] readonly: bool,
        [btree_map = "string, string", tag = "5"] secrets: Map,
        [btree_map = "string, string", tag = "6"] volume_context: Map,
    }
    ControllerUnpublishVolumeRequest {
        [string, tag = "1"] volume_id: String,
        [string, tag = "2"] node_id: String,
        [btree_map = "string, string", tag = "3"] secrets: Map,
    }
    ValidateVolumeCapabilitiesRequest {
        [string, tag = "1"] volume_id: String,
        [message, repeated, tag = "3"] volume_capabilities: Vec<VolumeCapability>,
        [btree_map = "string, string", tag = "5"] secrets: Map,
    }
    ValidateVolumeCapabilitiesResponse {
        [message, optional, tag = "1"] confirmed: Option<Confirmed>,
        [string, tag = "2"] message: String,
    }
    /// A plugin repeats only the fields that it has checked.
    Confirmed {
        [message, repeated, tag = "2"] volume_capabilities: Vec<VolumeCapability>,
    }
    ListVolumesRequest {
        [int32, tag = "1"] max_entries: i32,
        [string, tag = "2"] starting_token: String,
    }
    ListVolumesResponse {
        [message, repeated, tag = "1"] entries: Vec<OneVolume>,
        [string, tag = "2"] next_token: String,
    }
    ControllerModifyVolumeRequest {
        [string, tag = "1"] volume_id: String,
        [btree_map = "string, string", tag = "2"] secrets: Map,
        [btree_map = "string, string", tag = "3"] mutable_parameters: Map,
    }
    GetCapacityRequest {
        [message, repeated, tag = "1"] volume_capabilities: Vec<VolumeCapability>,
        [btree_map = "string, string", tag = "2"] parameters: Map,
        [message, optional, tag = "3"] accessible_topology: Option<Pairs>,
    }
    GetCapacityResponse {
        [int64, tag = "1"] available_capacity: i64,
    }
    ControllerExpandVolumeRequest {
        [string, tag = "1"] volume_id: String,
        [message, optional, tag = "2"] capacity_range: Option<CapacityRange>,
        [btree_map = "string, string", tag = "3"] secrets: Map,
        [message, optional, tag = "4"] volume_capability: Option<VolumeCapability>,
    }
    ControllerExpandVolumeResponse {
        [int64, tag = "1"] capacity_bytes: i64,
        [bool, tag = "2"] node_expansion_required: bool,
    }
    CreateSnapshotRequest {
        [string, tag = "1"] source_volume_id: String,
        [string, tag = "2"] name: String,
        [btree_map = "string, string", tag = "3"] secrets: Map,
        [btree_map = "string, string", tag = "4"] parameters: Map,
    }
    Snapshot {
        [int64, tag = "1"] size_bytes: i64,
        [string, tag = "2"] snapshot_id: String,
        [string, tag = "3"] source_volume_id: String,
        [message, optional, tag = "4"] creation_time: Option<Timestamp>,
        [bool, tag = "5"] ready_to_use: bool,
    }
    /// `google.protobuf.Timestamp`.
    Timestamp {
        [int64, tag = "1"] seconds: i64,
        [int32, tag = "2"] nanos: i32,
    }
    /// The responses of `CreateSnapshot` and `GetSnapshot`, and an entry of `ListSnapshots`.
    OneSnapshot {
        [message, optional, tag = "1"] snapshot: Option<Snapshot>,
    }
    ListSnapshotsRequest {
        [int32, tag = "1"] max_entries: i32,
        [string, tag = "2"] starting_token: String,
        [string, tag = "3"] source_volume_id: String,
        [string, tag = "4"] snapshot_id: String,
        [btree_map = "string, string", tag = "5"] secrets: Map,
    }
    ListSnapshotsResponse {
        [message, repeated, tag = "1"] entries: Vec<OneSnapshot>,
        [string, tag = "2"] next_token: String,
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

pub(crate) fn missing(field: &str) -> Error {
    invalid(format!("{field} is missing"))
}

pub(crate) fn unsigned(field: &str, number: i64) -> Result<u64> {
    number.try_into().map_err(|_| invalid(format!("{field} is negative")))
}

fn to_messages(topologies: &[Map]) -> Vec<Pairs> {
    topologies.iter().map(|pairs| Pairs { pairs: pairs.clone() }).collect()
}

pub(crate) fn to_maps(topologies: Vec<Pairs>) -> Vec<Map> {
    topologies.into_iter().map(|it| it.pairs).collect()
}

impl From<crate::CapacityRange> for CapacityRange {
    fn from(range: crate::CapacityRange) -> Self {
        capacity_range(range.required_bytes(), range.limit_bytes())
    }
}

impl From<&ContentSource> for VolumeContentSource {
    fn from(source: &ContentSource) -> Self {
        let by_id = |id: &String| Some(ById { id: id.clone(), secrets: Map::new() });
        match source {
            ContentSource::Snapshot(id) => Self { snapshot: by_id(id), volume: None },
            ContentSource::Volume(id) => Self { snapshot: None, volume: by_id(id) },
        }
    }
}

impl VolumeContentSource {
    pub(crate) fn read(self) -> Result<ContentSource> {
        match (self.snapshot, self.volume) {
            (Some(snapshot), None) => Ok(ContentSource::Snapshot(snapshot.id)),
            (None, Some(volume)) => Ok(ContentSource::Volume(volume.id)),
            _ => Err(invalid("a content source must be either a snapshot or a volume")),
        }
    }
}

impl CreateVolumeRequest {
    pub(crate) fn new(request: &CreateRequest, secrets: Map) -> Self {
        let requisite = to_messages(request.requisite());
        let preferred = to_messages(request.preferred());
        let topology = Some(TopologyRequirement { requisite, preferred });
        let range = Some(request.capacity_range());
        Self {
            name: request.name().to_owned(),
            capacity_range: range.filter(|it| *it != Default::default()).map(Into::into),
            volume_capabilities: request.capabilities().iter().map(Into::into).collect(),
            parameters: request.parameters().clone(),
            secrets,
            volume_content_source: request.source().map(Into::into),
            accessibility_requirements: topology.filter(|it| *it != Default::default()),
            mutable_parameters: request.mutable_parameters().clone(),
        }
    }
}

impl From<&crate::Volume> for OneVolume {
    fn from(volume: &crate::Volume) -> Self {
        let volume = Volume {
            capacity_bytes: signed(volume.capacity_bytes()),
            volume_id: volume.id().to_owned(),
            volume_context: volume.context().clone(),
            content_source: volume.source().map(Into::into),
            accessible_topology: to_messages(volume.topologies()),
        };
        Self { volume: Some(volume), status: None }
    }
}

impl OneVolume {
    pub(crate) fn read(self) -> Result<crate::Volume> {
        let volume = self.volume.ok_or_else(|| missing("volume"))?;
        Ok(crate::Volume {
            id: volume.volume_id,
            capacity_bytes: unsigned("capacity_bytes", volume.capacity_bytes)?,
            context: volume.volume_context.into(),
            source: volume.content_source.map(VolumeContentSource::read).transpose()?,
            topologies: to_maps(volume.accessible_topology),
        })
    }
}

impl From<&crate::Snapshot> for OneSnapshot {
    fn from(snapshot: &crate::Snapshot) -> Self {
        // No snapshot is older than 1970, whatever a clock says.
        let age =
            snapshot.creation_time().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let (seconds, nanos) = (signed(age.as_secs()), age.subsec_nanos().cast_signed());
        let snapshot = Snapshot {
            size_bytes: signed(snapshot.size_bytes()),
            snapshot_id: snapshot.id().to_owned(),
            source_volume_id: snapshot.source_volume_id().to_owned(),
            creation_time: Some(Timestamp { seconds, nanos }),
            ready_to_use: snapshot.is_ready(),
        };
        Self { snapshot: Some(snapshot) }
    }
}

impl OneSnapshot {
    pub(crate) fn read(self) -> Result<crate::Snapshot> {
        let it = self.snapshot.ok_or_else(|| missing("snapshot"))?;
        let time = it.creation_time.ok_or_else(|| missing("creation_time"))?;
        let age = Duration::from_secs(unsigned("creation_time", time.seconds)?)
            + Duration::from_nanos(unsigned("creation_time", time.nanos.into())?);
        let time = SystemTime::UNIX_EPOCH.checked_add(age);
        let time = time.ok_or_else(|| invalid("creation_time is too far in the future"))?;
        let size = unsigned("size_bytes", it.size_bytes)?;
        let snapshot = crate::Snapshot::new(it.snapshot_id, it.source_volume_id, size, time);
        Ok(snapshot.with_ready(it.ready_to_use))
    }
}

#[cfg(test)]
mod tests;
