//! The systemd driver's paths, against runc and an unprivileged `systemd --user`.

use std::fs;
use std::path::Path;
use std::process::Command;

use ocispec_helpers::{CgroupDriver, CgroupsPath, Config};
use serde_json::json;
use testkit::runtime::{Bundle, Runtime};
use testkit::{Need, Test, sh, wait_until};

use crate::common::*;

const SYSTEMD: &str = "/lib/systemd/systemd";
const HOME: &str = "/run/user/65534";
const MANAGER: &str = "/sys/fs/cgroup/manager";

pub fn tests() -> Vec<Test> {
    let installed = Need::Probe("systemd", || {
        fs::metadata(SYSTEMD).map(drop).map_err(|error| format!("{SYSTEMD}: {error}"))
    });
    let programs = ["dbus-daemon", "setpriv"].map(Need::Program);
    let needs = Runtime::Runc.needs().into_iter().chain(programs);
    let needs = needs.chain([installed, Need::UserNamespace]);
    let tests = testkit::tests![units_are_where_their_paths_resolve].into_iter();
    tests.map(|test| needs.clone().fold(test, Test::needs)).collect()
}

/// A script that runs as nobody, in the cgroup `place`.
fn as_user(place: &str, script: &str) -> Command {
    let enter = format!(
        "echo 0 >{place}/cgroup.procs; exec setpriv --reuid 65534 --regid 65534 --clear-groups sh -ec \"$0\""
    );
    let mut command = Command::new("sh");
    command
        .args(["-ec", &enter, script])
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("HOME", HOME).env("XDG_RUNTIME_DIR", HOME);
    command
}

fn units_are_where_their_paths_resolve() {
    let (units, client) = (format!("{HOME}/.config/systemd/user"), format!("{MANAGER}/client"));
    sh(&format!("mkdir -p /run/systemd/system {units} {client}; chown -R 65534 {HOME} {MANAGER}"));
    let bus = "dbus-daemon --session --address=systemd: --nofork --nopidfile --systemd-activation";
    for (name, text) in [
        ("test.target", "Wants=dbus.service".to_owned()),
        ("dbus.socket", "[Socket]\nListenStream=%t/bus".to_owned()),
        ("dbus.service", format!("Requires=dbus.socket\n[Service]\nExecStart={bus}")),
    ] {
        fs::write(
            Path::new(&units).join(name),
            format!("[Unit]\nDefaultDependencies=no\n{text}\n"),
        )
        .unwrap();
    }
    let start = format!("exec {SYSTEMD} --user --unit=test.target --log-target=console");
    let mut manager = as_user(MANAGER, &start).spawn().unwrap();
    wait_until("the manager is on its bus", || {
        let ask =
            "systemctl --user is-active test.target; busctl --user status org.freedesktop.systemd1";
        as_user(&client, ask).output().unwrap().status.success()
    });

    let bundle = Bundle::new("bundle");
    sh("cd bundle/rootfs; mkdir proc dev");
    let mut config = config("grep ^0:: /proc/self/cgroup", "", []);
    let map = json!([{"containerID": 0, "hostID": 65534, "size": 1}]);
    (config["linux"]["uidMappings"], config["linux"]["gidMappings"]) = (map.clone(), map);
    config["linux"]["namespaces"].as_array_mut().unwrap().push(json!({"type": "user"}));
    let mut config = document(&config);
    for text in [":runc:a", "-.slice:runc:b", "x-y-z.slice:cri-containerd:c", "memory.slice:_p:d"] {
        let path = CgroupsPath::new(CgroupDriver::Systemd, text).unwrap();
        config.set_cgroups_path(&path).unwrap();
        bundle.configure(&config);
        let output = as_user(&client, "cd bundle; runc --systemd-cgroup run c").output().unwrap();
        let expected = format!("0::{}\n", path.user_directory("/manager").unwrap().display());
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected, "{output:?}");
    }
    manager.kill().unwrap();
    manager.wait().unwrap();
}
