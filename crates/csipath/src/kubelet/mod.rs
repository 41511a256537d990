//! kubelet's paths, hashes and `vol_data.json`.

mod hash;
mod vol_data;

use std::path::Path;

use nodekit_types::{BindRequest, Finding, MountPropagation, Report, Severity};

use crate::string_enum::string_enum;
use crate::{Endpoint, HostPath, PluginPath, Result, Version, binds, endpoint, id};
pub use hash::{HandleHash, attachment_id, inline_volume_handle};
pub use vol_data::VolData;

const DEFAULT_ROOT: &str = "/var/lib/kubelet";
const CSI: &str = "plugins/kubernetes.io/csi";
pub(crate) const DEVICES: &str = "plugins/kubernetes.io/csi/volumeDevices";
/// The name of kubelet's CSI volume plugin, with its slash escaped for use as a directory name.
pub(crate) const ESCAPED_PLUGIN: &str = "kubernetes.io~csi";
pub(crate) const VOL_DATA: &str = "vol_data.json";

string_enum! {
    /// The access mode of a PersistentVolume. It also parses from the short forms that `kubectl`
    /// prints.
    ///
    /// ```
    /// use csipath::kubelet::AccessMode;
    ///
    /// assert_eq!("RWOP".parse::<AccessMode>()?, AccessMode::ReadWriteOncePod);
    /// # Ok::<(), csipath::Error>(())
    /// ```
    #[doc(alias = "PersistentVolumeAccessMode")]
    #[non_exhaustive]
    pub enum AccessMode as "a Kubernetes access mode" {
        /// The pods on one node may read and write.
        ReadWriteOnce = "ReadWriteOnce" | "RWO",
        /// Many nodes may read, and none may write.
        ReadOnlyMany = "ReadOnlyMany" | "ROX",
        /// Many nodes may read and write.
        ReadWriteMany = "ReadWriteMany" | "RWX",
        /// One pod may read and write.
        ReadWriteOncePod = "ReadWriteOncePod" | "RWOP",
    }
}

/// The paths that kubelet uses for the volumes and the sockets of one driver.
///
/// In every method, `pod` is the pod's uid, and `volume` is the PersistentVolume's name, or the
/// name in the pod spec for an inline volume. kubelet puts the host's paths in requests unchanged,
/// so the plugin must see each directory at the same path as the host does.
///
/// ```
/// let layout = csipath::kubelet::Layout::new("/var/lib/k0s/kubelet", "nfs.csi.k8s.io")?;
/// assert_eq!(
///     layout.target("6d1f0c52", "pvc-1")?.to_string(),
///     "/var/lib/k0s/kubelet/pods/6d1f0c52/volumes/kubernetes.io~csi/pvc-1/mount",
/// );
/// # Ok::<(), csipath::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    root: HostPath,
    driver: String,
    version: Version,
}

fn volume_name(volume: &str) -> Result<&str> {
    id::NAME.check("volume name", volume)
}

fn pod_uid(uid: &str) -> Result<&str> {
    id::NAME.check("pod uid", uid)
}

/// Returns the directory that contains a filesystem volume's target path and its `vol_data.json`.
pub(crate) fn target_parent(root: &HostPath, pod: &str, volume: &str) -> HostPath {
    root.child(&["pods", pod, "volumes", ESCAPED_PLUGIN, volume])
}

impl Layout {
    /// Creates the newest layout under kubelet's `--root-dir`, which is `/var/lib/kubelet` by
    /// default.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `driver` is not a valid CSI driver name, and as
    /// [`HostPath::new`] does for `root`.
    pub fn new(root: impl AsRef<Path>, driver: &str) -> Result<Self> {
        let driver = id::DRIVER.check("driver name", driver)?.to_owned();
        Ok(Self { root: HostPath::new(root)?, driver, version: Version::NEWEST })
    }

    /// Uses the layout of this version of Kubernetes.
    #[must_use]
    pub fn version(mut self, version: Version) -> Self {
        self.version = version;
        self
    }

    /// Returns kubelet's root directory.
    pub fn root(&self) -> &HostPath {
        &self.root
    }

    fn staging_parent(&self, volume: &str, handle: &str) -> Result<HostPath> {
        let volume = volume_name(volume)?;
        Ok(if self.version.number >= (1, 24, 0) {
            self.root.child(&[CSI, &self.driver, &HandleHash::of(handle).to_string()])
        } else {
            self.root.child(&[CSI, "pv", volume])
        })
    }

    /// Returns the staging path of a filesystem volume.
    ///
    /// Up to Kubernetes 1.23 it contains the volume's name. From 1.24 it contains the hash of
    /// `handle`, which is the `volumeHandle`, or the `volume_id` in CSI requests.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `volume` is not a valid file name, and with `TooLarge` if the
    /// path would exceed 4,095 bytes.
    ///
    /// ```
    /// let layout = csipath::kubelet::Layout::new("/k", "nfs")?;
    /// let staging = layout.version("1.23".parse()?).staging("pvc-1", "vol-1")?;
    /// assert_eq!(staging.to_string(), "/k/plugins/kubernetes.io/csi/pv/pvc-1/globalmount");
    /// # Ok::<(), csipath::Error>(())
    /// ```
    #[doc(alias("globalmount", "staging_target_path", "GetDeviceMountPath"))]
    pub fn staging(&self, volume: &str, handle: &str) -> Result<PluginPath> {
        PluginPath::new(self.staging_parent(volume, handle)?.child(&["globalmount"]))
    }

    /// Returns the target path of a filesystem volume.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `pod` or `volume` is not a valid file name, and with `TooLarge`
    /// if the path would exceed 4,095 bytes.
    #[doc(alias = "target_path")]
    pub fn target(&self, pod: &str, volume: &str) -> Result<PluginPath> {
        let parent = target_parent(&self.root, pod_uid(pod)?, volume_name(volume)?);
        PluginPath::new(parent.child(&["mount"]))
    }

    /// Returns the staging path of a block volume, which is a directory.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `volume` is not a valid file name, and with `TooLarge` if the
    /// path would exceed 4,095 bytes.
    pub fn block_staging(&self, volume: &str) -> Result<PluginPath> {
        PluginPath::new(self.root.child(&[DEVICES, "staging", volume_name(volume)?]))
    }

    /// Returns the target path of a block volume, which is a file.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `pod` or `volume` is not a valid file name, and with `TooLarge`
    /// if the path would exceed 4,095 bytes.
    ///
    /// ```
    /// let layout = csipath::kubelet::Layout::new("/k", "nfs")?;
    /// assert_eq!(
    ///     layout.block_target("6d1f0c52", "pvc-1")?.to_string(),
    ///     "/k/plugins/kubernetes.io/csi/volumeDevices/publish/pvc-1/6d1f0c52",
    /// );
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn block_target(&self, pod: &str, volume: &str) -> Result<PluginPath> {
        PluginPath::new(self.root.child(&[DEVICES, "publish", volume_name(volume)?, pod_uid(pod)?]))
    }

    /// Returns the path at which kubelet bind mounts a published block device.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `pod` or `volume` is not a valid file name, and with `TooLarge`
    /// if the path would exceed 4,095 bytes.
    pub fn device_map(&self, pod: &str, volume: &str) -> Result<HostPath> {
        HostPath::new(self.root.child(&[DEVICES, volume_name(volume)?, "dev", pod_uid(pod)?]))
    }

    /// Returns the path of kubelet's symlink to a published block device.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `pod` or `volume` is not a valid file name, and with `TooLarge`
    /// if the path would exceed 4,095 bytes.
    pub fn device_link(&self, pod: &str, volume: &str) -> Result<HostPath> {
        let names = ["pods", pod_uid(pod)?, "volumeDevices", ESCAPED_PLUGIN, volume_name(volume)?];
        HostPath::new(self.root.child(&names))
    }

    /// Returns the path at which kubelet bind mounts a `subPath`. `index` is its index in the
    /// container's `volumeMounts`.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `pod`, `volume` or `container` is not a valid file name, and
    /// with `TooLarge` if the path would exceed 4,095 bytes.
    ///
    /// ```
    /// let layout = csipath::kubelet::Layout::new("/k", "nfs")?;
    /// let path = layout.sub_path("6d1f0c52", "pvc-1", "app", 2)?;
    /// assert_eq!(path.to_string(), "/k/pods/6d1f0c52/volume-subpaths/pvc-1/app/2");
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn sub_path(
        &self,
        pod: &str,
        volume: &str,
        container: &str,
        index: u32,
    ) -> Result<HostPath> {
        let container = id::NAME.check("container name", container)?;
        let names = ["volume-subpaths", volume_name(volume)?, container, &index.to_string()];
        HostPath::new(self.root.child(&["pods", pod_uid(pod)?]).child(&names))
    }

    /// Returns the path of the [`VolData`] file next to a filesystem volume's staging path.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `volume` is not a valid file name, and with `TooLarge` if the
    /// path would exceed 4,095 bytes.
    pub fn staging_vol_data(&self, volume: &str, handle: &str) -> Result<HostPath> {
        HostPath::new(self.staging_parent(volume, handle)?.child(&[VOL_DATA]))
    }

    /// Returns the path of the [`VolData`] file next to a filesystem volume's target path.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `pod` or `volume` is not a valid file name, and with `TooLarge`
    /// if the path would exceed 4,095 bytes.
    pub fn target_vol_data(&self, pod: &str, volume: &str) -> Result<HostPath> {
        let parent = target_parent(&self.root, pod_uid(pod)?, volume_name(volume)?);
        HostPath::new(parent.child(&[VOL_DATA]))
    }

    /// Returns the path of the [`VolData`] file of a block volume.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if `volume` is not a valid file name, and with `TooLarge` if the
    /// path would exceed 4,095 bytes.
    pub fn block_vol_data(&self, volume: &str) -> Result<HostPath> {
        HostPath::new(self.root.child(&[DEVICES, volume_name(volume)?, "data", VOL_DATA]))
    }

    fn socket_directory(&self) -> HostPath {
        self.root.child(&["plugins", &self.driver])
    }

    /// Returns the conventional path of the plugin's socket on the host.
    ///
    /// kubelet connects to whichever path the plugin registers. [`check`](Self::check) reports if
    /// this one is too long to connect to.
    ///
    /// # Errors
    ///
    /// Fails with `TooLarge` if the path would exceed 4,095 bytes.
    pub fn host_socket(&self) -> Result<HostPath> {
        HostPath::new(self.socket_directory().child(&["csi.sock"]))
    }

    /// Returns the endpoint that the plugin listens on if it has the
    /// [`required_binds`](Self::required_binds).
    ///
    /// # Errors
    ///
    /// This does not fail. It returns a `Result` to match the other layouts.
    pub fn endpoint(&self) -> Result<Endpoint> {
        Endpoint::new(PluginPath("/csi/csi.sock".into()))
    }

    /// Returns the path of node-driver-registrar's socket on the host. [`check`](Self::check)
    /// reports if it is too long to connect to.
    pub fn registration_socket(&self) -> HostPath {
        self.root.child(&["plugins_registry", &format!("{}-reg.sock", self.driver)])
    }

    fn volume_binds(&self) -> [BindRequest; 2] {
        [self.root.child(&["pods"]), self.root.child(&[CSI])]
            .map(|path| BindRequest::new(path.clone(), path, MountPropagation::Bidirectional))
    }

    fn directory_binds(&self) -> Vec<BindRequest> {
        let registry = self.root.child(&["plugins_registry"]);
        let sockets = [
            BindRequest::new(self.socket_directory(), "/csi", MountPropagation::None),
            BindRequest::new(registry, "/registration", MountPropagation::None),
        ];
        [sockets, self.volume_binds()].concat()
    }

    /// Returns the bind mounts that a node plugin needs.
    ///
    /// These are the directories of the two sockets at `/csi` and `/registration`, the pods
    /// directory and the staging directory at their own paths, and `/dev`.
    pub fn required_binds(&self) -> Vec<BindRequest> {
        [self.directory_binds(), vec![binds::dev()]].concat()
    }

    /// Translates a path in the plugin's container to the host's path.
    ///
    /// # Errors
    ///
    /// Fails with `NotFound` if the path is outside the directories that the plugin shares with the
    /// host, and with `TooLarge` if the result would exceed 4,095 bytes.
    ///
    /// ```
    /// let layout = csipath::kubelet::Layout::new("/k", "nfs")?;
    /// let socket = layout.to_host(&"/csi/csi.sock".parse()?)?;
    /// assert_eq!(socket.to_string(), "/k/plugins/nfs/csi.sock");
    /// assert_eq!(layout.to_plugin(&socket)?.to_string(), "/csi/csi.sock");
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn to_host(&self, path: &PluginPath) -> Result<HostPath> {
        binds::to_host(&self.directory_binds(), path)
    }

    /// Translates a path on the host to the path in the plugin's container.
    ///
    /// # Errors
    ///
    /// Fails with `NotFound` if the path is outside the directories that the host shares with the
    /// plugin, and with `TooLarge` if the result would exceed 4,095 bytes.
    pub fn to_plugin(&self, path: &HostPath) -> Result<PluginPath> {
        binds::to_plugin(&self.directory_binds(), path)
    }

    /// Reports socket paths that are too long, and notes a root that is not the default.
    ///
    /// ```
    /// let layout = csipath::kubelet::Layout::new("/k", "nfs")?;
    /// assert!(layout.check().find("kubelet-unusual-root").is_some());
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn check(&self) -> Report {
        let fix = "shorten the driver's name or kubelet's --root-dir";
        let sockets = [self.registration_socket(), self.socket_directory().child(&["csi.sock"])];
        let too_long = |socket| endpoint::too_long(socket, "kubelet", fix);
        let mut report: Report = sockets.iter().filter_map(too_long).collect();
        if self.root.as_path() != Path::new(DEFAULT_ROOT) {
            let root = &self.root;
            let message = format!("kubelet's root is {root}, but manifests assume {DEFAULT_ROOT}");
            let finding = Finding::new(Severity::Info, "kubelet-unusual-root", message);
            let fix = format!("use {root} in both the plugin's hostPath and its mountPath");
            report.push(finding.with_fix(fix).with_path(root.clone()));
        }
        report
    }

    /// Checks the bind mounts that the plugin is given, listed in mount order.
    ///
    /// The sockets' directories are only a convention, so they are not checked. Use
    /// [`Endpoint::to_host`] to find where a socket ends up.
    ///
    /// ```
    /// use csipath::{BindRequest, MountPropagation};
    ///
    /// let layout = csipath::kubelet::Layout::new("/k", "nfs")?;
    /// let report = layout.check_binds(&[BindRequest::new("/k", "/k", MountPropagation::None)]);
    /// assert!(report.find("plugin-bind-not-bidirectional").is_some());
    /// assert!(layout.check_binds(&layout.required_binds()).is_clean());
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn check_binds(&self, given: &[BindRequest]) -> Report {
        binds::check(&self.volume_binds(), given)
    }
}
