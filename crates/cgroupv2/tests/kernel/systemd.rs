//! Scopes from a real `systemd --user`, run unprivileged inside the test's container.

use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use cgroupv2::systemd::{Manager, Scope};
use cgroupv2::{ErrorKind, Hierarchy, Nest, Rule, Verdict};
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

fn a_missing_or_silent_manager_is_reported() {
    sys::set_environment(&[("XDG_RUNTIME_DIR", "/run")]);
    let scope = Scope::new(Manager::User, "a");
    let error = scope.start(soon()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    says(&error, "its bus cannot be reached");

    let _silent = UnixListener::bind("/run/bus").unwrap();
    assert_eq!(scope.start(after(0.2)).unwrap_err().kind(), ErrorKind::TimedOut);
}
