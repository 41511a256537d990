//! The host's table, as the rules ask about it.

use std::ffi::OsStr;
use std::ops::Range;
use std::path::{Path, PathBuf};

use csipath::{Directory, Reading, Role, Side};
use mountns::{Device, Mount, MountId, MountTable};

/// A mount of the host's at a path that an orchestrator gives to CSI volumes.
#[derive(Clone, Debug)]
pub(super) struct Volume {
    id: MountId,
    reading: Reading,
}

impl Volume {
    pub(super) fn of(mount: Mount<'_>) -> Option<Self> {
        let is_volume = |reading: &Reading| {
            reading.side() != Side::Plugin && matches!(reading.role(), Role::Staging | Role::Target)
        };
        let reading = csipath::parse(mount.mount_point()).into_iter().find(is_volume)?;
        Some(Self { id: mount.id(), reading })
    }
}

/// A directory of a filesystem, whichever mount shows it.
pub(super) type Spot = (Device, PathBuf);

/// What `mount` is attached to. Copies that propagation made of one mount have the same spot.
pub(super) fn spot_of(mount: Mount<'_>) -> Option<Spot> {
    let parent = mount.parent()?;
    Some((parent.device(), parent.path_in_filesystem(mount.mount_point())?))
}

/// Whether `mount` lies directly on top of another.
pub(super) fn is_stacked(mount: Mount<'_>) -> bool {
    mount
        .parent()
        .is_some_and(|parent| parent.mount_point().as_os_str() == mount.mount_point().as_os_str())
}

/// What a mount shows.
fn source_of(mount: Mount<'_>) -> (Device, &OsStr) {
    (mount.device(), mount.root().as_os_str())
}

/// The places in `sorted` that have `key`.
fn with_key<T, K: Ord>(sorted: &[T], key: K, key_of: impl Fn(&T) -> K) -> Range<usize> {
    let first = sorted.partition_point(|item| key_of(item) < key);
    match sorted.get(first) {
        Some(item) if key_of(item) == key => {
            first..first + sorted[first..].partition_point(|item| key_of(item) == key)
        }
        _ => first..first,
    }
}

pub(super) struct Host<'t> {
    pub(super) table: &'t MountTable,
    volumes: &'t [Volume],
    /// Sorted by device, then by root, then in table order.
    by_source: Vec<Mount<'t>>,
    /// The device of each of those, to search without visiting the table.
    devices: Vec<Device>,
}

/// Those of one filesystem's mounts that show exactly the directory `root`.
fn showing<'a, 't>(mounts: &'a [Mount<'t>], root: &'t Path) -> &'a [Mount<'t>] {
    &mounts[with_key(mounts, root.as_os_str(), |mount| mount.root().as_os_str())]
}

impl<'t> Host<'t> {
    pub(super) fn new(table: &'t MountTable, volumes: &'t [Volume]) -> Self {
        let mut by_source: Vec<_> = table.iter().collect();
        by_source.sort_by_cached_key(|mount| source_of(*mount));
        let devices = by_source.iter().map(|mount| mount.device()).collect();
        Self { table, volumes, by_source, devices }
    }

    fn on_device(&self, device: Device) -> &[Mount<'t>] {
        &self.by_source[with_key(&self.devices, device, |device| *device)]
    }

    pub(super) fn volumes(&self) -> impl Iterator<Item = (Mount<'t>, &'t Reading)> {
        self.volumes.iter().filter_map(|volume| Some((self.table.get(volume.id)?, &volume.reading)))
    }

    /// The host's mounts, grouped by what they show.
    pub(super) fn sources(&self) -> impl Iterator<Item = &[Mount<'t>]> {
        self.by_source.chunk_by(|one, next| source_of(*one) == source_of(*next))
    }

    /// The host's mounts of exactly this directory.
    pub(super) fn showing(&self, device: Device, root: &'t Path) -> &[Mount<'t>] {
        showing(self.on_device(device), root)
    }

    /// The paths on the host that lead to what `mount` shows. A source can be mounted thousands of
    /// times, so only the first few mounts of each are tried.
    pub(super) fn paths_to(&self, mount: Mount<'t>) -> impl Iterator<Item = PathBuf> {
        let mounts = self.on_device(mount.device());
        let above =
            mount.root().ancestors().flat_map(move |root| showing(mounts, root).iter().take(8));
        above.filter_map(move |ours| ours.path_to(mount.root()))
    }

    /// The directory for a plugin's volumes that `mount` is a bind of.
    pub(super) fn plugin_directory(&self, mount: Mount<'t>) -> Option<Directory> {
        self.paths_to(mount)
            .filter_map(Directory::given_to_plugin)
            .find(|directory| Directory::deleted_above(directory.path()).is_none())
    }
}
