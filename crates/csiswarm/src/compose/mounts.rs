//! Resolves each mount to the volume that it names, and reports mounts that cannot work.

use std::collections::{BTreeMap, HashMap, HashSet};

use csipath::AccessType;
use csipath::swarm::{Scope, Sharing};
use nodekit_types::{Finding, Severity};

use super::reader::finding;
use super::services::{Service, VolumeMount};
use super::snippets::{self, step};
use super::volumes::DeclaredVolume;
use crate::text::escape;
use crate::usage::Usage;
use crate::{Mount, Volume};

/// Returns the cluster mounts that stack deploy sends for `services`.
pub(super) fn resolve(
    services: &[Service<'_>],
    volumes: &[DeclaredVolume<'_>],
    findings: &mut Vec<Finding>,
) -> Vec<Mount> {
    let by_key: HashMap<_, _> = volumes.iter().map(|declared| (declared.key, declared)).collect();
    let mut mounts = Vec::new();
    let mut demands = BTreeMap::<&str, (&Volume, Demand)>::new();
    for service in services {
        let first = mounts.len();
        for mount in &service.mounts {
            let declared = by_key.get(mount.source.as_str());
            let source = match declared {
                _ if mount.is_cluster && mount.source.starts_with("group:") => mount.source.clone(),
                Some(declared) if mount.is_cluster => declared.name.clone(),
                None if !mount.is_cluster => continue,
                _ => {
                    findings.push(unresolved(service, mount));
                    continue;
                }
            };
            if let Some(volume) = declared.and_then(|declared| declared.volume.as_ref()) {
                if volume.sharing() == Sharing::ReadOnly && !mount.read_only {
                    let problem = "for writing, but its sharing is readonly, so no task can start";
                    let fix = "add read_only: true to the mount";
                    findings.push(mount_error(service, mount, "volume-is-read-only", problem, fix));
                }
                let usage = Usage {
                    service: service.name,
                    volume: &mount.source,
                    is_block: volume.capability().access_type() == AccessType::Block,
                    sharing: volume.sharing(),
                    read_only: mount.read_only,
                };
                let at_line =
                    |severity, code, text: &str| finding(severity, code, mount.line, text);
                findings.extend(usage.check(at_line));
                let entry = demands.entry(volume.name()).or_insert((volume, Demand::default()));
                entry.1.add(service, mount);
            }
            let (target, read_only) = (mount.target.clone(), mount.read_only);
            mounts.push(Mount { service: service.name.to_owned(), source, target, read_only });
        }
        findings.extend(check_repeats(service, &mounts[first..]));
        findings.extend(check_last_mount(service));
    }
    findings.extend(demands.values().filter_map(|(volume, demand)| demand.check(volume)));
    mounts
}

fn mount_error(
    service: &Service<'_>,
    mount: &VolumeMount,
    code: &'static str,
    problem: &str,
    fix: &str,
) -> Finding {
    let source = escape(&mount.source);
    let finding = service.error(code, mount.line, &format!("mounts {source} {problem}"), fix);
    finding.with_detail("volume", source)
}

/// Explains a cluster mount that has no volume, or another kind of mount of a cluster volume.
fn unresolved(service: &Service<'_>, mount: &VolumeMount) -> Finding {
    let (code, problem, advice, compose) = if mount.is_cluster {
        let problem = "without declaring it under volumes, so stack deploy rejects the file";
        let compose = snippets::external(&mount.source, &mount.source);
        ("undefined-volume", problem, "create the volume, and declare it as", compose)
    } else {
        let problem = "without type: cluster, so each node looks for a local volume instead";
        ("mount-type-not-cluster", problem, "write the mount as", snippets::cluster_mount(mount))
    };
    let fix = step(advice, &compose);
    mount_error(service, mount, code, problem, &fix).with_detail("compose", compose)
}

/// Reports a volume that a service mounts twice before it first mounts another.
fn check_repeats(service: &Service<'_>, mounts: &[Mount]) -> Option<Finding> {
    let mut seen = HashSet::new();
    let is_repeat =
        |it: &&Mount| !it.source.starts_with("group:") && !seen.insert(it.source.clone());
    let mut rest = mounts.iter();
    let repeated = rest.find(is_repeat)?;
    let later = rest.find(|it| !seen.contains(&it.source))?;
    let line = service.mounts.iter().find(|it| it.target == repeated.target)?.line;
    let (name, repeated, later) =
        (escape(service.name), escape(&repeated.source), escape(&later.source));
    let message = format!(
        "service {name} mounts {repeated} twice; Swarm then does not publish {later}, and the task \
         stays in Preparing"
    );
    let finding = finding(Severity::Warning, "volume-mounted-twice", line, &message);
    Some(finding.with_fix("mount each volume only once").with_detail("service", name))
}

fn check_last_mount(service: &Service<'_>) -> Option<Finding> {
    let has_cluster_mount = service.mounts.iter().any(|mount| mount.is_cluster);
    let line = service.non_cluster_last_mount.filter(|_| has_cluster_mount)?;
    let name = escape(service.name);
    let message = format!(
        "the last mount of service {name} is not of type cluster; Docker 29.0, and most releases \
         before 27.2.1, check only the last mount, so they find no suitable node"
    );
    let finding = finding(Severity::Warning, "cluster-mount-not-last", line, &message);
    Some(finding.with_fix("move a cluster mount to the end").with_detail("service", name))
}

/// How many tasks of the stack need one volume at the same time.
#[derive(Default)]
struct Demand {
    line: usize,
    tasks: u64,
    writers: u64,
    on_every_node: bool,
}

impl Demand {
    fn add(&mut self, service: &Service<'_>, mount: &VolumeMount) {
        // For a global service, assume that the cluster has at least two nodes.
        let tasks = service.replicas.unwrap_or(2);
        self.line = mount.line;
        self.on_every_node |= service.replicas.is_none();
        self.tasks = self.tasks.saturating_add(tasks);
        self.writers = self.writers.saturating_add(if mount.read_only { 0 } else { tasks });
    }

    /// Reports if the volume's scope and sharing do not allow this many tasks.
    fn check(&self, volume: &Volume) -> Option<Finding> {
        let (allowed, fix) = match (volume.scope(), volume.sharing()) {
            (Scope::Single, _) if self.on_every_node => ("node", "use scope multi"),
            (_, Sharing::None) if self.tasks > 1 => ("task", "use sharing all, or run one task"),
            (_, Sharing::OneWriter) if self.writers > 1 => {
                ("writer", "use sharing all, or make the other mounts read_only")
            }
            _ => return None,
        };
        let name = escape(volume.name());
        let message = format!("volume {name} allows one {allowed} at a time, so other tasks wait");
        let finding = finding(Severity::Warning, "volume-oversubscribed", self.line, &message);
        Some(finding.with_fix(fix).with_detail("volume", name))
    }
}
