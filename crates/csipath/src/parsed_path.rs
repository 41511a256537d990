//! The result of parsing a CSI path.

use std::fmt;
use std::path::{Path, PathBuf};

use nodekit_types::Verdict;
use nodekit_types::text::printable;

use crate::kubelet::{self, HandleHash};
use crate::nomad::{PluginType, Usage};
use crate::string_enum::string_enum;
use crate::{AccessType, HostPath, Orchestrator, id};

string_enum! {
    /// What a path is used for.
    ///
    /// ```
    /// let parsed = csipath::parse("/k/plugins/kubernetes.io/csi/pv/pvc-1/globalmount");
    /// assert_eq!(parsed[0].role(), csipath::Role::Staging);
    /// ```
    #[non_exhaustive]
    pub enum Role {
        /// The `staging_target_path`, where the plugin stages a volume once for the node.
        Staging = "staging",
        /// The `target_path`, where the plugin publishes a volume for a workload.
        Target = "target",
        /// kubelet's bind mount of a `subPath`. Volumes that do not use CSI have the same path.
        SubPath = "sub-path",
        /// kubelet's bind mount of a published block device.
        DeviceMap = "device-map",
        /// kubelet's symlink to a published block device.
        DeviceLink = "device-link",
        /// kubelet's `vol_data.json`.
        VolData = "vol-data",
        /// The socket of the plugin's CSI services.
        Socket = "socket",
        /// The socket through which a plugin registers with kubelet.
        Registration = "registration",
    }
}

string_enum! {
    /// Whether a path is valid on the host or in the plugin's container.
    ///
    /// ```
    /// let parsed = csipath::parse("/local/csi/staging/db/rw-file-system-single-node-writer");
    /// assert_eq!(parsed[0].side(), csipath::Side::Plugin);
    /// ```
    pub enum Side {
        /// The path is valid on the host.
        Host = "host",
        /// The path is valid in the plugin's container.
        Plugin = "plugin",
        /// The path is the same in both, as kubelet's staging and target paths are.
        Both = "both",
    }
}

/// One interpretation of a CSI path, as returned by [`parse`](crate::parse()).
///
/// A getter returns `None` if the path does not contain that part. `Display` prints a short label,
/// such as `nomad target: volume db, allocation aa738bdf`. It is serialized as one flat object of
/// the parts that are present.
///
/// ```
/// use std::path::Path;
///
/// let path = "/opt/nomad/client/csi/node/nfs/staging/db/rw-file-system-single-node-writer/logs";
/// let parsed = &csipath::parse(path)[0];
/// assert_eq!((parsed.plugin(), parsed.volume()), (Some("nfs"), Some("db")));
/// assert_eq!(parsed.root(), Some(Path::new("/opt/nomad/client")));
/// assert_eq!(parsed.remainder(), Some(Path::new("logs")));
/// ```
#[doc(alias = "Reading")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParsedPath {
    pub(crate) orchestrator: Orchestrator,
    pub(crate) role: Role,
    pub(crate) side: Side,
    pub(crate) path: PathBuf,
    pub(crate) root: Option<PathBuf>,
    pub(crate) remainder: Option<PathBuf>,
    pub(crate) parts: Parts,
}

/// The ids and settings that a path can contain.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Parts {
    pub(crate) plugin: Option<String>,
    pub(crate) plugin_type: Option<PluginType>,
    pub(crate) namespace: Option<String>,
    pub(crate) volume: Option<String>,
    pub(crate) handle_hash: Option<HandleHash>,
    pub(crate) workload: Option<String>,
    pub(crate) access_type: Option<AccessType>,
    pub(crate) usage: Option<Usage>,
    pub(crate) container: Option<(String, u32)>,
}

impl ParsedPath {
    /// Returns the orchestrator whose layout the path follows.
    pub fn orchestrator(&self) -> Orchestrator {
        self.orchestrator
    }

    /// Returns what the path is used for.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Returns whether the path is valid on the host, in the plugin's container, or in both.
    pub fn side(&self) -> Side {
        self.side
    }

    /// Returns the part of the input that has the [`role`](Self::role), without the remainder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the part of the input below [`path`](Self::path), as a relative path.
    pub fn remainder(&self) -> Option<&Path> {
        self.remainder.as_deref()
    }

    /// Returns the configurable directory that the path starts with.
    ///
    /// On the host, this is Nomad's `state_dir`, kubelet's `--root-dir` or Docker's `data-root`. In
    /// a Nomad plugin, it is `stage_publish_base_dir`, or `mount_dir` for the socket.
    pub fn root(&self) -> Option<&Path> {
        self.root.as_deref()
    }

    /// Returns Nomad's plugin id, kubelet's driver name, or Docker's plugin id.
    pub fn plugin(&self) -> Option<&str> {
        self.parts.plugin.as_deref()
    }

    /// Returns the type of a Nomad plugin.
    pub fn plugin_type(&self) -> Option<PluginType> {
        self.parts.plugin_type
    }

    /// Returns the Nomad namespace of the volume.
    pub fn namespace(&self) -> Option<&str> {
        self.parts.namespace.as_deref()
    }

    /// Returns the orchestrator's name or id for the volume. It usually differs from the
    /// `volume_id` in CSI requests.
    pub fn volume(&self) -> Option<&str> {
        self.parts.volume.as_deref()
    }

    /// Returns the hash that identifies the volume in a staging path of kubelet 1.24 or later.
    pub fn handle_hash(&self) -> Option<HandleHash> {
        self.parts.handle_hash
    }

    /// Returns the pod's uid or the allocation's id. For a Nomad socket, it is the allocation that
    /// runs the plugin.
    pub fn workload(&self) -> Option<&str> {
        self.parts.workload.as_deref()
    }

    /// Returns whether the volume is a filesystem or a block device.
    pub fn access_type(&self) -> Option<AccessType> {
        self.parts.access_type
    }

    /// Returns how a Nomad job uses the volume.
    pub fn usage(&self) -> Option<Usage> {
        self.parts.usage
    }

    /// Returns the name of the container that mounts a `subPath`.
    pub fn container(&self) -> Option<&str> {
        self.parts.container.as_ref().map(|(name, _)| name.as_str())
    }

    /// Returns the index of a `subPath` in its container's `volumeMounts`.
    pub fn mount_index(&self) -> Option<u32> {
        self.parts.container.as_ref().map(|(_, index)| *index)
    }

    /// Returns whether the path belongs to the volume that has this `volumeHandle`.
    ///
    /// A kubelet staging path that contains a hash gives `Yes` or `No`. The path of an inline
    /// volume gives `Yes` if it matches. Every other case gives `Unknown`.
    ///
    /// ```
    /// use csipath::{Verdict, kubelet};
    ///
    /// let staging = kubelet::Layout::new("/var/lib/kubelet", "nfs")?.staging("pvc-1", "vol-1")?;
    /// let parsed = &csipath::parse(staging)[0];
    /// assert_eq!(parsed.matches_handle("vol-1"), Verdict::Yes);
    /// assert_eq!(parsed.matches_handle("vol-2"), Verdict::No);
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn matches_handle(&self, handle: &str) -> Verdict {
        match (self.orchestrator, self.parts.handle_hash, self.workload(), self.volume()) {
            (_, Some(hash), ..) => (hash == HandleHash::of(handle)).into(),
            (Orchestrator::Kubelet, _, Some(pod), Some(volume))
                if kubelet::inline_volume_handle(pod, volume) == handle =>
            {
                Verdict::Yes
            }
            _ => Verdict::Unknown,
        }
    }

    /// Returns the path of the [`VolData`](kubelet::VolData) file of this volume, or `None` if the
    /// path is not that of a kubelet volume.
    ///
    /// ```
    /// let parsed = &csipath::parse("/k/pods/6d1f0c52/volumes/kubernetes.io~csi/pvc-1/mount")[0];
    /// assert_eq!(
    ///     parsed.vol_data().unwrap().to_string(),
    ///     "/k/pods/6d1f0c52/volumes/kubernetes.io~csi/pvc-1/vol_data.json",
    /// );
    /// ```
    pub fn vol_data(&self) -> Option<HostPath> {
        Some(self.kubelet_volume_directory()?.child(&[kubelet::VOL_DATA]))
    }

    /// Returns the directory that contains the `vol_data.json` of a kubelet volume.
    pub(crate) fn kubelet_volume_directory(&self) -> Option<HostPath> {
        let root = self.root.clone().filter(|_| self.orchestrator == Orchestrator::Kubelet);
        let root = HostPath(root?);
        Some(match (self.access_type()?, self.workload()) {
            (AccessType::Block, _) => root.child(&[kubelet::DEVICES, self.volume()?, "data"]),
            (AccessType::Mount, Some(pod)) => kubelet::target_parent(&root, pod, self.volume()?),
            (AccessType::Mount, None) => HostPath(self.path.parent()?.to_owned()),
        })
    }
}

/// Shortens a UUID or a hash, as the orchestrators' own commands do.
fn shorten(id: &str) -> &str {
    match id {
        _ if id::is_uuid(id) => &id[..8],
        _ if id::is_hex(id, 64) => &id[..12],
        _ => id,
    }
}

fn workload_noun(orchestrator: Orchestrator) -> &'static str {
    if orchestrator == Orchestrator::Nomad { "allocation" } else { "pod" }
}

impl fmt::Display for ParsedPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let block = if self.access_type() == Some(AccessType::Block) { "block " } else { "" };
        write!(f, "{} {block}{}", self.orchestrator, self.role)?;
        let qualified = self.namespace().zip(self.volume()).map(|(ns, id)| format!("{ns}/{id}"));
        let hash = self.handle_hash().map(|hash| hash.to_string());
        let mut separator = ':';
        for (name, value) in [
            ("volume", qualified.as_deref().or(self.volume())),
            ("handle hash", hash.as_deref().map(shorten)),
            (workload_noun(self.orchestrator), self.workload().map(shorten)),
            ("container", self.container()),
            ("plugin", self.plugin().map(shorten)),
        ] {
            let Some(value) = value else { continue };
            write!(f, "{separator} {name} {}", printable(value))?;
            separator = ',';
        }
        Ok(())
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for ParsedPath {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;
        use serde_json::json;

        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("orchestrator", &self.orchestrator)?;
        map.serialize_entry("role", &self.role)?;
        map.serialize_entry("side", &self.side)?;
        let (path, root, remainder) = (Some(self.path()), self.root(), self.remainder());
        for (key, path) in [("path", path), ("root", root), ("remainder", remainder)] {
            let Some(path) = path else { continue };
            nodekit_types::shared::serialize_path(&mut map, key, path)?;
        }
        let usage = self.usage();
        let parts = [
            ("plugin", json!(self.plugin())),
            ("plugin_type", json!(self.plugin_type())),
            ("namespace", json!(self.namespace())),
            ("volume", json!(self.volume())),
            ("handle_hash", json!(self.handle_hash().map(|hash| hash.to_string()))),
            (workload_noun(self.orchestrator), json!(self.workload())),
            ("container", json!(self.container())),
            ("mount_index", json!(self.mount_index())),
            ("access_type", json!(self.access_type())),
            ("usage", json!(usage.map(|usage| usage.to_string()))),
            ("attachment_mode", json!(usage.map(|usage| usage.access_type().to_nomad()))),
            ("access_mode", json!(usage.map(|usage| usage.access_mode()))),
            ("read_only", json!(usage.map(|usage| usage.is_read_only()))),
        ];
        for (key, value) in parts.iter().filter(|(_, value)| !value.is_null()) {
            map.serialize_entry(key, value)?;
        }
        map.end()
    }
}
