//! Docker Swarm's paths, and its words for access modes.

use std::path::Path;

use nodekit_types::{BindRequest, Finding, MountPropagation, Report, Severity};

use crate::path::is_within;
use crate::words::words;
use crate::{Endpoint, HostPath, PluginPath, Result, binds, endpoint, id};

const STAGED: &str = "/data/staged";
const PUBLISHED: &str = "/data/published";
const SOCKETS: &str = "/run/docker/plugins";

words! {
    /// On how many nodes a cluster volume may be used at once.
    #[derive(Default)]
    pub enum Scope as "a scope" {
        /// One.
        #[default]
        Single = "single",
        /// Any number.
        Multi = "multi",
    }
}

words! {
    /// Which tasks may use a cluster volume at once.
    #[derive(Default)]
    pub enum Sharing as "a kind of sharing" {
        /// One task.
        #[default]
        None = "none",
        /// Any number, all reading.
        ReadOnly = "readonly",
        /// Any number, of which one writes.
        OneWriter = "onewriter",
        /// Any number, all writing.
        All = "all",
    }
}

/// Where Docker keeps one managed plugin's volumes and socket.
///
/// `volume_id` is Swarm's own id of a volume: neither its name nor the request's `volume_id`.
///
/// ```
/// let layout = csipath::swarm::Layout::new("/var/lib/docker", &"9b".repeat(32))?;
/// let volume_id = "k3v9x0q7m2b8d5n1c6z4w7r2t";
/// assert!(layout.to_host(&layout.target(volume_id)?).is_ok());
/// assert!(layout.to_host(&layout.staging(volume_id)?).is_err());
/// # Ok::<(), csipath::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    root: HostPath,
    socket_directory: HostPath,
    propagated_mount: PluginPath,
    socket_name: String,
}

impl Layout {
    /// The layout under the daemon's `data-root`, which is `/var/lib/docker` unless it is set.
    pub fn new(data_root: impl AsRef<Path>, plugin_id: &str) -> Result<Self> {
        let plugin_id = id::DOCKER_PLUGIN.check("the plugin id", plugin_id)?;
        Ok(Self {
            root: HostPath::new(data_root)?.child(&["plugins", plugin_id, "propagated-mount"]),
            socket_directory: HostPath(SOCKETS.into()).child(&[plugin_id]),
            propagated_mount: PluginPath(PUBLISHED.into()),
            socket_name: "csi.sock".into(),
        })
    }

    /// Sets the `propagatedMount` of the plugin's config. The default is `/data/published`.
    #[must_use]
    pub fn propagated_mount(mut self, directory: PluginPath) -> Self {
        self.propagated_mount = directory;
        self
    }

    /// Sets the `interface.socket` of the plugin's config. The default is `csi.sock`.
    pub fn socket_name(mut self, name: &str) -> Result<Self> {
        self.socket_name = id::SOCKET.check("the socket name", name)?.to_owned();
        Ok(self)
    }

    /// The host's side of the propagated mount.
    pub fn root(&self) -> &HostPath {
        &self.root
    }

    /// The staging path. Swarm does not make this directory: the plugin must.
    pub fn staging(&self, volume_id: &str) -> Result<PluginPath> {
        Ok(PluginPath(STAGED.into()).child(&[id::SWARM_VOLUME.check("the volume", volume_id)?]))
    }

    /// The target path, of a filesystem or of a block device. All the node's tasks share it.
    pub fn target(&self, volume_id: &str) -> Result<PluginPath> {
        Ok(PluginPath(PUBLISHED.into()).child(&[id::SWARM_VOLUME.check("the volume", volume_id)?]))
    }

    /// The socket on the host, however long.
    pub fn host_socket(&self) -> Result<HostPath> {
        HostPath::new(self.socket_directory.child(&[&self.socket_name]))
    }

    /// Where the plugin must listen.
    pub fn endpoint(&self) -> Result<Endpoint> {
        Endpoint::new(PluginPath(SOCKETS.into()).child(&[&self.socket_name]))
    }

    /// The binds that Docker gives the plugin: the propagated mount and the socket's directory.
    pub fn required_binds(&self) -> Vec<BindRequest> {
        vec![
            BindRequest::new(
                self.root.clone(),
                self.propagated_mount.clone(),
                MountPropagation::Bidirectional,
            ),
            BindRequest::new(self.socket_directory.clone(), SOCKETS, MountPropagation::None),
        ]
    }

    /// The host's path for one of the plugin's, or `NotFound` if mounts there stay in the plugin,
    /// as those at staging paths normally do.
    pub fn to_host(&self, path: &PluginPath) -> Result<HostPath> {
        binds::to_host(&self.required_binds(), path)
    }

    /// The plugin's path for one of the host's, or `NotFound` if it is not given it.
    pub fn to_plugin(&self, path: &HostPath) -> Result<PluginPath> {
        binds::to_plugin(&self.required_binds(), path)
    }

    /// Looks for settings that cannot work.
    pub fn check(&self) -> Report {
        let socket = self.socket_directory.child(&[&self.socket_name]);
        let too_long = endpoint::too_long(socket.as_path(), "Docker", "shorten interface.socket");
        let mut report: Report = too_long.into_iter().collect();
        let propagated = &self.propagated_mount;
        if !is_within(Path::new(PUBLISHED), propagated.as_path()) {
            let message = format!(
                "Swarm publishes in {PUBLISHED}, but only mounts in {propagated} reach the host"
            );
            let finding = Finding::new(Severity::Error, "swarm-targets-not-propagated", message);
            let fix = format!("set propagatedMount to {PUBLISHED} in the plugin's config.json");
            report.push(finding.with_fix(fix).with_path(propagated.clone()));
        }
        report
    }

    /// Checks the binds that the plugin is given, in the order they are made.
    pub fn check_binds(&self, given: &[BindRequest]) -> Report {
        let needed = self.required_binds();
        let faults = needed.iter().flat_map(|needed| binds::check(needed, given));
        faults.chain(binds::check_devices(given)).collect()
    }
}
