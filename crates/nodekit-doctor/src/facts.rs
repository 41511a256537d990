//! What is known about a node besides its mount tables. These types are the format of `facts.json`.
//!
//! A mount namespace is identified by the process whose table was read. Its id is in the fields that
//! are named `namespace`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Deref;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use csipath::Orchestrator;
use serde::{Deserialize, Serialize};

/// A path, which is saved as a string if it is UTF-8, and otherwise as an array of bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Spelling", into = "Spelling")]
pub(crate) struct SavedPath(pub(crate) PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<Spelling> for SavedPath {
    fn from(spelling: Spelling) -> Self {
        Self(match spelling {
            Spelling::Text(text) => text.into(),
            Spelling::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}

impl From<SavedPath> for Spelling {
    fn from(SavedPath(path): SavedPath) -> Self {
        let text = path.into_os_string().into_string();
        text.map_or_else(|bytes| Self::Bytes(bytes.into_vec()), Self::Text)
    }
}

impl Deref for SavedPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

/// How the node is set up: its orchestrators, its plugins' sockets, and the names of its workloads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Survey {
    pub(crate) host: u32,
    pub(crate) namespaces: BTreeMap<u32, NamespaceName>,
    /// The namespace in which the doctor ran.
    pub(crate) own_namespace: Option<u32>,
    pub(crate) lacked_privilege: bool,
    /// Whether the doctor ran in a PID namespace other than the machine's first.
    pub(crate) has_own_pids: bool,
    pub(crate) daemons: Vec<Daemon>,
    /// The names of pods, by uid.
    pub(crate) pods: BTreeMap<String, PodName>,
    /// The Nomad task in each namespace that has one.
    pub(crate) tasks: BTreeMap<u32, Task>,
    /// The Docker container in each namespace that has one.
    pub(crate) docker_containers: BTreeMap<u32, DockerContainer>,
    /// Docker's managed plugins, by id.
    pub(crate) docker_plugins: BTreeMap<String, DockerPlugin>,
    /// Whether a Nomad client has ever tried to start a node plugin.
    pub(crate) has_nomad_plugins: bool,
    pub(crate) requested_binds: Vec<RequestedBind>,
    /// `None` if they were not looked for.
    pub(crate) sockets: Option<Vec<Socket>>,
    /// The paths that lead through symlinks. `None` if they were not looked for.
    pub(crate) links: Option<Vec<Link>>,
    pub(crate) unchecked: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NamespaceName {
    pub(crate) name: String,
    pub(crate) inode: Option<u64>,
}

/// A running kubelet, Nomad agent or dockerd.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Daemon {
    #[serde(with = "by_name")]
    pub(crate) orchestrator: Orchestrator,
    pub(crate) namespace: u32,
    /// kubelet's root, Nomad's state directory or Docker's data root, as the daemon spells it.
    pub(crate) root: Option<SavedPath>,
}

mod by_name {
    use csipath::Orchestrator;
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub(super) fn serialize<S: Serializer>(it: &Orchestrator, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(it)
    }

    pub(super) fn deserialize<'d, D: Deserializer<'d>>(from: D) -> Result<Orchestrator, D::Error> {
        String::deserialize(from)?.parse().map_err(de::Error::custom)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PodName {
    pub(crate) namespace: String,
    pub(crate) name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Task {
    pub(crate) allocation: String,
    pub(crate) namespace: Option<String>,
    pub(crate) job: String,
    pub(crate) name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DockerContainer {
    pub(crate) name: String,
    pub(crate) service: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DockerPlugin {
    pub(crate) name: String,
    /// Whether it is enabled, and serves CSI's node service.
    pub(crate) is_csi_node: bool,
    pub(crate) propagated_mount: String,
}

/// A bind mount of a target path that a container's runtime was asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RequestedBind {
    pub(crate) namespace: u32,
    pub(crate) source: SavedPath,
    pub(crate) destination: SavedPath,
}

/// A socket in a directory where an orchestrator looks for plugins.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Socket {
    pub(crate) path: SavedPath,
    pub(crate) role: SocketRole,
    pub(crate) state: SocketState,
    /// The namespace of the process that listens, if it can be seen.
    pub(crate) listener: Option<u32>,
    /// The name in its answer to GetPluginInfo.
    pub(crate) driver: Option<String>,
    pub(crate) node_service: Option<NodeService>,
}

impl Socket {
    /// Returns the name of the directory that contains it.
    pub(crate) fn directory_name(&self) -> Option<&str> {
        self.path.parent()?.file_name()?.to_str()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum SocketRole {
    KubeletRegistration,
    KubeletPlugin,
    NomadPlugin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum SocketState {
    Listening,
    Refused,
    /// Its name is not that of a CSI socket, so it was left alone.
    NotTried,
    Unknown,
}

/// A plugin's answer to NodeGetCapabilities.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum NodeService {
    /// It answered with an error, as a plugin without a node service does.
    Refused,
    PublishesOnly,
    Stages,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Link {
    pub(crate) namespace: u32,
    pub(crate) path: SavedPath,
    pub(crate) resolved: SavedPath,
}

/// What the volumes themselves, and their directories, were found to hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Probes {
    /// The mounts that were probed, and did not prove to be healthy.
    pub(crate) unhealthy: Vec<Unhealthy>,
    pub(crate) directories: Vec<VolumeDirectory>,
    /// The state of the directory of each pod or allocation that has a volume, and may have ended.
    pub(crate) workloads: BTreeMap<String, WorkloadDirectory>,
    /// The loop devices that belong to a plugin or to kubelet, and that nothing is mounted from.
    pub(crate) idle_loops: Vec<IdleLoop>,
    pub(crate) unchecked: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Unhealthy {
    pub(crate) namespace: u32,
    pub(crate) path: SavedPath,
    pub(crate) condition: Condition,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Condition {
    /// The text is a clause about the mount.
    Broken(String),
    Hung,
    /// The text says why the probe gave no answer.
    Unknown(String),
}

/// A staging or target path that exists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct VolumeDirectory {
    pub(crate) namespace: u32,
    pub(crate) path: SavedPath,
    pub(crate) contents: Contents,
    /// The driver that kubelet's `vol_data.json` names.
    pub(crate) driver: Option<String>,
    /// The hash of the volume handle in that file. The handle itself can hold a secret.
    pub(crate) handle_hash: Option<String>,
    /// For a staging path, whether it was made so lately that a publish may still be under way.
    pub(crate) is_new: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Contents {
    /// A mount, a directory of mounts, or a symlink.
    Volume,
    Nothing,
    Files,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum WorkloadDirectory {
    Absent,
    /// kubelet has started a container of the pod, and has since deleted the pod's logs.
    LogsDeleted,
    NeverStarted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct IdleLoop {
    /// Its name in `/dev`.
    pub(crate) name: String,
    pub(crate) file: SavedPath,
    /// The namespace of the plugin that has the file. `None` if the file is kubelet's.
    pub(crate) plugin: Option<u32>,
}
