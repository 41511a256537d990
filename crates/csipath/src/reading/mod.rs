//! From a path back to its parts.

mod grammar;
mod show;

use std::path::{Path, PathBuf};

use nodekit_types::Verdict;

use crate::kubelet::{self, HandleHash};
use crate::nomad::{PluginType, Usage};
use crate::words::words;
use crate::{AccessType, HostPath, path};
pub use grammar::{parse, parse_mount_point};

words! {
    /// The program that calls a plugin's node service.
    #[non_exhaustive]
    pub enum Orchestrator as "an orchestrator" {
        /// A Nomad client.
        Nomad = "nomad",
        /// Kubernetes' node agent.
        Kubelet = "kubelet" | "kubernetes",
        /// A Docker engine in swarm mode.
        Swarm = "swarm",
    }
}

words! {
    /// What a path is for.
    #[non_exhaustive]
    pub enum Role {
        /// Where the plugin stages a volume, once for the node.
        Staging = "staging",
        /// Where the plugin publishes a volume for a workload.
        Target = "target",
        /// kubelet's bind of a `subPath`. The path is the same for volumes that are not CSI's.
        SubPath = "sub-path",
        /// kubelet's bind of a published block device.
        DeviceMap = "device-map",
        /// kubelet's symlink to a published block device.
        DeviceLink = "device-link",
        /// kubelet's `vol_data.json`.
        VolData = "vol-data",
        /// The socket of the plugin's CSI services.
        Socket = "socket",
        /// The socket by which a plugin registers with kubelet.
        Registration = "registration",
    }
}

words! {
    /// Whose view of the filesystem a path has the shape of.
    pub enum Side {
        /// The host's.
        Host = "host",
        /// The plugin's.
        Plugin = "plugin",
        /// Both, as with kubelet's staging and target paths.
        Both = "both",
    }
}

/// One way to read a path, from [`parse`]. A part that the path does not hold is `None`.
///
/// It prints as a short label, such as `nomad target: volume db, allocation aa738bdf`. It
/// serialises as one flat object of the parts that it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParsedPath {
    orchestrator: Orchestrator,
    role: Role,
    side: Side,
    path: PathBuf,
    root: Option<PathBuf>,
    remainder: Option<PathBuf>,
    plugin: Option<String>,
    plugin_type: Option<PluginType>,
    namespace: Option<String>,
    volume: Option<String>,
    handle_hash: Option<HandleHash>,
    workload: Option<String>,
    access_type: Option<AccessType>,
    usage: Option<Usage>,
    container: Option<(String, u32)>,
}

impl ParsedPath {
    /// Whose convention it follows.
    pub fn orchestrator(&self) -> Orchestrator {
        self.orchestrator
    }

    /// What the path is for.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Whose view it has the shape of.
    pub fn side(&self) -> Side {
        self.side
    }

    /// The path that has the [`role`](Self::role): what was parsed, less the remainder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What lies below [`path`](Self::path), as a relative path.
    pub fn remainder(&self) -> Option<&Path> {
        self.remainder.as_deref()
    }

    /// The directory that was configured. On the host it is Nomad's `state_dir`, kubelet's
    /// `--root-dir` or Docker's `data-root`. In a Nomad plugin it is `stage_publish_base_dir`,
    /// or `mount_dir` for the socket.
    pub fn root(&self) -> Option<&Path> {
        self.root.as_deref()
    }

    /// Nomad's plugin id, kubelet's driver name, or Docker's plugin id.
    pub fn plugin(&self) -> Option<&str> {
        self.plugin.as_deref()
    }

    /// The type of a Nomad plugin.
    pub fn plugin_type(&self) -> Option<PluginType> {
        self.plugin_type
    }

    /// The volume's namespace in Nomad.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    /// The orchestrator's name or id for the volume, which is seldom the request's `volume_id`.
    pub fn volume(&self) -> Option<&str> {
        self.volume.as_deref()
    }

    /// What stands for the volume in kubelet's staging paths from 1.24.
    pub fn handle_hash(&self) -> Option<HandleHash> {
        self.handle_hash
    }

    /// The pod's uid or the allocation's id. For Nomad's socket it is the plugin's own allocation.
    pub fn workload(&self) -> Option<&str> {
        self.workload.as_deref()
    }

    /// Whether the volume is a filesystem or a device.
    pub fn access_type(&self) -> Option<AccessType> {
        self.access_type
    }

    /// How a Nomad job uses the volume.
    pub fn usage(&self) -> Option<Usage> {
        self.usage
    }

    /// The container of a `subPath`.
    pub fn container(&self) -> Option<&str> {
        self.container.as_ref().map(|(name, _)| name.as_str())
    }

    /// The place of a `subPath` in its container's `volumeMounts`.
    pub fn mount_index(&self) -> Option<u32> {
        self.container.as_ref().map(|(_, index)| *index)
    }

    /// Whether the path belongs to the volume with this `volumeHandle`.
    ///
    /// kubelet's hashed staging path settles it. So does the target of an inline volume, when the
    /// answer is yes. Any other path gives `Unknown`.
    pub fn matches_handle(&self, handle: &str) -> Verdict {
        match (self.orchestrator, self.handle_hash, self.workload(), self.volume()) {
            (_, Some(hash), ..) => (hash == HandleHash::of(handle)).into(),
            (Orchestrator::Kubelet, _, Some(pod), Some(volume))
                if kubelet::inline_volume_handle(pod, volume) == handle =>
            {
                Verdict::Yes
            }
            _ => Verdict::Unknown,
        }
    }

    /// Returns kubelet's target path for the filesystem volume and the pod that this path names.
    fn kubelet_target(&self) -> Option<PathBuf> {
        let names =
            ["pods", self.workload()?, "volumes", kubelet::ESCAPED_PLUGIN, self.volume()?, "mount"];
        Some(path::join(self.root()?, &names))
    }

    /// Where kubelet keeps the [`VolData`](kubelet::VolData) of the volume at this path.
    pub fn vol_data(&self) -> Option<HostPath> {
        if self.orchestrator != Orchestrator::Kubelet {
            return None;
        }
        let root = self.root()?;
        let directory = match (self.access_type?, self.workload()) {
            (AccessType::Block, _) => {
                let names = ["plugins/kubernetes.io/csi/volumeDevices", self.volume()?, "data"];
                path::join(root, &names)
            }
            (AccessType::Mount, Some(pod)) => {
                path::join(root, &["pods", pod, "volumes", kubelet::ESCAPED_PLUGIN, self.volume()?])
            }
            (AccessType::Mount, None) => self.path.parent()?.to_owned(),
        };
        Some(HostPath(directory).child(&[kubelet::VOL_DATA]))
    }
}
