//! Volumes that another container keeps mounted.
//!
//! A recursive bind mount copies the volumes that are mounted when a container starts. Without
//! propagation the copies outlive the orchestrator's unmount, and keep their devices in use.

use std::collections::HashSet;
use std::path::PathBuf;

use csipath::{AccessType, Orchestrator, ParsedPath, Role};
use mountns::Mount;
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use super::messages;
use super::outcome::Outcome;
use crate::faults::Pin;
use crate::node::{Label, Namespace, Node, Plugin, View, attached_to, has_csi_name};

struct Copy<'a, 't> {
    mount: Mount<'t>,
    view: &'a View<'t>,
    path: PathBuf,
    parsed: ParsedPath,
    is_still_mounted: bool,
}

fn copies<'a, 't>(node: &'a Node<'t>, container: &'t Namespace) -> Vec<Copy<'a, 't>> {
    let receives = |mount: Mount<'_>| {
        let group = mount.propagation().peer_group();
        let is_peer =
            |view: &View<'_>| group.is_some_and(|it| view.table.in_group(it).next().is_some());
        mount.propagation().is_slave() || node.views.iter().any(is_peer)
    };
    let find = |mount: Mount<'t>| {
        let parent = mount
            .parent()
            .filter(|it| has_csi_name(mount.mount_point()) || has_csi_name(it.root()))?;
        let (device, directory) = attached_to(mount).filter(|_| !receives(parent))?;
        let found = node.views.iter().filter_map(|view| {
            let (path, parsed) = view.parse_beneath(device, &directory)?;
            let is_still_mounted =
                view.table.mounted_at(&path).is_some_and(|it| it.device() == mount.device());
            Some(Copy { mount, view, path, parsed, is_still_mounted })
        });
        // A bind mount of a device node does not hold the device open.
        let found = found.filter(|it| it.parsed.access_type() != Some(AccessType::Block));
        found.min_by_key(|copy| !copy.is_still_mounted)
    };
    let mut copies: Vec<_> = container.table.iter().filter_map(find).collect();
    // A workload's containers have ended by the time that its own volumes are unmounted.
    if !copies.is_empty()
        && let Some(own) = node.workload_of(container)
    {
        copies.retain(|copy| copy.parsed.workload() != Some(own));
    }
    // kubelet has such mounts for volumes of every kind.
    let is_sub_path = |copy: &Copy<'_, '_>| copy.parsed.role() == Role::SubPath;
    let volumes = copies
        .iter()
        .filter(|it| !is_sub_path(it))
        .filter_map(|it| Some((it.parsed.workload()?.to_owned(), it.parsed.volume()?.to_owned())));
    let volumes: HashSet<_> = volumes.collect();
    copies.retain(|it| {
        let key =
            it.parsed.workload().zip(it.parsed.volume()).map(|(a, b)| (a.to_owned(), b.to_owned()));
        !is_sub_path(it) || key.is_some_and(|key| volumes.contains(&key))
    });
    copies
}

/// Returns the bind mount that the container was given, of which the copy is a part.
fn outermost(copy: Mount<'_>) -> Mount<'_> {
    let above = std::iter::successors(copy.parent(), |mount| mount.parent());
    let below_root = above.take_while(|mount| mount.parent().is_some()).last();
    below_root.or(copy.parent()).unwrap_or(copy)
}

fn fix(label: &Label, bind: Mount<'_>) -> String {
    let at = printable(bind.mount_point());
    let change = match label.orchestrator {
        Some(Orchestrator::Kubelet) => format!(
            "in its pod spec, set `mountPropagation: HostToContainer` on the volumeMount with \
             `mountPath: {at}`"
        ),
        Some(Orchestrator::Nomad) => format!(
            "in its job, give the mount at {at} `propagation_mode = \"host-to-task\"`, or \
             `propagation = \"rslave\"` in the docker driver's `bind_options`"
        ),
        _ => format!("start it with `bind-propagation=rslave` on its mount at {at}"),
    };
    format!("{change}. Until it restarts, `nodekit repair` releases the volumes")
}

pub(super) fn check<'t>(node: &Node<'t>, plugins: &[Plugin<'t>], outcome: &mut Outcome) {
    // A plugin's mounts that do not propagate have a finding of their own.
    let plugins = plugins.iter().filter(|plugin| plugin.is_certain());
    let plugins: HashSet<_> = plugins.map(|plugin| std::ptr::from_ref(plugin.namespace)).collect();
    let mut findings = Vec::new();
    for container in node.containers.iter().map(|container| container.namespace) {
        if plugins.contains(&std::ptr::from_ref(container))
            || node.survey.own_namespace == Some(container.pid)
        {
            continue;
        }
        let mut copies = copies(node, container);
        copies.sort_by_key(|copy| (copy.is_still_mounted, copy.parsed.role() != Role::Target));
        let Some(first) = copies.first() else { continue };
        let (label, bind) = (node.container_label(container), outermost(first.mount));
        let volumes: Vec<_> = copies.iter().map(|copy| (&*copy.path, &copy.parsed)).collect();
        let daemon = messages::daemon(first.parsed.orchestrator());
        let (severity, effect) = match first.is_still_mounted {
            true => (
                Severity::Warning,
                format!("When {daemon} unmounts a volume, the copy will keep it in use"),
            ),
            false => (
                Severity::Error,
                "A volume that has been unmounted is still in use, and cannot be detached"
                    .to_owned(),
            ),
        };
        let message = format!(
            "{} holds a copy of {}, since its mount at {} receives no unmounts. {effect}",
            label.text,
            messages::list_volumes(node, &volumes),
            printable(bind.mount_point())
        );
        let finding = Finding::new(severity, "volume-pinned", message).with_fix(fix(&label, bind));
        findings.push(label.add_to(messages::with_volumes(node, finding, &volumes)));
        let process = node.process(container);
        outcome.faults.pins.extend(copies.into_iter().map(|copy| Pin {
            container: process.clone(),
            copy: copy.mount.into(),
            is_still_mounted: copy.is_still_mounted,
            orchestrator: node.process(copy.view.namespace),
            volume: node.volume_label(&copy.parsed).text,
        }));
    }
    outcome.report.extend(findings);
}
