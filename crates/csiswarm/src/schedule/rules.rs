//! The rules by which Swarm's scheduler assigns a volume to one mount on one node.

use std::collections::{BTreeSet, HashMap};

use csipath::swarm::{Scope, Sharing};
use nodekit_types::text::shell_word;

use super::reach::NodeIds;
use super::snapshot::{Mount, Node, Snapshot, Task, Volume};
use crate::text::{escape, list_names};

/// A rule that a volume can break. The variants are in the order in which Swarm checks them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rule {
    Created,
    Active,
    SingleNode,
    Unshared,
    OneWriter,
    ReadOnly,
    Topology,
    /// `OneWriter` may be broken: a node uses the volume, but the snapshot lacks its tasks.
    WriterUnknown,
    /// A rule is broken if tasks of global services count. Swarm counts only those that it found
    /// running when the leader started.
    GlobalUser,
    /// Swarm may count a user that the snapshot does not show, or miss one that it does.
    Miscounted,
    /// A rule is broken if a node counts on which the volume is published for no task.
    PublishedForNoTask,
}

impl Rule {
    pub(super) fn is_certain(self) -> bool {
        !matches!(
            self,
            Self::WriterUnknown | Self::GlobalUser | Self::Miscounted | Self::PublishedForNoTask
        )
    }
}

/// Some of the tasks that use a volume.
struct Users<'a> {
    /// The ids of their nodes.
    nodes: BTreeSet<&'a str>,
    has_writer: bool,
}

/// A volume that a mount might be assigned, and its current users.
pub(super) struct Candidate<'a> {
    pub(super) volume: &'a Volume,
    users: Users<'a>,
    /// The users that the scheduler is certain to count.
    counted_users: Users<'a>,
    /// A task that asked for this volume, and was given some volume twice. The scheduler stores
    /// such a task, fails to update that volume again, and schedules the task anew in memory alone.
    /// It then counts the task on any node, for any volume that its mounts match, or not at all.
    miscounted_by: Option<&'a Task>,
    /// Whether the volume is published on a node where the engine's own lists show no task for it.
    is_published_for_no_task: bool,
    /// Whether some node uses the volume for a task that is not in the snapshot.
    has_unknown_user: bool,
    /// Whether the volume is held on a node where it has not arrived, or cannot.
    is_held_in_vain: bool,
    /// The ids of the nodes on which a task waits for the volume, and none has got it.
    pub(super) preparing_on: BTreeSet<&'a str>,
    /// If the volume's topology names nodes: their ids, and those on which a task runs with it.
    pub(super) reachable_from: Option<BTreeSet<&'a str>>,
}

/// Returns every cluster volume in the snapshot, with its users.
pub(super) fn candidates(snapshot: &Snapshot) -> Vec<Candidate<'_>> {
    let mut users = HashMap::<&str, Vec<(&Task, bool)>>::new();
    let mut miscounted = HashMap::new();
    for task in snapshot.tasks.values() {
        for source in &task.miscounted_sources {
            miscounted.insert((source.as_str(), task.has_ended), task);
        }
        for (id, read_only) in &task.volumes {
            users.entry(id).or_default().push((task, *read_only));
        }
    }
    let node_ids = NodeIds::new(snapshot);
    let mut candidates = Vec::new();
    for volume in snapshot.volumes.values() {
        let users = users.remove(volume.id.as_str()).unwrap_or_default();
        let nodes_in = |state: &str| -> BTreeSet<_> {
            let tasks = users.iter().filter(|(task, _)| task.state == state);
            tasks.map(|(task, _)| task.node.as_str()).collect()
        };
        let known: BTreeSet<_> = users.iter().map(|(task, _)| task.node.as_str()).collect();
        let unknown =
            &volume.published_on.iter().map(String::as_str).collect::<BTreeSet<_>>() - &known;
        let (name, group) = (volume.name.as_str(), format!("group:{}", volume.group));
        let by = |source, has_ended| miscounted.get(&(source, has_ended)).copied();
        // A task that has ended frees the volumes that were stored with it, but not others of a group.
        let miscounted_by = by(name, false).or(by(&group, false)).or(by(&group, true));
        let is_published_for_no_task = !unknown.is_empty()
            && (snapshot.has_every_volume || miscounted_by.or(by(name, true)).is_some());
        let is_counted = |task: &Task| !task.is_global && task.miscounted_sources.is_empty();
        let [all, counted_users] = [true, false].map(|is_all| {
            let users = || users.iter().filter(|(task, _)| is_all || is_counted(task));
            let unknown = unknown.iter().copied().filter(|_| is_all || !is_published_for_no_task);
            Users {
                nodes: users().map(|(task, _)| task.node.as_str()).chain(unknown).collect(),
                has_writer: users().any(|(_, read_only)| !read_only),
            }
        });
        let running = nodes_in("running");
        let preparing_on = &nodes_in("preparing") - &running;
        let reachable_from = node_ids.named_by(volume).map(|named| &named | &running);
        let is_too_far = reachable_from.as_ref().is_some_and(|near| !all.nodes.is_subset(near));
        candidates.push(Candidate {
            volume,
            users: all,
            counted_users,
            miscounted_by,
            is_published_for_no_task,
            has_unknown_user: !unknown.is_empty(),
            is_held_in_vain: is_too_far || !preparing_on.is_empty(),
            preparing_on,
            reachable_from,
        });
    }
    candidates
}

impl Candidate<'_> {
    /// Returns the first rule that prevents `mount` from using the volume on `node`.
    ///
    /// If an earlier mount of the same task was assigned this volume, `earlier` is whether that
    /// mount is read-only.
    pub(super) fn broken_rule(
        &self,
        mount: &Mount,
        node: &Node,
        earlier: Option<bool>,
    ) -> Option<Rule> {
        let among = |users| self.broken_among(users, mount, node, earlier);
        let Volume { scope, sharing, .. } = *self.volume;
        let depends_on_users = scope == Scope::Single
            || sharing == Sharing::None
            || (sharing == Sharing::OneWriter && !mount.read_only);
        match among(&self.counted_users) {
            None if self.miscounted_by.is_some() => depends_on_users.then_some(Rule::Miscounted),
            None if among(&self.users).is_none() => None,
            None if self.is_published_for_no_task => Some(Rule::PublishedForNoTask),
            None => Some(Rule::GlobalUser),
            broken => broken,
        }
    }

    fn broken_among(
        &self,
        users: &Users<'_>,
        mount: &Mount,
        node: &Node,
        earlier: Option<bool>,
    ) -> Option<Rule> {
        let volume = self.volume;
        let writes = |sharing| volume.sharing == sharing && !mount.read_only;
        let rule = if !volume.is_created {
            Rule::Created
        } else if !volume.is_active() {
            Rule::Active
        } else if volume.scope == Scope::Single && users.nodes.iter().any(|id| *id != node.id) {
            Rule::SingleNode
        } else if volume.sharing == Sharing::None && (earlier.is_some() || !users.nodes.is_empty())
        {
            Rule::Unshared
        } else if writes(Sharing::OneWriter) && (users.has_writer || earlier == Some(false)) {
            Rule::OneWriter
        } else if writes(Sharing::ReadOnly) {
            Rule::ReadOnly
        } else if !self.is_accessible_from(node) {
            Rule::Topology
        } else if writes(Sharing::OneWriter) && self.has_unknown_user {
            Rule::WriterUnknown
        } else {
            return None;
        };
        Some(rule)
    }

    /// A node that reports no topology is in every topology. A key that it lacks counts as empty.
    fn is_accessible_from(&self, node: &Node) -> bool {
        let Some(own) = node.topology(&self.volume.driver) else { return true };
        let has = |(key, value)| own.0.get(key).map_or("", String::as_str) == value;
        let accessible = &self.volume.accessible_topology;
        accessible.is_empty() || accessible.iter().any(|topology| topology.segments().all(has))
    }

    /// Returns true if the volume belongs to other nodes, which the scheduler does not know.
    pub(super) fn is_out_of_reach(&self, node: &Node) -> bool {
        self.reachable_from.as_ref().is_some_and(|nodes| !nodes.contains(node.id.as_str()))
            && node.topology(&self.volume.driver).is_none()
    }

    /// Lists the volume's topologies for a message.
    pub(super) fn topologies(&self) -> String {
        list_names(self.volume.accessible_topology.iter().map(|topology| format!("[{topology}]")))
    }

    /// Returns the finding code, the cause and the fix for a broken rule.
    pub(super) fn explain(
        &self,
        rule: Rule,
        snapshot: &Snapshot,
    ) -> (&'static str, String, String) {
        let volume = self.volume;
        let hostname =
            |id: &&str| escape(snapshot.nodes.get(*id).map_or(id, |node| &node.hostname));
        let users = if self.users.nodes.is_empty() {
            "by an earlier mount of the same task".to_owned()
        } else {
            format!("on {}", list_names(self.users.nodes.iter().map(hostname)))
        };
        let move_it = "the task that holds the volume has not got it; if that lasts, move that \
            task to a node that can reach the volume";
        let unless_held = |fix| if self.is_held_in_vain { move_it } else { fix };
        let (code, cause, fix) = match rule {
            Rule::Created => (
                "volume-pending-creation",
                format!("the plugin {} has not created it yet", escape(&volume.driver)),
                "check that the leader has the plugin enabled, and read the leader's daemon log",
            ),
            Rule::Active => {
                let cause = format!("its availability is {}", escape(&volume.availability));
                // By name, the client would find the local volume.
                let is_hidden = snapshot.local_volumes.contains(&volume.name);
                let name = escape(if is_hidden { &volume.id } else { &volume.name });
                let fix = format!(
                    "docker volume update --availability active {}\n\
                     if it was not active when it was created or when the leader started, then \
                     also restart dockerd on the leader",
                    shell_word(&name)
                );
                return ("volume-not-active", cause, fix);
            }
            Rule::SingleNode => (
                "volume-on-another-node",
                format!("its scope is single, and it is in use {users}"),
                unless_held("run the task there, or use a volume of scope multi"),
            ),
            Rule::Unshared => (
                "volume-in-use",
                format!("its sharing is none, and it is in use {users}"),
                unless_held("stop the other task, or give each task its own volume from a group"),
            ),
            Rule::OneWriter => (
                "volume-has-writer",
                format!("its sharing is onewriter, and it has a writer; it is in use {users}"),
                "stop the writer, or make the mount read-only, which Swarm does not enforce",
            ),
            Rule::ReadOnly => (
                "volume-is-read-only",
                "its sharing is readonly, but the mount is read-write".to_owned(),
                "make the mount read-only",
            ),
            Rule::Topology => (
                "volume-outside-topology",
                format!("it is accessible only from the topology {}", self.topologies()),
                "use a node whose plugin reports that topology; node labels have no effect on it",
            ),
            Rule::WriterUnknown => (
                "volume-may-have-writer",
                format!(
                    "its sharing is onewriter, and it is in use {users} by a task that may write"
                ),
                "to find out, add the output of docker inspect for the tasks that use it",
            ),
            Rule::GlobalUser => (
                "volume-used-by-global-task",
                format!(
                    "it is in use {users} by a global service, whose tasks Swarm counts only if they \
                     were there when the leader started"
                ),
                "stop that service, or use another volume",
            ),
            Rule::Miscounted => (
                "volume-may-be-miscounted",
                format!(
                    "a task of {} asked for it and was given one volume at two mounts, after which \
                     Swarm loses count of who uses that task's volumes",
                    escape(self.miscounted_by.map_or("", |task| snapshot.service_name(task)))
                ),
                "give that service each volume only once, then restart dockerd on the leader",
            ),
            Rule::PublishedForNoTask => (
                "volume-published-for-no-task",
                format!(
                    "it is published {users}, but the input lacks a task for that; Swarm counts only \
                     tasks, and leaves a volume published after one that mounted it twice"
                ),
                "if the input has every task and this lasts, restart dockerd on the leader",
            ),
        };
        (code, cause, fix.to_owned())
    }
}
