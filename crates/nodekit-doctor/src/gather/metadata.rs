//! Reading what the orchestrators and runtimes have recorded about pods, tasks and containers.

use std::path::{Path, PathBuf};

use csipath::shared::is_pod_uid;
use csipath::{Orchestrator, Role};
use serde_json::Value;

use super::files::Files;
use crate::facts::{
    DockerContainer, DockerPlugin, PodName, RequestedBind, SavedPath, Survey, Task,
};
use crate::node::{Namespace, Node};

pub(super) fn read(node: &Node<'_>, files: &mut Files, survey: &mut Survey) {
    for root in &node.roots {
        let namespace = node.view_of(root).namespace.pid;
        if root.orchestrator == Orchestrator::Swarm {
            let plugins = files.resolve(namespace, &root.main_directory());
            for directory in files.glob(namespace, &plugins, "*") {
                survey.docker_plugins.extend(docker_plugin(files, namespace, &directory));
            }
        } else if root.orchestrator == Orchestrator::Nomad && root.is_running {
            let plugins = files.resolve(namespace, &root.main_directory());
            let exists = |name| files.exists(namespace, &plugins.join(name)) == Some(true);
            survey.has_nomad_plugins |= ["node", "monolith"].into_iter().any(exists);
        }
    }
    for view in &node.views {
        let logs = files.resolve(view.namespace.pid, Path::new("/var/log/pods"));
        let names = files.list(view.namespace.pid, &logs).into_iter();
        survey.pods.extend(names.filter_map(|(name, _)| pod(name.to_str()?)));
    }
    for container in node.containers.iter().map(|container| container.namespace) {
        survey.tasks.extend(task(files, container).map(|task| (container.pid, task)));
        if let Some(config) = docker_config(node, files, container) {
            let name =
                config["Name"].as_str().unwrap_or_default().trim_start_matches('/').to_owned();
            let service = config["Config"]["Labels"]["com.docker.swarm.service.name"].as_str();
            let service = service.map(str::to_owned);
            survey.docker_containers.insert(container.pid, DockerContainer { name, service });
            let mounts = config["MountPoints"].as_object().into_iter().flat_map(|it| it.values());
            let binds =
                mounts.filter_map(|it| requested(container, &it["Source"], &it["Destination"]));
            survey.requested_binds.extend(binds);
        }
    }
    for (container, _) in node.detached_mounts() {
        if !survey.docker_containers.contains_key(&container.pid)
            && let Some(config) = bundle_config(node, files, container)
        {
            let mounts = config["mounts"].as_array().into_iter().flatten();
            let binds =
                mounts.filter_map(|it| requested(container, &it["source"], &it["destination"]));
            survey.requested_binds.extend(binds);
        }
    }
}

/// Parses the name of a pod's log directory, `<namespace>_<name>_<uid>`.
fn pod(directory: &str) -> Option<(String, PodName)> {
    let (namespace, rest) = directory.split_once('_')?;
    let (name, uid) = rest.rsplit_once('_').filter(|(_, uid)| is_pod_uid(uid))?;
    Some((uid.to_owned(), PodName { namespace: namespace.to_owned(), name: name.to_owned() }))
}

/// Takes four variables from the environment of a Nomad task. The rest may be secret, and is dropped.
fn task(files: &mut Files, container: &Namespace) -> Option<Task> {
    container.table.mounted_at("/alloc").or(container.table.mounted_at("/local"))?;
    let environment = files.read_own(Path::new(&format!("/proc/{}/environ", container.pid)))?;
    let get = |name: &str| {
        let mut variables = environment.split(|byte| *byte == 0);
        let value =
            variables.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(String::from_utf8_lossy(value).into_owned())
    };
    Some(Task {
        allocation: get("NOMAD_ALLOC_ID")?,
        namespace: get("NOMAD_NAMESPACE"),
        job: get("NOMAD_JOB_ID").or_else(|| get("NOMAD_JOB_NAME"))?,
        name: get("NOMAD_TASK_NAME")?,
    })
}

fn docker_plugin(
    files: &mut Files,
    namespace: u32,
    directory: &Path,
) -> Option<(String, DockerPlugin)> {
    let plugin = &files.read_json(namespace, &directory.join("config.json"))?["plugin"];
    let mut types = plugin["Config"]["Interface"]["Types"].as_array()?.iter();
    let is_csi = types.any(|it| it.as_str().is_some_and(|it| it.starts_with("docker.csinode/")));
    let plugin = DockerPlugin {
        name: plugin["Name"].as_str()?.to_owned(),
        is_csi_node: is_csi && plugin["Enabled"] == true,
        propagated_mount: plugin["Config"]["PropagatedMount"]
            .as_str()
            .unwrap_or_default()
            .to_owned(),
    };
    Some((directory.file_name()?.to_str()?.to_owned(), plugin))
}

/// Reads the first file that `locate` derives from a path to the source of a container's mount.
fn beside_source(
    node: &Node<'_>,
    files: &mut Files,
    mount: mountns::Mount<'_>,
    locate: impl Fn(&Path) -> Option<PathBuf>,
) -> Option<Value> {
    node.views.iter().find_map(|view| {
        let mut candidates = view.paths_to(mount).filter_map(|path| locate(&path));
        candidates.find_map(|path| files.read_json(view.namespace.pid, &path))
    })
}

/// Docker keeps a container's config beside the file that it mounts at `/etc/hostname`.
fn docker_config(node: &Node<'_>, files: &mut Files, container: &Namespace) -> Option<Value> {
    beside_source(node, files, container.table.mounted_at("/etc/hostname")?, |path| {
        let is_dockers = path.parent()?.parent()?.ends_with("containers");
        is_dockers.then(|| path.with_file_name("config.v2.json"))
    })
}

/// containerd keeps a container's OCI config beside its root. CRI-O keeps it beside `.containerenv`.
fn bundle_config(node: &Node<'_>, files: &mut Files, container: &Namespace) -> Option<Value> {
    let mounts = ["/", "/run/.containerenv"].map(|path| container.table.mounted_at(path));
    mounts.into_iter().flatten().find_map(|mount| {
        beside_source(node, files, mount, |path| {
            let is_in_bundle = path.ends_with("rootfs") || path.ends_with(".containerenv");
            is_in_bundle.then(|| path.with_file_name("config.json"))
        })
    })
}

fn requested(container: &Namespace, source: &Value, destination: &Value) -> Option<RequestedBind> {
    let (source, destination) = (source.as_str()?, destination.as_str()?);
    csipath::parse(source).iter().any(|parsed| parsed.role() == Role::Target).then(|| {
        RequestedBind {
            namespace: container.pid,
            source: SavedPath(source.into()),
            destination: SavedPath(destination.into()),
        }
    })
}
