//! CSI's node service.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::server::NamedService;
use tonic::transport::server::UdsConnectInfo;

use super::identity::constant;
use super::proto::*;
use super::work::{Noted, Turn, Workers};
use super::{Answer, Call, method, unary, unimplemented};
use crate::{Done, Driver, Error, Expansion, Finding, Node, Report, Request, Result, Stats, Usage};

const STAGE_UNSTAGE_VOLUME: i32 = 1;
const GET_VOLUME_STATS: i32 = 2;
const EXPAND_VOLUME: i32 = 3;
const VOLUME_CONDITION: i32 = 4;
const SINGLE_NODE_MULTI_WRITER: i32 = 5;
const VOLUME_MOUNT_GROUP: i32 = 6;

const BYTES: i32 = 1;
const INODES: i32 = 2;

/// A [`Node`] as a tonic service.
///
/// Calls on one volume take turns in the order in which they came. One that is cancelled while it
/// waits never runs. One that has begun runs to its end and keeps the volume locked, whatever its
/// client's timeout, so that a long format is not begun anew by each retry.
pub struct NodeService<D> {
    node: Node<D>,
    info: NodeGetInfoResponse,
    mount_group: bool,
    pub(super) workers: Workers,
}

impl<D: Driver> NodeService<D> {
    /// Serves `node`, which the controller knows as `node_id`.
    pub fn new(node: Node<D>, node_id: impl Into<String>) -> Self {
        let info = NodeGetInfoResponse { node_id: node_id.into(), ..Default::default() };
        Self { node, info, mount_group: true, workers: Workers::new() }
    }

    /// Says where the node is.
    #[must_use]
    pub fn topology(
        mut self,
        segments: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let segments = segments.into_iter().map(|(key, value)| (key.into(), value.into()));
        self.info.accessible_topology = Some(Topology { segments: segments.collect() });
        self
    }

    /// Says how many volumes the node can have attached.
    #[must_use]
    pub fn max_volumes(mut self, count: u32) -> Self {
        self.info.max_volumes_per_node = count.into();
        self
    }

    /// Whether to offer `VOLUME_MOUNT_GROUP`, as it does unless told. Turn it off for a server that
    /// does not let root change a file's group.
    #[must_use]
    pub fn mount_group(self, mount_group: bool) -> Self {
        Self { mount_group, ..self }
    }

    /// How long a call may wait for its turn before it is `ABORTED`, and then how long it may work:
    /// ten minutes unless set, and a year at most. One that a hung server holds up is `ABORTED` too.
    #[must_use]
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.workers.time_limit = limit.min(Duration::from_secs(365 * 24 * 3600));
        self
    }

    /// Is told of each call on a volume as it ends, even one that was cancelled after it began.
    #[must_use]
    pub fn observer(mut self, observer: impl Fn(&Call<'_>) + Send + Sync + 'static) -> Self {
        self.workers.observer = Arc::new(observer);
        self
    }

    fn capabilities(&self) -> NodeGetCapabilitiesResponse {
        let numbers = [GET_VOLUME_STATS, EXPAND_VOLUME, VOLUME_CONDITION, SINGLE_NODE_MULTI_WRITER]
            .into_iter()
            .chain(self.node.staging.then_some(STAGE_UNSTAGE_VOLUME))
            .chain(self.mount_group.then_some(VOLUME_MOUNT_GROUP));
        NodeGetCapabilitiesResponse { capabilities: numbers.map(Into::into).collect() }
    }

    /// Answers a call on one volume. `subject` gives a message's volume and path.
    fn on_volume<In, Out>(
        &self,
        name: &'static str,
        request: http::Request<Body>,
        subject: fn(&In) -> (&String, &String),
        work: fn(&Node<D>, In, Given<'_>) -> Result<Noted<Out>>,
    ) -> Answer
    where
        In: prost::Message + Default + 'static,
        Out: prost::Message + 'static,
    {
        let (mut node, workers) = (self.node.clone(), self.workers.clone());
        unary(request, move |request: tonic::Request<In>| async move {
            let (caller, message) = (caller(&request), request.into_inner());
            let (id, path) = subject(&message);
            let subject = (id.clone(), path.clone());
            let work = move |Turn { volume_id: id, path, deadline, cancelled }: Turn<'_>| {
                node.cancelled = Some(cancelled);
                work(&node, message, Given { id, path, caller, deadline })
            };
            workers.run(name, subject, work).await
        })
    }
}

struct Given<'a> {
    id: &'a str,
    path: &'a str,
    caller: Option<u32>,
    deadline: Instant,
}

impl Given<'_> {
    fn request(&self, capability: Option<VolumeCapability>) -> Result<Request> {
        let capability =
            capability.ok_or_else(|| Error::missing("volume_capability"))?.try_into()?;
        Ok(self.caller.into_iter().fold(Request::new(self.id, capability), Request::caller))
    }
}

/// The process at the other end. The kernel gives 0 for one outside our PID namespace.
fn caller<T>(request: &tonic::Request<T>) -> Option<u32> {
    let pid = request.extensions().get::<UdsConnectInfo>()?.peer_cred?.pid()?;
    u32::try_from(pid).ok().filter(|pid| *pid != 0)
}

fn empty(done: Done) -> Noted<Empty> {
    (Empty {}, done.report)
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn stats_answer(stats: Stats) -> Noted<NodeGetVolumeStatsResponse> {
    let usage = |(unit, usage): (i32, Option<Usage>)| {
        usage.map(|usage| VolumeUsage {
            total: signed(usage.total()),
            used: usage.used().map_or(0, signed),
            available: usage.available().map_or(0, signed),
            unit,
        })
    };
    let message = stats.finding().map_or("the volume answers".to_owned(), Finding::to_string);
    let answer = NodeGetVolumeStatsResponse {
        usage: [(BYTES, stats.bytes()), (INODES, stats.inodes())]
            .into_iter()
            .filter_map(usage)
            .collect(),
        volume_condition: Some(VolumeCondition { abnormal: stats.finding().is_some(), message }),
    };
    (answer, Report::from_iter(stats.finding))
}

impl<D: Driver> Service<http::Request<Body>> for NodeService<D> {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Answer;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Answer {
        match method(&request) {
            "NodeGetInfo" => constant(request, self.info.clone()),
            "NodeGetCapabilities" => constant(request, self.capabilities()),
            "NodeStageVolume" => self.on_volume(
                "NodeStageVolume",
                request,
                |it: &NodeStageVolumeRequest| (&it.volume_id, &it.staging_target_path),
                |node, it, given| {
                    let request = (given.request(it.volume_capability)?.secrets(it.secrets))
                        .volume_context(it.volume_context)
                        .publish_context(it.publish_context);
                    node.stage(&request, given.path, given.deadline).map(empty)
                },
            ),
            "NodePublishVolume" => self.on_volume(
                "NodePublishVolume",
                request,
                |it: &NodePublishVolumeRequest| (&it.volume_id, &it.target_path),
                |node, it, given| {
                    let request = (given.request(it.volume_capability)?.secrets(it.secrets))
                        .volume_context(it.volume_context)
                        .publish_context(it.publish_context)
                        .staging_path(it.staging_target_path)
                        .read_only(it.readonly);
                    node.publish(&request, given.path, given.deadline).map(empty)
                },
            ),
            "NodeUnpublishVolume" => self.on_volume(
                "NodeUnpublishVolume",
                request,
                |it: &NodeUnpublishVolumeRequest| (&it.volume_id, &it.target_path),
                |node, _, given| node.unpublish(given.id, given.path, given.deadline).map(empty),
            ),
            "NodeUnstageVolume" => self.on_volume(
                "NodeUnstageVolume",
                request,
                |it: &NodeUnstageVolumeRequest| (&it.volume_id, &it.staging_target_path),
                |node, _, given| node.unstage(given.id, given.path, given.deadline).map(empty),
            ),
            "NodeGetVolumeStats" => self.on_volume(
                "NodeGetVolumeStats",
                request,
                |it: &NodeGetVolumeStatsRequest| (&it.volume_id, &it.volume_path),
                |node, _, given| node.stats(given.id, given.path, given.deadline).map(stats_answer),
            ),
            "NodeExpandVolume" => self.on_volume(
                "NodeExpandVolume",
                request,
                |it: &NodeExpandVolumeRequest| (&it.volume_id, &it.volume_path),
                |node, it, given| {
                    let (required, limit) = it.capacity_range.unwrap_or_default().bounds()?;
                    let request = Expansion::new(given.id).secrets(it.secrets);
                    let request = required.into_iter().fold(request, Expansion::required_bytes);
                    let request = limit.into_iter().fold(request, Expansion::limit_bytes);
                    let size = node.expand(&request, given.path, given.deadline)?.or(required);
                    Ok((
                        NodeExpandVolumeResponse { capacity_bytes: size.map_or(0, signed) },
                        Report::new(),
                    ))
                },
            ),
            _ => unimplemented(),
        }
    }
}

impl<D> NamedService for NodeService<D> {
    const NAME: &'static str = "csi.v1.Node";
}

impl<D> Clone for NodeService<D> {
    fn clone(&self) -> Self {
        let (node, info, workers) = (self.node.clone(), self.info.clone(), self.workers.clone());
        Self { node, info, mount_group: self.mount_group, workers }
    }
}

impl<D> fmt::Debug for NodeService<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("NodeService");
        fields
            .field("node", &self.node)
            .field("node_id", &self.info.node_id)
            .finish_non_exhaustive()
    }
}
