//! Docker Swarm's paths, and the scope and sharing that make up its access mode.

use std::path::Path;

use nodekit_types::{BindRequest, Finding, MountPropagation, Report, Severity};

use crate::path::is_within;
use crate::string_enum::string_enum;
use crate::{Endpoint, HostPath, PluginPath, Result, binds, endpoint, id};

const STAGED: &str = "/data/staged";
const PUBLISHED: &str = "/data/published";
const SOCKETS: &str = "/run/docker/plugins";

string_enum! {
    /// How many nodes may use a cluster volume at once. This is `--scope` of `docker volume
    /// create`.
    ///
    /// ```
    /// use csipath::swarm::Scope;
    ///
    /// assert_eq!(("multi".parse::<Scope>()?, Scope::default()), (Scope::Multi, Scope::Single));
    /// # Ok::<(), csipath::Error>(())
    /// ```
    #[derive(Default)]
    pub enum Scope as "a scope" {
        /// One node may use the volume at a time.
        #[default]
        Single = "single",
        /// Any number of nodes may use the volume.
        Multi = "multi",
    }
}

string_enum! {
    /// Which tasks may use a cluster volume at once. This is `--sharing` of `docker volume create`.
    ///
    /// ```
    /// use csipath::swarm::Sharing;
    ///
    /// assert_eq!("onewriter".parse::<Sharing>()?, Sharing::OneWriter);
    /// # Ok::<(), csipath::Error>(())
    /// ```
    #[derive(Default)]
    pub enum Sharing as "a kind of sharing" {
        /// One task may use the volume at a time.
        #[default]
        None = "none",
        /// Any number of tasks may read, and none may write.
        ReadOnly = "readonly",
        /// Any number of tasks may read, and one of them may write.
        OneWriter = "onewriter",
        /// Any number of tasks may read and write.
        All = "all",
    }
}

/// The paths that Docker uses for the volumes and the socket of one managed plugin.
///
/// In every method, `volume_id` is Swarm's own id for a volume. It is neither the volume's name nor
/// the `volume_id` in CSI requests.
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
    /// Creates the layout under the daemon's `data-root`, which is `/var/lib/docker` by default.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `plugin_id` is not 64 lower-case hex digits, and as
    /// [`HostPath::new`] does for `data_root`.
    pub fn new(data_root: impl AsRef<Path>, plugin_id: &str) -> Result<Self> {
        let plugin_id = id::DOCKER_PLUGIN.check("plugin id", plugin_id)?;
        Ok(Self {
            root: HostPath::new(data_root)?.child(&["plugins", plugin_id, "propagated-mount"]),
            socket_directory: HostPath(SOCKETS.into()).child(&[plugin_id]),
            propagated_mount: PluginPath(PUBLISHED.into()),
            socket_name: "csi.sock".into(),
        })
    }

    /// Sets the `propagatedMount` of the plugin's config. The default is `/data/published`.
    #[doc(alias = "propagatedMount")]
    #[must_use]
    pub fn propagated_mount(mut self, directory: PluginPath) -> Self {
        self.propagated_mount = directory;
        self
    }

    /// Sets the `interface.socket` of the plugin's config. The default is `csi.sock`.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `name` is not a file name that ends in `.sock`.
    pub fn socket_name(mut self, name: &str) -> Result<Self> {
        self.socket_name = id::SOCKET.check("socket name", name)?.to_owned();
        Ok(self)
    }

    /// Returns the directory on the host that is bound at the plugin's `propagatedMount`.
    pub fn root(&self) -> &HostPath {
        &self.root
    }

    /// Returns a volume's staging path. Swarm does not create this directory, so the plugin must.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `volume_id` is not 25 digits and lower-case letters.
    pub fn staging(&self, volume_id: &str) -> Result<PluginPath> {
        Ok(PluginPath(STAGED.into()).child(&[id::SWARM_VOLUME.check("volume id", volume_id)?]))
    }

    /// Returns the target path of a filesystem or block volume, which all tasks on the node share.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `volume_id` is not 25 digits and lower-case letters.
    ///
    /// ```
    /// let layout = csipath::swarm::Layout::new("/var/lib/docker", &"9b".repeat(32))?;
    /// let target = layout.target("k3v9x0q7m2b8d5n1c6z4w7r2t")?;
    /// assert_eq!(target.to_string(), "/data/published/k3v9x0q7m2b8d5n1c6z4w7r2t");
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn target(&self, volume_id: &str) -> Result<PluginPath> {
        Ok(PluginPath(PUBLISHED.into()).child(&[id::SWARM_VOLUME.check("volume id", volume_id)?]))
    }

    /// Returns the socket's path on the host. [`check`](Self::check) reports if it is too long to
    /// connect to.
    ///
    /// # Errors
    ///
    /// This does not fail. It returns a `Result` to match the other layouts.
    pub fn host_socket(&self) -> Result<HostPath> {
        HostPath::new(self.socket_directory.child(&[&self.socket_name]))
    }

    /// Returns the endpoint that the plugin must listen on.
    ///
    /// # Errors
    ///
    /// Fails as [`Endpoint::new`] does, if the socket's name is too long or is not printable.
    pub fn endpoint(&self) -> Result<Endpoint> {
        Endpoint::new(PluginPath(SOCKETS.into()).child(&[&self.socket_name]))
    }

    /// Returns the bind mounts that Docker gives the plugin: the propagated mount and the socket's
    /// directory.
    pub fn required_binds(&self) -> Vec<BindRequest> {
        let (source, destination) = (self.root.clone(), self.propagated_mount.clone());
        vec![
            BindRequest::new(source, destination, MountPropagation::Bidirectional),
            BindRequest::new(self.socket_directory.clone(), SOCKETS, MountPropagation::None),
        ]
    }

    /// Translates a path in the plugin's container to the host's path. A staging path normally has
    /// none, because its mount stays inside the plugin.
    ///
    /// # Errors
    ///
    /// Fails with `NotFound` if the path is outside the directories that the plugin shares with the
    /// host, and with `TooLarge` if the result would exceed 4,095 bytes.
    pub fn to_host(&self, path: &PluginPath) -> Result<HostPath> {
        binds::to_host(&self.required_binds(), path)
    }

    /// Translates a path on the host to the path in the plugin's container.
    ///
    /// # Errors
    ///
    /// Fails with `NotFound` if the path is outside the directories that the host shares with the
    /// plugin, and with `TooLarge` if the result would exceed 4,095 bytes.
    pub fn to_plugin(&self, path: &HostPath) -> Result<PluginPath> {
        binds::to_plugin(&self.required_binds(), path)
    }

    /// Reports settings that cannot work.
    ///
    /// ```
    /// let layout = csipath::swarm::Layout::new("/var/lib/docker", &"9b".repeat(32))?;
    /// let report = layout.propagated_mount("/mnt".parse()?).check();
    /// assert!(report.find("swarm-targets-not-propagated").is_some());
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn check(&self) -> Report {
        let socket = self.socket_directory.child(&[&self.socket_name]);
        let too_long = endpoint::too_long(socket, "Docker", "shorten interface.socket");
        let mut report = Report::from_iter(too_long);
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

    /// Checks the bind mounts that the plugin is given, listed in mount order.
    ///
    /// ```
    /// let layout = csipath::swarm::Layout::new("/var/lib/docker", &"9b".repeat(32))?;
    /// assert!(layout.check_binds(&layout.required_binds()).is_clean());
    /// assert!(layout.check_binds(&[]).find("plugin-bind-missing").is_some());
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn check_binds(&self, given: &[BindRequest]) -> Report {
        binds::check(&self.required_binds(), given)
    }
}
