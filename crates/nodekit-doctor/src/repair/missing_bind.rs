//! Gives a running plugin a shared bind mount of one of the orchestrator's directories.

use std::fs::DirBuilder;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use mountns::{Bind, Flags, Mount, Predictor, Target};
use nodekit_types::text::{printable, shell_word};
use rustix::mount::UnmountFlags;

use super::attempt::{Attempt, Step, Stop, refuse};
use super::covered::{self, is_same_directory};
use super::site::Site;
use crate::faults::MissingBind;

/// A shared bind lets its holder mount on the host, so only one that may do so already gets it.
fn require_privileged(plugin: &Site, host: &Site) -> Step {
    if !plugin.has_sys_admin("CapEff")? || !plugin.has_user_namespace_of(host)? {
        return refuse("the container is not privileged, so it is not given the host's directory");
    }
    Ok(())
}

fn require_shared(source: Mount) -> Step {
    if source.propagation().is_shared() {
        return Ok(());
    }
    refuse(format!(
        "the directory is on a mount that is not shared, so no bind of it can be. Run `mount \
         --make-shared {}` in the orchestrator's mount namespace, and repair again",
        shell_word(source.mount_point())
    ))
}

/// Opens the source. kubelet creates its staging directory only for the first volume.
fn open_or_create(host: &Site, source: &Path) -> Step<OwnedFd> {
    if let Some(directory) = host.open(source)? {
        return Ok(directory);
    }
    let created =
        host.namespace.run(|| DirBuilder::new().recursive(true).mode(0o750).create(source))?;
    created.map_err(|error| Stop::cannot("create", source, error))?;
    host.open_existing(source)
}

pub(super) fn give(attempt: &Attempt, plugin: &Site, host: &Site, fault: &MissingBind) -> Step {
    let (source, destination) = (fault.source.as_path(), fault.destination.as_path());
    let (from, holder) = (host.holding(source)?, plugin.holding(destination)?);
    let (at, is_read_only) = (printable(destination), holder.flags().contains(Flags::READ_ONLY));
    let is_same = is_same_directory((holder, destination), (from, source));
    if is_same && is_read_only {
        return refuse(format!("{at} was made read-only; change that in the plugin's manifest"));
    }
    require_shared(from)?;
    if is_same && holder.propagation().peer_group() == from.propagation().peer_group() {
        return Err(Stop::Outdated(format!("{at} is shared with the host now")));
    }
    require_privileged(plugin, host)?;
    if destination.parent().is_none() {
        return refuse("it would cover the plugin's root directory");
    }
    host.require_way_to(attempt, &source.join("any"))?;
    plugin.require_way_to(attempt, &destination.join("any"))?;
    let mount_point = plugin.open(destination)?;
    if mount_point.is_none() && is_read_only {
        return refuse(format!("{at} does not exist, and would be on a read-only mount"));
    }
    host.open(source)?;

    let others = plugin.other_tables()?;
    let predictor = Predictor::new(others.iter().chain([&plugin.table]));
    let copies = predictor.mount(&plugin.table, destination)?;
    let mut copies = copies.mount_points().iter().chain(copies.uncertain());
    if let Some(copy) = copies.find(|copy| copy.mount().id() != holder.id()) {
        return refuse(format!(
            "{at} is on a shared mount, so the bind and every volume would also appear at {}; \
             change the plugin's manifest",
            printable(copy.path())
        ));
    }
    let covered = covered::mounts(plugin, host, fault, &others, &predictor)?;
    if mount_point.is_some() && !is_same {
        covered::require_no_files(plugin, destination)?;
    }
    attempt.commit()?;

    // The volumes reach the host before the bind covers them. If this stops halfway, the plugin is
    // still at fault, and the next repair takes up the rest.
    let directory = Arc::new(open_or_create(host, source)?);
    let mut old_mounts = Vec::new();
    for it in &covered {
        old_mounts.push((plugin.mount_point(it.mount.mount_point())?, it.mount.id()));
    }
    let mut moved = 0;
    let mut attach = || -> Step {
        for it in covered.iter().filter(|it| it.is_volume) {
            let bind = Bind::from_fd(plugin.open_existing(it.mount.mount_point())?).recursive(true);
            let volume = plugin.namespace.run(|| bind.detach())??.create_parents(true);
            let target = Target::beneath_fd(directory.clone(), &it.below);
            attempt.commit()?;
            host.namespace.run(|| volume.attach(target))??;
            moved += 1;
        }
        let bind = Bind::from_fd(host.open_existing(source)?).recursive(true).peer(true);
        let tree = host.namespace.run(|| bind.detach())??;
        attempt.commit()?;
        plugin.namespace.run(|| match &mount_point {
            Some(directory) => tree.attach_to_fd(directory),
            None => tree.create_parents(true).attach(Target::beneath("/", destination)),
        })??;
        Ok(())
    };
    attach().map_err(|stop| match moved {
        0 => stop,
        _ => stop.after(format_args!("the host has {moved} of the plugin's volumes")),
    })?;
    for (old, id) in old_mounts {
        let unmounted = old.unmount(attempt, id, UnmountFlags::DETACH);
        unmounted.map_err(|stop| stop.after("the plugin has the bind"))?;
    }
    Ok(())
}
