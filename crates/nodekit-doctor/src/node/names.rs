//! Naming containers and volumes as an operator knows them.

use std::ffi::OsStr;
use std::path::Path;

use csipath::shared::{is_pod_uid, is_uuid};
use csipath::{Orchestrator, ParsedPath, Role};
use nodekit_types::Finding;
use nodekit_types::text::printable;

use super::index::Node;
use super::namespace::Namespace;
use crate::faults::Process;

/// The name of something in a message, and its parts for a finding's details.
#[derive(Default)]
pub(crate) struct Label {
    /// It is safe to print.
    pub(crate) text: String,
    pub(crate) details: Vec<(&'static str, String)>,
    /// The orchestrator that started the container, if one is known to have.
    pub(crate) orchestrator: Option<Orchestrator>,
}

impl Label {
    fn new(orchestrator: Orchestrator, text: &str, details: &[(&'static str, &str)]) -> Self {
        let details = details.iter().map(|(key, value)| (*key, (*value).to_owned())).collect();
        Self { text: printable(text).to_string(), details, orchestrator: Some(orchestrator) }
    }

    fn of_service(name: &str) -> Self {
        Self::new(Orchestrator::Swarm, &format!("service {name}"), &[("service", name)])
    }

    /// Names a part of this, such as a container of a pod.
    fn part(mut self, noun: &str, key: &'static str, name: &str) -> Self {
        self.text = format!("{noun} {} of {}", printable(name), self.text);
        self.details.push((key, name.to_owned()));
        self
    }

    pub(crate) fn add_to(&self, finding: Finding) -> Finding {
        self.details.iter().fold(finding, |finding, (key, value)| finding.with_detail(key, value))
    }
}

/// Returns the last components of a path, the very last first.
fn last_names<const N: usize>(path: &Path) -> [&str; N] {
    let mut names = path.iter().rev().map(|name| name.to_str().unwrap_or_default());
    std::array::from_fn(|_| names.next().unwrap_or_default())
}

/// Returns the uid of a container's pod, and the container's name. kubelet gives each container a
/// hosts file from its pod's directory, and a termination log from a directory of its own.
fn pod_of(namespace: &Namespace) -> Option<(&str, Option<&str>)> {
    let roots = || namespace.table.iter().rev().map(|mount| last_names::<4>(mount.root()));
    let hosts =
        roots().find_map(|[name, uid, ..]| (name == "etc-hosts" && is_pod_uid(uid)).then_some(uid));
    let log = roots().find_map(|[_, name, directory, uid]| {
        let is_own =
            directory == "containers" && is_pod_uid(uid) && hosts.is_none_or(|it| it == uid);
        is_own.then_some((uid, Some(name)))
    });
    log.or(hosts.map(|uid| (uid, None)))
}

/// Returns the allocation and the task whose `local` directory, or whole directory, a container has.
fn task_of(namespace: &Namespace) -> Option<(&str, &str)> {
    namespace.table.iter().find_map(|mount| {
        match (mount.mount_point().to_str()?, last_names::<3>(mount.root())) {
            ("/local", ["local", task, allocation]) | ("/", [task, allocation, _]) => {
                is_uuid(allocation).then_some((allocation, task))
            }
            _ => None,
        }
    })
}

impl<'t> Node<'t> {
    /// Returns the uid of a container's pod, or the id of its allocation.
    pub(crate) fn workload_of(&self, namespace: &'t Namespace) -> Option<&'t str> {
        let task = self.survey.tasks.get(&namespace.pid).map(|task| &*task.allocation);
        task.or_else(|| Some(pod_of(namespace)?.0)).or_else(|| Some(task_of(namespace)?.0))
    }

    fn pod_label(&self, uid: &str) -> Label {
        match self.survey.pods.get(uid) {
            Some(pod) => Label::new(
                Orchestrator::Kubelet,
                &format!("pod {}/{}", pod.namespace, pod.name),
                &[("namespace", &pod.namespace), ("pod", &pod.name)],
            ),
            None => Label::new(Orchestrator::Kubelet, &format!("the pod with uid {uid}"), &[]),
        }
    }

    fn allocation_label(&self, id: &str) -> Label {
        let allocation = format!("allocation {id:.8}");
        let Some(task) = self.allocations.get(id) else {
            return Label::new(Orchestrator::Nomad, &allocation, &[]);
        };
        let mut details = vec![("job", &*task.job)];
        details.extend(task.namespace.as_deref().map(|name| ("namespace", name)));
        let namespace = task.namespace.as_ref().filter(|name| *name != "default");
        let prefix = namespace.map(|name| format!("{name}/")).unwrap_or_default();
        Label::new(
            Orchestrator::Nomad,
            &format!("job {prefix}{}, {allocation}", task.job),
            &details,
        )
    }

    fn owner_label(&self, namespace: &Namespace) -> Option<Label> {
        if let Some((uid, container)) = pod_of(namespace) {
            let pod = self.pod_label(uid);
            return Some(match container {
                Some(name) => pod.part("container", "container_name", name),
                None => Label { text: format!("a container of {}", pod.text), ..pod },
            });
        }
        let task = self.survey.tasks.get(&namespace.pid).map(|it| (&*it.allocation, &*it.name));
        if let Some((allocation, task)) = task.or_else(|| task_of(namespace)) {
            return Some(self.allocation_label(allocation).part("task", "task", task));
        }
        let container = self.survey.docker_containers.get(&namespace.pid)?;
        let name = &container.name;
        Some(match &container.service {
            Some(service) => Label::of_service(service).part("task", "task", name),
            None => Label {
                text: format!("Docker container {}", printable(name)),
                details: vec![("container_name", name.clone())],
                orchestrator: None,
            },
        })
    }

    /// Names a container by its pod, job or service, or else by its process.
    pub(crate) fn container_label(&self, namespace: &Namespace) -> Label {
        let mut label = match (self.owner_label(namespace), namespace.pid) {
            (Some(label), 0) => label,
            (Some(label), pid) => Label { text: format!("{} (pid {pid})", label.text), ..label },
            (None, _) => Label { text: printable(&namespace.name).to_string(), ..Label::default() },
        };
        label.details.push(("container", namespace.name.clone()));
        label.details.extend((namespace.pid != 0).then(|| ("pid", namespace.pid.to_string())));
        label
    }

    /// Returns the name by which an operator knows a plugin. Docker's paths have only its id.
    pub(crate) fn plugin_name<'a>(&'a self, id: &'a str) -> &'a str {
        self.survey.docker_plugins.get(id).map_or(id, |plugin| &plugin.name)
    }

    /// Names a volume, and the workload that the path is for.
    pub(crate) fn volume_label(&self, parsed: &ParsedPath) -> Label {
        let orchestrator = parsed.orchestrator();
        let id = parsed.volume().filter(|_| orchestrator == Orchestrator::Swarm);
        let service = id.and_then(|id| self.services.get(OsStr::new(id)));
        let owner = match (parsed.workload(), parsed.plugin()) {
            (Some(id), _) if orchestrator == Orchestrator::Nomad => self.allocation_label(id),
            (Some(uid), _) => self.pod_label(uid),
            (None, Some(id)) => service.map_or_else(
                || Label::new(orchestrator, &format!("plugin {}", self.plugin_name(id)), &[]),
                |service| Label::of_service(service),
            ),
            (None, None) => Label::new(orchestrator, "kubelet", &[]),
        };
        let text = match (parsed.role(), parsed.volume().map(printable)) {
            (Role::Staging, Some(volume)) => format!("staged volume {volume} of {}", owner.text),
            (_, Some(volume)) => format!("volume {volume} of {}", owner.text),
            (_, None) => format!("a staged volume of {}", owner.text),
        };
        Label { text, ..owner }
    }

    pub(crate) fn process(&self, namespace: &Namespace) -> Process {
        let inode = self.survey.namespaces.get(&namespace.pid).and_then(|it| it.inode);
        let name = match std::ptr::eq(namespace, self.host().namespace) {
            true => namespace.name.clone(),
            false => self.container_label(namespace).text,
        };
        Process { pid: namespace.pid, namespace: inode, name }
    }
}
