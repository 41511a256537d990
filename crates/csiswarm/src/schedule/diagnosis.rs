use nodekit_types::{Report, Verdict};

/// The nodes on which the next task of a service can get its volumes, and why it cannot on the
/// others.
///
/// It is serialized as `{service, verdict, nodes, findings, unchecked}`.
/// [`Snapshot`](crate::Snapshot) has an example.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Diagnosis {
    pub(super) service: String,
    pub(super) verdict: Verdict,
    pub(super) nodes: Vec<NodeVerdict>,
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub(super) report: Report,
}

impl Diagnosis {
    /// Returns the name of the service.
    pub fn service(&self) -> &str {
        &self.service
    }

    /// Returns whether the task can get its volumes on at least one node.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Returns the result for each node, sorted by hostname.
    pub fn nodes(&self) -> &[NodeVerdict] {
        &self.nodes
    }

    /// Returns a finding for each rule that is broken, with the nodes that it excludes and the fix.
    ///
    /// The severity is `Error` if no node is suitable, `Info` if one is, and `Warning` if that is
    /// unknown. A fault that Swarm does not schedule around can be more severe than that.
    pub fn report(&self) -> &Report {
        &self.report
    }
}

/// Whether a task can get its volumes on one node.
///
/// It is serialized as `{id, hostname, verdict, codes}`. [`Snapshot`](crate::Snapshot) has an
/// example.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct NodeVerdict {
    pub(super) id: String,
    pub(super) hostname: String,
    pub(super) verdict: Verdict,
    pub(super) codes: Vec<&'static str>,
}

impl NodeVerdict {
    /// Returns Swarm's id for the node.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Returns the node's hostname, or its id if it reports no hostname.
    pub fn hostname(&self) -> &str {
        &self.hostname
    }

    /// Returns whether the task can get its volumes on this node.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Returns the codes of the findings that apply to this node, sorted.
    pub fn codes(&self) -> &[&'static str] {
        &self.codes
    }
}
