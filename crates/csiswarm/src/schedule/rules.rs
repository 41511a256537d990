//! The rules by which Swarm's scheduler gives one volume to one mount on one node.

use std::collections::BTreeSet;

use csipath::swarm::{Scope, Sharing};
use nodekit_types::text::shell_word;

use super::inspect::{Mount, Node, Volume};
use crate::text::{listed, shown};

/// The first rule that a volume breaks, in the scheduler's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rule {
    Created,
    Active,
    SingleNode,
    Unshared,
    OneWriter,
    ReadOnly,
    Topology,
    /// Not known to be broken: a node has the volume, and we were not shown whether it writes.
    WriterUnknown,
}

/// A volume, and who has it.
pub(super) struct Candidate<'a> {
    pub(super) volume: &'a Volume,
    /// The ids of the nodes that have it.
    pub(super) nodes: BTreeSet<&'a str>,
    pub(super) has_writer: bool,
    /// Whether some node has it for a task that we were not shown.
    pub(super) has_unseen_user: bool,
}

impl Candidate<'_> {
    /// `held` is whether an earlier mount of the same task took this volume, and only to read.
    pub(super) fn broken_rule(
        &self,
        mount: &Mount,
        node: &Node,
        held: Option<bool>,
    ) -> Option<Rule> {
        let volume = self.volume;
        let writes = |sharing| volume.sharing == sharing && !mount.read_only;
        let rule = if !volume.is_created {
            Rule::Created
        } else if !matches!(volume.availability.as_str(), "" | "active") {
            Rule::Active
        } else if volume.scope == Scope::Single && self.nodes.iter().any(|id| *id != node.id) {
            Rule::SingleNode
        } else if volume.sharing == Sharing::None && (held.is_some() || !self.nodes.is_empty()) {
            Rule::Unshared
        } else if writes(Sharing::OneWriter) && (self.has_writer || held == Some(false)) {
            Rule::OneWriter
        } else if writes(Sharing::ReadOnly) {
            Rule::ReadOnly
        } else if !self.reaches(node) {
            Rule::Topology
        } else if writes(Sharing::OneWriter) && self.has_unseen_user {
            Rule::WriterUnknown
        } else {
            return None;
        };
        Some(rule)
    }

    /// A node that reports no topology is in all of them, and a key that it lacks reads as empty.
    fn reaches(&self, node: &Node) -> bool {
        let Some(Some(own)) = node.plugins.get(&self.volume.driver) else { return true };
        let has = |(key, value)| own.0.get(key).map_or("", String::as_str) == value;
        let accessible = &self.volume.accessible;
        accessible.is_empty() || accessible.iter().any(|topology| topology.segments().all(has))
    }

    /// The code, the fault and the fix. `hostname` gives a node's name for its id.
    pub(super) fn explain(
        &self,
        rule: Rule,
        hostname: impl Fn(&str) -> String,
    ) -> (&'static str, String, String) {
        let volume = self.volume;
        let name = shown(&volume.name);
        let users = if self.nodes.is_empty() {
            "by an earlier mount of the same task".to_owned()
        } else {
            format!("on {}", listed(self.nodes.iter().map(|id| hostname(id))))
        };
        let (code, fault, fix) = match rule {
            Rule::Created => (
                "volume-pending-creation",
                format!("the plugin {} has not created it yet", shown(&volume.driver)),
                "check that the leader has the plugin enabled, and read its daemon's log",
            ),
            Rule::Active => {
                let fault = format!("its availability is {}", shown(&volume.availability));
                let fix =
                    format!("docker volume update --availability active {}", shell_word(&name));
                return ("volume-not-active", fault, fix);
            }
            Rule::SingleNode => (
                "volume-on-another-node",
                format!("its scope is single, and it is in use {users}"),
                "run the task there, or use a volume of scope multi",
            ),
            Rule::Unshared => (
                "volume-in-use",
                format!("its sharing is none, and it is in use {users}"),
                "stop the other task first, or give each task its own volume from a group",
            ),
            Rule::OneWriter => (
                "volume-has-writer",
                format!("its sharing is onewriter, and it has a writer; it is in use {users}"),
                "make the mount read-only, or stop the writer",
            ),
            Rule::ReadOnly => (
                "volume-is-read-only",
                "its sharing is readonly, and the mount is for writing".to_owned(),
                "make the mount read-only",
            ),
            Rule::Topology => (
                "volume-outside-topology",
                format!(
                    "the plugin made it reachable only from {}",
                    listed(volume.accessible.iter().map(|topology| format!("[{topology}]")))
                ),
                "use a node whose plugin reports that topology; node labels play no part",
            ),
            Rule::WriterUnknown => (
                "volume-may-have-writer",
                format!("its sharing is onewriter, and a task that may write has it {users}"),
                "add the docker inspect of the tasks that use it, to settle this",
            ),
        };
        (code, fault, fix.to_owned())
    }
}
