//! Why Swarm's scheduler "cannot fulfill requested CSI volume mounts".

mod diagnose;
mod inspect;
mod rules;

use std::collections::{BTreeMap, BTreeSet};

use nodekit_types::{Report, Verdict};
use serde_json::value::RawValue;

use crate::text::{self, listed, shown};
use crate::{Error, ErrorKind, Result};
use inspect::Object;

const MAX_OBJECT_BYTES: usize = 2 << 20;

/// A swarm's volumes, nodes, services and tasks, as `docker inspect` prints them.
///
/// Tasks are optional. Without them, a volume is taken to be in use on each node where it is
/// published, and whether it has a writer is unknown.
///
/// ```
/// use csiswarm::{Snapshot, Verdict};
///
/// let nodes = br#"[{"ID": "n1", "Description": {"Hostname": "alpha"}}]"#;
/// let service = br#"[{"Spec": {"Name": "web_app", "TaskTemplate": {"ContainerSpec":
///     {"Mounts": [{"Type": "cluster", "Source": "web_db", "Target": "/data"}]}}}}]"#;
/// let mut snapshot = Snapshot::parse(nodes)?;
/// snapshot.merge(Snapshot::parse(service)?);
/// let diagnosis = snapshot.diagnose(None)?;
/// assert_eq!(diagnosis.verdict(), Verdict::No);
/// assert_eq!(diagnosis.nodes()[0].codes(), ["volume-not-found"]);
/// # Ok::<(), csiswarm::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// By name.
    volumes: BTreeMap<String, inspect::Volume>,
    local_volumes: BTreeSet<String>,
    /// By id.
    nodes: BTreeMap<String, inspect::Node>,
    /// By name.
    services: BTreeMap<String, inspect::Service>,
    /// By id.
    tasks: BTreeMap<String, inspect::Task>,
}

impl Snapshot {
    /// The largest input that is read. One object in it may have 2 MiB.
    pub const MAX_BYTES: usize = 32 << 20;

    /// Reads the output of one `inspect` command, or of several one after another, in any order.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text = text::decode(bytes, Self::MAX_BYTES)?;
        let mut snapshot = Self::default();
        let malformed = |error: serde_json::Error| {
            Error::new(ErrorKind::Malformed, format!("not the JSON of docker inspect: {error}"))
        };
        // One object at a time, because a tree of values can take ninety times its text.
        for output in serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>() {
            let objects = match output.map_err(malformed)? {
                list if list.get().starts_with('[') => serde_json::from_str(list.get()),
                object => Ok(vec![object]),
            };
            for object in objects.map_err(malformed)? {
                if object.get().len() > MAX_OBJECT_BYTES {
                    let message = "an object in it is larger than the limit of 2 MiB";
                    return Err(Error::new(ErrorKind::TooLarge, message));
                }
                let object = serde_json::from_str(object.get()).map_err(malformed)?;
                snapshot.insert(inspect::read(&object)?);
            }
        }
        Ok(snapshot)
    }

    fn insert(&mut self, object: Object) {
        match object {
            Object::Volume(volume) => drop(self.volumes.insert(volume.name.clone(), volume)),
            Object::LocalVolume(name) => drop(self.local_volumes.insert(name)),
            Object::Node(node) => drop(self.nodes.insert(node.id.clone(), node)),
            Object::Service(service) => drop(self.services.insert(service.name.clone(), service)),
            Object::Task(task) => drop(self.tasks.insert(task.id.clone(), task)),
        }
    }

    /// Adds everything in `other`, whose version of an object wins.
    pub fn merge(&mut self, other: Self) {
        self.volumes.extend(other.volumes);
        self.local_volumes.extend(other.local_volumes);
        self.nodes.extend(other.nodes);
        self.services.extend(other.services);
        self.tasks.extend(other.tasks);
    }

    /// Says for each node whether the volumes let one more task of a service run there.
    ///
    /// `service` is its name or id, and may be left out if the snapshot has only one. It may
    /// have 256 cluster mounts. Past ten million steps, which 1,000 nodes and a group of 9,000
    /// volumes come near, it is `TooLarge`.
    pub fn diagnose(&self, service: Option<&str>) -> Result<Diagnosis> {
        let not_found = |message: String| Err(Error::new(ErrorKind::NotFound, message));
        if self.services.is_empty() {
            return not_found("there is no service; add what docker service inspect prints".into());
        }
        if self.nodes.is_empty() {
            return not_found("there is no node; add what docker node inspect prints".into());
        }
        let is_meant = |it: &&inspect::Service| service.is_none_or(|s| s == it.name || s == it.id);
        let mut meant = self.services.values().filter(is_meant);
        let names = || listed(self.services.keys());
        match (meant.next(), meant.next()) {
            (Some(service), None) => diagnose::run(self, service),
            (Some(_), Some(_)) => Err(Error::invalid(format!("name one service of {}", names()))),
            (None, _) => {
                let service = shown(service.unwrap_or_default());
                not_found(format!("there is no service {service} among {}", names()))
            }
        }
    }
}

/// Where a service's next task can have its volumes. It serialises as
/// `{service, verdict, nodes, findings, unchecked}`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Diagnosis {
    service: String,
    verdict: Verdict,
    nodes: Vec<NodeVerdict>,
    #[cfg_attr(feature = "serde", serde(flatten))]
    report: Report,
}

impl Diagnosis {
    /// The service's name.
    pub fn service(&self) -> &str {
        &self.service
    }

    /// Whether some node will do.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// Each node, by hostname.
    pub fn nodes(&self) -> &[NodeVerdict] {
        &self.nodes
    }

    /// Each broken rule once, with the nodes that it rules out and the fix. They are errors if no
    /// node will do, and notes if one will.
    pub fn report(&self) -> &Report {
        &self.report
    }
}

/// Whether one node can give a task its volumes. It serialises as
/// `{id, hostname, verdict, codes}`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct NodeVerdict {
    id: String,
    hostname: String,
    verdict: Verdict,
    codes: Vec<&'static str>,
}

impl NodeVerdict {
    /// Swarm's id of the node.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its hostname.
    pub fn hostname(&self) -> &str {
        &self.hostname
    }

    /// Whether it can.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The codes of the findings that concern it.
    pub fn codes(&self) -> &[&'static str] {
        &self.codes
    }
}
