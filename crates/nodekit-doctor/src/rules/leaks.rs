//! Volumes that are also visible at a second path on the host.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use csipath::{Directory, Orchestrator, ParsedPath};
use mountns::{Mount, MountId};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use super::messages::{self, VolumePath};
use crate::node::{Evidence, KUBELET_ROOT, Node, Root, View, attached_to, is_stacked, source_of};

/// Returns the directory at or above `path` that the orchestrator deletes recursively, even across
/// mount points.
fn deleted_recursively(path: &Path) -> Option<Directory> {
    Directory::deleted_above(path).filter(Directory::deletion_crosses_mounts)
}

/// Returns whether a path that looks like a volume's lies inside a container's own files.
fn is_inside_container(parsed: &ParsedPath) -> bool {
    parsed.root().is_some_and(|root| {
        Directory::deleted_above(root).is_some()
            || root.iter().any(|name| name == "rootfs" || name == "merged")
    })
}

/// Returns whether a volume is under a bind mount that moves the orchestrator's whole directory to
/// another disk. Containers get bind mounts of kubelet's root too, so only its usual path counts,
/// and the one that its process names.
fn is_in_moved_root(node: &Node<'_>, mount: Mount<'_>, parsed: &ParsedPath) -> bool {
    let (Some(root), Some(parent)) = (parsed.root(), mount.parent()) else { return false };
    match parsed.orchestrator() {
        Orchestrator::Kubelet => {
            let is_named = |it: &Root| {
                it.evidence == Evidence::Process
                    && node.resolve(node.view_of(it).namespace, &it.main_directory()).parent()
                        == Some(root)
            };
            root == Path::new(KUBELET_ROOT) || node.roots.iter().any(is_named)
        }
        _ => root.starts_with(parent.mount_point()),
    }
}

/// Returns whether the root of `mount` is at or below that of `other`, as for a bind mount from it.
fn may_be_bound_from(mount: Mount<'_>, other: Option<Mount<'_>>) -> bool {
    other.is_some_and(|other| mount.root().starts_with(other.root()))
}

/// Returns whether `copy` has the path of `original` below another directory. Only a bind mount into
/// a chroot gives that, and GKE makes one on purpose for its mount helpers.
fn is_in_chroot(copy: Mount<'_>, original: Mount<'_>) -> bool {
    let path = original.mount_point().strip_prefix("/");
    path.is_ok_and(|path| copy.mount_point().ends_with(path))
        && deleted_recursively(copy.mount_point()).is_none()
}

/// Returns whether `mounts` is the only mount of a whole filesystem, and so is not a bind mount.
fn is_only_mount(mounts: &[Mount<'_>]) -> bool {
    matches!(mounts, [only] if only.root().as_os_str() == "/")
}

/// Each mount that should not be there, with the volumes that are visible through it.
type Leaks<'t> = BTreeMap<MountId, (Mount<'t>, Vec<VolumePath<'t>>)>;

pub(super) fn check<'t>(node: &Node<'t>, host: &View<'t>) -> Vec<Finding> {
    let mut leaks = Leaks::new();
    // A copy of a plugin's whole directory is a leak even before the plugin mounts a volume.
    for &mount in host.sources().filter(|mounts| !is_only_mount(mounts)).flatten() {
        if deleted_recursively(mount.mount_point()).is_some()
            && host.plugin_directory(mount).is_some()
        {
            leaks.insert(mount.id(), (mount, Vec::new()));
        }
    }
    let mut by_source: HashMap<_, Vec<_>> = HashMap::new();
    for (mount, parsed) in host.volumes().filter(|(_, parsed)| !is_inside_container(parsed)) {
        by_source.entry(source_of(mount)).or_default().push((mount, parsed));
    }
    for volumes in by_source.values() {
        find_copies(node, host.with_source_of(volumes[0].0), volumes, &mut leaks);
    }
    leaks.into_values().map(|(leak, volumes)| describe(node, host, leak, volumes)).collect()
}

/// `mounts` all have the same source, and `volumes` are those of them that are at CSI paths.
fn find_copies<'t>(
    node: &Node<'t>,
    mounts: &[Mount<'t>],
    volumes: &[(Mount<'t>, &'t ParsedPath)],
    leaks: &mut Leaks<'t>,
) {
    if mounts.len() < 2 {
        return;
    }
    // If a directory is mounted twice, both paths can look like a volume's. The original is the one
    // that the other was bound from, so its parent has the shorter root.
    let mut sorted = volumes.to_vec();
    sorted.sort_by_key(|(mount, _)| {
        let root_length = mount.parent().map(|parent| parent.root().as_os_str().len());
        (root_length, mount.mount_point().as_os_str().len())
    });
    let (mut originals, mut moved) = (HashMap::new(), HashSet::new());
    for (mount, parsed) in sorted {
        originals.entry(attached_to(mount)).or_insert((mount, parsed));
        if is_in_moved_root(node, mount, parsed) {
            moved.insert(mount.id());
        }
    }
    for &copy in mounts.iter().filter(|copy| !moved.contains(&copy.id())) {
        let (leak, (volume, parsed)) = match (originals.get(&attached_to(copy)), copy.parent()) {
            (Some((original, _)), _) if original.mount_point() == copy.mount_point() => continue,
            // A stacked mount is attached to the root of the mount below, wherever the stack is.
            (Some(_), _) if is_stacked(copy) => continue,
            (Some((original, _)), _) if is_in_chroot(copy, *original) => continue,
            (Some(original), Some(parent))
                if may_be_bound_from(parent, original.0.parent())
                    || deleted_recursively(parent.mount_point()).is_some() =>
            {
                (parent, *original)
            }
            // The copy is on the disk that the orchestrator's directory was bound from. That is
            // normal when the directory has been moved.
            (Some(_), _) => continue,
            _ if deleted_recursively(copy.mount_point()).is_some() => (copy, volumes[0]),
            _ => continue,
        };
        let (_, leaked) = leaks.entry(leak.id()).or_insert((leak, Vec::new()));
        leaked.push((volume.mount_point(), parsed));
    }
}

fn describe<'t>(
    node: &Node<'t>,
    host: &View<'t>,
    leak: Mount<'t>,
    mut volumes: Vec<VolumePath<'_>>,
) -> Finding {
    volumes.sort_by_key(|(path, _)| *path);
    volumes.dedup_by_key(|(path, _)| *path);
    let (path, directory) = (leak.mount_point(), host.plugin_directory(leak));
    let subject = match &directory {
        Some(directory) if volumes.is_empty() => {
            format!("every volume in {} will", printable(directory.path().as_path()))
        }
        _ => format!("{} can", messages::list_volumes(node, &volumes)),
    };
    let (severity, risk, remove) = match deleted_recursively(path) {
        Some(deleted) => (
            Severity::Error,
            format!(", inside {deleted}. Deleting that directory will delete the volumes' files"),
            "remove this copy now, which leaves the volumes mounted. Then",
        ),
        None => (
            Severity::Warning,
            ". Deleting files there deletes them from the volumes".to_owned(),
            "remove this copy, unless it is intended. If a plugin created it,",
        ),
    };
    let message = format!("{subject} also be reached under {}{risk}", printable(path));
    let fix = format!(
        "{remove} restart the plugin with rprivate on its other bind mounts, as `nodekit oci fix` \
         sets them. To remove the copy:{}",
        messages::commands([messages::unmount(host, " --recursive", path)].into_iter())
    );
    let mut finding = Finding::new(severity, "volume-leaked", message).with_fix(fix);
    if let Some(plugin) = directory.as_ref().and_then(Directory::plugin) {
        finding = finding.with_detail("plugin", plugin);
    }
    messages::with_volumes(node, finding.with_path(path), &volumes)
}
