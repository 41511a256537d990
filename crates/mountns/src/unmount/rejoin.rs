//! Putting a tree that was made private back into its peer groups, when it could not be unmounted.

use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::mount::MoveMountFlags;

use crate::setattr::open_submount;
use crate::target::{CreatedPaths, DirEntry, Resolve};
use crate::{Error, Mount, MountTable, Result, bytes, detached};

/// A detached copy of a tree, which stays in the tree's peer groups when the tree leaves them.
/// Closing it unmounts nothing anywhere else.
pub(super) struct Model(OwnedFd);

impl Model {
    /// `None` if no copy can be made. The unmount goes ahead without one.
    pub(super) fn of(tree: BorrowedFd<'_>) -> Option<Self> {
        detached::clone_tree(tree, true).ok().map(Self)
    }

    /// Gives `mount` the peer group and the master of its copy at `place`. It requires Linux 5.15.
    fn pass_on(&self, place: &[u8], mount: Mount<'_>) -> Result<()> {
        let (root, place) = (self.0.try_clone().map_err(Error::io)?, bytes::to_path(place));
        let from = match place.file_name() {
            None => root,
            Some(_) => {
                DirEntry::beneath(root, place, Resolve::NO_FOLLOW, &mut CreatedPaths::default())?
                    .open()
                    .map_err(Error::os)?
            }
        };
        detached::move_mount(from, open_submount(mount)?, MoveMountFlags::MOVE_MOUNT_SET_GROUP)
            .map_err(Error::os)
    }

    /// Gives what is left of the tree at `top` the propagation that `top`'s table shows, and says
    /// whether all of it has been restored.
    pub(super) fn restore(&self, top: Mount<'_>) -> bool {
        let Ok(table) = MountTable::current() else { return false };
        let is_restored = |was: Mount<'_>| {
            let is_same = |it: &Mount<'_>| (it.point(), it.device()) == (was.point(), was.device());
            let Some(now) = table.get(was.id()).filter(is_same) else { return true };
            // No path leads to the copy of a mount that was covered.
            let place =
                bytes::below(was.point(), top.point()).filter(|_| was.covered_by().is_none());
            now.propagation() == was.propagation()
                || place.is_some_and(|place| self.pass_on(place, now).is_ok())
        };
        // Each mount is tried, whatever became of the others.
        top.subtree().filter(|was| !is_restored(*was)).count() == 0
    }
}
