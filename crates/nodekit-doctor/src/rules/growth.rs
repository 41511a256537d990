//! Mounts that pile up: stacked on one path, multiplied by propagation, or near `fs.mount-max`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use super::messages;
use crate::faults::{MountRow, Stack};
use crate::node::{Node, View, attached_to, downwards, is_stacked};

/// The smallest stack that is reported on a path that is not a volume's. Systems stack two mounts on
/// purpose, as on `/dev/shm`, but a volume should never have two.
const MIN_STACK: usize = 4;
/// The smallest number of propagated copies that is reported: three doublings.
const MIN_COPIES: usize = 8;

pub(super) fn check(node: &Node<'_>, view: &View<'_>) -> impl Iterator<Item = Finding> {
    stacked(node, view).into_iter().chain(multiplying(view))
}

/// Returns the stacks on staging and target paths.
pub(super) fn stacks(node: &Node<'_>) -> Vec<Stack> {
    let tops = node.volumes().filter(|volume| is_stacked(volume.mount));
    tops.map(|top| {
        let mut mounts: Vec<_> = downwards(top.mount).map(MountRow::from).collect();
        mounts.reverse();
        Stack { orchestrator: node.process(node.view_with(top).namespace), mounts }
    })
    .collect()
}

fn stacked(node: &Node<'_>, host: &View<'_>) -> Option<Finding> {
    let mut heights: BTreeMap<&Path, usize> = BTreeMap::new();
    let upper = || host.table.iter().filter(|mount| is_stacked(*mount));
    let lower: HashSet<_> = upper().filter_map(|mount| Some(mount.parent()?.id())).collect();
    // Below a directory that is bound on itself, as Docker's is, a path has a hidden stack too.
    for top in upper().filter(|mount| !lower.contains(&mount.id())) {
        let height = heights.entry(top.mount_point()).or_default();
        *height = downwards(top).count().max(*height);
    }
    let volumes = host.volumes().map(|(mount, parsed)| (mount.mount_point(), parsed));
    let volumes: BTreeMap<_, _> = volumes.filter(|(path, _)| heights.contains_key(path)).collect();
    heights.retain(|path, height| *height >= MIN_STACK || volumes.contains_key(path));
    let (highest, height) = heights.iter().max_by_key(|(_, height)| **height)?;
    let mut message = format!("{height} mounts are stacked on {}", printable(highest));
    if let Some(parsed) = volumes.get(highest) {
        message += &format!(" ({})", node.volume_label(parsed).text);
    }
    if heights.len() > 1 {
        message += &format!(", and {} other paths have stacked mounts", heights.len() - 1);
    }
    message += ". Something mounts there without checking for an existing mount, and a single \
                unmount removes only the top one";
    let unmount = messages::commands(heights.keys().map(|path| messages::unmount(host, "", path)));
    let fix = format!(
        "`nodekit repair` removes the duplicates on a volume's path while it is in use. Otherwise \
         stop the workload, remove all these mounts, and start it again:{unmount}"
    );
    let finding = Finding::new(Severity::Warning, "mounts-stacked", message).with_fix(fix);
    let finding = messages::with_volumes(node, finding, &Vec::from_iter(volumes.clone()));
    let other_paths = heights.keys().filter(|path| !volumes.contains_key(*path));
    Some(other_paths.fold(finding, Finding::with_path))
}

/// Many mounts of one source that are attached to one directory are propagated copies. They come
/// from bind mounts that are peers of their own parents.
fn multiplying(host: &View<'_>) -> Option<Finding> {
    let mut copies: HashMap<_, Vec<&Path>> = HashMap::new();
    for (source, mounts) in host.sources().filter(|mounts| mounts.len() >= MIN_COPIES).enumerate() {
        for mount in mounts.iter().filter(|mount| !is_stacked(**mount)) {
            copies.entry((source, attached_to(*mount))).or_default().push(mount.mount_point());
        }
    }
    copies.retain(|_, paths| paths.len() >= MIN_COPIES);
    let total: usize = copies.values().map(Vec::len).sum();
    let mut outermost: Vec<_> = copies.into_values().flat_map(|it| it.into_iter().min()).collect();
    outermost.sort();
    outermost.dedup_by(|inner, outer| inner.starts_with(outer));
    let message = format!(
        "propagation has made {total} copies of mounts, starting at {}. A shared bind mount lies \
         inside its own source or inside another shared bind mount, so the copies multiply each \
         time it is mounted again",
        printable(outermost.first()?)
    );
    let fix = format!(
        "make that bind mount rslave, or move it out of the other one. Then stop the processes \
         that use it and remove the copies:{}",
        messages::commands(outermost.iter().map(|path| messages::unmount(
            host,
            " --recursive",
            path
        )))
    );
    let finding = Finding::new(Severity::Warning, "mounts-multiplying", message).with_fix(fix);
    Some(outermost.into_iter().fold(finding, Finding::with_path))
}

/// Reports the namespace with the most mounts, if it is near `limit`.
pub(super) fn near_limit(node: &Node<'_>, limit: usize) -> Option<Finding> {
    let views = node.views.iter().map(|view| view.namespace);
    let all = views.chain(node.containers.iter().map(|container| container.namespace));
    let fullest = all.min_by_key(|namespace| Reverse(namespace.table.len()))?;
    let (name, count) = (node.process(fullest).name, fullest.table.len());
    let severity = match count * 100 / limit.max(1) {
        ..80 => return None,
        80..99 => Severity::Warning,
        _ => Severity::Error,
    };
    let message = format!(
        "{name} has {count} of the {limit} mounts that fs.mount-max allows. At the limit, new \
         mounts fail with \"no space left on device\""
    );
    let fix = "remove stacked and multiplying mounts. If all the mounts are needed, raise the \
               sysctl fs.mount-max";
    Some(Finding::new(severity, "mount-limit", message).with_fix(fix))
}
