//! The client's calls of the controller service.

use csinode::Capability;
use tonic::Status;

use super::connection::{Client, malformed};
use crate::proto::*;
use crate::types::map::collect;
use crate::{
    CapacityRange, ControllerCapability, CreateRequest, Expanded, Map, Page, PublishRequest,
    Snapshot, SnapshotRequest, Volume,
};

fn page<Entry, T>(
    entries: Vec<Entry>,
    next_token: String,
    read: fn(Entry) -> csinode::Result<T>,
) -> Result<Page<T>, Status> {
    let entries = entries.into_iter().map(read).collect::<csinode::Result<_>>();
    Ok(Page { entries: entries.map_err(malformed)?, next_token })
}

impl Client {
    async fn controller<Out: prost::Message + Default + 'static>(
        &self,
        method: &str,
        message: impl prost::Message + 'static,
    ) -> Result<Out, Status> {
        self.call(&format!("/csi.v1.Controller/{method}"), message).await
    }

    fn by_id(&self, id: &str) -> ById {
        ById { id: id.to_owned(), secrets: self.exposed_secrets() }
    }

    /// `ControllerGetCapabilities`. Capabilities that this crate does not know are left out.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn controller_capabilities(&self) -> Result<Vec<ControllerCapability>, Status> {
        let response: ControllerGetCapabilitiesResponse =
            self.controller("ControllerGetCapabilities", ()).await?;
        let known = |it: ServiceCapability| ControllerCapability::from_number(it.rpc?.number);
        Ok(response.capabilities.into_iter().filter_map(known).collect())
    }

    /// `CreateVolume`. With a [source](CreateRequest::with_source), it clones or restores.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn create_volume(&self, request: &CreateRequest) -> Result<Volume, Status> {
        let message = CreateVolumeRequest::new(request, self.exposed_secrets());
        self.controller::<OneVolume>("CreateVolume", message).await?.read().map_err(malformed)
    }

    /// `DeleteVolume`.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn delete_volume(&self, volume_id: &str) -> Result<(), Status> {
        self.controller("DeleteVolume", self.by_id(volume_id)).await
    }

    /// `ControllerGetVolume`.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn get_volume(&self, volume_id: &str) -> Result<Volume, Status> {
        let message = ById { id: volume_id.to_owned(), secrets: Map::new() };
        self.controller::<OneVolume>("ControllerGetVolume", message)
            .await?
            .read()
            .map_err(malformed)
    }

    /// `ListVolumes`. Zero stands for no limit, and an empty token for the first page.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn list_volumes(
        &self,
        max_entries: i32,
        starting_token: &str,
    ) -> Result<Page<Volume>, Status> {
        let message = ListVolumesRequest { max_entries, starting_token: starting_token.to_owned() };
        let response: ListVolumesResponse = self.controller("ListVolumes", message).await?;
        page(response.entries, response.next_token, OneVolume::read)
    }

    /// `ValidateVolumeCapabilities`. The inner error is the plugin's reason for not confirming them.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn validate_volume(
        &self,
        volume_id: &str,
        capabilities: &[Capability],
    ) -> Result<Result<(), String>, Status> {
        let message = ValidateVolumeCapabilitiesRequest {
            volume_id: volume_id.to_owned(),
            volume_capabilities: capabilities.iter().map(Into::into).collect(),
            secrets: self.exposed_secrets(),
        };
        let response: ValidateVolumeCapabilitiesResponse =
            self.controller("ValidateVolumeCapabilities", message).await?;
        Ok(response.confirmed.map(drop).ok_or(response.message))
    }

    /// `GetCapacity`: returns how many bytes are free. An empty topology stands for anywhere.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn available_capacity(
        &self,
        capabilities: &[Capability],
        parameters: &Map,
        topology: &Map,
    ) -> Result<u64, Status> {
        let message = GetCapacityRequest {
            volume_capabilities: capabilities.iter().map(Into::into).collect(),
            parameters: parameters.clone(),
            accessible_topology: (!topology.is_empty()).then(|| Pairs { pairs: topology.clone() }),
        };
        let response: GetCapacityResponse = self.controller("GetCapacity", message).await?;
        unsigned("available_capacity", response.available_capacity).map_err(malformed)
    }

    /// `ControllerPublishVolume`: returns the publish context.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn publish_volume(&self, request: &PublishRequest) -> Result<Map, Status> {
        let message = ControllerPublishVolumeRequest {
            volume_id: request.volume_id().to_owned(),
            node_id: request.node_id().to_owned(),
            volume_capability: Some(request.capability().into()),
            readonly: request.is_read_only(),
            secrets: self.exposed_secrets(),
            volume_context: request.volume_context().clone(),
        };
        Ok(self.controller::<Pairs>("ControllerPublishVolume", message).await?.pairs)
    }

    /// `ControllerUnpublishVolume`, from one node or from all.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn unpublish_volume(
        &self,
        volume_id: &str,
        node_id: Option<&str>,
    ) -> Result<(), Status> {
        let message = ControllerUnpublishVolumeRequest {
            volume_id: volume_id.to_owned(),
            node_id: node_id.unwrap_or_default().to_owned(),
            secrets: self.exposed_secrets(),
        };
        self.controller("ControllerUnpublishVolume", message).await
    }

    /// `ControllerExpandVolume`.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn expand_volume(
        &self,
        volume_id: &str,
        range: CapacityRange,
    ) -> Result<Expanded, Status> {
        let message = ControllerExpandVolumeRequest {
            volume_id: volume_id.to_owned(),
            capacity_range: Some(range.into()),
            secrets: self.exposed_secrets(),
            volume_capability: None,
        };
        let response: ControllerExpandVolumeResponse =
            self.controller("ControllerExpandVolume", message).await?;
        let bytes = unsigned("capacity_bytes", response.capacity_bytes).map_err(malformed)?;
        Ok(Expanded::new(bytes).with_node_expansion(response.node_expansion_required))
    }

    /// `ControllerModifyVolume`.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn modify_volume(
        &self,
        volume_id: &str,
        parameters: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<(), Status> {
        let message = ControllerModifyVolumeRequest {
            volume_id: volume_id.to_owned(),
            secrets: self.exposed_secrets(),
            mutable_parameters: collect(parameters),
        };
        self.controller("ControllerModifyVolume", message).await
    }

    /// `CreateSnapshot`.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn create_snapshot(&self, request: &SnapshotRequest) -> Result<Snapshot, Status> {
        let message = CreateSnapshotRequest {
            source_volume_id: request.source_volume_id().to_owned(),
            name: request.name().to_owned(),
            secrets: self.exposed_secrets(),
            parameters: request.parameters().clone(),
        };
        self.controller::<OneSnapshot>("CreateSnapshot", message).await?.read().map_err(malformed)
    }

    /// `DeleteSnapshot`.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn delete_snapshot(&self, snapshot_id: &str) -> Result<(), Status> {
        self.controller("DeleteSnapshot", self.by_id(snapshot_id)).await
    }

    /// `GetSnapshot`.
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn get_snapshot(&self, snapshot_id: &str) -> Result<Snapshot, Status> {
        let response: OneSnapshot = self.controller("GetSnapshot", self.by_id(snapshot_id)).await?;
        response.read().map_err(malformed)
    }

    /// `ListSnapshots`, of one volume or of all. Pages are as for
    /// [`list_volumes`](Self::list_volumes).
    ///
    /// # Errors
    ///
    /// See [`Client`](Self#errors-of-every-call).
    pub async fn list_snapshots(
        &self,
        source_volume_id: Option<&str>,
        max_entries: i32,
        starting_token: &str,
    ) -> Result<Page<Snapshot>, Status> {
        let message = ListSnapshotsRequest {
            max_entries,
            starting_token: starting_token.to_owned(),
            source_volume_id: source_volume_id.unwrap_or_default().to_owned(),
            snapshot_id: String::new(),
            secrets: self.exposed_secrets(),
        };
        let response: ListSnapshotsResponse = self.controller("ListSnapshots", message).await?;
        page(response.entries, response.next_token, OneSnapshot::read)
    }
}
