//! A CSI plugin whose volumes are directories of an rclone remote. docs/network-volumes.md walks
//! through it.

mod cache;
mod controller;
mod node;
mod remote;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use csicontroller::ControllerService;
use csinode::grpc::{Identity, NodeService, Registration, Server};
use csinode::{Endpoint, Error, ErrorKind, Node, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::node::{Rclone, SOURCE_PREFIX};
use crate::remote::Remote;

/// A CSI plugin whose volumes are directories of an rclone remote.
///
/// It serves the identity, controller and node services until SIGTERM.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The socket to serve, such as unix:///csi/csi.sock
    #[arg(long, env = "CSI_ENDPOINT", value_name = "unix://PATH")]
    endpoint: Endpoint,
    /// This node's name
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    node_id: String,
    #[command(flatten)]
    remote: Remote,
    /// Where written files wait for their upload. It must outlast the plugin's container
    #[arg(long, value_name = "DIR")]
    cache_dir: PathBuf,
    /// How long one NodeUnstageVolume waits for uploads before it fails
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    flush_timeout: u16,
    /// Register in /registration with kubelet, which finds the socket at this endpoint on the host
    #[arg(long, value_name = "unix://PATH")]
    kubelet_endpoint: Option<Endpoint>,
}

/// Logs the volumes whose daemons died with the previous container.
fn log_broken_volumes(node: &Node<Rclone>) {
    let broken = node.broken_volumes(Instant::now() + Duration::from_secs(10), |source, _| {
        Some(source.to_str()?.strip_prefix(SOURCE_PREFIX)?.to_owned())
    });
    match broken {
        Ok(all) => all.iter().for_each(|(id, report)| eprint!("volume {id} is broken:\n{report}")),
        Err(error) => eprintln!("cannot look for broken volumes: {error}"),
    }
}

async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { endpoint, node_id, remote, cache_dir, .. } = arguments;
    let mut terminate = signal(SignalKind::terminate())
        .map_err(|error| Error::new(ErrorKind::Other, error.to_string()))?;
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&cache_dir);
    let cache_dir = (created.and_then(|()| cache_dir.canonicalize()))
        .map_err(|error| Error::io("create", &cache_dir, error))?;

    let flush_timeout = Duration::from_secs(arguments.flush_timeout.into());
    let driver = Rclone { remote: remote.clone(), cache_dir: cache_dir.clone(), flush_timeout };
    let node = Node::new(driver).lock_directory(cache_dir);
    log_broken_volumes(&node);

    let mut server = Server::new(Identity::new("nodekit-rclone", env!("CARGO_PKG_VERSION"))?)
        .controller(ControllerService::new(remote)?)
        .node(NodeService::new(node, node_id).observer(|call| eprintln!("{call}")));
    if let Some(on_host) = arguments.kubelet_endpoint {
        let registration = Registration::new("/registration", on_host)
            .observer(|it| eprintln!("{}[{}]: {it}", it.severity(), it.code()));
        server = server.register(registration);
    }
    server.serve(&endpoint, async move { _ = terminate.recv().await }).await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Arguments::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("nodekit-rclone: {error}");
            ExitCode::from(2)
        }
    }
}
