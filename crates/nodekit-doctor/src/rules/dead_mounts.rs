//! Workloads whose mount of a volume is no longer the one at its target path.
//!
//! A plugin that mounts a volume again does so on the host. A running container keeps the old mount.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use csipath::shared::mount_again;
use csipath::{ParsedPath, Role};
use mountns::Mount;
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use super::health::Conditions;
use super::messages;
use super::outcome::Outcome;
use crate::facts::{Condition, Contents, Probes};
use crate::faults::DeadMount;
use crate::node::{Namespace, Node, Volume, source_of};

fn parse_target(path: &Path) -> Option<ParsedPath> {
    csipath::parse(path).into_iter().find(|parsed| parsed.role() == Role::Target)
}

/// The targets of each workload. Swarm's belong to none, and are under the empty name.
struct Targets<'a, 't> {
    mounted: HashMap<&'t str, Vec<&'a Volume<'t>>>,
    /// The workloads that have a target with nothing on it.
    with_bare_target: HashSet<String>,
}

impl<'a, 't> Targets<'a, 't> {
    fn new(node: &'a Node<'t>, probes: &Probes) -> Self {
        let mut mounted: HashMap<_, Vec<_>> = HashMap::new();
        for volume in node
            .volumes()
            .filter(|it| it.parsed.role() == Role::Target && it.parsed.remainder().is_none())
        {
            mounted.entry(volume.parsed.workload().unwrap_or_default()).or_default().push(volume);
        }
        let bare = probes.directories.iter().filter(|it| it.contents != Contents::Volume);
        let with_bare_target =
            bare.filter_map(|it| Some(parse_target(&it.path)?.workload()?.to_owned()));
        Self { mounted, with_bare_target: with_bare_target.collect() }
    }

    fn of(&self, workload: Option<&str>) -> &[&'a Volume<'t>] {
        self.mounted.get(workload.unwrap_or_default()).map_or(&[], Vec::as_slice)
    }

    /// Finds the target of a dead mount without the runtime's config. Repairing the wrong one would
    /// give a workload another volume, so there must be no second possibility.
    fn only_match(
        &self,
        workload: &str,
        container: &Namespace,
        dead: Mount<'_>,
    ) -> Option<&'a Volume<'t>> {
        let is_alike = |it: Mount<'_>| {
            (it.fs_type(), it.source(), it.root()) == (dead.fs_type(), dead.source(), dead.root())
        };
        let is_in_use =
            |target: &Volume<'_>| container.table.on_device(target.mount.device()).next().is_some();
        let mut matches =
            self.of(Some(workload)).iter().filter(|it| is_alike(it.mount) && !is_in_use(it));
        let has_rival = container.table.iter().any(|it| {
            is_alike(it)
                && it.device() != dead.device()
                && !self
                    .of(Some(workload))
                    .iter()
                    .any(|target| target.mount.device() == it.device())
        });
        let is_certain = !has_rival && !self.with_bare_target.contains(workload);
        matches.next().copied().filter(|_| is_certain && matches.next().is_none())
    }
}

pub(super) fn check<'t>(
    node: &Node<'t>,
    probes: &Probes,
    conditions: &Conditions<'_>,
    outcome: &mut Outcome,
) {
    let detached = node.detached_mounts();
    if detached.is_empty() {
        return;
    }
    let targets = Targets::new(node, probes);
    let requested = node.survey.requested_binds.iter();
    let requested: HashMap<_, _> =
        requested.map(|it| ((it.namespace, &*it.destination), &*it.source)).collect();
    let with_config: HashSet<_> = requested.keys().map(|(namespace, _)| *namespace).collect();
    let mut findings = Vec::new();
    for (container, mounts) in detached {
        let workload = node.workload_of(container);
        for mount in mounts {
            let condition = conditions.of(container, mount);
            let is_dead = matches!(condition, Some(Condition::Broken(_) | Condition::Hung));
            let asked = requested
                .get(&(container.pid, mount.mount_point()))
                .and_then(|it| parse_target(it));
            let target = match (&asked, workload) {
                (Some(asked), _) => targets
                    .of(asked.workload())
                    .iter()
                    .copied()
                    .find(|it| it.parsed.volume() == asked.volume()),
                (None, Some(workload)) if is_dead && !with_config.contains(&container.pid) => {
                    targets.only_match(workload, container, mount)
                }
                _ => None,
            };
            let parsed = asked.as_ref().or(target.map(|target| target.parsed));
            // Containers often have a bind mount of a file that has since been replaced.
            let is_volume = parsed.is_some() || (is_dead && !mount.is_deleted());
            if !is_volume || target.is_some_and(|it| source_of(it.mount) == source_of(mount)) {
                continue;
            }
            let is_working =
                |it: &&Volume<'_>| conditions.of(node.view_with(it).namespace, it.mount).is_none();
            let case = Case { container, mount, parsed, live: target.filter(is_working) };
            match condition {
                Some(Condition::Broken(fault)) => findings.push(case.dead(node, fault, outcome)),
                Some(Condition::Hung) => {
                    findings.push(case.dead(node, "its server does not answer", outcome))
                }
                Some(Condition::Unknown(reason)) => outcome.report.push_unchecked(format!(
                    "the health of {} in {}: {reason}",
                    printable(mount.mount_point()),
                    node.container_label(container).text
                )),
                None => findings.extend(case.stale(node, target.is_some())),
            }
        }
    }
    outcome.report.extend(findings);
}

/// A container's mount, and what is known of the volume that it was.
struct Case<'a, 't> {
    container: &'t Namespace,
    mount: Mount<'t>,
    parsed: Option<&'a ParsedPath>,
    /// The mount at its target, if that works.
    live: Option<&'a Volume<'t>>,
}

impl Case<'_, '_> {
    fn finding(
        &self,
        node: &Node<'_>,
        severity: Severity,
        code: &'static str,
        problem: &str,
        fix: String,
    ) -> Finding {
        let label = node.container_label(self.container);
        let volume = self
            .parsed
            .and_then(ParsedPath::volume)
            .map(|it| format!(" of volume {}", printable(it)));
        let (volume, at) = (volume.unwrap_or_default(), self.mount.mount_point());
        let message =
            format!("in {}, the mount{volume} at {} {problem}", label.text, printable(at));
        let finding = Finding::new(severity, code, message).with_fix(fix).with_path(at);
        let target = Vec::from_iter(self.parsed.map(|parsed| (parsed.path(), parsed)));
        label.add_to(messages::with_volumes(node, finding, &target))
    }

    fn dead(&self, node: &Node<'_>, fault: &str, outcome: &mut Outcome) -> Finding {
        let restart = messages::restart(&node.container_label(self.container));
        let view = self.live.map_or(node.host(), |target| node.view_with(target));
        outcome.faults.dead_mounts.push(DeadMount {
            container: node.process(self.container),
            dead: self.mount.into(),
            orchestrator: node.process(view.namespace),
            target: self.live.map(|target| target.mount.into()),
            volume: self.parsed.map_or("the volume".into(), |it| node.volume_label(it).text),
        });
        let (state, fix) = match (self.live, self.parsed) {
            (Some(_), _) => {
                let fix = format!(
                    "run `nodekit repair`, which puts the working volume into the running container. Or {restart}"
                );
                (". The volume has been mounted again on the node, and works there", fix)
            }
            (None, Some(parsed)) => ("", mount_again(parsed.orchestrator()).to_owned()),
            (None, None) => ("", restart.to_owned()),
        };
        self.finding(
            node,
            Severity::Error,
            "workload-mount-dead",
            &format!("is dead: {}{state}", printable(fault)),
            fix,
        )
    }

    fn stale(&self, node: &Node<'_>, is_target_mounted: bool) -> Option<Finding> {
        let parsed = self.parsed?;
        let target = printable(parsed.path());
        let (problem, fix) = match is_target_mounted {
            true => (
                format!("works, but {target} now has another mount, which may have other files"),
                messages::restart(&node.container_label(self.container)),
            ),
            false => (
                format!(
                    "works, but {target} is no longer mounted. If the container restarts, it will get the node's own disk"
                ),
                mount_again(parsed.orchestrator()),
            ),
        };
        Some(self.finding(
            node,
            Severity::Warning,
            "workload-mount-stale",
            &problem,
            fix.to_owned(),
        ))
    }
}
