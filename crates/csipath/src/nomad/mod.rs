//! Nomad's paths.

mod check;
mod usage;

use std::path::Path;

use nodekit_types::{BindRequest, MountPropagation};

use crate::words::words;
use crate::{Endpoint, Error, HostPath, PluginPath, Result, Version, binds, id};
pub use usage::Usage;

pub(crate) const DEFAULT_MOUNT_DIR: &str = "/csi";
pub(crate) const DEFAULT_BASE_DIR: &str = "/local/csi";

words! {
    /// The `type` of a job's `csi_plugin` block.
    pub enum PluginType as "a Nomad plugin type" {
        /// It stages and publishes.
        Node = "node",
        /// It creates and attaches.
        Controller = "controller",
        /// It does both.
        Monolith = "monolith",
    }
}

impl PluginType {
    /// From a directory's name, which Nomad spells one way.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        [Self::Node, Self::Controller, Self::Monolith].into_iter().find(|it| it.as_str() == name)
    }
}

/// Where a Nomad client keeps one plugin's volumes and socket.
///
/// ```
/// use csipath::nomad::{Layout, PluginType, Usage};
/// use csipath::{AccessMode, AccessType};
///
/// let layout = Layout::new("/opt/nomad/client", PluginType::Node, "nfs")?;
/// let usage = Usage::new(AccessType::Mount, AccessMode::SingleNodeWriter, false)?;
/// assert_eq!(
///     layout.version("1.7.7".parse()?).staging("default", "db", usage)?.to_string(),
///     "/local/csi/staging/db/rw-file-system-single-node-writer",
/// );
/// # Ok::<(), csipath::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    state_dir: HostPath,
    root: HostPath,
    version: Version,
    mount_dir: PluginPath,
    base_dir: Option<PluginPath>,
    plugin_alloc: Option<String>,
    isolated: bool,
}

impl Layout {
    /// The newest layout, with the job's defaults. `state_dir` is the client's, which is
    /// `<data_dir>/client` unless it is set.
    pub fn new(
        state_dir: impl AsRef<Path>,
        plugin_type: PluginType,
        plugin_id: &str,
    ) -> Result<Self> {
        let state_dir = HostPath::new(state_dir)?;
        let plugin_id = id::NAME.check("the plugin id", plugin_id)?;
        Ok(Self {
            root: state_dir.child(&["csi", plugin_type.as_str(), plugin_id]),
            state_dir,
            version: Version::NEWEST,
            mount_dir: PluginPath(DEFAULT_MOUNT_DIR.into()),
            base_dir: None,
            plugin_alloc: None,
            isolated: true,
        })
    }

    /// Uses the layout of this release of Nomad.
    #[must_use]
    pub fn version(mut self, version: Version) -> Self {
        self.version = version;
        self
    }

    /// Sets the job's `mount_dir`. The default is `/csi`.
    #[must_use]
    pub fn mount_dir(mut self, directory: PluginPath) -> Self {
        self.mount_dir = directory;
        self
    }

    /// Sets the job's `stage_publish_base_dir`. The default is `/local/csi`.
    #[must_use]
    pub fn stage_publish_base_dir(mut self, directory: PluginPath) -> Self {
        self.base_dir = Some(directory);
        self
    }

    /// Sets the id of the allocation that runs the plugin. From 1.3 it names the socket's directory.
    pub fn plugin_alloc(mut self, alloc_id: &str) -> Result<Self> {
        self.plugin_alloc = Some(id::NAME.check("the allocation id", alloc_id)?.to_owned());
        Ok(self)
    }

    /// Says whether the task driver gives the plugin a filesystem of its own. `raw_exec` does not.
    #[must_use]
    pub fn filesystem_isolation(mut self, isolated: bool) -> Self {
        self.isolated = isolated;
        self
    }

    /// The host's directory of this plugin's staging and target paths.
    pub fn root(&self) -> &HostPath {
        &self.root
    }

    /// What stands for [`root`](Self::root) in requests.
    pub fn base(&self) -> PluginPath {
        match &self.base_dir {
            _ if !self.has_socket_directory() => self.mount_dir.clone(),
            Some(directory) if self.has_base_setting() => directory.clone(),
            _ => PluginPath(DEFAULT_BASE_DIR.into()),
        }
    }

    fn has_socket_directory(&self) -> bool {
        self.version.number >= (1, 3, 0)
    }

    fn has_base_setting(&self) -> bool {
        self.version.number >= (1, 3, 3)
    }

    fn has_namespaces(&self) -> bool {
        let number = self.version.number;
        let backported = matches!(number, (1, 7, 8..) | (1, 6, 11..));
        number >= (1, 8, 0) || self.version.enterprise && backported
    }

    /// The staging path. `volume` is Nomad's id, not the request's `volume_id`. The namespace is
    /// part of the path from 1.8.
    pub fn staging(&self, namespace: &str, volume: &str, usage: Usage) -> Result<PluginPath> {
        let namespace = id::NAMESPACE.check("the namespace", namespace)?;
        let volume = id::NAME.check("the volume id", volume)?;
        let namespace: &[&str] = if self.has_namespaces() { &[namespace] } else { &[] };
        let directory = self.base().child(&["staging"]).child(namespace);
        PluginPath::new(directory.child(&[volume, &usage.to_string()]))
    }

    /// The target path for the workload's allocation, of a filesystem or of a block device.
    pub fn target(&self, alloc_id: &str, volume: &str, usage: Usage) -> Result<PluginPath> {
        let alloc_id = id::NAME.check("the allocation id", alloc_id)?;
        let volume = id::NAME.check("the volume id", volume)?;
        PluginPath::new(self.base().child(&["per-alloc", alloc_id, volume, &usage.to_string()]))
    }

    fn socket_directory_of(&self, alloc_id: Option<&str>) -> Option<HostPath> {
        if self.has_socket_directory() {
            Some(self.state_dir.child(&["csi", "plugins", alloc_id?]))
        } else {
            Some(self.root.clone())
        }
    }

    fn socket_directory(&self) -> Option<HostPath> {
        self.socket_directory_of(self.plugin_alloc.as_deref())
    }

    /// The socket on the host, however long. From 1.3 it needs [`plugin_alloc`](Self::plugin_alloc).
    pub fn host_socket(&self) -> Result<HostPath> {
        let directory = self.socket_directory().ok_or_else(|| {
            Error::invalid("the socket's path holds the plugin's allocation id; set plugin_alloc")
        })?;
        HostPath::new(directory.child(&["csi.sock"]))
    }

    /// Where the plugin must listen.
    pub fn endpoint(&self) -> Result<Endpoint> {
        if self.isolated {
            Endpoint::new(self.mount_dir.child(&["csi.sock"]))
        } else {
            Endpoint::new(PluginPath(self.host_socket()?.into()))
        }
    }

    fn volume_bind(&self) -> BindRequest {
        BindRequest::new(self.root.clone(), self.base(), MountPropagation::Bidirectional)
    }

    fn socket_bind(&self, propagation: MountPropagation) -> Option<BindRequest> {
        let directory = self.socket_directory().filter(|_| self.has_socket_directory())?;
        Some(BindRequest::new(directory, self.mount_dir.clone(), propagation))
    }

    /// The binds that Nomad asks of the task driver, parents first: the volumes' directory, the
    /// socket's once [`plugin_alloc`](Self::plugin_alloc) is set, and `/dev`. There are none
    /// without filesystem isolation.
    pub fn required_binds(&self) -> Vec<BindRequest> {
        if self.isolated { [self.shared(), vec![binds::devices()]].concat() } else { Vec::new() }
    }

    /// The plugin's own two directories, a parent before its child.
    fn shared(&self) -> Vec<BindRequest> {
        let mut binds = vec![self.volume_bind()];
        binds.extend(self.socket_bind(MountPropagation::Bidirectional));
        if crate::path::is_within(self.base().as_path(), self.mount_dir.as_path()) {
            binds.reverse();
        }
        binds
    }

    /// The host's path for one in a request, or `NotFound` if the host has none.
    pub fn to_host(&self, path: &PluginPath) -> Result<HostPath> {
        binds::to_host(&self.shared(), path)
    }

    /// What stands for a host path in requests, or `NotFound` if nothing does.
    pub fn to_plugin(&self, path: &HostPath) -> Result<PluginPath> {
        binds::to_plugin(&self.shared(), path)
    }
}
