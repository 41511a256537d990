//! CSI's node service.

use std::convert::Infallible;
use std::fmt;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::server::NamedService;
use tonic::transport::server::UdsConnectInfo;

use super::call::Call;
use super::incoming::{Expansion, Incoming};
use super::proto::*;
use super::unary::{ResponseFuture, constant, method, unary, unimplemented};
use super::workers::{WithReport, Workers};
use crate::{
    Driver, Error, ExpandRequest, Finding, Node, Report, Request, Result, Stats, Success, Usage,
};

const STAGE_UNSTAGE_VOLUME: i32 = 1;
const GET_VOLUME_STATS: i32 = 2;
const EXPAND_VOLUME: i32 = 3;
const VOLUME_CONDITION: i32 = 4;
const SINGLE_NODE_MULTI_WRITER: i32 = 5;
const VOLUME_MOUNT_GROUP: i32 = 6;

const BYTES: i32 = 1;
const INODES: i32 = 2;

/// Runs one call, given the node, the request, the caller's PID and the deadline.
type Handler<D, In, Out> = fn(&Node<D>, In, Option<u32>, Instant) -> Result<WithReport<Out>>;

/// A [`Node`] as a tonic service. The [module documentation](super) has an example.
///
/// Calls on one volume run one at a time, in order of arrival. A call that is cancelled while it
/// waits never runs. A call that has started runs to its end with the volume locked, whatever its
/// client's timeout, so that retries do not restart a long format.
pub struct NodeService<D> {
    node: Node<D>,
    info: NodeGetInfoResponse,
    mount_group: bool,
    expansion: Option<bool>,
    workers: Workers,
}

impl<D: Driver> NodeService<D> {
    /// Serves `node`, which the controller knows as `node_id`.
    pub fn new(node: Node<D>, node_id: impl Into<String>) -> Self {
        let info = NodeGetInfoResponse { node_id: node_id.into(), ..Default::default() };
        Self { node, info, mount_group: false, expansion: None, workers: Workers::default() }
    }

    /// Sets the `accessible_topology` that `NodeGetInfo` returns.
    #[must_use]
    pub fn topology(
        mut self,
        segments: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let segments = segments.into_iter().map(|(key, value)| (key.into(), value.into()));
        self.info.accessible_topology = Some(Topology { segments: segments.collect() });
        self
    }

    /// Sets the `max_volumes_per_node` that `NodeGetInfo` returns.
    #[must_use]
    pub fn max_volumes(mut self, count: u32) -> Self {
        self.info.max_volumes_per_node = count.into();
        self
    }

    /// Sets whether to advertise `VOLUME_MOUNT_GROUP`, which is off by default.
    ///
    /// kubelet then leaves `fsGroup` to the plugin, and applies neither the CSIDriver's
    /// `fsGroupPolicy` nor the pod's `fsGroupChangePolicy`. See [`Driver::group_policy`].
    #[must_use]
    pub fn mount_group(self, mount_group: bool) -> Self {
        Self { mount_group, ..self }
    }

    /// Sets whether the node expands volumes. If not, it does not advertise `EXPAND_VOLUME`, and
    /// `NodeExpandVolume` is `UNIMPLEMENTED`.
    ///
    /// By default it does, unless the server has a [controller](super::Server::controller) that
    /// cannot expand volumes and its identity advertises no expansion.
    #[must_use]
    pub fn expansion(self, expansion: bool) -> Self {
        Self { expansion: Some(expansion), ..self }
    }

    /// Sets how long a call may wait for the volume, and then how long it may run. The default is
    /// ten minutes, and the maximum is a year. A call that waits longer, or that a hung server
    /// blocks for longer, is `ABORTED`.
    #[must_use]
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.workers.set_time_limit(limit);
        self
    }

    /// Lets a thread serve another call once its own has ended, which makes a short call much
    /// quicker. A call still never waits for a thread, and a thread ends after ten idle seconds.
    ///
    /// It is off by default. Leave it off if the driver changes the thread that it is called on, as
    /// setns(2) and unshare(2) do.
    #[must_use]
    pub fn reuse_threads(mut self, reuse: bool) -> Self {
        self.workers.pool = reuse.then(Default::default);
        self
    }

    /// Sets a function that is called at the end of each call on a volume, even if the client
    /// cancelled the call after it started.
    #[must_use]
    pub fn observer(mut self, observer: impl Fn(&Call<'_>) + Send + Sync + 'static) -> Self {
        self.workers.set_observer(observer);
        self
    }

    fn capabilities(&self, expands: bool) -> NodeGetCapabilitiesResponse {
        let numbers = [GET_VOLUME_STATS, VOLUME_CONDITION, SINGLE_NODE_MULTI_WRITER]
            .into_iter()
            .chain(expands.then_some(EXPAND_VOLUME))
            .chain(self.node.staging.then_some(STAGE_UNSTAGE_VOLUME))
            .chain(self.mount_group.then_some(VOLUME_MOUNT_GROUP));
        NodeGetCapabilitiesResponse { capabilities: numbers.map(Into::into).collect() }
    }

    /// Serves a call on one volume. `subject` picks the volume ID and the path from the request,
    /// for the queue and the observer.
    fn on_volume<In: prost::Message + Default + 'static, Out: prost::Message + 'static>(
        &self,
        name: &'static str,
        request: http::Request<Body>,
        subject: fn(&In) -> (&String, &String),
        work: Handler<D, In, Out>,
    ) -> ResponseFuture {
        let (mut node, job) = (self.node.clone(), self.workers.job(name, &request));
        unary(request, move |request: tonic::Request<In>| async move {
            let (caller, message) = (caller(&request), request.into_inner());
            let (id, path) = subject(&message);
            let subject = (id.clone(), path.clone());
            let work = move |deadline, cancelled| {
                node.cancelled = Some(cancelled);
                work(&node, message, caller, deadline)
            };
            job.run_blocking(subject, work).await
        })
    }
}

fn new_request(
    id: String,
    capability: Option<VolumeCapability>,
    caller: Option<u32>,
) -> Result<Request> {
    let capability = capability.ok_or_else(|| Error::missing("volume_capability"))?;
    let mut request = Request::new(id, capability.try_into()?);
    request.caller = caller;
    Ok(request)
}

/// Returns the PID of the client. The kernel gives 0 for a process outside our PID namespace.
fn caller<T>(request: &tonic::Request<T>) -> Option<u32> {
    let pid = request.extensions().get::<UdsConnectInfo>()?.peer_cred?.pid()?;
    u32::try_from(pid).ok().filter(|pid| *pid != 0)
}

fn empty(done: Success) -> WithReport<Empty> {
    (Empty {}, done.report)
}

/// Converts a size to the type that CSI's messages use.
pub fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn stats_response(stats: Stats) -> WithReport<NodeGetVolumeStatsResponse> {
    let mut usage = Vec::new();
    for (unit, counts) in [(BYTES, stats.bytes), (INODES, stats.inodes)] {
        if let Some(Usage { total, used, available }) = counts {
            let (used, available) = (used.map_or(0, signed), available.map_or(0, signed));
            usage.push(VolumeUsage { total: signed(total), used, available, unit });
        }
    }
    // Older kubelets drop a response without usage, and its condition with it.
    if usage.is_empty() {
        usage.push(VolumeUsage { unit: BYTES, ..Default::default() });
    }
    let message = stats.finding().map_or("the volume is healthy".to_owned(), Finding::to_string);
    let volume_condition = Some(VolumeCondition { abnormal: stats.finding().is_some(), message });
    (NodeGetVolumeStatsResponse { usage, volume_condition }, Report::from_iter(stats.finding))
}

impl<D: Driver> Service<http::Request<Body>> for NodeService<D> {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> ResponseFuture {
        let controller = Incoming::controller(&request);
        let expands = self.expansion.unwrap_or(controller != Some(Expansion::Never));
        match method(&request) {
            "NodeGetInfo" => constant(request, self.info.clone()),
            "NodeGetCapabilities" => constant(request, self.capabilities(expands)),
            "NodeStageVolume" => self.on_volume(
                "NodeStageVolume",
                request,
                |it: &NodeStageVolumeRequest| (&it.volume_id, &it.staging_target_path),
                |node, it, caller, deadline| {
                    let request = new_request(it.volume_id, it.volume_capability, caller)?
                        .secrets(it.secrets)
                        .volume_context(it.volume_context)
                        .publish_context(it.publish_context);
                    node.stage(&request, it.staging_target_path, deadline).map(empty)
                },
            ),
            "NodePublishVolume" => self.on_volume(
                "NodePublishVolume",
                request,
                |it: &NodePublishVolumeRequest| (&it.volume_id, &it.target_path),
                |node, it, caller, deadline| {
                    let request = new_request(it.volume_id, it.volume_capability, caller)?
                        .secrets(it.secrets)
                        .volume_context(it.volume_context)
                        .publish_context(it.publish_context)
                        .staging_path(it.staging_target_path)
                        .read_only(it.readonly);
                    node.publish(&request, it.target_path, deadline).map(empty)
                },
            ),
            "NodeUnpublishVolume" => self.on_volume(
                "NodeUnpublishVolume",
                request,
                |it: &NodeUnpublishVolumeRequest| (&it.volume_id, &it.target_path),
                |node, it, _, due| node.unpublish(&it.volume_id, it.target_path, due).map(empty),
            ),
            "NodeUnstageVolume" => self.on_volume(
                "NodeUnstageVolume",
                request,
                |it: &NodeUnstageVolumeRequest| (&it.volume_id, &it.staging_target_path),
                |node, it, _, due| {
                    node.unstage(&it.volume_id, it.staging_target_path, due).map(empty)
                },
            ),
            "NodeGetVolumeStats" => self.on_volume(
                "NodeGetVolumeStats",
                request,
                |it: &NodeGetVolumeStatsRequest| (&it.volume_id, &it.volume_path),
                |node, it, _, due| {
                    node.stats(&it.volume_id, it.volume_path, due).map(stats_response)
                },
            ),
            "NodeExpandVolume" if expands => self.on_volume(
                "NodeExpandVolume",
                request,
                |it: &NodeExpandVolumeRequest| (&it.volume_id, &it.volume_path),
                |node, it, _, deadline| {
                    let (required, limit) = it.capacity_range.unwrap_or_default().bounds()?;
                    let mut request = ExpandRequest::new(it.volume_id).secrets(it.secrets);
                    (request.required_bytes, request.limit_bytes) = (required, limit);
                    let size = node.expand(&request, it.volume_path, deadline)?.or(required);
                    let capacity_bytes = size.map_or(0, signed);
                    Ok((NodeExpandVolumeResponse { capacity_bytes }, Report::new()))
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
        Self { node, info, workers, ..*self }
    }
}

impl<D> fmt::Debug for NodeService<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("NodeService");
        fields.field("node", &self.node).field("node_id", &self.info.node_id);
        fields.finish_non_exhaustive()
    }
}
