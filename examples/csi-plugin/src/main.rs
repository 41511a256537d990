//! A CSI plugin whose volumes are image files on loop devices, or directories.

mod controller;
mod messages;
mod node;
mod remove;
mod store;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::NonEmptyStringValueParser;
use csinode::grpc::{Identity, NodeService, Registration, Server};
use csinode::{Endpoint, Error, ErrorKind, FsType, Host, Node, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::controller::{Controller, NODE_KEY};
use crate::store::Store;

/// A CSI plugin whose volumes are image files on loop devices, or directories.
///
/// It serves the identity, controller and node services until SIGTERM or SIGINT. A volume's
/// parameter `kind` is `image`, the default, or `directory`.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The socket to serve, such as unix:///csi/csi.sock
    #[arg(long, env = "CSI_ENDPOINT", value_name = "unix://PATH")]
    endpoint: Endpoint,
    /// The directory in which the volumes are stored
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// This node's name
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    node_id: String,
    /// The filesystem for an image when the request names none: ext3, ext4, xfs or btrfs
    #[arg(long, value_name = "TYPE", default_value_t)]
    fs_type: FsType,
    /// Mount the volume directly on each target, without the STAGE_UNSTAGE_VOLUME capability
    #[arg(long)]
    no_staging: bool,
    /// The mount namespace that must see a published volume: `caller` for the client's, `here` for
    /// the plugin's own, a PID, or the absolute path of a mountinfo file
    #[arg(long, default_value = "caller", value_parser = host)]
    host: Host,
    /// Refuse to publish unless the host is known to see the mount
    #[arg(long)]
    refuse_unknown_reach: bool,
    /// Grow a volume in NodeExpandVolume, and accept ControllerExpandVolume for any node's volume.
    /// Kubernetes has one resizer for the whole cluster, which calls only its own node's plugin
    #[arg(long)]
    expand_on_node: bool,
    /// Register with kubelet, which finds the plugin's socket at this endpoint on the host
    #[arg(long, value_name = "unix://PATH")]
    kubelet_endpoint: Option<Endpoint>,
    /// The plugin's path to kubelet's plugins_registry directory
    #[arg(
        long,
        value_name = "DIR",
        default_value = "/registration",
        requires = "kubelet_endpoint"
    )]
    registration_dir: PathBuf,
}

fn host(text: &str) -> Result<Host, &'static str> {
    match text {
        "caller" => Ok(Host::Caller),
        "here" => Ok(Host::Here),
        _ if text.starts_with('/') => Ok(Host::Table(text.into())),
        _ => text.parse().map(Host::Process).map_err(|_| "expected caller, here, a PID or a path"),
    }
}

/// Logs a line in one write, so that lines do not mix. A closed stderr must not stop the plugin.
fn log(line: impl Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

async fn run(arguments: Arguments) -> Result<()> {
    let listen = |kind| signal(kind).map_err(|e| Error::new(ErrorKind::Other, e.to_string()));
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let stop = async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };

    let mut store = Store::open(&arguments.data_dir, arguments.fs_type)?;
    store.expands_on_node = arguments.expand_on_node;
    let node = Node::new(store.clone())
        .lock_directory(store.root())
        .staging(!arguments.no_staging)
        .host(arguments.host)
        .refuse_unknown_reach(arguments.refuse_unknown_reach);
    node.check(&[]).to_string().lines().for_each(log);

    let identity = Identity::new("nodekit-csi", env!("CARGO_PKG_VERSION"))?;
    let service = NodeService::new(node.clone(), &arguments.node_id)
        .topology([(NODE_KEY, &arguments.node_id)])
        .observer(|call| log(call));
    log(format_args!("serving {}", arguments.endpoint));
    let mut server = Server::new(identity.controller(true).topology(true).online_expansion(true))
        .node(service)
        .service(Controller::new(node, arguments.node_id));
    if let Some(on_host) = arguments.kubelet_endpoint {
        let registration = Registration::new(arguments.registration_dir, on_host)
            .observer(|it| log(format_args!("{}[{}]: {it}", it.severity(), it.code())));
        server = server.register(registration);
    }
    server.serve(&arguments.endpoint, stop).await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Arguments::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log(format_args!("nodekit-csi: {error}"));
            ExitCode::from(2)
        }
    }
}
