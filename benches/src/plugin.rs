//! A CSI plugin in a process of its own, and an orchestrator's calls on one of its volumes.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use csicontroller::csinode::{AccessMode, Capability, ExpandRequest, Request};
use csicontroller::{CapacityRange, Client, CreateRequest};
use csipath::kubelet::HandleHash;
use testkit::{scratch, wait_until};

use crate::live::directory;
use crate::node::DRIVER;
use crate::results::{Call, Kind};

/// The root of the kubelet that these volumes belong to.
const KUBELET: &str = "/var/kubelet";

/// The runtime that the clients share.
pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// A running plugin, which is killed when dropped.
pub struct Plugin {
    process: Child,
    socket: PathBuf,
}

impl Plugin {
    /// Starts `command`, which takes `--endpoint`. What it logs goes to a file.
    pub fn start(command: &mut Command, socket: PathBuf) -> Self {
        let log = scratch().join(socket.file_name().unwrap()).with_extension("log");
        command.arg("--endpoint").arg(format!("unix://{}", socket.display()));
        let command = command.stdin(Stdio::null()).stderr(File::create(&log).unwrap());
        let mut process = command.spawn().unwrap();
        wait_until("the plugin listens", || {
            assert!(process.try_wait().unwrap().is_none(), "{:?}", fs::read_to_string(&log));
            UnixStream::connect(&socket).is_ok()
        });
        Self { process, socket }
    }

    /// The command of `examples/csi-plugin`, with its default settings.
    pub fn example_command() -> Command {
        let mut command = Command::new(crate::nodekit_csi());
        command.args(["--node-id", "node", "--data-dir"]).arg(directory("data"));
        command
    }

    pub fn example() -> Self {
        Self::start(&mut Self::example_command(), scratch().join("example.sock"))
    }

    /// A new connection.
    pub async fn connect(&self) -> Client {
        let endpoint = format!("unix://{}", self.socket.display()).parse().unwrap();
        Client::connect(&endpoint).await.unwrap()
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A volume, with the paths that kubelet would give it and a connection of its own.
pub struct Volume {
    client: Client,
    request: Request,
    staging: PathBuf,
    target: PathBuf,
}

fn capability(kind: Kind) -> Capability {
    match kind {
        Kind::Directory | Kind::Ext4 => Capability::mount(AccessMode::SingleNodeWriter),
        Kind::Block => Capability::block(AccessMode::SingleNodeWriter),
    }
}

impl Volume {
    /// Has the plugin's controller create it.
    pub async fn create(plugin: &Plugin, name: &str, kind: Kind) -> Self {
        let parameter = if kind == Kind::Directory { "directory" } else { "image" };
        let request = CreateRequest::new(name, capability(kind))
            .with_capacity_range(CapacityRange::new(16 << 20, 0))
            .with_parameters([("kind", parameter)]);
        let created = plugin.connect().await.create_volume(&request).await.unwrap();
        Self::existing(plugin, created.id(), kind).await
    }

    pub async fn existing(plugin: &Plugin, id: &str, kind: Kind) -> Self {
        let (csi, pod) = (format!("{KUBELET}/plugins/kubernetes.io/csi"), crate::node::POD_UID);
        let (staging, parent, name) = match kind {
            Kind::Block => (
                format!("{csi}/volumeDevices/staging/pv-{id}"),
                format!("{csi}/volumeDevices/publish/pv-{id}"),
                pod,
            ),
            _ => (
                format!("{csi}/{DRIVER}/{}/globalmount", HandleHash::of(id)),
                format!("{KUBELET}/pods/{pod}/volumes/kubernetes.io~csi/pv-{id}"),
                "mount",
            ),
        };
        let (staging, target) = (directory(&staging), directory(&parent).join(name));
        let request = Request::new(id, capability(kind)).staging_path(&staging);
        Self { client: plugin.connect().await, request, staging, target }
    }

    pub fn staging_path(&self) -> &Path {
        &self.staging
    }

    async fn send(&self, call: Call) {
        let Self { client, request, staging, target } = self;
        let id = request.volume_id();
        match call {
            Call::Stage => client.node_stage(request, staging).await.unwrap(),
            Call::Publish => client.node_publish(request, target).await.unwrap(),
            Call::Stats => assert!(client.node_stats(id, target).await.unwrap().usage[0].total > 0),
            Call::Expand => _ = client.node_expand(&ExpandRequest::new(id), target).await.unwrap(),
            Call::Unpublish => client.node_unpublish(id, target).await.unwrap(),
            Call::Unstage => client.node_unstage(id, staging).await.unwrap(),
        }
    }

    /// Makes the calls in order, and gives the time of each.
    pub async fn call<const N: usize>(&self, calls: [Call; N]) -> [Duration; N] {
        let mut times = [Duration::ZERO; N];
        for (call, time) in calls.into_iter().zip(&mut times) {
            let started = Instant::now();
            self.send(call).await;
            *time = started.elapsed();
            match call {
                Call::Publish => assert!(is_mounted(&self.target)),
                Call::Unpublish => assert!(!self.target.try_exists().unwrap()),
                Call::Unstage => assert!(!is_mounted(&self.staging)),
                _ => {}
            }
        }
        times
    }
}

fn is_mounted(path: &Path) -> bool {
    mountns::is_mount_point(path).unwrap()
}
