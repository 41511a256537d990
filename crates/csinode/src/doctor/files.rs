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
    fn names(&mut self, directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
        let entries = fs::read_dir(on_host(&self.host_root, directory));
        let is_absent = |error: &io::Error| {
            matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
        };
        if let Some(error) = entries.as_ref().err().filter(|error| !is_absent(error)) {
            self.unreadable.push(format!("{}: {error}", printable(directory)));
        }
        entries.into_iter().flatten().flatten()
    }

    fn visit(&mut self, path: &Path, pattern: &[&str]) {
        match pattern {
            [] if self.mount_points.contains(path.as_os_str()) => {}
            [] => self.visit_target(path),
            ["*", rest @ ..] => {
                for entry in self
                    .names(path)
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                {
                    self.visit(&path.join(entry.file_name()), rest);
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
        // It may have been mounted since the table was read, and some drivers publish a symlink.
        let on_host = on_host(&self.host_root, path);
        let is_bare = || {
            !mountns::is_mount_point(&on_host).unwrap_or(true) && !Path::new(&on_host).is_symlink()
        };
        if is_bare()
            && self
                .names(path)
                .any(|entry| !self.mount_points.contains(path.join(entry.file_name()).as_os_str()))
            && is_bare()
        {
            self.written.push((path.to_owned(), reading));
        }
    }
}

/// A search on a thread of its own, since the directories may be on a disk that hangs.
pub(super) struct Search(Receiver<Walk>);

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
        // If no thread can be had, the sender is dropped and the search is listed as unchecked.
        let _ = thread::Builder::new().spawn(move || {
            roots.iter().for_each(|(root, pattern)| walk.visit(root, pattern));
            let _ = sender.send(walk);
        });
        Self(receiver)
    }

    pub(super) fn finish(self, deadline: Instant) -> Report {
        let mut report = Report::new();
        let Ok(mut walk) = self.0.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        else {
            report.push_unchecked("files in unmounted targets: the search did not end in time");
            return report;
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
