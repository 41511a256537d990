//! The rules of the calls on volumes.

use csinode::grpc::shared::signed;
use csinode::text::printable;
use csinode::{Capability, Error, ErrorKind, Result};

use super::check;
use super::driver::Driver;
use super::subject::Subject;
use crate::ControllerCapability::*;
use crate::proto::*;
use crate::types::page::PageRequest;
use crate::{ContentSource, Context, Controller, CreateRequest, PublishRequest, Volume};

fn read_create(message: CreateVolumeRequest) -> Result<CreateRequest> {
    let topology = message.accessibility_requirements.unwrap_or_default();
    Ok(CreateRequest {
        name: check::name(&message.name)?.to_owned(),
        capabilities: check::capabilities(&message.volume_capabilities)?,
        capacity_range: check::capacity_range(message.capacity_range)?,
        parameters: message.parameters,
        mutable_parameters: message.mutable_parameters,
        source: message.volume_content_source.map(VolumeContentSource::read).transpose()?,
        requisite: to_maps(topology.requisite),
        preferred: to_maps(topology.preferred),
    })
}

/// Fails if the volume that has the request's name is not the one that the request describes.
fn require_match(request: &CreateRequest, volume: &Volume) -> Result<()> {
    let (range, bytes) = (request.capacity_range(), volume.capacity_bytes());
    let describe = |source: Option<&ContentSource>| match source {
        None => "no content source".to_owned(),
        Some(ContentSource::Snapshot(id)) => format!("the source snapshot {}", printable(id)),
        Some(ContentSource::Volume(id)) => format!("the source volume {}", printable(id)),
    };
    let (has, wanted) = if volume.source() != request.source() {
        (describe(volume.source()), describe(request.source()))
    } else if bytes != 0 && !range.contains(bytes) {
        (format!("{bytes} bytes"), range.to_string())
    } else {
        return Ok(());
    };
    let name = printable(request.name());
    let message = format!("the volume {name} exists with {has}, but the request has {wanted}");
    Err(Error::new(ErrorKind::Conflict, message))
}

impl<C: Controller> Driver<C> {
    pub(super) async fn create_volume(
        self,
        message: CreateVolumeRequest,
        context: Context,
    ) -> Result<OneVolume> {
        let request = read_create(message)?;
        self.require_supported(request.capabilities())?;
        let require = |capability, what| match self.can(capability) {
            true => Ok(()),
            false => Err(invalid(format!("this plugin does not support {what}"))),
        };
        if !request.mutable_parameters().is_empty() {
            require(ModifyVolume, "mutable_parameters")?;
        }
        let volume = match request.source() {
            None => self.controller.create_volume(&request, &context).await?,
            Some(ContentSource::Snapshot(id)) => {
                require(CreateDeleteSnapshot, "snapshots")?;
                let id = check::id("the source's snapshot_id", id)?;
                self.controller.restore_snapshot(&request, id, &context).await?
            }
            Some(ContentSource::Volume(id)) => {
                require(CloneVolume, "clones")?;
                let id = check::id("the source's volume_id", id)?;
                self.controller.clone_volume(&request, id, &context).await?
            }
        };
        check::returned_id(volume.id())?;
        require_match(&request, &volume)?;
        Ok((&volume).into())
    }

    pub(super) async fn delete_volume(self, message: ById, context: Context) -> Result<Empty> {
        let id = check::id("volume_id", &message.id)?;
        check::unless_not_found(self.controller.delete_volume(id, &context).await)?;
        Ok(Empty::default())
    }

    pub(super) async fn get_volume(self, message: ById, context: Context) -> Result<OneVolume> {
        let id = check::id("volume_id", &message.id)?;
        let volume = self.controller.get_volume(id, &context).await?;
        // The status is required here, although each of its fields is optional.
        Ok(OneVolume { status: Some(Empty::default()), ..(&volume).into() })
    }

    pub(super) async fn list_volumes(
        self,
        message: ListVolumesRequest,
        context: Context,
    ) -> Result<ListVolumesResponse> {
        let wanted = PageRequest::new(message.max_entries, &message.starting_token)?;
        let page = wanted.of(self.controller.list_volumes(&context).await?, Volume::id);
        let entries = page.entries.iter().map(Into::into).collect();
        Ok(ListVolumesResponse { entries, next_token: page.next_token })
    }

    async fn require_volume(&self, id: &str, context: &Context) -> Result<()> {
        if self.can(GetVolume) {
            self.controller.get_volume(id, context).await?;
        } else if self.can(ListVolumes)
            && !self.controller.list_volumes(context).await?.iter().any(|it| it.id() == id)
        {
            let message = format!("there is no volume {}", printable(id));
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        Ok(())
    }

    pub(super) async fn validate(
        self,
        message: ValidateVolumeCapabilitiesRequest,
        context: Context,
    ) -> Result<ValidateVolumeCapabilitiesResponse> {
        let ValidateVolumeCapabilitiesRequest { volume_id, volume_capabilities, secrets } = message;
        let id = check::id("volume_id", &volume_id)?;
        let capabilities = check::capabilities(&volume_capabilities)?;
        let mut verdict = self.require_supported(&capabilities);
        if verdict.is_ok() && self.has_validate_volume {
            verdict = self.controller.validate_volume(id, &capabilities, &context).await;
        } else {
            self.require_volume(id, &context).await?;
        }
        let (confirmed, message) = match verdict {
            Ok(()) => (Some(Confirmed { volume_capabilities }), String::new()),
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                let subject = Subject::new(&secrets).volume(id).capabilities(&volume_capabilities);
                (None, subject.hide_secrets(error).to_string())
            }
            Err(error) => return Err(error),
        };
        Ok(ValidateVolumeCapabilitiesResponse { confirmed, message })
    }

    pub(super) async fn get_capacity(
        self,
        message: GetCapacityRequest,
        context: Context,
    ) -> Result<GetCapacityResponse> {
        let capabilities = check::optional_capabilities(message.volume_capabilities)?;
        if self.require_supported(&capabilities).is_err() {
            return Ok(GetCapacityResponse { available_capacity: 0 });
        }
        let topology = message.accessible_topology.unwrap_or_default().pairs;
        let bytes = self.controller.available_capacity(&message.parameters, &topology, &context);
        Ok(GetCapacityResponse { available_capacity: signed(bytes.await?) })
    }

    pub(super) async fn publish_volume(
        self,
        message: ControllerPublishVolumeRequest,
        context: Context,
    ) -> Result<Pairs> {
        let volume_id = check::id("volume_id", &message.volume_id)?;
        let node_id = check::id("node_id", &message.node_id)?;
        let capability = message.volume_capability.ok_or_else(|| missing("volume_capability"))?;
        let capability = Capability::try_from(capability)?;
        self.require_supported(std::slice::from_ref(&capability))?;
        let request = PublishRequest::new(volume_id, node_id, capability)
            .with_read_only(message.readonly)
            .with_volume_context(message.volume_context);
        Ok(Pairs { pairs: self.controller.publish_volume(&request, &context).await? })
    }

    pub(super) async fn unpublish_volume(
        self,
        message: ControllerUnpublishVolumeRequest,
        context: Context,
    ) -> Result<Empty> {
        let volume_id = check::id("volume_id", &message.volume_id)?;
        let node_id = Some(&message.node_id).filter(|id| !id.is_empty());
        let node_id = node_id.map(|id| check::id("node_id", id)).transpose()?;
        self.controller.unpublish_volume(volume_id, node_id, &context).await?;
        Ok(Empty::default())
    }

    pub(super) async fn expand_volume(
        self,
        message: ControllerExpandVolumeRequest,
        context: Context,
    ) -> Result<ControllerExpandVolumeResponse> {
        let id = check::id("volume_id", &message.volume_id)?;
        let range = check::capacity_range(message.capacity_range)?;
        if range == Default::default() {
            return Err(missing("capacity_range"));
        }
        self.require_supported(&check::optional_capabilities(message.volume_capability)?)?;
        let expanded = self.controller.expand_volume(id, range, &context).await?;
        let bytes = expanded.capacity_bytes();
        if Some(bytes) < range.required_bytes() {
            let message = format!("the controller left {bytes} bytes, but the request has {range}");
            return Err(Error::new(ErrorKind::Other, message));
        }
        let node_expansion_required = expanded.is_node_expansion_required();
        Ok(ControllerExpandVolumeResponse {
            capacity_bytes: signed(bytes),
            node_expansion_required,
        })
    }

    pub(super) async fn modify_volume(
        self,
        message: ControllerModifyVolumeRequest,
        context: Context,
    ) -> Result<Empty> {
        let id = check::id("volume_id", &message.volume_id)?;
        self.controller.modify_volume(id, &message.mutable_parameters, &context).await?;
        Ok(Empty::default())
    }
}
