//! Mounts and loop devices that have outlived their workloads.

use std::collections::HashSet;

use csipath::{AccessType, Orchestrator, Role};
use nodekit_types::text::{printable, shell_word};
use nodekit_types::{Finding, Severity};

use super::messages;
use crate::facts::{IdleLoop, Probes, WorkloadDirectory};
use crate::node::{Node, Volume, source_of};

/// Returns the volumes of the workloads that have no container, each with its workload's directory.
fn without_container<'a, 't>(
    node: &'a Node<'t>,
    probes: &Probes,
) -> Vec<(&'a Volume<'t>, WorkloadDirectory)> {
    if probes.workloads.is_empty() {
        return Vec::new();
    }
    let running: HashSet<_> =
        node.containers.iter().filter_map(|it| node.workload_of(it.namespace)).collect();
    let state = |volume: &'a Volume<'t>| {
        let workload = volume.parsed.workload().filter(|id| !running.contains(id))?;
        Some((volume, *probes.workloads.get(workload)?))
    };
    node.volumes_and_device_maps().iter().filter_map(state).collect()
}

/// Returns the staging mounts of kubelet's block volumes whose targets are all among `gone`.
fn staged_only_for<'a, 't>(node: &'a Node<'t>, gone: &[&Volume<'t>]) -> Vec<&'a Volume<'t>> {
    let name = |volume: &Volume<'t>, role| {
        let kind =
            (volume.parsed.orchestrator(), volume.parsed.role(), volume.parsed.access_type());
        let is_wanted = kind == (Orchestrator::Kubelet, role, Some(AccessType::Block));
        Some((volume.root, volume.parsed.volume().filter(|_| is_wanted)?))
    };
    let paths: HashSet<_> = gone.iter().map(|it| it.mount.mount_point()).collect();
    let mut unused: HashSet<_> = gone.iter().filter_map(|it| name(it, Role::Target)).collect();
    let live = node.volumes().filter(|it| !paths.contains(it.mount.mount_point()));
    for volume in live.filter_map(|it| name(it, Role::Target)) {
        unused.remove(&volume);
    }
    let is_unused =
        |it: &&Volume<'t>| name(it, Role::Staging).is_some_and(|it| unused.contains(&it));
    node.volumes().filter(is_unused).collect()
}

pub(super) fn of_workloads(node: &Node<'_>, probes: &Probes) -> Vec<Finding> {
    let (mut gone, mut waiting) = (Vec::new(), Vec::new());
    for (volume, state) in without_container(node, probes) {
        if state == WorkloadDirectory::NeverStarted { &mut waiting } else { &mut gone }
            .push(volume);
    }
    gone.extend(staged_only_for(node, &gone));
    // Swarm's paths do not name a task.
    let is_swarms = |it: &&Volume<'_>| {
        (it.parsed.orchestrator(), it.parsed.role()) == (Orchestrator::Swarm, Role::Target)
            && it.parsed.remainder().is_none()
            && node.roots[it.root].is_running
    };
    let published: Vec<_> = node.volumes().filter(is_swarms).collect();
    if !published.is_empty() {
        let users = node.users_of(published.iter().map(|volume| source_of(volume.mount)));
        waiting.extend(published.into_iter().filter(|it| users[&source_of(it.mount)].is_empty()));
    }
    let kinds = [
        (
            gone,
            Severity::Warning,
            "is still mounted, although its workload is gone",
            "detach any loop device on it, and remove the mount",
        ),
        (
            waiting,
            Severity::Info,
            "is mounted, and no container uses it yet",
            "if the workload is not starting, remove the mount",
        ),
    ];
    let describe = |(volumes, severity, problem, fix): (Vec<&Volume<'_>>, _, &str, &str)| {
        let paths: Vec<_> = volumes.iter().map(|volume| messages::path_of(volume)).collect();
        let message = format!("{} {problem}", messages::list_volumes(node, &paths));
        let fix = format!("{fix}:{}", messages::unmount_all(node, &volumes));
        messages::with_volumes(
            node,
            Finding::new(severity, "volume-orphaned", message).with_fix(fix),
            &paths,
        )
    };
    kinds.into_iter().filter(|(volumes, ..)| !volumes.is_empty()).map(describe).collect()
}

pub(super) fn loops(node: &Node<'_>, probes: &Probes) -> Option<Finding> {
    probes.idle_loops.first()?;
    // kubelet's own loop device is idle by design, for as long as its pod exists.
    let gone = without_container(node, probes)
        .into_iter()
        .filter(|(_, it)| *it != WorkloadDirectory::NeverStarted);
    let gone: HashSet<_> = gone.map(|(volume, _)| volume.mount.mount_point()).collect();
    let maps = node.volumes_and_device_maps().iter().map(|volume| volume.mount.mount_point());
    let in_use: HashSet<_> = maps.filter(|path| !gone.contains(path)).collect();
    let is_orphan = |it: &&IdleLoop| it.plugin.is_some() || !in_use.contains(&*it.file);
    let orphans: Vec<_> = probes.idle_loops.iter().filter(is_orphan).collect();
    orphans.first()?;

    let node_of = |device: &IdleLoop| format!("/dev/{}", device.name);
    let name = |device: &&IdleLoop| {
        let plugin = node.containers.iter().find(|it| Some(it.namespace.pid) == device.plugin);
        let owner = match (plugin, csipath::parse(&*device.file).first()) {
            (Some(plugin), _) => node.container_label(plugin.namespace).text,
            (None, Some(parsed)) => node.volume_label(parsed).text,
            (None, None) => "kubelet".to_owned(),
        };
        format!("{} (on {} of {owner})", printable(&node_of(device)), printable(&*device.file))
    };
    let message = format!(
        "no mount and no workload uses the loop device {}",
        messages::list(orphans.iter().map(name))
    );
    let commands =
        orphans.iter().map(|device| format!("losetup --detach {}", shell_word(&node_of(device))));
    let fix = format!(
        "unless the driver keeps its devices attached, or a workload is starting, detach it:{}",
        messages::commands(commands)
    );
    let finding = Finding::new(Severity::Warning, "loop-orphaned", message).with_fix(fix);
    Some(orphans.into_iter().map(node_of).fold(finding, Finding::with_path))
}
