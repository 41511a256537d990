//! A CSI plugin whose volumes are image files on loop devices, or directories.

mod controller;
mod copy;
mod create;
mod files;
mod id;
mod local;
mod node;
mod parameters;
mod remove;
mod store;
mod upkeep;
mod walk;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::NonEmptyStringValueParser;
use csicontroller::{ControllerCapability, ControllerService};
use csinode::grpc::{Identity, NodeService, Registration, Server};
use csinode::{
    Endpoint, Error, ErrorKind, Finding, FormatLimit, Freezer, FsType, Host, Node, Result, Severity,
};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{Level, error, info, warn};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use crate::local::{Local, NODE_KEY};
use crate::store::Store;

/// A CSI plugin whose volumes are image files on loop devices, or directories.
///
/// It serves the identity, controller and node services until SIGTERM or SIGINT. A volume's
/// parameter `kind` is `image`, the default, or `directory`. While its mutable parameter
/// `protected` is `true`, it cannot be deleted.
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
    /// Advertise ControllerPublishVolume. Each node's plugin must then get the calls for that node
    #[arg(long)]
    controller_publish: bool,
    /// How many volumes the node can take
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    max_volumes: Option<u32>,
    /// How many images may be formatted at once [default: any number]
    #[arg(long, value_name = "COUNT")]
    max_formats: Option<NonZeroUsize>,
    /// Also log the calls that orchestrators repeat, such as Probe and NodeGetVolumeStats
    #[arg(long)]
    verbose: bool,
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

/// Logs events to stderr. Each names its call, so the spans are left out.
fn start_log(level: Level) {
    let is_wanted = filter_fn(move |it| {
        let is_ours = ["csinode", "nodekit_csi"].iter().any(|name| it.target().starts_with(name));
        is_ours && it.is_event() && *it.level() <= level
    });
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(lines).with(is_wanted).init();
}

fn log(finding: &Finding) {
    match (finding.severity(), finding.code()) {
        (severity @ Severity::Info, code) => info!("{severity}[{code}]: {finding}"),
        (severity, code) => warn!("{severity}[{code}]: {finding}"),
    }
}

async fn run(arguments: Arguments) -> Result<()> {
    let listen = |kind| signal(kind).map_err(|e| Error::new(ErrorKind::Other, e.to_string()));
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let stop = async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };

    let formats = FormatLimit::new(arguments.max_formats.unwrap_or(NonZeroUsize::MAX));
    let mut store = Store::open(&arguments.data_dir, arguments.fs_type, formats)?;
    store.expands_on_node = arguments.expand_on_node;
    let freezer = Freezer::open(store.root())?;
    freezer.report().findings().iter().for_each(log);
    let node = Node::new(store.clone())
        .lock_directory(store.root())
        .staging(!arguments.no_staging)
        .host(arguments.host)
        .refuse_unknown_reach(arguments.refuse_unknown_reach);
    let report = node.check(&[]);
    for line in report.to_string().lines() {
        if report.is_clean() { info!("{line}") } else { warn!("{line}") }
    }
    upkeep::remove_unfinished(node.clone())?;

    let Arguments { node_id, controller_publish: publishes, max_volumes, .. } = arguments;
    let node_service = NodeService::new(node.clone(), &node_id)
        .reuse_threads(true)
        .topology([(NODE_KEY, &node_id)])
        .max_volumes(max_volumes.unwrap_or(0));
    let mut controller =
        ControllerService::new(Local { node, node_id, freezer, publishes, max_volumes })?;
    if !publishes {
        controller = controller.without(ControllerCapability::PublishUnpublishVolume);
    }
    let identity = Identity::new("nodekit-csi", env!("CARGO_PKG_VERSION"))?
        .topology(true)
        .probe(move || upkeep::probe(store.clone()));
    let mut server = Server::new(identity).node(node_service).controller(controller);
    if let Some(on_host) = arguments.kubelet_endpoint {
        server =
            server.register(Registration::new(arguments.registration_dir, on_host).observer(log));
    }
    info!("serving {}", arguments.endpoint);
    server.serve(&arguments.endpoint, stop).await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    start_log(if arguments.verbose { Level::DEBUG } else { Level::INFO });
    match run(arguments).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error!("nodekit-csi: {error}");
            ExitCode::from(2)
        }
    }
}
