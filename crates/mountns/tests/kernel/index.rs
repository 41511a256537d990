//! The index of a namespace's mounts, which must never miss one.

use std::fs;
use std::path::PathBuf;

use mountns::shared::MountIndex;
use mountns::{Bind, MountStatus};
use rustix::mount::{UnmountFlags, mount_bind, mount_bind_recursive, unmount};
use testkit::{Namespace, Need, Test, linux_at_least, scratch, tmpfs};

const STATMOUNT: Need = Need::Syscall("statmount", 457);

pub fn tests() -> Vec<Test> {
    testkit::tests![
        follows_a_small_namespace: [STATMOUNT],
        follows_a_large_namespace: [STATMOUNT],
        follows_a_large_namespace_without_fanotify: [STATMOUNT],
        survives_more_events_than_the_queue_holds: [STATMOUNT],
        follows_another_namespace: [Need::Probe("statmount-in-namespace", || linux_at_least(6, 12))],
    ]
}

/// Makes a tree of 512 mounts, by doubling it.
fn crowd() -> PathBuf {
    let top = tmpfs("crowd");
    for level in 0..9 {
        let below = top.join(level.to_string());
        fs::create_dir(&below).unwrap();
        mount_bind_recursive(&top, below).unwrap();
    }
    top
}

fn file(name: &str) -> PathBuf {
    let path = scratch().join(name);
    fs::write(&path, "").unwrap();
    path
}

fn is_bound(name: &str) -> bool {
    let roots = MountIndex::of_current(MountIndex::possible_nodes).unwrap();
    roots.iter().any(|root| root.ends_with(name))
}

fn follows_a_small_namespace() {
    let (source, target) = (file("source"), file("target"));
    // Its ID is older than those of the mounts that the index sees before it.
    let late = Bind::new(&source).detach().unwrap();
    let volume = tmpfs("volume");
    let device = MountStatus::of(&volume).unwrap().device();
    let paths = || MountIndex::of_current(|all| all.paths_to(device, "/a".as_ref())).unwrap();
    assert_eq!(paths(), [volume.join("a")]);
    assert!(!is_bound("source"));

    late.attach(&target).unwrap();
    assert!(is_bound("source"));
    fs::rename(&source, "renamed").unwrap();
    assert!(is_bound("renamed") && !is_bound("source"));
    unmount(&target, UnmountFlags::DETACH).unwrap();
    assert!(!is_bound("renamed"));

    fs::create_dir("moved").unwrap();
    rustix::mount::mount_move(&volume, "moved").unwrap();
    assert_eq!(paths(), [scratch().join("moved/a")]);
    unmount("moved", UnmountFlags::empty()).unwrap();
    assert!(!MountIndex::of_current(|all| Ok(all.has_device(device))).unwrap());
}

fn follows_a_large_namespace() {
    crowd();
    follows_a_small_namespace();
}

fn follows_a_large_namespace_without_fanotify() {
    testkit::deny_syscalls(&[libc::SYS_fanotify_init], libc::EPERM);
    follows_a_large_namespace();
}

fn survives_more_events_than_the_queue_holds() {
    let (crowd, copy) = (crowd(), tmpfs("copy"));
    assert!(!is_bound("source"));
    // The default of `fs.fanotify.max_queued_events` is 16,384.
    for _ in 0..17 {
        mount_bind_recursive(&crowd, &copy).unwrap();
        unmount(&copy, UnmountFlags::DETACH).unwrap();
    }
    mount_bind(file("source"), file("target")).unwrap();
    assert!(is_bound("source"));
}

fn follows_another_namespace() {
    let other = Namespace::copy();
    let is_bound_there = || {
        let roots = MountIndex::of_large(other.pid(), MountIndex::possible_nodes).unwrap();
        roots.map(|roots| roots.iter().any(|root| root.ends_with("source")))
    };
    assert_eq!(is_bound_there(), None);
    other.run(crowd);
    assert_eq!(is_bound_there(), Some(false));
    other.run(|| mount_bind(file("source"), file("target")).unwrap());
    assert_eq!((is_bound_there(), is_bound("source")), (Some(true), false));
}
