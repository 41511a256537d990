//! Files in target paths on which nothing is mounted.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::Instant;
use std::{fs, io, thread};

use csipath::{Directory, DirectoryKind, Orchestrator, ParsedPath, Role, Side};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Report, Severity};

use super::plugins;
use crate::host::{Container, Host, HostRoot};
use crate::messages;

/// The path from an orchestrator's root directory to its target paths. `*` matches any name.
type Pattern = &'static [&'static str];

const NOMAD: Pattern = &["csi", "*", "*", "per-alloc", "*", "*", "*"];
const KUBELET: Pattern = &["pods", "*", "volumes", "kubernetes.io~csi", "*", "mount"];
const SWARM: Pattern = &["*"];

/// These are searched even if no mount and no plugin points to them.
const USUAL_ROOTS: [(&str, Pattern); 4] = [
    ("/var/lib/kubelet", KUBELET),
    ("/opt/nomad/data/client", NOMAD),
    ("/opt/nomad/client", NOMAD),
    ("/var/lib/nomad/client", NOMAD),
];

fn root_of_volume(parsed: &ParsedPath) -> Option<(PathBuf, Pattern)> {
    match parsed.orchestrator() {
        Orchestrator::Nomad => Some((parsed.root()?.to_owned(), NOMAD)),
        Orchestrator::Kubelet => Some((parsed.root()?.to_owned(), KUBELET)),
        _ => Some((parsed.path().parent()?.to_owned(), SWARM)),
    }
}

fn root_of_directory(directory: &Directory) -> Option<(PathBuf, Pattern)> {
    let path = directory.path().as_path();
    let is_in_kubelet_root = |path: &&Path| path.ends_with("pods") || path.ends_with("plugins");
    let (root, pattern) = match directory.kind() {
        DirectoryKind::NomadPluginRoot => (path.ancestors().nth(3)?, NOMAD),
        DirectoryKind::KubeletRoot => (path, KUBELET),
        DirectoryKind::SwarmPropagatedMount => (path, SWARM),
        _ => (path.ancestors().find(is_in_kubelet_root)?.parent()?, KUBELET),
    };
    Some((root.to_owned(), pattern))
}

#[derive(Default)]
struct Walk {
    host_root: HostRoot,
    mount_points: HashSet<OsString>,
    /// The unmounted targets that contain files.
    found: BTreeMap<PathBuf, ParsedPath>,
    failures: Vec<String>,
}

impl Walk {
    /// Returns the result of a lookup of `path`. A failure is recorded, unless it means "absent".
    fn record_failure<T>(&mut self, path: &Path, result: io::Result<T>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {}
            Err(error) => self.failures.push(format!("{}: {error}", printable(path))),
        }
        None
    }

    fn subdirectories(&mut self, directory: &Path) -> Vec<OsString> {
        let entries = fs::read_dir(self.host_root.join(directory));
        let mut names = Vec::new();
        for entry in self.record_failure(directory, entries).into_iter().flatten() {
            let name =
                entry.and_then(|entry| Ok(entry.file_type()?.is_dir().then(|| entry.file_name())));
            names.extend(self.record_failure(directory, name).flatten());
        }
        names
    }

    /// Returns whether `target` is not mounted, and contains something other than mount points.
    fn has_stray_files(&self, target: &Path) -> io::Result<bool> {
        // It may have been mounted since the table was read, and some drivers publish a symlink.
        let on_host = self.host_root.join(target);
        let is_unmounted = || -> io::Result<bool> {
            Ok(!mountns::is_mount_point(&on_host).map_err(io::Error::other)?
                && !fs::symlink_metadata(&on_host)?.is_symlink())
        };
        if is_unmounted()? {
            for entry in fs::read_dir(&on_host)? {
                if !self.mount_points.contains(target.join(entry?.file_name()).as_os_str()) {
                    return is_unmounted();
                }
            }
        }
        Ok(false)
    }

    fn visit(&mut self, path: &Path, pattern: &[&str]) {
        match pattern {
            [] if self.mount_points.contains(path.as_os_str()) => {}
            [] => self.visit_target(path),
            ["*", rest @ ..] => {
                for name in self.subdirectories(path) {
                    self.visit(&path.join(name), rest);
                }
            }
            [name, rest @ ..] => self.visit(&path.join(name), rest),
        }
    }

    fn visit_target(&mut self, path: &Path) {
        let is_target = |it: &ParsedPath| {
            it.role() == Role::Target && it.side() != Side::Plugin && it.remainder().is_none()
        };
        let Some(parsed) = csipath::parse(path).into_iter().find(is_target) else { return };
        if self.record_failure(path, self.has_stray_files(path)) == Some(true) {
            self.found.insert(path.to_owned(), parsed);
        }
    }
}

/// A search that runs on a thread of its own, since the directories may be on a disk that hangs.
pub(crate) struct Search(io::Result<Receiver<Walk>>);

impl Search {
    pub(crate) fn start<'t>(host: &Host<'t>, containers: &'t [Container], root: &HostRoot) -> Self {
        let mut roots = BTreeSet::from(USUAL_ROOTS.map(|(root, pattern)| (root.into(), pattern)));
        let binds = containers.iter().flat_map(|container| plugins::volume_binds(host, container));
        roots.extend(binds.filter_map(|(_, directory)| root_of_directory(&directory)));
        roots.extend(host.volumes().filter_map(|(_, parsed)| root_of_volume(parsed)));
        let mount_points = host.visible_volumes().map(|(it, _)| it.mount_point().into()).collect();
        let mut walk = Walk { host_root: root.clone(), mount_points, ..Walk::default() };
        let (sender, receiver) = mpsc::channel();
        let started = thread::Builder::new().spawn(move || {
            roots.iter().for_each(|(root, pattern)| walk.visit(root, pattern));
            // Once the host's process has exited, every path through its root seems not to exist.
            if let Err(error) = fs::metadata(walk.host_root.join(Path::new("/"))) {
                walk.failures.push(format!("the host's root: {error}"));
            }
            let _ = sender.send(walk);
        });
        Self(started.map(|_| receiver))
    }

    fn wait(self, deadline: Instant) -> Result<Walk, String> {
        let receiver = self
            .0
            .map_err(|error| format!("no thread could be started for the search: {error}"))?;
        let time_left = deadline.saturating_duration_since(Instant::now());
        receiver.recv_timeout(time_left).map_err(|_| "the search did not finish in time".to_owned())
    }

    pub(crate) fn finish(self, deadline: Instant) -> Report {
        let mut report = Report::new();
        let walk = self.wait(deadline).unwrap_or_else(|reason| {
            report.push_unchecked(format!("files in unmounted targets: {reason}"));
            Walk::default()
        });
        if let Some(first) = walk.failures.first() {
            let count = walk.failures.len();
            report.push_unchecked(format!("files under {count} directories, such as {first}"));
        }
        let targets: Vec<_> = walk.found.iter().map(|(path, it)| (path.as_path(), it)).collect();
        if !targets.is_empty() {
            let message = format!(
                "nothing is mounted on {}, but it contains files. A workload wrote them to the \
                 node's disk, so they are not in the volume",
                messages::list_volumes(&targets)
            );
            let fix = "stop the workload and move the files out. Fix the plugin's mounts, and then \
                       copy the files into the volume";
            let finding = Finding::new(Severity::Error, "target-not-empty", message).with_fix(fix);
            report.push(messages::with_volumes(finding, &targets));
        }
        report
    }
}
