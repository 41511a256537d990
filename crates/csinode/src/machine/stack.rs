//! The mounts of a network or FUSE volume that are stacked on one path.
//!
//! A container's mount of a volume is often a slave of the target. A mount on top of a broken
//! target then reaches the container, and a replacement of the target does not.

use std::iter;
use std::path::Path;

use mountns::shared::{has_server, is_on_block_device};
use mountns::{Mount, MountStatus, MountTable};

use crate::Result;

/// The most mounts on one path. At this height, the top one is unmounted before the next is added.
pub(super) const MAX_HEIGHT: usize = 4;

/// Whether the mount depends on a server or a daemon, and on no block device.
pub(super) fn is_remote(status: &MountStatus) -> bool {
    has_server(status.fs_type().as_encoded_bytes())
        && !is_on_block_device(status.fs_type(), status.device())
}

/// Whether the mount at `path` is on top of another. This reads no mount table.
pub(super) fn is_on_another(status: &MountStatus, path: &Path) -> Result<bool> {
    Ok(status.parent_id() != MountStatus::of(path.parent().unwrap_or(path))?.id())
}

/// Returns a mount and those of the same type that it covers, from the top.
pub(super) fn layers<'t>(table: &'t MountTable, top: &MountStatus) -> Vec<Mount<'t>> {
    iter::successors(table.get(top.id()), |mount| beneath(*mount)).collect()
}

/// Returns the mount of the same type on which `mount` is stacked.
pub(super) fn beneath(mount: Mount<'_>) -> Option<Mount<'_>> {
    let place = |it: Mount<'_>| (it.mount_point().to_owned(), it.fs_type().to_owned());
    mount.parent().filter(|lower| place(*lower) == place(mount))
}
