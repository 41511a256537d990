//! Finds the nodes that can reach a volume, although Swarm's nodes report no topology.
//!
//! Swarm drops the topology from a plugin's answer to `NodeGetInfo`, but it keeps the node id. A
//! plugin whose volumes belong to one node commonly puts that id in their topology.

use std::collections::{BTreeSet, HashMap};

use nodekit_types::text::shell_word;

use super::snapshot::{Service, Snapshot, Volume, without_default_tag};
use crate::Topology;
use crate::text::escape;

/// Swarm's id for a node, by a plugin's name and its own id for that node. It is `None` if several
/// nodes have that id.
pub(super) struct NodeIds<'a>(HashMap<(&'a str, &'a str), Option<&'a str>>);

impl<'a> NodeIds<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        let mut ids = HashMap::new();
        for node in snapshot.nodes.values() {
            for (name, plugin) in node.plugins.iter().filter(|(_, it)| !it.node_id.is_empty()) {
                let key = (without_default_tag(name), plugin.node_id.as_str());
                let id = Some(node.id.as_str());
                let entry = ids.entry(key).or_insert(id);
                *entry = entry.filter(|_| *entry == id);
            }
        }
        Self(ids)
    }

    /// Returns the nodes that the volume's topologies name, if each of them names one.
    pub(super) fn named_by(&self, volume: &'a Volume) -> Option<BTreeSet<&'a str>> {
        let driver = without_default_tag(&volume.driver);
        let named = |topology: &'a Topology| {
            topology.segments().find_map(|(_, value)| *self.0.get(&(driver, value))?)
        };
        let nodes: Option<BTreeSet<_>> = volume.accessible_topology.iter().map(named).collect();
        nodes.filter(|nodes| !nodes.is_empty())
    }
}

/// Returns the command that gives a service the constraint `node.id OPERATOR ID` for each id.
pub(super) fn constrain<'a>(
    service: &Service,
    operator: &str,
    ids: impl IntoIterator<Item = &'a str>,
) -> String {
    let mut command = "docker service update".to_owned();
    for id in ids {
        let constraint = format!("node.id{operator}{}", escape(id));
        command += &format!(" --constraint-add {}", shell_word(&constraint));
    }
    format!("{command} {}", shell_word(&escape(&service.name)))
}
