//! The orchestrators' root directories, and how each of them is known.

use std::path::{Path, PathBuf};

use csipath::Orchestrator::{self, Kubelet, Nomad, Swarm};
use csipath::{Directory, DirectoryKind};

pub(crate) const KUBELET_ROOT: &str = "/var/lib/kubelet";

/// These are searched even if nothing points to them.
pub(super) const USUAL_ROOTS: [(Orchestrator, &str); 4] = [
    (Kubelet, KUBELET_ROOT),
    (Nomad, "/opt/nomad/data/client"),
    (Nomad, "/opt/nomad/client"),
    (Nomad, "/var/lib/nomad/client"),
];

/// How a root is known, from the weakest evidence to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Evidence {
    /// It is a usual root, or a plugin is given it. It may not be in use, or even exist.
    Name,
    /// A CSI volume is mounted under it.
    Volumes,
    /// kubelet has mounted a pod's own volumes under it.
    PodMounts,
    /// The orchestrator's process names it, so it is spelled as in the requests to plugins.
    Process,
}

/// kubelet's root directory, Nomad's state directory or Docker's data root.
#[derive(Clone, Debug)]
pub(crate) struct Root {
    pub(crate) orchestrator: Orchestrator,
    /// The index of the view in which the orchestrator looks for volumes.
    pub(crate) view: usize,
    pub(crate) path: PathBuf,
    pub(crate) evidence: Evidence,
    /// Whether the orchestrator was seen running.
    pub(crate) is_running: bool,
}

/// Returns the directory by which a root is told from others: the one that has the target paths.
pub(super) fn main_directory(orchestrator: Orchestrator, root: &Path) -> PathBuf {
    root.join(match orchestrator {
        Nomad => "csi",
        Swarm => "plugins",
        _ => "pods",
    })
}

impl Root {
    pub(crate) fn main_directory(&self) -> PathBuf {
        main_directory(self.orchestrator, &self.path)
    }
}

/// Returns the root that contains a directory for a plugin's volumes.
pub(super) fn root_above(directory: &Directory) -> Option<&Path> {
    let path = directory.path().as_path();
    match directory.kind() {
        DirectoryKind::NomadPluginRoot | DirectoryKind::SwarmPropagatedMount => {
            path.ancestors().nth(3)
        }
        DirectoryKind::KubeletRoot => Some(path),
        _ => path.ancestors().find(|it| it.ends_with("pods") || it.ends_with("plugins"))?.parent(),
    }
}
