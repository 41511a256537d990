//! Making a directory propagate the mounts that are made under it.

use std::path::Path;

use crate::{Bind, MountStatus, Outcome, Propagation, Remount, Result};

/// Makes a directory shared, so that later mounts under it propagate to containers that bind it.
///
/// It does nothing if the mount that contains the directory is already shared. Otherwise it makes a
/// mount point shared, and first bind-mounts a plain directory on itself, with its submounts. Call
/// it on the host, before the container starts. It requires `CAP_SYS_ADMIN`.
///
/// ```no_run
/// mountns::ensure_shared("/var/lib/kubelet")?;
/// # Ok::<(), mountns::Error>(())
/// ```
///
/// # Errors
///
/// Fails as [`MountStatus::of`], [`Remount::ensure`] or [`Bind::ensure`] does.
#[doc(alias("MakeShared", "make-shared"))]
pub fn ensure_shared(directory: impl AsRef<Path>) -> Result<Outcome> {
    let directory = directory.as_ref();
    let status = MountStatus::of(directory)?;
    if status.propagation().is_shared() {
        Ok(Outcome::Unchanged)
    } else if status.is_mount_point() {
        Remount::new().propagation(Propagation::Shared).ensure(directory)
    } else {
        Bind::new(directory).recursive(true).propagation(Propagation::Shared).ensure(directory)
    }
}
