//! Unmounts the mounts of a stack that repeat the one below.

use std::collections::HashSet;

use mountns::{Mount, MountTable};
use nodekit_types::text::printable;
use rustix::mount::UnmountFlags;

use super::attempt::{Attempt, Step, Stop, refuse};
use super::site::Site;
use crate::faults::MountRow;
use crate::node::{downwards, is_stacked};

pub(super) fn count_duplicates(stack: &[MountRow]) -> usize {
    let is_same = |it: &&[MountRow]| (it[0].device, &it[0].root) == (it[1].device, &it[1].root);
    stack.windows(2).filter(is_same).count()
}

/// Whether the mount shows the very directory that it is mounted on.
fn shows_its_mount_point(mount: &Mount) -> bool {
    mount.parent().is_some_and(|parent| {
        parent.device() == mount.device()
            && parent.path_in_filesystem(mount.mount_point()).is_some_and(|it| it == mount.root())
    })
}

/// Whether the mount has a flag, such as `ro`, or an ID mapping that its parent lacks.
fn adds_a_flag(mount: &Mount) -> bool {
    mount.parent().is_none_or(|parent| {
        !parent.flags().contains(mount.flags()) || parent.is_id_mapped() || mount.is_id_mapped()
    })
}

/// Returns a mount that must stay, and that unmounting a duplicate of `kept` could remove.
///
/// An unmount propagates only to mounts on the same directory of the same filesystem. This looks at
/// all of those that can receive it, so one pass serves a stack of any height.
fn endangered<'t>(
    kept: Mount<'t>,
    tables: impl Iterator<Item = &'t MountTable>,
) -> Option<Mount<'t>> {
    let on_same_directory = |parent: Mount<'t>| {
        let point = parent.path_to(kept.root()).filter(|_| !parent.propagation().is_private());
        parent.children().filter(move |child| point.as_deref() == Some(child.mount_point()))
    };
    let is_volume =
        |mount: &Mount| csipath::parse_mount_point(mount.mount_point(), |_| true).is_some();
    let parents = tables.flat_map(|table| table.on_device(kept.device()));
    parents.flat_map(on_same_directory).find(|mount| {
        !shows_its_mount_point(mount)
            || adds_a_flag(mount)
            || (!is_stacked(*mount) && is_volume(mount))
    })
}

pub(super) fn remove_duplicates(attempt: &Attempt, host: &Site, planned: &[MountRow]) -> Step {
    let path = &planned[0].mount_point;
    let top = host.table.mounted_at(path).ok_or_else(|| Stop::changed(path))?;
    let is_duplicate = |mount: &Mount| is_stacked(*mount) && shows_its_mount_point(mount);
    let duplicates: Vec<_> = downwards(top).take_while(is_duplicate).collect();
    // Removing another stack's duplicates may have removed some of these, or all.
    let planned_ids: HashSet<_> = planned.iter().map(|row| row.id).collect();
    if !downwards(top).all(|it| planned_ids.contains(&it.id()))
        || !downwards(top).any(|it| is_duplicate(&it))
    {
        return Err(Stop::changed(path));
    }
    host.find(&planned[0])?;
    let Some(kept) = duplicates.last().and_then(|lowest| lowest.parent()) else {
        return refuse("a mount of something else covers the duplicates");
    };
    if duplicates.iter().any(|it| it.flags() != kept.flags() || adds_a_flag(it)) {
        return refuse(format!(
            "their flags differ from those of the first mount, {}",
            kept.flags()
        ));
    }
    let mut children = duplicates.iter().chain([&kept]).flat_map(|mount| mount.children());
    if let Some(inside) = children.find(|child| !is_stacked(*child)) {
        return refuse(format!(
            "{} is mounted inside one of them",
            printable(inside.mount_point())
        ));
    }
    host.require_way_to(attempt, path)?;
    let point = host.mount_point(path)?;

    let parents = || duplicates.iter().filter_map(|mount| mount.parent());
    if parents().any(|parent| parent.propagation().is_shared()) {
        let others = host.other_tables()?;
        if let Some(other) = endangered(kept, others.iter().chain([&host.table])) {
            return refuse(format!(
                "the unmounts could propagate to {}",
                printable(other.mount_point())
            ));
        }
    }
    let mut left: HashSet<_> = duplicates.iter().map(|mount| mount.id()).collect();
    loop {
        // One unmount can remove several, if the stack's mounts are peers.
        let removed = duplicates.len() - left.len();
        let step = point.top().and_then(|top| match top {
            _ if top == kept.id() => Ok(true),
            _ if left.remove(&top) => {
                point.unmount(attempt, top, UnmountFlags::empty()).map(|()| false)
            }
            _ => Err(Stop::changed(path)),
        });
        match step {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(stop) if removed == 0 => return Err(stop),
            Err(stop) => return Err(stop.after(format_args!("{removed} were unmounted"))),
        }
    }
}
