//! Finding the orchestrators, the namespaces in which they look, and the volumes that they have.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use csipath::{Orchestrator, ParsedPath, Role};
use mountns::{Mount, MountId};

use super::namespace::Namespace;
use super::roots::{Evidence, KUBELET_ROOT, Root, USUAL_ROOTS, main_directory, root_above};
use super::view::{Location, View, given_to_plugin};
use crate::facts::{RequestedBind, Survey, Task};

/// A visible mount at or below a staging path, a target path or a device map.
#[derive(Clone, Copy)]
pub(crate) struct Volume<'t> {
    pub(crate) mount: Mount<'t>,
    pub(crate) parsed: &'t ParsedPath,
    /// The index of its root.
    pub(crate) root: usize,
}

/// A namespace that is not an orchestrator's.
pub(crate) struct Container<'t> {
    pub(crate) namespace: &'t Namespace,
    /// Its bind mounts of directories that may be an orchestrator's, with each path to them.
    pub(crate) binds: Vec<(Mount<'t>, PathBuf)>,
}

pub(crate) struct Node<'t> {
    pub(crate) survey: &'t Survey,
    /// The host's namespace, and then that of each orchestrator which has its own.
    pub(crate) views: Vec<View<'t>>,
    pub(crate) containers: Vec<Container<'t>>,
    /// Those with the strongest evidence come first. No two are the same directory.
    pub(crate) roots: Vec<Root>,
    /// A volume that is visible at several paths is listed once, at the orchestrator's own.
    mounts: Vec<Volume<'t>>,
    links: HashMap<(u32, &'t Path), &'t Path>,
    /// A task of each Nomad allocation.
    pub(super) allocations: HashMap<&'t str, &'t Task>,
    /// A service that uses each Swarm volume, by the volume's id. The node does not have its name.
    pub(super) services: HashMap<&'t OsStr, &'t str>,
}

/// Returns whether one of the last three components is in the path of a plugin's directory or socket.
fn may_be_given_to_plugin(path: &Path) -> bool {
    let mut last = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').take(3);
    last.any(|name| matches!(name, b"csi" | b"plugins" | b"plugins_registry" | b"kubelet"))
        || path.ends_with("pods")
}

fn binds_from(views: &[View<'_>], namespace: &Namespace) -> Vec<(MountId, PathBuf)> {
    let mut binds = Vec::new();
    for mount in namespace.table.iter() {
        let paths = views.iter().flat_map(|view| view.paths_to(mount));
        let mut paths = paths.filter(|path| may_be_given_to_plugin(path)).peekable();
        if paths.peek().is_some() && !views.iter().any(|view| view.has_original_of(mount)) {
            binds.extend(paths.map(|path| (mount.id(), path)));
        }
    }
    binds
}

impl<'t> Container<'t> {
    fn new(views: &[View<'t>], namespace: &'t Namespace) -> Self {
        let binds = match views {
            [_] => namespace.host_binds.get_or_init(|| binds_from(views, namespace)).clone(),
            _ => binds_from(views, namespace),
        };
        let with_mount = |(id, path)| Some((namespace.table.get(id)?, path));
        Self { namespace, binds: binds.into_iter().filter_map(with_mount).collect() }
    }
}

impl<'t> Node<'t> {
    pub(crate) fn new(host: &'t Namespace, others: &'t [Namespace], survey: &'t Survey) -> Self {
        let daemons: HashSet<_> = survey.daemons.iter().map(|daemon| daemon.namespace).collect();
        let (own, containers): (Vec<_>, Vec<_>) =
            others.iter().partition(|namespace| daemons.contains(&namespace.pid));
        let mut views = vec![View::new(host, true)];
        views.extend(own.into_iter().map(|namespace| View::new(namespace, false)));
        let containers = containers.into_iter().map(|it| Container::new(&views, it)).collect();
        let links = survey.links.iter().flatten();
        let service = |bind: &'t RequestedBind| {
            let service = survey.docker_containers.get(&bind.namespace)?.service.as_deref()?;
            Some((bind.source.file_name()?, service))
        };
        let mut node = Self {
            survey,
            views,
            containers,
            roots: Vec::new(),
            mounts: Vec::new(),
            links: links.map(|link| ((link.namespace, &*link.path), &*link.resolved)).collect(),
            allocations: survey.tasks.values().map(|task| (&*task.allocation, task)).collect(),
            services: survey.requested_binds.iter().filter_map(service).collect(),
        };
        let by_location = node.find_roots();
        node.mounts = node.find_volumes(&by_location);
        node
    }

    pub(crate) fn host(&self) -> &View<'t> {
        &self.views[0]
    }

    pub(crate) fn view_of(&self, root: &Root) -> &View<'t> {
        &self.views[root.view]
    }

    /// Returns the view that has the mount of `volume`.
    pub(crate) fn view_with(&self, volume: &Volume<'_>) -> &View<'t> {
        self.view_of(&self.roots[volume.root])
    }

    /// Returns the mounts at or below staging and target paths.
    pub(crate) fn volumes(&self) -> impl Iterator<Item = &Volume<'t>> {
        self.mounts.iter().filter(|volume| volume.parsed.role() != Role::DeviceMap)
    }

    /// Returns kubelet's own mounts of block volumes too.
    pub(crate) fn volumes_and_device_maps(&self) -> &[Volume<'t>] {
        &self.mounts
    }

    /// Returns where a path leads in a namespace, as far as the survey has followed its symlinks.
    pub(crate) fn resolve(&self, namespace: &Namespace, path: &Path) -> PathBuf {
        let through = |link: &Path| {
            let resolved = self.links.get(&(namespace.pid, link))?;
            Some(resolved.iter().chain(path.strip_prefix(link).ok()?).collect())
        };
        path.ancestors().find_map(through).unwrap_or_else(|| path.to_owned())
    }

    /// Returns the directory that a path leads to in a view.
    pub(crate) fn locate(&self, view: &View<'_>, path: &Path) -> Option<Location> {
        view.locate(&self.resolve(view.namespace, path))
    }

    /// Returns the root that `path` is in a view, under this name or another.
    pub(crate) fn root_at(&self, orchestrator: Orchestrator, path: &Path) -> Option<&Root> {
        let directory = main_directory(orchestrator, path);
        self.roots.iter().filter(|root| root.orchestrator == orchestrator).find(|root| {
            let view = self.view_of(root);
            self.locate(view, &directory) == self.locate(view, &root.main_directory())
        })
    }

    /// Returns whether the table that stands for the host's is that of a lone container.
    pub(crate) fn is_confined(&self) -> bool {
        let table = self.host().table;
        let is_container = table.mounted_at("/etc/hosts").is_some()
            || table
                .holding("/")
                .is_some_and(|root| root.fs_type() == "overlay" || root.root().ends_with("rootfs"));
        let is_alone = self.survey.daemons.is_empty() && self.containers.is_empty();
        self.survey.has_own_pids && is_container && is_alone
    }

    /// Lists what may be roots, with the strongest evidence first.
    fn candidate_roots(&self) -> Vec<Root> {
        let mut found = Vec::new();
        // The orchestrators that run in each view without naming their roots.
        let mut unnamed = HashSet::new();
        let views: HashMap<_, _> =
            (0..).zip(&self.views).map(|(n, it)| (it.namespace.pid, n)).collect();
        for daemon in &self.survey.daemons {
            let Some(&view) = views.get(&daemon.namespace) else { continue };
            match &daemon.root {
                Some(path) => {
                    found.push((Evidence::Process, daemon.orchestrator, view, path.0.clone()))
                }
                None => _ = unnamed.insert((daemon.orchestrator, view)),
            }
        }
        let needs_pod_mounts = !found.iter().any(|(_, it, ..)| *it == Orchestrator::Kubelet);
        for (number, view) in self.views.iter().enumerate() {
            if needs_pod_mounts && !self.is_confined() {
                let roots = view.namespace.pod_roots().iter().cloned();
                found.extend(
                    roots.map(|it| (Evidence::PodMounts, Orchestrator::Kubelet, number, it)),
                );
            }
            let mut seen = HashSet::new();
            let roots = view
                .namespace
                .csi_mounts()
                .filter_map(|(_, it)| Some((it.orchestrator(), it.root()?)));
            for (orchestrator, root) in
                roots.filter(|(it, root)| seen.insert((*it, root.as_os_str())))
            {
                found.push((Evidence::Volumes, orchestrator, number, root.to_owned()));
            }
        }
        let binds = self.containers.iter().flat_map(|container| &container.binds);
        let given = binds.filter_map(|(_, path)| {
            let directory = given_to_plugin(path)?;
            Some((directory.orchestrator(), root_above(&directory)?.to_owned()))
        });
        let usual = USUAL_ROOTS.map(|(orchestrator, path)| (orchestrator, PathBuf::from(path)));
        let unnamed_views = BTreeSet::from_iter(unnamed.iter().map(|(_, view)| *view));
        for (orchestrator, path) in given.chain(usual) {
            let mut views = unnamed_views.iter().copied();
            let view = views.find(|view| unnamed.contains(&(orchestrator, *view)));
            found.push((Evidence::Name, orchestrator, view.unwrap_or(0), path));
        }
        let mut roots: Vec<_> = found
            .into_iter()
            .map(|(evidence, orchestrator, view, path)| {
                let is_running = evidence == Evidence::Process
                    || (evidence > Evidence::Name && unnamed.contains(&(orchestrator, view)));
                Root { orchestrator, view, path, evidence, is_running }
            })
            .collect();
        // Of two paths to one directory, the other is a copy in a chroot, or the disk behind a bind.
        roots.sort_by_key(|root| {
            let is_usual = root.path == Path::new(KUBELET_ROOT);
            (Reverse((root.evidence, root.is_running, is_usual)), root.path.as_os_str().len())
        });
        roots
    }

    /// Fills in the roots, and returns the index of each by the location of its main directory.
    fn find_roots(&mut self) -> HashMap<Location, usize> {
        let mut by_location = HashMap::new();
        for root in self.candidate_roots() {
            let Some(location) = self.locate(self.view_of(&root), &root.main_directory()) else {
                continue;
            };
            by_location.entry(location).or_insert_with(|| {
                self.roots.push(root);
                self.roots.len() - 1
            });
        }
        by_location
    }

    fn find_volumes(&self, by_location: &HashMap<Location, usize>) -> Vec<Volume<'t>> {
        let mut volumes = Vec::new();
        for (number, view) in self.views.iter().enumerate() {
            let own_root = |orchestrator, path: &Path| {
                let directory = main_directory(orchestrator, path);
                let index = *by_location.get(&self.locate(view, &directory)?)?;
                let root = &self.roots[index];
                let resolved = self.resolve(view.namespace, &root.main_directory());
                (root.view == number && resolved == self.resolve(view.namespace, &directory))
                    .then_some(index)
            };
            let mut known = HashMap::new();
            for (mount, parsed) in view.namespace.csi_mounts() {
                let (orchestrator, Some(path)) = (parsed.orchestrator(), parsed.root()) else {
                    continue;
                };
                let root = known
                    .entry((orchestrator, path.as_os_str()))
                    .or_insert_with(|| own_root(orchestrator, path));
                if let Some(root) = root.filter(|_| mount.covered_by().is_none()) {
                    volumes.push(Volume { mount, parsed, root });
                }
            }
        }
        volumes
    }
}
