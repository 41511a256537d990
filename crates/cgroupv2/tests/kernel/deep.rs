//! Trees that are deeper than the descriptors at hand, with paths longer than `PATH_MAX`.

use std::fs;
use std::path::{Path, PathBuf};

use cgroupv2::{Cgroup, ErrorKind, Event, Hierarchy, Limits, Nest, Rule, Stats, Watcher};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::UnshareFlags;
use testkit::Test;

use crate::common::*;
use crate::sys;

/// The longest path that `/proc/PID/cgroup` shows.
const CUT_AT: usize = 4095;

pub fn tests() -> Vec<Test> {
    contained(testkit::tests![
        a_deep_tree_takes_few_descriptors,
        a_failed_deep_chain_is_removed,
        a_long_path_opens,
        the_longest_name_is_killed_and_removed,
        a_truncated_path_is_not_mistaken_for_an_ancestor,
        a_caller_with_a_truncated_path_finds_itself,
    ])
}

/// The cgroup `/top`. The harness removes cgroups by their paths, so this removes its own tree.
struct Top(Cgroup);

impl Top {
    fn new() -> Self {
        Self(root().child("top").unwrap())
    }

    /// The cgroup whose path in `/proc/PID/cgroup` just fills the kernel's buffer.
    fn longest_shown(&self) -> Cgroup {
        let mut path = PathBuf::from_iter(vec!["n".repeat(254); 15]);
        path.push("n".repeat(200));
        path.push("n".repeat(CUT_AT - "/top/".len() - path.as_os_str().len() - 1));
        self.0.descendant(path, []).unwrap()
    }
}

impl Drop for Top {
    fn drop(&mut self) {
        if let Ok(Some(parent)) = self.0.parent() {
            let _ = parent.add_process(me());
        }
        let removed = self.0.kill(soon()).and_then(|_| self.0.remove_tree());
        assert!(removed.is_ok() || std::thread::panicking(), "{removed:?}");
    }
}

/// A chain of 100 names, in a process that may then have 32 descriptors.
fn long_chain() -> PathBuf {
    let few = Rlimit { current: Some(32), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, few).unwrap();
    PathBuf::from_iter(vec!["n".repeat(50); 100])
}

fn a_deep_tree_takes_few_descriptors() {
    let top = Top::new();
    let bottom = top.0.descendant(long_chain(), []).unwrap();
    let mut child = sleeper(&bottom);
    assert_eq!(top.0.processes_in_tree().unwrap().pids(), [child.id()]);
    assert!(bottom.check([]).unchecked().is_empty());
    top.0.delegate(NOBODY, NOBODY).unwrap();
    assert_eq!(rustix::fs::fstat(&bottom).unwrap().st_uid, NOBODY);
    top.0.kill(soon()).unwrap();
    child.wait().unwrap();
    top.0.remove_tree().unwrap();
    assert!(!top.0.exists());
}

fn a_failed_deep_chain_is_removed() {
    let top = Top::new();
    top.0.apply(&Limits::new().max_depth(99)).unwrap();
    let error = refused(top.0.descendant(long_chain(), []), Rule::TreeLimit, libc::EAGAIN);
    assert!(error.not_undone().is_empty() && top.0.child_names().unwrap().is_empty());
}

fn a_long_path_opens() {
    let top = Top::new();
    let bottom = top.longest_shown().descendant("a/b", []).unwrap();
    for opened in [Cgroup::open(bottom.path()).unwrap(), Cgroup::from_fd(&bottom).unwrap()] {
        assert_eq!((opened.id().unwrap(), opened.path()), (bottom.id().unwrap(), bottom.path()));
    }
    assert!(Stats::from_directory(bottom.path()).unwrap().cpu().is_some());
    assert_eq!(Cgroup::open(bottom.path().join("none")).unwrap_err().kind(), ErrorKind::NotFound);

    let mut watcher = Watcher::new().unwrap();
    let id = watcher.watch(&bottom).unwrap();
    watcher.events().unwrap();
    bottom.remove().unwrap();
    assert_eq!(watcher.wait(soon()).unwrap(), [(id, Event::Removed)]);
}

/// cgroup2 takes names far past `NAME_MAX`, although this crate makes none.
fn the_longest_name_is_killed_and_removed() {
    struct Long<'a>(&'a Cgroup, String);
    impl Drop for Long<'_> {
        /// This needs no listing, which may be what failed.
        fn drop(&mut self) {
            let _ = plain_write(self.0, "cgroup.kill", "1");
            let remove = || rustix::fs::unlinkat(self.0, &self.1, AtFlags::REMOVEDIR);
            testkit::wait_until("it is removed", || remove() != Err(Errno::BUSY));
        }
    }
    let top = Top::new();
    for name in [300, 4095].map(|length| "n".repeat(length)) {
        let made = Long(&top.0, name);
        match rustix::fs::mkdirat(&top.0, &made.1, Mode::RWXU) {
            Err(Errno::NAMETOOLONG) => continue,
            result => result.unwrap(),
        }
        let long = rustix::fs::openat(&top.0, &made.1, OFlags::RDONLY, Mode::empty()).unwrap();
        let long = Cgroup::from_fd(long).unwrap();
        assert_eq!(Cgroup::open(long.path()).unwrap().id().unwrap(), long.id().unwrap());
        let pid = occupy(&long);
        assert_found(Hierarchy::discover().unwrap().of_process(pid), &long, pid);
        top.0.apply(&Limits::new().max_depth(1)).unwrap();
        top.0.delegate(NOBODY, NOBODY).unwrap();
        top.0.kill(soon()).unwrap();
        long.remove_tree().unwrap();
        assert!(top.0.child_names().unwrap().is_empty());
    }
}

/// Asserts that `found` is `cgroup`, or is refused by a kernel that does not show long paths.
#[track_caller]
fn assert_found(found: cgroupv2::Result<Cgroup>, cgroup: &Cgroup, pid: u32) {
    match fs::read(format!("/proc/{pid}/cgroup")) {
        Ok(_) => assert_eq!(found.unwrap().id().unwrap(), cgroup.id().unwrap()),
        Err(_) => assert_eq!(found.unwrap_err().kind(), ErrorKind::TooLarge),
    }
}

fn a_truncated_path_is_not_mistaken_for_an_ancestor() {
    let (top, hierarchy) = (Top::new(), Hierarchy::discover().unwrap());
    let shown = top.longest_shown();
    let mut longer_name = shown.path().file_name().unwrap().to_owned();
    longer_name.push("-and-more");
    let sibling = shown.parent().unwrap().unwrap().child(longer_name).unwrap();
    for cgroup in [&shown, &shown.descendant("a/b", []).unwrap(), &sibling] {
        let pid = occupy(cgroup);
        assert_found(hierarchy.of_process(pid), cgroup, pid);
    }
    let path = Path::new("/").join(shown.path().strip_prefix(hierarchy.mount_point()).unwrap());
    assert_eq!(hierarchy.open(&path).unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!(hierarchy.open(path.join("a")).unwrap().path(), shown.path().join("a"));
}

fn a_caller_with_a_truncated_path_finds_itself() {
    let container = root().child("container").unwrap();
    let top = Top(container.child("top").unwrap());
    let own = top.longest_shown().child("own").unwrap();
    container.add_process(me()).unwrap();
    // The mount is now one from outside the namespace, whose root is found through the caller.
    sys::unshare(UnshareFlags::NEWCGROUP);
    own.add_process(me()).unwrap();
    let hierarchy = Hierarchy::discover().unwrap();
    assert_found(hierarchy.root(), &container, me());
    assert_found(hierarchy.nest_current(&Nest::new("leaf"), soon()), &own, me());
}
