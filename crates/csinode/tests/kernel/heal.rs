//! A FUSE daemon dies under running containers, and a repeated publish gives them the volume back.

use std::fs::{self, File};
use std::time::Instant;

use csinode::*;
use mountns::{Bind, MountTable, Propagation, Remount, Unmount};
use testkit::{Bindfs, Namespace, Need, Test, after, sh, sweep_faults, sweep_moments, wait_until};

use crate::rig::*;

pub fn tests() -> Vec<Test> {
    let tests = testkit::tests![
        containers_outlive_a_hundred_daemons,
        containers_outlive_their_daemons_without_staging,
        containers_outlive_their_daemons_before_linux_6_5,
        a_container_that_cannot_be_healed_is_reported,
        a_mount_inside_the_volume_is_never_hidden,
        containers_outlive_a_failed_attempt_on_a_full_stack,
        the_copies_of_the_hosts_mounts_are_left,
        a_failed_attempt_leaves_the_volume_staged,
        a_daemon_that_only_gives_errors_is_not_replaced,
        failing_heal,
        failing_heal_without_staging,
        hung_heal,
    ];
    let needs =
        [Need::Fuse, Need::Program("bindfs"), Need::PidNamespace, Need::Syscall("statmount", 457)];
    tests.into_iter().map(|test| needs.into_iter().fold(test, Test::needs)).collect()
}

/// The volume `v`, published at `k/t` on a shared mount.
struct Scene {
    node: Node<Local>,
    request: Request,
}

impl Scene {
    fn new(staging: bool) -> Self {
        sh("mkdir -p v.daemon/sub k data; echo top >v.daemon/file; echo sub >v.daemon/sub/file
            mount -t tmpfs k k; mount --make-shared k; mkdir k/s");
        let scene =
            Self { node: node().staging(staging), request: writer("v").staging_path(at("k/s")) };
        if staging {
            scene.node.stage(&scene.request, at("k/s"), soon()).unwrap();
        }
        scene.publish(soon()).unwrap();
        scene
    }

    fn publish(&self, deadline: Instant) -> Result<Success> {
        self.node.publish(&self.request, at("k/t"), deadline)
    }

    fn kill(&self) {
        kill_daemon("v", &at("k/t"));
    }

    fn after_deaths(self, deaths: usize) -> Self {
        for _ in 0..deaths {
            self.kill();
            self.publish(soon()).unwrap();
        }
        self
    }

    fn fault(&self) -> Option<&'static str> {
        self.node.stats("v", at("k/t"), soon()).unwrap().finding().map(Finding::code)
    }

    fn end(self, containers: impl Sized) {
        drop(containers);
        twice(|| self.node.unpublish("v", at("k/t"), soon()));
        if is_mounted("k/s") {
            twice(|| self.node.unstage("v", at("k/s"), soon()));
        }
        assert!(!at("k/t").exists() && !is_mounted("k/s"));
        wait_until("every daemon has exited and is reaped", || processes() == 1);
    }
}

fn height(name: &str) -> usize {
    MountTable::current().unwrap().iter().filter(|it| it.mount_point() == at(name)).count()
}

/// A namespace that has a part of the target at `data`, and none of the node's directories.
struct Container {
    namespace: Namespace,
    file: &'static str,
    is_read_only: bool,
}

impl Container {
    fn new(directory: &str, propagation: Propagation, is_read_only: bool) -> Self {
        let namespace = Namespace::copy();
        namespace.run(|| {
            Remount::new().propagation(Propagation::Slave).recursive(true).ensure("/").unwrap();
            let bind = Bind::new(at("k/t").join(directory)).propagation(propagation);
            bind.read_only(is_read_only).mount(at("data")).unwrap();
            Unmount::new().lazy(true).ensure(at("k")).unwrap();
        });
        Self { namespace, file: if directory.is_empty() { "top\n" } else { "sub\n" }, is_read_only }
    }

    /// As systemd does when it starts in a container.
    fn made_shared(self) -> Self {
        let remount = Remount::new().propagation(Propagation::Shared).recursive(true);
        self.namespace.run(|| remount.ensure("/").unwrap());
        self
    }

    fn of_each_kind() -> Vec<Self> {
        vec![
            Self::new("", Propagation::Slave, false),
            Self::new("", Propagation::Private, false),
            Self::new("", Propagation::Private, true),
            Self::new("", Propagation::Slave, true),
            Self::new("sub", Propagation::Slave, false),
        ]
    }

    #[track_caller]
    fn assert_works(&self) {
        let (read, is_written, height) = self.namespace.run(|| {
            (
                fs::read_to_string(at("data/file")),
                fs::write(at("data/new"), "").is_ok(),
                height("data"),
            )
        });
        assert_eq!((&*read.unwrap(), is_written), (self.file, !self.is_read_only));
        assert!(height <= 4, "{height} mounts");
    }
}

fn outlive(scene: Scene, deaths: usize) {
    let mut containers = Container::of_each_kind();
    containers.extend(Container::of_each_kind().into_iter().map(Container::made_shared));
    for death in 0..deaths {
        let _open = containers[0].namespace.run(|| File::open(at("data/file")).unwrap());
        scene.kill();
        assert_eq!(scene.fault(), Some("mount-broken"));
        twice(|| scene.publish(soon()));
        containers.iter().for_each(Container::assert_works);
        assert!(scene.fault().is_none() && height("k/t") <= 4 && height("k/s") <= 4);
        // This one is a slave of a mount that does not stay in the stack.
        if death == 3 {
            containers.push(Container::new("", Propagation::Slave, false));
        }
    }
    scene.end(containers);
}

fn containers_outlive_a_hundred_daemons() {
    outlive(Scene::new(true), 100);
}

fn containers_outlive_their_daemons_without_staging() {
    outlive(Scene::new(false), 7);
}

fn containers_outlive_their_daemons_before_linux_6_5() {
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };
    let beneath = rustix::mount::MoveMountFlags::MOVE_MOUNT_BENEATH.bits().into();
    let has_flag =
        SeccompCondition::new(4, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(beneath), beneath);
    let rules = [(libc::SYS_move_mount, vec![SeccompRule::new(vec![has_flag.unwrap()]).unwrap()])];
    let (refuse, arch) =
        (SeccompAction::Errno(libc::EINVAL as u32), std::env::consts::ARCH.try_into().unwrap());
    let filter = SeccompFilter::new(rules.into(), SeccompAction::Allow, refuse, arch).unwrap();
    seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
    outlive(Scene::new(true), 7);
}

/// A driver that reports usage itself.
struct WithQuota;

impl Driver for WithQuota {
    fn attach(&self, request: &Request, deadline: Instant) -> Result<Source> {
        Local.attach(request, deadline)
    }

    fn usage(&self, _: &str, _: Instant) -> Result<Option<Usage>> {
        Ok(Some(Usage::new(3, 2, 1)))
    }
}

/// The workload has put a symlink in the place of its subdirectory.
fn a_container_that_cannot_be_healed_is_reported() {
    let scene = Scene::new(true);
    let container = Container::new("sub", Propagation::Private, false);
    scene.kill();
    sh("mv v.daemon/sub v.daemon/moved; ln -s /etc v.daemon/sub");
    assert!(codes(scene.publish(soon())).contains(&"workload-mount-broken"));
    assert_eq!(scene.fault(), Some("workload-mount-broken"));
    let stats = Node::new(WithQuota).stats("v", at("k/t"), soon()).unwrap();
    assert_eq!(stats.finding().map(Finding::code), Some("workload-mount-broken"));
    assert!(container.namespace.run(|| fs::read(at("data/passwd")).is_err()));
    sh("rm v.daemon/sub; mv v.daemon/moved v.daemon/sub");
    wait_until("the kernel has forgotten the link", || !at("k/t/sub").is_symlink());
    assert_eq!(codes(scene.publish(soon())), ["workload-mount-replaced"]);
    container.assert_works();
    assert_eq!(scene.fault(), None);
    scene.end(container);
}

/// The container starts on a full stack, so the target loses the mount that it was made from.
fn a_mount_inside_the_volume_is_never_hidden() {
    for (staging, deaths) in [(true, 0), (true, 3), (false, 3)] {
        let scene = Scene::new(staging).after_deaths(deaths);
        let container = Container::new("", Propagation::Slave, false);
        container.namespace.run(|| Bind::new(at("v.daemon")).mount(at("data/sub")).unwrap());
        scene.kill();
        for _ in 0..2 {
            assert!(codes(scene.publish(soon())).contains(&"workload-mount-broken"));
            assert_eq!(scene.fault(), Some("workload-mount-broken"));
        }
        container.namespace.run(|| fs::write(at("data/sub/new"), "").ok());
        assert!(!at("v.daemon/sub/new").exists());
        scene.end(container);
        sh("umount k");
    }
}

fn containers_outlive_a_failed_attempt_on_a_full_stack() {
    let scene = Scene::new(false).after_deaths(3);
    let containers = Container::of_each_kind();
    scene.kill();
    sh("touch v.daemon.refuse");
    refused(scene.publish(soon()), ErrorKind::Other, "program-failed");
    sh("rm v.daemon.refuse");
    scene.publish(soon()).unwrap();
    containers.iter().for_each(Container::assert_works);
    scene.end(containers);
}

/// kubelet mounts a `subPath` on the host, and that reaches its sidecars and systemd's services.
fn the_copies_of_the_hosts_mounts_are_left() {
    let scene = Scene::new(true);
    sh("mkdir k/subpath; mount --bind k/t/sub k/subpath");
    let (sidecar, service) = (Namespace::copy(), Namespace::copy());
    for propagation in [Propagation::Slave, Propagation::Shared] {
        service
            .run(|| Remount::new().propagation(propagation).recursive(true).ensure("/").unwrap());
    }
    scene.kill();
    assert_eq!(codes(scene.publish(soon())), ["broken-mount-removed"; 2]);
    assert_eq!(scene.fault(), None);
    sh("umount k/subpath");
    scene.end((sidecar, service));
}

fn a_failed_attempt_leaves_the_volume_staged() {
    let scene = Scene::new(true);
    let broken = || {
        let is_ours = |source: &std::ffi::OsStr| source == at("v.daemon");
        scene
            .node
            .broken_volumes(soon(), |source, _| is_ours(source).then(|| "v".to_owned()))
            .unwrap()
    };
    drop(Bindfs::mount("real", "unrelated"));
    assert!(broken().is_empty());
    scene.kill();
    let paths: Vec<_> =
        broken()["v"].findings().iter().map(|it| it.paths().next().unwrap().to_owned()).collect();
    assert_eq!(paths, [at("k/s"), at("k/t")]);

    let declined = scene.request.clone().secrets([("key", "of one pod")]);
    let declined = scene.node.publish(&declined, at("k/t"), soon());
    let error = refused(declined, ErrorKind::Precondition, "mount-broken");
    assert!(error.to_string().contains("Driver::restage"), "{error}");

    sh("touch v.daemon.refuse");
    let error = refused(scene.publish(soon()), ErrorKind::Other, "program-failed");
    assert!(error.not_undone().is_empty() && is_mounted("k/s"), "{error}");
    sh("rm v.daemon.refuse");
    // A reader heals the volume, and the writer must still get it writable.
    scene.node.publish(&scene.request.clone().read_only(true), at("k/reader"), soon()).unwrap();
    scene.publish(soon()).unwrap();
    assert!(fs::write("k/t/new", "").is_ok() && fs::write("k/reader/new", "").is_err());
    assert!(broken().is_empty());
    scene.node.unpublish("v", at("k/reader"), soon()).unwrap();

    let single = Request::new("v", Capability::mount(AccessMode::SingleNodeSingleWriter))
        .staging_path(at("k/s"));
    scene.kill();
    scene.node.publish(&single, at("k/t"), soon()).unwrap();
    refused(
        scene.node.publish(&single, at("k/u"), soon()),
        ErrorKind::Precondition,
        "second-target",
    );
    scene.end(());
}

/// A daemon that is running may still have data to write.
fn a_daemon_that_only_gives_errors_is_not_replaced() {
    let scene = Scene::new(true);
    let (daemon, device) =
        (sh("cat v.daemon.pid"), || mountns::MountStatus::of("k/s").unwrap().device());
    let before = device();
    let refusal = std::thread::scope(|scope| {
        let publish = || {
            testkit::deny_syscalls(&[libc::SYS_statfs, libc::SYS_fstatfs], libc::EIO);
            scene.publish(soon())
        };
        scope.spawn(publish).join().unwrap()
    });
    refused(refusal, ErrorKind::Precondition, "mount-broken");
    assert_eq!((sh("cat v.daemon.pid"), device()), (daemon, before));
    scene.end(());
}

fn failing_heal() {
    let scene = Scene::new(true);
    let containers = Container::of_each_kind();
    for _ in 0..3 {
        scene.kill();
        scene.publish(soon()).unwrap();
    }
    sweep_faults(|trial| {
        scene.kill();
        let result = trial.run(|| scene.publish(soon()));
        assert!(result.is_ok() || trial.was_disturbed(), "{result:?}");
        assert!(is_mounted("k/s") && is_mounted("k/t"), "{result:?}");
        if result.is_err() {
            scene.publish(soon()).unwrap_or_else(|again| panic!("{again}, after {result:?}"));
        }
        containers.iter().for_each(Container::assert_works);
        assert!(height("k/t") <= 4 && scene.fault().is_none(), "{result:?}");
    });
    scene.end(containers);
}

fn failing_heal_without_staging() {
    let scene = Scene::new(false);
    sweep_faults(|trial| {
        let containers = Container::of_each_kind();
        scene.kill();
        let result = trial.run(|| scene.publish(soon()));
        assert!(is_mounted("k/t") && (result.is_ok() || trial.was_disturbed()), "{result:?}");
        if result.is_err() {
            scene.publish(soon()).unwrap_or_else(|again| panic!("{again}, after {result:?}"));
        }
        containers.iter().for_each(Container::assert_works);
        drop(containers);
        scene.node.unpublish("v", at("k/t"), soon()).unwrap();
        scene.publish(soon()).unwrap();
    });
    scene.end(());
}

/// The server of the daemon's files stops just before one of the system calls of the publish.
fn hung_heal() {
    let server = Bindfs::uncached("real", "v.daemon");
    let scene = Scene::new(true);
    let containers = Container::of_each_kind();
    let (other, _) = (node().staging(false), directory("other.dir"));
    sweep_moments(|trial| {
        scene.kill();
        let result = trial.run_with(server.stopper(), || scene.publish(after(1.0)));
        let kinds = [ErrorKind::StillRunning, ErrorKind::Unavailable, ErrorKind::TimedOut];
        assert!(result.as_ref().err().is_none_or(|it| kinds.contains(&it.kind())), "{result:?}");
        other.publish(&writer("other"), at("k/other"), soon()).unwrap();
        other.unpublish("other", at("k/other"), soon()).unwrap();
        server.resume();
        wait_until("the retry succeeds", || scene.publish(soon()).is_ok());
        containers.iter().for_each(Container::assert_works);
    });
    drop(server);
    scene.end(containers);
}
