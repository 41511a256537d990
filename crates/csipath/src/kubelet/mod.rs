//! kubelet's paths, hashes and `vol_data.json`.

mod hash;
mod vol_data;

use std::path::Path;

use nodekit_types::{BindRequest, Finding, MountPropagation, Report, Severity};

use crate::words::words;
use crate::{Endpoint, HostPath, PluginPath, Result, Version, binds, endpoint, id};
pub use hash::{HandleHash, attachment_id, inline_volume_handle};
pub use vol_data::VolData;

const DEFAULT_ROOT: &str = "/var/lib/kubelet";
pub(crate) const ESCAPED_PLUGIN: &str = "kubernetes.io~csi";
pub(crate) const VOL_DATA: &str = "vol_data.json";

words! {
    /// A PersistentVolume's access mode. It also parses from the short forms of `kubectl`.
    #[non_exhaustive]
    pub enum AccessMode as "a Kubernetes access mode" {
        /// Written by the pods of one node.
        ReadWriteOnce = "ReadWriteOnce" | "RWO",
        /// Read on many nodes.
        ReadOnlyMany = "ReadOnlyMany" | "ROX",
        /// Written on many nodes.
        ReadWriteMany = "ReadWriteMany" | "RWX",
        /// Written by one pod.
        ReadWriteOncePod = "ReadWriteOncePod" | "RWOP",
    }
}

/// Where kubelet keeps one driver's volumes and sockets.
///
/// `volume` is everywhere the PersistentVolume's name, or the pod's own name for an inline volume.
/// Requests hold the host's paths unchanged, so the plugin must see them at the same place.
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
    id::NAME.check("the volume name", volume)
}

fn pod_uid(uid: &str) -> Result<&str> {
    id::NAME.check("the pod uid", uid)
}

impl Layout {
    /// The newest layout under kubelet's `--root-dir`, which is `/var/lib/kubelet` unless it is set.
    pub fn new(root: impl AsRef<Path>, driver: &str) -> Result<Self> {
        let driver = id::DRIVER.check("the driver name", driver)?.to_owned();
        Ok(Self { root: HostPath::new(root)?, driver, version: Version::NEWEST })
    }

    /// Uses the layout of this release of Kubernetes.
    #[must_use]
    pub fn version(mut self, version: Version) -> Self {
        self.version = version;
        self
    }

    /// kubelet's root directory.
    pub fn root(&self) -> &HostPath {
        &self.root
    }

    fn csi(&self) -> HostPath {
        self.root.child(&["plugins", "kubernetes.io", "csi"])
    }

    fn pod(&self, uid: &str) -> Result<HostPath> {
        Ok(self.root.child(&["pods", pod_uid(uid)?]))
    }

    fn staging_parent(&self, volume: &str, handle: &str) -> Result<HostPath> {
        let volume = volume_name(volume)?;
        Ok(if self.version.number >= (1, 24, 0) {
            self.csi().child(&[&self.driver, &HandleHash::of(handle).to_string()])
        } else {
            self.csi().child(&["pv", volume])
        })
    }

    fn target_parent(&self, pod: &str, volume: &str) -> Result<HostPath> {
        Ok(self.pod(pod)?.child(&["volumes", ESCAPED_PLUGIN, volume_name(volume)?]))
    }

    fn devices(&self, names: &[&str]) -> HostPath {
        self.csi().child(&["volumeDevices"]).child(names)
    }

    /// A filesystem's staging path. It holds the volume's name up to 1.23, and from 1.24 the hash
    /// of its `volumeHandle`, which is the request's `volume_id`.
    pub fn staging(&self, volume: &str, handle: &str) -> Result<PluginPath> {
        PluginPath::new(self.staging_parent(volume, handle)?.child(&["globalmount"]))
    }

    /// A filesystem's target path.
    pub fn target(&self, pod: &str, volume: &str) -> Result<PluginPath> {
        PluginPath::new(self.target_parent(pod, volume)?.child(&["mount"]))
    }

    /// A block volume's staging path, a directory.
    pub fn block_staging(&self, volume: &str) -> Result<PluginPath> {
        PluginPath::new(self.devices(&["staging", volume_name(volume)?]))
    }

    /// A block volume's target path, a file.
    pub fn block_target(&self, pod: &str, volume: &str) -> Result<PluginPath> {
        PluginPath::new(self.devices(&["publish", volume_name(volume)?, pod_uid(pod)?]))
    }

    /// kubelet's own bind of a published block device.
    pub fn device_map(&self, pod: &str, volume: &str) -> Result<HostPath> {
        HostPath::new(self.devices(&[volume_name(volume)?, "dev", pod_uid(pod)?]))
    }

    /// kubelet's own symlink to a published block device.
    pub fn device_link(&self, pod: &str, volume: &str) -> Result<HostPath> {
        let names = ["volumeDevices", ESCAPED_PLUGIN, volume_name(volume)?];
        HostPath::new(self.pod(pod)?.child(&names))
    }

    /// kubelet's own bind of a `subPath`. `index` is its place in the container's `volumeMounts`.
    pub fn sub_path(
        &self,
        pod: &str,
        volume: &str,
        container: &str,
        index: u32,
    ) -> Result<HostPath> {
        let container = id::NAME.check("the container name", container)?;
        let names = ["volume-subpaths", volume_name(volume)?, container, &index.to_string()];
        HostPath::new(self.pod(pod)?.child(&names))
    }

    /// The [`VolData`] beside a filesystem's staging path.
    pub fn staging_vol_data(&self, volume: &str, handle: &str) -> Result<HostPath> {
        HostPath::new(self.staging_parent(volume, handle)?.child(&[VOL_DATA]))
    }

    /// The [`VolData`] beside a filesystem's target path.
    pub fn target_vol_data(&self, pod: &str, volume: &str) -> Result<HostPath> {
        HostPath::new(self.target_parent(pod, volume)?.child(&[VOL_DATA]))
    }

    /// The [`VolData`] of a block volume.
    pub fn block_vol_data(&self, volume: &str) -> Result<HostPath> {
        HostPath::new(self.devices(&[volume_name(volume)?, "data", VOL_DATA]))
    }

    fn socket_directory(&self) -> HostPath {
        self.root.child(&["plugins", &self.driver])
    }

    /// The customary socket on the host, however long. kubelet uses whichever one is registered.
    pub fn host_socket(&self) -> Result<HostPath> {
        HostPath::new(self.socket_directory().child(&["csi.sock"]))
    }

    /// Where the plugin listens, given [`required_binds`](Self::required_binds).
    pub fn endpoint(&self) -> Result<Endpoint> {
        Endpoint::new(PluginPath("/csi/csi.sock".into()))
    }

    /// The socket of node-driver-registrar on the host, however long.
    pub fn registration_socket(&self) -> HostPath {
        self.root.child(&["plugins_registry", &format!("{}-reg.sock", self.driver)])
    }

    fn volume_binds(&self) -> [BindRequest; 2] {
        [self.root.child(&["pods"]), self.csi()]
            .map(|path| BindRequest::new(path.clone(), path, MountPropagation::Bidirectional))
    }

    fn shared(&self) -> Vec<BindRequest> {
        let registry = self.root.child(&["plugins_registry"]);
        let sockets = [
            BindRequest::new(self.socket_directory(), "/csi", MountPropagation::None),
            BindRequest::new(registry, "/registration", MountPropagation::None),
        ];
        [sockets, self.volume_binds()].concat()
    }

    /// The binds of a node plugin: the sockets' directories at `/csi` and `/registration`, the
    /// pods' and the staging directories at their own paths, and `/dev`.
    pub fn required_binds(&self) -> Vec<BindRequest> {
        [self.shared(), vec![binds::devices()]].concat()
    }

    /// The host's path for one of the plugin's, or `NotFound` if the host has none.
    pub fn to_host(&self, path: &PluginPath) -> Result<HostPath> {
        binds::to_host(&self.shared(), path)
    }

    /// The plugin's path for one of the host's, or `NotFound` if it is not given it.
    pub fn to_plugin(&self, path: &HostPath) -> Result<PluginPath> {
        binds::to_plugin(&self.shared(), path)
    }

    /// Looks for settings that cannot work.
    pub fn check(&self) -> Report {
        let fix = "shorten the driver's name or kubelet's --root-dir";
        let sockets = [self.registration_socket(), self.socket_directory().child(&["csi.sock"])];
        let too_long = |socket: &HostPath| endpoint::too_long(socket.as_path(), "kubelet", fix);
        let mut report: Report = sockets.iter().filter_map(too_long).collect();
        if self.root.as_path() != Path::new(DEFAULT_ROOT) {
            let root = &self.root;
            let message = format!("kubelet's root is {root}, and manifests assume {DEFAULT_ROOT}");
            let finding = Finding::new(Severity::Info, "kubelet-unusual-root", message);
            let fix = format!("use {root} in the plugin's hostPath and mountPath alike");
            report.push(finding.with_fix(fix).with_path(root.clone()));
        }
        report
    }

    /// Checks the binds that the plugin is given, in the order they are made. Those of the
    /// sockets are a matter of custom, and are not checked: see [`Endpoint::to_host`].
    pub fn check_binds(&self, given: &[BindRequest]) -> Report {
        let needed = self.volume_binds();
        let faults = needed.iter().flat_map(|needed| binds::check(needed, given));
        faults.chain(binds::check_devices(given)).collect()
    }
}
