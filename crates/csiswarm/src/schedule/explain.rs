//! Writes the findings of a diagnosis.

use std::collections::BTreeSet;

use nodekit_types::{Finding, Report, Severity, Verdict};

use super::reach::constrain;
use super::scheduler::{MAX_REASONS, Reason, Scheduler};
use super::snapshot::{Mount, Node};
use crate::text::{escape, list_names};
use crate::usage::Usage;

const MOUNT_ONCE: &str = "mount each volume only once, and by its name if a group's can be shared";

impl Scheduler<'_> {
    /// Returns the finding for a reason that applies to `nodes`. `verdict` is that of the service.
    pub(super) fn explain(&self, reason: Reason<'_>, nodes: &[&Node], verdict: Verdict) -> Finding {
        let any_available = || self.snapshot.nodes.values().any(|node| node.unavailable.is_none());
        let severity = match (reason, verdict) {
            (Reason::PluginMissing { .. }, _) => Severity::Warning,
            (Reason::NodeUnavailable { .. }, _) if any_available() => Severity::Info,
            (Reason::Preparing { is_stuck: true, .. } | Reason::NeverPublished { .. }, _) => {
                Severity::Error
            }
            (Reason::Preparing { .. }, _) => Severity::Warning,
            (Reason::EngineLacksCsi { .. }, Verdict::Yes) => Severity::Warning,
            (Reason::OutOfReach { .. }, Verdict::Yes) if self.service.constraints.is_empty() => {
                Severity::Warning
            }
            (_, Verdict::Yes) => Severity::Info,
            (_, Verdict::Unknown) => Severity::Warning,
            (_, Verdict::No) => Severity::Error,
        };
        let is_every_node = nodes.len() > 1 && nodes.len() == self.snapshot.nodes.len();
        let hostnames = nodes.iter().map(|node| &node.hostname);
        let hostnames = if is_every_node { "every node".to_owned() } else { list_names(hostnames) };
        let finding = |code, message: String, fix: &str| {
            Finding::new(severity, code, format!("on {hostnames}, {message}")).with_fix(fix)
        };
        match reason {
            Reason::VolumeNotFound { mount } => {
                let source = &self.mounts[mount].0.source;
                let (message, fix) = self.explain_not_found(source);
                finding("volume-not-found", message, &fix).with_detail("volume", escape(source))
            }
            Reason::HiddenByLocalVolume { mount } => {
                let name = escape(&self.mounts[mount].0.source);
                let message = format!(
                    "it is not known whether the cluster volume {name} exists, because docker \
                     volume inspect shows the local volume of that name instead"
                );
                let fix = "run nodekit csi schedule with --service and without files";
                finding("volume-hidden-by-local", message, fix).with_detail("volume", name)
            }
            Reason::OutOfReach { volume, is_in_group } => {
                let (cause, mut fix) = self.explain_reach(volume, nodes);
                if is_in_group {
                    fix =
                        "mount a volume by its name, and constrain the service to its node".into();
                }
                let message =
                    format!("{cause}; Swarm ignores that, and a task there does not start");
                let name = escape(&self.volumes[volume].volume.name);
                finding("volume-out-of-reach", message, &fix).with_detail("volume", name)
            }
            Reason::Preparing { out_of_reach: Some(volume), .. } => {
                let (cause, fix) = self.explain_reach(volume, nodes);
                let message = format!("a task is stuck in Preparing, because {cause}");
                let name = escape(&self.volumes[volume].volume.name);
                finding("task-stuck-preparing", message, &fix).with_detail("volume", name)
            }
            Reason::Preparing { is_stuck: true, .. } => {
                let message = "a task is stuck in Preparing, because the plugin does not run there";
                let fix = format!("repair the plugin, or run {}", self.exclude(nodes));
                finding("task-stuck-preparing", message.to_owned(), &fix)
            }
            Reason::Preparing { .. } => {
                let message = "a task is in Preparing; unless it is still pulling its image, the \
                    plugin cannot publish its volume there, perhaps because of its topology";
                let fix = format!(
                    "read the node's daemon log; if the volume cannot go there, run {}",
                    self.exclude(nodes)
                );
                finding("task-stuck-preparing", message.to_owned(), &fix)
            }
            Reason::NeverPublished { volume } => {
                let name = escape(&self.volumes[volume].volume.name);
                let message = format!(
                    "a task is stuck in Preparing, because it was given one volume at two mounts, \
                     and Swarm then did not publish the volume {name}"
                );
                finding("task-stuck-preparing", message, MOUNT_ONCE).with_detail("volume", name)
            }
            Reason::FollowsRepeat { mount } => {
                let target = escape(&self.mounts[mount].0.target);
                let message = format!(
                    "two earlier mounts may get the same volume; Swarm then does not publish the \
                     volume of the mount at {target}, and the task stays in Preparing"
                );
                finding("volume-mounted-twice", message, MOUNT_ONCE)
            }
            Reason::SchedulerRefuses => {
                let message = "Swarm refuses a waiting task although its volumes meet every rule; \
                    the scheduler keeps the first state that it saw of a volume, so one that was \
                    created paused or drained stays so";
                let fix = "if the task keeps waiting, restart dockerd on the leader";
                finding("volume-stale-in-scheduler", message.to_owned(), fix)
            }
            Reason::SchedulerRetries { volume } => {
                let name = escape(&self.volumes[volume].volume.name);
                let message = format!(
                    "a task is pending with no error; the scheduler has not noticed that the volume \
                     {name} is no longer active, and may keep choosing it"
                );
                let fix = "if the task keeps waiting, restart dockerd on the leader";
                finding("volume-stale-in-scheduler", message, fix).with_detail("volume", name)
            }
            Reason::MayBeStarved { mount } => {
                let target = escape(&self.mounts[mount].0.target);
                let message = format!(
                    "an earlier mount may take the only volume that the mount at {target} can use, \
                     because Swarm picks any volume of a group; the task then does not start"
                );
                let fix = format!("put the mount at {target} before the group's other mounts");
                finding("volume-may-be-taken", message, &fix)
            }
            Reason::EngineLacksCsi { is_leader } => {
                let whose = if is_leader { "the leader's" } else { "the node's" };
                let message = format!(
                    "no cluster volume can be used, because {whose} engine is one of Docker 26.1.0 \
                     to 28.1.1, which cannot run CSI plugins (moby issue 48133)"
                );
                finding("engine-cannot-run-csi", message, "upgrade it to Docker 28.2.0 or later")
            }
            Reason::BrokenRule { mount, volume, rule } => {
                let (code, cause, fix) = self.volumes[volume].explain(rule, self.snapshot);
                let name = escape(&self.volumes[volume].volume.name);
                let target = escape(&self.mounts[mount].0.target);
                let is = if rule.is_certain() { "is" } else { "may be" };
                let message =
                    format!("the mount at {target} {is} denied the volume {name}: {cause}");
                finding(code, message, &fix).with_detail("volume", name)
            }
            Reason::LastMountNotCluster { is_certain } => {
                let checks = if is_certain { "checks" } else { "may check" };
                let message = format!(
                    "the service's last mount is not of type cluster; the leader's build of \
                     Docker {checks} only the last mount"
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

    fn exclude(&self, nodes: &[&Node]) -> String {
        constrain(self.service, "!=", nodes.iter().map(|node| node.id.as_str()))
    }

    /// Returns why a volume is out of the reach of `nodes`, and the command that avoids them.
    fn explain_reach(&self, volume: usize, nodes: &[&Node]) -> (String, String) {
        let candidate = &self.volumes[volume];
        let (name, topologies) = (escape(&candidate.volume.name), candidate.topologies());
        let cause = format!("the volume {name} is accessible only from the topology {topologies}");
        let fix = match &candidate.reachable_from {
            Some(ids) if ids.len() == 1 && ids.is_disjoint(&candidate.preparing_on) => {
                constrain(self.service, "==", ids.iter().copied())
            }
            _ => self.exclude(nodes),
        };
        (cause, fix)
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

    /// Adds what is wrong with the service on any node, and what could not be checked.
    pub(super) fn check_service(&self, report: &mut Report) {
        let mut findings =
            Vec::from_iter(self.service.mounts.iter().filter_map(|it| self.check_type(it)));
        let (mut seen, mut unplaced) = (BTreeSet::new(), BTreeSet::new());
        for (mount, indexes) in &self.mounts {
            if !seen.insert((&mount.source, mount.read_only)) {
                continue;
            }
            let candidates = || indexes.iter().map(|index| &self.volumes[*index]);
            let problems = candidates().filter_map(|candidate| {
                let volume = candidate.volume;
                let usage = Usage {
                    service: &self.service.name,
                    volume: &volume.name,
                    is_block: volume.is_block,
                    sharing: volume.sharing,
                    read_only: mount.read_only,
                };
                usage.check(|severity, code, message| Finding::new(severity, code, message))
            });
            findings.extend(problems.take(MAX_REASONS));
            for candidate in candidates().filter(|it| it.reachable_from.is_none()) {
                let volume = candidate.volume;
                if !volume.accessible_topology.is_empty()
                    && self.snapshot.nodes.values().any(|it| it.topology(&volume.driver).is_none())
                {
                    unplaced.insert(&volume.name);
                }
            }
        }
        findings.into_iter().for_each(|finding| report.push(finding));
        if !self.service.constraints.is_empty() {
            report.push_unchecked("the service's placement constraints, which may exclude nodes");
        }
        if self.mounts.is_empty() {
            return;
        }
        if !unplaced.is_empty() {
            report.push_unchecked(format!(
                "which nodes are in the topology of {}; they report none, so Swarm may choose one \
                 that is not",
                list_names(unplaced.iter())
            ));
        }
        if self.tasks().next().is_none() {
            report.push_unchecked(
                "whether a task waits or is stuck, as the input has none of the service's",
            );
        }
        if self
            .snapshot
            .nodes
            .values()
            .any(|it| it.unavailable.is_none() && !it.engine.has_version())
        {
            report.push_unchecked("whether an engine of unknown version can run CSI plugins");
        }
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
