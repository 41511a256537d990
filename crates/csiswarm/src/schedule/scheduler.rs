//! Applies the scheduler's rules to each mount of a service on each node.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use csipath::Version;
use nodekit_types::{Finding, Report, Severity, Verdict};

use super::diagnosis::{Diagnosis, NodeVerdict};
use super::rules::{Candidate, Rule, candidates};
use super::snapshot::{Mount, Node, Service, Snapshot};
use crate::text::{escape, list_names};
use crate::{Error, Result};

const MAX_MOUNTS: usize = 256;
/// A step is one volume, topology or segment that is tested for one mount on one node.
const MAX_STEPS: usize = 10_000_000;
/// The number of steps that recording the reason for one rejection counts as.
const STEPS_PER_REASON: usize = 16;
/// How many volumes of a group get a finding for one mount on one node.
const MAX_REASONS: usize = 16;
/// From this version, Swarm's volume filter checks every cluster mount and not only the last mount.
const CHECKS_EVERY_MOUNT: Version = Version::new(29, 1, 0);

impl Snapshot {
    /// Determines for each node whether one more task of a service could get its volumes there.
    ///
    /// `service` is the service's name or id. It may be `None` if the snapshot has only one.
    /// [`Snapshot`] has an example.
    ///
    /// # Errors
    ///
    /// Fails with `NotFound` if the snapshot has no node or no such service, and with
    /// `InvalidInput` if several services match. Fails with `TooLarge` if the service has more than
    /// 256 cluster mounts, or if the diagnosis would take more than ten million steps. That is
    /// about 1,000 nodes with a group of 9,000 volumes.
    pub fn diagnose(&self, service: Option<&str>) -> Result<Diagnosis> {
        Ok(Scheduler::new(self, self.select_service(service)?)?.diagnose())
    }
}

/// A reason why a task may not run on a node. `mount` and `volume` are indexes into the lists of
/// [`Scheduler`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason<'a> {
    VolumeNotFound { mount: usize },
    BrokenRule { mount: usize, volume: usize, rule: Rule },
    LastMountNotCluster { is_version_known: bool },
    PluginMissing { driver: &'a str },
    NodeUnavailable { state: &'a str },
}

/// A model of Swarm's scheduler, as far as it concerns the volumes of one service.
struct Scheduler<'a> {
    snapshot: &'a Snapshot,
    service: &'a Service,
    volumes: Vec<Candidate<'a>>,
    /// Each cluster mount, and the indexes of the volumes that match its source.
    mounts: Vec<(&'a Mount, Vec<usize>)>,
    /// A [`Reason::LastMountNotCluster`], which applies to every node.
    last_mount: Option<Reason<'a>>,
}

impl<'a> Scheduler<'a> {
    fn new(snapshot: &'a Snapshot, service: &'a Service) -> Result<Self> {
        let cluster_mounts = || service.mounts.iter().filter(|mount| mount.kind == "cluster");
        if cluster_mounts().count() > MAX_MOUNTS {
            let message = format!("the service has more than {MAX_MOUNTS} cluster mounts");
            return Err(Error::too_large(message));
        }
        let volumes = candidates(snapshot);
        // For each possible source of a mount: the matching volumes, and the steps to test them.
        let mut by_source = HashMap::<String, (Vec<usize>, usize)>::new();
        for (index, Candidate { volume, .. }) in volumes.iter().enumerate() {
            let topologies = volume.accessible_topology.iter();
            let steps = 1 + topologies.map(|topology| 1 + topology.0.len()).sum::<usize>();
            for source in [volume.name.clone(), format!("group:{}", volume.group)] {
                let (indexes, total) = by_source.entry(source).or_default();
                indexes.push(index);
                *total += steps;
            }
        }
        let (mut mounts, mut total) = (Vec::new(), 0usize);
        for mount in cluster_mounts() {
            let (indexes, steps) = by_source.get(&mount.source).cloned().unwrap_or((Vec::new(), 1));
            let steps_per_node = steps + STEPS_PER_REASON * indexes.len().min(MAX_REASONS);
            total = total.saturating_add(steps_per_node.saturating_mul(snapshot.nodes.len()));
            if total > MAX_STEPS {
                let message = "the diagnosis exceeds ten million steps; inspect fewer nodes";
                return Err(Error::too_large(message));
            }
            mounts.push((mount, indexes));
        }
        let has_no_volume =
            |last: &Mount| last.kind != "cluster" && !by_source.contains_key(&last.source);
        let leader = snapshot.nodes.values().find(|node| node.is_leader);
        let version = leader.and_then(|leader| leader.engine_version);
        let is_affected = !mounts.is_empty()
            && service.mounts.last().is_some_and(has_no_volume)
            && version.is_none_or(|version| version < CHECKS_EVERY_MOUNT);
        let reason = Reason::LastMountNotCluster { is_version_known: version.is_some() };
        Ok(Self { snapshot, service, volumes, mounts, last_mount: is_affected.then_some(reason) })
    }

    fn diagnose(&self) -> Diagnosis {
        let mut nodes: Vec<_> = self.snapshot.nodes.values().collect();
        nodes.sort_by_key(|node| &node.hostname);
        let mut verdict = Verdict::No;
        let mut results = Vec::new();
        // For each reason, the indexes of the results that it applies to.
        let mut affected = BTreeMap::<Reason<'_>, Vec<usize>>::new();
        for (index, node) in nodes.into_iter().enumerate() {
            let (fits, reasons) = self.check_node(node);
            if verdict == Verdict::No || fits == Verdict::Yes {
                verdict = fits;
            }
            for reason in reasons {
                affected.entry(reason).or_default().push(index);
            }
            let (id, hostname) = (node.id.clone(), node.hostname.clone());
            results.push(NodeVerdict { id, hostname, verdict: fits, codes: Vec::new() });
        }

        let mut findings = Vec::new();
        for (reason, indexes) in affected {
            let hostnames: Vec<_> =
                indexes.iter().map(|index| &*results[*index].hostname).collect();
            let finding = self.explain(reason, &hostnames, verdict);
            for index in indexes {
                let codes = &mut results[index].codes;
                if let Err(position) = codes.binary_search(&finding.code()) {
                    codes.insert(position, finding.code());
                }
            }
            findings.push(finding);
        }
        findings.extend(self.service.mounts.iter().filter_map(|mount| self.check_type(mount)));
        let mut report = Report::from_iter(findings);
        if self.service.has_constraints {
            report.push_unchecked("the service's placement constraints, which may exclude nodes");
        }
        Diagnosis { service: self.service.name.clone(), verdict, nodes: results, report }
    }

    /// Assigns a volume to each mount in turn, as Swarm does once it has chosen a node.
    fn check_node(&self, node: &'a Node) -> (Verdict, BTreeSet<Reason<'a>>) {
        if let Some(state) = &node.unavailable {
            return (Verdict::No, [Reason::NodeUnavailable { state }].into());
        }
        let mut reasons = BTreeSet::from_iter(self.last_mount);
        let mut verdict = match self.last_mount {
            Some(Reason::LastMountNotCluster { is_version_known: true }) => Verdict::No,
            Some(_) => Verdict::Unknown,
            None => Verdict::Yes,
        };
        // The volumes that earlier mounts were assigned, and whether those mounts are read-only.
        let mut assigned = HashMap::new();
        'mounts: for (mount, (request, indexes)) in self.mounts.iter().enumerate() {
            let mut rejected = Vec::new();
            for &volume in indexes {
                let (candidate, earlier) = (&self.volumes[volume], assigned.get(&volume).copied());
                if let Some(rule) = candidate.broken_rule(request, node, earlier) {
                    rejected.push((volume, rule));
                    continue;
                }
                assigned.insert(volume, request.read_only);
                if !node.has_plugin(&candidate.volume.driver) {
                    reasons.insert(Reason::PluginMissing { driver: &candidate.volume.driver });
                }
                continue 'mounts;
            }
            // A volume that might be usable decides the verdict, so it must be among the reasons.
            rejected.sort_by_key(|(_, rule)| *rule != Rule::WriterUnknown);
            verdict = match rejected.first() {
                Some((_, Rule::WriterUnknown)) if verdict != Verdict::No => Verdict::Unknown,
                _ => Verdict::No,
            };
            if rejected.is_empty() {
                reasons.insert(Reason::VolumeNotFound { mount });
            }
            for (volume, rule) in rejected.into_iter().take(MAX_REASONS) {
                reasons.insert(Reason::BrokenRule { mount, volume, rule });
            }
        }
        (verdict, reasons)
    }

    /// Returns the finding for a reason that applies to `nodes`. `verdict` is that of the service.
    fn explain(&self, reason: Reason<'_>, nodes: &[&str], verdict: Verdict) -> Finding {
        let any_available = || self.snapshot.nodes.values().any(|node| node.unavailable.is_none());
        let severity = match (reason, verdict) {
            (Reason::PluginMissing { .. }, _) => Severity::Warning,
            (Reason::NodeUnavailable { .. }, _) if any_available() => Severity::Info,
            (_, Verdict::Yes) => Severity::Info,
            (_, Verdict::Unknown) => Severity::Warning,
            (_, Verdict::No) => Severity::Error,
        };
        let is_every_node = nodes.len() > 1 && nodes.len() == self.snapshot.nodes.len();
        let nodes = if is_every_node { "every node".to_owned() } else { list_names(nodes.iter()) };
        let finding = |code, message: String, fix: &str| {
            Finding::new(severity, code, format!("on {nodes}, {message}")).with_fix(fix)
        };
        match reason {
            Reason::VolumeNotFound { mount } => {
                let source = &self.mounts[mount].0.source;
                let (message, fix) = self.explain_not_found(source);
                finding("volume-not-found", message, &fix).with_detail("volume", escape(source))
            }
            Reason::BrokenRule { mount, volume, rule } => {
                let (code, cause, fix) = self.volumes[volume].explain(rule, self.snapshot);
                let name = escape(&self.volumes[volume].volume.name);
                let target = escape(&self.mounts[mount].0.target);
                let message = format!("the mount at {target} is denied the volume {name}: {cause}");
                finding(code, message, &fix).with_detail("volume", name)
            }
            Reason::LastMountNotCluster { is_version_known } => {
                let version = if is_version_known { "is that old" } else { "is not known" };
                let message = format!(
                    "the service's last mount is not of type cluster; Docker up to 29.0 checks \
                     only the last mount, and the leader's version {version}"
                );
                finding("cluster-mount-not-last", message, "move a cluster mount to the end")
            }
            Reason::PluginMissing { driver } => {
                let driver = escape(driver);
                let message = format!(
                    "the plugin {driver} is not reported; Swarm still assigns tasks there, and \
                     they do not start"
                );
                finding("node-lacks-plugin", message, "install and enable the plugin on every node")
            }
            Reason::NodeUnavailable { state } => {
                let message =
                    format!("Swarm assigns no tasks, because the node's state is {state}");
                finding("node-unavailable", message, "make the node ready and active")
            }
        }
    }

    /// Returns the message and the fix for a source that matches no volume. They mention a volume
    /// that nearly matches, if there is one.
    fn explain_not_found(&self, source: &str) -> (String, String) {
        let requested = escape(source);
        if let Some(group) = requested.strip_prefix("group:") {
            let fix = "create one with docker volume create --group".to_owned();
            return (format!("no cluster volume is in the group {group}"), fix);
        }
        let message = format!("no cluster volume has the name {requested}");
        for volume in self.snapshot.volumes.values() {
            let prefix = source.strip_suffix(volume.name.as_str());
            let difference = if prefix.is_some_and(|prefix| prefix.ends_with('_')) {
                "lacks the stack's prefix"
            } else if volume.name.eq_ignore_ascii_case(source) {
                "differs only in letter case"
            } else if volume.id == source {
                "has that as its id, but a volume cannot be mounted by id"
            } else {
                continue;
            };
            let name = escape(&volume.name);
            let fix = format!("mount {name}; in a compose file, set external: true and that name");
            return (format!("{message}; {name} {difference}"), fix);
        }
        if self.snapshot.local_volumes.contains(source) {
            let fix = "create it again with the plugin as --driver, and with --type".to_owned();
            return (format!("{message}; the volume of that name is an ordinary one"), fix);
        }
        (message, "create it with docker volume create, because stack deploy does not".to_owned())
    }

    /// Reports a mount that names a cluster volume, but has the type `volume`.
    fn check_type(&self, mount: &Mount) -> Option<Finding> {
        if mount.kind != "volume" || !self.snapshot.volumes.contains_key(&mount.source) {
            return None;
        }
        let name = escape(&mount.source);
        let message = format!(
            "the cluster volume {name} is mounted with type volume, so each node looks for a local \
             volume instead"
        );
        let finding = Finding::new(Severity::Error, "mount-type-not-cluster", message);
        Some(finding.with_fix("mount it with type cluster").with_detail("volume", name))
    }
}
