//! The crate in a container runtime, which forks, unshares and joins namespaces between its calls.

use std::fs::File;

use mountns::{Api, Bind, ErrorKind, Filesystem, Flags, MountStatus, Namespace, Unmount};
use nix::sched::{CloneFlags, setns, unshare};
use rustix::fs::{Mode, mkdirat};
use testkit::{DeafFuse, Need, Test, after, in_child, sh};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    testkit::tests![
        no_thread_outlives_its_call: [Need::UserNamespace],
        a_local_filesystem_needs_no_thread: [Need::Fuse, Need::Filesystem("overlay"), SETATTR],
        every_call_works_after_clone: [Need::PidNamespace, Need::UserNamespace, SETATTR],
        a_detached_filesystem_is_filled_first: [SETATTR],
        the_hosts_proc_is_never_advised: [Need::Root, Need::PidNamespace, Need::UserNamespace, STATMOUNT],
    ]
}

fn no_thread_outlives_its_call() {
    sh("mkdir source m");
    let (namespace, file) = (Namespace::current().unwrap(), File::open("/proc/self/ns/mnt"));
    let (file, source, target) = (file.unwrap(), at("source"), at("m"));
    let calls: [&dyn Fn(); 5] = [
        &|| Filesystem::tmpfs().mount(&target, after(60.0)).unwrap(),
        &|| assert!(Unmount::new().ensure_within(&target, after(60.0)).unwrap().is_changed()),
        &|| assert!(Bind::new(&source).ensure_within(&target, after(60.0)).unwrap().is_changed()),
        &|| assert!(Unmount::new().ensure_within(&target, after(60.0)).unwrap().is_changed()),
        &|| namespace.run(|| ()).unwrap(),
    ];
    for call in calls.iter().cycle().take(500) {
        call();
        // This changes nothing, and makes the check that CLONE_NEWUSER makes.
        unshare(CloneFlags::CLONE_THREAD).unwrap();
        setns(&file, CloneFlags::CLONE_NEWNS).unwrap();
    }
    calls[0]();
    unshare(CloneFlags::CLONE_NEWUSER).unwrap();
}

fn a_local_filesystem_needs_no_thread() {
    sh("mkdir m one two layered");
    let _server = DeafFuse::mount("deaf");
    unshare(CloneFlags::CLONE_NEWPID).unwrap();
    assert!(std::thread::Builder::new().spawn(|| ()).is_err());
    Filesystem::tmpfs().mount("m", after(60.0)).unwrap();
    assert!(!Filesystem::tmpfs().ensure("m", after(60.0)).unwrap().is_changed());
    let overlay = |upper| Filesystem::overlay([at(upper), at("two")]).detach(after(60.0));
    overlay("one").unwrap().attach("layered").unwrap();
    refused(overlay("deaf/one"), ErrorKind::Other, "no-thread");
    refused(Filesystem::tmpfs().mount("deaf/m", after(60.0)), ErrorKind::Other, "no-thread");
    assert_eq!(mounts(), ["deaf", "layered", "m"]);
}

fn every_call_works_after_clone() {
    sh("mkdir source m n");
    let body = || {
        assert_eq!(std::process::id(), 1);
        Filesystem::tmpfs().mount("source", after(60.0)).unwrap();
        Bind::new("source").read_only(true).ensure("m").unwrap();
        Filesystem::new("proc", "proc").mount("n", after(60.0)).unwrap();
        assert!(at("n/1").exists() && !is_writable("m"));
        assert_eq!(mounts(), ["m", "n", "source"]);
        Unmount::new().ensure_within("m", after(60.0)).unwrap();
        unshare(CloneFlags::CLONE_NEWUSER).unwrap();
    };
    in_child(libc::CLONE_NEWNS | libc::CLONE_NEWPID, body, |_| ());
    assert!(mounts().is_empty());
}

fn a_detached_filesystem_is_filled_first() {
    sh("mkdir m");
    let tmpfs = Filesystem::tmpfs().options("nosuid,shared".parse().unwrap());
    let detached = tmpfs.detach(after(60.0)).unwrap();
    mkdirat(&detached, "inner", Mode::RWXU).unwrap();
    assert!(mounts().is_empty());
    detached.attach("m").unwrap();
    let status = MountStatus::of("m").unwrap();
    assert!(at("m/inner").is_dir() && status.propagation().is_shared());
    assert_eq!(status.flags(), Flags::NO_SUID);

    let bad = Filesystem::tmpfs().options("size=huge".parse().unwrap());
    refused(bad.detach(after(60.0)), ErrorKind::InvalidInput, "mount-refused");
    let by_helper = Filesystem::tmpfs().helper(script("exit 0"));
    refused(by_helper.detach(after(60.0)), ErrorKind::Unsupported, "unsupported");
}

fn the_hosts_proc_is_never_advised() {
    // Every proc in view gets a mask, which the new user namespace locks.
    sh("mkdir m; while umount -l /proc 2>/dev/null; do :; done
        mount -t proc proc /proc; mount --bind /dev/null /proc/version");
    let advice = |fs_type: &str, api| {
        let result = Filesystem::new(fs_type, fs_type).api(api).mount("m", after(60.0));
        let text = refused(result, ErrorKind::PermissionDenied, "privilege-missing").to_string();
        assert!(!text.contains("bind"), "{text}");
        text
    };
    let user = libc::CLONE_NEWUSER | libc::CLONE_NEWNS;
    let masked = || {
        let text = advice("proc", Api::Descriptor);
        assert!(text.contains("is partly covered") && !text.contains("PID namespace"), "{text}");
    };
    in_child(user | libc::CLONE_NEWPID, masked, |_| ());
    let not_owned = || {
        for (fs_type, name) in [("proc", "PID"), ("sysfs", "network"), ("mqueue", "IPC")] {
            let text = advice(fs_type, Api::Descriptor);
            assert!(text.contains(&format!("create a new {name} namespace")), "{text}");
        }
    };
    in_child(user, not_owned, |_| ());
}
