//! Telling the node plugins from their sidecars and from other containers.
//!
//! A plugin is known by its socket, which the orchestrator must reach for it to be a plugin at all.
//! Its other bind mounts are what is in question, so they only decide if the socket does not.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use csipath::shared::is_uuid;
use csipath::{Directory, DirectoryKind, Orchestrator};
use mountns::Mount;

use super::index::{Container, Node};
use super::namespace::{Namespace, source_of};
use super::roots::{Evidence, Root, root_above};
use super::view::given_to_plugin;
use crate::facts::{NodeService, Socket, SocketRole, SocketState};

/// The commands of the sidecars that share a plugin's socket, as `/proc/PID/comm` cuts them.
const SIDECARS: [&str; 6] = [
    "csi-node-driver",
    "livenessprobe",
    "csi-provisioner",
    "csi-attacher",
    "csi-resizer",
    "csi-snapshotter",
];

/// A container that is a node plugin, or that looks like one.
pub(crate) struct Plugin<'t> {
    pub(crate) namespace: &'t Namespace,
    pub(crate) orchestrator: Orchestrator,
    /// The name of its driver, or its id.
    pub(crate) name: Option<String>,
    /// Whether it is known by its socket, so that it must have the bind mounts of a plugin.
    pub(crate) has_socket: bool,
    /// The root that contains the directory of its socket.
    pub(crate) socket_root: Option<PathBuf>,
    /// Whether it stages volumes, if it has said.
    pub(crate) stages: Option<bool>,
    /// Its bind mounts of the directories in which plugins mount volumes.
    pub(crate) binds: Vec<(Mount<'t>, Directory)>,
}

impl Plugin<'_> {
    /// Returns false if it may be a backup agent or a log shipper, which mount `pods` too.
    pub(crate) fn is_certain(&self) -> bool {
        self.has_socket
            || self.name.is_some()
            || self.binds.iter().any(|(_, it)| it.kind() == DirectoryKind::KubeletPlugins)
    }

    /// Returns the root of each of its bind mounts.
    pub(crate) fn given_roots(&self) -> impl Iterator<Item = &Path> {
        self.binds.iter().filter_map(|(_, directory)| root_above(directory))
    }
}

/// Returns the kubelet root that a plugin's bind mount at `path` stands for, whatever its name.
pub(crate) fn kubelet_root_above(path: &Path) -> &Path {
    let inside =
        path.ancestors().take(4).find(|it| it.ends_with("pods") || it.ends_with("plugins"));
    inside.and_then(Path::parent).unwrap_or(path)
}

/// Splits `<root>/<parent>/<name>`.
fn split<'p>(path: &'p Path, parent: &str) -> Option<(&'p Path, &'p str)> {
    let above = path.parent().filter(|above| above.ends_with(parent))?;
    let root = above.ancestors().nth(Path::new(parent).iter().count())?;
    Some((root, path.file_name()?.to_str()?))
}

impl<'t> Container<'t> {
    fn volume_binds(&self) -> Vec<(Mount<'t>, Directory)> {
        let is_repeated =
            |mount: Mount<'_>| mount.covered_by().map(source_of) == Some(source_of(mount));
        let binds = self.binds.iter().filter(|(mount, _)| !is_repeated(*mount));
        let mut binds: Vec<_> =
            binds.filter_map(|(mount, it)| Some((*mount, given_to_plugin(it)?))).collect();
        binds.dedup_by_key(|(mount, _)| *mount);
        binds
    }

    /// Returns the state directory of the Nomad client whose socket directory it has.
    fn nomad_socket_root(&self) -> Option<&Path> {
        let mut sockets = self.binds.iter().filter_map(|(_, path)| split(path, "csi/plugins"));
        let is_controller = self.binds.iter().any(|(_, it)| split(it, "csi/controller").is_some());
        Some(sockets.find(|(_, allocation)| is_uuid(allocation) && !is_controller)?.0)
    }

    fn is_sidecar(&self) -> bool {
        SIDECARS.iter().any(|name| self.namespace.name.contains(name))
    }
}

/// Returns whether the process that listens on a socket in kubelet's `plugins` is a node plugin.
fn serves_node(socket: &Socket, has_volume_binds: bool) -> bool {
    let name = socket.path.file_name().unwrap_or_default().to_string_lossy();
    match socket.node_service {
        // Some controllers offer the node service too, and are never called on it.
        _ if name.contains("controller") || name.contains("provisioner") => false,
        Some(NodeService::Stages | NodeService::PublishesOnly) => true,
        Some(NodeService::Refused) => has_volume_binds,
        None => has_volume_binds || name == "csi.sock",
    }
}

impl<'t> Node<'t> {
    pub(crate) fn sockets(&self, role: SocketRole) -> impl Iterator<Item = &'t Socket> + use<'t> {
        self.survey.sockets.iter().flatten().filter(move |socket| socket.role == role)
    }

    /// Returns the root and the name of the `<root>/plugins/<name>` that a container has.
    pub(crate) fn kubelet_socket_directory<'c>(
        &self,
        container: &'c Container<'_>,
    ) -> Option<(&'c Path, &'c str)> {
        container.binds.iter().find_map(|(_, path)| {
            let (root, name) =
                split(path, "plugins").filter(|(_, name)| *name != "kubernetes.io")?;
            let is_kubelets = given_to_plugin(path.parent()?)
                .is_some_and(|it| it.kind() == DirectoryKind::KubeletPlugins)
                || self.root_at(Orchestrator::Kubelet, root).is_some();
            is_kubelets.then_some((root, name))
        })
    }

    /// Returns whether a container has a bind mount of a root or its `pods`, whatever its name.
    fn has_pods_of(&self, container: &Container<'_>, path: &Path) -> bool {
        let root = self.root_at(Orchestrator::Kubelet, path);
        let pods = root.and_then(|root| self.locate(self.view_of(root), &root.main_directory()));
        pods.is_some_and(|(device, pods)| {
            let mut mounts = container.namespace.table.on_device(device);
            mounts.any(|it| it.root() == pods || Some(it.root()) == pods.parent())
        })
    }

    /// Returns whether every plugin that kubelet knows has been found by its socket.
    fn knows_every_kubelet_plugin(&self) -> bool {
        let is_up = |socket: &&Socket| socket.state != SocketState::Refused;
        let registered = self.sockets(SocketRole::KubeletRegistration).filter(is_up).count();
        let found = self.sockets(SocketRole::KubeletPlugin).filter(|it| it.listener.is_some());
        let is_named = |it: &Root| {
            it.orchestrator == Orchestrator::Kubelet && it.evidence == Evidence::Process
        };
        self.survey.sockets.is_some()
            && self.roots.iter().any(is_named)
            && found.count() >= registered
    }

    /// Returns the plugins that run in containers. One in its orchestrator's namespace needs no binds.
    pub(crate) fn plugins<'c>(&'c self) -> Vec<Plugin<'t>> {
        let mut listening: HashMap<_, Vec<_>> = HashMap::new();
        // The directories whose sockets show who is a plugin, and who is not.
        let mut decided = HashSet::new();
        for socket in self.survey.sockets.iter().flatten() {
            listening
                .entry((socket.listener, socket.role == SocketRole::KubeletPlugin))
                .or_default()
                .push(socket);
            if socket.listener.is_some() || socket.state == SocketState::Refused {
                decided.insert(socket.directory_name());
            }
        }
        let other_sockets: HashSet<_> =
            self.sockets(SocketRole::KubeletPlugin).map(Socket::directory_name).collect();
        let containers = self.containers.iter().filter(|container| {
            !container.binds.is_empty()
                || listening.contains_key(&(Some(container.namespace.pid), true))
        });
        let describe = |container: &'c Container<'t>| {
            let directory = self.kubelet_socket_directory(container);
            let binds = container.volume_binds();
            let has_volumes = !binds.is_empty()
                || directory.is_some_and(|(root, _)| self.has_pods_of(container, root));
            (container, directory, binds, has_volumes)
        };
        let containers: Vec<_> = containers.map(describe).collect();
        let served = containers.iter().filter(|(.., has_volumes)| *has_volumes);
        let served: HashSet<_> = served.filter_map(|(_, directory, ..)| *directory).collect();
        let needs_no_guess = self.knows_every_kubelet_plugin();

        let mut plugins = Vec::new();
        for (container, directory, binds, has_volumes) in containers {
            let namespace = container.namespace;
            let sockets = |is_kubelets| {
                listening.get(&(Some(namespace.pid), is_kubelets)).into_iter().flatten()
            };
            let first = binds.first().map(|(_, directory)| directory.orchestrator());
            let mut plugin = Plugin {
                namespace,
                orchestrator: first.unwrap_or(Orchestrator::Kubelet),
                name: binds.iter().find_map(|(_, it)| it.plugin().map(str::to_owned)),
                has_socket: true,
                socket_root: directory.map(|(root, _)| root.to_owned()),
                stages: None,
                binds,
            };
            let mut socket = sockets(true).find(|it| serves_node(it, has_volumes));
            if let Some(socket) = socket {
                plugin.orchestrator = Orchestrator::Kubelet;
                plugin.name =
                    socket.driver.as_deref().or(socket.directory_name()).map(str::to_owned);
            } else if let Some(root) = container.nomad_socket_root() {
                (plugin.orchestrator, plugin.socket_root) =
                    (Orchestrator::Nomad, Some(root.into()));
                socket = sockets(false).next();
            } else if let Some(directory @ (_, name)) = directory {
                let is_only_candidate =
                    !served.contains(&directory) && !other_sockets.contains(&Some(name));
                if decided.contains(&Some(name))
                    || container.is_sidecar()
                    || (!has_volumes && !is_only_candidate)
                {
                    continue;
                }
                plugin.name = Some(name.to_owned());
            } else if first.is_none() || (first == Some(Orchestrator::Kubelet) && needs_no_guess) {
                continue;
            } else {
                plugin.has_socket = false;
            }
            plugin.stages = match socket.and_then(|socket| socket.node_service) {
                Some(NodeService::Stages) => Some(true),
                Some(NodeService::PublishesOnly) => Some(false),
                _ => None,
            };
            plugins.push(plugin);
        }
        plugins
    }
}
