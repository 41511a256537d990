//! Parses the output of `docker inspect` into the facts that the scheduler uses.
//!
//! Fields are read by JSON pointer and not with `Deserialize`, whose errors quote the value.

use std::collections::{BTreeMap, BTreeSet};

use csipath::swarm::{Scope, Sharing};
use serde_json::Value;
use serde_json::value::RawValue;

use super::engine::Engine;
use crate::text::{decode, escape, list_names};
use crate::{Error, ErrorKind, Result, Topology};

const MAX_OBJECT_BYTES: usize = 2 << 20;
/// No real name, id or path is longer than this.
const MAX_TEXT_BYTES: usize = 4096;

/// The volumes, nodes, services and tasks of a swarm, as `docker inspect` prints them.
///
/// Tasks are optional. Without them, a volume is assumed to be in use on each node where it is
/// published, and it is unknown whether any task writes to it, waits or is stuck.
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
    /// The cluster volumes, by name.
    pub(super) volumes: BTreeMap<String, Volume>,
    /// The names of the volumes that are not cluster volumes.
    pub(super) local_volumes: BTreeSet<String>,
    /// Whether the input has the engine's list of volumes, in which a local volume hides nothing.
    pub(super) has_every_volume: bool,
    /// The nodes, by id.
    pub(super) nodes: BTreeMap<String, Node>,
    /// The services, by name.
    services: BTreeMap<String, Service>,
    /// The tasks, by id.
    pub(super) tasks: BTreeMap<String, Task>,
}

impl Snapshot {
    /// The size of the largest input that [`parse`](Self::parse) accepts.
    pub const MAX_BYTES: usize = 32 << 20;

    /// Parses the output of one `inspect` command, or the concatenated output of several in any
    /// order. It also accepts the Engine API's answers to `GET /nodes`, `/services`, `/tasks` and
    /// `/volumes`.
    ///
    /// # Errors
    ///
    /// Fails with `Malformed` if the input is not JSON, or has an object that is not a volume,
    /// node, service or task as Docker prints it, or a list of volumes that has warnings and no
    /// cluster volume. Fails with `TooLarge` if the input exceeds [`MAX_BYTES`](Self::MAX_BYTES),
    /// or if one object exceeds 2 MiB.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text = decode(bytes, Self::MAX_BYTES)?;
        let mut snapshot = Self::default();
        // Objects are parsed one at a time, because a `Value` can be ninety times its text in size.
        for output in serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>() {
            let output = output.map_err(Error::from_json)?;
            if output.get().starts_with('[') {
                snapshot
                    .insert_all(serde_json::from_str(output.get()).map_err(Error::from_json)?)?;
            } else if let Some((volumes, has_warnings)) = volume_list(output) {
                snapshot.insert_all(volumes)?;
                // If the engine cannot ask the swarm, it lists the local volumes and warns.
                if has_warnings && snapshot.volumes.is_empty() {
                    return Err(Error::malformed(
                        "the engine could not list every volume; docker volume ls prints why",
                    ));
                }
                snapshot.has_every_volume = true;
            } else {
                snapshot.insert_all(vec![output])?;
            }
        }
        Ok(snapshot)
    }

    fn insert_all(&mut self, objects: Vec<&RawValue>) -> Result<()> {
        for object in objects {
            if object.get().len() > MAX_OBJECT_BYTES {
                return Err(Error::too_large("an object exceeds the limit of 2 MiB"));
            }
            self.insert(&serde_json::from_str(object.get()).map_err(Error::from_json)?)?;
        }
        Ok(())
    }

    /// Adds one object, whose kind is recognized by its fields.
    fn insert(&mut self, object: &Value) -> Result<()> {
        let has = |pointer| object.pointer(pointer).is_some_and(|value| !value.is_null());
        if has("/ClusterVolume") {
            let volume = Volume::read(object)?;
            self.volumes.insert(volume.name.clone(), volume);
        } else if has("/Spec/TaskTemplate") {
            let (id, name) = (text(object, "/ID")?, text(object, "/Spec/Name")?);
            let mounts = Mount::read_all(object, "/Spec/TaskTemplate/ContainerSpec/Mounts")?;
            let constraints = list(object, "/Spec/TaskTemplate/Placement/Constraints")?.iter();
            let constraints = constraints.filter_map(Value::as_str).map(str::to_owned).collect();
            self.services.insert(name.clone(), Service { id, name, mounts, constraints });
        } else if has("/ServiceID") {
            self.tasks.insert(text(object, "/ID")?, Task::read(object)?);
        } else if has("/Description") || has("/Spec/Role") {
            let node = Node::read(object)?;
            self.nodes.insert(node.id.clone(), node);
        } else if has("/Driver") && has("/Mountpoint") {
            self.local_volumes.insert(text(object, "/Name")?);
        } else {
            return Err(Error::malformed(
                "an object is not the docker inspect output for a volume, node, service or task",
            ));
        }
        Ok(())
    }

    /// Adds the objects of `other`. They replace any that have the same name or id.
    pub fn merge(&mut self, other: Self) {
        self.volumes.extend(other.volumes);
        self.local_volumes.extend(other.local_volumes);
        self.has_every_volume |= other.has_every_volume;
        self.nodes.extend(other.nodes);
        self.services.extend(other.services);
        self.tasks.extend(other.tasks);
    }

    /// Returns the name of a task's service, or its id if the snapshot lacks the service.
    pub(super) fn service_name<'a>(&'a self, task: &'a Task) -> &'a str {
        let service = self.services.values().find(|service| service.id == task.service);
        service.map_or(&task.service, |service| &service.name)
    }

    /// Returns the service that has this name or id, or the only service for `None`. It also checks
    /// that there is a node to schedule the service on.
    pub(super) fn select_service(&self, name: Option<&str>) -> Result<&Service> {
        let not_found = |message: &str| Err(Error::new(ErrorKind::NotFound, message));
        if self.services.is_empty() {
            return not_found("the input has no service; add the output of docker service inspect");
        }
        if self.nodes.is_empty() {
            return not_found("the input has no node; add the output of docker node inspect");
        }
        let is_named = |it: &&Service| name.is_none_or(|name| name == it.name || name == it.id);
        let mut matching = self.services.values().filter(is_named);
        let (name, all) = (escape(name.unwrap_or_default()), list_names(self.services.keys()));
        match (matching.next(), matching.next()) {
            (Some(service), None) => Ok(service),
            (Some(_), Some(_)) => Err(Error::invalid(format!("choose one of the services {all}"))),
            (None, _) => not_found(&format!("the input has no service {name}, only {all}")),
        }
    }
}

/// If `object` is the answer to `GET /volumes`, returns its volumes and whether it has warnings.
fn volume_list(object: &RawValue) -> Option<(Vec<&RawValue>, bool)> {
    let fields: BTreeMap<&str, &RawValue> = serde_json::from_str(object.get()).ok()?;
    let items = |key| {
        let list: Option<Vec<&RawValue>> = serde_json::from_str(fields.get(key)?.get()).ok()?;
        Some(list.unwrap_or_default())
    };
    Some((items("Volumes")?, !items("Warnings")?.is_empty()))
}

#[derive(Clone, Debug)]
pub(super) struct Volume {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) driver: String,
    pub(super) group: String,
    pub(super) availability: String,
    pub(super) scope: Scope,
    pub(super) sharing: Sharing,
    pub(super) is_block: bool,
    /// Whether the plugin has answered `CreateVolume`.
    pub(super) is_created: bool,
    pub(super) accessible_topology: Vec<Topology>,
    /// The ids of the nodes on which the volume is published, or is about to be.
    pub(super) published_on: BTreeSet<String>,
}

impl Volume {
    pub(super) fn is_active(&self) -> bool {
        matches!(self.availability.as_str(), "" | "active")
    }

    fn read(object: &Value) -> Result<Self> {
        let topologies = list(object, "/ClusterVolume/Info/AccessibleTopology")?;
        let mut published_on = BTreeSet::new();
        for status in list(object, "/ClusterVolume/PublishStatus")? {
            if matches!(keyword(status, "/State")?.as_str(), "published" | "pending-publish") {
                published_on.insert(text(status, "/NodeID")?);
            }
        }
        Ok(Self {
            id: text(object, "/ClusterVolume/ID")?,
            name: text(object, "/Name")?,
            driver: text(object, "/Driver")?,
            group: text(object, "/ClusterVolume/Spec/Group")?,
            availability: keyword(object, "/ClusterVolume/Spec/Availability")?,
            scope: variant(object, "/ClusterVolume/Spec/AccessMode/Scope")?,
            sharing: variant(object, "/ClusterVolume/Spec/AccessMode/Sharing")?,
            is_block: object
                .pointer("/ClusterVolume/Spec/AccessMode/BlockVolume")
                .is_some_and(Value::is_object),
            is_created: !text(object, "/ClusterVolume/Info/VolumeID")?.is_empty(),
            accessible_topology: topologies.iter().map(topology).collect::<Result<_>>()?,
            published_on,
        })
    }
}

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) id: String,
    pub(super) hostname: String,
    /// The node's state or availability, if it prevents any task from being assigned.
    pub(super) unavailable: Option<String>,
    pub(super) is_leader: bool,
    pub(super) engine: Engine,
    /// The node's CSI plugins, by name.
    pub(super) plugins: BTreeMap<String, Plugin>,
}

/// What a CSI plugin reports about its node.
#[derive(Clone, Debug)]
pub(super) struct Plugin {
    pub(super) node_id: String,
    pub(super) topology: Option<Topology>,
}

impl Node {
    fn read(object: &Value) -> Result<Self> {
        let mut plugins = BTreeMap::new();
        for plugin in list(object, "/Description/CSIInfo")? {
            let name = text(plugin, "/PluginName")?;
            let reported = plugin.get("AccessibleTopology").filter(|value| !value.is_null());
            let (node_id, topology) =
                (text(plugin, "/NodeID")?, reported.map(topology).transpose()?);
            plugins.entry(name).or_insert(Plugin { node_id, topology });
        }
        let states = [keyword(object, "/Status/State")?, keyword(object, "/Spec/Availability")?];
        let bad_state = states.iter().find(|state| !matches!(&state[..], "" | "ready" | "active"));
        let (id, hostname) = (text(object, "/ID")?, text(object, "/Description/Hostname")?);
        Ok(Self {
            hostname: if hostname.is_empty() { id.clone() } else { hostname },
            id,
            unavailable: bad_state.map(|state| escape(state)),
            is_leader: field(object, "/ManagerStatus/Leader", Value::as_bool)?,
            engine: Engine::new(&text(object, "/Description/Engine/EngineVersion")?),
            plugins,
        })
    }

    /// Returns the topology that the node reports for a plugin.
    pub(super) fn topology(&self, driver: &str) -> Option<&Topology> {
        self.plugins.get(driver)?.topology.as_ref()
    }

    pub(super) fn has_plugin(&self, driver: &str) -> bool {
        let name = without_default_tag(driver);
        self.plugins.contains_key(name) || self.plugins.contains_key(&format!("{name}:latest"))
    }
}

/// Docker accepts a plugin's name with or without its default tag.
pub(super) fn without_default_tag(driver: &str) -> &str {
    driver.strip_suffix(":latest").unwrap_or(driver)
}

#[derive(Clone, Debug)]
pub(super) struct Service {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) mounts: Vec<Mount>,
    pub(super) constraints: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Mount {
    pub(super) kind: String,
    pub(super) source: String,
    pub(super) target: String,
    pub(super) read_only: bool,
}

impl Mount {
    fn read_all(object: &Value, pointer: &str) -> Result<Vec<Self>> {
        let read = |mount| {
            Ok(Self {
                kind: keyword(mount, "/Type")?,
                source: text(mount, "/Source")?,
                target: text(mount, "/Target")?,
                read_only: field(mount, "/ReadOnly", Value::as_bool)?,
            })
        };
        list(object, pointer)?.iter().map(read).collect()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Task {
    pub(super) service: String,
    pub(super) node: String,
    pub(super) state: String,
    pub(super) mounts: Vec<Mount>,
    /// Whether the task belongs to a global service, which gives it no slot.
    pub(super) is_global: bool,
    /// On how many nodes the scheduler found no volume for the task, unless it has been replaced.
    pub(super) refusals: usize,
    /// Whether the task is pending, and the scheduler has given no reason.
    pub(super) waits_silently: bool,
    /// The id of each volume that the task uses, and whether its mount is read-only. Of several
    /// mounts of one volume, Swarm remembers the last. It is empty once the task has ended.
    pub(super) volumes: BTreeMap<String, bool>,
    pub(super) has_ended: bool,
    /// If the task was given one volume twice, the sources of all its cluster mounts.
    pub(super) miscounted_sources: BTreeSet<String>,
}

impl Task {
    fn read(object: &Value) -> Result<Self> {
        let ended = ["complete", "shutdown", "failed", "rejected", "remove", "orphaned"];
        let state = keyword(object, "/Status/State")?;
        let is_wanted = !ended.contains(&keyword(object, "/DesiredState")?.as_str());
        let has_ended = ended.contains(&state.as_str());
        let (mut mounts, mut volumes) = (Vec::new(), BTreeMap::new());
        if is_wanted || !has_ended {
            mounts = Mount::read_all(object, "/Spec/ContainerSpec/Mounts")?;
        }
        let assigned = list(object, "/Volumes")?;
        let read_only =
            BTreeMap::from_iter(mounts.iter().map(|mount| (&mount.target, mount.read_only)));
        for volume in assigned.iter().filter(|_| !has_ended) {
            let is_read_only = read_only.get(&text(volume, "/Target")?) == Some(&true);
            volumes.insert(text(volume, "/ID")?, is_read_only);
        }
        let of_assigned = |pointer| -> Result<BTreeSet<_>> {
            assigned.iter().map(|volume| text(volume, pointer)).collect()
        };
        let has_repeat = of_assigned("/ID")?.len() < assigned.len();
        let miscounted_sources = if has_repeat { of_assigned("/Source")? } else { BTreeSet::new() };
        let error: &str = field(object, "/Status/Err", Value::as_str)?;
        let refusals = match state.as_str() {
            _ if !is_wanted => 0,
            "pending" if error.starts_with("cannot find volume to satisfy mount") => 1,
            "pending" => error
                .split_once("cannot fulfill requested CSI volume mounts on ")
                .and_then(|(_, rest)| rest.split(' ').next()?.parse().ok())
                .unwrap_or(0),
            // If only some mounts can have a volume, the task is assigned with none, and rejected.
            "assigned" | "rejected" => assigned.is_empty().into(),
            _ => 0,
        };
        let waits_silently = is_wanted && state == "pending" && error.is_empty();
        let is_global = field(object, "/Slot", Value::as_u64)? == 0;
        let (service, node) = (text(object, "/ServiceID")?, text(object, "/NodeID")?);
        Ok(Self {
            service,
            node,
            state,
            mounts,
            is_global,
            refusals,
            waits_silently,
            volumes,
            has_ended,
            miscounted_sources,
        })
    }
}

/// Reads the field at a JSON pointer. Go prints an empty field as null, or omits it.
fn field<'a, T: Default>(
    object: &'a Value,
    pointer: &str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<T> {
    match object.pointer(pointer) {
        None | Some(Value::Null) => Ok(T::default()),
        Some(value) => read(value).ok_or_else(|| {
            let name = pointer[1..].replace('/', ".");
            Error::malformed(format!("{name} has a value that docker inspect would not print"))
        }),
    }
}

fn text(object: &Value, pointer: &str) -> Result<String> {
    let is_within_limit = |text: &&str| text.len() <= MAX_TEXT_BYTES;
    field(object, pointer, |value| value.as_str().filter(is_within_limit).map(str::to_owned))
}

/// Reads a value from a set that Docker may extend, such as a state, in lower case.
fn keyword(object: &Value, pointer: &str) -> Result<String> {
    Ok(text(object, pointer)?.trim().to_ascii_lowercase())
}

/// Reads a value from a fixed set.
fn variant<T: Default + std::str::FromStr>(object: &Value, pointer: &str) -> Result<T> {
    field(object, pointer, |value| value.as_str()?.parse().ok())
}

fn list<'a>(object: &'a Value, pointer: &str) -> Result<&'a [Value]> {
    field(object, pointer, |value| value.as_array().map(Vec::as_slice))
}

fn topology(object: &Value) -> Result<Topology> {
    field(object, "/Segments", |segments| {
        segments.as_object()?.iter().map(|(key, value)| Some((key, value.as_str()?))).collect()
    })
}
