//! The facts that the checks work on: an index of the host's mounts, and the other namespaces.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::path::{Path, PathBuf};

use csipath::{Directory, ParsedPath, Role, Side};
use mountns::{Device, Mount, MountId, MountTable};

/// A mount namespace other than the host's.
#[derive(Clone, Debug)]
pub(crate) struct Container {
    pub(crate) name: String,
    pub(crate) table: MountTable,
}

impl Container {
    /// Returns the process that a gathered namespace is named after, as in `nfsplugin (pid 11)`.
    /// Once saved, that name is `001-nfsplugin-pid-11`.
    pub(crate) fn pid(&self) -> Option<u32> {
        let (_, pid) = match self.name.strip_suffix(')') {
            Some(name) => name.rsplit_once(" (pid ")?,
            None => self.name.rsplit_once("-pid-")?,
        };
        pid.parse().ok()
    }
}

/// The path from the caller's root directory to the host's. It is empty if they are the same.
#[derive(Clone, Debug, Default)]
pub(crate) struct HostRoot(String);

impl HostRoot {
    pub(crate) fn of_process(pid: u32) -> Self {
        Self(format!("/proc/{pid}/root"))
    }

    /// Returns the path by which the caller reaches the host's absolute `path`.
    pub(crate) fn join(&self, path: &Path) -> PathBuf {
        OsString::from_iter([self.0.as_ref(), path.as_os_str()]).into()
    }
}

/// A mount of the host at the staging path or target path of a CSI volume.
#[derive(Clone, Debug)]
pub(crate) struct Volume {
    id: MountId,
    parsed: ParsedPath,
}

impl Volume {
    pub(crate) fn of(mount: Mount<'_>) -> Option<Self> {
        let is_volume = |parsed: &ParsedPath| {
            parsed.side() != Side::Plugin && matches!(parsed.role(), Role::Staging | Role::Target)
        };
        let parsed = csipath::parse(mount.mount_point()).into_iter().find(is_volume)?;
        Some(Self { id: mount.id(), parsed })
    }
}

/// Returns the directory that `mount` is attached to, as a filesystem and a path inside it. It is
/// the same for all the copies that propagation has made of one mount.
pub(crate) fn attached_to(mount: Mount<'_>) -> Option<(Device, PathBuf)> {
    let parent = mount.parent()?;
    Some((parent.device(), parent.path_in_filesystem(mount.mount_point())?))
}

/// Returns whether `mount` lies directly on top of another mount.
pub(crate) fn is_stacked(mount: Mount<'_>) -> bool {
    let mount_point = mount.mount_point().as_os_str();
    mount.parent().is_some_and(|parent| parent.mount_point().as_os_str() == mount_point)
}

/// Returns the source of a mount: its filesystem, and its root directory inside that filesystem.
pub(crate) fn source_of(mount: Mount<'_>) -> (Device, &OsStr) {
    (mount.device(), mount.root().as_os_str())
}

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
fn with_root<'a, 't>(mounts: &'a [Mount<'t>], root: &'t Path) -> &'a [Mount<'t>] {
    &mounts[equal_range(mounts, root.as_os_str(), |mount| mount.root().as_os_str())]
}

/// The host's mount table, indexed by the source of each mount.
pub(crate) struct Host<'t> {
    pub(crate) table: &'t MountTable,
    volumes: &'t [Volume],
    /// Sorted by device, then by root, then in table order.
    by_source: Vec<Mount<'t>>,
    /// The device of each mount in `by_source`, so that a search need not touch the table.
    devices: Vec<Device>,
}

impl<'t> Host<'t> {
    pub(crate) fn new(table: &'t MountTable, volumes: &'t [Volume]) -> Self {
        let mut by_source: Vec<_> = table.iter().collect();
        by_source.sort_by_cached_key(|mount| source_of(*mount));
        let devices = by_source.iter().map(|mount| mount.device()).collect();
        Self { table, volumes, by_source, devices }
    }

    fn on_device(&self, device: Device) -> &[Mount<'t>] {
        &self.by_source[equal_range(&self.devices, device, |device| *device)]
    }

    pub(crate) fn volumes(&self) -> impl Iterator<Item = (Mount<'t>, &'t ParsedPath)> {
        self.volumes.iter().filter_map(|volume| Some((self.table.get(volume.id)?, &volume.parsed)))
    }

    /// Returns the volumes that no other mount covers.
    pub(crate) fn visible_volumes(&self) -> impl Iterator<Item = (Mount<'t>, &'t ParsedPath)> {
        self.volumes().filter(|(mount, _)| mount.covered_by().is_none())
    }

    /// Returns the host's mounts, grouped by source.
    pub(crate) fn sources(&self) -> impl Iterator<Item = &[Mount<'t>]> {
        self.by_source.chunk_by(|one, next| source_of(*one) == source_of(*next))
    }

    /// Returns the host's mounts that have the same source as `mount`.
    pub(crate) fn with_source_of(&self, mount: Mount<'t>) -> &[Mount<'t>] {
        with_root(self.on_device(mount.device()), mount.root())
    }

    /// Returns the paths on the host that lead to the source of `mount`. A source can be mounted
    /// thousands of times, so only the first few mounts of each are tried.
    pub(crate) fn paths_to(&self, mount: Mount<'t>) -> impl Iterator<Item = PathBuf> {
        let mounts = self.on_device(mount.device());
        let above =
            mount.root().ancestors().flat_map(move |root| with_root(mounts, root).iter().take(8));
        above.filter_map(move |on_host| on_host.path_to(mount.root()))
    }

    /// Returns the directory for a plugin's volumes that `mount` is a bind mount of, if any.
    pub(crate) fn plugin_directory(&self, mount: Mount<'t>) -> Option<Directory> {
        self.paths_to(mount)
            .filter_map(Directory::given_to_plugin)
            .find(|directory| Directory::deleted_above(directory.path()).is_none())
    }
}
