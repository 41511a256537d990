//! Recognising an orchestrator's directories from a host path alone.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use nodekit_types::MountPropagation;
use nodekit_types::text::printable;

use crate::nomad::PluginType;
use crate::path::Split;
use crate::words::words;
use crate::{HostPath, Orchestrator, id};

words! {
    /// Which of an orchestrator's directories a [`Directory`] is.
    #[non_exhaustive]
    pub enum DirectoryKind {
        /// Nomad's `<state_dir>/csi/<type>/<plugin id>`.
        NomadPluginRoot = "nomad-plugin-root",
        /// Nomad's `<state_dir>/csi/plugins/<allocation id>`.
        NomadSocket = "nomad-socket",
        /// Nomad's `<data_dir>/alloc/<allocation id>`.
        NomadAllocation = "nomad-allocation",
        /// kubelet's root. Programs other than CSI plugins are given it too.
        KubeletRoot = "kubelet-root",
        /// kubelet's `pods`. Programs other than CSI plugins are given it too.
        KubeletPods = "kubelet-pods",
        /// kubelet's `plugins`, or a directory in it that holds staging paths.
        KubeletPlugins = "kubelet-plugins",
        /// kubelet's `pods/<pod uid>`.
        KubeletPod = "kubelet-pod",
        /// Docker's `<data-root>/plugins/<plugin id>/propagated-mount`.
        SwarmPropagatedMount = "swarm-propagated-mount",
    }
}

/// A directory on the host that has a meaning to an orchestrator, recognised by its path.
///
/// ```
/// use csipath::{Directory, DirectoryKind, MountPropagation};
///
/// let given = Directory::given_to_plugin("/opt/nomad/client/csi/node/nfs").unwrap();
/// assert_eq!((given.plugin(), given.required_propagation()), (Some("nfs"), MountPropagation::Bidirectional));
///
/// let leak = "/opt/nomad/alloc/aa738bdf-87ba-efd0-cb76-ac653799285e/plugin/local/csi/x";
/// let doomed = Directory::deleted_above(leak).unwrap();
/// assert_eq!(doomed.kind(), DirectoryKind::NomadAllocation);
/// assert!(doomed.deletion_crosses_mounts());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Directory {
    kind: DirectoryKind,
    path: HostPath,
    /// The plugin, allocation or pod that it is named after.
    owner: Option<String>,
}

impl Directory {
    fn new(kind: DirectoryKind, split: &Split<'_>, end: usize, owner: Option<&str>) -> Self {
        Self { kind, path: HostPath(split.head(end)), owner: owner.map(str::to_owned) }
    }

    /// The directory that `path` is, if it is one in which a node plugin mounts volumes.
    ///
    /// kubelet's root, `pods` and `plugins` are known only under a root whose name has `kubelet`
    /// in it, as those of the usual distributions do.
    pub fn given_to_plugin(path: impl AsRef<Path>) -> Option<Self> {
        use DirectoryKind::*;
        // Every shape has one of these near its end. Other paths are not split.
        let is_landmark =
            |name: &OsStr| ["csi", "plugins", "pods", "kubelet"].iter().any(|it| name == *it);
        path.as_ref().iter().rev().take(3).any(is_landmark).then_some(())?;
        let split = Split::new(path.as_ref())?;
        let is_root = |name: &str| name.split(['-', '_', '.']).any(|word| word == "kubelet");
        let (kind, owner) = match split.text[..] {
            [.., "csi", plugin_type, plugin]
                if id::is_name(plugin)
                    && PluginType::from_name(plugin_type)
                        .is_some_and(|it| it != PluginType::Controller) =>
            {
                (NomadPluginRoot, Some(plugin))
            }
            [.., "plugins", plugin, "propagated-mount"] if id::is_docker_plugin(plugin) => {
                (SwarmPropagatedMount, Some(plugin))
            }
            [.., "plugins", "kubernetes.io"]
            | [.., "plugins", "kubernetes.io", "csi"]
            | [.., "plugins", "kubernetes.io", "csi", "pv" | "volumeDevices"] => {
                (KubeletPlugins, None)
            }
            [.., "plugins", "kubernetes.io", "csi", driver] if id::is_driver(driver) => {
                (KubeletPlugins, Some(driver))
            }
            [.., root, "plugins"] if is_root(root) => (KubeletPlugins, None),
            [.., root, "pods"] if is_root(root) => (KubeletPods, None),
            // Configuration, logs and the program itself go by the same name.
            ["etc", ..] | ["var", "log", ..] | [.., "bin" | "sbin", _] => return None,
            [.., "kubelet"] => (KubeletRoot, None),
            _ => return None,
        };
        Some(Self::new(kind, &split, split.text.len(), owner))
    }

    /// The outermost directory at or above `path` that its orchestrator deletes recursively: a
    /// Nomad allocation's or socket's, or a pod's.
    ///
    /// kubelet's own targets lie in a pod's directory, and it unmounts them first. Nomad's
    /// allocations are known only in a directory called `alloc`, which is the default.
    pub fn deleted_above(path: impl AsRef<Path>) -> Option<Self> {
        use DirectoryKind::*;
        let split = Split::new(path.as_ref())?;
        (0..split.text.len()).find_map(|at| {
            let (kind, length, owner) = match split.text[at..] {
                ["alloc", alloc, ..] if id::is_uuid(alloc) => (NomadAllocation, 2, alloc),
                ["csi", "plugins", alloc, ..] if id::is_uuid(alloc) => (NomadSocket, 3, alloc),
                ["pods", pod, ..] if id::is_pod_uid(pod) => (KubeletPod, 2, pod),
                _ => return None,
            };
            Some(Self::new(kind, &split, at + length, Some(owner)))
        })
    }

    /// Which directory it is.
    pub fn kind(&self) -> DirectoryKind {
        self.kind
    }

    /// Whose it is.
    pub fn orchestrator(&self) -> Orchestrator {
        use DirectoryKind::*;
        match self.kind {
            NomadPluginRoot | NomadSocket | NomadAllocation => Orchestrator::Nomad,
            KubeletRoot | KubeletPods | KubeletPlugins | KubeletPod => Orchestrator::Kubelet,
            SwarmPropagatedMount => Orchestrator::Swarm,
        }
    }

    /// The directory itself.
    pub fn path(&self) -> &HostPath {
        &self.path
    }

    fn is_deleted(&self) -> bool {
        self.deletion_crosses_mounts() || self.kind == DirectoryKind::KubeletPod
    }

    /// The plugin or driver that it is named after.
    pub fn plugin(&self) -> Option<&str> {
        self.owner.as_deref().filter(|_| !self.is_deleted())
    }

    /// The allocation or pod that it is named after.
    pub fn workload(&self) -> Option<&str> {
        self.owner.as_deref().filter(|_| self.is_deleted())
    }

    /// The propagation that a node plugin's bind of it needs.
    pub fn required_propagation(&self) -> MountPropagation {
        if self.is_deleted() { MountPropagation::None } else { MountPropagation::Bidirectional }
    }

    /// The earlier name of [`required_propagation`](Self::required_propagation).
    #[doc(hidden)]
    pub fn required_flow(&self) -> MountPropagation {
        self.required_propagation()
    }

    /// Whether deleting it also deletes the files of whatever is mounted below it. That is so for
    /// Nomad. kubelet stops at a mount of another filesystem.
    pub fn deletion_crosses_mounts(&self) -> bool {
        matches!(self.kind, DirectoryKind::NomadAllocation | DirectoryKind::NomadSocket)
    }
}

/// A phrase for a message, such as `Nomad's directory for the plugin nfs`.
impl fmt::Display for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use DirectoryKind::*;
        let phrase = match (self.kind, &self.owner) {
            (NomadPluginRoot, _) => "Nomad's directory for the plugin",
            (NomadSocket, _) => "Nomad's socket directory for the allocation",
            (NomadAllocation, _) => "Nomad's directory for the allocation",
            (KubeletRoot, _) => "kubelet's root directory",
            (KubeletPods, _) => "kubelet's pods directory",
            (KubeletPlugins, None) => "kubelet's plugins directory",
            (KubeletPlugins, Some(_)) => "kubelet's staging directory for the driver",
            (KubeletPod, _) => "kubelet's directory for the pod",
            (SwarmPropagatedMount, _) => "Docker's propagated mount for the plugin",
        };
        f.write_str(phrase)?;
        self.owner.iter().try_for_each(|owner| write!(f, " {}", printable(owner)))
    }
}
