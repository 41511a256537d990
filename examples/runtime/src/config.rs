//! The fields of a config that the runtime applies itself. The libraries read the others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use rustix::thread::CapabilitySet;
use serde::Deserialize;
use serde_json::Value;

/// Settings that must not be dropped in silence. Those from `process` on are applied, and are left
/// over only if they are written in another letter case, which runc accepts.
const MUST_BE_APPLIED: &str = "hooks apparmorProfile selinuxLabel scheduler ioPriority \
    execCPUAffinity seccomp sysctl intelRdt personality timeOffsets netDevices memoryPolicy \
    process linux hostname domainname user env terminal capabilities noNewPrivileges rlimits \
    oomScoreAdj umask additionalGids namespaces uidMappings gidMappings resources";

type Rest = BTreeMap<String, Value>;

#[derive(Deserialize)]
pub struct Config {
    pub process: Process,
    pub linux: Linux,
    pub hostname: Option<String>,
    pub domainname: Option<String>,
    pub annotations: Option<BTreeMap<String, String>>,
    /// The libraries read it. Naming it here saves parsing it again.
    #[serde(rename = "mounts")]
    _mounts: Option<serde::de::IgnoredAny>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Process {
    pub args: Vec<String>,
    pub cwd: PathBuf,
    pub user: User,
    pub env: Option<Vec<String>>,
    #[serde(default)]
    pub terminal: bool,
    pub capabilities: Option<BTreeMap<String, Option<Vec<String>>>>,
    pub rlimits: Option<Vec<Rlimit>>,
    #[serde(default)]
    pub no_new_privileges: bool,
    pub oom_score_adj: Option<i32>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub umask: Option<u32>,
    pub additional_gids: Option<Vec<u32>>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Deserialize)]
pub struct Rlimit {
    pub r#type: String,
    pub soft: u64,
    pub hard: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Linux {
    pub namespaces: Vec<Namespace>,
    pub uid_mappings: Option<Vec<IdMapping>>,
    pub gid_mappings: Option<Vec<IdMapping>>,
    pub resources: Option<Rest>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Deserialize)]
pub struct Namespace {
    pub r#type: String,
    #[serde(default)]
    pub path: PathBuf,
}

#[derive(Deserialize)]
pub struct IdMapping {
    #[serde(rename = "containerID")]
    pub container_id: u32,
    #[serde(rename = "hostID")]
    pub host_id: u32,
    pub size: u32,
}

pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(is_set),
        Value::Bool(_) | Value::Number(_) => true,
    }
}

pub fn capability(name: &str) -> Option<CapabilitySet> {
    CapabilitySet::from_name(name.strip_prefix("CAP_")?)
}

impl Config {
    /// Refuses what the specification forbids, or what could only fail after `create`.
    pub fn validate(&self) -> Result<()> {
        let (process, mut namespaces) = (&self.process, BTreeSet::new());
        for name in self.linux.namespaces.iter().map(|it| it.r#type.as_str()) {
            ensure!(namespaces.insert(name), "linux.namespaces has {name:?} twice");
        }
        let has_names =
            [&self.hostname, &self.domainname].into_iter().flatten().any(|name| !name.is_empty());
        let has_uts = namespaces.contains("uts");
        ensure!(has_uts || !has_names, "a hostname or domainname requires a uts namespace");
        ensure!(process.cwd.is_absolute(), "process.cwd is not an absolute path");
        ensure!(!process.args.iter().any(|it| it.contains('\0')), "process.args has a NUL");
        for (index, variable) in process.env.iter().flatten().enumerate() {
            let is_valid = variable.contains('=') && !variable.contains('\0');
            ensure!(is_valid, "process.env[{index}] must be NAME=VALUE, with no NUL");
        }
        Ok(())
    }

    pub fn unknown_capabilities(&self) -> BTreeSet<&String> {
        let sets = self.process.capabilities.iter().flat_map(BTreeMap::values);
        sets.flatten().flatten().filter(|name| capability(name).is_none()).collect()
    }

    /// Names each setting that the config has and this runtime does not apply.
    pub fn unsupported(&self, is_rootless: bool) -> Vec<String> {
        let must_be_applied =
            |key: &str| MUST_BE_APPLIED.split(' ').any(|name| name.eq_ignore_ascii_case(key));
        let mut names = Vec::new();
        for (prefix, rest) in [
            ("", &self.rest),
            ("process.", &self.process.rest),
            ("process.user.", &self.process.user.rest),
            ("linux.", &self.linux.rest),
        ] {
            let left = rest.iter().filter(|(key, value)| must_be_applied(key) && is_set(value));
            names.extend(left.map(|(key, _)| format!("{prefix}{key}")));
        }
        let devices = self.linux.resources.as_ref().and_then(|all| all.get("devices"));
        if is_rootless && devices.is_some_and(is_set) {
            names.push("linux.resources.devices (which requires root)".to_owned());
        }
        let Linux { uid_mappings, gid_mappings, .. } = &self.linux;
        for (key, ranges) in [("uidMappings", uid_mappings), ("gidMappings", gid_mappings)] {
            if !self.creates("user") && ranges.as_ref().is_some_and(|it| !it.is_empty()) {
                names.push(format!("linux.{key} (which requires a new user namespace)"));
            }
        }
        names
    }

    /// Whether the container gets a new namespace of this type.
    pub fn creates(&self, namespace: &str) -> bool {
        let is_new = |it: &Namespace| it.r#type == namespace && it.path.as_os_str().is_empty();
        self.linux.namespaces.iter().any(is_new)
    }
}
