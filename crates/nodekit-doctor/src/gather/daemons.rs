//! Finding the orchestrators' processes, and the root directory of each.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use csipath::Orchestrator::{Kubelet, Nomad, Swarm};
use mountns::NamespaceId;

use super::files::Files;
use crate::facts::{Daemon, SavedPath, Survey};
use crate::node::KUBELET_ROOT;

/// Returns the namespace of a process, if it is one of the survey's.
pub(super) fn namespace_of(survey: &Survey, pid: u32) -> Option<u32> {
    let inode = NamespaceId::of_process(pid).ok()?.get();
    survey.namespaces.iter().find(|(_, it)| it.inode == Some(inode)).map(|(pid, _)| *pid)
}

/// A process, by its directory in `/proc`.
struct Process {
    directory: PathBuf,
    namespace: u32,
    arguments: Vec<u8>,
}

impl Process {
    fn arguments(&self) -> impl Iterator<Item = &[u8]> {
        self.arguments.split(|byte| *byte == 0)
    }

    /// Returns the last value of a flag that names a path, as an absolute path.
    fn flag(&self, name: &str) -> Option<PathBuf> {
        let (mut arguments, mut value) = (self.arguments(), None);
        while let Some(argument) = arguments.next() {
            let flag = argument.strip_prefix(b"--").or(argument.strip_prefix(b"-"));
            match flag.and_then(|flag| flag.strip_prefix(name.as_bytes())) {
                Some([]) => value = arguments.next(),
                Some([b'=', rest @ ..]) => value = Some(rest),
                _ => {}
            }
        }
        match Path::new(OsStr::from_bytes(value.filter(|value| !value.is_empty())?)) {
            path if path.is_absolute() => Some(path.to_owned()),
            path => Some(fs::read_link(self.directory.join("cwd")).ok()?.join(path)),
        }
    }

    /// k3s and MicroK8s run kubelet inside another program, whose flags do not name the root. But
    /// kubelet always listens in `<root>/pod-resources`.
    fn embedded_kubelet_root(&self, files: &mut Files) -> Option<PathBuf> {
        let sockets = files.read_own(&self.directory.join("net/unix"))?;
        sockets.split(|byte| *byte == b'\n').find_map(|line| {
            let path = Path::new(OsStr::from_bytes(&line[memchr::memchr(b'/', line)?..]));
            Some(path.parent().filter(|it| it.ends_with("pod-resources"))?.parent()?.to_owned())
        })
    }

    fn docker_root(&self, files: &mut Files) -> PathBuf {
        let configured = || {
            let config = self.flag("config-file").unwrap_or("/etc/docker/daemon.json".into());
            let config = files.resolve(self.namespace, &config);
            // dockerd accepts an empty file.
            let config: serde_json::Value =
                serde_json::from_slice(&files.read(self.namespace, &config)?).ok()?;
            config["data-root"].as_str().map(PathBuf::from)
        };
        self.flag("data-root").or_else(configured).unwrap_or("/var/lib/docker".into())
    }

    /// Nomad's directories can be set in any of several files, but a client keeps its database open.
    fn nomad_state_directory(&self, files: &mut Files) -> Option<PathBuf> {
        let descriptors = self.directory.join("fd");
        let open = files.list_own(&descriptors).into_iter();
        let mut open = open.filter_map(|(name, _)| fs::read_link(descriptors.join(name)).ok());
        let database = open.find(|path| path.ends_with("state.db"));
        let from_database = database.and_then(|path| Some(path.parent()?.to_owned()));
        from_database.or_else(|| Some(self.flag("data-dir")?.join("client")))
    }
}

pub(super) fn find(survey: &Survey, files: &mut Files) -> Vec<Daemon> {
    let mut daemons = Vec::new();
    for (name, _) in files.list_own(Path::new("/proc")) {
        let Some(pid) = name.to_str().and_then(|name| name.parse().ok()) else { continue };
        let directory = Path::new("/proc").join(name);
        let Some(command) = files.read_own(&directory.join("comm")) else { continue };
        let command = command.trim_ascii_end();
        let orchestrator = match command {
            b"kubelet" | b"hyperkube" | b"kubelite" | b"k3s" | b"k3s-server" | b"k3s-agent" => {
                Kubelet
            }
            b"dockerd" => Swarm,
            b"nomad" => Nomad,
            _ => continue,
        };
        let Some(namespace) = namespace_of(survey, pid) else { continue };
        let Some(arguments) = files.read_own(&directory.join("cmdline")) else { continue };
        let process = Process { directory, namespace, arguments };
        let root = match orchestrator {
            Kubelet if command == b"kubelet" => {
                process.flag("root-dir").or(Some(KUBELET_ROOT.into()))
            }
            Kubelet => process.flag("root-dir").or_else(|| process.embedded_kubelet_root(files)),
            Nomad if process.arguments().any(|it| it == b"agent") => {
                process.nomad_state_directory(files)
            }
            Nomad => continue,
            _ => Some(process.docker_root(files)),
        };
        let root = root.map(|path| SavedPath(path.components().collect()));
        daemons.push(Daemon { orchestrator, namespace, root });
    }
    daemons
}
