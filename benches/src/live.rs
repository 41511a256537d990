//! The made-up node on the real kernel, under testkit's scratch directory.

use std::fs;
use std::path::{Path, PathBuf};

use cgroupv2::{Cgroup, Hierarchy, Nest};
use mountns::MountTable;
use rustix::mount::{MountFlags, mount_bind};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use testkit::{scratch, tmpfs};

use crate::node::{self, Mount, Source};

/// Makes the directory that stands for the node's `path`.
pub fn directory(path: &str) -> PathBuf {
    let path = scratch().join(path.trim_start_matches('/'));
    fs::create_dir_all(&path).unwrap();
    path
}

/// Makes the mounts, with a tmpfs for each filesystem but those on disks, which get `for_disks`.
pub fn mount_all(mounts: &[Mount], for_disks: &str) {
    for mount in mounts {
        let point = directory(&mount.point);
        match &mount.source {
            Source::New { fs_type: "ext4", .. } => {
                rustix::mount::mount("disk", point, for_disks, MountFlags::empty(), None).unwrap();
            }
            Source::New { .. } => _ = tmpfs(point),
            Source::Bind { of, root } => {
                mount_bind(directory(&format!("{of}{root}")), point).unwrap()
            }
        }
    }
}

/// Adds pods until the calling thread's namespace has `total` mounts. Gives the last mount point.
pub fn fill(total: usize) -> PathBuf {
    // With a tmpfs, the node service would take each bind of a subpath for a possible device node.
    const FOR_DISKS: &str = "ramfs";
    let (mounts, _) = node::pods(total.saturating_sub(MountTable::current().unwrap().len()).max(1));
    mount_all(&mounts, FOR_DISKS);
    directory(&mounts.last().unwrap().point)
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
