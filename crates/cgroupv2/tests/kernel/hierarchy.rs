//! Finding the mount and one's own cgroup, and handles that stay where they are.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cgroupv2::{Cgroup, ErrorKind, Hierarchy, Layout, Nest, Outcome, Rule};
use rustix::thread::UnshareFlags;
use testkit::{Need, Test, sh};

use crate::common::*;
use crate::sys;

/// The machine's own hierarchy is visible, so the test is not itself in a container.
const TRUE_ROOT: Need =
    Need::Probe("true-root", || match Hierarchy::discover().and_then(|h| h.root()) {
        Ok(root) if root.is_true_root() => Ok(()),
        _ => Err("the true root is not mounted here".to_owned()),
    });

const HYBRID: Need = Need::Probe("hybrid", || {
    let both =
        ["unified/cgroup.procs", "pids/tasks"].map(|file| Path::new("/sys/fs/cgroup").join(file));
    both.iter().all(|file| file.exists()).then_some(()).ok_or("the host is not hybrid".to_owned())
});

pub fn tests() -> Vec<Test> {
    let mut tests = contained(testkit::tests![
        a_container_sees_a_namespace_root,
        the_mount_is_found_wherever_it_is,
        a_mount_of_a_subtree_is_followed,
        a_mount_from_outside_the_namespace_is_followed,
        a_process_outside_the_namespace_is_reported,
        only_cgroup2_directories_open,
    ]);
    tests.extend(testkit::tests![
        the_host_root_is_recognised_and_protected: [Need::Root, TRUE_ROOT],
        hybrid_and_legacy_hosts_are_distinguished: [Need::Root, HYBRID],
    ]);
    tests.extend(each_way(
        module_path!(),
        named![names_cannot_escape, mounts_cannot_redirect, a_stale_handle_spares_its_successor],
    ));
    tests
}

fn a_container_sees_a_namespace_root() {
    let hierarchy = Hierarchy::discover().unwrap();
    assert_eq!(
        (hierarchy.layout(), Layout::discover().unwrap()),
        (Layout::Unified, Layout::Unified)
    );
    let root = hierarchy.root().unwrap();
    assert!(!root.is_true_root() && root.parent().unwrap().is_none());
    assert_eq!(hierarchy.current().unwrap().path(), Path::new("/sys/fs/cgroup"));

    let odd = root.descendant(OsStr::from_bytes(b"a b/\xff:0:: (deleted)"), []).unwrap();
    assert_eq!(hierarchy.of_process(occupy(&odd)).unwrap().id().unwrap(), odd.id().unwrap());
    assert_eq!(hierarchy.of_process(i32::MAX as u32).unwrap_err().kind(), ErrorKind::NotFound);
}

fn the_mount_is_found_wherever_it_is() {
    sh("mkdir covered 'else where'; mount --bind /sys/fs/cgroup covered; mount -t tmpfs x covered
        mount --bind /sys/fs/cgroup 'else where'; umount /sys/fs/cgroup");
    let hierarchy = Hierarchy::discover().unwrap();
    assert_eq!(hierarchy.mount_point(), testkit::scratch().join("else where"));
    assert!(hierarchy.current().unwrap().processes().unwrap().pids().contains(&me()));
    drop(hierarchy);

    sh("umount 'else where'");
    assert_eq!(Layout::discover().unwrap(), Layout::Unmounted);
    refused(Hierarchy::discover(), Rule::NoCgroup2, None);
    assert!(cgroupv2::check([]).find("cgroup2-missing").is_some());
}

fn a_mount_of_a_subtree_is_followed() {
    let leaf = root().descendant("docker/1/leaf", []).unwrap();
    let outsider = occupy(&root());
    leaf.add_process(me()).unwrap();
    sh("mount --bind /sys/fs/cgroup/docker/1 /sys/fs/cgroup");
    let hierarchy = Hierarchy::discover().unwrap();
    assert_eq!(hierarchy.current().unwrap().path(), Path::new("/sys/fs/cgroup/leaf"));
    says(&refused(hierarchy.of_process(outsider), Rule::OutsideNamespace, None), "/docker/1");
}

fn a_mount_from_outside_the_namespace_is_followed() {
    let outer = root();
    outer.descendant("a/decoy/init", []).unwrap();
    outer.descendant("z/decoy", []).unwrap();
    let inner = outer.descendant("m/container", []).unwrap();
    inner.add_process(me()).unwrap();
    sys::unshare(UnshareFlags::NEWCGROUP);
    inner.child("init").unwrap().add_process(me()).unwrap();

    let hierarchy = Hierarchy::discover().unwrap();
    assert_eq!(hierarchy.root().unwrap().path(), inner.path());
    assert_eq!(hierarchy.current().unwrap().path(), inner.path().join("init"));
}

fn a_process_outside_the_namespace_is_reported() {
    let outer = root();
    let outsider = occupy(&outer);
    outer.child("container").unwrap().add_process(me()).unwrap();
    sys::unshare(UnshareFlags::NEWCGROUP);
    sh("mount --bind /sys/fs/cgroup/container /sys/fs/cgroup");
    says(
        &refused(Hierarchy::discover().unwrap().of_process(outsider), Rule::OutsideNamespace, None),
        "nsenter",
    );
    // Under nsdelegate a process cannot leave the namespace.
    if outer.add_process(me()).is_ok() {
        assert!(cgroupv2::check([]).find("cgroup-outside-namespace").is_some());
    }
}

fn only_cgroup2_directories_open() {
    refused(Cgroup::open("."), Rule::NoCgroup2, None);
    refused(Cgroup::from_fd(File::open(".").unwrap()), Rule::NoCgroup2, None);
    assert_eq!(Cgroup::open("/sys/fs/cgroup/none").unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(Cgroup::open("/sys/fs/cgroup/cpu.stat").unwrap_err().errno(), Some(libc::ENOTDIR));

    let job = root().child("job").unwrap();
    sh("ln -s /sys/fs/cgroup/job link");
    assert_eq!(Cgroup::from_fd(&job).unwrap().path(), job.path());
    assert_eq!(Cgroup::open("link").unwrap().remove().unwrap(), Outcome::Changed);
    assert!(!job.exists());
}

/// Shows the machine's cgroups read-only, so that no fault can change them.
fn protect_the_host() {
    sh("findmnt -rn -t cgroup,cgroup2 -o TARGET | xargs -n 1 mount -o remount,bind,ro");
}

fn the_host_root_is_recognised_and_protected() {
    protect_the_host();
    let root = root();
    assert!(root.is_true_root() && root.is_populated().unwrap() && !root.is_frozen().unwrap());
    let nest = Nest::new("never-made").controllers([]);
    assert_eq!(root.nest(&nest, soon()).unwrap(), Outcome::Unchanged);
    refused(root.kill(soon()), Rule::TrueRoot, None);
    refused(root.freeze(soon()), Rule::TrueRoot, None);
    refused(root.delegate(NOBODY, NOBODY), Rule::TrueRoot, None);
    refused(root.remove_tree(), Rule::TrueRoot, None);
    assert!(root.check([]).find("cgroup-has-processes").is_none());
    assert!(root.check([]).find("cgroup-read-only").is_some());

    let stats = root.stats().unwrap();
    assert!(stats.cpu().unwrap().usage().is_some());
    assert_eq!(stats.memory().and_then(|memory| memory.max()), None);
}

fn hybrid_and_legacy_hosts_are_distinguished() {
    protect_the_host();
    let hierarchy = Hierarchy::discover().unwrap();
    assert_eq!(hierarchy.layout(), Layout::Hybrid);
    assert_eq!(hierarchy.mount_point(), Path::new("/sys/fs/cgroup/unified"));
    says(&refused(Cgroup::open("/sys/fs/cgroup/pids"), Rule::NoCgroup2, None), "v1");
    refused(cgroupv2::Stats::from_directory("/sys/fs/cgroup/pids"), Rule::NoCgroup2, None);
    let report = cgroupv2::check([cgroupv2::Controller::Pids]);
    assert_eq!(report.find("controller-on-v1").unwrap().detail("controllers"), Some("pids"));
    assert!(report.find("cgroup-hybrid").is_some());
    drop(hierarchy);

    sh("umount /sys/fs/cgroup/unified");
    assert_eq!(Layout::discover().unwrap(), Layout::Legacy);
    says(&refused(Hierarchy::discover(), Rule::NoCgroup2, None), "only cgroup v1");
}

fn names_cannot_escape(job: Cgroup) {
    for name in ["", ".", "..", "../x", "a/b", "/a", "a\nb", "a\0b", &"x".repeat(256)] {
        assert_eq!(job.child(name).unwrap_err().kind(), ErrorKind::InvalidInput, "{name:?}");
        assert_eq!(job.read(name).unwrap_err().kind(), ErrorKind::InvalidInput, "{name:?}");
    }
    assert_eq!(job.descendant("a/../../x", []).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(job.open_descendant("..").unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(job.child_names().unwrap().is_empty());
    assert_eq!(job.descendant("/a//./b/", []).unwrap().path(), job.path().join("a/b"));
    assert_eq!(job.create_child("a").unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(job.parent().unwrap().unwrap().child_names().unwrap(), ["job"]);
    assert!(job.parent().unwrap().unwrap().parent().unwrap().is_none());
}

fn mounts_cannot_redirect(job: Cgroup) {
    let other = root().descendant("other/kept", []).unwrap();
    job.child("trap").unwrap();
    sh(
        "cd /sys/fs/cgroup; mount --bind other job/trap; mount --bind other/cgroup.procs job/cgroup.procs",
    );
    says(&job.child("trap").unwrap_err(), "mounted over");
    says(&job.add_process(me()).unwrap_err(), "mounted over");
    says(&job.remove_tree().unwrap_err(), "mounted over");
    assert!(other.exists());
}

fn a_stale_handle_spares_its_successor(job: Cgroup) {
    fs::remove_dir(job.path()).unwrap();
    let successor = root().child("job").unwrap();
    assert_eq!(job.remove_tree().unwrap(), Outcome::Unchanged);
    assert_eq!(job.kill(soon()).unwrap(), Outcome::Unchanged);
    job.wait_empty(soon()).unwrap();
    refused(job.add_process(me()), Rule::Removed, libc::ENOENT);
    refused(job.child_names(), Rule::Removed, libc::ENOENT);
    assert_eq!(job.child("x").unwrap_err().rule(), Some(Rule::Removed));
    assert!(successor.exists() && !job.exists());
}
