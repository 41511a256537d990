//! Single steps on mounts that are open already, for ocispec-helpers to build a root filesystem.
//!
//! None of them starts a thread, takes a lock or reads the mount table unless it fails.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;

use nix::sched::{CloneFlags, unshare};
use rustix::io::Errno;

use crate::vocabulary::PropagationOption;
use crate::{
    Api, Bind, DetachedMount, Error, Filesystem, FlagChange, Result, failure, procfs, setattr,
};

/// Moves the calling thread to a copy of its mount namespace.
///
/// # Errors
///
/// Fails without `CAP_SYS_ADMIN`.
pub fn unshare_mount_namespace() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS).map_err(|errno| {
        match Errno::from_raw_os_error(errno as i32) {
            Errno::PERM => failure::no_privilege(),
            errno => Error::os(errno),
        }
        .during("create a mount namespace")
    })
}

/// Like [`Bind::detach`], but each mount keeps the propagation of its source, as with mount(2).
///
/// # Errors
///
/// Fails as [`Bind::detach`] does.
pub fn detach_keeping_propagation(bind: &Bind) -> Result<DetachedMount> {
    bind.detach_as(None)
}

/// Mounts a filesystem that is only in memory on the open directory `point`, with one mount(2).
///
/// It makes `point` the working directory. The other way to name a descriptor is through `/proc`,
/// which after a change of root may be any directory of the container's.
///
/// Returns `false` for any other filesystem, and if the call fails. [`Filesystem::detach`] then
/// does the work or explains the failure.
pub fn try_enter_and_mount(filesystem: &Filesystem, point: &OwnedFd) -> bool {
    filesystem.try_enter_and_mount(point)
}

/// Sets and clears flags of the mount whose root is open as `mount`.
///
/// # Errors
///
/// Fails as [`Remount::ensure`](crate::Remount::ensure) does.
pub fn set_flags(mount: &OwnedFd, flags: FlagChange, recursive: bool) -> Result<()> {
    setattr::set_flags(mount, flags, recursive, Api::Descriptor)
        .map_err(|error| error.during("change the flags of the mount"))
}

/// Changes the propagation type of the mount whose root is open as `mount`.
///
/// # Errors
///
/// Fails as [`Remount::ensure`](crate::Remount::ensure) does.
pub fn set_propagation(mount: &OwnedFd, to: PropagationOption) -> Result<()> {
    setattr::set_propagation(mount, to.kind, to.recursive, Api::Descriptor)
        .map_err(|error| error.during(format_args!("make the mount {to}")))
}

/// Returns the path of an open file.
///
/// # Errors
///
/// Fails if `/proc` is missing.
pub fn path_of(file: BorrowedFd<'_>) -> Result<PathBuf> {
    procfs::path_of(file)
}
