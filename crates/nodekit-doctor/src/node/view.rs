//! The table of a namespace in which an orchestrator looks for volumes, indexed by source.

use std::ops::Range;
use std::path::{Path, PathBuf};

use csipath::{Directory, ParsedPath, Role, Side};
use mountns::{Device, Mount, MountTable};

use super::namespace::{Namespace, attached_to, is_stacked, source_of};

/// A directory, as a filesystem and a path inside it. It is the same in every namespace.
pub(crate) type Location = (Device, PathBuf);

/// Returns the indexes of the items of `sorted` that have `key`.
fn equal_range<T, K: Ord>(sorted: &[T], key: K, key_of: impl Fn(&T) -> K) -> Range<usize> {
    let first = sorted.partition_point(|item| key_of(item) < key);
    match sorted.get(first) {
        Some(item) if key_of(item) == key => {
            first..first + sorted[first..].partition_point(|item| key_of(item) == key)
        }
        _ => first..first,
    }
}

/// Selects, from the sorted mounts of one filesystem, those whose root is exactly `root`.
fn with_root<'a, 't>(mounts: &'a [Mount<'t>], root: &Path) -> &'a [Mount<'t>] {
    &mounts[equal_range(mounts, root.as_os_str(), |mount| mount.root().as_os_str())]
}

/// The host's namespace, or that of an orchestrator which has its own.
pub(crate) struct View<'t> {
    pub(crate) namespace: &'t Namespace,
    pub(crate) table: &'t MountTable,
    pub(crate) is_host: bool,
    /// Sorted by device, then by root, then in table order.
    by_source: Vec<Mount<'t>>,
    /// The device of each mount in `by_source`, so that a search need not touch the table.
    devices: Vec<Device>,
}

impl<'t> View<'t> {
    pub(super) fn new(namespace: &'t Namespace, is_host: bool) -> Self {
        let by_source = namespace.by_source();
        let devices = by_source.iter().map(|mount| mount.device()).collect();
        Self { namespace, table: &namespace.table, is_host, by_source, devices }
    }

    pub(crate) fn on_device(&self, device: Device) -> &[Mount<'t>] {
        &self.by_source[equal_range(&self.devices, device, |device| *device)]
    }

    /// Returns the mounts at or below staging and target paths, covered ones and copies included.
    pub(crate) fn volumes(&self) -> impl Iterator<Item = (Mount<'t>, &'t ParsedPath)> + use<'t> {
        self.namespace.csi_mounts().filter(|(_, parsed)| parsed.role() != Role::DeviceMap)
    }

    /// Returns the mounts, grouped by source.
    pub(crate) fn sources(&self) -> impl Iterator<Item = &[Mount<'t>]> {
        self.by_source.chunk_by(|one, next| source_of(*one) == source_of(*next))
    }

    /// Returns the mounts that have the same source as `mount`.
    pub(crate) fn with_source_of(&self, mount: Mount<'_>) -> &[Mount<'t>] {
        with_root(self.on_device(mount.device()), mount.root())
    }

    /// Returns the paths that lead to a directory, each with the mount that it ends in. A source can
    /// be mounted thousands of times, so only the first few mounts of each are tried.
    fn ways_to(&self, device: Device, path: &Path) -> impl Iterator<Item = (Mount<'t>, PathBuf)> {
        let mounts = self.on_device(device);
        let above = path.ancestors().take_while(move |_| !mounts.is_empty());
        let above = above.flat_map(move |root| with_root(mounts, root).iter().take(8));
        above.filter_map(move |mount| Some((*mount, mount.path_to(path)?)))
    }

    /// Returns the paths that lead to the source of `mount`.
    pub(crate) fn paths_to(&self, mount: Mount<'t>) -> impl Iterator<Item = PathBuf> {
        self.ways_to(mount.device(), mount.root()).map(|(_, path)| path)
    }

    /// Parses a directory as one that an orchestrator made for a volume to be mounted on, or as one
    /// inside that. A directory in a mounted volume is neither.
    pub(crate) fn parse_beneath(
        &self,
        device: Device,
        path: &Path,
    ) -> Option<(PathBuf, ParsedPath)> {
        let ways = self.ways_to(device, path).filter_map(|(mount, path)| {
            let parsed = csipath::parse(&path).into_iter().find(|parsed| {
                parsed.side() != Side::Plugin
                    && matches!(parsed.role(), Role::Staging | Role::Target | Role::SubPath)
                    && !mount.mount_point().starts_with(parsed.path())
            })?;
            Some((mount.covered_by().is_some(), path, parsed))
        });
        // Of several paths, the one through the innermost bind mount is the orchestrator's.
        ways.min_by_key(|(is_covered, ..)| *is_covered).map(|(_, path, parsed)| (path, parsed))
    }

    pub(crate) fn locate(&self, path: &Path) -> Option<Location> {
        let holder = self.table.holding(path)?;
        Some((holder.device(), holder.path_in_filesystem(path)?))
    }

    /// Returns the directory for a plugin's volumes that `mount` is a bind mount of, if any.
    pub(crate) fn plugin_directory(&self, mount: Mount<'t>) -> Option<Directory> {
        self.paths_to(mount).find_map(|path| given_to_plugin(&path))
    }

    /// Returns whether a container's mount is only a copy of one of this table's. A service with a
    /// copy of the whole tree has such mounts, and so does an agent with a bind mount of `/`.
    pub(super) fn has_original_of(&self, mount: Mount<'t>) -> bool {
        let position = |mount| (attached_to(mount), is_stacked(mount));
        let wanted = position(mount);
        self.with_source_of(mount).iter().any(|original| position(*original) == wanted)
    }

    /// Returns the arguments that make a nodekit command act in this namespace.
    pub(crate) fn arguments(&self) -> String {
        if self.is_host { String::new() } else { format!(" --into {}", self.namespace.pid) }
    }
}

/// Recognizes a directory for a plugin's volumes, but not a copy of one among a workload's files.
pub(super) fn given_to_plugin(path: &Path) -> Option<Directory> {
    Directory::given_to_plugin(path).filter(|_| Directory::deleted_above(path).is_none())
}
