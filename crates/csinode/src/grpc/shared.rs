//! Helpers for `csicontroller`, which depends on this exact version. They are not part of the
//! public API.

use std::path::Path;

use nodekit_types::text::printable;
use tonic::service::Routes;

pub use super::incoming::Expansion;
pub use super::node::signed;
use super::proto::{
    CapacityRange, NodeExpandVolumeRequest, NodePublishVolumeRequest, NodeStageVolumeRequest,
};
pub use super::routes::ControllerRoute;
use super::server::Server;
pub use super::turns::Key;
pub use super::unary::{constant, method};
pub use super::workers::{Job, Workers};
pub use crate::__csi_messages as messages;
use crate::{Error, ExpandRequest, Request, Result};

/// Returns the server's services, with its layers, for calling them without a socket.
pub fn into_routes(server: Server) -> Routes {
    server.assemble().0
}

/// Masks the secrets of `request` in `error`, as the node does.
pub fn hide_secrets(error: Error, request: &Request) -> Error {
    request.secrets_to_mask().hide(error, request.volume_id(), &[])
}

/// Returns the message for a range with these bounds.
pub fn capacity_range(required: Option<u64>, limit: Option<u64>) -> CapacityRange {
    CapacityRange {
        required_bytes: required.map_or(0, signed),
        limit_bytes: limit.map_or(0, signed),
    }
}

/// Returns a path as CSI's messages hold it.
///
/// # Errors
///
/// Fails if the path is not UTF-8.
pub fn text_of(path: &Path) -> Result<String> {
    let not_text = || Error::invalid(format!("{} is not UTF-8, as CSI requires", printable(path)));
    path.to_str().map(str::to_owned).ok_or_else(not_text)
}

/// Returns the message that stages a volume at `path`.
pub fn stage_message(request: &Request, path: String) -> NodeStageVolumeRequest {
    NodeStageVolumeRequest {
        volume_id: request.volume_id().to_owned(),
        publish_context: request.publish_context.expose().clone().into_iter().collect(),
        staging_target_path: path,
        volume_capability: Some(request.capability().into()),
        secrets: request.secrets.expose().clone().into_iter().collect(),
        volume_context: request.volume_context.expose().clone().into_iter().collect(),
    }
}

/// Returns the message that publishes a volume at `target_path`.
///
/// # Errors
///
/// Fails if the request's staging path is not UTF-8.
pub fn publish_message(request: &Request, target_path: String) -> Result<NodePublishVolumeRequest> {
    let staging = request.staging_path.as_deref().map(text_of).transpose()?;
    let stage = stage_message(request, staging.unwrap_or_default());
    Ok(NodePublishVolumeRequest {
        volume_id: stage.volume_id,
        publish_context: stage.publish_context,
        staging_target_path: stage.staging_target_path,
        target_path,
        volume_capability: stage.volume_capability,
        readonly: request.read_only,
        secrets: stage.secrets,
        volume_context: stage.volume_context,
    })
}

/// Returns the message that expands the volume at `volume_path`.
pub fn expand_message(request: &ExpandRequest, volume_path: String) -> NodeExpandVolumeRequest {
    NodeExpandVolumeRequest {
        volume_id: request.volume_id().to_owned(),
        volume_path,
        capacity_range: Some(capacity_range(request.at_least(), request.at_most())),
        secrets: request.secrets.expose().clone().into_iter().collect(),
    }
}
