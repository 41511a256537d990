//! The fields of CSI's controller messages that this plugin uses.

use std::collections::HashMap;

use csinode::grpc::proto::{CapacityRange, Empty, ServiceCapability, Topology, VolumeCapability};

/// Each field is written as its prost attribute, then its name and type.
macro_rules! messages {
    ($($name:ident { $([$($how:tt)*] $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {$(#[prost($($how)*)] pub $field: $type,)*}
    )*};
}

pub type Map = HashMap<String, String>;

messages! {
    CreateVolumeRequest {
        [string, tag = "1"] name: String,
        [message, optional, tag = "2"] capacity_range: Option<CapacityRange>,
        [message, repeated, tag = "3"] volume_capabilities: Vec<VolumeCapability>,
        [map = "string, string", tag = "4"] parameters: Map,
        [message, optional, tag = "6"] volume_content_source: Option<Empty>,
        [message, optional, tag = "7"] accessibility_requirements: Option<TopologyRequirement>,
    }
    TopologyRequirement {
        [message, repeated, tag = "1"] requisite: Vec<Topology>,
    }
    CreateVolumeResponse {
        [message, optional, tag = "1"] volume: Option<Volume>,
    }
    Volume {
        [int64, tag = "1"] capacity_bytes: i64,
        [string, tag = "2"] volume_id: String,
        [message, repeated, tag = "5"] accessible_topology: Vec<Topology>,
    }
    DeleteVolumeRequest {
        [string, tag = "1"] volume_id: String,
    }
    ValidateVolumeCapabilitiesRequest {
        [string, tag = "1"] volume_id: String,
        [message, repeated, tag = "3"] volume_capabilities: Vec<VolumeCapability>,
    }
    ValidateVolumeCapabilitiesResponse {
        [message, optional, tag = "1"] confirmed: Option<Confirmed>,
        [string, tag = "2"] message: String,
    }
    Confirmed {
        [message, repeated, tag = "2"] volume_capabilities: Vec<VolumeCapability>,
    }
    ListVolumesRequest {
        [int32, tag = "1"] max_entries: i32,
        [string, tag = "2"] starting_token: String,
    }
    ListVolumesResponse {
        [message, repeated, tag = "1"] entries: Vec<Entry>,
        [string, tag = "2"] next_token: String,
    }
    Entry {
        [message, optional, tag = "1"] volume: Option<Volume>,
    }
    GetCapacityRequest {
        [message, optional, tag = "3"] accessible_topology: Option<Topology>,
    }
    GetCapacityResponse {
        [int64, tag = "1"] available_capacity: i64,
    }
    ControllerGetCapabilitiesResponse {
        [message, repeated, tag = "1"] capabilities: Vec<ServiceCapability>,
    }
    ControllerExpandVolumeRequest {
        [string, tag = "1"] volume_id: String,
        [message, optional, tag = "2"] capacity_range: Option<CapacityRange>,
    }
    ControllerExpandVolumeResponse {
        [int64, tag = "1"] capacity_bytes: i64,
        [bool, tag = "2"] node_expansion_required: bool,
    }
}
