//! Recognizes the orchestrators' directories by their paths on the host.

use std::fmt;
use std::path::Path;

use nodekit_types::MountPropagation;
use nodekit_types::text::printable;

use crate::path::Components;
use crate::string_enum::string_enum;
use crate::{HostPath, Orchestrator, id};
use DirectoryKind::*;

string_enum! {
    /// The kind of a [`Directory`].
    ///
    /// ```
    /// use csipath::{Directory, DirectoryKind};
    ///
    /// let directory = Directory::given_to_plugin("/var/lib/kubelet/pods").unwrap();
    /// assert_eq!(directory.kind(), DirectoryKind::KubeletPods);
    /// ```
    #[non_exhaustive]
    pub enum DirectoryKind {
        /// Nomad's `<state_dir>/csi/<type>/<plugin id>`.
        NomadPluginRoot = "nomad-plugin-root",
        /// Nomad's `<state_dir>/csi/plugins/<allocation id>`.
        NomadSocket = "nomad-socket",
        /// Nomad's `<data_dir>/alloc/<allocation id>`.
        NomadAllocation = "nomad-allocation",
        /// kubelet's root. Programs other than CSI plugins also mount it.
        KubeletRoot = "kubelet-root",
        /// kubelet's `pods`. Programs other than CSI plugins also mount it.
        KubeletPods = "kubelet-pods",
        /// kubelet's `plugins`, or a directory in it that contains staging paths.
        KubeletPlugins = "kubelet-plugins",
        /// kubelet's `pods/<pod uid>`.
        KubeletPod = "kubelet-pod",
        /// Docker's `<data-root>/plugins/<plugin id>/propagated-mount`.
        SwarmPropagatedMount = "swarm-propagated-mount",
    }
}

/// A directory on the host that an orchestrator manages, recognized by its path.
///
/// ```
/// let directory = csipath::Directory::given_to_plugin("/opt/nomad/client/csi/node/nfs").unwrap();
/// assert_eq!(directory.to_string(), "Nomad's directory for the plugin nfs");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Directory {
    kind: DirectoryKind,
    path: HostPath,
    /// The plugin, allocation or pod that the directory is named after.
    owner: Option<String>,
}

impl Directory {
    fn new(kind: DirectoryKind, path: &Components<'_>, end: usize, owner: Option<&str>) -> Self {
        Self { kind, path: HostPath(path.head(end)), owner: owner.map(str::to_owned) }
    }

    /// Recognizes a directory that is bound into a node plugin for it to mount volumes in.
    ///
    /// kubelet's root, `pods` and `plugins` directories are recognized only if the name of the root
    /// contains `kubelet`, as it does in the common distributions.
    ///
    /// ```
    /// use csipath::{Directory, MountPropagation};
    ///
    /// let directory = Directory::given_to_plugin("/opt/nomad/client/csi/node/nfs").unwrap();
    /// assert_eq!(directory.required_propagation(), MountPropagation::Bidirectional);
    /// assert_eq!(Directory::given_to_plugin("/var/log/pods"), None);
    /// ```
    pub fn given_to_plugin(path: impl AsRef<Path>) -> Option<Self> {
        // Every pattern has one of these near its end, so other paths need not be split.
        let keywords = ["csi", "plugins", "pods", "kubelet"].map(std::ffi::OsStr::new);
        path.as_ref().iter().rev().take(3).find(|name| keywords.contains(name))?;
        let components = Components::new(path.as_ref())?;
        let is_root = |name: &str| name.split(['-', '_', '.']).any(|part| part == "kubelet");
        let (kind, owner) = match components.text[..] {
            [.., "csi", "node" | "monolith", plugin] if id::NAME.matches(plugin) => {
                (NomadPluginRoot, Some(plugin))
            }
            [.., "plugins", plugin, "propagated-mount"] if id::DOCKER_PLUGIN.matches(plugin) => {
                (SwarmPropagatedMount, Some(plugin))
            }
            [.., "plugins", "kubernetes.io"]
            | [.., "plugins", "kubernetes.io", "csi"]
            | [.., "plugins", "kubernetes.io", "csi", "pv" | "volumeDevices"] => {
                (KubeletPlugins, None)
            }
            [.., "plugins", "kubernetes.io", "csi", driver] if id::DRIVER.matches(driver) => {
                (KubeletPlugins, Some(driver))
            }
            [.., root, "plugins"] if is_root(root) => (KubeletPlugins, None),
            [.., root, "pods"] if is_root(root) => (KubeletPods, None),
            // The configuration, the logs and the executable are also named "kubelet".
            ["etc", ..] | ["var", "log", ..] | [.., "bin" | "sbin", _] => return None,
            [.., "kubelet"] => (KubeletRoot, None),
            _ => return None,
        };
        Some(Self::new(kind, &components, components.text.len(), owner))
    }

    /// Returns the outermost directory at or above `path` that an orchestrator deletes recursively.
    ///
    /// That is the directory of a Nomad allocation, of a Nomad plugin's socket, or of a pod.
    /// kubelet's own target paths are in a pod's directory, but it unmounts them before it deletes
    /// anything. Nomad's allocations are recognized only under `alloc`, the default name.
    ///
    /// ```
    /// let mount = "/opt/nomad/alloc/aa738bdf-87ba-efd0-cb76-ac653799285e/plugin/local/csi/x";
    /// let directory = csipath::Directory::deleted_above(mount).unwrap();
    /// assert_eq!(directory.kind(), csipath::DirectoryKind::NomadAllocation);
    /// assert!(directory.deletion_crosses_mounts());
    /// ```
    pub fn deleted_above(path: impl AsRef<Path>) -> Option<Self> {
        let components = Components::new(path.as_ref())?;
        (0..components.text.len()).find_map(|at| {
            let (kind, length, owner) = match components.text[at..] {
                ["alloc", alloc, ..] if id::is_uuid(alloc) => (NomadAllocation, 2, alloc),
                ["csi", "plugins", alloc, ..] if id::is_uuid(alloc) => (NomadSocket, 3, alloc),
                ["pods", pod, ..] if id::is_pod_uid(pod) => (KubeletPod, 2, pod),
                _ => return None,
            };
            Some(Self::new(kind, &components, at + length, Some(owner)))
        })
    }

    /// Returns the kind of the directory.
    pub fn kind(&self) -> DirectoryKind {
        self.kind
    }

    /// Returns the orchestrator that manages the directory.
    pub fn orchestrator(&self) -> Orchestrator {
        match self.kind {
            NomadPluginRoot | NomadSocket | NomadAllocation => Orchestrator::Nomad,
            KubeletRoot | KubeletPods | KubeletPlugins | KubeletPod => Orchestrator::Kubelet,
            SwarmPropagatedMount => Orchestrator::Swarm,
        }
    }

    /// Returns the path of the directory.
    pub fn path(&self) -> &HostPath {
        &self.path
    }

    fn belongs_to_workload(&self) -> bool {
        self.deletion_crosses_mounts() || self.kind == DirectoryKind::KubeletPod
    }

    /// Returns the plugin or driver that the directory is named after.
    pub fn plugin(&self) -> Option<&str> {
        self.owner.as_deref().filter(|_| !self.belongs_to_workload())
    }

    /// Returns the allocation or pod that the directory is named after.
    pub fn workload(&self) -> Option<&str> {
        self.owner.as_deref().filter(|_| self.belongs_to_workload())
    }

    /// Returns the propagation that a node plugin's bind mount of the directory requires.
    pub fn required_propagation(&self) -> MountPropagation {
        if self.belongs_to_workload() {
            MountPropagation::None
        } else {
            MountPropagation::Bidirectional
        }
    }

    /// The earlier name of [`required_propagation`](Self::required_propagation).
    pub fn required_flow(&self) -> MountPropagation {
        self.required_propagation()
    }

    /// Returns true if the orchestrator, when it deletes the directory, also deletes the files in
    /// any filesystem that is mounted below it. Nomad does. kubelet stops at a mount of another
    /// filesystem.
    pub fn deletion_crosses_mounts(&self) -> bool {
        matches!(self.kind, DirectoryKind::NomadAllocation | DirectoryKind::NomadSocket)
    }
}

/// Prints a phrase for use in a message, such as `Nomad's directory for the plugin nfs`.
impl fmt::Display for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
