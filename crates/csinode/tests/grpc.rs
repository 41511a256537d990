//! The gRPC service over a real socket, on a simulated machine.
//!
//! The calls are made with tonic, because `csicontroller`, which has the typed client, depends on this
//! crate.

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use csinode::grpc::proto::*;
use csinode::grpc::{Identity, NodeService, Server};
use csinode::{AccessMode, Capability, Driver, Error, ErrorKind, Request, Simulator, Source};
use prost::Message;
use tokio::sync::{mpsc::UnboundedSender, oneshot};
use tokio::task::JoinHandle;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

/// Says when `attach` has begun, and ends it when told.
struct Slow {
    begun: UnboundedSender<()>,
    go: Mutex<mpsc::Receiver<()>>,
}

impl Driver for Slow {
    fn attach(&self, request: &Request, _: Instant) -> csinode::Result<Source> {
        assert_ne!(request.volume_id(), "panic", "hunter2");
        // Drivers use this to call asynchronous code.
        tokio::runtime::Handle::current();
        self.begun.send(()).unwrap();
        let _ = self.go.lock().unwrap().recv();
        Ok(Source::Directory("/source".into()))
    }
}

struct Rig {
    machine: Simulator,
    channel: Channel,
    begun: tokio::sync::mpsc::UnboundedReceiver<()>,
    go: mpsc::Sender<()>,
    ended: Arc<Mutex<Vec<&'static str>>>,
    stop: oneshot::Sender<()>,
    server: JoinHandle<csinode::Result<()>>,
    directory: tempfile::TempDir,
}

async fn start(time_limit: Duration) -> Rig {
    let (directory, machine) = (tempfile::tempdir().unwrap(), Simulator::new());
    let (begins, begun) = tokio::sync::mpsc::unbounded_channel();
    let ((go, goes), (stop, stopped)) = (mpsc::channel(), oneshot::channel());
    let ended = Arc::new(Mutex::new(Vec::new()));
    let (node, log) = (machine.node(Slow { begun: begins, go: Mutex::new(goes) }), ended.clone());
    let node = NodeService::new(node, "n1").time_limit(time_limit).max_volumes(5);
    let node = node.observer(move |call| {
        log.lock().unwrap().push(call.method());
        assert_ne!(call.volume_id(), "no log", "as eprintln! does when stderr has gone");
    });
    let server = Server::new(Identity::new("test.example", "1").unwrap()).node(node);
    let address = format!("unix://{}/csi.sock", directory.path().display());
    let endpoint = address.parse().unwrap();
    let server =
        tokio::spawn(async move { server.serve(&endpoint, async { _ = stopped.await }).await });
    let channel = loop {
        assert!(!server.is_finished());
        match Endpoint::try_from(address.clone()).unwrap().connect().await {
            Ok(channel) => break channel,
            Err(_) => pause().await,
        }
    };
    Rig { machine, channel, begun, go, ended, stop, server, directory }
}

async fn pause() {
    tokio::time::sleep(Duration::from_millis(100)).await;
}

fn call<Out: Message + Default + 'static>(
    channel: &Channel,
    method: &str,
    request: impl Message + 'static,
) -> JoinHandle<Result<Out, Status>> {
    let mut grpc = tonic::client::Grpc::new(channel.clone());
    let path = format!("/csi.v1.{method}").parse().unwrap();
    tokio::spawn(async move {
        grpc.ready().await.unwrap();
        let codec = tonic_prost::ProstCodec::default();
        Ok(grpc.unary(tonic::Request::new(request), path, codec).await?.into_inner())
    })
}

fn stage(channel: &Channel, id: &str) -> JoinHandle<Result<Empty, Status>> {
    let mut request = NodeStageVolumeRequest::default();
    (request.volume_id, request.staging_target_path) = (id.into(), "/s".into());
    request.volume_capability = Some((&Capability::mount(AccessMode::SingleNodeWriter)).into());
    call(channel, "Node/NodeStageVolume", request)
}

fn unstage(channel: &Channel) -> JoinHandle<Result<Empty, Status>> {
    let mut request = NodeUnstageVolumeRequest::default();
    (request.volume_id, request.staging_target_path) = ("v".into(), "/s".into());
    call(channel, "Node/NodeUnstageVolume", request)
}

/// Returns when the server has read all that was sent before.
async fn settle(channel: &Channel) {
    pause().await;
    call::<ProbeResponse>(channel, "Identity/Probe", Empty::default()).await.unwrap().unwrap();
}

const LONG: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_cancelled_call_keeps_its_volume_and_one_that_waits_never_runs() {
    let mut rig = start(LONG).await;
    let running = stage(&rig.channel, "v");
    rig.begun.recv().await;
    let waiting = stage(&rig.channel, "v");
    settle(&rig.channel).await;
    running.abort();
    waiting.abort();
    let last = unstage(&rig.channel);
    settle(&rig.channel).await;
    assert!(!last.is_finished());
    drop(rig.go);
    last.await.unwrap().unwrap();
    assert_eq!(*rig.ended.lock().unwrap(), ["NodeStageVolume", "NodeUnstageVolume"]);
    assert!(rig.machine.mounts().is_empty());
}

#[tokio::test]
async fn a_call_that_waits_too_long_is_aborted() {
    let mut rig = start(Duration::from_secs(1)).await;
    let _running = stage(&rig.channel, "v");
    rig.begun.recv().await;
    assert_eq!(unstage(&rig.channel).await.unwrap().unwrap_err().code(), Code::Aborted);
}

#[tokio::test]
async fn shutdown_waits_for_the_work_of_a_cancelled_call() {
    let mut rig = start(LONG).await;
    let running = stage(&rig.channel, "v");
    rig.begun.recv().await;
    running.abort();
    drop((rig.stop, rig.channel));
    pause().await;
    assert!(!rig.server.is_finished() && !rig.directory.path().join("csi.sock").exists());
    drop(rig.go);
    rig.server.await.unwrap().unwrap();
    assert_eq!(rig.machine.mounts().len(), 1);
}

#[tokio::test]
async fn work_that_is_stuck_holds_up_neither_its_answer_nor_the_shutdown() {
    let rig = start(Duration::from_millis(200)).await;
    assert_eq!(stage(&rig.channel, "v").await.unwrap().unwrap_err().code(), Code::Aborted);
    drop((rig.stop, rig.channel));
    rig.server.await.unwrap().unwrap();
    assert!(rig.machine.mounts().is_empty());
}

#[tokio::test]
async fn an_observer_that_panics_does_not_change_the_answer() {
    let rig = start(LONG).await;
    drop(rig.go);
    stage(&rig.channel, "no log").await.unwrap().unwrap();
}

#[tokio::test]
async fn a_panic_is_an_internal_error_and_frees_the_volume() {
    let rig = start(LONG).await;
    for _ in 0..2 {
        let status = stage(&rig.channel, "panic").await.unwrap().unwrap_err();
        assert_eq!((status.code(), status.message()), (Code::Internal, "the plugin panicked"));
    }
    assert_eq!(*rig.ended.lock().unwrap(), ["NodeStageVolume"; 2]);
}

#[tokio::test]
async fn the_node_describes_itself_and_refuses_the_rest() {
    let rig = start(LONG).await;
    let info = call::<NodeGetInfoResponse>(&rig.channel, "Node/NodeGetInfo", Empty::default());
    // Field 1, "n1"; field 2, 5.
    assert_eq!(info.await.unwrap().unwrap().encode_to_vec(), b"\x0a\x02n1\x10\x05");
    let code = async |method| {
        call::<Empty>(&rig.channel, method, Empty::default()).await.unwrap().unwrap_err().code()
    };
    assert_eq!(code("Node/NodePublishVolume").await, Code::InvalidArgument);
    assert_eq!(code("Node/NodeNewCall").await, Code::Unimplemented);
    assert_eq!(code("Controller/CreateVolume").await, Code::Unimplemented);
}

#[test]
fn names_are_checked_and_long_messages_are_cut() {
    for name in ["", "-a", "a.", "a_b", &"a".repeat(64)] {
        assert!(Identity::new(name, "1").is_err(), "{name}");
    }
    let status =
        Status::from(Error::new(ErrorKind::NotFound, format!("cause {} fix", "é".repeat(9000))));
    let message = status.message();
    assert!(message.len() < 2010 && message.starts_with("cause") && message.ends_with("fix"));
    assert_eq!(status.code(), Code::NotFound);
}

#[tokio::test]
async fn an_abnormal_volume_has_usage_and_the_group_is_left_to_kubelet() {
    let rig = start(LONG).await;
    rig.go.send(()).unwrap();
    stage(&rig.channel, "v").await.unwrap().unwrap();
    rig.machine.kill(&Source::Directory("/source".into()));
    let mut request = NodeGetVolumeStatsRequest::default();
    (request.volume_id, request.volume_path) = ("v".into(), "/s".into());
    let stats =
        call::<NodeGetVolumeStatsResponse>(&rig.channel, "Node/NodeGetVolumeStats", request);
    let stats = stats.await.unwrap().unwrap();
    assert!(stats.usage.len() == 1 && stats.volume_condition.unwrap().abnormal);

    let method = "Node/NodeGetCapabilities";
    let offered = call::<NodeGetCapabilitiesResponse>(&rig.channel, method, Empty::default());
    assert!(!offered.await.unwrap().unwrap().capabilities.contains(&6.into()));
}
