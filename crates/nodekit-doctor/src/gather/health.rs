//! Probing mounts. mountns classifies each one, and this module shares out the time.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;
use std::{panic, thread};

use mountns::shared::{Diagnosis, MountFacts, has_server};
use mountns::{Device, Mount};

use super::files::Files;
use crate::facts::{Condition, SavedPath, Unhealthy};
use crate::node::{Node, source_of};

/// The number of threads that probe filesystems with a server.
const MAX_THREADS: usize = 16;

/// The mounts of one directory. One probe answers for all of them, but not for the rest of their
/// filesystem: a single directory of an NFS export can be stale.
struct Group<'t> {
    device: Device,
    facts: MountFacts,
    /// Each mount point, with its namespace.
    paths: Vec<(u32, &'t Path)>,
}

/// Groups the volumes, and the containers' mounts that may once have been volumes.
fn groups<'t>(node: &Node<'t>) -> Vec<Group<'t>> {
    let mut groups = BTreeMap::new();
    let mut add = |namespace, mount: Mount<'t>, is_volume| {
        let new = || Group {
            device: mount.device(),
            facts: MountFacts::from_row(mount),
            paths: Vec::new(),
        };
        let group = groups.entry((source_of(mount), is_volume)).or_insert_with(new);
        group.paths.push((namespace, mount.mount_point()));
    };
    node.volumes().for_each(|it| add(node.view_with(it).namespace.pid, it.mount, true));
    let with_volumes: HashSet<_> = node.volumes().filter_map(|it| it.parsed.workload()).collect();
    let with_binds: HashSet<_> =
        node.survey.requested_binds.iter().map(|it| it.namespace).collect();
    for (namespace, mounts) in node.detached_mounts() {
        let workload = node.workload_of(namespace);
        let has_volumes = with_binds.contains(&namespace.pid)
            || workload.is_some_and(|id| with_volumes.contains(id));
        // This is all that remains of a workload's only volume once the node has unmounted it.
        let is_left_behind = |mount: Mount<'_>| {
            workload.is_some()
                && has_server(mount.fs_type().as_encoded_bytes())
                && node.views.iter().all(|view| view.on_device(mount.device()).is_empty())
        };
        let mounts = mounts.into_iter().filter(|mount| has_volumes || is_left_behind(*mount));
        mounts.for_each(|mount| add(namespace.pid, mount, false));
    }
    groups.into_values().collect()
}

fn condition(diagnosis: mountns::Result<Diagnosis>) -> Option<Condition> {
    Some(match diagnosis {
        Ok(Diagnosis::Healthy) => return None,
        Ok(Diagnosis::Broken(fault)) => Condition::Broken(fault.to_string()),
        Ok(Diagnosis::Hung) => Condition::Hung,
        Ok(Diagnosis::Unmounted) => Condition::Unknown("it is no longer mounted".to_owned()),
        Ok(Diagnosis::Denied(errno)) => Condition::Unknown(errno.to_string()),
        Err(error) => Condition::Unknown(error.to_string()),
    })
}

pub(super) fn probe<'t>(node: &Node<'t>, files: &Files, deadline: Instant) -> Vec<Unhealthy> {
    let (mut remote, local): (Vec<_>, Vec<_>) =
        groups(node).into_iter().partition(|it| it.facts.may_hang());
    // The filesystems take turns, so that one with many directories cannot use up the time.
    let mut counts = HashMap::new();
    let mut turn =
        |device| *counts.entry(device).and_modify(|count| *count += 1).or_insert(0_usize);
    let mut turns: Vec<_> = remote.drain(..).map(|group| (turn(group.device), group)).collect();
    turns.sort_by_key(|(turn, _)| *turn);

    // A filesystem is never reported as hung without its full share of the time.
    let time_each = deadline.saturating_duration_since(Instant::now()) / 3;
    let diagnose = |group: Group<'t>| {
        let (due, (namespace, path)) = (Instant::now() + time_each, group.paths[0]);
        let is_late =
            if group.facts.may_hang() { due > deadline } else { Instant::now() > deadline };
        let condition = match is_late {
            true => Some(Condition::Unknown("the time ran out".to_owned())),
            false => condition(group.facts.diagnose(&files.path(namespace, path), due)),
        };
        condition.map(|condition| (group.paths, condition))
    };
    let thread_count = turns.len().min(MAX_THREADS);
    let queue = Mutex::new(turns.into_iter().map(|(_, group)| group));
    let drain_queue =
        || Vec::from_iter(std::iter::from_fn(|| queue.lock().ok()?.next()).filter_map(diagnose));
    let mut answers = thread::scope(|scope| {
        // If no thread can be started, this one drains the queue alone.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, drain_queue);
        let threads: Vec<_> = (0..thread_count).flat_map(spawn).collect();
        let mut answers: Vec<_> = local.into_iter().filter_map(diagnose).collect();
        answers.extend(drain_queue());
        for thread in threads {
            answers.extend(thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)));
        }
        answers
    });
    answers.sort_by_key(|(paths, _)| paths[0]);
    let mut unhealthy = Vec::new();
    for (paths, condition) in answers {
        unhealthy.extend(paths.into_iter().map(|(namespace, path)| Unhealthy {
            namespace,
            path: SavedPath(path.into()),
            condition: condition.clone(),
        }));
    }
    unhealthy
}
