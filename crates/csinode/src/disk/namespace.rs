//! Keeping a filesystem's tools away from other people's servers.
//!
//! mkfs, fsck and the tools that grow a filesystem look up the mount point of every mount in the
//! table, so a hung FUSE or network filesystem anywhere stops them. Where there are such mounts, a
//! tool runs in a copy of the mount namespace that lacks them.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{panic, thread};

use mountns::shared::has_server;
use mountns::{Mount, MountTable};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

use crate::{Result, sys};

/// Where programs have their libraries and settings.
const SYSTEM: [&str; 7] = ["/bin", "/etc", "/lib", "/lib64", "/nix", "/sbin", "/usr"];

/// Whether it is likely to be another volume, whose device the copy would keep busy.
fn is_volume(mount: Mount<'_>) -> bool {
    let is_on_loop_device = mount.source().as_bytes().starts_with(b"/dev/loop");
    (is_on_loop_device && mount.fs_type() != "squashfs")
        || !csipath::parse(mount.mount_point()).is_empty()
}

/// The mount points to clear in the copy. None is below another.
fn unwanted(table: &MountTable, needed: &[&Path]) -> Vec<PathBuf> {
    let is_served = |mount: &Mount<'_>| has_server(mount.fs_type().as_bytes());
    let is_spare = |mount: &Mount<'_>| {
        let point = mount.mount_point();
        !needed.iter().any(|path| path.starts_with(point))
            && !SYSTEM.iter().any(|directory| point.starts_with(directory))
    };
    if !table.iter().filter(is_served).any(|mount| is_spare(&mount)) {
        return Vec::new();
    }
    let mounts = table.iter().filter(is_spare).filter(|it| is_served(it) || is_volume(*it));
    let points: BTreeSet<_> = mounts.map(Mount::mount_point).collect();
    let is_topmost = |point: &&&Path| !point.ancestors().skip(1).any(|it| points.contains(it));
    points.iter().filter(is_topmost).map(PathBuf::from).collect()
}

/// Calls `run`, which starts a tool that uses the `needed` paths. A caller that may not make a mount
/// namespace, or cannot start a thread, runs it in its own.
pub(super) fn from_servers<T: Send>(needed: &[&Path], run: impl Fn() -> T + Sync) -> Result<T> {
    let unwanted = unwanted(&MountTable::current()?, needed);
    if unwanted.is_empty() {
        return Ok(run());
    }
    let in_copy = || {
        // A slave receives unmounts, and passes none on.
        let as_slave = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
        if sys::unshare_mounts().and_then(|()| mount_change("/", as_slave)).is_ok() {
            for point in &unwanted {
                while unmount(point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_ok() {}
            }
        }
        run()
    };
    Ok(thread::scope(|scope| match thread::Builder::new().spawn_scoped(scope, in_copy) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)),
        Err(_) => run(),
    }))
}
