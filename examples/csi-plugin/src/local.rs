//! The controller's state, and how it runs its work.

use std::time::Instant;

use csicontroller::{Context, Map, Volume};
use csinode::grpc::blocking;
use csinode::{Freezer, Node, Result};

use crate::id;
use crate::store::{Entry, Store};

/// The topology key whose value is the node's id.
pub const NODE_KEY: &str = "nodekit-csi/node";

#[derive(Clone)]
pub struct Local {
    pub node: Node<Store>,
    pub node_id: String,
    pub freezer: Freezer,
    /// Whether the orchestrator publishes each volume to the node before it stages it.
    pub publishes: bool,
    pub max_volumes: Option<u32>,
}

impl Local {
    pub fn store(&self) -> &Store {
        self.node.driver()
    }

    /// Runs blocking work, which is all the work that this controller has.
    pub async fn run<T: Send + 'static>(
        &self,
        context: &Context,
        work: impl FnOnce(&Self, Instant) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (this, deadline) = (self.clone(), context.deadline());
        blocking(deadline, move || {
            this.store().require_present().and_then(|()| work(&this, deadline))
        })
        .await
    }

    /// Runs blocking work on a volume or a snapshot, with the plugin's other processes kept away.
    pub async fn locked<T: Send + 'static>(
        &self,
        id: &str,
        context: &Context,
        work: impl FnOnce(&Self, &str, Instant) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (inner, id) = (self.clone(), id.to_owned());
        self.run(context, move |this, deadline| {
            this.node.while_locked(&id.clone(), deadline, move || work(&inner, &id, deadline))
        })
        .await
    }

    pub fn is_here(&self, topology: &Map) -> bool {
        topology.get(NODE_KEY).is_none_or(|node| *node == self.node_id)
    }

    pub fn describe(&self, entry: Entry) -> Volume {
        let source = entry.source.map(|source| id::content_source(source.id));
        let volume = Volume::new(entry.id, entry.capacity).with_source(source);
        volume.with_topology([(NODE_KEY, &self.node_id)])
    }
}
