//! A live Kubernetes node for the doctor: kubelet's process and files, a plugin, and workloads.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use mountns::MountTable;
use rustix::fs::CWD;
use rustix::mount::{MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};
use testkit::{Namespace, scratch, tmpfs, wait_until};

use crate::live::{self, directory};
use crate::node::{self, CONTAINERS, DRIVER, KUBELET, MOUNTS, Pod};
use crate::plugin::Plugin;

/// Like a disk's filesystem, and unlike ramfs, it is one that the doctor knows cannot hang.
const FOR_DISKS: &str = "tmpfs";

/// The node, for as long as this is kept. The caller's namespace is its host.
pub struct BusyNode {
    pub containers: Vec<Namespace>,
    kubelet: Child,
    _plugin: Plugin,
}

/// Gives the calling thread's namespace a root of its own, with a runtime's 11 mounts and `binds`.
fn enter_root(binds: &[(PathBuf, String)]) {
    let how = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let clone = |(source, _): &(PathBuf, _)| rustix::mount::open_tree(CWD, source, how).unwrap();
    let clones: Vec<OwnedFd> = binds.iter().map(clone).collect();
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .unwrap();
    let root = tmpfs("rootfs");
    (0..11).for_each(|n| _ = tmpfs(root.join(format!("dev/{n}"))));
    for (clone, (_, destination)) in clones.into_iter().zip(binds) {
        let (target, how) =
            (format!("rootfs{destination}"), MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH);
        rustix::mount::move_mount(clone, "", CWD, directory(&target), how).unwrap();
    }
    rustix::process::chdir(root).unwrap();
    rustix::process::pivot_root(".", ".").unwrap();
    rustix::mount::unmount(".", UnmountFlags::DETACH).unwrap();
}

/// The example plugin, registered with kubelet, in a container that shares kubelet's directory.
fn plugin() -> (Plugin, Namespace) {
    let [root, sockets, registry] = ["", &format!("/plugins/{DRIVER}"), "/plugins_registry"]
        .map(|below| directory(&format!("{KUBELET}{below}")));
    let (socket, container) = (sockets.join("csi.sock"), Namespace::copy());
    let mut command = Plugin::example_command();
    command.arg(format!("--kubelet-endpoint=unix://{}", socket.display()));
    command.arg("--registration-dir").arg(&registry);
    let plugin = container.run(|| {
        let plugin = Plugin::start(&mut command, socket);
        wait_until("the plugin registers", || fs::read_dir(&registry).unwrap().count() > 0);
        let same_path = root.to_str().unwrap().to_owned();
        enter_root(&[
            (sockets, "/csi".into()),
            (registry, "/registration".into()),
            (root, same_path),
        ]);
        plugin
    });
    (plugin, container)
}

fn workload(pod: &Pod) -> Namespace {
    let binds: Vec<_> = pod.binds().map(|(source, inside)| (directory(&source), inside)).collect();
    let namespace = Namespace::copy();
    namespace.run(|| {
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        rustix::mount::mount_change("/", private).unwrap();
        enter_root(&binds);
    });
    assert_eq!(MountTable::of_process(namespace.pid()).unwrap().len(), 20);
    namespace
}

/// A shell that has kubelet's name and flag, and waits for its input to end.
fn kubelet() -> Child {
    let program = scratch().join("kubelet");
    std::os::unix::fs::symlink("/bin/sh", &program).unwrap();
    let mut command = Command::new(program);
    command.args(["-c", "read line", "--root-dir"]).arg(directory(KUBELET));
    command.stdin(Stdio::piped()).spawn().unwrap()
}

fn write_kubelets_files(pod: &Pod) {
    fs::create_dir(format!("/var/log/pods/default_{}_{}", pod.name(), pod.uid)).unwrap();
    if let Some(volume) = &pod.volume {
        let data = serde_json::json!({"driverName": DRIVER, "volumeHandle": volume.handle});
        fs::write(directory(&volume.target).with_file_name("vol_data.json"), data.to_string())
            .unwrap();
    }
}

impl BusyNode {
    /// Builds a node with 10,000 mounts, 200 containers and one [fault](node::FAULT).
    pub fn build() -> Self {
        // The machine's own loop devices would change the doctor's work.
        tmpfs("/sys/block");
        fs::create_dir(tmpfs("/var/log").join("pods")).unwrap();
        rustix::mount::mount_change(scratch(), MountPropagationFlags::SHARED).unwrap();
        let (mounts, pods) = node::pods(MOUNTS - MountTable::current().unwrap().len());
        let (_plugin, container) = plugin();
        // The workloads start early, so that none of them copies the large table.
        let (early, late) = mounts.split_at(pods[CONTAINERS].first_mount);
        live::mount_all(early, FOR_DISKS);
        let mut containers: Vec<_> = pods[..CONTAINERS - 1].iter().map(workload).collect();
        containers.push(container);
        live::mount_all(late, FOR_DISKS);
        pods.iter().for_each(write_kubelets_files);
        fs::write(directory(&pods[0].unmounted_target()).join("lost"), "").unwrap();
        Self { containers, kubelet: kubelet(), _plugin }
    }
}

impl Drop for BusyNode {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.kubelet.wait();
    }
}
