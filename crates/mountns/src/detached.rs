//! Detached mounts: open_tree(2) and move_mount(2).

use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, OpenTreeFlags};

use crate::sys::Call;
use crate::{Result, failure};

/// Creates a detached bind mount of `source`.
pub(crate) fn clone_tree(source: impl AsFd, recursive: bool) -> Result<OwnedFd> {
    let mut flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    flags.set(OpenTreeFlags::AT_RECURSIVE, recursive);
    rustix::mount::open_tree(source, c"", flags).map_err(|e| failure::of_call(Call::OpenTree, e))
}

/// Calls move_mount(2) with two descriptors and no paths.
pub(crate) fn move_mount(
    from: impl AsFd,
    to: impl AsFd,
    flags: MoveMountFlags,
) -> Result<(), Errno> {
    let no_paths =
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    rustix::mount::move_mount(from, c"", to, c"", flags | no_paths)
}
