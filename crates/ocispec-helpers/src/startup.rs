//! The fields of a config that only a check reads: those that decide whether the container starts,
//! and those that say what it is.
//!
//! A fault in one of them is a finding and not an error, so that such a config can still be edited.

use std::ops::Range;
use std::path::PathBuf;

use crate::Result;
use crate::json::{Node, Object};

/// The fields of `process` and of `linux` whose effect depends on the host's kernel and settings.
const HOST_PROCESS_FIELDS: [&str; 6] =
    ["apparmorProfile", "execCPUAffinity", "ioPriority", "rlimits", "scheduler", "selinuxLabel"];
const HOST_LINUX_FIELDS: [&str; 10] = [
    "devices",
    "intelRdt",
    "memoryPolicy",
    "mountLabel",
    "netDevices",
    "personality",
    "resources",
    "seccomp",
    "sysctl",
    "timeOffsets",
];

/// The hooks that run on the host before the process starts.
const EARLY_HOOKS: [&str; 3] = ["prestart", "createRuntime", "createContainer"];

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Startup {
    /// Why these fields could not be read. All the others are then empty.
    pub(crate) malformed: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) process: Option<Process>,
    /// Which of `hostname` and `domainname` are set.
    pub(crate) uts_fields: Vec<&'static str>,
    pub(crate) sysctls: Vec<String>,
    /// The `path` of each namespace that the container joins.
    pub(crate) joined: Vec<PathBuf>,
    /// The user IDs and the group IDs that the mappings give the container.
    pub(crate) uids: Vec<Range<u64>>,
    pub(crate) gids: Vec<Range<u64>>,
    /// The kind and the program of each hook that runs on the host before the process starts.
    pub(crate) hooks: Vec<(&'static str, PathBuf)>,
    /// The fields that are set, and that only the host can judge.
    pub(crate) host_fields: Vec<String>,
    pub(crate) pod: Option<PodContainer>,
}

/// What a check needs of `process`. It holds no other argument or variable, as they may be secret.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Process {
    /// The first of `args`, which is empty if there is none. `None` if `args` is absent.
    pub(crate) program: Option<PathBuf>,
    pub(crate) cwd: Option<PathBuf>,
    /// The variable `PATH`.
    pub(crate) search_path: Option<String>,
    /// The index of the first item of `env` that is not `NAME=value`.
    pub(crate) bad_variable: Option<usize>,
    pub(crate) terminal: bool,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) additional_gids: Vec<u32>,
    pub(crate) rlimits: Vec<Rlimit>,
    pub(crate) oom_score_adj: i64,
    /// Whether `CAP_SYS_ADMIN` is in the bounding and the effective set.
    pub(crate) may_mount: bool,
    /// The paths of Unix sockets that the arguments and the variables name.
    pub(crate) sockets: Vec<PathBuf>,
    /// Whether an argument or a variable's name has `csi` in it.
    pub(crate) mentions_csi: bool,
    /// Whether it has `--csi-address`, by which the CSI sidecars are told where the plugin listens.
    pub(crate) has_csi_address: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Rlimit {
    pub(crate) kind: String,
    pub(crate) soft: u64,
    pub(crate) hard: u64,
}

/// What containerd's or CRI-O's annotations say of a container in a pod. Absent names are empty.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct PodContainer {
    pub(crate) namespace: String,
    pub(crate) pod: String,
    pub(crate) container: String,
    pub(crate) image: String,
}

pub(crate) fn mentions_csi(text: &str) -> bool {
    text.as_bytes().windows(3).any(|letters| letters.eq_ignore_ascii_case(b"csi"))
}

/// Returns the path in a word such as `--endpoint=unix:///csi/csi.sock`.
fn socket_in(word: &str) -> Option<PathBuf> {
    let value = word.rsplit('=').next().filter(|value| value.ends_with(".sock"))?;
    let path = value.strip_prefix("unix:").unwrap_or(value);
    (!path.contains(':')).then(|| ["/", path].iter().collect())
}

fn read_rlimit(node: &Node) -> Result<Rlimit> {
    let limit = node.object()?;
    let number = |key| limit.optional(key, Node::integer).map(Option::unwrap_or_default);
    Ok(Rlimit { kind: limit.text("type")?, soft: number("soft")?, hard: number("hard")? })
}

fn read_process(node: &Node) -> Result<Process> {
    let process = node.object()?;
    let (user, sets) = (process.section("user")?, process.section("capabilities")?);
    let args = process.optional("args", |args| args.each(Node::string))?;
    let env = process.list("env", Node::string)?;
    let has_admin =
        |set| sets.list(set, Node::string).map(|all| all.iter().any(|it| it == "CAP_SYS_ADMIN"));
    let arguments = || args.iter().flatten().map(String::as_str);
    let names = env.iter().filter_map(|variable| variable.split('=').next());
    Ok(Process {
        program: args.as_ref().map(|args| args.first().map(PathBuf::from).unwrap_or_default()),
        cwd: process.optional("cwd", Node::string)?.map(PathBuf::from),
        search_path: env.iter().rev().find_map(|it| it.strip_prefix("PATH=")).map(str::to_owned),
        bad_variable: env.iter().position(|it| it.find('=').is_none_or(|at| at == 0)),
        terminal: process.optional("terminal", Node::boolean)?.unwrap_or_default(),
        uid: user.optional("uid", Node::integer)?.unwrap_or_default(),
        gid: user.optional("gid", Node::integer)?.unwrap_or_default(),
        additional_gids: user.list("additionalGids", Node::integer)?,
        rlimits: process.list("rlimits", read_rlimit)?,
        oom_score_adj: process.optional("oomScoreAdj", Node::integer)?.unwrap_or_default(),
        may_mount: has_admin("bounding")? && has_admin("effective")?,
        sockets: arguments().chain(env.iter().map(String::as_str)).filter_map(socket_in).collect(),
        mentions_csi: arguments().chain(names).any(mentions_csi),
        has_csi_address: arguments()
            .any(|it| it.trim_start_matches('-').starts_with("csi-address")),
    })
}

fn read_ids(node: &Node) -> Result<Range<u64>> {
    let range = node.object()?;
    let number = |key| range.optional(key, Node::integer::<u32>).map(Option::unwrap_or_default);
    let first = u64::from(number("containerID")?);
    Ok(first..first + u64::from(number("size")?))
}

fn read_pod(annotations: &Object) -> Result<Option<PodContainer>> {
    let mut pod: Option<PodContainer> = None;
    for (key, value) in annotations.entries() {
        let Some(key) = key.strip_prefix("io.kubernetes.") else { continue };
        let pod = pod.get_or_insert_default();
        match key {
            "cri.sandbox-namespace" | "pod.namespace" => pod.namespace = value.string()?,
            "cri.sandbox-name" | "pod.name" => pod.pod = value.string()?,
            "cri.container-name" | "container.name" => pod.container = value.string()?,
            "cri.image-name" | "cri-o.ImageName" => pod.image = value.string()?,
            _ => {}
        }
    }
    Ok(pod)
}

impl Startup {
    pub(crate) fn read(config: &Object) -> Self {
        Self::try_read(config).unwrap_or_else(Self::malformed)
    }

    pub(crate) fn malformed(why: impl ToString) -> Self {
        Self { malformed: Some(why.to_string()), ..Self::default() }
    }

    fn try_read(config: &Object) -> Result<Self> {
        let (process, linux) = (config.section("process")?, config.section("linux")?);
        let all_hooks = config.section("hooks")?;
        let (mut uts_fields, mut hooks, mut host_fields) = (Vec::new(), Vec::new(), Vec::new());
        for field in ["hostname", "domainname"] {
            uts_fields.extend((!config.text(field)?.is_empty()).then_some(field));
        }
        let path_of = |node: &Node| node.object()?.text("path").map(PathBuf::from);
        for kind in EARLY_HOOKS {
            hooks.extend(all_hooks.list(kind, path_of)?.into_iter().map(|path| (kind, path)));
        }
        for (name, section, keys) in
            [("process", &process, &HOST_PROCESS_FIELDS[..]), ("linux", &linux, &HOST_LINUX_FIELDS)]
        {
            for key in keys {
                host_fields.extend(section.get(key)?.map(|_| format!("{name}.{key}")));
            }
        }
        host_fields.extend(all_hooks.entries().next().map(|_| "hooks".to_owned()));
        let mut joined = linux.list("namespaces", path_of)?;
        joined.retain(|path| !path.as_os_str().is_empty());
        Ok(Self {
            malformed: None,
            version: config.optional("ociVersion", Node::string)?,
            process: config.optional("process", read_process)?,
            uts_fields,
            sysctls: linux.section("sysctl")?.entries().map(|(key, _)| key.to_owned()).collect(),
            joined,
            uids: linux.list("uidMappings", read_ids)?,
            gids: linux.list("gidMappings", read_ids)?,
            hooks,
            host_fields,
            pod: read_pod(&config.section("annotations")?)?,
        })
    }

    pub(crate) fn may_mount(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.may_mount)
    }
}

/// The kernel's limit on the ranges of a mapping.
pub(crate) const MAX_RANGES: usize = 340;

/// Whether `id` is in one of `ranges`. With none or too many, the mapping is not known, and it may be.
pub(crate) fn may_be_mapped(ranges: &[Range<u64>], id: u32) -> bool {
    !(1..=MAX_RANGES).contains(&ranges.len())
        || ranges.iter().any(|range| range.contains(&id.into()))
}
