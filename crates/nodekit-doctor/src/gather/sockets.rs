//! Finding the plugins' sockets, and who listens on each.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Instant;

use csipath::Orchestrator;
use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::files::Files;
use super::{csi_client, daemons};
use crate::facts::SocketRole::{self, KubeletPlugin, KubeletRegistration, NomadPlugin};
use crate::facts::{SavedPath, Socket, SocketState};
use crate::node::Node;
use crate::sys;

/// Connects without waiting, by a path that is short enough however long the socket's own is.
fn connect(path: &Path) -> io::Result<UnixStream> {
    let file =
        rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    let address = SocketAddrUnix::new(format!("/proc/thread-self/fd/{}", file.as_raw_fd()))?;
    rustix::net::connect(&socket, &address)?;
    Ok(socket.into())
}

/// Plugins keep other sockets beside their CSI socket, on which even a connection may mean something.
fn is_csi_socket(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_named_after_driver = path.parent().and_then(Path::file_name) == path.file_stem();
    (name.starts_with("csi") && name.ends_with(".sock") && !name.contains("addons"))
        || is_named_after_driver
}

/// Returns the directories in which sockets are looked for, each with its namespace.
fn directories(node: &Node<'_>, files: &mut Files) -> Vec<(u32, PathBuf, SocketRole)> {
    let roots =
        node.roots.iter().map(|it| (it.orchestrator, node.view_of(it).namespace.pid, &*it.path));
    // A plugin that was given the wrong root has its socket there.
    let given = node.containers.iter().filter_map(|it| node.kubelet_socket_directory(it));
    let given = given.filter(|(root, _)| node.root_at(Orchestrator::Kubelet, root).is_none());
    let given = given.map(|(root, _)| (Orchestrator::Kubelet, node.host().namespace.pid, root));
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    for (orchestrator, namespace, root) in roots.chain(given) {
        let places: &[_] = match orchestrator {
            Orchestrator::Kubelet => {
                &[("plugins_registry", KubeletRegistration), ("plugins", KubeletPlugin)]
            }
            Orchestrator::Nomad => &[("csi/plugins", NomadPlugin)],
            _ => &[],
        };
        for &(name, role) in places {
            let directory = files.resolve(namespace, &root.join(name));
            let directories = match role {
                _ if !seen.insert((namespace, directory.clone())) => continue,
                KubeletRegistration => vec![directory],
                _ => files.glob(namespace, &directory, "*"),
            };
            found.extend(directories.into_iter().map(|directory| (namespace, directory, role)));
        }
    }
    found
}

pub(super) fn find(node: &Node<'_>, files: &mut Files, deadline: Instant) -> Vec<Socket> {
    let (mut sockets, mut asked) = (Vec::new(), Vec::new());
    for (namespace, directory, role) in directories(node, files) {
        for (name, _) in
            files.list(namespace, &directory).into_iter().filter(|(_, it)| it.is_socket())
        {
            let path = directory.join(name);
            let is_tried = role == KubeletRegistration || is_csi_socket(&path);
            let (state, stream) = match is_tried.then(|| connect(&files.path(namespace, &path))) {
                None => (SocketState::NotTried, None),
                Some(Ok(stream)) => (SocketState::Listening, Some(stream)),
                Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    (SocketState::Refused, None)
                }
                Some(failed) => (SocketState::Unknown, files.found(&path, failed)),
            };
            let pid =
                stream.as_ref().and_then(|it| files.found(&path, sys::peer_pid(it.as_fd()))?);
            let listener = pid.and_then(|pid| daemons::namespace_of(node.survey, pid));
            if let Some(stream) = stream.filter(|_| role != KubeletRegistration) {
                csi_client::ask(&stream);
                asked.push((sockets.len(), stream));
            }
            let path = SavedPath(path);
            sockets.push(Socket { path, role, state, listener, driver: None, node_service: None });
        }
    }
    // All have been asked by now, so one that is slow does not take the others' time.
    for (index, stream) in asked {
        let socket = &mut sockets[index];
        if let Some(answers) = files.found(&socket.path, csi_client::wait(stream, deadline)) {
            (socket.driver, socket.node_service) = (answers.driver, answers.node_service);
        }
    }
    sockets
}
