//! The faults that can be repaired on a running node, as data. The rules also describe each of them
//! in a finding.

use std::path::PathBuf;

use mountns::{Device, Mount, MountId};

/// A process, which stands for its mount namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Process {
    pub(crate) pid: u32,
    /// The inode number of its mount namespace when the tables were read, if it could be read.
    pub(crate) namespace: Option<u64>,
    /// What the findings call it. It is safe to print.
    pub(crate) name: String,
}

/// A row of a mount table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MountRow {
    pub(crate) id: MountId,
    pub(crate) device: Device,
    pub(crate) root: PathBuf,
    pub(crate) mount_point: PathBuf,
}

impl From<Mount<'_>> for MountRow {
    fn from(mount: Mount<'_>) -> Self {
        let (root, mount_point) = (mount.root().into(), mount.mount_point().into());
        Self { id: mount.id(), device: mount.device(), root, mount_point }
    }
}

/// A plugin lacks a shared bind mount of one of the orchestrator's directories.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MissingBind {
    /// The code of the finding that says why.
    pub(crate) code: &'static str,
    pub(crate) plugin: Process,
    pub(crate) orchestrator: Process,
    /// The directory in the orchestrator's namespace, with its symlinks resolved.
    pub(crate) source: PathBuf,
    /// Where the plugin needs it, with its symlinks resolved in the plugin. It may not exist.
    pub(crate) destination: PathBuf,
}

/// A container's mount of a volume has died.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DeadMount {
    pub(crate) container: Process,
    pub(crate) dead: MountRow,
    pub(crate) orchestrator: Process,
    /// The working mount at the target path, in the orchestrator's namespace, if one is known.
    pub(crate) target: Option<MountRow>,
    /// What the findings call the volume.
    pub(crate) volume: String,
}

/// A container has a copy of a volume's mount that the orchestrator's unmount does not remove.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Pin {
    pub(crate) container: Process,
    /// The copy, in the container. Its parent receives no mounts or unmounts from the orchestrator.
    pub(crate) copy: MountRow,
    /// Whether the orchestrator has the same filesystem at the volume's path.
    pub(crate) is_still_mounted: bool,
    pub(crate) orchestrator: Process,
    /// What the findings call the volume.
    pub(crate) volume: String,
}

/// Several mounts on one staging or target path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stack {
    pub(crate) orchestrator: Process,
    /// From the bottom up. A mount is a duplicate if it has the device and root of the one below.
    pub(crate) mounts: Vec<MountRow>,
}

/// All the faults of a node that can be repaired while it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Faults {
    pub(crate) missing_binds: Vec<MissingBind>,
    pub(crate) dead_mounts: Vec<DeadMount>,
    pub(crate) pins: Vec<Pin>,
    pub(crate) stacks: Vec<Stack>,
}
