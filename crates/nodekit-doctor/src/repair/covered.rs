//! What a new bind mount in a plugin would cover: the files and the mounts at its destination.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use mountns::{Mount, MountTable, Predictor};
use nodekit_types::text::printable;

use super::attempt::{Step, Stop, refuse};
use super::site::Site;
use crate::faults::MissingBind;

/// How many empty directories are searched for a file.
const MAX_DIRECTORIES: usize = 100_000;

/// A mount that has to go. Left under the new bind, it would keep its device in use, and the plugin
/// could not remove its mount point.
pub(super) struct Covered<'t> {
    pub(super) mount: Mount<'t>,
    /// Its mount point, relative to the destination.
    pub(super) below: PathBuf,
    /// Whether it is a volume that never reached the host, and so moves into the new bind. If not,
    /// the new bind shows the same files there.
    pub(super) is_volume: bool,
}

/// Whether two paths, each with the mount that holds it, are one directory.
pub(super) fn is_same_directory(one: (Mount, &Path), other: (Mount, &Path)) -> bool {
    one.0.device() == other.0.device()
        && one.0.path_in_filesystem(one.1) == other.0.path_in_filesystem(other.1)
}

/// Returns a file at or below `top`, other than a directory, without entering a mount.
fn first_file(site: &Site, top: &Path) -> Step<Option<PathBuf>> {
    let mount_points: HashSet<_> = site.holding(top)?.children().map(Mount::mount_point).collect();
    let search = || {
        let mut pending = vec![top.to_owned()];
        for _ in 0..MAX_DIRECTORIES {
            let Some(directory) = pending.pop() else { return Ok(None) };
            for entry in fs::read_dir(directory)? {
                let entry = entry?;
                match entry.path() {
                    path if mount_points.contains(path.as_path()) => {}
                    path if entry.file_type()?.is_dir() => pending.push(path),
                    path => return Ok(Some(path)),
                }
            }
        }
        Err(io::Error::other(format!("it has over {MAX_DIRECTORIES} directories")))
    };
    let found = site.namespace.run(|| match fs::symlink_metadata(top) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        // The target of a block volume is an empty file.
        Ok(found) if found.is_file() && found.len() == 0 => Ok(None),
        Ok(found) if !found.is_dir() => Ok(Some(top.to_owned())),
        found => found.and_then(|_| search()),
    })?;
    found.map_err(|error| Stop::cannot("search", top, error))
}

pub(super) fn require_no_files(site: &Site, path: &Path) -> Step {
    let Some(file) = first_file(site, path)? else { return Ok(()) };
    refuse(format!(
        "a mount would hide {} from {}. In that mount namespace, move the file to where it \
         belongs, with any others like it, and repair again",
        printable(&file),
        site.process.name
    ))
}

/// Refuses to let a volume appear at `path` on the host if a workload uses the directory there.
fn require_unused(host: &Site, path: &Path, tables: &[MountTable]) -> Step {
    // This also refuses a path with a symlink in it.
    host.open(path)?;
    require_no_files(host, path)?;
    let holder = host.holding(path)?;
    let directory = holder.path_in_filesystem(path).unwrap_or_default();
    let mut mounts = tables.iter().flat_map(|table| table.on_device(holder.device()));
    match mounts.find(|mount| mount.root().starts_with(&directory)) {
        Some(bind) => refuse(format!(
            "a container has the node's own directory {} at {}, and the volume would hide what it \
             writes there. Stop that workload, and repair again",
            printable(path),
            printable(bind.mount_point())
        )),
        None => Ok(()),
    }
}

/// Returns the plugin's mounts below the destination that must be moved or removed.
///
/// `others` are the tables of every namespace but the plugin's.
pub(super) fn mounts<'t>(
    plugin: &'t Site,
    host: &Site,
    fault: &MissingBind,
    others: &[MountTable],
    predictor: &Predictor<'t>,
) -> Step<Vec<Covered<'t>>> {
    let mut covered = Vec::new();
    for first in plugin.holding(&fault.destination)?.children() {
        let path = first.mount_point();
        let Ok(below) = path.strip_prefix(&fault.destination) else { continue };
        let is_reached =
            |top: &Mount| *top == first || top.parent().is_some_and(|it| it.mount_point() == path);
        let Some(mount) = plugin.table.mounted_at(path).filter(is_reached) else { continue };
        let on_host = fault.source.join(below);
        let removal = predictor.unmount(&plugin.table, path)?;
        let own: HashSet<_> = mount.subtree().map(Mount::id).collect();
        let mut removed = removal.mount_points().iter().chain(removal.uncertain());
        let goes_alone = removed.all(|it| own.contains(&it.mount().id()));

        let is_as_on_host = |mount: Mount| {
            let inside = mount.mount_point().strip_prefix(&fault.destination).unwrap_or(below);
            let on_host = fault.source.join(inside);
            let holder = host.table.holding(&on_host);
            holder.is_some_and(|it| is_same_directory((mount, mount.mount_point()), (it, &on_host)))
        };
        let is_volume = !mount.subtree().all(is_as_on_host);
        let is_movable = goes_alone
            && mount == first
            && host.holding(&on_host)? == host.holding(&fault.source)?
            && csipath::parse_mount_point(&on_host, |_| false).is_some();
        if is_volume && !is_movable {
            let (path, name) = (printable(path), &plugin.process.name);
            return refuse(format!(
                "the bind would hide the mount at {path}; restart {name} with a corrected manifest"
            ));
        }
        if is_volume {
            require_unused(host, &on_host, others)?;
        }
        // A copy that shares its submounts with the host stays, and loses them as the host does.
        if goes_alone {
            covered.push(Covered { mount, below: below.to_owned(), is_volume });
        }
    }
    Ok(covered)
}
