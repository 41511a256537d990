//! Scopes from a real `systemd --user`, run unprivileged inside the test's container.

use std::os::unix::net::UnixListener;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use cgroupv2::systemd::{Manager, Scope};
use cgroupv2::{
    Bytes, Device, ErrorKind, Hierarchy, IoRate, Limit, Limits, Nest, Outcome, Rule, Verdict,
};
use testkit::{Need, Test, after, sh, wait_until};

use crate::common::*;
use crate::sys;

const SYSTEMD: &str = "/lib/systemd/systemd";
const HOME: &str = "/run/user/65534";

const INSTALLED: Need = Need::Probe("systemd", || {
    fs::metadata(SYSTEMD).map(drop).map_err(|error| format!("{SYSTEMD}: {error}"))
});

pub fn tests() -> Vec<Test> {
    contained(testkit::tests![
        a_scope_comes_over_the_bus: [INSTALLED, Need::Program("dbus-daemon")],
        a_scope_needs_no_thread: [INSTALLED, Need::Program("dbus-daemon")],
        a_scope_is_limited_updated_and_stopped: [INSTALLED, Need::Program("dbus-daemon")],
        systemd_learns_each_limit: [INSTALLED, Need::Program("dbus-daemon")],
        a_limit_survives_a_reload: [INSTALLED, Need::Program("dbus-daemon"), Need::Controller("pids")],
        a_missing_or_silent_manager_is_reported,
    ])
}

/// Becomes an ordinary user with a manager, whose cgroup is `/user` and whose only other unit is
/// the bus.
fn log_in() {
    let units = Path::new(HOME).join(".config/systemd/user");
    sh(&format!("mkdir -p /run/systemd/system {}; chown -R {NOBODY} {HOME}", units.display()));
    let unit = |name, text: &str| {
        fs::write(units.join(name), format!("[Unit]\nDefaultDependencies=no\n{text}")).unwrap()
    };
    unit("test.target", "Wants=dbus.service\n");
    unit("dbus.socket", "[Socket]\nListenStream=%t/bus\n");
    let daemon =
        "dbus-daemon --session --address=systemd: --nofork --nopidfile --systemd-activation";
    unit("dbus.service", &format!("Requires=dbus.socket\n[Service]\nExecStart={daemon}\n"));

    let user = nested().child("user").unwrap();
    user.delegate(NOBODY, NOBODY).unwrap();
    user.add_process(me()).unwrap();
    become_nobody();
    sys::set_environment(&[
        ("XDG_RUNTIME_DIR", HOME),
        ("HOME", HOME),
        ("PATH", &env::var("PATH").unwrap()),
    ]);
    let mut manager = Command::new(SYSTEMD);
    manager.args(["--user", "--unit=test.target", "--log-target=console"]).current_dir("/");
    drop(user.spawn(manager).unwrap());
    let succeeds = |script| {
        shell(script).stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success()
    };
    wait_until("the manager runs", || succeeds("systemctl --user is-active test.target"));
    wait_until("it is on the bus", || succeeds("busctl --user status org.freedesktop.systemd1"));
}

fn a_scope_comes_over_the_bus() {
    log_in();
    let hierarchy = Hierarchy::discover().unwrap();
    let manager = hierarchy.open("/user").unwrap();
    assert_eq!(manager.systemd_owns(), Verdict::Yes);

    let wanted = Scope::new(Manager::User, "runtime").slice("jobs").description("A runtime");
    let scope = wanted.start(soon()).unwrap();
    assert_eq!(scope.path(), manager.path().join("jobs.slice/runtime.scope"));
    assert_eq!(hierarchy.current().unwrap().path(), scope.path());
    assert_eq!(sh("systemctl --user show -p Delegate runtime.scope"), "Delegate=yes\n");
    assert_ne!(scope.systemd_owns(), Verdict::Yes);
    let slice = scope.parent().unwrap().unwrap();
    let outsider = occupy(&slice.child("stray").unwrap());
    refused(
        slice.child("stray").unwrap().nest(&Nest::new("init"), soon()),
        Rule::SystemdOwned,
        None,
    );

    scope.nest(&Nest::new("supervisor"), soon()).unwrap();
    assert_eq!(wanted.start(soon()).unwrap().path(), scope.path(), "a repeat finds the same scope");
    let job = scope.child("job").unwrap();
    occupy(&job);
    job.kill(soon()).unwrap();

    let kind = |scope: Scope| scope.start(soon()).unwrap_err().kind();
    assert_eq!(kind(wanted.process(outsider)), ErrorKind::Conflict);
    assert_eq!(kind(Scope::new(Manager::User, "a/b")), ErrorKind::InvalidInput);
    assert!(Scope::new(Manager::User, "nobody").process(i32::MAX as u32).start(soon()).is_err());

    let other = Scope::new(Manager::User, "other.scope").process(outsider).start(soon()).unwrap();
    assert_eq!(other.processes().unwrap().pids(), [outsider]);
}

fn a_scope_needs_no_thread() {
    log_in();
    forbid_threads();
    let descriptors = testkit::open_descriptors();
    for _ in 0..2 {
        let scope = Scope::new(Manager::User, "runtime").start(soon()).unwrap();
        assert_eq!(scope.processes().unwrap().pids(), [me()]);
    }
    assert_eq!(testkit::open_descriptors(), descriptors);
}

fn a_scope_is_limited_updated_and_stopped() {
    log_in();
    let mut child = sleep().spawn().unwrap();
    let wanted = |depth| {
        Scope::new(Manager::User, "job").process(child.id()).limits(Limits::new().max_depth(depth))
    };
    let cgroup = wanted(3).start(soon()).unwrap();
    let depth = || cgroup.read("cgroup.max.depth").unwrap();
    assert_eq!(depth(), "3");
    wanted(4).start(soon()).unwrap();
    assert_eq!(depth(), "4");

    let (by_name, limits) = (Scope::new(Manager::User, "job"), Limits::new().max_depth(5));
    assert_eq!(by_name.update(&limits, soon()).unwrap(), Outcome::Changed);
    assert_eq!(by_name.update(&limits, soon()).unwrap(), Outcome::Unchanged);
    let error = by_name.update(&Limits::new().max_depth(6).raw("cgroup.none", "1"), soon());
    assert!(error.unwrap_err().not_undone().is_empty() && depth() == "5");

    assert_eq!(by_name.stop(soon()).unwrap(), Outcome::Changed);
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    wait_until("it is forgotten", || by_name.stop(soon()).unwrap() == Outcome::Unchanged);
    assert!(!cgroup.exists());
    assert_eq!(by_name.update(&limits, soon()).unwrap_err().kind(), ErrorKind::NotFound);

    let own = Scope::new(Manager::User, "own");
    own.start(soon()).unwrap();
    refused(own.stop(soon()), Rule::CallerInside, None);
}

fn systemd_learns_each_limit() {
    log_in();
    let disk = Device::new(7, 0);
    let limits = Limits::new()
        .memory_min(Bytes::mib(1))
        .memory_low(Bytes::mib(2))
        .memory_high(Limit::Max)
        .memory_max(Bytes::mib(64))
        .memory_swap_max(Bytes::new(0))
        .pids_max(9)
        .cpu_weight(7)
        .cpu_quota(Duration::from_micros(12_345))
        .cpu_period(Duration::from_millis(50))
        .cpuset_cpus("0,9-10".parse().unwrap())
        .cpuset_mems("0".parse().unwrap())
        .io_weight(None, 30)
        .io_weight(disk, 40)
        .io_max(disk, IoRate::ReadBytes, 5000)
        .io_max(disk, IoRate::WriteOps, 60);
    let scope = Scope::new(Manager::User, "job").process(sleep().spawn().unwrap().id());
    let raw =
        scope.clone().limits(Limits::new().raw("memory.max", "1G")).start(soon()).unwrap_err();
    assert!(raw.kind() == ErrorKind::InvalidInput && raw.not_undone().is_empty(), "{raw}");
    // A user's manager rarely has all of these controllers, and no limit may be dropped in silence.
    if let Err(error) = scope.limits(limits).start(soon()) {
        assert!(error.not_undone().contains(&"job.scope was started".to_owned()), "{error}");
    }
    let shown = sh("systemctl --user daemon-reload; systemctl --user show job.scope");
    for line in [
        "MemoryMin=1048576",
        "MemoryLow=2097152",
        "MemoryHigh=infinity",
        "MemoryMax=67108864",
        "MemorySwapMax=0",
        "TasksMax=9",
        "CPUWeight=7",
        "CPUQuotaPerSecUSec=250ms",
        "CPUQuotaPeriodUSec=50ms",
        "AllowedCPUs=0 9-10",
        "AllowedMemoryNodes=0",
        "IOWeight=30",
        "IODeviceWeight=/dev/block/7:0 40",
        "IOReadBandwidthMax=/dev/block/7:0 5000",
        "IOWriteIOPSMax=/dev/block/7:0 60",
    ] {
        assert!(shown.lines().any(|it| it == line), "no {line} in {shown}");
    }
}

fn a_limit_survives_a_reload() {
    log_in();
    let scope = Scope::new(Manager::User, "job").process(sleep().spawn().unwrap().id());
    let cgroup = scope.clone().limits(Limits::new().pids_max(9)).start(soon()).unwrap();
    assert_eq!(cgroup.read("pids.max").unwrap(), "9");
    scope.update(&Limits::new().pids_max(5), soon()).unwrap();
    let shown = sh("systemctl --user daemon-reload; systemctl --user show -p TasksMax job.scope");
    assert_eq!([shown.trim(), &cgroup.read("pids.max").unwrap()], ["TasksMax=5", "5"]);
}

fn a_missing_or_silent_manager_is_reported() {
    sys::set_environment(&[("XDG_RUNTIME_DIR", "/run")]);
    let scope = Scope::new(Manager::User, "a");
    let error = scope.start(soon()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    says(&error, "its bus cannot be reached");

    let _silent = UnixListener::bind("/run/bus").unwrap();
    assert_eq!(scope.start(after(0.2)).unwrap_err().kind(), ErrorKind::TimedOut);
}
