//! The made-up node on the real kernel, under testkit's scratch directory.

use std::fs;
use std::path::{Path, PathBuf};

use cgroupv2::{Cgroup, Hierarchy, Nest};
use mountns::MountTable;
use rustix::fs::CWD;
use rustix::mount::{
    MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount_bind, mount_change,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use testkit::{Namespace, scratch, tmpfs};

use crate::node::{self, KUBELET, STAGING, Source};

/// Makes the directory that stands for the node's `path`.
pub fn directory(path: &str) -> PathBuf {
    let path = scratch().join(path.trim_start_matches('/'));
    fs::create_dir_all(&path).unwrap();
    path
}

/// Adds pods until the calling thread's namespace has `total` mounts, with a tmpfs for each
/// filesystem. Gives the last mount point.
pub fn fill(total: usize) -> PathBuf {
    let missing = total.saturating_sub(MountTable::current().unwrap().len()).max(1);
    let mut point = PathBuf::new();
    for mount in node::pod_mounts(missing) {
        point = directory(&mount.point);
        match mount.source {
            Source::New { .. } => _ = tmpfs(&point),
            Source::Bind { of, root } => mount_bind(directory(&(of + root)), &point).unwrap(),
        }
    }
    point
}

/// A namespace with a root of its own and 20 mounts, of which 8 are binds from the host. One of a
/// plugin's binds is its staging directory, shared with the host.
fn container(number: usize, is_plugin: bool) -> Namespace {
    let pod = format!("{KUBELET}/pods/{number:08x}-0000-4000-8000-000000000000");
    let mut sources: Vec<_> =
        (0..8).map(|n| directory(&format!("{pod}/volumes/kubernetes.io~configmap/{n}"))).collect();
    let staging = is_plugin.then(|| directory(&format!("{STAGING}/idle-{number}.example.com")));
    let namespace = Namespace::copy();
    namespace.run(|| {
        let clone = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let staging = staging.map(|path| rustix::mount::open_tree(CWD, path, clone).unwrap());
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        let root = tmpfs("rootfs");
        (0..11).for_each(|n| _ = tmpfs(root.join(format!("dev/{n}"))));
        if let Some(staging) = staging {
            sources.pop();
            let (target, how) = (directory("rootfs/csi"), MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH);
            rustix::mount::move_mount(staging, "", CWD, target, how).unwrap();
        }
        for (n, source) in sources.iter().enumerate() {
            mount_bind(source, directory(&format!("rootfs/etc/{n}"))).unwrap();
        }
        rustix::process::chdir(root).unwrap();
        rustix::process::pivot_root(".", ".").unwrap();
        rustix::mount::unmount(".", UnmountFlags::DETACH).unwrap();
    });
    assert_eq!(MountTable::of_process(namespace.pid()).unwrap().len(), 20);
    namespace
}

/// Makes the caller's namespace a healthy host with 10,000 mounts, and gives its 200 containers.
/// They come first, so that none of them copies the large table.
pub fn busy_node() -> Vec<Namespace> {
    mount_change(scratch(), MountPropagationFlags::SHARED).unwrap();
    let containers = (0..200).map(|number| container(number, number % 50 == 0)).collect();
    fill(10_000);
    containers
}

/// The root of the scratch cgroup of [`testkit::Need::Container`], ready to have children.
pub fn cgroup_root() -> Cgroup {
    let root = Hierarchy::discover().unwrap().root().unwrap();
    assert_eq!(root.path(), Path::new("/sys/fs/cgroup"));
    assert!(root.path().join("cgroup.type").exists(), "this is the machine's root cgroup");
    let nest = Nest::new("init").controllers(root.controllers().unwrap());
    root.nest(&nest, testkit::after(30.0)).unwrap();
    root
}

/// Makes `count` children, and allows as many descriptors as the process may have.
pub fn cgroups(root: &Cgroup, count: usize) -> Vec<Cgroup> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    (0..count).map(|number| root.create_child(format!("job-{number}")).unwrap()).collect()
}

/// What sampling [`cgroups`] takes of the machine.
pub const SAMPLING: testkit::Need = testkit::Need::Probe("sampling", || {
    fs::read("/proc/pressure/cpu").map_err(|error| format!("/proc/pressure/cpu: {error}"))?;
    match getrlimit(Resource::Nofile).maximum {
        Some(limit @ ..6_100) => Err(format!("only {limit} descriptors are allowed")),
        _ => Ok(()),
    }
});
