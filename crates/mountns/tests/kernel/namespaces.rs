use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use mountns::{
    Api, Bind, ErrorKind, Filesystem, Hold, Holders, MountStatus, MountTable, Namespace,
    NamespaceId, Outcome, Propagation, Remount, Target, Unmount,
};
use testkit::{Need, Test, after, sh, tmpfs};

use crate::support::*;

pub fn tests() -> Vec<Test> {
    testkit::tests![
        a_closure_runs_there_and_nothing_else_moves,
        mounts_go_into_a_container_beneath_its_root: [SETATTR],
        a_dead_volume_is_replaced_inside_a_container: [Need::Fuse, Need::Program("bindfs"), STATMOUNT],
        each_namespace_is_listed_once: [Need::PidNamespace],
        each_kind_of_use_is_found: [Need::PidNamespace],
    ]
}

/// A namespace whose root is a tmpfs with no `/proc`.
fn container() -> (testkit::Namespace, Namespace) {
    let holder = testkit::Namespace::copy();
    holder.run(|| {
        let root = tmpfs("rootfs");
        std::env::set_current_dir(root).unwrap();
        rustix::process::pivot_root(".", ".").unwrap();
        rustix::mount::unmount(".", rustix::mount::UnmountFlags::DETACH).unwrap();
    });
    let namespace = Namespace::of_process(holder.pid()).unwrap();
    (holder, namespace)
}

fn points(namespace: &Namespace) -> Vec<String> {
    namespace
        .table()
        .unwrap()
        .iter()
        .map(|mount| mount.mount_point().display().to_string())
        .collect()
}

fn a_closure_runs_there_and_nothing_else_moves() {
    let (holder, namespace) = container();
    let pid = holder.pid();
    assert_eq!(NamespaceId::of_process(pid).unwrap(), namespace.id());
    // It stays open when its process has gone.
    drop(holder);
    refused(Namespace::of_process(pid), ErrorKind::NotFound, "process-missing");
    leaves_nothing(|| {
        let inside =
            namespace.run(|| (NamespaceId::current().unwrap(), fs::read_dir("/").unwrap().count()));
        assert_eq!(inside.unwrap(), (namespace.id(), 0));
        assert_eq!(points(&namespace), ["/"]);
    });
    assert_ne!(NamespaceId::current().unwrap(), namespace.id());
    assert_eq!(std::env::current_dir().unwrap(), testkit::scratch());
    let panicking =
        std::panic::AssertUnwindSafe(|| namespace.run(|| std::panic::resume_unwind(Box::new(7))));
    assert_eq!(
        std::panic::catch_unwind(panicking)
            .map(|_: mountns::Result<()>| ())
            .unwrap_err()
            .downcast_ref(),
        Some(&7)
    );
}

fn mounts_go_into_a_container_beneath_its_root() {
    let (_holder, namespace) = container();
    sh("mkdir source; echo from-host >source/file");
    namespace.run(|| std::os::unix::fs::symlink("/../../real", "/link")).unwrap().unwrap();
    let (volume, scratch) =
        (Target::inside(&namespace, "/link"), Target::inside(&namespace, "/a/b"));
    let bind = Bind::new("source").read_only(true).create_target(true);
    leaves_nothing(|| {
        refused(
            bind.clone().api(Api::Classic).ensure(&volume),
            ErrorKind::Unsupported,
            "unsupported",
        );
        assert_eq!(bind.ensure(&volume).unwrap(), Outcome::Changed);
        assert_eq!(bind.ensure(&volume).unwrap(), Outcome::Unchanged);
        refused(Bind::new("source").ensure(&volume), ErrorKind::Conflict, "target-conflict");
        let tmpfs = Filesystem::tmpfs().create_parents(true);
        assert_eq!(tmpfs.ensure(&scratch, after(60.0)).unwrap(), Outcome::Changed);
        assert_eq!(tmpfs.ensure(&scratch, after(60.0)).unwrap(), Outcome::Unchanged);
    });
    assert_eq!(points(&namespace), ["/", "/real", "/a/b"]);
    assert_eq!(namespace.run(|| fs::read_to_string("/link/file")).unwrap().unwrap(), "from-host\n");
    assert!(namespace.run(|| fs::write("/link/new", "")).unwrap().is_err());

    Remount::new().propagation(Propagation::Shared).api(Api::Classic).ensure(&scratch).unwrap();
    assert!(MountStatus::with_api(&scratch, Api::Classic).unwrap().propagation().is_shared());
    Unmount::new().ensure_within(&volume, after(60.0)).unwrap();
    let tree = Unmount::new().recursive(true);
    namespace.run(|| tree.ensure_within("/a", after(60.0))).unwrap().unwrap();
    assert_eq!(points(&namespace), ["/"]);
}

/// A pod's bind is private, so fixing the host's mount does nothing for it.
fn a_dead_volume_is_replaced_inside_a_container() {
    let (_holder, pod) = container();
    let (volume, target) = (Bind::new("staged").create_target(true), Target::inside(&pod, "/data"));
    let server = testkit::Bindfs::mount("share", "staged");
    sh("echo kept >share/file");
    volume.ensure(&target).unwrap();
    drop(server);
    Unmount::new().ensure("staged").unwrap();
    let _server = testkit::Bindfs::mount("share", "staged");
    let read = || pod.run(|| fs::read_to_string("/data/file")).unwrap();
    assert_eq!(read().unwrap_err().raw_os_error(), Some(libc::ENOTCONN));
    volume.replace(&target).unwrap();
    assert_eq!((read().unwrap().as_str(), points(&pod).len()), ("kept\n", 2));
}

fn idle(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).spawn().unwrap()
}

fn each_namespace_is_listed_once() {
    let (first, second) = (testkit::Namespace::copy(), testkit::Namespace::copy());
    let mut more = [first.run(|| idle(&mut Command::new("cat"))), idle(&mut Command::new("cat"))];
    let list = Namespace::list().unwrap();
    assert_eq!(
        list.iter().map(|member| member.pid()).collect::<Vec<_>>(),
        [1, first.pid(), second.pid()]
    );
    assert!(list.unseen() == 0 && list.iter().last().unwrap().command() == "cat");
    more.iter_mut().for_each(|child| drop(child.wait()));
    refused(MountTable::of_process(more[0].id()), ErrorKind::NotFound, "process-missing");
}

fn each_kind_of_use_is_found() {
    let volume = tmpfs("volume");
    sh("cp \"$(command -v cat)\" volume/cat; mkdir alias; mount --bind volume alias");
    let mut users = [
        idle(Command::new("cat").current_dir(&volume)),
        idle(Command::new("cat").stdout(fs::File::create("volume/log").unwrap())),
        idle(Command::new(volume.join("cat")).arg0("cat")),
        // The same filesystem through another mount, which does not hold this one.
        idle(Command::new("cat").current_dir("alias")),
    ];
    let holders = Holders::of_mount("volume", after(60.0)).unwrap();
    let found: Vec<_> =
        holders.iter().map(|holder| (holder.process().pid(), holder.hold())).collect();
    let expected = [Hold::WorkingDirectory, Hold::OpenFile, Hold::MappedFile];
    assert_eq!(found, users.iter().map(Child::id).zip(expected).collect::<Vec<_>>());
    assert_eq!(Holders::of_mount("volume", after(0.0)).unwrap().unseen(), 5);
    users.iter_mut().for_each(|child| drop(child.wait()));
}
