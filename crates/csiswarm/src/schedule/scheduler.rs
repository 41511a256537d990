//! Applies the scheduler's rules to each mount of a service on each node.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use nodekit_types::{Report, Verdict};

use super::choice::{Choices, Options, Request};
use super::constraint::excludes;
use super::diagnosis::{Diagnosis, NodeVerdict};
use super::rules::{Candidate, Rule, candidates};
use super::snapshot::{Mount, Node, Service, Snapshot, Task};
use crate::{Error, Result};

const MAX_MOUNTS: usize = 256;
/// How many of a service's constraints are tested on each node.
const MAX_CONSTRAINTS: usize = 256;
/// A step is one volume, topology or segment that is tested for one mount on one node.
const MAX_STEPS: usize = 10_000_000;
/// The number of steps that recording the reason for one rejection counts as.
const STEPS_PER_REASON: usize = 16;
/// How many volumes of a group get a finding for one mount on one node.
pub(super) const MAX_REASONS: usize = 16;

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
pub(super) enum Reason<'a> {
    EngineLacksCsi { is_leader: bool },
    Preparing { out_of_reach: Option<usize>, is_stuck: bool },
    NeverPublished { volume: usize },
    SchedulerRefuses,
    SchedulerRetries { volume: usize },
    VolumeNotFound { mount: usize },
    HiddenByLocalVolume { mount: usize },
    OutOfReach { volume: usize, is_in_group: bool },
    BrokenRule { mount: usize, volume: usize, rule: Rule },
    MayBeStarved { mount: usize },
    FollowsRepeat { mount: usize },
    LastMountNotCluster { is_certain: bool },
    PluginMissing { driver: &'a str },
    NodeUnavailable { state: &'a str },
}

impl Reason<'_> {
    /// Returns true if the scheduler's volume filter may refuse a node for this reason.
    fn is_refusal(&self) -> bool {
        matches!(
            self,
            Self::VolumeNotFound { .. }
                | Self::HiddenByLocalVolume { .. }
                | Self::BrokenRule { .. }
                | Self::MayBeStarved { .. }
                | Self::LastMountNotCluster { .. }
        )
    }
}

/// Whether a task can get its volumes on one node, and the reasons to doubt it.
struct NodeCheck<'a> {
    verdict: Verdict,
    reasons: BTreeSet<Reason<'a>>,
}

impl<'a> NodeCheck<'a> {
    /// Adds a reason, and lowers the verdict to `verdict` if it is higher.
    fn add(&mut self, verdict: Verdict, reason: Reason<'a>) {
        if self.verdict == Verdict::Yes || verdict == Verdict::No {
            self.verdict = verdict;
        }
        self.reasons.insert(reason);
    }

    fn is_refused(&self) -> bool {
        self.reasons.iter().any(Reason::is_refusal)
    }
}

fn no_or_unknown(is_certain: bool) -> Verdict {
    if is_certain { Verdict::No } else { Verdict::Unknown }
}

/// A model of Swarm's scheduler, as far as it concerns the volumes of one service.
pub(super) struct Scheduler<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) service: &'a Service,
    pub(super) volumes: Vec<Candidate<'a>>,
    pub(super) mounts: Vec<Request<'a>>,
    /// A [`Reason::LastMountNotCluster`], which applies to every node.
    last_mount: Option<Reason<'a>>,
    /// The leader creates and attaches the volumes of every node.
    leader_lacks_csi: bool,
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
        let last_mount = match leader
            .map_or(Verdict::Unknown, |it| it.engine.checks_only_last_mount())
        {
            _ if mounts.is_empty() || !service.mounts.last().is_some_and(has_no_volume) => None,
            Verdict::No => None,
            verdict => Some(Reason::LastMountNotCluster { is_certain: verdict == Verdict::Yes }),
        };
        let leader_lacks_csi = leader.is_some_and(|leader| leader.engine.cannot_run_csi());
        Ok(Self { snapshot, service, volumes, mounts, last_mount, leader_lacks_csi })
    }

    /// Returns the service's tasks.
    pub(super) fn tasks(&self) -> impl Iterator<Item = &'a Task> {
        self.snapshot.tasks.values().filter(|task| task.service == self.service.id)
    }

    fn diagnose(&self) -> Diagnosis {
        let mut nodes: Vec<_> = self.snapshot.nodes.values().collect();
        nodes.sort_by_key(|node| &node.hostname);
        let mut checks: Vec<_> = nodes.iter().map(|node| self.check_node(node)).collect();
        self.check_waiting_tasks(&nodes, &mut checks);
        self.check_preparing_tasks(&nodes, &mut checks);

        let mut verdict = Verdict::No;
        let mut results = Vec::new();
        // For each reason, the indexes of the results that it applies to.
        let mut affected = BTreeMap::<Reason<'_>, Vec<usize>>::new();
        for (index, (node, check)) in nodes.iter().zip(checks).enumerate() {
            if verdict == Verdict::No || check.verdict == Verdict::Yes {
                verdict = check.verdict;
            }
            for reason in check.reasons {
                affected.entry(reason).or_default().push(index);
            }
            let (id, hostname) = (node.id.clone(), node.hostname.clone());
            results.push(NodeVerdict { id, hostname, verdict: check.verdict, codes: Vec::new() });
        }

        let mut findings = Vec::new();
        for (reason, indexes) in affected {
            let nodes: Vec<_> = indexes.iter().map(|index| nodes[*index]).collect();
            let finding = self.explain(reason, &nodes, verdict);
            for index in indexes {
                let codes = &mut results[index].codes;
                if let Err(position) = codes.binary_search(&finding.code()) {
                    codes.insert(position, finding.code());
                }
            }
            findings.push(finding);
        }
        let mut report = Report::from_iter(findings);
        self.check_service(&mut report);
        Diagnosis { service: self.service.name.clone(), verdict, nodes: results, report }
    }

    fn check_node(&self, node: &'a Node) -> NodeCheck<'a> {
        if let Some(state) = &node.unavailable {
            return NodeCheck {
                verdict: Verdict::No,
                reasons: [Reason::NodeUnavailable { state }].into(),
            };
        }
        let (mut check, doubt) = self.assign(node, false);
        if let Some(doubt) = doubt {
            let (hopeful, _) = self.assign(node, true);
            check.reasons.extend(hopeful.reasons);
            if hopeful.verdict != check.verdict {
                check.verdict = Verdict::Unknown;
                check.reasons.insert(doubt);
            }
        }
        if let Some(reason @ Reason::LastMountNotCluster { is_certain }) = self.last_mount {
            check.add(no_or_unknown(is_certain), reason);
        }
        if self.lacks_csi(node) && !self.mounts.is_empty() {
            check.add(Verdict::No, Reason::EngineLacksCsi { is_leader: self.leader_lacks_csi });
        }
        check
    }

    fn lacks_csi(&self, node: &Node) -> bool {
        self.leader_lacks_csi || node.engine.cannot_run_csi()
    }

    /// Assigns a volume to each mount in turn, as Swarm does once it has chosen a node. Also returns
    /// a rule that is not known to be broken, which counts as broken unless `is_hopeful`.
    fn assign(&self, node: &'a Node, is_hopeful: bool) -> (NodeCheck<'a>, Option<Reason<'a>>) {
        let mut check = NodeCheck { verdict: Verdict::Yes, reasons: BTreeSet::new() };
        let mut choices = Choices::new(&self.volumes, &self.mounts, node, is_hopeful);
        let (unlucky, mut doubt) = (choices.matter.then(|| choices.clone()), None);
        for (mount, request @ (spec, indexes)) in self.mounts.iter().enumerate() {
            let Options { usable, rejected } = choices.next(request);
            let broken =
                |&(volume, rule): &(usize, Rule)| Reason::BrokenRule { mount, volume, rule };
            doubt = doubt.or(rejected.iter().find(|(_, rule)| !rule.is_certain()).map(broken));
            let is_far = |volume: &usize| self.volumes[*volume].is_out_of_reach(node);
            let near = usable.iter().copied().find(|volume| !is_far(volume));
            let far = usable.iter().copied().find(is_far);
            if let Some(volume) = far {
                // Swarm picks any volume of a group.
                let is_in_group = indexes.len() > 1;
                check
                    .add(no_or_unknown(near.is_none()), Reason::OutOfReach { volume, is_in_group });
            }
            if let Some(volume) = near.or(far) {
                choices.take(volume, spec);
                let driver = &self.volumes[volume].volume.driver;
                if !node.has_plugin(driver) && !self.lacks_csi(node) {
                    check.add(Verdict::Yes, Reason::PluginMissing { driver });
                }
            } else if !rejected.is_empty() {
                rejected.iter().take(MAX_REASONS).for_each(|it| check.add(Verdict::No, broken(it)));
            } else if !self.snapshot.has_every_volume
                && self.snapshot.local_volumes.contains(&spec.source)
            {
                check.add(Verdict::Unknown, Reason::HiddenByLocalVolume { mount });
            } else {
                check.add(Verdict::No, Reason::VolumeNotFound { mount });
            }
        }
        if !check.is_refused()
            && let Some(mount) = unlucky.and_then(|choices| choices.starved(&self.mounts))
        {
            check.add(Verdict::Unknown, Reason::MayBeStarved { mount });
        }
        if let Some(mount) = choices.after_repeat(&self.mounts) {
            check.add(Verdict::Unknown, Reason::FollowsRepeat { mount });
        }
        (check, doubt)
    }

    /// Looks for a task that the scheduler did not serve although the rules allow it.
    fn check_waiting_tasks(&self, nodes: &[&Node], checks: &mut [NodeCheck<'a>]) {
        let current = || self.tasks().filter(|task| task.mounts == self.service.mounts);
        if self.mounts.is_empty() || !current().any(|it| it.refusals > 0 || it.waits_silently) {
            return;
        }
        // Swarm tests the constraints first, and counts a node only for the first test that it fails.
        let constraints = self.service.constraints.iter().take(MAX_CONSTRAINTS);
        let refused: HashSet<_> = (nodes.iter().zip(&*checks))
            .filter(|(node, check)| {
                check.is_refused() && !constraints.clone().any(|it| excludes(it, node))
            })
            .map(|(node, _)| node.id.as_str())
            .collect();
        let is_unexplained = |task: &Task| match self.snapshot.nodes.get(&task.node) {
            Some(node) => node.unavailable.is_none() && !refused.contains(node.id.as_str()),
            None => task.node.is_empty() && task.refusals > refused.len(),
        };
        let mut matching = self.mounts.iter().flat_map(|(_, indexes)| indexes);
        let (verdict, reason) = match matching.find(|it| !self.volumes[**it].volume.is_active()) {
            _ if current().any(|it| it.refusals > 0 && is_unexplained(it)) => {
                (Verdict::No, Reason::SchedulerRefuses)
            }
            Some(&volume) if current().any(|it| it.waits_silently) => {
                (Verdict::Unknown, Reason::SchedulerRetries { volume })
            }
            _ => return,
        };
        for (node, check) in nodes.iter().zip(checks) {
            if node.unavailable.is_none() && !check.is_refused() {
                check.add(verdict, reason);
            }
        }
    }

    /// Looks for tasks that were given a node and volumes, and still wait for those volumes.
    fn check_preparing_tasks(&self, nodes: &[&Node], checks: &mut [NodeCheck<'a>]) {
        let node_indexes: HashMap<_, _> = nodes.iter().map(|node| &node.id).zip(0..).collect();
        let volume_indexes: HashMap<_, _> =
            self.volumes.iter().map(|it| &it.volume.id).zip(0usize..).collect();
        for task in self.tasks().filter(|task| task.state == "preparing") {
            let Some(&index) = node_indexes.get(&task.node) else { continue };
            let (node, check): (&Node, _) = (nodes[index], &mut checks[index]);
            let volumes = task.volumes.keys().filter_map(|id| volume_indexes.get(id).copied());
            let awaited: Vec<_> =
                volumes.filter(|it| self.volumes[*it].preparing_on.contains(&*node.id)).collect();
            if awaited.is_empty() || node.unavailable.is_some() {
                continue;
            }
            let is_unpublished =
                |it: &&usize| !self.volumes[**it].volume.published_on.contains(&node.id);
            if !task.miscounted_sources.is_empty()
                && let Some(&volume) = awaited.iter().find(is_unpublished)
            {
                check.add(Verdict::No, Reason::NeverPublished { volume });
                continue;
            }
            let out_of_reach =
                awaited.iter().copied().find(|it| self.volumes[*it].is_out_of_reach(node));
            let is_stuck = out_of_reach.is_some()
                || node.engine.cannot_run_csi()
                || awaited.iter().any(|it| !node.has_plugin(&self.volumes[*it].volume.driver));
            if let Some(volume) = out_of_reach {
                check.reasons.remove(&Reason::OutOfReach { volume, is_in_group: false });
            }
            check.add(no_or_unknown(is_stuck), Reason::Preparing { out_of_reach, is_stuck });
        }
    }
}
