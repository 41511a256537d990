//! Choosing the mounts to hide from a filesystem's tools.
//!
//! mkfs, fsck and the resize tools look up every mount point in the mount table, so any hung FUSE
//! or network filesystem blocks them. If there are such mounts, a tool runs in a copy of the mount
//! namespace without them.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use mountns::shared::has_server;
use mountns::{Mount, MountTable};

/// The directories with programs, libraries and configuration, which are never hidden.
const SYSTEM: [&str; 7] = ["/bin", "/etc", "/lib", "/lib64", "/nix", "/sbin", "/usr"];

/// Whether the mount is probably another volume, whose device the copy would keep busy.
fn is_volume(mount: Mount<'_>) -> bool {
    let is_on_loop_device = mount.source().as_bytes().starts_with(b"/dev/loop");
    (is_on_loop_device && mount.fs_type() != "squashfs")
        || !csipath::parse(mount.mount_point()).is_empty()
}

/// Returns the mount points to hide from a tool that uses the `needed` paths. None of them is below
/// another.
pub(super) fn to_hide(table: &MountTable, needed: &[&Path]) -> Vec<PathBuf> {
    let is_served = |mount: &Mount<'_>| has_server(mount.fs_type().as_bytes());
    let is_unneeded = |mount: &Mount<'_>| {
        let point = mount.mount_point();
        !needed.iter().any(|path| path.starts_with(point))
            && !SYSTEM.iter().any(|directory| point.starts_with(directory))
    };
    if !table.iter().filter(is_served).any(|mount| is_unneeded(&mount)) {
        return Vec::new();
    }
    let mounts = table.iter().filter(is_unneeded).filter(|it| is_served(it) || is_volume(*it));
    let points: BTreeSet<_> = mounts.map(Mount::mount_point).collect();
    let is_topmost = |point: &&&Path| !point.ancestors().skip(1).any(|it| points.contains(it));
    points.iter().filter(is_topmost).map(PathBuf::from).collect()
}
