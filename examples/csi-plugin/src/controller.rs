//! The controller service: creating, listing, growing and deleting this node's volumes.

use std::convert::Infallible;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use csinode::grpc::proto::{CapacityRange, Empty, Topology, VolumeCapability};
use csinode::grpc::tonic::body::Body;
use csinode::grpc::tonic::codegen::{Service, http};
use csinode::grpc::tonic::server::NamedService;
use csinode::grpc::{ResponseFuture, blocking, tonic, unary, unimplemented};
use csinode::text::printable;
use csinode::{AccessType, Capability, Error, ErrorKind, FsType, Node, Result};

use crate::messages::*;
use crate::store::{self, Kind, Store};

/// The topology key whose value is the node's id.
pub const NODE_KEY: &str = "nodekit-csi/node";

const CREATE_DELETE_VOLUME: i32 = 1;
const LIST_VOLUMES: i32 = 3;
const GET_CAPACITY: i32 = 4;
const EXPAND_VOLUME: i32 = 9;
const SINGLE_NODE_MULTI_WRITER: i32 = 13;

pub const MIB: u64 = 1 << 20;

const TIME_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Controller {
    node: Node<Store>,
    store: Store,
    node_id: String,
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

fn require(field: &str, is_there: bool) -> Result<()> {
    if is_there { Ok(()) } else { Err(invalid(format!("{field} is missing"))) }
}

fn signed(bytes: u64) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}

/// Returns a size in whole MiB that is within `range` and at least `least`. If the range has no
/// lower bound, it prefers `default`.
fn choose_size(range: &CapacityRange, least: u64, default: u64) -> Result<u64> {
    let (required, limit) = range.bounds()?;
    let most = limit.unwrap_or(i64::MAX.unsigned_abs()) / MIB * MIB;
    let size = required.unwrap_or(default.min(most)).max(least).next_multiple_of(MIB);
    if size > most {
        let message = format!("the volume needs {size} bytes, which is more than limit_bytes");
        return Err(Error::new(ErrorKind::OutOfRange, message));
    }
    Ok(size)
}

fn kind_of(parameters: &Map) -> Result<Kind> {
    let is_ours = |key: &&String| !key.starts_with("csi.storage.k8s.io/") && *key != "kind";
    if let Some(key) = parameters.keys().find(is_ours) {
        return Err(invalid(format!("{key:?} is not a parameter; the only one is \"kind\"")));
    }
    match parameters.get("kind").map(|kind| kind.trim().to_ascii_lowercase()).as_deref() {
        None | Some("image") => Ok(Kind::Image),
        Some("directory") => Ok(Kind::Directory),
        Some(other) => Err(invalid(format!("the kind {other:?} is neither image nor directory"))),
    }
}

impl Controller {
    pub fn new(node: Node<Store>, node_id: String) -> Self {
        Self { store: node.driver().clone(), node, node_id }
    }

    /// Returns the minimum size for a volume of this kind with all these capabilities. Fails if a
    /// capability is not supported.
    fn min_size(&self, kind: Kind, capabilities: &[VolumeCapability]) -> Result<u64> {
        let least = |capability: &VolumeCapability| {
            let capability = Capability::try_from(capability.clone())?;
            let mode = capability.access_mode();
            if mode.is_multi_node() {
                return Err(invalid(format!("a volume lives on one node, so it cannot be {mode}")));
            }
            match (kind, capability.access_type()) {
                (Kind::Directory, AccessType::Block) => Err(invalid("a directory is not a device")),
                (Kind::Directory, _) | (_, AccessType::Block) => Ok(MIB),
                _ => match capability.fs_type().map_or(Ok(self.store.fs_type), str::parse) {
                    Ok(FsType::Xfs) => Ok(300 * MIB),
                    Ok(FsType::Btrfs) => Ok(256 * MIB),
                    Ok(_) => Ok(16 * MIB),
                    Err(error) => Err(invalid(error.to_string())),
                },
            }
        };
        capabilities.iter().try_fold(MIB, |size, capability| Ok(size.max(least(capability)?)))
    }

    fn is_here(&self, topology: &Topology) -> bool {
        topology.segments.get(NODE_KEY).is_none_or(|node| *node == self.node_id)
    }

    fn describe(&self, volume: store::Volume) -> Option<Volume> {
        let mut here = Topology::default();
        here.segments.insert(NODE_KEY.to_owned(), self.node_id.clone());
        let capacity_bytes = signed(volume.capacity);
        Some(Volume { capacity_bytes, volume_id: volume.id, accessible_topology: vec![here] })
    }

    fn create(&self, request: CreateVolumeRequest) -> Result<CreateVolumeResponse> {
        require("name", !request.name.is_empty())?;
        require("volume_capabilities", !request.volume_capabilities.is_empty())?;
        if request.volume_content_source.is_some() {
            return Err(invalid("this plugin supports neither clones nor snapshots"));
        }
        let requisite = request.accessibility_requirements.unwrap_or_default().requisite;
        if !requisite.is_empty() && !requisite.iter().any(|topology| self.is_here(topology)) {
            let message = format!("this controller creates volumes only on {}", self.node_id);
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
        let kind = kind_of(&request.parameters)?;
        let range = request.capacity_range.unwrap_or_default();
        let least = self.min_size(kind, &request.volume_capabilities)?;
        let (size, id) = (choose_size(&range, least, 1024 * MIB)?, store::id_of(&request.name));
        let (required, limit) = range.bounds()?;
        let fitting = required.unwrap_or(0).max(least)..=limit.unwrap_or(u64::MAX);
        let volume = match self.store.find(&id)? {
            None => self.store.create(&id, kind, size)?,
            Some(volume) => volume,
        };
        if volume.kind != kind || !fitting.contains(&volume.capacity) {
            let (name, kind, size) = (printable(&request.name), volume.kind, volume.capacity);
            let message = format!("{name} already exists, with kind {kind:?} and {size} bytes");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(CreateVolumeResponse { volume: self.describe(volume) })
    }

    fn delete(&self, request: DeleteVolumeRequest) -> Result<Empty> {
        let (store, id) = (self.store.clone(), request.volume_id.clone());
        let deadline = Instant::now() + TIME_LIMIT;
        self.node.delete(&request.volume_id, deadline, move || store.delete(&id))?;
        Ok(Empty::default())
    }

    fn validate(
        &self,
        request: ValidateVolumeCapabilitiesRequest,
    ) -> Result<ValidateVolumeCapabilitiesResponse> {
        let ValidateVolumeCapabilitiesRequest { volume_id, volume_capabilities } = request;
        require("volume_id", !volume_id.is_empty())?;
        require("volume_capabilities", !volume_capabilities.is_empty())?;
        let volume = self.store.volume(&volume_id)?;
        let message = match self.min_size(volume.kind, &volume_capabilities) {
            Ok(least) if least <= volume.capacity => String::new(),
            Ok(least) => format!("these capabilities require a volume of {least} bytes"),
            Err(error) => error.to_string(),
        };
        let confirmed = message.is_empty().then_some(Confirmed { volume_capabilities });
        Ok(ValidateVolumeCapabilitiesResponse { confirmed, message })
    }

    /// Lists a page of volumes. A token is the ID at which the page starts, even if that was
    /// deleted.
    fn list(&self, request: ListVolumesRequest) -> Result<ListVolumesResponse> {
        let token = request.starting_token;
        if !token.is_empty() && !store::is_id(&token) {
            // CSI asks for ABORTED here.
            return Err(Error::new(ErrorKind::StillRunning, "starting_token is not valid"));
        }
        let most = match usize::try_from(request.max_entries) {
            Ok(0) => usize::MAX,
            other => other.map_err(|_| invalid("max_entries is negative"))?,
        };
        let mut ids = self.store.ids()?.into_iter().filter(|id| *id >= token);
        let mut entries = Vec::new();
        while entries.len() < most
            && let Some(id) = ids.next()
        {
            // It may have been deleted since it was listed.
            entries.extend(self.store.find(&id)?.map(|it| Entry { volume: self.describe(it) }));
        }
        Ok(ListVolumesResponse { entries, next_token: ids.next().unwrap_or_default() })
    }

    fn capacity(&self, request: GetCapacityRequest) -> Result<GetCapacityResponse> {
        let is_here = request.accessible_topology.is_none_or(|it| self.is_here(&it));
        let bytes = if is_here { self.store.available_bytes()? } else { 0 };
        Ok(GetCapacityResponse { available_capacity: signed(bytes) })
    }

    fn expand(
        &self,
        request: ControllerExpandVolumeRequest,
    ) -> Result<ControllerExpandVolumeResponse> {
        require("volume_id", !request.volume_id.is_empty())?;
        require("capacity_range", request.capacity_range.is_some())?;
        let range = request.capacity_range.unwrap_or_default();
        if self.store.expands_on_node {
            let capacity_bytes = signed(choose_size(&range, MIB, MIB)?);
            return Ok(ControllerExpandVolumeResponse {
                capacity_bytes,
                node_expansion_required: true,
            });
        }
        let volume = self.store.volume(&request.volume_id)?;
        let size = choose_size(&range, volume.capacity, volume.capacity)?;
        self.store.grow(&volume, size)?;
        let node_expansion_required = volume.kind == Kind::Image;
        Ok(ControllerExpandVolumeResponse { capacity_bytes: signed(size), node_expansion_required })
    }

    fn capabilities(&self, _: Empty) -> Result<ControllerGetCapabilitiesResponse> {
        let offered = [
            CREATE_DELETE_VOLUME,
            LIST_VOLUMES,
            GET_CAPACITY,
            EXPAND_VOLUME,
            SINGLE_NODE_MULTI_WRITER,
        ];
        Ok(ControllerGetCapabilitiesResponse { capabilities: offered.map(Into::into).into() })
    }

    fn serve<In: prost::Message + Default + 'static, Out: prost::Message + 'static>(
        &self,
        request: http::Request<Body>,
        work: fn(&Self, In) -> Result<Out>,
    ) -> ResponseFuture {
        let controller = self.clone();
        unary(request, move |request: tonic::Request<In>| {
            blocking(Instant::now() + TIME_LIMIT, move || work(&controller, request.into_inner()))
        })
    }
}

impl NamedService for Controller {
    const NAME: &'static str = "csi.v1.Controller";
}

impl Service<http::Request<Body>> for Controller {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> ResponseFuture {
        match request.uri().path().rsplit('/').next().unwrap_or_default() {
            "CreateVolume" => self.serve(request, Self::create),
            "DeleteVolume" => self.serve(request, Self::delete),
            "ValidateVolumeCapabilities" => self.serve(request, Self::validate),
            "ListVolumes" => self.serve(request, Self::list),
            "GetCapacity" => self.serve(request, Self::capacity),
            "ControllerExpandVolume" => self.serve(request, Self::expand),
            "ControllerGetCapabilities" => self.serve(request, Self::capabilities),
            _ => unimplemented(),
        }
    }
}
