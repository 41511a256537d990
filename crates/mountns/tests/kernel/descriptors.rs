//! Sources, targets, mounts and namespaces that are given as descriptors.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::Arc;

use mountns::{
    Api, Bind, DetachedMount, ErrorKind, FlagChange, Flags, IdRange, MountStatus, Namespace,
    Outcome, Propagation, Remount, Target, Unmount, user_namespace,
};
use nix::sched::{CloneFlags, unshare};
use rustix::fs::{Mode, OFlags};
use testkit::{Need, Test, sh, tmpfs};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    let mut tests = testkit::tests![
        a_child_in_a_user_namespace_attaches_what_it_cannot_open: [Need::Root, SETATTR],
        a_detached_mount_stays_beneath_the_root: [SETATTR],
        a_detached_mount_replaces_another: [STATMOUNT],
        an_attached_mount_is_never_moved: [SETATTR],
        a_failed_attachment_names_its_cause: [SETATTR],
        a_namespace_is_opened_from_its_file: [SETATTR],
        ids_are_mapped_below_an_outer_proc: [Need::Root, Need::PidNamespace, STATMOUNT],
        an_empty_pid_namespace_is_not_used_up: [Need::Root],
    ];
    tests.extend(each_way![
        renaming_an_open_source_or_root_redirects_nothing,
        a_deleted_source_is_named
    ]);
    tests
}

fn open(path: &str) -> OwnedFd {
    rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).unwrap()
}

fn renaming_an_open_source_or_root_redirects_nothing(api: Api) {
    sh("mkdir source root; echo ours >source/file; ln -s /../data root/link");
    let (bind, root) = (Bind::from_fd(open("source")), Arc::new(open("root")));
    sh("mv source moved; mv root rootfs; mkdir source root");
    let bind = bind.read_only(true).create_target(true).api(api);
    let target = Target::beneath_fd(root.clone(), "link");
    assert_eq!(bind.ensure(&target).unwrap(), Outcome::Changed);
    assert_eq!(bind.ensure(&target).unwrap(), Outcome::Unchanged);
    assert_eq!(mounts(), ["rootfs/data"]);
    assert_eq!(fs::read_to_string("rootfs/data/file").unwrap(), "ours\n");
    assert!(!is_writable("rootfs/data"));

    let error = refused(
        bind.ensure(Target::beneath_fd(root.clone(), "a/b")),
        ErrorKind::NotFound,
        "parent-missing",
    );
    let message = error.to_string();
    assert!(message.contains("/moved on ") && message.contains("/rootfs/a/b"), "{message}");
    refused(bind.ensure(Target::beneath_fd(root, "/")), ErrorKind::InvalidInput, "invalid-input");
    assert_eq!(Unmount::new().ensure(&target).unwrap(), Outcome::Changed);
    assert!(mounts().is_empty());
}

fn a_deleted_source_is_named(api: Api) {
    sh("mkdir source target");
    let bind = Bind::from_fd(open("source")).api(api);
    sh("rmdir source");
    leaves_nothing(|| drop(refused(bind.mount("target"), ErrorKind::NotFound, "source-missing")));
}

fn a_child_in_a_user_namespace_attaches_what_it_cannot_open() {
    if std::env::var_os("NESTED").is_some() {
        let hidden = Bind::new(at("../private/data")).detach();
        assert_eq!(hidden.unwrap_err().kind(), ErrorKind::PermissionDenied);
        let inherited = std::io::stdin().as_fd().try_clone_to_owned().unwrap();
        DetachedMount::from(inherited).create_target(true).attach("data").unwrap();
        assert_eq!(fs::read_to_string("data/file").unwrap(), "secret\n");
        assert!(!is_writable("data"));
        // As the documentation warns, the flag is not locked.
        Remount::new().flags(FlagChange::new().clear(Flags::READ_ONLY)).ensure("data").unwrap();
        return assert!(is_writable("data"));
    }
    sh(
        "mkdir -p private/data; echo secret >private/data/file; chown 7:7 private; chmod 700 private",
    );
    let mount = OwnedFd::from(Bind::new("private/data").read_only(true).detach().unwrap());
    assert!(this_test_in_a_user_namespace().stdin(mount).status().unwrap().success());
    assert!(mounts().is_empty() && at("private/data/probe").exists());
}

fn a_detached_mount_stays_beneath_the_root() {
    sh("mkdir -p source outside root/outside; touch source/file; ln -s ../outside root/up");
    sh(&format!("ln -s {} root/absolute", at("outside").display()));
    let (root, bind) = (Arc::new(open("root")), Bind::new("source"));
    let beneath = |path| Target::beneath_fd(root.clone(), path);
    leaves_nothing(|| {
        drop(bind.detach().unwrap());
        let missing = bind.detach().unwrap().attach(beneath("absolute"));
        let error = refused(missing, ErrorKind::NotFound, "parent-missing");
        assert!(error.to_string().contains("is a symbolic link into a directory"), "{error}");
        let link = bind.detach().unwrap().attach(beneath("up").follow_symlink(false));
        refused(link, ErrorKind::InvalidInput, "target-is-symlink");
    });
    let attached = bind.detach().unwrap().attach(beneath("up")).unwrap();
    rustix::fs::statat(attached, "file", rustix::fs::AtFlags::empty()).unwrap();
    let file = Bind::new("source/file").detach().unwrap();
    file.create_parents(true).attach(beneath("../etc/hosts")).unwrap();
    assert_eq!(mounts(), ["root/etc/hosts", "root/outside"]);
    assert!(at("root/etc/hosts").is_file());
}

fn a_detached_mount_replaces_another() {
    tmpfs("target");
    sh("mkdir source; touch source/new");
    Bind::new("source").detach().unwrap().replace("target").unwrap();
    assert!(mounts() == ["target"] && at("target/new").exists());
}

fn an_attached_mount_is_never_moved() {
    sh("mkdir -p source/below first second");
    let attached = Bind::new("source").detach().unwrap().attach_to_fd(open("first")).unwrap();
    let check = || {
        for fd in [&attached, &open("source/below")] {
            let mount = || DetachedMount::from(fd.try_clone().unwrap()).create_target(true);
            let results = [
                mount().attach("new"),
                mount().attach(Target::beneath(".", "second")),
                mount().attach_to_fd(open("second")),
            ];
            for result in results {
                refused(result, ErrorKind::InvalidInput, "not-detached");
            }
        }
    };
    leaves_nothing(check);
    deny(&[linux_raw_sys::general::__NR_statmount], libc::ENOSYS);
    leaves_nothing(check);
    let sent = OwnedFd::from(Bind::new("source").detach().unwrap());
    DetachedMount::from(sent).attach("second").unwrap();
    assert_eq!(mounts(), ["first", "second"]);
}

fn a_failed_attachment_names_its_cause() {
    tmpfs("shared");
    sh("mkdir source; touch file; mount --make-shared shared");
    let (bind, other) = (Bind::new("source"), testkit::Namespace::copy());
    let elsewhere = format!("/proc/{}/root{}", other.pid(), at("source").display());
    leaves_nothing(|| {
        refused(Bind::new("missing").detach(), ErrorKind::NotFound, "source-missing");
        refused(bind.clone().api(Api::Classic).detach(), ErrorKind::Unsupported, "unsupported");
        refused(bind.clone().peer(true).detach(), ErrorKind::Conflict, "source-not-shared");
        refused(Bind::from_fd(open(&elsewhere)).detach(), ErrorKind::InvalidInput, "foreign-mount");
        let attach = |bind: &Bind, path| bind.detach().unwrap().attach_to_fd(open(path));
        refused(attach(&bind, "file"), ErrorKind::InvalidInput, "wrong-target-type");
        refused(attach(&bind, &elsewhere), ErrorKind::InvalidInput, "foreign-mount");
        let unbindable = bind.clone().propagation(Propagation::Unbindable);
        refused(attach(&unbindable, "shared"), ErrorKind::InvalidInput, "mount-refused");
        sh("mkdir gone");
        let deleted = Bind::new("gone").detach().unwrap();
        sh("rmdir gone");
        refused(deleted.attach_to_fd(open("source")), ErrorKind::NotFound, "source-missing");
    });
}

fn a_namespace_is_opened_from_its_file() {
    sh("mkdir source target; mkfifo fifo; touch plain");
    let holder = testkit::Namespace::copy();
    let path = format!("/proc/{}/ns/mnt", holder.pid());
    let namespace = Namespace::from_file(&path).unwrap();
    assert_eq!(namespace.id(), Namespace::of_process(holder.pid()).unwrap().id());
    assert_eq!(namespace.id(), Namespace::from_fd(File::open(&path).unwrap()).unwrap().id());
    refused(Namespace::from_fd(open(&path)), ErrorKind::InvalidInput, "invalid-input");
    drop(holder);

    let target = Target::inside(&namespace, at("target"));
    Bind::new("source").detach().unwrap().attach(&target).unwrap();
    assert!(MountStatus::of(&target).unwrap().is_mount_point() && mounts().is_empty());
    for wrong in ["/proc/self/ns/net", "plain", "fifo", "source"] {
        refused(Namespace::from_file(wrong), ErrorKind::InvalidInput, "not-a-mount-namespace");
    }
    assert_eq!(Namespace::from_file("missing").unwrap_err().kind(), ErrorKind::NotFound);
}

/// Runs `work` on a thread whose children are in a new PID namespace.
fn after_unsharing_pids(work: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            unshare(CloneFlags::CLONE_NEWPID).unwrap();
            work();
        });
    });
}

/// The variable that makes this program run [`map_ids_as_inner_init`].
pub const INNER_INIT: &str = "MOUNTNS_TEST_INNER_INIT";

pub fn map_ids_as_inner_init() {
    assert_eq!(std::process::id(), 1);
    let ids = [IdRange::new(0, 1000, 1)];
    Bind::new("source").id_map(user_namespace(&ids, &ids).unwrap()).mount("target").unwrap();
}

fn ids_are_mapped_below_an_outer_proc() {
    sh("mkdir source target");
    after_unsharing_pids(|| {
        let mut init = Command::new(std::env::current_exe().unwrap());
        assert!(init.env(INNER_INIT, "1").status().unwrap().success());
    });
    assert_eq!(fs::metadata("target").unwrap().uid(), 1000);
}

fn an_empty_pid_namespace_is_not_used_up() {
    let ids = [IdRange::new(0, 1000, 1)];
    after_unsharing_pids(|| {
        refused(user_namespace(&ids, &ids), ErrorKind::Conflict, "pid-namespace-empty");
        let mut init = Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
        user_namespace(&ids, &ids).unwrap();
        assert!(init.wait().unwrap().success());
    });
}
