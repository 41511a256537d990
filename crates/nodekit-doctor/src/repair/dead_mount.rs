//! Puts a volume that works in place of a container's dead mount of it.

use std::os::fd::{AsFd, OwnedFd};

use mountns::shared::{is_member_or_slave, without_deleted_suffix};
use mountns::{Bind, FlagChange, Flags, Health, Mount, MountTable, Propagation};
use nodekit_types::text::printable;
use rustix::fs::ResolveFlags;
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, UnmountFlags, move_mount};

use super::attempt::{Attempt, Step, Stop, refuse};
use super::site::{Site, open_path};
use crate::faults::DeadMount;

/// Opens what the container had of the volume: all of it, or a `subPath`.
fn open_source(host: &Site, target: Mount, dead: Mount) -> Step<OwnedFd> {
    let volume = host.open_existing(target.mount_point())?;
    let root = without_deleted_suffix(dead.root());
    let Ok(part) = root.strip_prefix(target.root()) else {
        let (old, new) = (printable(root), printable(target.root()));
        return refuse(format!("it showed the directory {old}, and the volume now shows {new}"));
    };
    if part.as_os_str().is_empty() {
        return Ok(volume);
    }
    // A workload can put a symlink in its volume.
    match open_path(&volume, part, ResolveFlags::BENEATH | ResolveFlags::NO_XDEV) {
        Err(Errno::NOENT | Errno::LOOP | Errno::XDEV | Errno::NOTDIR) => {
            refuse(format!("the volume's {} is missing, or is a symlink", printable(part)))
        }
        opened => opened.map_err(|errno| Stop::cannot("open the volume's", part, errno)),
    }
}

/// Returns the other mounts that receive directly from `sender`.
fn receivers<'t>(sender: Mount<'t>, tables: &[&'t MountTable]) -> Vec<Mount<'t>> {
    let Some(group) = sender.propagation().peer_group() else { return Vec::new() };
    let mounts = tables.iter().flat_map(|table| table.on_device(sender.device()));
    mounts
        .filter(|it| it.id() != sender.id() && is_member_or_slave(it.propagation(), group))
        .collect()
}

/// Refuses if the new mount, or the unmount of the dead one, would be repeated elsewhere.
fn require_no_propagation(container: &Site, dead: Mount, target: Mount) -> Step {
    let others = container.tables_reached_from(dead.parent().into_iter().chain([dead]))?;
    let tables: Vec<_> = others.iter().chain([&container.table]).collect();
    let mut reached = dead.parent().map(|parent| receivers(parent, &tables)).unwrap_or_default();
    if dead.propagation().is_shared() {
        // The dead mount is unmounted from on top of a peer of the target.
        let on_device = tables.iter().flat_map(|table| table.on_device(target.device()));
        let children =
            on_device.flat_map(|mount| mount.children().map(move |child| (mount, child)));
        let on_root = |(parent, child): &(Mount, Mount)| {
            parent
                .path_in_filesystem(child.mount_point())
                .is_some_and(|it| it.starts_with(target.root()))
        };
        reached.extend(children.filter(on_root).map(|(_, child)| child));
    }
    match reached.first() {
        Some(other) => refuse(format!(
            "the change could propagate to {}; restart {}",
            printable(other.mount_point()),
            container.process.name
        )),
        None => Ok(()),
    }
}

pub(super) fn replace(attempt: &Attempt, container: &Site, host: &Site, fault: &DeadMount) -> Step {
    let dead = container.find(&fault.dead)?;
    let (path, name) = (dead.mount_point(), &container.process.name);
    let Some(target) = &fault.target else {
        return refuse(
            "no working mount on the node is known to be the same volume. Repair again once its \
             plugin has mounted it, or apply the fix that `nodekit doctor` gives",
        );
    };
    let target = host.find(target)?;
    if target.covered_by().is_some() {
        return Err(Stop::changed(target.mount_point()));
    }
    if let Some(other) = dead.children().chain(dead.covered_by()).next() {
        let other = printable(other.mount_point());
        return refuse(format!("the mount at {other} covers it or is inside it; restart {name}"));
    }
    if dead.is_id_mapped() {
        return refuse(format!(
            "it is ID-mapped, and the mapping cannot be copied; restart {name}"
        ));
    }
    // A mount that a user namespace inherits has its flags locked, and one attached later has not.
    if !target.flags().is_empty() && !container.has_user_namespace_of(host)? {
        let flags = target.flags();
        return refuse(format!("in its user namespace, {name} could clear {flags}; restart it"));
    }
    container.require_way_to(attempt, path)?;
    host.require_way_to(attempt, target.mount_point())?;
    match container.probe(attempt, path)? {
        Health::Broken { .. } => {}
        Health::Hung => return refuse("its server does not answer, but may yet take its writes"),
        _ => return Err(Stop::Outdated(format!("{} is no longer dead", printable(path)))),
    }
    let health = host.probe(attempt, target.mount_point())?;
    if health != Health::Healthy {
        return refuse(format!("the volume at {} is {health}", printable(target.mount_point())));
    }
    require_no_propagation(container, dead, target)?;

    let (state, source) = (dead.propagation(), open_source(host, target, dead)?);
    let propagation = match (state.is_shared(), state.is_slave()) {
        (_, true) => Propagation::Slave,
        (true, false) => Propagation::Shared,
        (false, false) => Propagation::Private,
    };
    // The new mount inherits the target's flags too, so it is never the more permissive one.
    let flags = FlagChange::new().set(dead.flags()).atime(dead.atime());
    let bind =
        Bind::from_fd(source).flags(flags).read_only(dead.flags().contains(Flags::READ_ONLY));
    let (point, old) = (container.mount_point(path)?, container.open_existing(path)?);
    let new = host.namespace.run(|| bind.propagation(propagation).detach())??;

    // With the new mount beneath the dead one, the directory under both is never uncovered, and
    // so the workload cannot write to it.
    let is_beneath = container.namespace.run(|| {
        if point.top()? != dead.id() {
            return Err(Stop::changed(path));
        }
        attempt.commit()?;
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH
            | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH
            | MoveMountFlags::MOVE_MOUNT_BENEATH;
        match move_mount(new.as_fd(), c"", &old, c"", flags) {
            Ok(()) => Ok(true),
            // Before Linux 6.5, and if the dead mount is locked, it stays under the new one.
            Err(Errno::INVAL) if !state.is_shared() => Ok(new.attach_to_fd(&old).map(|_| false)?),
            Err(errno) => Err(Stop::cannot("attach the volume beneath", path, errno)),
        }
    })??;
    if !is_beneath {
        return Ok(());
    }
    let unmounted = point.unmount(attempt, dead.id(), UnmountFlags::DETACH);
    unmounted.map_err(|stop| stop.after("the volume is attached beneath the dead mount"))
}
