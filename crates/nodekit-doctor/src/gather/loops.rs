//! The loop devices of volumes: those whose backing has died, and those that nothing uses.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use csipath::{Orchestrator, Role};
use linux_raw_sys::loop_device::loop_info64;
use mountns::shared::{Fault, is_broken, is_device_gone};
use mountns::{Device, Mount};
use rustix::io::Errno;

use super::files::Files;
use crate::facts::{Condition, IdleLoop, SavedPath, Unhealthy};
use crate::node::{Node, Plugin, is_copy};
use crate::sys;

const LOOP_MAJOR: u32 = 7;

/// An attached loop device, as `/sys` shows it. That is the same for every namespace on the machine.
struct Loop {
    name: String,
    device: String,
    /// The path of its backing file, in the namespace that attached it.
    file: PathBuf,
    is_deleted: bool,
}

fn attached(files: &mut Files) -> Vec<Loop> {
    let mut loops = Vec::new();
    for (name, _) in files.list_own(Path::new("/sys/block")) {
        let Some(name) = name.to_str().filter(|name| name.starts_with("loop")) else { continue };
        let mut attribute = |attribute| {
            let path = Path::new("/sys/block").join(name).join(attribute);
            // ENODEV comes from a device that is being detached.
            let value = Some(fs::read(&path)).filter(
                |it| !matches!(it, Err(error) if error.raw_os_error() == Some(libc::ENODEV)),
            );
            Some(files.found(&path, value?)?.trim_ascii_end().to_vec())
        };
        let Some(file) = attribute("loop/backing_file") else { continue };
        let device = String::from_utf8_lossy(&attribute("dev").unwrap_or_default()).into_owned();
        let deleted = file.strip_suffix(b" (deleted)");
        let path = OsStr::from_bytes(deleted.unwrap_or(&file)).into();
        loops.push(Loop {
            name: name.to_owned(),
            device,
            file: path,
            is_deleted: deleted.is_some(),
        });
    }
    loops
}

/// Returns the name or the number of the loop device that a mount is from, or is the node of.
fn key_of(mount: Mount<'_>) -> Option<String> {
    let name = |path: &OsStr, prefix| {
        path.to_str()?.strip_prefix(prefix).filter(|it| it.starts_with("loop")).map(str::to_owned)
    };
    match mount.device().major() {
        LOOP_MAJOR => Some(mount.device().to_string()),
        // Btrfs has a device number of its own.
        _ => name(mount.root().as_os_str(), "/").or_else(|| name(mount.source(), "/dev/")),
    }
}

impl Loop {
    /// Returns `None` if it has been detached. This asks the server of the backing file.
    fn status(&self, node: &Node<'_>, files: &Files) -> io::Result<Option<loop_info64>> {
        let path = files.path(node.host().namespace.pid, &Path::new("/dev").join(&self.name));
        match File::open(path).and_then(|device| Ok(sys::loop_status(device.as_fd())?)) {
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => Ok(None),
            status => status.map(Some),
        }
    }

    /// Returns why the device no longer works, as the node service would.
    fn fault(&self, node: &Node<'_>, files: &mut Files) -> Option<String> {
        match self.status(node, files) {
            Err(error) if Errno::from_io_error(&error).is_some_and(is_broken) => {
                Some("the backing file of its loop device cannot be reached".to_owned())
            }
            status => {
                let behind = Device::from_raw(files.found(&self.file, status)??.lo_rdevice);
                let is_gone = (behind.major() != 0).then(|| is_device_gone(behind))?;
                files
                    .found(&self.file, is_gone.map_err(io::Error::other))?
                    .then(|| Fault::DeviceGone(behind).to_string())
            }
        }
    }

    /// Returns whether the backing file is among the plugin's own. If the plugin has restarted since
    /// it attached the file, `/sys` shows a path from the top of the bind mount that it had then.
    fn is_of(&self, plugin: &Plugin<'_>, node: &Node<'_>, files: &mut Files) -> bool {
        let (table, pid) = (&plugin.namespace.table, plugin.namespace.pid);
        let is_own = |mount: &Mount<'_>| {
            // A plugin that has the host's whole tree does not own all of it.
            let is_hosts_root = node
                .host()
                .table
                .holding("/")
                .is_some_and(|it| (it.device(), it.root()) == (mount.device(), mount.root()));
            !is_hosts_root
                && mountns::shared::is_local(mount.fs_type())
                && mount.fs_type() != "devtmpfs"
                && !is_copy(*mount)
        };
        let relative = self.file.strip_prefix("/").unwrap_or(&self.file);
        let below_binds =
            table.iter().filter(|mount| mount.root() != Path::new("/") && is_own(mount)).take(64);
        let direct = table.holding(&self.file).filter(|it| is_own(it) || it.fs_type() == "overlay");
        let paths = direct
            .map(|_| self.file.clone())
            .into_iter()
            .chain(below_binds.map(|it| it.mount_point().join(relative)));
        let mut candidates = Vec::new();
        for path in paths {
            // Of a deleted file, only the directory above its own is likely to be left.
            let existing = if self.is_deleted { path.ancestors().nth(2) } else { Some(&*path) };
            let is_direct =
                path == self.file && table.holding(&path).is_some_and(|it| it.parent().is_some());
            if let Some(existing) = existing.filter(|_| !self.is_deleted || is_direct) {
                candidates.extend(fs::metadata(files.path(pid, existing)));
            }
        }
        // Other namespaces have the same paths, so only the inode is proof.
        !candidates.is_empty() && {
            let status = self.status(node, files);
            files.found(&self.file, status).flatten().is_some_and(|status| {
                candidates.iter().any(|it| {
                    it.dev() == status.lo_device && (self.is_deleted || it.ino() == status.lo_inode)
                })
            })
        }
    }

    /// kubelet attaches a loop device to its device map of each block volume, to keep it open.
    fn is_of_kubelet(&self, node: &Node<'_>, files: &mut Files) -> bool {
        let parsed = csipath::parse(&self.file).into_iter().find(|it| it.role() == Role::DeviceMap);
        let root = parsed.as_ref().and_then(|it| node.root_at(Orchestrator::Kubelet, it.root()?));
        let directory = self.file.parent().unwrap_or(&self.file);
        root.is_some_and(|root| {
            files.exists(node.view_of(root).namespace.pid, directory) == Some(true)
        })
    }
}

/// Returns the volumes whose loop devices have lost their backing, and the idle loop devices.
pub(super) fn examine(node: &Node<'_>, files: &mut Files) -> (Vec<Unhealthy>, Vec<IdleLoop>) {
    let (loops, mut unhealthy, mut idle) = (attached(files), Vec::new(), Vec::new());
    if loops.is_empty() {
        return (unhealthy, idle);
    }
    let mut volumes: HashMap<_, Vec<_>> = HashMap::new();
    for volume in node.volumes() {
        volumes.entry(key_of(volume.mount)).or_default().push(volume);
    }
    let views = node.views.iter().map(|view| view.table);
    let tables = views.chain(node.containers.iter().map(|it| &it.namespace.table));
    let mut used: HashSet<_> = tables.flat_map(|table| table.iter().filter_map(key_of)).collect();
    used.extend(
        loops.iter().filter_map(|it| Some(it.file.to_str()?.strip_prefix("/dev/")?.to_owned())),
    );
    let mut plugins = node.plugins();
    plugins.retain(|it| it.is_certain() && it.namespace.has_other_root_than(node.host().namespace));

    for device in loops {
        let keys = [&device.name, &device.device];
        let users: Vec<_> =
            keys.iter().filter_map(|it| volumes.get(&Some((*it).clone()))).flatten().collect();
        if let Some(fault) = users.first().and_then(|_| device.fault(node, files)) {
            unhealthy.extend(users.iter().map(|volume| Unhealthy {
                namespace: node.view_with(volume).namespace.pid,
                path: SavedPath(volume.mount.mount_point().into()),
                condition: Condition::Broken(fault.clone()),
            }));
        }
        if keys.iter().any(|key| used.contains(*key)) {
            continue;
        }
        let plugin = match device.is_of_kubelet(node, files) {
            true => None,
            false => match plugins.iter().find(|plugin| device.is_of(plugin, node, files)) {
                Some(plugin) => Some(plugin.namespace.pid),
                None => continue,
            },
        };
        // A device-mapper or RAID device on top of it is a use too.
        if files.list_own(&Path::new("/sys/block").join(&device.name).join("holders")).is_empty() {
            idle.push(IdleLoop { name: device.name, file: SavedPath(device.file), plugin });
        }
    }
    (unhealthy, idle)
}
