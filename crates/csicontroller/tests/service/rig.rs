//! Controllers and a driver for the tests.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use csicontroller::csinode::grpc::{Identity, NodeService, Server};
use csicontroller::csinode::{AccessMode, Capability, Driver, Error, ErrorKind, Request, Result};
use csicontroller::csinode::{Simulator, Source};
use csicontroller::*;
use tokio::sync::Semaphore;
use tonic::{Code, Status};

pub fn mount() -> Capability {
    Capability::mount(AccessMode::SingleNodeWriter)
}

pub fn named(name: &str) -> CreateRequest {
    CreateRequest::new(name, mount())
}

#[track_caller]
pub fn code<T: Debug>(answer: std::result::Result<T, Status>) -> Code {
    answer.unwrap_err().code()
}

pub fn identity() -> Identity {
    Identity::new("test.example", "1").unwrap()
}

pub fn server(controller: ControllerService<impl Controller>) -> Server {
    let node = NodeService::new(Simulator::new().node(Directories), "n1");
    Server::new(identity()).node(node).controller(controller)
}

pub fn client(controller: impl Controller) -> Client {
    Client::in_process(server(ControllerService::new(controller).unwrap()))
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// A driver that calls asynchronous code, which needs the test's runtime to keep running.
pub struct Directories;

impl Driver for Directories {
    fn attach(&self, request: &Request, _: Instant) -> Result<Source> {
        let pause = async { tokio::time::sleep(Duration::from_millis(1)).await };
        tokio::runtime::Handle::current().block_on(pause);
        tracing::info!("attaching");
        match csinode::grpc::client_deadline() {
            Some(_) => Err(Error::new(ErrorKind::Unavailable, "the client has a deadline")),
            None => Ok(Source::Directory(format!("/volumes/{}", request.volume_id()).into())),
        }
    }
}

/// A controller with only the required methods.
pub struct Minimal;

impl Controller for Minimal {
    async fn create_volume(&self, request: &CreateRequest, _: &Context) -> Result<Volume> {
        Ok(Volume::new(request.name(), 0))
    }

    async fn delete_volume(&self, _: &str, _: &Context) -> Result<()> {
        Ok(())
    }
}

/// A controller with every method. A call on `slow` waits for a permit, one on `panic` panics, and
/// one with the secret `key` fails and repeats it.
#[derive(Clone)]
pub struct Full {
    pub begun: Arc<Mutex<Vec<String>>>,
    pub permits: Arc<Semaphore>,
    pub volumes: Arc<Mutex<Vec<Volume>>>,
    snapshots: Arc<Mutex<Vec<Snapshot>>>,
}

fn not_found() -> Error {
    Error::new(ErrorKind::NotFound, "there is none")
}

impl Full {
    pub fn new() -> Self {
        let (begun, volumes, snapshots) = Default::default();
        Self { begun, permits: Arc::new(Semaphore::new(0)), volumes, snapshots }
    }

    pub fn begun(&self) -> Vec<String> {
        self.begun.lock().unwrap().clone()
    }

    async fn enter(&self, verb: &str, id: &str, context: &Context) -> Result<()> {
        self.begun.lock().unwrap().push(format!("{verb} {id}"));
        assert_ne!(id, "panic");
        if id == "slow" {
            self.permits.acquire().await.unwrap().forget();
        }
        let Some(secret) = context.secret("key") else { return Ok(()) };
        let message = format!("{} is wrong, in {context:?}", secret.expose());
        Err(Error::new(ErrorKind::InvalidInput, message))
    }

    fn volume(&self, id: &str) -> Result<Volume> {
        self.volumes.lock().unwrap().iter().find(|it| it.id() == id).cloned().ok_or_else(not_found)
    }

    fn snapshot(&self, id: &str) -> Result<Snapshot> {
        self.snapshots
            .lock()
            .unwrap()
            .iter()
            .find(|it| it.id() == id)
            .cloned()
            .ok_or_else(not_found)
    }
}

impl Controller for Full {
    const PUBLISHES_READ_ONLY: bool = true;
    const EXPANDS_ONLINE: bool = false;

    async fn create_volume(&self, request: &CreateRequest, context: &Context) -> Result<Volume> {
        self.enter("create", request.name(), context).await?;
        self.volume(request.name()).or_else(|_| {
            let volume = Volume::new(request.name(), request.capacity_range().round(10, .., 100)?)
                .with_source(request.source().cloned())
                .with_context([("deadline", format!("{:?}", csinode::grpc::client_deadline()))]);
            self.volumes.lock().unwrap().push(volume.clone());
            Ok(volume)
        })
    }

    async fn delete_volume(&self, id: &str, context: &Context) -> Result<()> {
        self.enter("delete", id, context).await?;
        self.volume(id).map(|_| self.volumes.lock().unwrap().retain(|it| it.id() != id))
    }

    async fn get_volume(&self, id: &str, _: &Context) -> Result<Volume> {
        self.volume(id)
    }

    async fn list_volumes(&self, _: &Context) -> Result<Vec<Volume>> {
        Ok(self.volumes.lock().unwrap().clone())
    }

    async fn validate_volume(&self, id: &str, _: &[Capability], context: &Context) -> Result<()> {
        self.enter("validate", id, context).await?;
        self.volume(id).map(drop)
    }

    async fn available_capacity(&self, parameters: &Map, at: &Map, _: &Context) -> Result<u64> {
        Ok(100 + 10 * parameters.len() as u64 + at.len() as u64)
    }

    async fn publish_volume(&self, request: &PublishRequest, context: &Context) -> Result<Map> {
        self.enter("publish", request.volume_id(), context).await?;
        let mut pairs = request.volume_context().clone();
        pairs.insert(request.node_id().into(), request.is_read_only().to_string());
        Ok(pairs)
    }

    async fn unpublish_volume(&self, id: &str, node: Option<&str>, cx: &Context) -> Result<()> {
        self.enter(&format!("unpublish from {node:?}"), id, cx).await
    }

    async fn expand_volume(&self, id: &str, _: CapacityRange, cx: &Context) -> Result<Expanded> {
        self.enter("expand", id, cx).await.map(|()| Expanded::new(500))
    }

    async fn modify_volume(&self, id: &str, _: &Map, context: &Context) -> Result<()> {
        self.enter("modify", id, context).await
    }

    async fn clone_volume(&self, it: &CreateRequest, source: &str, cx: &Context) -> Result<Volume> {
        self.volume(source)?;
        self.create_volume(it, cx).await
    }

    async fn create_snapshot(&self, request: &SnapshotRequest, cx: &Context) -> Result<Snapshot> {
        self.enter("snapshot", request.name(), cx).await?;
        self.snapshot(request.name()).or_else(|_| {
            let new =
                Snapshot::new(request.name(), request.source_volume_id(), 1, SystemTime::now());
            self.snapshots.lock().unwrap().push(new.clone());
            Ok(new)
        })
    }

    async fn delete_snapshot(&self, id: &str, context: &Context) -> Result<()> {
        self.enter("delete snapshot", id, context).await?;
        self.snapshot(id).map(|_| self.snapshots.lock().unwrap().retain(|it| it.id() != id))
    }

    async fn restore_snapshot(&self, it: &CreateRequest, id: &str, cx: &Context) -> Result<Volume> {
        self.snapshot(id)?;
        self.create_volume(it, cx).await
    }

    async fn get_snapshot(&self, id: &str, context: &Context) -> Result<Snapshot> {
        self.enter("get snapshot", id, context).await.and_then(|()| self.snapshot(id))
    }

    async fn list_snapshots(&self, context: &Context) -> Result<Vec<Snapshot>> {
        self.enter("list", "", context).await.map(|()| self.snapshots.lock().unwrap().clone())
    }
}
