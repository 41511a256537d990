//! What the scheduler looks at, from the JSON of `docker inspect`.

use std::collections::BTreeMap;

use csipath::swarm::{Scope, Sharing};
use serde_json::Value;

use crate::text::shown;
use crate::{Error, ErrorKind, Result, Topology};

/// No name, id or path is longer.
const MAX_TEXT_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub(super) struct Volume {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) driver: String,
    pub(super) group: String,
    pub(super) availability: String,
    pub(super) scope: Scope,
    pub(super) sharing: Sharing,
    /// Whether the plugin has answered CreateVolume.
    pub(super) is_created: bool,
    pub(super) accessible: Vec<Topology>,
    /// The nodes that have it, or are about to.
    pub(super) published_on: Vec<String>,
}

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub(super) id: String,
    pub(super) hostname: String,
    /// Its state or availability, if that keeps every task away.
    pub(super) unavailable: Option<String>,
    pub(super) is_leader: bool,
    pub(super) engine: Option<csipath::Version>,
    /// Its CSI plugins, and the topology that each reports.
    pub(super) plugins: BTreeMap<String, Option<Topology>>,
}

#[derive(Clone, Debug)]
pub(super) struct Mount {
    pub(super) kind: String,
    pub(super) source: String,
    pub(super) target: String,
    pub(super) read_only: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Service {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) mounts: Vec<Mount>,
    pub(super) has_constraints: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Task {
    pub(super) id: String,
    pub(super) node: String,
    /// The id of each volume that it holds, and whether it only reads. None once it has ended.
    pub(super) holds: Vec<(String, bool)>,
}

pub(super) enum Object {
    Volume(Volume),
    /// The name of a volume that is not a cluster volume.
    LocalVolume(String),
    Node(Node),
    Service(Service),
    Task(Task),
}

/// The field at a JSON pointer. Go prints an empty one as null, or leaves it out.
fn field<'a, T: Default>(
    object: &'a Value,
    pointer: &str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<T> {
    match object.pointer(pointer) {
        None | Some(Value::Null) => Ok(T::default()),
        Some(value) => read(value).ok_or_else(|| {
            let name = pointer[1..].replace('/', ".");
            Error::new(ErrorKind::Malformed, format!("{name} is not as docker inspect prints it"))
        }),
    }
}

fn text(object: &Value, pointer: &str) -> Result<String> {
    let is_sane = |text: &&str| text.len() <= MAX_TEXT_BYTES;
    field(object, pointer, |value| value.as_str().filter(is_sane).map(str::to_owned))
}

/// A word of an open set, such as a state.
fn keyword(object: &Value, pointer: &str) -> Result<String> {
    Ok(text(object, pointer)?.trim().to_ascii_lowercase())
}

fn list<'a>(object: &'a Value, pointer: &str) -> Result<&'a [Value]> {
    field(object, pointer, |value| value.as_array().map(Vec::as_slice))
}

fn word<T: Default + std::str::FromStr>(object: &Value, pointer: &str) -> Result<T> {
    field(object, pointer, |value| value.as_str()?.parse().ok())
}

fn topology(object: &Value) -> Result<Topology> {
    field(object, "/Segments", |segments| {
        segments.as_object()?.iter().map(|(key, value)| Some((key, value.as_str()?))).collect()
    })
}

fn mounts(object: &Value, pointer: &str) -> Result<Vec<Mount>> {
    let mount = |mount| {
        Ok(Mount {
            kind: keyword(mount, "/Type")?,
            source: text(mount, "/Source")?,
            target: text(mount, "/Target")?,
            read_only: field(mount, "/ReadOnly", Value::as_bool)?,
        })
    };
    list(object, pointer)?.iter().map(mount).collect()
}

/// Tells the kind of an object by its fields.
pub(super) fn read(object: &Value) -> Result<Object> {
    let has = |pointer| object.pointer(pointer).is_some_and(|value| !value.is_null());
    if has("/ClusterVolume") {
        volume(object).map(Object::Volume)
    } else if has("/Spec/TaskTemplate") {
        Ok(Object::Service(Service {
            id: text(object, "/ID")?,
            name: text(object, "/Spec/Name")?,
            mounts: mounts(object, "/Spec/TaskTemplate/ContainerSpec/Mounts")?,
            has_constraints: has("/Spec/TaskTemplate/Placement/Constraints"),
        }))
    } else if has("/ServiceID") {
        task(object).map(Object::Task)
    } else if has("/Description") || has("/Spec/Role") {
        node(object).map(Object::Node)
    } else if has("/Driver") && has("/Mountpoint") {
        text(object, "/Name").map(Object::LocalVolume)
    } else {
        let message = "an object is not the docker inspect of a volume, node, service or task";
        Err(Error::new(ErrorKind::Malformed, message))
    }
}

fn volume(object: &Value) -> Result<Volume> {
    let accessible = list(object, "/ClusterVolume/Info/AccessibleTopology")?;
    let mut published_on = Vec::new();
    for status in list(object, "/ClusterVolume/PublishStatus")? {
        if matches!(keyword(status, "/State")?.as_str(), "published" | "pending-publish") {
            published_on.push(text(status, "/NodeID")?);
        }
    }
    Ok(Volume {
        id: text(object, "/ClusterVolume/ID")?,
        name: text(object, "/Name")?,
        driver: text(object, "/Driver")?,
        group: text(object, "/ClusterVolume/Spec/Group")?,
        availability: keyword(object, "/ClusterVolume/Spec/Availability")?,
        scope: word(object, "/ClusterVolume/Spec/AccessMode/Scope")?,
        sharing: word(object, "/ClusterVolume/Spec/AccessMode/Sharing")?,
        is_created: !text(object, "/ClusterVolume/Info/VolumeID")?.is_empty(),
        accessible: accessible.iter().map(topology).collect::<Result<_>>()?,
        published_on,
    })
}

fn node(object: &Value) -> Result<Node> {
    let mut plugins = BTreeMap::new();
    for plugin in list(object, "/Description/CSIInfo")? {
        let reported = plugin.get("AccessibleTopology").filter(|value| !value.is_null());
        plugins.entry(text(plugin, "/PluginName")?).or_insert(reported.map(topology).transpose()?);
    }
    let states = [keyword(object, "/Status/State")?, keyword(object, "/Spec/Availability")?];
    let (id, hostname) = (text(object, "/ID")?, text(object, "/Description/Hostname")?);
    Ok(Node {
        hostname: if hostname.is_empty() { id.clone() } else { hostname },
        id,
        unavailable: states
            .iter()
            .find(|state| !matches!(state.as_str(), "" | "ready" | "active"))
            .map(|state| shown(state)),
        is_leader: field(object, "/ManagerStatus/Leader", Value::as_bool)?,
        engine: text(object, "/Description/Engine/EngineVersion")?.parse().ok(),
        plugins,
    })
}

fn task(object: &Value) -> Result<Task> {
    const ENDED: [&str; 6] = ["complete", "shutdown", "failed", "rejected", "remove", "orphaned"];
    let mut holds = Vec::new();
    if !ENDED.contains(&keyword(object, "/Status/State")?.as_str()) {
        let mounts = mounts(object, "/Spec/ContainerSpec/Mounts")?;
        let read_only: BTreeMap<_, _> =
            mounts.iter().map(|it| (&it.target, it.read_only)).collect();
        for volume in list(object, "/Volumes")? {
            let reads = read_only.get(&text(volume, "/Target")?) == Some(&true);
            holds.push((text(volume, "/ID")?, reads));
        }
    }
    Ok(Task { id: text(object, "/ID")?, node: text(object, "/NodeID")?, holds })
}
