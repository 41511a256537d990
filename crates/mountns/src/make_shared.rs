//! Making a directory propagate the mounts that are made under it.

use std::path::Path;

use crate::{Bind, MountStatus, Outcome, Propagation, Remount, Result};

/// Makes the mounts that are later made under a directory propagate to namespaces that bind it.
///
/// Nothing is done if the mount that holds it is shared. Otherwise a mount point is made shared,
/// and a plain directory is first bound on itself, with its submounts. Call it on the host, before
/// the container starts. It takes `CAP_SYS_ADMIN`.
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
