//! The commands, and what they apply besides the root filesystem.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};
use testkit::runtime::{Bundle, Runtime};
use testkit::{Need, Test, sh, wait_until};

use crate::PROGRAM;

pub fn tests() -> Vec<Test> {
    testkit::tests![
        the_config_of_runc_spec_runs_with_its_terminal,
        the_rootless_config_of_runc_spec_runs: [Need::UserNamespace],
        a_container_goes_through_its_states,
        the_process_is_confined_as_under_runc,
        run_passes_on_signals_and_the_exit_status,
        unapplied_settings_are_refused,
        a_failure_leaves_nothing,
        the_cgroup_of_a_stopped_container_is_not_taken_over,
        a_killed_create_is_not_created_and_can_be_deleted: [Need::Program("strace")],
        an_unknown_capability_is_a_warning,
        an_inherited_descriptor_is_no_way_out,
    ]
}

fn runtime(arguments: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(["--root", "state"]).args(arguments.split(' ')).stdin(Stdio::null());
    command
}

fn text(output: Output) -> Result<String, String> {
    let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    if output.status.success() { Ok(out) } else { Err(errors) }
}

fn call(arguments: &str) -> Result<String, String> {
    text(runtime(arguments).output().unwrap())
}

/// Makes the bundle `b`, and returns what `runc spec` writes with these arguments.
fn stock(arguments: &[&str]) -> (Bundle, Value) {
    let bundle = Bundle::new("b");
    let mut spec = Runtime::Runc.command();
    assert!(spec.args(["spec", "-b", "b"]).args(arguments).status().unwrap().success());
    (bundle, fs::read_to_string("b/config.json").unwrap().parse().unwrap())
}

/// The stock config with no terminal, running a shell script.
fn scripted(script: &str) -> (Bundle, Value) {
    let (bundle, mut config) = stock(&[]);
    config["process"]["terminal"] = false.into();
    config["process"]["args"] = json!(["sh", "-c", script]);
    bundle.configure(&config);
    (bundle, config)
}

fn assert_nothing_is_left() {
    assert_eq!(sh("mkdir -p state; find state /sys/fs/cgroup -mindepth 1 -type d"), "");
}

fn the_config_of_runc_spec_runs_with_its_terminal() {
    stock(&[]);
    let mut command = runtime("run --bundle b one");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let script = "echo is-$(readlink /proc/self/fd/0)-$(stat -c %t /dev/console); exit 7\n";
    child.stdin.as_mut().unwrap().write_all(script.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(7));
    let shown = String::from_utf8(output.stdout).unwrap();
    assert!(shown.contains("is-/dev/pts/0-88\r\n"), "{shown}");
    assert!(call("create --bundle b one").unwrap_err().contains("--console-socket"));
    assert_nothing_is_left();
}

fn the_rootless_config_of_runc_spec_runs() {
    let (bundle, mut config) = stock(&["--rootless"]);
    config["process"]["terminal"] = false.into();
    config["process"]["args"] = json!(["cat", "/proc/self/uid_map"]);
    for map in ["uidMappings", "gidMappings"] {
        config["linux"][map][0]["hostID"] = 65534.into();
    }
    bundle.configure(config);
    sh(&format!("cp {PROGRAM} program; chown -R 65534:65534 b"));
    let mut command = Command::new("./program");
    command.args(["run", "-b", "b", "one"]).env("XDG_RUNTIME_DIR", "b").uid(65534).gid(65534);
    let map = text(command.output().unwrap()).unwrap();
    assert_eq!(Vec::from_iter(map.split_whitespace()), ["0", "65534", "1"]);
}

fn a_container_goes_through_its_states() {
    let (bundle, mut config) = scripted("echo ran; exec sleep 600");
    config["annotations"] = json!({"a": "b"});
    bundle.configure(config);
    let state = || -> Value { call("state one").unwrap().parse().unwrap() };
    let create = || {
        let mut command = runtime("create --bundle b --pid-file pid one");
        command.stdout(File::create("out").unwrap()).stderr(Stdio::null()).status().unwrap()
    };
    assert!(create().success());
    let pid: u32 = fs::read_to_string("pid").unwrap().parse().unwrap();
    let expected = json!({
        "ociVersion": "1.0.2", "id": "one", "status": "created", "pid": pid,
        "bundle": bundle.path(), "annotations": {"a": "b"},
    });
    assert_eq!((state(), sh("cat out")), (expected, String::new()));
    assert!(call("run -b b one").unwrap_err().contains("exists already"));

    call("start one").unwrap();
    wait_until("it has run", || sh("cat out") == "ran\n");
    assert_eq!(state()["status"], "running");
    assert!(call("start one").unwrap_err().contains("running"));
    assert!(call("delete one").unwrap_err().contains("--force"));
    call("kill one SIGKILL").unwrap();
    wait_until("it has stopped", || state()["status"] == "stopped");
    assert!(call("kill one 9").unwrap_err().contains("not running"));
    call("delete one").unwrap();
    assert!(call("state one").unwrap_err().contains("does not exist"));

    assert!(create().success());
    call("start one").unwrap();
    call("delete --force one").unwrap();
    assert_nothing_is_left();
}

fn the_process_is_confined_as_under_runc() {
    let (bundle, mut config) = scripted(
        "grep -E '^(Cap|NoNew|[UG]id|Groups|Umask|SigBlk)' /proc/self/status
        cat /proc/self/limits /proc/self/oom_score_adj /proc/sys/kernel/hostname
        cat /sys/class/net/lo/flags; ls /proc/self/fd; pwd; echo $$ $A
        cat /dev/denied 2>&1 || true",
    );
    let process = &mut config["process"];
    process["user"] = json!({"uid": 5, "gid": 6, "additionalGids": [7], "umask": 0o27});
    process["capabilities"]["inheritable"] = json!(["CAP_KILL"]);
    process["capabilities"]["ambient"] = json!(["CAP_KILL"]);
    (process["cwd"], process["oomScoreAdj"]) = ("/home".into(), 300.into());
    process["env"].as_array_mut().unwrap().push("A=b=c".into());
    // No driver has this number, and the device rules are checked first.
    config["linux"]["devices"] =
        json!([{"path": "/dev/denied", "type": "c", "major": 240, "minor": 0}]);
    bundle.configure(config);
    let ours = call("run -b b one").unwrap();
    assert!(ours.contains("Operation not permitted") && ours.contains("b=c"), "{ours}");
    assert_eq!(ours, bundle.run(Runtime::Runc).unwrap());
}

fn run_passes_on_signals_and_the_exit_status() {
    scripted("trap 'exit 42' USR1; echo ready; while :; do sleep 0.1; done");
    for (signal, status) in [("USR1", 42), ("KILL", 137)] {
        let mut command = runtime("run -b b --pid-file pid one");
        let mut child = command.stdout(File::create("out").unwrap()).spawn().unwrap();
        wait_until("it is ready", || sh("cat out") == "ready\n");
        let target = if signal == "KILL" { sh("cat pid") } else { child.id().to_string() };
        sh(&format!("kill -{signal} {target}"));
        assert_eq!(child.wait().unwrap().code(), Some(status));
    }
    assert_nothing_is_left();
}

fn unapplied_settings_are_refused() {
    let (bundle, stock) = scripted("echo ran");
    for (section, key, value) in [
        ("/linux", "seccomp", json!({"defaultAction": "SCMP_ACT_ERRNO"})),
        ("/linux", "Seccomp", json!({"defaultAction": "SCMP_ACT_ERRNO"})),
        ("/linux", "sysctl", json!({"net.ipv4.ip_forward": "0"})),
        ("/linux", "uidMappings", json!([{"containerID": 0, "hostID": 1000, "size": 1}])),
        ("/process/user", "Umask", json!(0o77)),
        ("/process", "apparmorProfile", json!("strict")),
        ("/process", "selinuxLabel", json!("a:b:c")),
        ("", "hooks", json!({"prestart": [{"path": "/bin/false"}]})),
    ] {
        let mut config = stock.clone();
        config.pointer_mut(section).unwrap()[key] = value;
        bundle.configure(config);
        let error = call("run -b b one").unwrap_err();
        assert!(error.contains(key) && error.contains("--ignore-unsupported"), "{error}");
        assert_eq!(call("--ignore-unsupported run -b b one").unwrap(), "ran\n");
    }
    let mut config = stock;
    (config["hooks"], config["process"]["apparmorProfile"]) = (json!({"prestart": []}), "".into());
    bundle.configure(format!("\u{feff}{config:#}").replace('\n', "\r\n"));
    assert_eq!(call("run -b b one").unwrap(), "ran\n");
}

fn a_failure_leaves_nothing() {
    let (bundle, stock) = scripted("");
    sh("mkfifo fifo");
    for (field, value, said) in [
        ("/process/args", json!(["absent"]), "no program \"absent\""),
        ("/process/args", json!([]), "process.args is empty"),
        ("/process/user/uid", json!(u32::MAX), "out of range"),
        ("/process/rlimits/0/type", json!("RLIMIT_X"), "RLIMIT_X"),
        ("/root/path", json!("absent"), "No such file"),
        ("/mounts/1/options/0", json!("size=huge"), "mounts[1] at /dev"),
        ("/linux/namespaces", json!([{"type": "mount"}]), "uts namespace"),
        ("/linux/namespaces/0", json!({"type": "pid", "path": "/absent"}), "cannot join"),
        ("/linux/namespaces/0", json!({"type": "pid", "path": "fifo"}), "cannot join"),
        ("/linux/namespaces/0", json!({"type": "uts"}), "twice"),
        ("/process/cwd", json!("home"), "absolute"),
        ("/process/args", json!(["sh", "a\0"]), "NUL"),
        ("/process/env/1", json!("TERM"), "process.env[1]"),
    ] {
        let mut config = stock.clone();
        *config.pointer_mut(field).unwrap() = value;
        bundle.configure(config);
        let error = call("create -b b one").unwrap_err();
        assert!(error.contains(said), "{error}");
        assert_nothing_is_left();
    }
    bundle.configure(stock);
    assert!(call("run -b b ../one").unwrap_err().contains("not a container ID"));
}

fn the_cgroup_of_a_stopped_container_is_not_taken_over() {
    let (bundle, mut config) = scripted("");
    config["linux"]["cgroupsPath"] = "/same".into();
    bundle.configure(config);
    assert!(runtime("create -b b one").status().unwrap().success());
    call("start one").unwrap();
    wait_until("it has stopped", || call("state one").unwrap().contains("stopped"));
    assert!(call("run -b b two").unwrap_err().contains("exists already"));
    sh("test -d /sys/fs/cgroup/same");
    call("delete one").unwrap();
    call("run -b b two").unwrap();
    assert_nothing_is_left();
}

fn a_killed_create_is_not_created_and_can_be_deleted() {
    scripted("");
    // While the cgroup is filled, before the fork, before the process is recorded, and after it is
    // set up.
    let rename = |nth| format!("?rename,?renameat,?renameat2:when={nth}");
    for point in ["bpf", "mknodat", &rename(2), &rename(3)] {
        sh(&format!(
            "! strace -o trace -e 'inject={point}:signal=KILL' \
                {PROGRAM} --root state create -b b one >out 2>&1"
        ));
        assert!(call("start one").unwrap_err().contains("creating"), "{point}");
        call("delete --force one").unwrap();
        assert_nothing_is_left();
    }
}

fn an_unknown_capability_is_a_warning() {
    let (bundle, mut config) = scripted("");
    config["process"]["capabilities"]["bounding"][0] = "CAP_TYPO".into();
    config["process"]["capabilities"]["ambient"] = json!([]);
    bundle.configure(config);
    let said = sh(&format!("{PROGRAM} --root state run -b b one 2>&1"));
    assert!(said.contains("warning") && said.contains("CAP_TYPO"), "{said}");
}

/// CVE-2024-21626, with a descriptor that the runtime's caller has leaked.
fn an_inherited_descriptor_is_no_way_out() {
    let (bundle, stock) = scripted("ls");
    sh("mkdir outside; cp b/rootfs/bin/busybox outside/true");
    for (field, value) in [
        ("cwd", json!("/proc/self/fd/9")),
        ("cwd", json!("/proc/self/fd/0")),
        ("args", json!(["/proc/self/fd/9/true"])),
    ] {
        let mut config = stock.clone();
        config["process"][field] = value;
        bundle.configure(&config);
        let said = sh(&format!("! {PROGRAM} --root state run -b b one 2>&1 9<outside <outside"));
        assert!(said.starts_with("nodekit-runtime: "), "{said}");
    }
}
