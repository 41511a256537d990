//! Each mount against the volume that it names.

use std::collections::{BTreeMap, HashMap};

use csipath::swarm::{Scope, Sharing};
use nodekit_types::{Finding, Severity};

use super::lines::{self, step};
use super::reader::finding;
use super::services::{Service, Use};
use super::volumes::Declared;
use crate::text::shown;
use crate::{Mount, Volume};

/// How many tasks of the stack want one volume at once.
#[derive(Default)]
struct Demand {
    line: usize,
    tasks: u64,
    writers: u64,
    on_every_node: bool,
}

fn about(
    service: &Service<'_>,
    mount: &Use,
    code: &'static str,
    fault: &str,
    fix: String,
) -> Finding {
    let (name, source) = (shown(service.name), shown(&mount.source));
    finding(Severity::Error, code, mount.line, format!("service {name} mounts {source}{fault}"))
        .with_fix(fix)
        .with_detail("service", name)
        .with_detail("volume", source)
}

/// The mounts that stack deploy sends. `declared` has the keys of the cluster volumes.
pub(super) fn resolve(
    services: &[Service<'_>],
    declared: &HashMap<&str, &Declared<'_>>,
    findings: &mut Vec<Finding>,
) -> Vec<Mount> {
    let mut mounts = Vec::new();
    let mut demands = BTreeMap::<&str, (&Volume, Demand)>::new();
    for service in services {
        for mount in &service.mounts {
            let known = declared.get(mount.source.as_str());
            let source = match known {
                _ if mount.is_cluster && mount.source.starts_with("group:") => &mount.source,
                Some(known) if mount.is_cluster => &known.name,
                None if !mount.is_cluster => continue,
                _ => {
                    findings.push(unresolved(service, mount));
                    continue;
                }
            };
            if let Some(volume) = known.and_then(|known| known.volume.as_ref()) {
                if volume.sharing() == Sharing::ReadOnly && !mount.read_only {
                    let fault = " for writing, but its sharing is readonly: no node is ever chosen";
                    let fix = "add read_only: true to the mount".to_owned();
                    findings.push(about(service, mount, "volume-is-read-only", fault, fix));
                }
                let (_, demand) =
                    demands.entry(volume.name()).or_insert((volume, Demand::default()));
                demand.add(service, mount);
            }
            mounts.push(Mount {
                service: service.name.to_owned(),
                source: source.clone(),
                target: mount.target.clone(),
                read_only: mount.read_only,
            });
        }
        findings.extend(not_last(service));
    }
    findings.extend(demands.values().filter_map(|(volume, demand)| demand.excess(volume)));
    mounts
}

fn unresolved(service: &Service<'_>, mount: &Use) -> Finding {
    let (code, fault, advice, compose) = if mount.is_cluster {
        let fault = ", which is not a key of volumes, so stack deploy refuses the file";
        let compose = lines::external(&mount.source, &mount.source);
        ("undefined-volume", fault, "create the volume, and declare it as", compose)
    } else {
        let fault = " without type: cluster, so each node looks for a volume of its own instead";
        ("mount-type-not-cluster", fault, "write the mount as", lines::cluster_mount(mount))
    };
    about(service, mount, code, fault, step(advice, &compose)).with_detail("compose", compose)
}

fn not_last(service: &Service<'_>) -> Option<Finding> {
    let line = service.ends_otherwise.filter(|_| service.mounts.iter().any(|it| it.is_cluster))?;
    let name = shown(service.name);
    let message = format!(
        "service {name} ends its volumes with one that is not of type cluster: Docker up to 29.0 \
         tests only the last, and finds no node"
    );
    let finding = finding(Severity::Warning, "cluster-mount-not-last", line, message);
    Some(finding.with_fix("move a cluster mount to the end").with_detail("service", name))
}

impl Demand {
    fn add(&mut self, service: &Service<'_>, mount: &Use) {
        // A cluster is taken to have at least two nodes.
        let tasks = service.replicas.unwrap_or(2);
        self.line = mount.line;
        self.on_every_node |= service.replicas.is_none();
        self.tasks = self.tasks.saturating_add(tasks);
        self.writers = self.writers.saturating_add(if mount.read_only { 0 } else { tasks });
    }

    fn excess(&self, volume: &Volume) -> Option<Finding> {
        let (allowed, fix) = match (volume.scope(), volume.sharing()) {
            (Scope::Single, _) if self.on_every_node => ("one node", "use scope multi"),
            (_, Sharing::None) if self.tasks > 1 => ("one task", "use sharing all, or one task"),
            (_, Sharing::OneWriter) if self.writers > 1 => {
                ("one writer", "use sharing all, or make the other mounts read_only")
            }
            _ => return None,
        };
        let name = shown(volume.name());
        let message = format!("{name} serves {allowed} at a time, so the stack's others wait");
        let finding = finding(Severity::Warning, "volume-oversubscribed", self.line, message);
        Some(finding.with_fix(fix).with_detail("volume", name))
    }
}
