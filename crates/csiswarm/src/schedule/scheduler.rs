//! Applying the rules to each mount of a service on each node.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use csipath::Version;
use nodekit_types::{Finding, Report, Severity, Verdict};

use super::inspect::{Mount, Node, Service};
use super::rules::{Candidate, Rule};
use super::{Diagnosis, NodeVerdict, Snapshot};
use crate::text::{listed, shown};
use crate::{Error, ErrorKind, Result};

const MAX_MOUNTS: usize = 256;
/// In steps: one for each volume, topology and segment that a mount tries on a node.
const MAX_WORK: usize = 10_000_000;
/// The steps that keeping the reason for one refusal counts as.
const EXPLAINING: usize = 16;
/// How many volumes of a group get a finding for one mount on one node.
const MAX_EXPLAINED: usize = 16;
/// From this release the volume filter tests each cluster mount, and not only the last mount.
const TESTS_EVERY_MOUNT: Version = Version::new(29, 1, 0);

/// Something that stands against a node. `mount` and `volume` are places in [`Case`]'s lists.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle<'a> {
    NoCandidate { mount: usize },
    Broken { mount: usize, volume: usize, rule: Rule },
    LastMount { is_sure: bool },
    NoPlugin { driver: &'a str },
    Unavailable { state: &'a str },
}

struct Case<'a> {
    snapshot: &'a Snapshot,
    service: &'a Service,
    volumes: Vec<Candidate<'a>>,
    /// Each cluster mount, and the volumes that it may take.
    mounts: Vec<(&'a Mount, Vec<usize>)>,
    /// What stands against every node.
    last_mount: Option<Obstacle<'a>>,
}

fn candidates(snapshot: &Snapshot) -> Vec<Candidate<'_>> {
    let mut users = HashMap::<&str, (BTreeSet<&str>, bool)>::new();
    for task in snapshot.tasks.values() {
        for (id, read_only) in &task.holds {
            let (nodes, has_writer) = users.entry(id).or_default();
            nodes.insert(&task.node);
            *has_writer |= !read_only;
        }
    }
    let mut candidates = Vec::new();
    for volume in snapshot.volumes.values() {
        let (mut nodes, has_writer) = users.remove(volume.id.as_str()).unwrap_or_default();
        let seen = nodes.len();
        nodes.extend(volume.published_on.iter().map(String::as_str));
        candidates.push(Candidate {
            volume,
            has_unseen_user: nodes.len() > seen,
            nodes,
            has_writer,
        });
    }
    candidates
}

/// The verdict when both must hold.
fn both(one: Verdict, other: Verdict) -> Verdict {
    if one == Verdict::No || other == Verdict::Yes { one } else { other }
}

pub(super) fn run(snapshot: &Snapshot, service: &Service) -> Result<Diagnosis> {
    let case = Case::new(snapshot, service)?;
    let mut nodes: Vec<_> = snapshot.nodes.values().collect();
    nodes.sort_by_key(|node| &node.hostname);
    let judged: Vec<_> = nodes.into_iter().map(|node| (node, case.judge(node))).collect();
    let is_given = |verdict: &Verdict| judged.iter().any(|(_, (given, _))| given == verdict);
    let verdict =
        [Verdict::Yes, Verdict::Unknown].into_iter().find(is_given).unwrap_or(Verdict::No);

    let mut hit = BTreeMap::<Obstacle<'_>, Vec<&str>>::new();
    for (node, (_, obstacles)) in &judged {
        obstacles.iter().for_each(|it| hit.entry(*it).or_default().push(&node.hostname));
    }
    let findings: BTreeMap<_, _> =
        hit.iter().map(|(it, nodes)| (it, case.finding(*it, nodes, verdict))).collect();
    let nodes = judged.iter().map(|(node, (verdict, obstacles))| {
        let codes: BTreeSet<_> = obstacles.iter().map(|it| findings[it].code()).collect();
        let (id, hostname) = (node.id.clone(), node.hostname.clone());
        NodeVerdict { id, hostname, verdict: *verdict, codes: codes.into_iter().collect() }
    });
    let nodes = nodes.collect();
    let mut report: Report = findings.into_values().chain(case.wrong_types()).collect();
    if service.has_constraints {
        report.push_unchecked("the service's placement constraints, which may rule out more nodes");
    }
    Ok(Diagnosis { service: service.name.clone(), verdict, nodes, report })
}

impl<'a> Case<'a> {
    fn new(snapshot: &'a Snapshot, service: &'a Service) -> Result<Self> {
        let wanted = || service.mounts.iter().filter(|mount| mount.kind == "cluster");
        if wanted().count() > MAX_MOUNTS {
            let message = format!("the service has more than {MAX_MOUNTS} cluster mounts");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let volumes = candidates(snapshot);
        let mut by_source = HashMap::<String, (Vec<usize>, usize)>::new();
        for (place, Candidate { volume, .. }) in volumes.iter().enumerate() {
            let work = 1 + volume.accessible.iter().map(|it| 1 + it.0.len()).sum::<usize>();
            for source in [volume.name.clone(), format!("group:{}", volume.group)] {
                let entry = by_source.entry(source).or_default();
                entry.0.push(place);
                entry.1 += work;
            }
        }
        let (mut mounts, mut work) = (Vec::new(), 0usize);
        for mount in wanted() {
            let (places, each) = by_source.get(&mount.source).cloned().unwrap_or((Vec::new(), 1));
            let each = each + EXPLAINING * places.len().min(MAX_EXPLAINED);
            work = work.saturating_add(each.saturating_mul(snapshot.nodes.len()));
            if work > MAX_WORK {
                let message =
                    "the diagnosis would take over ten million steps; inspect fewer nodes";
                return Err(Error::new(ErrorKind::TooLarge, message));
            }
            mounts.push((mount, places));
        }
        let is_other =
            |last: &Mount| last.kind != "cluster" && !by_source.contains_key(&last.source);
        let leader = snapshot.nodes.values().find(|node| node.is_leader).and_then(|it| it.engine);
        let is_hit = !mounts.is_empty()
            && service.mounts.last().is_some_and(is_other)
            && leader.is_none_or(|engine| engine < TESTS_EVERY_MOUNT);
        let last_mount = is_hit.then_some(Obstacle::LastMount { is_sure: leader.is_some() });
        Ok(Self { snapshot, service, volumes, mounts, last_mount })
    }

    /// Gives each mount a volume in turn, as the scheduler does once it has chosen a node.
    fn judge(&self, node: &'a Node) -> (Verdict, BTreeSet<Obstacle<'a>>) {
        if let Some(state) = &node.unavailable {
            return (Verdict::No, [Obstacle::Unavailable { state }].into());
        }
        let mut obstacles = BTreeSet::from_iter(self.last_mount);
        let mut verdict = match self.last_mount {
            Some(Obstacle::LastMount { is_sure: true }) => Verdict::No,
            Some(_) => Verdict::Unknown,
            None => Verdict::Yes,
        };
        let mut held = HashMap::new();
        for (mount, (wanted, places)) in self.mounts.iter().enumerate() {
            let broken = |volume: &usize| {
                (
                    self.volumes[*volume].broken_rule(wanted, node, held.get(volume).copied()),
                    *volume,
                )
            };
            let mut outcomes: Vec<_> = places.iter().map(broken).collect();
            if let Some(&(_, volume)) = outcomes.iter().find(|(rule, _)| rule.is_none()) {
                held.insert(volume, wanted.read_only);
                let driver = &self.volumes[volume].volume.driver;
                if !has_plugin(node, driver) {
                    obstacles.insert(Obstacle::NoPlugin { driver });
                }
                continue;
            }
            let is_unsure = |(rule, _): &(Option<Rule>, usize)| *rule == Some(Rule::WriterUnknown);
            outcomes.sort_by_key(|outcome| !is_unsure(outcome));
            let is_open = outcomes.first().is_some_and(is_unsure);
            verdict = both(verdict, if is_open { Verdict::Unknown } else { Verdict::No });
            if outcomes.is_empty() {
                obstacles.insert(Obstacle::NoCandidate { mount });
            }
            for (rule, volume) in outcomes.into_iter().take(MAX_EXPLAINED) {
                obstacles.extend(rule.map(|rule| Obstacle::Broken { mount, volume, rule }));
            }
        }
        (verdict, obstacles)
    }

    fn finding(&self, obstacle: Obstacle<'_>, nodes: &[&str], verdict: Verdict) -> Finding {
        let mut severity = match verdict {
            Verdict::Yes => Severity::Info,
            Verdict::Unknown => Severity::Warning,
            Verdict::No => Severity::Error,
        };
        let mut volume_name = None;
        let (code, message, fix) = match obstacle {
            Obstacle::NoCandidate { mount } => {
                let source = &self.mounts[mount].0.source;
                volume_name = Some(shown(source));
                let (message, fix) = self.why_absent(source);
                ("volume-not-found", message, fix)
            }
            Obstacle::Broken { mount, volume, rule } => {
                let hostname =
                    |id: &str| shown(self.snapshot.nodes.get(id).map_or(id, |node| &node.hostname));
                let (code, fault, fix) = self.volumes[volume].explain(rule, hostname);
                let name = volume_name.insert(shown(&self.volumes[volume].volume.name));
                let target = shown(&self.mounts[mount].0.target);
                (code, format!("the mount at {target} is denied the volume {name}: {fault}"), fix)
            }
            Obstacle::LastMount { is_sure } => {
                let leader = if is_sure { "is that old" } else { "is not known" };
                let message = format!(
                    "the service's last mount is not of type cluster: Docker up to 29.0 tests only \
                     the last, and the leader's version {leader}"
                );
                ("cluster-mount-not-last", message, "move a cluster mount to the end".to_owned())
            }
            Obstacle::NoPlugin { driver } => {
                severity = Severity::Warning;
                let message = format!(
                    "the plugin {} is not reported; Swarm places tasks regardless, and they do \
                     not start",
                    shown(driver)
                );
                ("node-lacks-plugin", message, "install and enable it on every node".to_owned())
            }
            Obstacle::Unavailable { state } => {
                if self.snapshot.nodes.values().any(|node| node.unavailable.is_none()) {
                    severity = Severity::Info;
                }
                let message = format!("a node whose state is {state} gets no task");
                ("node-unavailable", message, "make it ready and active".to_owned())
            }
        };
        let place = match nodes.len() {
            count if count > 1 && count == self.snapshot.nodes.len() => "every node".to_owned(),
            _ => listed(nodes),
        };
        let finding = Finding::new(severity, code, format!("on {place}, {message}")).with_fix(fix);
        volume_name.into_iter().fold(finding, |finding, name| finding.with_detail("volume", name))
    }

    /// Why nothing answers to `source`, going by what nearly does, and the fix.
    fn why_absent(&self, source: &str) -> (String, String) {
        let asked = shown(source);
        if let Some(group) = asked.strip_prefix("group:") {
            let fix = "create one with docker volume create --group".to_owned();
            return (format!("no cluster volume is in the group {group}"), fix);
        }
        let message = format!("no cluster volume has the name {asked}");
        let near = self.snapshot.volumes.values().find_map(|volume| {
            let stack = source.strip_suffix(volume.name.as_str());
            let difference = if stack.is_some_and(|stack| stack.ends_with('_')) {
                "lacks the stack's prefix"
            } else if volume.name.eq_ignore_ascii_case(source) {
                "differs in letter case"
            } else if volume.id == source {
                "has that as its id, by which it cannot be mounted"
            } else {
                return None;
            };
            Some((shown(&volume.name), difference))
        });
        match near {
            Some((name, difference)) => (
                format!("{message}; {name} {difference}"),
                format!("mount {name}: in a compose file, give it external: true and that name"),
            ),
            None if self.snapshot.local_volumes.contains(source) => (
                format!("{message}; the volume of that name is an ordinary one"),
                "create it again with the plugin as --driver, and with --type".to_owned(),
            ),
            None => (message, "create it with docker volume create: stack deploy does not".into()),
        }
    }

    /// Mounts that name a cluster volume, but not as one.
    fn wrong_types(&self) -> impl Iterator<Item = Finding> {
        let is_wrong =
            |it: &&Mount| it.kind == "volume" && self.snapshot.volumes.contains_key(&it.source);
        self.service.mounts.iter().filter(is_wrong).map(|mount| {
            let name = shown(&mount.source);
            let message = format!(
                "the cluster volume {name} is mounted with type volume, so each node looks for a \
                 volume of its own instead"
            );
            let finding = Finding::new(Severity::Error, "mount-type-not-cluster", message);
            finding.with_fix("mount it with type cluster").with_detail("volume", name)
        })
    }
}

/// Docker takes a plugin's name with or without its default tag.
fn has_plugin(node: &Node, driver: &str) -> bool {
    let bare = driver.strip_suffix(":latest").unwrap_or(driver);
    node.plugins.contains_key(bare) || node.plugins.contains_key(&format!("{bare}:latest"))
}
