//! The phrases that the findings share.

use std::path::Path;

use csipath::{Orchestrator, ParsedPath};
use nodekit_types::Finding;
use nodekit_types::text::{printable, shell_word};

use crate::node::{Label, Node, View, Volume};

/// The most items that a message names, or that a fix has commands for. The finding lists all paths.
const MAX_SHOWN: usize = 5;

/// A path where an orchestrator looks, and what the path says about its volume.
pub(super) type VolumePath<'a> = (&'a Path, &'a ParsedPath);

pub(super) fn path_of<'t>(volume: &Volume<'t>) -> VolumePath<'t> {
    (volume.mount.mount_point(), volume.parsed)
}

pub(super) fn name_volume(node: &Node<'_>, (path, parsed): &VolumePath<'_>) -> String {
    format!("{} ({})", node.volume_label(parsed).text, printable(path))
}

/// Returns the name of the program that asks plugins to mount.
pub(super) fn daemon(orchestrator: Orchestrator) -> &'static str {
    match orchestrator {
        Orchestrator::Nomad => "Nomad",
        Orchestrator::Swarm => "Docker",
        _ => "kubelet",
    }
}

/// How to make a container start again with new mounts.
pub(super) fn restart(container: &Label) -> &'static str {
    match container.orchestrator {
        Some(Orchestrator::Kubelet) => "delete the pod so that it starts again",
        Some(Orchestrator::Nomad) => "restart the task with `nomad alloc restart`",
        Some(Orchestrator::Swarm) => "restart the service with `docker service update --force`",
        _ => "restart the container",
    }
}

/// Joins the first few items, and counts the rest.
pub(super) fn list(items: impl ExactSizeIterator<Item = String>) -> String {
    let count = items.len();
    let mut shown: Vec<_> = items.take(MAX_SHOWN).collect();
    if count > MAX_SHOWN {
        shown.push(format!("and {} more", count - MAX_SHOWN));
    }
    shown.join("; ")
}

pub(super) fn list_volumes(node: &Node<'_>, volumes: &[VolumePath<'_>]) -> String {
    list(volumes.iter().map(|volume| name_volume(node, volume)))
}

/// Returns the command that unmounts a path of a view. `flags` is empty, or starts with a space.
pub(super) fn unmount(view: &View<'_>, flags: &str, path: &Path) -> String {
    format!("nodekit unmount{flags} {}{}", shell_word(path), view.arguments())
}

/// Returns a shell script of the first few commands. It starts with a newline.
pub(super) fn commands(commands: impl ExactSizeIterator<Item = String>) -> String {
    let count = commands.len();
    let mut script: String = commands.take(MAX_SHOWN).map(|line| format!("\n{line}")).collect();
    if count > MAX_SHOWN {
        script += &format!("\n# and {} more: see --json", count - MAX_SHOWN);
    }
    script
}

pub(super) fn unmount_all(node: &Node<'_>, volumes: &[&Volume<'_>]) -> String {
    commands(volumes.iter().map(|it| unmount(node.view_with(it), "", it.mount.mount_point())))
}

/// Adds the paths of the volumes. Also adds their plugin, volume and workload, where they all agree.
pub(super) fn with_volumes(
    node: &Node<'_>,
    mut finding: Finding,
    volumes: &[VolumePath<'_>],
) -> Finding {
    type Field = fn(&ParsedPath) -> Option<&str>;
    let fields: [(_, Field); 3] = [
        ("plugin", ParsedPath::plugin),
        ("volume", ParsedPath::volume),
        ("workload", ParsedPath::workload),
    ];
    for (key, field) in fields {
        let mut values = volumes.iter().filter_map(|(_, parsed)| Some((field(parsed)?, parsed)));
        if let Some((first, parsed)) =
            values.next().filter(|(first, _)| values.all(|(it, _)| it == *first))
        {
            finding = finding.with_detail(key, first);
            if key == "workload" {
                finding = node.volume_label(parsed).add_to(finding);
            }
        }
    }
    volumes.iter().map(|(path, _)| path).fold(finding, Finding::with_path)
}

/// Adds the paths and details of volumes that are mounted.
pub(super) fn with_mounted(node: &Node<'_>, finding: Finding, volumes: &[&Volume<'_>]) -> Finding {
    with_volumes(node, finding, &Vec::from_iter(volumes.iter().map(|volume| path_of(volume))))
}
