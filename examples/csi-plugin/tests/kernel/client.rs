//! The typed client as blocking calls, each on a connection of its own.

use std::path::{Path, PathBuf};
use std::time::Duration;

use csicontroller::{CapacityRange, CreateRequest, Expanded, Snapshot, SnapshotRequest, Volume};
use csinode::grpc::proto::NodeGetVolumeStatsResponse;
use csinode::grpc::tonic::Status;
use csinode::{AccessMode, AccessType, Capability, ExpandRequest, MountVolume, Request};

pub type Answer<T = ()> = Result<T, Status>;

pub const MIB: u64 = 1 << 20;

pub fn at_least(bytes: u64) -> CapacityRange {
    CapacityRange::new(bytes, 0)
}

/// A kind of volume: `directory`, `block`, or a filesystem's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind(pub &'static str);

impl Kind {
    pub fn capability(self) -> Capability {
        let mode = AccessMode::SingleNodeWriter;
        match self.0 {
            "block" => Capability::block(mode),
            "directory" => Capability::mount(mode),
            name => {
                Capability::new(AccessType::Mount, mode, MountVolume::new().fs_type(name)).unwrap()
            }
        }
    }

    pub fn request(self, name: &str) -> CreateRequest {
        let kind = if self.0 == "directory" { "directory" } else { "image" };
        CreateRequest::new(name, self.capability())
            .with_capacity_range(at_least(16 * MIB))
            .with_parameters([("kind", kind)])
    }
}

pub struct Client {
    socket: PathBuf,
    runtime: tokio::runtime::Runtime,
}

impl Client {
    pub fn new(socket: impl Into<PathBuf>) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { socket: socket.into(), runtime }
    }

    pub fn call<T>(&self, call: impl AsyncFnOnce(csicontroller::Client) -> Answer<T>) -> Answer<T> {
        let endpoint = format!("unix://{}", self.socket.display()).parse().unwrap();
        self.runtime
            .block_on(async { call(csicontroller::Client::connect(&endpoint).await?).await })
    }

    /// Makes a call that must not be answered within `timeout`.
    #[track_caller]
    pub fn give_up<T>(
        &self,
        timeout: Duration,
        call: impl AsyncFnOnce(csicontroller::Client) -> Answer<T>,
    ) {
        let status = self.call(async |it| call(it.timeout(timeout)).await).err().unwrap();
        assert_eq!(status.code(), csinode::grpc::tonic::Code::DeadlineExceeded, "{status}");
    }

    pub fn probe(&self) -> Answer<bool> {
        self.call(async |it| it.probe().await)
    }

    pub fn create(&self, request: CreateRequest) -> Answer<Volume> {
        self.call(async |it| it.create_volume(&request).await)
    }

    /// Creates a volume, and returns its ID.
    #[track_caller]
    pub fn volume(&self, kind: Kind, name: &str) -> String {
        self.create(kind.request(name)).unwrap().id().to_owned()
    }

    pub fn delete(&self, id: &str) -> Answer {
        self.call(async |it| it.delete_volume(id).await)
    }

    pub fn grow(&self, id: &str, bytes: u64) -> Answer<Expanded> {
        self.call(async |it| it.expand_volume(id, at_least(bytes)).await)
    }

    pub fn snapshot(&self, name: &str, id: &str) -> Answer<Snapshot> {
        self.call(async |it| it.create_snapshot(&SnapshotRequest::new(name, id)).await)
    }

    pub fn delete_snapshot(&self, id: &str) -> Answer {
        self.call(async |it| it.delete_snapshot(id).await)
    }

    pub fn stage(&self, id: &str, kind: Kind, staging: &Path) -> Answer {
        self.call(async |it| it.node_stage(&Request::new(id, kind.capability()), staging).await)
    }

    /// Stages a volume at a new directory with this name.
    #[track_caller]
    pub fn mount(&self, id: &str, kind: Kind, name: &str) -> PathBuf {
        let path = testkit::scratch().join(name);
        std::fs::create_dir(&path).unwrap();
        self.stage(id, kind, &path).unwrap();
        path
    }

    pub fn publish(
        &self,
        id: &str,
        kind: Kind,
        staging: &Path,
        target: &Path,
        read_only: bool,
    ) -> Answer {
        let request =
            Request::new(id, kind.capability()).staging_path(staging).read_only(read_only);
        self.call(async |it| it.node_publish(&request, target).await)
    }

    pub fn unpublish(&self, id: &str, target: &Path) -> Answer {
        self.call(async |it| it.node_unpublish(id, target).await)
    }

    pub fn unstage(&self, id: &str, staging: &Path) -> Answer {
        self.call(async |it| it.node_unstage(id, staging).await)
    }

    pub fn stats(&self, id: &str, path: &Path) -> Answer<NodeGetVolumeStatsResponse> {
        self.call(async |it| it.node_stats(id, path).await)
    }

    pub fn expand(&self, id: &str, path: &Path, bytes: u64) -> Answer<u64> {
        self.call(async |it| {
            it.node_expand(&ExpandRequest::new(id).required_bytes(bytes), path).await
        })
    }
}
