//! `nodekit csi`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use testkit::Need;

use crate::run::{NODEKIT, Run, nodekit};

pub fn tests() -> Vec<testkit::Test> {
    testkit::tests![
        a_path_gives_every_part,
        an_ordinary_path_is_a_no_and_a_relative_one_is_bad_input,
        a_handle_picks_among_readings,
        vol_data_names_the_handle_of_a_target,
        the_volume_that_is_never_made_gets_its_three_findings,
        the_script_keeps_each_value_and_each_failure,
        a_working_compose_file_is_well,
        a_broken_compose_file_is_named_and_not_quoted,
        flags_give_a_body_or_a_finding,
        schedule_names_the_rule_on_each_node,
        schedule_reads_what_is_pasted_from_a_bug_report,
        schedule_asks_the_engine_that_the_client_selects: [Need::Program("docker")],
        schedule_reports_an_engine_that_fails: [Need::Program("docker")],
        schedule_says_when_there_is_no_client,
    ]
}

const NEVER_MADE: &str = "
services:
  app:
    volumes: [{type: cluster, source: proxy, target: /configs}]
volumes:
  proxy:
    driver: nfs
    driver_opts: {group: system, required-bytes: 10G, scope: multi, sharing: all}
";

fn a_path_gives_every_part() {
    let (alloc, usage) =
        ("aa738bdf-87ba-efd0-cb76-ac653799285e", "ro-file-system-single-node-writer");
    let target = format!("/opt/nomad/client/csi/node/nfs/per-alloc/{alloc}/nginx/{usage}");
    let expected = json!({
        "orchestrator": "nomad", "role": "target", "side": "host", "path": target,
        "root": "/opt/nomad/client", "remainder": "a\x1b/b", "plugin": "nfs", "plugin_type": "node",
        "volume": "nginx", "allocation": alloc, "usage": usage, "access_type": "mount",
        "attachment_mode": "file-system", "access_mode": "single-node-writer", "read_only": true,
        "other_readings": [],
    });
    let path = format!("{target}/a\x1b/b");
    assert_eq!(nodekit(["csi", "path", &path, "--json"]).exits(0).json(), expected);
    let text = nodekit(["csi", "path", &path]).exits(0).stdout;
    assert!(text.starts_with("nomad target\n") && text.ends_with("a\\x1b/b\n"), "{text}");
}

fn an_ordinary_path_is_a_no_and_a_relative_one_is_bad_input() {
    let run = nodekit(["csi", "path", "/home/me", "--json"]).exits(1);
    assert_eq!(run.json(), json!({"orchestrator": null}));
    assert!(nodekit(["csi", "path", "pods/a"]).exits(2).stderr.contains("not absolute"));
}

fn a_handle_picks_among_readings() {
    let path = csipath::kubelet::Layout::new("/k", "pv").unwrap().staging("v", "vol-1").unwrap();
    let run = nodekit(["csi", "path", &path.to_string(), "--handle", "vol-1", "--json"]).exits(0);
    assert_eq!(
        (&run.json()["plugin"], &run.json()["matches_handle"]),
        (&json!("pv"), &json!("yes"))
    );
    assert_eq!(run.json()["other_readings"].as_array().unwrap().len(), 1);
    let path = path.to_string().replace("/pv/", "/nfs/");
    nodekit(["csi", "path", &path, "--handle", "vol-2"]).exits(1);
}

fn vol_data_names_the_handle_of_a_target() {
    let volume = testkit::scratch().join("pods/p/volumes/kubernetes.io~csi/v");
    let target = volume.join("mount");
    let run = || nodekit(["csi", "path", target.to_str().unwrap(), "--vol-data", "--handle", "h"]);
    assert!(run().exits(2).stderr.contains("vol_data.json"));
    fs::create_dir_all(&volume).unwrap();
    fs::write(volume.join("vol_data.json"), r#"{"driverName":"nfs","volumeHandle":"h"}"#).unwrap();
    assert!(run().exits(0).stdout.ends_with("handle matches yes\n"));
}

fn the_volume_that_is_never_made_gets_its_three_findings() {
    fs::write("compose.yml", NEVER_MADE).unwrap();
    let run =
        |more: &[&str]| nodekit([&["csi", "volumes", "compose.yml", "--stack=web"], more].concat());
    let answer = run(&["--json"]).exits(1);
    let codes = [
        "cluster-options-in-driver-opts",
        "cluster-volume-never-created",
        "stack-prefix-on-volume",
    ];
    assert_eq!(answer.codes(), codes);

    let script = run(&["--commands"]).exits(1).stdout;
    let command = script.lines().find(|line| !line.starts_with('#')).unwrap();
    assert!(run(&[]).exits(1).stdout.contains(command));
    let flags = nodekit(["csi", "flags", "--json"].into_iter().chain(command.split(' '))).exits(0);
    assert_eq!(flags.json()["volumes"], answer.json()["volumes"]);
    assert_eq!(answer.json()["volumes"][0]["Name"], "web_proxy");
}

fn the_script_keeps_each_value_and_each_failure() {
    let compose = r#"volumes:
  a: {driver: p, x-cluster-spec: {group: g}}
  b: {driver: p, x-cluster-spec: {group: g}, driver_opts: {pem: "one\ntwo"}}"#;
    fs::write("compose.yml", compose).unwrap();
    let script = nodekit(["csi", "volumes", "compose.yml", "--commands"]).stdout;
    let docker = r#"docker() { printf '%s|' "$@"; for last; do :; done; [ "$last" != "$BAD" ]; }"#;
    let run = |shell, bad| {
        let mut command = std::process::Command::new(shell);
        let output = command.args(["-c", &format!("{docker}\n{script}")]).env("BAD", bad).output();
        let output = output.unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    };
    let (status, calls) = run("bash", "none");
    assert!(status == 0 && calls.ends_with("|pem=one\ntwo|b|"), "{status} {calls}");
    assert_eq!(run("bash", "a"), (1, calls.clone()));
    assert!([(0, calls), (2, String::new())].contains(&run("sh", "none")));
}

fn a_working_compose_file_is_well() {
    let (services, _) = NEVER_MADE.split_once("    driver:").unwrap();
    fs::write("compose.yml", format!("{services}    name: ${{PATH}}")).unwrap();
    let answer = nodekit(["csi", "volumes", "compose.yml", "--json"]).exits(0).json();
    assert_eq!((&answer["volumes"], &answer["findings"]), (&json!([]), &json!([])));
    assert_eq!(answer["mounts"][0]["Source"], std::env::var("PATH").unwrap());
}

fn a_broken_compose_file_is_named_and_not_quoted() {
    fs::write("compose.yml", "services:\n  password: 'hunter2\n").unwrap();
    let said = nodekit(["csi", "volumes", "compose.yml"]).exits(2).stderr;
    assert!(said.contains("compose.yml: line 2") && !said.contains("hunter2"), "{said}");
    assert!(nodekit(["csi", "volumes", "/dev/zero"]).exits(2).stderr.contains("limit"));
}

fn flags_give_a_body_or_a_finding() {
    let run = |line: &str| nodekit(["csi", "flags", "--json"].into_iter().chain(line.split(' ')));
    assert_eq!(run("-d nfs --group g v").exits(0).codes(), ["block-volume-by-default"]);
    assert_eq!(run("-- -d nfs --scope many v").exits(1).codes(), ["unknown-scope"]);
    assert!(run("-d nfs --size 1 v").exits(2).stderr.contains("no flag --size"));
}

fn schedule_names_the_rule_on_each_node() {
    let mounts = [json!({"Type": "cluster", "Source": "db", "Target": "/d"})];
    let service =
        json!([{"Spec": {"Name": "app", "TaskTemplate": {"ContainerSpec": {"Mounts": mounts}}}}]);
    let about = json!({"Hostname": "alpha", "CSIInfo": [{"PluginName": "nfs:latest"}]});
    let volume =
        json!({"Name": "db", "Driver": "nfs", "ClusterVolume": {"Info": {"VolumeID": "1"}}});
    fs::write("swarm.json", format!("{service}\n{}", json!([{"ID": "n1", "Description": about}])))
        .unwrap();
    fs::write("volume.json", volume.to_string()).unwrap();
    let run = nodekit(["csi", "schedule", "swarm.json", "--json"]).exits(1);
    let node =
        json!({"id": "n1", "hostname": "alpha", "verdict": "no", "codes": ["volume-not-found"]});
    assert_eq!(run.json()["nodes"], json!([node]));
    assert!(
        nodekit(["csi", "schedule", "swarm.json", "volume.json"]).exits(0).stdout.contains("alpha")
    );
    assert!(
        nodekit(["csi", "schedule", "volume.json"]).exits(2).stderr.contains("service inspect")
    );
}

fn schedule_reads_what_is_pasted_from_a_bug_report() {
    let mounts = [json!({"Type": "cluster", "Source": "db", "Target": "/d"})];
    let service =
        json!([{"Spec": {"Name": "app", "TaskTemplate": {"ContainerSpec": {"Mounts": mounts}}}}]);
    let nodes = json!([{"ID": "n1", "Description": {"Hostname": "alpha"}}]);
    let schedule = |text: String| {
        fs::write("pasted.txt", text).unwrap();
        nodekit(["csi", "schedule", "pasted.txt", "--json"])
    };
    let clean = schedule(format!("{service}\n{nodes}")).exits(1).json();
    for pasted in [
        format!("```json\r\n{service:#}\r\n```\r\n\r\n```json\r\n{nodes:#}\r\n```\r\n"),
        format!("root@alpha:~# docker inspect app n1\n{service}\n{nodes}\nroot@alpha:~# "),
    ] {
        assert_eq!(schedule(pasted).exits(1).json(), clean);
    }
    let said = schedule(format!("```\n{service}\n[oops]\n```\n")).exits(2).stderr;
    assert!(said.contains("line 3"), "{said}");
}

/// Serves `engine.sock` in a new directory. `answer` maps a path to a status and a body. For `None`
/// the engine says nothing.
fn engine(answer: impl Fn(&str) -> Option<(u32, Value)> + Send + 'static) -> tempfile::TempDir {
    let directory = tempfile::tempdir_in("/tmp").unwrap();
    let listener = UnixListener::bind(directory.path().join("engine.sock")).unwrap();
    std::thread::spawn(move || {
        let mut unanswered = Vec::new();
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(path) = head.first().and_then(|line| line.split([' ', '?']).nth(1)) else {
                continue;
            };
            let text = match path {
                "/_ping" => Some("200 OK\r\nApi-Version: 1.47\r\n\r\n".to_owned()),
                _ => answer(path).map(|(status, body)| format!("{status} X\r\n\r\n{body}")),
            };
            match text {
                Some(text) => drop(write!(stream, "HTTP/1.0 {text}")),
                None => unanswered.push(stream),
            }
        }
    });
    directory
}

/// Runs a script in which the client has an empty config, and knows only the socket in `directory`.
fn with_client(directory: &Path, script: &str) -> Run {
    let output = Command::new("/bin/sh")
        .args(["-ec", script, NODEKIT])
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("DOCKER_CONFIG", directory)
        .env("DOCKER_HOST", format!("unix://{}/engine.sock", directory.display()))
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let status = output.status.code().unwrap();
    Run { status, stdout: text(output.stdout), stderr: text(output.stderr) }
}

const SCHEDULE: &str = r#""$0" csi schedule --service app --json"#;

/// Returns the engine of a swarm whose service mounts `db`.
fn swarm(volumes: Value) -> tempfile::TempDir {
    let mounts = [json!({"Type": "cluster", "Source": "db", "Target": "/d"})];
    // The answer is longer than what the runner keeps of a program's messages.
    let container = json!({"Mounts": mounts, "Env": ["PAD=".repeat(100_000)]});
    let service = json!({"Spec": {"Name": "app", "TaskTemplate": {"ContainerSpec": container}}});
    let node = json!({"ID": "n1", "Description": {"CSIInfo": [{"PluginName": "nfs"}]}});
    engine(move |path| match path {
        "/nodes" => Some((200, json!([node]))),
        "/services" => Some((200, json!([service]))),
        "/tasks" => Some((200, json!([]))),
        "/volumes" => Some((200, volumes.clone())),
        _ => Some((404, Value::Null)),
    })
}

fn schedule_asks_the_engine_that_the_client_selects() {
    let empty = swarm(json!({"Volumes": null, "Warnings": null}));
    assert_eq!(with_client(empty.path(), SCHEDULE).exits(1).codes(), ["volume-not-found"]);

    let local = json!({"Name": "db", "Driver": "local", "Mountpoint": "/v"});
    let cluster =
        json!({"Name": "db", "Driver": "nfs", "ClusterVolume": {"Info": {"VolumeID": "1"}}});
    let both = swarm(json!({"Volumes": [local, cluster], "Warnings": null}));
    let script = format!(
        "docker context create both --docker host=unix://{}/engine.sock >&2; unset DOCKER_HOST; \
         DOCKER_CONTEXT=both {SCHEDULE}",
        both.path().display()
    );
    assert_eq!(with_client(empty.path(), &script).exits(0).json()["verdict"], "yes");
}

fn schedule_reports_an_engine_that_fails() {
    let worker = engine(|_| Some((503, json!({"message": "not a swarm manager\x1b"}))));
    for (directory, flags, part) in [
        (worker, "", "nodes: the engine answered: not a swarm manager\\x1b"),
        (swarm(json!({"Volumes": [], "Warnings": ["no leader"]})), "", "not list every volume"),
        (engine(|_| None), "--timeout 0.5", "--timeout"),
        (tempfile::tempdir_in("/tmp").unwrap(), "", "engine.sock"),
    ] {
        let said = with_client(directory.path(), &format!("{SCHEDULE} {flags}")).exits(2).stderr;
        assert!(said.contains(part), "{said}");
    }
}

fn schedule_says_when_there_is_no_client() {
    let directory = tempfile::tempdir().unwrap();
    let run = with_client(directory.path(), &format!("PATH=$DOCKER_CONFIG {SCHEDULE}"));
    assert!(run.exits(2).stderr.contains("cannot run docker"));
    assert!(
        with_client(directory.path(), r#""$0" csi schedule"#).exits(2).stderr.contains("FILES")
    );
}
