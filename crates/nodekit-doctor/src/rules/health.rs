//! Volumes that are broken, hung, or no longer writable.

use std::collections::HashMap;
use std::ffi::OsStr;

use csipath::shared::mount_again;
use mountns::{Flags, Mount};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Report, Severity};

use super::messages;
use crate::facts::{Condition, Probes};
use crate::node::{Namespace, Node, Volume, source_of};

/// The results of the probes, by mount point.
pub(super) struct Conditions<'p>(HashMap<(u32, &'p OsStr), &'p Condition>);

impl<'p> Conditions<'p> {
    pub(super) fn new(probes: &'p Probes) -> Self {
        // If a mount has two results, the first is its loop device's, which explains the second.
        let results = probes.unhealthy.iter().rev();
        Self(results.map(|it| ((it.namespace, it.path.as_os_str()), &it.condition)).collect())
    }

    /// Returns `None` for a mount that is healthy, or that there was no reason to probe.
    pub(super) fn of(&self, namespace: &Namespace, mount: Mount<'_>) -> Option<&'p Condition> {
        let results: &HashMap<(u32, &OsStr), &'p Condition> = &self.0;
        results.get(&(namespace.pid, mount.mount_point().as_os_str())).copied()
    }
}

/// Returns whether a writable mount's filesystem has become read-only, as it does after errors.
fn has_become_read_only(mount: Mount<'_>) -> bool {
    let is_stopped =
        |options: mountns::Options| options.contains("ro") || options.contains("emergency_ro");
    !mount.flags().contains(Flags::READ_ONLY) && is_stopped(mount.fs_options())
}

/// Names the containers that use the volumes, in a sentence that starts with a full stop.
fn users<'t>(node: &Node<'t>, volumes: &[&Volume<'t>]) -> String {
    let users = node.users_of(volumes.iter().map(|volume| source_of(volume.mount)));
    let mut users: Vec<_> = users.into_values().flatten().collect();
    users.sort_by_key(|(namespace, mount)| (namespace.pid, &namespace.name, mount.id()));
    let name = |(namespace, mount): &(&Namespace, Mount<'_>)| {
        format!("{} at {}", node.container_label(namespace).text, printable(mount.mount_point()))
    };
    match users.is_empty() {
        true => String::new(),
        false => format!(". It is used by {}", messages::list(users.iter().map(name))),
    }
}

pub(super) fn check<'t>(node: &Node<'t>, conditions: &Conditions<'_>) -> Report {
    let (mut broken, mut hung, mut read_only, mut unknown) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut stopped = HashMap::new();
    for volume in node.volumes() {
        let key = (volume.mount.device(), volume.mount.flags().contains(Flags::READ_ONLY));
        match conditions.of(node.view_with(volume).namespace, volume.mount) {
            Some(Condition::Broken(fault)) => broken.push((volume, fault)),
            Some(Condition::Hung) => hung.push(volume),
            Some(Condition::Unknown(reason)) => unknown.push((volume, reason)),
            None if *stopped.entry(key).or_insert_with(|| has_become_read_only(volume.mount)) => {
                read_only.push(volume)
            }
            None => {}
        }
    }
    // Only a target names its workload, so those come first.
    let order =
        |volume: &Volume<'t>| (volume.parsed.workload().is_none(), volume.mount.mount_point());
    broken.sort_by_key(|(volume, _)| order(volume));
    hung.sort_by_key(|volume| order(volume));
    read_only.sort_by_key(|volume| order(volume));
    let name = |volume: &Volume<'_>| messages::name_volume(node, &messages::path_of(volume));
    let names = |volumes: &[&Volume<'_>]| messages::list(volumes.iter().map(|it| name(it)));

    let mut report = Report::new();
    let mut push = |code, message: String, fix: String, volumes: &[&Volume<'t>]| {
        let finding = Finding::new(Severity::Error, code, message + &users(node, volumes));
        report.push(messages::with_mounted(node, finding.with_fix(fix), volumes));
    };
    if let Some((first, _)) = broken.first() {
        let reasons = broken
            .iter()
            .map(|(it, fault)| format!("{} is broken: {}", name(it), printable(*fault)));
        let volumes: Vec<_> = broken.iter().map(|(volume, _)| *volume).collect();
        let fix = format!(
            "restore the storage, and {}. If the plugin cannot remove a broken mount, do it for it:{}",
            mount_again(first.parsed.orchestrator()),
            messages::unmount_all(node, &volumes)
        );
        push("volume-broken", messages::list(reasons), fix, &volumes);
    }
    if !hung.is_empty() {
        let message = format!("the server or device does not answer for {}", names(&hung));
        let fix = format!(
            "bring the server or device back. If it is gone for good, stop the workload and remove \
             the mount:{}",
            messages::unmount_all(node, &hung)
        );
        push("volume-hung", message, fix, &hung);
    }
    if let Some(first) = read_only.first() {
        let message = format!(
            "the filesystem of {} is read-only although its mount is writable, which happens after errors",
            names(&read_only)
        );
        let fix = format!("read the kernel log, and {}", mount_again(first.parsed.orchestrator()));
        push("filesystem-read-only", message, fix, &read_only);
    }
    if let Some((volume, reason)) = unknown.first() {
        let (count, path) = (unknown.len(), printable(volume.mount.mount_point()));
        report.push_unchecked(match count {
            1 => format!("the health of {path}: {reason}"),
            _ => format!("the health of {count} volumes, such as {path}: {reason}"),
        });
    }
    report
}
