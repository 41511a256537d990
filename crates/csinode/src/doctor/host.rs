//! The host's table, as the rules ask about it.

use std::collections::HashMap;
use std::ffi::OsStr;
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

pub(super) struct Host<'t> {
    pub(super) table: &'t MountTable,
    volumes: &'t [Volume],
    by_source: HashMap<(Device, &'t OsStr), Vec<Mount<'t>>>,
}

impl<'t> Host<'t> {
    pub(super) fn new(table: &'t MountTable, volumes: &'t [Volume]) -> Self {
        let mut by_source: HashMap<_, Vec<_>> = HashMap::with_capacity(table.len());
        for mount in table.iter() {
            by_source.entry((mount.device(), mount.root().as_os_str())).or_default().push(mount);
        }
        Self { table, volumes, by_source }
    }

    pub(super) fn volumes(&self) -> impl Iterator<Item = (Mount<'t>, &'t Reading)> {
        self.volumes.iter().filter_map(|volume| Some((self.table.get(volume.id)?, &volume.reading)))
    }

    /// The host's mounts, grouped by what they show.
    pub(super) fn sources(&self) -> impl Iterator<Item = &[Mount<'t>]> {
        self.by_source.values().map(Vec::as_slice)
    }

    /// The host's mounts of exactly this directory.
    pub(super) fn showing(&self, device: Device, root: &'t Path) -> &[Mount<'t>] {
        self.by_source.get(&(device, root.as_os_str())).map_or(&[], Vec::as_slice)
    }

    /// The paths on the host that lead to what `mount` shows. A source can be mounted thousands of
    /// times, so only the first few mounts of each are tried.
    pub(super) fn paths_to(&self, mount: Mount<'t>) -> impl Iterator<Item = PathBuf> {
        let above = mount
            .root()
            .ancestors()
            .flat_map(move |root| self.showing(mount.device(), root).iter().take(8));
        above.filter_map(move |ours| ours.path_to(mount.root()))
    }

    /// The directory for a plugin's volumes that `mount` is a bind of.
    pub(super) fn plugin_directory(&self, mount: Mount<'t>) -> Option<Directory> {
        self.paths_to(mount)
            .filter(|path| Directory::deleted_above(path).is_none())
            .find_map(Directory::given_to_plugin)
    }
}
