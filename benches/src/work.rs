//! nodekit's side of each comparison, which is both timed and counted. Each checks its answer.

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;

use cgroupv2::{Cgroup, Program, Resource, Sampler, Sources};
use mountns::{Bind, MountStatus, MountTable, Unmount};
use nodekit_doctor::Tables;
use testkit::after;

use crate::{live, node};

/// Reads and indexes a saved table, and visits every mount by way of the tree.
pub fn read_table(path: &Path, lines: usize) {
    let table = MountTable::from_file(path).unwrap();
    let visited = table.roots().flat_map(mountns::Mount::subtree).inspect(|mount| {
        black_box((mount.id(), mount.device(), mount.root(), mount.mount_point()));
        black_box((mount.propagation(), mount.fs_type(), mount.source()));
    });
    assert_eq!(visited.count(), lines);
    assert_eq!(table.holding("/run/absent").unwrap().mount_point(), "/run");
}

/// Finds the mount that holds `path`, which is at `mount_point`.
pub fn find_holder(path: &Path, mount_point: &Path) {
    let status = MountStatus::of(path).unwrap();
    assert_eq!(status.mount_point().as_os_str(), mount_point.as_os_str());
    black_box(status.propagation());
}

/// A staged volume, and an empty directory to publish it on.
pub struct Volume {
    pub staging: PathBuf,
    pub target: PathBuf,
}

impl Volume {
    pub fn stage() -> Self {
        let staging = live::directory("plugins/kubernetes.io/csi/pv/data/globalmount");
        let target = live::directory("pods/web/volumes/kubernetes.io~csi/data/mount");
        Self { staging: testkit::tmpfs(staging), target }
    }

    pub fn publish_and_unpublish(&self) {
        let published = Bind::new(&self.staging).read_only(true).ensure(&self.target).unwrap();
        let unpublished = Unmount::new().ensure(&self.target).unwrap();
        assert!(published.is_changed() && unpublished.is_changed());
    }
}

/// A sampler of `cpu.stat` and the pressure files that keeps up to `descriptors` open.
pub fn sampler(descriptors: usize) -> Sampler {
    Sampler::new(Sources::CPU | Sources::PRESSURE).descriptors(descriptors)
}

pub fn sample(sampler: &mut Sampler, cgroups: &[Cgroup]) {
    for cgroup in cgroups {
        let stats = sampler.sample(cgroup).unwrap();
        assert!(stats.cpu().and_then(|cpu| cpu.usage()).is_some());
        assert!(stats.pressure(Resource::Io).is_some());
    }
}

/// A process that runs until it is killed.
pub fn sleeper() -> Command {
    let mut command = Command::new("/bin/sleep");
    command.arg("600");
    command
}

/// Creates a cgroup, starts a process in it, kills it and removes the cgroup.
pub fn run_job(root: &Cgroup) {
    let job = root.create_child("job").unwrap();
    let mut process = job.start(&Program::new("/bin/sleep").arg("600")).unwrap();
    kill_and_remove(&job);
    assert!(!process.wait(after(30.0)).unwrap().success());
}

/// The same with a `Command`.
pub fn run_job_by_command(root: &Cgroup) {
    let job = root.create_child("job").unwrap();
    let mut child = job.spawn(sleeper()).unwrap();
    kill_and_remove(&job);
    assert!(!child.wait().unwrap().success());
}

fn kill_and_remove(job: &Cgroup) {
    job.kill(after(30.0)).unwrap();
    assert!(job.remove().unwrap().is_changed());
}

/// Runs every rule. They must find the node's one kind of fault, and leave nothing unchecked.
fn run_rules(tables: &Tables) {
    let mut report = tables.check();
    report.merge(tables.check_volumes(after(60.0)));
    let is_expected = report.findings().iter().all(|it| it.code() == node::FAULT);
    assert!(is_expected && !report.is_clean() && report.unchecked().is_empty(), "{report}");
}

/// All that `nodekit doctor` does about the mounts of a [`BusyNode`](crate::busy_node::BusyNode).
pub fn check_node() -> Tables {
    let tables = Tables::examine(1, after(120.0)).unwrap();
    run_rules(&tables);
    tables
}

/// What `nodekit doctor --from` does.
pub fn check_saved_node(directory: &Path) {
    run_rules(&Tables::from_directory(directory).unwrap());
}
