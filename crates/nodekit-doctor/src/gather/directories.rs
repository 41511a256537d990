//! Looking at the staging and target paths that the orchestrators have made.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use csipath::Orchestrator::{Kubelet, Nomad};
use csipath::kubelet::{HandleHash, VolData};
use csipath::{AccessType, Orchestrator, Role};

use super::files::Files;
use crate::facts::{Contents, SavedPath, VolumeDirectory, WorkloadDirectory};
use crate::node::{Evidence, Node, Root, Volume};

/// The orchestrators give up on a call after this time.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// Where the paths of filesystem volumes are: a directory in the root, and a pattern below that.
fn patterns(orchestrator: Orchestrator) -> &'static [(Role, &'static str, &'static str)] {
    match orchestrator {
        Kubelet => &[
            (Role::Target, "pods", "*/volumes/kubernetes.io~csi/*/mount"),
            (Role::Staging, "plugins/kubernetes.io/csi", "*/*/globalmount"),
        ],
        Nomad => &[
            (Role::Target, "csi", "*/*/per-alloc/*/*/*"),
            // The namespace is in the path from Nomad 1.8.
            (Role::Staging, "csi", "*/*/staging/*/*"),
            (Role::Staging, "csi", "*/*/staging/*/*/*"),
        ],
        _ => &[(Role::Target, "plugins", "*/propagated-mount/*")],
    }
}

struct Search<'a> {
    files: &'a mut Files,
    namespace: u32,
    mount_points: &'a HashSet<&'a OsStr>,
}

impl Search<'_> {
    /// Expands a pattern, but never looks inside a volume.
    fn paths(&mut self, start: &Path, pattern: &str) -> Vec<PathBuf> {
        let (above, last) = pattern.rsplit_once('/').unwrap_or_default();
        let mut parents = self.files.glob(self.namespace, start, above);
        parents.retain(|parent| !self.mount_points.contains(parent.as_os_str()));
        parents.iter().flat_map(|parent| self.files.glob(self.namespace, parent, last)).collect()
    }

    fn contents(&self, path: &Path) -> io::Result<Contents> {
        // It may have been mounted since the table was read, and some drivers publish a symlink.
        let ours = self.files.path(self.namespace, path);
        let is_volume = || -> io::Result<bool> {
            Ok(fs::symlink_metadata(&ours)?.is_symlink()
                || mountns::is_mount_point(&ours).map_err(io::Error::other)?)
        };
        if self.mount_points.contains(path.as_os_str()) || is_volume()? {
            return Ok(Contents::Volume);
        }
        let mut contents = Contents::Nothing;
        for entry in fs::read_dir(&ours)? {
            if !self.mount_points.contains(path.join(entry?.file_name()).as_os_str()) {
                return Ok(if is_volume()? { Contents::Volume } else { Contents::Files });
            }
            contents = Contents::Volume;
        }
        Ok(contents)
    }

    fn examine(&mut self, root: &Root, role: Role, path: PathBuf) -> Option<VolumeDirectory> {
        // A mount was parsed when the table was read.
        if !self.mount_points.contains(path.as_os_str()) {
            csipath::parse(&path)
                .iter()
                .find(|it| it.role() == role && it.remainder().is_none())?;
        }
        let contents = self.contents(&path);
        let contents = self.files.found(&path, contents)?;
        // A staging path has the driver and the hash in its name.
        let has_data = root.orchestrator == Kubelet && role == Role::Target;
        let data = has_data
            .then(|| self.files.read(self.namespace, &path.with_file_name("vol_data.json")));
        let data = data.flatten().and_then(|bytes| VolData::parse(&bytes).ok());
        Some(VolumeDirectory {
            namespace: self.namespace,
            contents,
            driver: data.as_ref().map(|data| data.driver().to_owned()),
            handle_hash: data.map(|data| HandleHash::of(data.volume_handle()).to_string()),
            is_new: false,
            path: SavedPath(path),
        })
    }

    /// The orchestrator makes the parent just before it stages, and looking at it asks no server.
    fn is_new(&mut self, staging: &Path) -> bool {
        let parent = self.files.path(self.namespace, staging.parent().unwrap_or(staging));
        let modified = self.files.found(staging, fs::metadata(parent).and_then(|it| it.modified()));
        modified.and_then(|time| time.elapsed().ok()).is_none_or(|age| age < CALL_TIMEOUT)
    }
}

pub(super) fn find(node: &Node<'_>, files: &mut Files) -> Vec<VolumeDirectory> {
    let mount_points = node.volumes().map(|it| it.mount.mount_point().as_os_str()).collect();
    let idle: HashSet<_> = node.unpublished().map(|it| it.parsed.path().as_os_str()).collect();
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    for root in &node.roots {
        let namespace = node.view_of(root).namespace.pid;
        let mut search = Search { files, namespace, mount_points: &mount_points };
        for &(role, start, pattern) in patterns(root.orchestrator) {
            let start = search.files.resolve(namespace, &root.path.join(start));
            if !seen.insert((namespace, start.clone(), pattern)) {
                continue;
            }
            for path in search.paths(&start, pattern) {
                let Some(mut directory) = search.examine(root, role, path) else { continue };
                directory.is_new =
                    idle.contains(directory.path.as_os_str()) && search.is_new(&directory.path);
                found.push(directory);
            }
        }
    }
    found.extend(node.volumes().filter_map(|volume| block_target(node, volume, files)));
    found
}

/// The paths of kubelet's block volumes do not name their driver. Only `vol_data.json` does.
fn block_target(
    node: &Node<'_>,
    volume: &Volume<'_>,
    files: &mut Files,
) -> Option<VolumeDirectory> {
    let (parsed, namespace) = (volume.parsed, node.view_with(volume).namespace.pid);
    let kind = (parsed.orchestrator(), parsed.role(), parsed.access_type());
    if kind != (Kubelet, Role::Target, Some(AccessType::Block)) {
        return None;
    }
    let data = files.read(namespace, parsed.vol_data()?.as_path())?;
    Some(VolumeDirectory {
        namespace,
        path: SavedPath(parsed.path().into()),
        contents: Contents::Volume,
        driver: Some(VolData::parse(&data).ok()?.driver().to_owned()),
        handle_hash: None,
        is_new: false,
    })
}

/// Looks for the directory of each pod or allocation that has a volume, unless it is known by name.
/// A block volume is mounted outside that directory, which kubelet deletes before the pod's logs.
pub(super) fn of_workloads(
    node: &Node<'_>,
    files: &mut Files,
) -> BTreeMap<String, WorkloadDirectory> {
    let (mut states, mut seen) = (BTreeMap::new(), HashSet::new());
    for volume in node.volumes_and_device_maps() {
        let Some(id) = volume.parsed.workload().filter(|id| seen.insert(*id)) else { continue };
        let (root, namespace) = (&node.roots[volume.root], node.view_with(volume).namespace);
        let is_block = volume.parsed.access_type() == Some(AccessType::Block);
        let (has_logs, is_named) =
            (!node.survey.pods.is_empty(), node.survey.pods.contains_key(id));
        let parent = match root.orchestrator {
            Kubelet if is_named && !is_block => continue,
            Kubelet if has_logs || (is_block && root.evidence >= Evidence::PodMounts) => {
                node.resolve(namespace, &root.main_directory())
            }
            Nomad if root.is_running => {
                files.resolve(namespace.pid, &root.path.with_file_name("alloc"))
            }
            _ => continue,
        };
        let mut exists = |path: &Path| files.exists(namespace.pid, path);
        let state = match exists(&parent.join(id)) {
            // Nomad's allocations can be in a directory of another name.
            Some(false) if exists(&parent) == Some(true) => WorkloadDirectory::Absent,
            Some(true) if root.orchestrator == Kubelet && has_logs && !is_named => {
                match exists(&parent.join(id).join("containers")) {
                    Some(true) => WorkloadDirectory::LogsDeleted,
                    Some(false) => WorkloadDirectory::NeverStarted,
                    None => continue,
                }
            }
            _ => continue,
        };
        states.insert(id.to_owned(), state);
    }
    states
}
