//! Unmounts a container's copy of a volume.

use std::collections::HashSet;

use mountns::{Mount, MountId, Predictor};
use nodekit_types::text::{printable, shell_word};
use rustix::mount::UnmountFlags;

use super::attempt::{Attempt, Step, refuse};
use super::site::Site;
use crate::faults::Pin;

/// `copies` are all those that the plan releases, each after the ones on top of it and inside it.
pub(super) fn release(
    attempt: &Attempt,
    container: &Site,
    fault: &Pin,
    copies: &HashSet<MountId>,
) -> Step {
    let (copy, name) = (container.find(&fault.copy)?, &container.process.name);
    let path = copy.mount_point();
    // A plugin that was not recognized, or a nested kubelet, has the only mount of its volumes.
    if !fault.is_still_mounted && container.has_sys_admin("CapBnd")? {
        return refuse(format!(
            "the node does not have this mount, and the container is privileged, so it may have \
             made the mount itself. If it has no use for the files there, run `nodekit unmount {} \
             --into {}`",
            shell_word(path),
            container.process.pid
        ));
    }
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
