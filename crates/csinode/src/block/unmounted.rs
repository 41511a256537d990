//! Showing that a namespace has no mount of a device, without reading its mount table.
//!
//! The index of mounts can only rule mounts out. If any could be the device's, or if the index is
//! not available, the answer is `false`, and the caller reads the table.

use std::path::{Path, PathBuf};

use mountns::shared::{MountIndex, without_deleted_suffix};

use super::device::DeviceNode;
use crate::{Result, block};

impl DeviceNode {
    /// Whether a mount with one of these roots could show this device or its read-only view.
    fn may_be_one_of(&self, roots: &[PathBuf]) -> Result<bool> {
        for name in roots.iter().filter_map(|it| without_deleted_suffix(it).file_name()) {
            if self.names.iter().any(|ours| ours == name) || self.view_named(name)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the namespace of a process certainly has no bind mount of this device's node.
    pub(super) fn is_known_unbound_in(&self, pid: u32) -> bool {
        let roots = MountIndex::of_large(pid, MountIndex::possible_nodes).ok().flatten();
        roots.is_some_and(|roots| matches!(self.may_be_one_of(&roots), Ok(false)))
    }
}

/// Whether this namespace certainly has neither the filesystem nor the node of a device mounted.
pub(super) fn is_known_unmounted(path: &Path) -> Result<bool> {
    let Some(number) = block::number_at(path)? else { return Ok(false) };
    let candidates = MountIndex::of_current(|all| match all.has_device(number) {
        true => Ok(None),
        false => Ok(Some((all.btrfs_sources()?, all.possible_nodes()?))),
    });
    let Ok(Some((btrfs_sources, roots))) = candidates else { return Ok(false) };
    for source in btrfs_sources {
        if block::number_at(&source)? == Some(number) {
            return Ok(false);
        }
    }
    Ok(!DeviceNode::new(path, number)?.may_be_one_of(&roots)?)
}
