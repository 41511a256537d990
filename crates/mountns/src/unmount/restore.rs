//! Putting a tree that was made private back into its peer groups, when it could not be unmounted.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::mount::MoveMountFlags;

use crate::setattr::open_submount;
use crate::target::DirEntry;
use crate::{Error, Mount, MountTable, Result, bytes, detached};

/// A detached copy of a tree, which stays in the tree's peer groups when the tree leaves them.
/// Closing it unmounts nothing anywhere else.
pub(super) struct PropagationBackup(OwnedFd);

impl PropagationBackup {
    /// Returns `None` if the tree cannot be copied. The unmount then continues without a backup.
    pub(super) fn of(tree: &OwnedFd) -> Option<Self> {
        detached::clone_tree(tree, true).ok().map(Self)
    }

    /// Gives `mount` the peer group and the master of its copy at `path`. It requires Linux 5.15.
    fn restore_one(&self, path: &Path, mount: Mount<'_>) -> Result<()> {
        let copy = match path.file_name() {
            None => self.0.try_clone().map_err(Error::io)?,
            Some(_) => DirEntry::beneath(&self.0, path)?.open().map_err(Error::os)?,
        };
        detached::move_mount(copy, open_submount(mount)?, MoveMountFlags::MOVE_MOUNT_SET_GROUP)
            .map_err(Error::os)
    }

    /// Restores the propagation that `top`'s table shows, for the mounts that remain of its tree.
    /// Returns whether that worked for all of them.
    pub(super) fn restore(&self, top: Mount<'_>) -> bool {
        let Ok(table) = MountTable::current() else { return false };
        let is_restored = |was: Mount<'_>| {
            let is_same = |it: &Mount<'_>| (it.point(), it.device()) == (was.point(), was.device());
            let Some(now) = table.get(was.id()).filter(is_same) else { return true };
            // No path leads to the copy of a mount that was covered.
            let path =
                bytes::below(was.point(), top.point()).filter(|_| was.covered_by().is_none());
            now.propagation() == was.propagation()
                || path.is_some_and(|path| self.restore_one(bytes::to_path(path), now).is_ok())
        };
        // Each mount is tried, even if an earlier one failed.
        top.subtree().filter(|was| !is_restored(*was)).count() == 0
    }
}
