//! Workloads that write to the node's own disk, where they should have a volume.

use csipath::shared::mount_again;
use csipath::{AccessType, ParsedPath, Role};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use super::messages;
use crate::facts::{Contents, Probes};
use crate::node::{Node, Volume, has_csi_name, is_copy, source_of};

/// Reports the containers that were given a target directory with no volume on it.
pub(super) fn workloads(node: &Node<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for namespace in node.containers.iter().map(|container| container.namespace) {
        for mount in namespace.table.iter().filter(|mount| has_csi_name(mount.root())) {
            let beneath = node
                .views
                .iter()
                .find_map(|it| Some((it, it.parse_beneath(mount.device(), mount.root())?)));
            let Some((view, (_, parsed))) = beneath else { continue };
            if parsed.role() != Role::Target || mount.covered_by().is_some() || is_copy(mount) {
                continue;
            }
            let (label, target) = (node.container_label(namespace), parsed.path());
            let mut message = format!(
                "{} has the node's own disk at {}, and not volume {}. What it writes there is lost",
                label.text,
                printable(mount.mount_point()),
                printable(parsed.volume().unwrap_or_default())
            );
            let save =
                format!("copy out what it has written to {}", printable(mount.mount_point()));
            let fix = if view
                .table
                .mounted_at(target)
                .is_some_and(|it| source_of(it) != source_of(mount))
            {
                message += ". The volume was mounted only after the container had started";
                format!("{save}, and {}", messages::restart(&label))
            } else {
                message += &format!(". No volume is mounted on {}", printable(target));
                format!(
                    "{save}, and fix any fault of the plugin. Then {}",
                    mount_again(parsed.orchestrator())
                )
            };
            let finding =
                Finding::new(Severity::Error, "workload-on-node-disk", message).with_fix(fix);
            findings.push(label.add_to(messages::with_volumes(
                node,
                finding,
                &[(target, &parsed)],
            )));
        }
    }
    findings
}

/// Reports the targets that are bind mounts of a staging directory with no volume on it.
pub(super) fn empty_staging(node: &Node<'_>) -> Vec<Finding> {
    let is_staging = |it: &ParsedPath| {
        it.role() == Role::Staging
            && it.remainder().is_none()
            && it.access_type() != Some(AccessType::Block)
    };
    let targets = node
        .volumes()
        .filter(|it| it.parsed.role() == Role::Target && has_csi_name(it.mount.root()));
    let found = targets.filter_map(|target| {
        let (_, staging) =
            node.view_with(target).parse_beneath(target.mount.device(), target.mount.root())?;
        is_staging(&staging).then_some((target, staging))
    });
    let describe = |(target, staging): (&Volume<'_>, ParsedPath)| {
        let message = format!(
            "{} is a bind mount of the staging directory {}, on which nothing was mounted. What the \
             workload writes goes to the node's own disk, and is lost",
            messages::name_volume(node, &messages::path_of(target)),
            printable(staging.path())
        );
        let fix = format!(
            "move the files out of the target, and unmount it with this command, since the plugin \
             may not. Then {}:{}",
            mount_again(staging.orchestrator()),
            messages::unmount_all(node, &[target])
        );
        let finding =
            Finding::new(Severity::Error, "target-is-empty-staging", message).with_fix(fix);
        messages::with_mounted(node, finding, &[target])
    };
    found.map(describe).collect()
}

/// Reports the files in target paths on which nothing is mounted.
pub(super) fn files_in_targets(node: &Node<'_>, probes: &Probes) -> Option<Finding> {
    let with_files = probes.directories.iter().filter(|it| it.contents == Contents::Files);
    let parsed = with_files.filter_map(|it| csipath::parse(&*it.path).into_iter().next());
    let parsed: Vec<_> = parsed.filter(|parsed| parsed.role() == Role::Target).collect();
    let targets: Vec<_> = parsed.iter().map(|parsed| (parsed.path(), parsed)).collect();
    let fix = format!(
        "stop the workload and move the files out. Fix any fault of the plugin, and {}. Then copy \
         the files into the volume",
        mount_again(parsed.first()?.orchestrator())
    );
    let message = format!(
        "nothing is mounted for {}, but the directory contains files. A workload wrote them to the \
         node's disk, so they are not in the volume",
        messages::list_volumes(node, &targets)
    );
    let finding = Finding::new(Severity::Error, "target-not-empty", message).with_fix(fix);
    Some(messages::with_volumes(node, finding, &targets))
}
