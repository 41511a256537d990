use std::path::Path;

use nodekit_types::BindRequest;
use nodekit_types::MountPropagation::{self, Bidirectional};

use super::Usage;
use crate::path::is_within;
use crate::string_enum::string_enum;
use crate::{Endpoint, Error, HostPath, PluginPath, Result, Version, binds, id};

pub(crate) const DEFAULT_MOUNT_DIR: &str = "/csi";
pub(crate) const DEFAULT_BASE_DIR: &str = "/local/csi";

string_enum! {
    /// The `type` in a job's `csi_plugin` block.
    ///
    /// ```
    /// use csipath::nomad::PluginType;
    ///
    /// assert_eq!("monolith".parse::<PluginType>()?, PluginType::Monolith);
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub enum PluginType as "a Nomad plugin type" {
        /// The plugin serves the node service, which stages and publishes volumes.
        Node = "node",
        /// The plugin serves the controller service, which creates and attaches volumes.
        Controller = "controller",
        /// The plugin serves both.
        Monolith = "monolith",
    }
}

/// The paths that a Nomad client uses for the volumes and the socket of one plugin.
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
    pub(super) root: HostPath,
    pub(super) version: Version,
    pub(super) mount_dir: PluginPath,
    pub(super) base_dir: Option<PluginPath>,
    pub(super) plugin_alloc: Option<String>,
    pub(super) isolated: bool,
}

impl Layout {
    /// Creates the newest layout, with the defaults of a job's `csi_plugin` block.
    ///
    /// `state_dir` is the client's state directory, which is `<data_dir>/client` by default.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `plugin_id` is not a valid file name, and as [`HostPath::new`]
    /// does for `state_dir`.
    pub fn new(
        state_dir: impl AsRef<Path>,
        plugin_type: PluginType,
        plugin_id: &str,
    ) -> Result<Self> {
        let state_dir = HostPath::new(state_dir)?;
        let plugin_id = id::NAME.check("plugin id", plugin_id)?;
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

    /// Uses the layout of this version of Nomad.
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

    /// Sets the id of the allocation that runs the plugin. From Nomad 1.3, the socket's directory
    /// is named after it.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `alloc_id` is not a valid file name.
    pub fn plugin_alloc(mut self, alloc_id: &str) -> Result<Self> {
        self.plugin_alloc = Some(id::NAME.check("allocation id", alloc_id)?.to_owned());
        Ok(self)
    }

    /// Sets whether the task driver gives the plugin its own filesystem. The default is true. The
    /// `raw_exec` driver does not.
    #[must_use]
    pub fn filesystem_isolation(mut self, isolated: bool) -> Self {
        self.isolated = isolated;
        self
    }

    /// Returns the directory on the host that contains the plugin's staging and target paths.
    pub fn root(&self) -> &HostPath {
        &self.root
    }

    /// Returns the path at which the plugin sees [`root`](Self::root). The paths in requests start
    /// with it.
    pub fn base(&self) -> PluginPath {
        match &self.base_dir {
            _ if !self.has_socket_directory() => self.mount_dir.clone(),
            Some(directory) if self.version.number >= (1, 3, 3) => directory.clone(),
            _ => PluginPath(DEFAULT_BASE_DIR.into()),
        }
    }

    /// Returns true if the socket has its own directory, apart from the volumes.
    pub(super) fn has_socket_directory(&self) -> bool {
        self.version.number >= (1, 3, 0)
    }

    /// Returns true if staging paths contain the volume's namespace.
    pub(super) fn has_namespaces(&self) -> bool {
        let number = self.version.number;
        let backported = matches!(number, (1, 7, 8..) | (1, 6, 11..));
        number >= (1, 8, 0) || self.version.enterprise && backported
    }

    /// Returns a volume's staging path.
    ///
    /// `volume` is Nomad's id for the volume, not the `volume_id` in CSI requests. The namespace is
    /// part of the path from Nomad 1.8.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `namespace` is not 1 to 128 letters, digits and dashes, or if
    /// `volume` is not a valid file name. Fails with `TooLarge` if the path would exceed 4,095
    /// bytes.
    pub fn staging(&self, namespace: &str, volume: &str, usage: Usage) -> Result<PluginPath> {
        let namespace = id::NAMESPACE.check("namespace", namespace)?;
        let volume = id::NAME.check("volume id", volume)?;
        let namespace: &[&str] = if self.has_namespaces() { &[namespace] } else { &[] };
        let directory = self.base().child(&["staging"]).child(namespace);
        PluginPath::new(directory.child(&[volume, &usage.to_string()]))
    }

    /// Returns the target path of a filesystem or block volume, for the allocation that uses it.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `alloc_id` or `volume` is not a valid file name, and with
    /// `TooLarge` if the path would exceed 4,095 bytes.
    ///
    /// ```
    /// use csipath::nomad::{Layout, PluginType};
    ///
    /// let layout = Layout::new("/opt/nomad/client", PluginType::Node, "nfs")?;
    /// let target = layout.target("a1", "db", "rw-file-system-single-node-writer".parse()?)?;
    /// assert!(target.as_path().starts_with("/local/csi/per-alloc/a1/db"));
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn target(&self, alloc_id: &str, volume: &str, usage: Usage) -> Result<PluginPath> {
        let alloc_id = id::NAME.check("allocation id", alloc_id)?;
        let volume = id::NAME.check("volume id", volume)?;
        PluginPath::new(self.base().child(&["per-alloc", alloc_id, volume, &usage.to_string()]))
    }

    pub(super) fn socket_directory(&self, alloc_id: &str) -> HostPath {
        if self.has_socket_directory() {
            self.state_dir.child(&["csi", "plugins", alloc_id])
        } else {
            self.root.clone()
        }
    }

    /// Returns the socket's path on the host. [`check`](Self::check) reports if it is too long to
    /// connect to.
    ///
    /// # Errors
    ///
    /// From Nomad 1.3, fails with `InvalidInput` if [`plugin_alloc`](Self::plugin_alloc) is not
    /// set. Fails with `TooLarge` if the path would exceed 4,095 bytes.
    ///
    /// ```
    /// use csipath::nomad::{Layout, PluginType};
    ///
    /// let layout = Layout::new("/opt/nomad/client", PluginType::Node, "nfs")?;
    /// let socket = layout.plugin_alloc("a1")?.host_socket()?;
    /// assert_eq!(socket.to_string(), "/opt/nomad/client/csi/plugins/a1/csi.sock");
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn host_socket(&self) -> Result<HostPath> {
        if self.has_socket_directory() && self.plugin_alloc.is_none() {
            let message = "the socket's path is unknown without the allocation id (plugin_alloc)";
            return Err(Error::invalid(message));
        }
        let alloc_id = self.plugin_alloc.as_deref().unwrap_or_default();
        HostPath::new(self.socket_directory(alloc_id).child(&["csi.sock"]))
    }

    /// Returns the endpoint that the plugin must listen on.
    ///
    /// # Errors
    ///
    /// Fails as [`Endpoint::new`] does. Without filesystem isolation, it also fails as
    /// [`host_socket`](Self::host_socket) does.
    pub fn endpoint(&self) -> Result<Endpoint> {
        if self.isolated {
            Endpoint::new(self.mount_dir.child(&["csi.sock"]))
        } else {
            Endpoint::new(PluginPath(self.host_socket()?.into()))
        }
    }

    /// Returns the bind mounts of the volumes' directory and, if it is known, of the socket's.
    pub(super) fn directory_binds(&self, socket_propagation: MountPropagation) -> Vec<BindRequest> {
        let mut binds = vec![BindRequest::new(self.root.clone(), self.base(), Bidirectional)];
        if let Some(alloc_id) = self.plugin_alloc.as_ref().filter(|_| self.has_socket_directory()) {
            let source = self.socket_directory(alloc_id);
            binds.push(BindRequest::new(source, self.mount_dir.clone(), socket_propagation));
        }
        binds
    }

    /// Returns the bind mounts that Nomad requests from the task driver, parents first.
    ///
    /// These are the volumes' directory, the socket's directory if
    /// [`plugin_alloc`](Self::plugin_alloc) is set, and `/dev`. Without filesystem isolation there
    /// are none.
    pub fn required_binds(&self) -> Vec<BindRequest> {
        if self.isolated { [self.sorted_binds(), vec![binds::dev()]].concat() } else { Vec::new() }
    }

    /// Returns the bind mounts of the plugin's two directories, a parent before its child.
    fn sorted_binds(&self) -> Vec<BindRequest> {
        let mut binds = self.directory_binds(Bidirectional);
        if is_within(self.base().as_path(), self.mount_dir.as_path()) {
            binds.reverse();
        }
        binds
    }

    /// Translates a path in the plugin's container to the host's path.
    ///
    /// # Errors
    ///
    /// Fails with `NotFound` if the path is outside the directories that the plugin shares with the
    /// host, and with `TooLarge` if the result would exceed 4,095 bytes.
    ///
    /// ```
    /// use csipath::nomad::{Layout, PluginType};
    ///
    /// let layout = Layout::new("/opt/nomad/client", PluginType::Node, "nfs")?;
    /// let on_host = layout.to_host(&"/local/csi/staging".parse()?)?;
    /// assert_eq!(on_host.to_string(), "/opt/nomad/client/csi/node/nfs/staging");
    /// assert_eq!(layout.to_plugin(&on_host)?.to_string(), "/local/csi/staging");
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn to_host(&self, path: &PluginPath) -> Result<HostPath> {
        binds::to_host(&self.sorted_binds(), path)
    }

    /// Translates a path on the host to the path in the plugin's container.
    ///
    /// # Errors
    ///
    /// Fails with `NotFound` if the path is outside the directories that the host shares with the
    /// plugin, and with `TooLarge` if the result would exceed 4,095 bytes.
    pub fn to_plugin(&self, path: &HostPath) -> Result<PluginPath> {
        binds::to_plugin(&self.sorted_binds(), path)
    }
}
