use mountns::{
    Api, Bind, ErrorKind, FlagChange, Flags, MountStatus, Outcome, Propagation, Unmount,
};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use testkit::{Namespace, Need, Test, sh, tmpfs};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    let mut tests = testkit::tests![the_mount_limit_is_named, errors_are_send_and_sync];
    tests.extend(each_way![
        missing_and_mismatched_paths,
        no_privilege,
        locked_mounts: [Need::UserNamespace, Need::Program("unshare")],
        another_namespaces_mount_is_named,
        a_peer_that_would_multiply,
    ]);
    tests
}

fn missing_and_mismatched_paths(api: Api) {
    sh("mkdir dir ro; touch file; mount -t tmpfs -o ro t ro");
    let bind = |source, target| Bind::new(source).create_target(true).api(api).ensure(target);
    leaves_nothing(|| {
        let error = refused(bind("absent", "new"), ErrorKind::NotFound, "source-missing");
        assert_eq!((error.path(), error.errno()), (Some("absent".as_ref()), Some(libc::ENOENT)));
        refused(Bind::new("dir").api(api).ensure("new"), ErrorKind::NotFound, "target-missing");
        refused(bind("file", "dir"), ErrorKind::InvalidInput, "wrong-target-type");
        refused(bind("dir", "file"), ErrorKind::InvalidInput, "wrong-target-type");
        refused(bind("dir", "ro/new"), ErrorKind::PermissionDenied, "parent-read-only");
        refused(bind("dir", ""), ErrorKind::InvalidInput, "invalid-input");
        for target in ["nul\0byte", "file/below"] {
            assert_eq!(bind("dir", target).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
        let error = bind("absent\x1b[2J", "new").unwrap_err().to_string();
        assert!(error.contains(r"absent\x1b[2J"), "{error}");
    });
}

fn no_privilege(api: Api) {
    sh("mkdir source");
    tmpfs("mounted");
    leaves_nothing(|| {
        let powerless = move || {
            let none = CapabilitySet::empty();
            let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
            set_capabilities(None, sets).unwrap();
            let bind = Bind::new("source").create_target(true).api(api).ensure("target");
            let error = refused(bind, ErrorKind::PermissionDenied, "privilege-missing");
            assert!(error.to_string().contains("CAP_SYS_ADMIN"), "{error}");
            refused(
                Unmount::new().ensure("mounted"),
                ErrorKind::PermissionDenied,
                "privilege-missing",
            );
            assert_eq!(Unmount::new().ensure("source").unwrap(), Outcome::Unchanged);
        };
        std::thread::spawn(powerless).join().unwrap();
    });
}

fn locked_mounts(api: Api) {
    let set_up = || {
        sh("mkdir -p flags tree/sub; mount -t tmpfs -o nosuid,nodev,noatime t flags
            mount -t tmpfs t tree/sub");
    };
    in_nested_user_namespace(set_up, || {
        let bind = |source| Bind::new(source).create_target(true).api(api);
        leaves_nothing(|| {
            let clearing = bind("../flags").flags(FlagChange::new().clear(Flags::NO_SUID));
            refused(clearing.ensure("target"), ErrorKind::Locked, "flags-locked");
            refused(bind("../tree").ensure("target"), ErrorKind::Locked, "submounts-locked");
            refused(Unmount::new().ensure("../tree/sub"), ErrorKind::Locked, "mount-locked");
        });
        // Going read-only has to carry the locked flags along.
        bind("../flags").read_only(true).ensure("target").unwrap();
        let flags = MountStatus::of("target").unwrap().flags();
        assert_eq!(flags, Flags::READ_ONLY | Flags::NO_SUID | Flags::NO_DEV);
    });
}

fn another_namespaces_mount_is_named(api: Api) {
    sh("mkdir dir");
    let other = Namespace::copy();
    let theirs = format!("/proc/{}/root{}", other.pid(), at("dir").display());
    leaves_nothing(|| {
        refused(
            Bind::new(&theirs).api(api).ensure("dir"),
            ErrorKind::InvalidInput,
            "foreign-mount",
        );
        refused(
            Bind::new("dir").api(api).ensure(&theirs),
            ErrorKind::InvalidInput,
            "foreign-mount",
        );
    });
}

fn a_peer_that_would_multiply(api: Api) {
    tmpfs_each(&["tree", "wide", "source", "source/a", "source/b"]);
    sh("mount --make-shared tree; mount --make-shared wide; mkdir tree/volume tree/target
        for n in 1 2 3; do mkdir peer$n; mount --bind wide peer$n; done");
    let peer =
        |source| Bind::new(source).propagation(Propagation::Shared).create_target(true).api(api);
    let explodes =
        |result: mountns::Result<()>| refused(result, ErrorKind::TooManyMounts, "mount-explosion");

    peer("tree/volume").mount("tree/target").unwrap();
    let wide = peer("source").recursive(true);
    leaves_nothing(|| {
        explodes(peer("tree/volume").mount("tree/target"));
        explodes(peer("tree").recursive(true).mount("tree/inside"));
        let error = explodes(wide.clone().max_copies(8).mount("wide/x"));
        assert!(error.to_string().contains("3 other places, making 9 more"), "{error}");
    });
    let before = mounts().len();
    wide.max_copies(9).mount("wide/x").unwrap();
    assert_eq!(mounts().len(), before + 12);
    // Once it is private, the same bind is harmless.
    Bind::new("tree").recursive(true).create_target(true).api(api).mount("tree/inside").unwrap();
}

/// The limit is the machine's and no test may lower it, so a filter gives the kernel's answer.
fn the_mount_limit_is_named() {
    sh("mkdir source");
    deny(
        &[linux_raw_sys::general::__NR_move_mount, linux_raw_sys::general::__NR_mount],
        libc::ENOSPC,
    );
    for api in [Api::Auto, Api::Classic] {
        let bind = Bind::new("source").create_target(true).api(api);
        let error = leaves_nothing(|| {
            refused(bind.ensure("target"), ErrorKind::TooManyMounts, "mount-limit")
        });
        let limit = std::fs::read_to_string("/proc/sys/fs/mount-max").unwrap();
        assert!(error.to_string().contains(&format!("fs.mount-max ({})", limit.trim())), "{error}");
    }
}

fn errors_are_send_and_sync() {
    let error: Box<dyn std::error::Error + Send + Sync> =
        Bind::new("absent").ensure("x").unwrap_err().into();
    assert!(error.to_string().starts_with("cannot bind absent on x: the source does not exist"));
}
