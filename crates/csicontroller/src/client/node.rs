//! The client's calls of the node service.

use std::path::Path;

use csinode::grpc::proto::*;
use csinode::grpc::shared::{expand_message, publish_message, stage_message, text_of};
use csinode::{ExpandRequest, Request};
use tonic::Status;

use super::connection::{Client, malformed};
use crate::NodeCapability;
use crate::proto::unsigned;

impl Client {
    /// `NodeGetInfo`: returns the node's ID, its topology and how many volumes it can take.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn node_info(&self) -> Result<NodeGetInfoResponse, Status> {
        self.call("/csi.v1.Node/NodeGetInfo", Empty::default()).await
    }

    /// `NodeGetCapabilities`. Capabilities that this crate does not know are left out.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn node_capabilities(&self) -> Result<Vec<NodeCapability>, Status> {
        let response: NodeGetCapabilitiesResponse =
            self.call("/csi.v1.Node/NodeGetCapabilities", Empty::default()).await?;
        let known = |it: ServiceCapability| NodeCapability::from_number(it.rpc?.number);
        Ok(response.capabilities.into_iter().filter_map(known).collect())
    }

    /// `NodeStageVolume`.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn node_stage(
        &self,
        request: &Request,
        staging_path: impl AsRef<Path>,
    ) -> Result<(), Status> {
        let message = stage_message(request, text_of(staging_path.as_ref())?);
        self.call("/csi.v1.Node/NodeStageVolume", message).await
    }

    /// `NodeUnstageVolume`.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn node_unstage(
        &self,
        volume_id: &str,
        staging_path: impl AsRef<Path>,
    ) -> Result<(), Status> {
        let mut message = NodeUnstageVolumeRequest::default();
        message.volume_id = volume_id.to_owned();
        message.staging_target_path = text_of(staging_path.as_ref())?;
        self.call("/csi.v1.Node/NodeUnstageVolume", message).await
    }

    /// `NodePublishVolume`.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn node_publish(
        &self,
        request: &Request,
        target_path: impl AsRef<Path>,
    ) -> Result<(), Status> {
        let message = publish_message(request, text_of(target_path.as_ref())?)?;
        self.call("/csi.v1.Node/NodePublishVolume", message).await
    }

    /// `NodeUnpublishVolume`.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn node_unpublish(
        &self,
        volume_id: &str,
        target_path: impl AsRef<Path>,
    ) -> Result<(), Status> {
        let mut message = NodeUnpublishVolumeRequest::default();
        message.volume_id = volume_id.to_owned();
        message.target_path = text_of(target_path.as_ref())?;
        self.call("/csi.v1.Node/NodeUnpublishVolume", message).await
    }

    /// `NodeGetVolumeStats`: returns the volume's usage and condition.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn node_stats(
        &self,
        volume_id: &str,
        volume_path: impl AsRef<Path>,
    ) -> Result<NodeGetVolumeStatsResponse, Status> {
        let mut message = NodeGetVolumeStatsRequest::default();
        message.volume_id = volume_id.to_owned();
        message.volume_path = text_of(volume_path.as_ref())?;
        self.call("/csi.v1.Node/NodeGetVolumeStats", message).await
    }

    /// `NodeExpandVolume`: returns the new capacity, or zero if the plugin does not say.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn node_expand(
        &self,
        request: &ExpandRequest,
        volume_path: impl AsRef<Path>,
    ) -> Result<u64, Status> {
        let message = expand_message(request, text_of(volume_path.as_ref())?);
        let response: NodeExpandVolumeResponse =
            self.call("/csi.v1.Node/NodeExpandVolume", message).await?;
        unsigned("capacity_bytes", response.capacity_bytes).map_err(malformed)
    }
}
