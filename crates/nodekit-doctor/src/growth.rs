//! Mounts that pile up.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use mountns::{Mount, MountTable};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use super::host::{Host, is_stacked, spot_of};
use super::wording;

/// Systems stack two mounts on purpose, as on `/dev/shm`. A volume is never meant to have two.
const LAYERS_ELSEWHERE: usize = 4;
/// Three doublings.
const COPIES: usize = 8;

pub(super) fn check(host: &Host<'_>) -> Vec<Finding> {
    [stacks(host), multiplying(host)].into_iter().flatten().collect()
}

fn stacks(host: &Host<'_>) -> Option<Finding> {
    let mut layers: BTreeMap<&Path, usize> = BTreeMap::new();
    for mount in host.table.iter().filter(|mount| is_stacked(*mount)) {
        *layers.entry(mount.mount_point()).or_insert(1) += 1;
    }
    let volumes = host.volumes().map(|(mount, reading)| (mount.mount_point(), reading));
    let volumes: BTreeMap<_, _> = volumes.filter(|(path, _)| layers.contains_key(path)).collect();
    layers.retain(|path, count| *count >= LAYERS_ELSEWHERE || volumes.contains_key(path));
    let (worst, count) = layers.iter().max_by_key(|(_, count)| **count)?;
    let mut message = format!("{count} mounts are stacked on {}", printable(worst));
    message.extend(volumes.get(worst).map(|reading| format!(" ({reading})")));
    message.extend(
        (layers.len() > 1).then(|| format!(", and {} other paths have stacks", layers.len() - 1)),
    );
    message += ": something mounts again without looking, and one unmount will not clear it";
    let unmount = wording::commands("nodekit unmount", layers.keys().copied());
    let finding = Finding::new(Severity::Warning, "mounts-stacked", message).with_fix(format!(
        "stop the workload, clear the stack, and have it mounted once:{unmount}"
    ));
    let others = layers.keys().filter(|path| !volumes.contains_key(*path));
    Some(others.fold(wording::about(finding, &Vec::from_iter(volumes.clone())), Finding::with_path))
}

/// Many mounts of one source on one spot are copies, made by binds that are peers of their parents.
fn multiplying(host: &Host<'_>) -> Option<Finding> {
    let mut by_spot: HashMap<_, Vec<Mount<'_>>> = HashMap::new();
    for (source, mounts) in host.sources().filter(|mounts| mounts.len() >= COPIES).enumerate() {
        for mount in mounts.iter().filter(|mount| !is_stacked(**mount)) {
            by_spot.entry((source, spot_of(*mount))).or_default().push(*mount);
        }
    }
    let outermost =
        |copies: &[Mount<'_>]| copies.iter().map(|copy| copy.mount_point().to_owned()).min();
    let groups = by_spot.values().filter(|copies| copies.len() >= COPIES);
    let mut groups: Vec<_> =
        groups.filter_map(|copies| Some((outermost(copies)?, copies.len()))).collect();
    groups.sort();
    let total: usize = groups.iter().map(|(_, count)| count).sum();
    groups.dedup_by(|(inner, _), (outer, _)| inner.starts_with(outer));
    let message = format!(
        "propagation has made {total} copies, starting at {}: a shared bind lies inside its own \
         source or inside another, so they grow with each repeat",
        printable(&groups.first()?.0)
    );
    let unmount = wording::commands(
        "nodekit unmount --recursive",
        groups.iter().map(|(path, _)| path.as_path()),
    );
    let finding = Finding::new(Severity::Warning, "mounts-multiplying", message).with_fix(format!(
        "make that bind rslave or move it out of the other; then stop its users and remove the copies:{unmount}"
    ));
    Some(groups.into_iter().fold(finding, |finding, (path, _)| finding.with_path(path)))
}

pub(super) fn near_limit<'t>(
    tables: impl Iterator<Item = (&'t str, &'t MountTable)>,
    limit: usize,
) -> Option<Finding> {
    let (name, table) = tables.min_by_key(|(_, table)| std::cmp::Reverse(table.len()))?;
    let severity = match table.len() * 100 / limit.max(1) {
        ..80 => return None,
        80..99 => Severity::Warning,
        _ => Severity::Error,
    };
    let message = format!(
        "{name} has {} of the {limit} mounts that fs.mount-max allows; past that, mounts fail with \
         \"no space left on device\"",
        table.len()
    );
    let fix =
        "remove stacked and multiplying mounts; if all are wanted, raise the sysctl fs.mount-max";
    Some(Finding::new(severity, "mount-limit", message).with_fix(fix))
}
