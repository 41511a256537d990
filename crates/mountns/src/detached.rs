//! Detached mounts: open_tree(2) and move_mount(2).

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, OpenTreeFlags};

use crate::sys::Call;
use crate::{Result, failure};

fn clone_flags(recursive: bool) -> OpenTreeFlags {
    let mut flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    flags.set(OpenTreeFlags::AT_RECURSIVE, recursive);
    flags
}

/// Creates a detached bind mount of `source`.
pub(crate) fn clone_tree(source: impl AsFd, recursive: bool) -> Result<OwnedFd> {
    rustix::mount::open_tree(source, c"", clone_flags(recursive) | OpenTreeFlags::AT_EMPTY_PATH)
        .map_err(|errno| failure::of_call(Call::OpenTree, errno))
}

/// Like [`clone_tree`] for a path. It follows symlinks and triggers automounts.
pub(crate) fn clone_path(source: &Path, recursive: bool) -> Result<OwnedFd, Errno> {
    rustix::mount::open_tree(rustix::fs::CWD, source, clone_flags(recursive))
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
