//! Unmounts a container's copy of a volume.

use std::collections::HashSet;

use mountns::{Mount, MountId, Predictor};
use nodekit_types::text::printable;
use rustix::mount::UnmountFlags;

use super::attempt::{Attempt, Step, refuse};
use super::site::Site;
use crate::faults::MountRow;

/// `copies` are all those that the plan releases, each after the ones on top of it and inside it.
pub(super) fn release(
    attempt: &Attempt,
    container: &Site,
    planned: &MountRow,
    copies: &HashSet<MountId>,
) -> Step {
    let (copy, name) = (container.find(planned)?, &container.process.name);
    let path = copy.mount_point();
    let will_be_gone = |mount: &Mount| !attempt.acts && copies.contains(&mount.id());
    let mut in_the_way = copy.children().chain(copy.covered_by());
    if let Some(other) = in_the_way.find(|mount| !will_be_gone(mount)) {
        let other = printable(other.mount_point());
        return refuse(format!("the mount at {other} covers it or is inside it; restart {name}"));
    }
    if copy.covered_by().is_some() {
        // The rest can be checked only when the copy on top has gone.
        return attempt.commit();
    }
    container.require_way_to(attempt, path)?;
    let point = container.mount_point(path)?;

    let others = container.tables_reached_from(copy.parent())?;
    let removal =
        Predictor::new(others.iter().chain([&container.table])).unmount(&container.table, path)?;
    let mut removed = removal.mount_points().iter().chain(removal.uncertain());
    if let Some(other) = removed.find(|it| !copies.contains(&it.mount().id())) {
        let other = printable(other.path());
        return refuse(format!("the unmount would propagate to {other}; restart {name}"));
    }
    // A lazy unmount would leave the volume in use, with nothing to show by whom.
    point.unmount(attempt, copy.id(), UnmountFlags::empty())
}
