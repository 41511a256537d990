//! Files in targets that have nothing mounted on them.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::Instant;
use std::{fs, io, thread};

use csipath::{Directory, DirectoryKind, Orchestrator, Reading, Role, Side};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Report, Severity};

use super::host::Host;
use super::liveness::on_host;
use super::{Container, plugins, wording};

/// From an orchestrator's root to its targets. `*` is any name.
const NOMAD: &[&str] = &["csi", "*", "*", "per-alloc", "*", "*", "*"];
const KUBELET: &[&str] = &["pods", "*", "volumes", "kubernetes.io~csi", "*", "mount"];
const SWARM: &[&str] = &["*"];

/// Where to look when no mount and no plugin tells a root.
const USUAL_ROOTS: [(&str, &[&str]); 4] = [
    ("/var/lib/kubelet", KUBELET),
    ("/opt/nomad/data/client", NOMAD),
    ("/opt/nomad/client", NOMAD),
    ("/var/lib/nomad/client", NOMAD),
];

type Root = (PathBuf, &'static [&'static str]);

fn root_of_volume(reading: &Reading) -> Option<Root> {
    match reading.orchestrator() {
        Orchestrator::Nomad => Some((reading.root()?.to_owned(), NOMAD)),
        Orchestrator::Kubelet => Some((reading.root()?.to_owned(), KUBELET)),
        _ => Some((reading.path().parent()?.to_owned(), SWARM)),
    }
}

fn root_of_directory(directory: &Directory) -> Option<Root> {
    let path = directory.path().as_path();
    let (root, pattern) = match directory.kind() {
        DirectoryKind::NomadPluginRoot => (path.ancestors().nth(3)?, NOMAD),
        DirectoryKind::KubeletRoot => (path, KUBELET),
        DirectoryKind::SwarmPropagatedMount => (path, SWARM),
        _ => (
            path.ancestors()
                .find(|above| above.ends_with("pods") || above.ends_with("plugins"))?
                .parent()?,
            KUBELET,
        ),
    };
    Some((root.to_owned(), pattern))
}

struct Walk {
    host_root: String,
    mount_points: HashSet<OsString>,
    written: Vec<(PathBuf, Reading)>,
    unreadable: Vec<String>,
}

impl Walk {
    /// The value of a lookup of `path`. A failure is noted, unless it says that nothing is there.
    fn noting<T>(&mut self, path: &Path, result: io::Result<T>) -> Option<T> {
        use io::ErrorKind::{NotADirectory, NotFound};
        match result {
            Ok(value) => return Some(value),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {}
            Err(error) => self.unreadable.push(format!("{}: {error}", printable(path))),
        }
        None
    }

    fn subdirectories(&mut self, directory: &Path) -> Vec<OsString> {
        let entries = fs::read_dir(on_host(&self.host_root, directory));
        let mut names = Vec::new();
        for entry in self.noting(directory, entries).into_iter().flatten() {
            let name =
                entry.and_then(|entry| Ok(entry.file_type()?.is_dir().then(|| entry.file_name())));
            names.extend(self.noting(directory, name).flatten());
        }
        names
    }

    /// Whether `target` has nothing mounted on it, and holds something other than mount points.
    fn is_written(&self, target: &Path) -> io::Result<bool> {
        // It may have been mounted since the table was read, and some drivers publish a symlink.
        let on_host = on_host(&self.host_root, target);
        let is_bare = || -> io::Result<bool> {
            Ok(!mountns::is_mount_point(&on_host).map_err(io::Error::other)?
                && !fs::symlink_metadata(&on_host)?.is_symlink())
        };
        if is_bare()? {
            for entry in fs::read_dir(&on_host)? {
                if !self.mount_points.contains(target.join(entry?.file_name()).as_os_str()) {
                    return is_bare();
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
        let is_target = |r: &Reading| {
            r.role() == Role::Target && r.side() != Side::Plugin && r.remainder().is_none()
        };
        let Some(reading) = csipath::parse(path).into_iter().find(is_target) else { return };
        if self.noting(path, self.is_written(path)) == Some(true) {
            self.written.push((path.to_owned(), reading));
        }
    }
}

/// A search on a thread of its own, since the directories may be on a disk that hangs.
pub(super) struct Search(io::Result<Receiver<Walk>>);

impl Search {
    pub(super) fn start<'t>(host: &Host<'t>, containers: &'t [Container], host_root: &str) -> Self {
        let binds = containers.iter().flat_map(|container| plugins::binds(host, container));
        let roots: BTreeSet<Root> = (binds
            .filter_map(|(_, directory)| root_of_directory(&directory)))
        .chain(host.volumes().filter_map(|(_, reading)| root_of_volume(reading)))
        .chain(USUAL_ROOTS.map(|(root, pattern)| (root.into(), pattern)))
        .collect();
        let mount_points = host.volumes().filter(|(mount, _)| mount.covered_by().is_none());
        let mut walk = Walk {
            host_root: host_root.to_owned(),
            mount_points: mount_points.map(|(mount, _)| mount.mount_point().into()).collect(),
            written: Vec::new(),
            unreadable: Vec::new(),
        };
        let (sender, receiver) = mpsc::channel();
        let started = thread::Builder::new().spawn(move || {
            roots.iter().for_each(|(root, pattern)| walk.visit(root, pattern));
            // Once the host's process has ended, every path through its root seems not to exist.
            if let Err(error) = fs::metadata(on_host(&walk.host_root, "/".as_ref())) {
                walk.unreadable.push(format!("the host's root: {error}"));
            }
            let _ = sender.send(walk);
        });
        Self(started.map(|_| receiver))
    }

    pub(super) fn finish(self, deadline: Instant) -> Report {
        let mut report = Report::new();
        let left = deadline.saturating_duration_since(Instant::now());
        let walk = match self.0 {
            Ok(receiver) => {
                receiver.recv_timeout(left).map_err(|_| "the search did not end in time".to_owned())
            }
            Err(error) => Err(format!("no thread could be started for the search: {error}")),
        };
        let mut walk = match walk {
            Ok(walk) => walk,
            Err(why) => {
                report.push_unchecked(format!("files in unmounted targets: {why}"));
                return report;
            }
        };
        if let Some(first) = walk.unreadable.first() {
            report.push_unchecked(format!(
                "files under {} directories, such as {first}",
                walk.unreadable.len()
            ));
        }
        walk.written.sort_by(|(one, _), (other, _)| one.cmp(other));
        let targets: Vec<_> =
            walk.written.iter().map(|(path, reading)| (path.as_path(), reading)).collect();
        if !targets.is_empty() {
            let message = format!(
                "nothing is mounted on {}, yet there are files in it: a workload wrote to the node's \
                 disk, and the volume does not have them",
                wording::list(&targets)
            );
            let fix = "stop the workload and move the files out, mend the plugin's mounts, then copy the files into the volume";
            let finding = Finding::new(Severity::Error, "target-not-empty", message).with_fix(fix);
            report.push(wording::about(finding, &targets));
        }
        report
    }
}
