//! The messages of the CSI identity and node services, as of version 1.12 of the specification.
//!
//! They are public for test clients, and for controller services that share some of them. `Debug`
//! shows only a message's name, because any message may contain secrets. Fields may be added, so
//! start from `default()`:
//!
//! ```
//! let mut range = csinode::grpc::proto::CapacityRange::default();
//! range.required_bytes = 1 << 30;
//! assert_eq!(range.bounds()?, (Some(1 << 30), None));
//! # Ok::<(), csinode::Error>(())
//! ```

use std::collections::HashMap;

use crate::{AccessMode, AccessType, Capability, Error, Result};

/// The visibility of the messages comes first. Each field is written as its prost attribute, then
/// its name and type.
#[doc(hidden)]
#[macro_export]
macro_rules! __csi_messages {
    ($visibility:vis, $($(#[$doc:meta])* $name:ident { $([$($how:tt)*] $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, prost::Message)]
        #[prost(skip_debug)]
        #[non_exhaustive]
        $visibility struct $name {$(
            #[doc = concat!("The `", stringify!($field), "` field of the CSI message.")]
            #[prost($($how)*)]
            pub $field: $type,
        )*}

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

type Map = HashMap<String, String>;

// A `oneof` is written as optional fields and an enum as its number, which is the same on the wire.
__csi_messages! {
    pub,
    /// Any message with no fields.
    Empty {}
    /// The response of `GetPluginInfo`.
    GetPluginInfoResponse {
        [string, tag = "1"] name: String,
        [string, tag = "2"] vendor_version: String,
    }
    /// The response of `GetPluginCapabilities`.
    GetPluginCapabilitiesResponse {
        [message, repeated, tag = "1"] capabilities: Vec<PluginCapability>,
    }
    /// A capability of the plugin as a whole.
    PluginCapability {
        [message, optional, tag = "1"] service: Option<CapabilityType>,
        [message, optional, tag = "2"] volume_expansion: Option<CapabilityType>,
    }
    /// The content of every kind of capability: the number of its `type`.
    CapabilityType {
        [int32, tag = "1"] number: i32,
    }
    /// The response of `Probe`.
    ProbeResponse {
        [message, optional, tag = "1"] ready: Option<bool>,
    }
    /// How a volume is to be used. It converts to and from a [`Capability`].
    VolumeCapability {
        [message, optional, tag = "1"] block: Option<Empty>,
        [message, optional, tag = "2"] mount: Option<MountVolume>,
        [message, optional, tag = "3"] access_mode: Option<VolumeAccessMode>,
    }
    /// `VolumeCapability.MountVolume`.
    MountVolume {
        [string, tag = "1"] fs_type: String,
        [string, repeated, tag = "2"] mount_flags: Vec<String>,
        [string, tag = "3"] volume_mount_group: String,
    }
    /// `VolumeCapability.AccessMode`.
    VolumeAccessMode {
        [int32, tag = "1"] mode: i32,
    }
    /// Bounds on a size; zero is no bound.
    CapacityRange {
        [int64, tag = "1"] required_bytes: i64,
        [int64, tag = "2"] limit_bytes: i64,
    }
    /// Where a node is, or from where a volume is accessible.
    Topology {
        [map = "string, string", tag = "1"] segments: Map,
    }
    /// The request of `NodeStageVolume`.
    NodeStageVolumeRequest {
        [string, tag = "1"] volume_id: String,
        [map = "string, string", tag = "2"] publish_context: Map,
        [string, tag = "3"] staging_target_path: String,
        [message, optional, tag = "4"] volume_capability: Option<VolumeCapability>,
        [map = "string, string", tag = "5"] secrets: Map,
        [map = "string, string", tag = "6"] volume_context: Map,
    }
    /// The request of `NodeUnstageVolume`.
    NodeUnstageVolumeRequest {
        [string, tag = "1"] volume_id: String,
        [string, tag = "2"] staging_target_path: String,
    }
    /// The request of `NodePublishVolume`.
    NodePublishVolumeRequest {
        [string, tag = "1"] volume_id: String,
        [map = "string, string", tag = "2"] publish_context: Map,
        [string, tag = "3"] staging_target_path: String,
        [string, tag = "4"] target_path: String,
        [message, optional, tag = "5"] volume_capability: Option<VolumeCapability>,
        [bool, tag = "6"] readonly: bool,
        [map = "string, string", tag = "7"] secrets: Map,
        [map = "string, string", tag = "8"] volume_context: Map,
    }
    /// The request of `NodeUnpublishVolume`.
    NodeUnpublishVolumeRequest {
        [string, tag = "1"] volume_id: String,
        [string, tag = "2"] target_path: String,
    }
    /// The request of `NodeGetVolumeStats`.
    NodeGetVolumeStatsRequest {
        [string, tag = "1"] volume_id: String,
        [string, tag = "2"] volume_path: String,
    }
    /// The response of `NodeGetVolumeStats`.
    NodeGetVolumeStatsResponse {
        [message, repeated, tag = "1"] usage: Vec<VolumeUsage>,
        [message, optional, tag = "2"] volume_condition: Option<VolumeCondition>,
    }
    /// Usage in bytes (unit 1) or inodes (unit 2).
    VolumeUsage {
        [int64, tag = "1"] available: i64,
        [int64, tag = "2"] total: i64,
        [int64, tag = "3"] used: i64,
        [int32, tag = "4"] unit: i32,
    }
    /// Whether a volume works.
    VolumeCondition {
        [bool, tag = "1"] abnormal: bool,
        [string, tag = "2"] message: String,
    }
    /// The request of `NodeExpandVolume`.
    NodeExpandVolumeRequest {
        [string, tag = "1"] volume_id: String,
        [string, tag = "2"] volume_path: String,
        [message, optional, tag = "3"] capacity_range: Option<CapacityRange>,
        [map = "string, string", tag = "6"] secrets: Map,
    }
    /// The response of `NodeExpandVolume`.
    NodeExpandVolumeResponse {
        [int64, tag = "1"] capacity_bytes: i64,
    }
    /// The response of `NodeGetCapabilities`.
    NodeGetCapabilitiesResponse {
        [message, repeated, tag = "1"] capabilities: Vec<ServiceCapability>,
    }
    /// `NodeServiceCapability` or `ControllerServiceCapability`, which have the same encoding.
    ServiceCapability {
        [message, optional, tag = "1"] rpc: Option<CapabilityType>,
    }
    /// The response of `NodeGetInfo`.
    NodeGetInfoResponse {
        [string, tag = "1"] node_id: String,
        [int64, tag = "2"] max_volumes_per_node: i64,
        [message, optional, tag = "3"] accessible_topology: Option<Topology>,
    }
}

impl TryFrom<VolumeCapability> for Capability {
    type Error = Error;

    fn try_from(message: VolumeCapability) -> Result<Self> {
        let mode = message.access_mode.ok_or_else(|| Error::missing("access_mode"))?;
        let mode = AccessMode::try_from(mode.mode)?;
        match (message.block, message.mount) {
            (Some(_), None) => Ok(Self::block(mode)),
            (None, Some(mount)) => {
                let options = crate::MountVolume::new()
                    .fs_type(mount.fs_type)
                    .mount_flags(mount.mount_flags)
                    .mount_group(mount.volume_mount_group);
                Ok(Self::new(AccessType::Mount, mode, options)?)
            }
            _ => Err(Error::invalid("a volume capability must be either block or mount")),
        }
    }
}

impl From<&Capability> for VolumeCapability {
    fn from(capability: &Capability) -> Self {
        let is_block = capability.access_type() == AccessType::Block;
        let mount = MountVolume {
            fs_type: capability.fs_type().unwrap_or_default().to_owned(),
            mount_flags: capability.mount_flags().expose().clone(),
            volume_mount_group: capability.mount_group().unwrap_or_default().to_owned(),
        };
        Self {
            block: is_block.then_some(Empty {}),
            mount: (!is_block).then_some(mount),
            access_mode: Some(VolumeAccessMode { mode: capability.access_mode().into() }),
        }
    }
}

impl CapacityRange {
    /// Returns the minimum and the maximum size, each if it is set.
    ///
    /// # Errors
    ///
    /// Fails if either is negative.
    pub fn bounds(&self) -> Result<(Option<u64>, Option<u64>)> {
        let bound = |bytes: i64| match u64::try_from(bytes) {
            Ok(bytes) => Ok(Some(bytes).filter(|bytes| *bytes > 0)),
            Err(_) => Err(Error::invalid(format!("capacity_range has a negative size, {bytes}"))),
        };
        Ok((bound(self.required_bytes)?, bound(self.limit_bytes)?))
    }
}

impl From<i32> for ServiceCapability {
    fn from(number: i32) -> Self {
        Self { rpc: Some(CapabilityType { number }) }
    }
}
