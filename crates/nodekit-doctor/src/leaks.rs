//! Volumes that show in a second place on the host.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use csipath::{Directory, Orchestrator, Reading};
use mountns::{Mount, MountId};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use super::host::{Host, is_stacked, spot_of};
use super::wording::{self, Named};

/// The directory at or above `path` whose deletion would go on into a volume mounted there.
fn doomed(path: &Path) -> Option<Directory> {
    Directory::deleted_above(path).filter(Directory::deletion_crosses_mounts)
}

/// Whether a path with the shape of a volume's lies inside a container's own files.
fn is_misplaced(reading: &Reading) -> bool {
    reading.root().is_some_and(|root| {
        Directory::deleted_above(root).is_some()
            || root.iter().any(|name| name == "rootfs" || name == "merged")
    })
}

/// Whether a volume is under a bind that puts an orchestrator's whole directory on another disk.
/// kubelet's root is given to containers too, so only its usual place counts.
fn is_in_moved_root(mount: Mount<'_>, reading: &Reading) -> bool {
    reading.root().zip(mount.parent()).is_some_and(|(root, parent)| match reading.orchestrator() {
        Orchestrator::Kubelet => root == Path::new("/var/lib/kubelet"),
        _ => root.starts_with(parent.mount_point()),
    })
}

/// Whether `mount` shows no more of its filesystem than `other`, as a bind from it would.
fn is_narrower(mount: Mount<'_>, other: Option<Mount<'_>>) -> bool {
    other.is_some_and(|other| mount.root().starts_with(other.root()))
}

/// Whether `mounts` is a whole filesystem's one mount, to which no other path can lead.
fn is_only_mount(mounts: &[Mount<'_>]) -> bool {
    matches!(mounts, [only] if only.root().as_os_str() == "/")
}

/// The volumes that show below each mount that should not be there.
type Leaks<'t> = BTreeMap<MountId, (Mount<'t>, Vec<Named<'t>>)>;

pub(super) fn check(host: &Host<'_>) -> Vec<Finding> {
    let mut leaks = Leaks::new();
    // A plugin's whole directory under a doomed one is a leak before its first volume.
    let binds = host.sources().filter(|mounts| !is_only_mount(mounts)).flatten().copied();
    for mount in binds.filter(|mount| doomed(mount.mount_point()).is_some()) {
        if host.plugin_directory(mount).is_some() {
            leaks.insert(mount.id(), (mount, Vec::new()));
        }
    }
    let mut by_source: HashMap<_, Vec<_>> = HashMap::new();
    for (mount, reading) in host.volumes().filter(|(_, reading)| !is_misplaced(reading)) {
        by_source.entry((mount.device(), mount.root())).or_default().push((mount, reading));
    }
    for ((device, root), volumes) in by_source {
        find_copies(host.showing(device, root), &volumes, &mut leaks);
    }
    let finding = |(carrier, mut volumes): (_, Vec<Named<'_>>)| {
        volumes.sort_by_key(|(path, _)| *path);
        volumes.dedup_by_key(|(path, _)| *path);
        describe(host, carrier, &volumes)
    };
    leaks.into_values().map(finding).collect()
}

/// `mounts` all show one source, and `volumes` are those of them that an orchestrator asked for.
fn find_copies<'t>(
    mounts: &[Mount<'t>],
    volumes: &[(Mount<'t>, &'t Reading)],
    leaks: &mut Leaks<'t>,
) {
    // Where a directory is mounted twice, both paths can look right. The one that the other was
    // bound from is taken for the volume's home.
    let mut widest_first: Vec<_> = volumes.iter().filter(|_| mounts.len() > 1).collect();
    widest_first.sort_by_key(|(mount, _)| {
        let width = mount.parent().map(|parent| parent.root().as_os_str().len());
        (width, mount.mount_point().as_os_str().len())
    });
    let (mut homes, mut moved) = (HashMap::new(), HashSet::new());
    for volume in widest_first {
        homes.entry(spot_of(volume.0)).or_insert(volume);
        moved.extend(is_in_moved_root(volume.0, volume.1).then_some(volume.0.id()));
    }
    for copy in mounts.iter().filter(|copy| !homes.is_empty() && !moved.contains(&copy.id())) {
        let (carrier, (volume, reading)) = match (homes.get(&spot_of(*copy)), copy.parent()) {
            (Some((home, _)), _) if home.mount_point() == copy.mount_point() => continue,
            // The layers of a stack have one spot wherever the stack is.
            (Some(_), _) if is_stacked(*copy) => continue,
            (Some(home), Some(parent))
                if is_narrower(parent, home.0.parent())
                    || doomed(parent.mount_point()).is_some() =>
            {
                (parent, **home)
            }
            // The copy is on the disk that the orchestrator's directory was bound from, as it is
            // wherever that directory has been moved.
            (Some(_), _) => continue,
            _ if doomed(copy.mount_point()).is_some() => (*copy, volumes[0]),
            _ => continue,
        };
        let (_, leaked) = leaks.entry(carrier.id()).or_insert((carrier, Vec::new()));
        leaked.push((volume.mount_point(), reading));
    }
}

fn describe<'t>(host: &Host<'t>, carrier: Mount<'t>, volumes: &[Named<'_>]) -> Finding {
    let (path, directory) = (carrier.mount_point(), host.plugin_directory(carrier));
    let what = match (volumes, &directory) {
        ([], Some(directory)) => {
            format!("every volume in {} will", printable(directory.path().as_path()))
        }
        _ => format!("{} can", wording::list(volumes)),
    };
    let message = format!("{what} also be reached under {}", printable(path));
    let unmount = wording::commands("nodekit unmount --recursive", [path].into_iter());
    let then =
        "start the plugin again with rprivate on its other binds, as `nodekit oci fix` writes them";
    let finding = match doomed(path) {
        Some(doomed) => Finding::new(
            Severity::Error,
            "volume-leaked",
            format!("{message}, inside {doomed}; deleting that will delete the files in the volumes"),
        )
        .with_fix(format!("remove the copy now, which leaves the volumes mounted, and then {then}:{unmount}")),
        None => Finding::new(Severity::Warning, "volume-leaked", format!("{message}, where deleting files would lose them"))
            .with_fix(format!("unless that second place is meant, remove it; if a plugin made it, then {then}:{unmount}")),
    };
    let plugin = directory.as_ref().and_then(Directory::plugin);
    let finding =
        plugin.into_iter().fold(finding, |finding, plugin| finding.with_detail("plugin", plugin));
    wording::about(finding.with_path(path), volumes)
}
