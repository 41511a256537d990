//! `nodekit cgroup`.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use cgroupv2::{Hierarchy, Nest};
use serde_json::json;
use testkit::{Need, after, sh};

use crate::run::{NODEKIT, nodekit};

const HUGETLB: Need = Need::Controller("hugetlb");

pub fn tests() -> Vec<testkit::Test> {
    testkit::tests![
        the_busy_cgroup_is_named_and_nested_every_time: [HUGETLB, Need::Program("unshare")],
        check_names_each_missing_controller: [HUGETLB],
        nest_becomes_the_command: [HUGETLB],
        nest_that_fails_runs_nothing: [HUGETLB, Need::PidNamespace],
        stats_of_a_live_cgroup: [HUGETLB],
        stats_of_a_copy,
        bad_input_is_refused,
    ]
}

/// A container's life, in fresh cgroup and mount namespaces. `$0` is the command.
const CONTAINER: &str = r#"
umount /sys/fs/cgroup
mount -t cgroup2 cgroup2 /sys/fs/cgroup
write='env printf +hugetlb > /sys/fs/cgroup/cgroup.subtree_control'
(while :; do sleep 0.01 & true & wait; done) >/dev/null 2>&1 &
sh -c "$write" || echo "plain write: $?" >&2
"$0" cgroup check --require hugetlb --json || echo "check: $?" >&2
exec "$0" cgroup nest -- sh -c "$write"
"#;

fn the_busy_cgroup_is_named_and_nested_every_time() {
    let host = Hierarchy::discover().unwrap().root().unwrap();
    host.nest(&Nest::new("host"), after(60.0)).unwrap();
    for round in 0..testkit::count_from_env("NODEKIT_NEST_ROUNDS", 200) {
        let container = host.create_child("container").unwrap();
        let mut sleep = Command::new("sleep");
        sleep.arg("600");
        let mut visitor = container.spawn(sleep).unwrap();
        let mut command = Command::new("unshare");
        command.args(["--cgroup", "--mount", "sh", "-ec", CONTAINER, NODEKIT]).env("LC_ALL", "C");
        command.stdout(Stdio::piped()).stderr(Stdio::piped());

        let stop = AtomicBool::new(false);
        let output = thread::scope(|scope| {
            // As `docker exec` does, until the root no longer accepts processes.
            scope.spawn(|| {
                while !stop.load(Relaxed) && container.add_process(visitor.id()).is_ok() {
                    thread::sleep(Duration::from_micros(200));
                }
            });
            let output = container.spawn(command).map(|child| child.wait_with_output());
            stop.store(true, Relaxed);
            output.unwrap().unwrap()
        });
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "round {round}: {stderr}");
        assert!(
            stderr.ends_with("Device or resource busy\nplain write: 1\ncheck: 1\n"),
            "{stderr}"
        );
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let cause = &report["findings"][0];
        assert_eq!(
            (&cause["code"], &cause["paths"]),
            (&json!("cgroup-has-processes"), &json!(["/sys/fs/cgroup"]))
        );
        assert!(cause["fix"].as_str().unwrap().contains("nodekit cgroup nest --"));
        assert_eq!(container.enabled().unwrap(), container.controllers().unwrap());

        container.kill(after(60.0)).unwrap();
        visitor.wait().unwrap();
        container.remove_tree().unwrap();
    }
}

fn check_names_each_missing_controller() {
    let state = || sh("cd /sys/fs/cgroup; find . -type d; cat cgroup.subtree_control cgroup.type");
    let before = state();
    let wanted = ["cpu", "cpuset", "io", "memory", "pids", "hugetlb", "rdma"];
    let run = nodekit([
        "cgroup",
        "check",
        "--json",
        "--require",
        "CPU, cpuset,io,",
        "--require",
        "memory pids hugetlb rdma",
    ])
    .exits(1);
    assert_eq!(state(), before);

    let report = run.json();
    let about_controllers =
        |f: &&serde_json::Value| f["code"].as_str().unwrap().starts_with("controller-");
    let findings = report["findings"].as_array().unwrap().iter().filter(about_controllers);
    let named: Vec<_> =
        findings.flat_map(|f| f["details"]["controllers"].as_str().unwrap().split(',')).collect();
    let available = fs::read_to_string("/sys/fs/cgroup/cgroup.controllers").unwrap();
    for name in wanted {
        assert_ne!(
            named.contains(&name),
            available.split_whitespace().any(|has| has == name),
            "{name}"
        );
    }
    let text = nodekit(["cgroup", "check"]).exits(1).stdout;
    assert!(text.starts_with("error[cgroup-has-processes]"), "{text}");
    let list = available.split_whitespace().collect::<Vec<_>>().join(", ");
    assert!(text.contains(&format!("/sys/fs/cgroup has these controllers: {list}\n")), "{text}");
}

fn nest_becomes_the_command() {
    let script = "echo $PPID \"$@\"; grep ^0:: /proc/self/cgroup; exit 7";
    let run = nodekit(["cgroup", "nest", "--", "sh", "-c", script, "sh", "--json", "a b"]).exits(7);
    assert_eq!(run.stdout, format!("{} --json a b\n0::/init\n", std::process::id()));

    // Again, from inside the leaf.
    nodekit(["cgroup", "nest", "--", NODEKIT, "cgroup", "check", "--require", "hugetlb"]).exits(0);
    assert_eq!(sh("find /sys/fs/cgroup -mindepth 1 -type d"), "/sys/fs/cgroup/init\n");
    let run = nodekit(["cgroup", "nest", "--", "/no/such/program"]).exits(2);
    assert!(run.stderr.contains("cannot run /no/such/program: No such file"), "{run:?}");
}

fn nest_that_fails_runs_nothing() {
    let run = nodekit(["cgroup", "nest", "--timeout", "0.1", "--", "touch", "ran"]).exits(2);
    assert!(
        run.stderr.contains("1 in another PID namespace") && run.stderr.contains("Fix: "),
        "{run:?}"
    );
    assert!(!fs::exists("ran").unwrap());
}

fn stats_of_a_live_cgroup() {
    let stats = nodekit(["cgroup", "stats", "/sys/fs/cgroup", "--json"]).exits(0).json();
    assert!(stats.as_object().unwrap().values().all(serde_json::Value::is_object));
    assert!(stats["cpu"]["usage_usec"].as_u64().unwrap() > 0);
    assert_eq!(stats["hugetlb"].as_object().unwrap().values().next().unwrap()["max"], "max");
}

fn stats_of_a_copy() {
    fs::write("cpu.stat", "\u{feff}usage_usec 7\r\n\x1b[2J\r\nnew_key 1\r\n").unwrap();
    fs::write("pids.max", "max").unwrap();
    let expected = json!({
        "cpu": {"usage_usec": 7, "new_key": 1, "quota_usec": null, "period_usec": null, "weight": null},
        "pids": {"current": null, "peak": null, "max": "max", "events": null},
        "skipped": {"cpu.stat": ["\x1b[2j"]},
    });
    assert_eq!(nodekit(["cgroup", "stats", ".", "--json"]).exits(0).json(), expected);
    let shown = nodekit(["cgroup", "stats", "."]).exits(0).stdout;
    for part in ["  usage_usec  7\n", "pids\n  max  max\n", "skipped\n  cpu.stat  \\x1b[2j\n"] {
        assert!(shown.contains(part), "{shown}");
    }
}

fn bad_input_is_refused() {
    let refusal = |arguments: &[&str], expected: &str| {
        let run = nodekit(["cgroup"].iter().chain(arguments)).exits(2);
        assert!(run.stderr.contains(expected) && run.stdout.is_empty(), "{run:?}");
    };
    refusal(&["check", "--require", "blkio"], "calls it io");
    refusal(&["stats", "absent"], "No such file");
    refusal(&["stats", "."], "no file of cgroup v2");
    // Should any of these get as far as nesting, there is no cgroup for it to change.
    testkit::tmpfs("/sys/fs/cgroup");
    assert!(Hierarchy::discover().is_err());
    refusal(&["nest"], "CMD");
    refusal(&["nest", "--timeout=-1", "--", "true"], "negative");
    refusal(&["nest", "--json", "--", "true"], "no --json");
    refusal(&["--json", "nest", "--", "true"], "no --json");
    let run = nodekit(["--json", "cgroup", "nest", "--", "true"]).exits(2);
    assert!(run.stderr.contains("no --json"), "{run:?}");
    let lists_json = |verb| nodekit(["cgroup", verb, "--help"]).exits(0).stdout.contains("--json");
    assert_eq!(["nest", "check"].map(lists_json), [false, true]);
    refusal(&["nest", "--", "true"], "cannot find a cgroup2 mount");
}
