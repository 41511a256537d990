//! A blocking CSI client, which makes a connection for each call.

use std::path::{Path, PathBuf};
use std::time::Duration;

use csinode::grpc::proto::*;
use csinode::{AccessMode, AccessType, Capability};
use tonic::Status;

use crate::messages::*;

pub type Answer<T = ()> = Result<T, Status>;

pub const MIB: i64 = 1 << 20;

/// A message with these fields set.
macro_rules! message {
    ($type:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = $type::default();
        $(message.$field = $value.into();)*
        message
    }};
}
pub(crate) use message;

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

pub fn at_least(bytes: i64) -> CapacityRange {
    message!(CapacityRange { required_bytes: bytes })
}

/// A kind of volume: `directory`, `block`, or a filesystem's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind(pub &'static str);

impl Kind {
    pub fn capability(self) -> VolumeCapability {
        let mode = AccessMode::SingleNodeWriter;
        let options = csinode::MountVolume::new().fs_type(self.0);
        VolumeCapability::from(&match self.0 {
            "block" => Capability::block(mode),
            "directory" => Capability::mount(mode),
            _ => Capability::new(AccessType::Mount, mode, options).unwrap(),
        })
    }

    pub fn request(self, name: &str) -> CreateVolumeRequest {
        let kind = if self.0 == "directory" { "directory" } else { "image" };
        CreateVolumeRequest {
            name: name.to_owned(),
            capacity_range: Some(at_least(16 * MIB)),
            volume_capabilities: vec![self.capability()],
            parameters: [("kind".to_owned(), kind.to_owned())].into(),
            ..Default::default()
        }
    }
}

pub struct Client {
    socket: PathBuf,
    runtime: tokio::runtime::Runtime,
    timeout: Option<Duration>,
}

impl Client {
    pub fn new(socket: impl Into<PathBuf>) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { socket: socket.into(), runtime, timeout: None }
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    pub fn call<Out>(&self, method: &str, request: impl prost::Message + 'static) -> Answer<Out>
    where
        Out: prost::Message + Default + 'static,
    {
        let away = |error: tonic::transport::Error| Status::unavailable(error.to_string());
        self.runtime.block_on(async {
            let endpoint =
                tonic::transport::Endpoint::try_from(format!("unix://{}", text(&self.socket)));
            let mut grpc =
                tonic::client::Grpc::new(endpoint.unwrap().connect().await.map_err(away)?);
            grpc.ready().await.map_err(away)?;
            let path = format!("/csi.v1.{method}").parse().unwrap();
            let codec = tonic_prost::ProstCodec::default();
            let mut request = tonic::Request::new(request);
            if let Some(timeout) = self.timeout {
                request.set_timeout(timeout);
            }
            Ok(grpc.unary(request, path, codec).await?.into_inner())
        })
    }

    fn tell(&self, method: &str, request: impl prost::Message + 'static) -> Answer {
        self.call::<Empty>(method, request).map(drop)
    }

    pub fn probe(&self) -> Answer {
        self.tell("Identity/Probe", Empty::default())
    }

    pub fn create(&self, request: CreateVolumeRequest) -> Answer<Volume> {
        Ok(self.call::<CreateVolumeResponse>("Controller/CreateVolume", request)?.volume.unwrap())
    }

    pub fn delete(&self, id: &str) -> Answer {
        self.tell("Controller/DeleteVolume", DeleteVolumeRequest { volume_id: id.to_owned() })
    }

    pub fn grow(&self, id: &str, bytes: i64) -> Answer<ControllerExpandVolumeResponse> {
        let (volume_id, capacity_range) = (id.to_owned(), Some(at_least(bytes)));
        let request = ControllerExpandVolumeRequest { volume_id, capacity_range };
        self.call("Controller/ControllerExpandVolume", request)
    }

    pub fn stage(&self, id: &str, kind: Kind, staging: &Path) -> Answer {
        let request = message!(NodeStageVolumeRequest {
            volume_id: id,
            staging_target_path: text(staging),
            volume_capability: kind.capability(),
        });
        self.tell("Node/NodeStageVolume", request)
    }

    pub fn publish(
        &self,
        id: &str,
        kind: Kind,
        staging: &Path,
        target: &Path,
        read_only: bool,
    ) -> Answer {
        let request = message!(NodePublishVolumeRequest {
            volume_id: id,
            staging_target_path: text(staging),
            target_path: text(target),
            volume_capability: kind.capability(),
            readonly: read_only,
        });
        self.tell("Node/NodePublishVolume", request)
    }

    pub fn unpublish(&self, id: &str, target: &Path) -> Answer {
        let request =
            message!(NodeUnpublishVolumeRequest { volume_id: id, target_path: text(target) });
        self.tell("Node/NodeUnpublishVolume", request)
    }

    pub fn unstage(&self, id: &str, staging: &Path) -> Answer {
        let request = message!(NodeUnstageVolumeRequest {
            volume_id: id,
            staging_target_path: text(staging)
        });
        self.tell("Node/NodeUnstageVolume", request)
    }

    pub fn stats(&self, id: &str, path: &Path) -> Answer<NodeGetVolumeStatsResponse> {
        let request =
            message!(NodeGetVolumeStatsRequest { volume_id: id, volume_path: text(path) });
        self.call("Node/NodeGetVolumeStats", request)
    }

    pub fn expand(&self, id: &str, path: &Path, bytes: i64) -> Answer<NodeExpandVolumeResponse> {
        let request = message!(NodeExpandVolumeRequest {
            volume_id: id,
            volume_path: text(path),
            capacity_range: at_least(bytes),
        });
        self.call("Node/NodeExpandVolume", request)
    }
}
