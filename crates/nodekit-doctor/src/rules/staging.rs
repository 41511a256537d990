//! Staging paths that disagree with their targets: a mount that is gone, or one that nobody uses.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;

use csipath::shared::mount_again;
use csipath::{AccessType, Orchestrator, ParsedPath, Role};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use super::messages;
use crate::facts::{Contents, Probes, VolumeDirectory};
use crate::node::{Node, Plugin, Volume, has_csi_name};

/// What a volume's staging path and its targets have in common.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    /// kubelet's hash of the volume handle.
    Hash(String),
    /// The volume's name, and for Nomad its usage.
    Name(String, Option<csipath::nomad::Usage>),
}

fn key_of(staging: &ParsedPath) -> Option<Key> {
    match staging.handle_hash() {
        Some(hash) => Some(Key::Hash(hash.to_string())),
        None => Some(Key::Name(staging.volume()?.to_owned(), staging.usage())),
    }
}

fn by_path(probes: &Probes) -> HashMap<&OsStr, &VolumeDirectory> {
    probes.directories.iter().map(|it| (it.path.as_os_str(), it)).collect()
}

/// Returns a mounted target of each volume.
fn targets<'a, 't>(node: &'a Node<'t>, probes: &Probes) -> HashMap<Key, &'a Volume<'t>> {
    let (directories, mut targets) = (by_path(probes), HashMap::new());
    for target in node.volumes().filter(|volume| volume.parsed.role() == Role::Target) {
        let hash =
            directories.get(target.parsed.path().as_os_str()).and_then(|it| it.handle_hash.clone());
        for key in hash.map(Key::Hash).into_iter().chain(key_of(target.parsed)) {
            targets.entry(key).or_insert(target);
        }
    }
    targets
}

/// Reports the volumes that are published, and have nothing on their staging path.
///
/// kubelet makes a staging directory even for a driver that does not stage, and some drivers stage
/// without mounting. So this is a fault only of a driver that is seen to mount there.
pub(super) fn gone(node: &Node<'_>, plugins: &[Plugin<'_>], probes: &Probes) -> Vec<Finding> {
    let empty = probes.directories.iter().filter(|it| it.contents == Contents::Nothing);
    let empty = empty.filter_map(|it| csipath::parse(&*it.path).into_iter().next());
    let empty: Vec<_> = empty.filter(|parsed| parsed.role() == Role::Staging).collect();
    if empty.is_empty() {
        return Vec::new();
    }
    let staged = || node.volumes().map(|it| it.parsed).filter(|it| it.role() == Role::Staging);
    // A root that is no longer in use can have an empty directory for a volume that is staged.
    let mounted: HashSet<_> = staged().filter_map(|it| Some((it.plugin(), key_of(it)?))).collect();
    let is_mounted = |it: &&ParsedPath| {
        it.orchestrator() == Orchestrator::Kubelet
            && key_of(it).is_some_and(|key| mounted.contains(&(it.plugin(), key)))
    };
    let mut mounting: HashSet<_> = staged().filter_map(ParsedPath::plugin).collect();
    // Only a driver that stages has a use for a bind mount of just the staging directory.
    let has_staging_bind = |it: &&Plugin<'_>| {
        it.binds.iter().any(|(_, it)| it.path().as_path().ends_with("kubernetes.io/csi"))
    };
    mounting.extend(plugins.iter().filter(has_staging_bind).filter_map(|it| it.name.as_deref()));
    let stages: HashMap<_, _> = plugins.iter().map(|it| (it.name.as_deref(), it.stages)).collect();

    let (targets, mut findings) = (targets(node, probes), Vec::new());
    for staging in empty.iter().filter(|it| !is_mounted(it)) {
        let Some(target) = key_of(staging).and_then(|key| targets.get(&key)) else { continue };
        let says = stages.get(&staging.plugin()).copied().flatten();
        // A bind mount of the empty directory has a finding of its own.
        if says == Some(false) || has_csi_name(target.mount.root()) {
            continue;
        }
        let is_whole_filesystem = target.mount.root().as_os_str() == "/";
        let (severity, doubt) = match staging.orchestrator() {
            _ if staging.plugin().is_some_and(|it| mounting.contains(it)) => {
                (Severity::Warning, "")
            }
            // Nomad makes the directory only for a plugin that stages.
            Orchestrator::Nomad if is_whole_filesystem => (Severity::Warning, ""),
            _ if says == Some(true) => {
                (Severity::Info, ". That is no fault if the driver never mounts there")
            }
            _ => continue,
        };
        let message = format!(
            "{} believes that {} is staged, but nothing is mounted on {}. The next workload to use \
             it will fail to start, or will get the node's own disk{doubt}",
            messages::daemon(staging.orchestrator()),
            node.volume_label(target.parsed).text,
            printable(staging.path())
        );
        let finding = Finding::new(severity, "staging-gone", message)
            .with_fix(mount_again(staging.orchestrator()));
        findings.push(messages::with_volumes(
            node,
            finding,
            &[(staging.path(), staging), messages::path_of(target)],
        ));
    }
    findings
}

/// Reports the volumes that are staged, and published for no workload.
pub(super) fn unused(node: &Node<'_>, probes: &Probes) -> Vec<Finding> {
    // Swarm does not unstage.
    let is_judged = |it: &&Volume<'_>| {
        it.parsed.orchestrator() != Orchestrator::Swarm
            && it.parsed.access_type() == Some(AccessType::Mount)
    };
    let mut unused: Vec<_> = node.unpublished().filter(is_judged).collect();
    if unused.is_empty() {
        return Vec::new();
    }
    let (targets, directories) = (targets(node, probes), by_path(probes));
    let is_new =
        |it: &Volume<'_>| directories.get(it.parsed.path().as_os_str()).map(|it| it.is_new);
    unused.retain(|it| {
        is_new(it).is_some() && key_of(it.parsed).is_some_and(|key| !targets.contains_key(&key))
    });
    let (new, old): (Vec<_>, Vec<_>) = unused.into_iter().partition(|it| is_new(it) == Some(true));
    let kinds = [
        (old, Severity::Warning, "It keeps the volume attached to this node"),
        (new, Severity::Info, "It was staged a moment ago, so a workload may be starting"),
    ];
    let describe = |(volumes, severity, remark): (Vec<&Volume<'_>>, _, &str)| {
        let paths: Vec<_> = volumes.iter().map(|volume| messages::path_of(volume)).collect();
        let message =
            format!("no workload uses {}. {remark}", messages::list_volumes(node, &paths));
        let fix = format!(
            "if no workload is waiting for it, remove the mount:{}",
            messages::unmount_all(node, &volumes)
        );
        messages::with_volumes(
            node,
            Finding::new(severity, "volume-orphaned", message).with_fix(fix),
            &paths,
        )
    };
    kinds.into_iter().filter(|(volumes, ..)| !volumes.is_empty()).map(describe).collect()
}
