//! Each rule of the scheduler, from one recorded swarm changed a little for each case. In it the
//! service mounts `db` for writing, which has scope single and sharing none, and is published on
//! alpha.

use csiswarm::{Diagnosis, ErrorKind, Severity, Snapshot, Verdict};
use rstest::rstest;
use serde_json::{Value, json};

use crate::codes;

const MOUNTS: &str = "/0/Spec/TaskTemplate/ContainerSpec/Mounts";
const MISCOUNTED: &str = "unknown volume-may-be-miscounted";
const TWICE: &str = "unknown volume-mounted-twice";

fn set(swarm: &mut Value, pointer: &str, value: Value) {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    swarm.pointer_mut(parent).unwrap()[key] = value;
}

fn add(swarm: &mut Value, pointer: &str, value: Value) {
    swarm.pointer_mut(pointer).unwrap().as_array_mut().unwrap().push(value);
}

/// Returns a task of another service that uses `db` on alpha.
fn task(state: &str, read_only: bool) -> Value {
    let mut task = recording()[4].take();
    task["ID"] = json!(format!("{state}-{read_only}"));
    task["ServiceID"] = json!("s2");
    task["Status"]["State"] = json!(state);
    task["Spec"]["ContainerSpec"]["Mounts"][0]["ReadOnly"] = json!(read_only);
    task
}

fn change(swarm: &mut Value, change: &str) {
    let (what, value) = change.split_once('=').unwrap_or((change, ""));
    let zone = |zone| json!({"Segments": {"zone": zone}});
    match what {
        "free" => set(swarm, "/3/ClusterVolume/PublishStatus", Value::Null),
        "publish" => set(swarm, "/3/ClusterVolume/PublishStatus/0/State", json!(value)),
        "pending" => set(swarm, "/3/ClusterVolume/Info", Value::Null),
        "ordinary" => set(swarm, "/3/ClusterVolume", Value::Null),
        "availability" => set(swarm, "/3/ClusterVolume/Spec/Availability", json!(value)),
        "scope" => set(swarm, "/3/ClusterVolume/Spec/AccessMode/Scope", json!(value)),
        "sharing" => set(swarm, "/3/ClusterVolume/Spec/AccessMode/Sharing", json!(value)),
        "zone" => set(swarm, "/3/ClusterVolume/Info/AccessibleTopology", json!([zone(value)])),
        "beta-zone" => set(swarm, "/2/Description/CSIInfo/0/AccessibleTopology", zone(value)),
        "beta-bare" => set(swarm, "/2/Description/CSIInfo", Value::Null),
        "beta-state" => set(swarm, "/2/Status/State", json!(value)),
        "alpha-availability" => set(swarm, "/1/Spec/Availability", json!(value)),
        "engine" => set(swarm, "/1/Description/Engine/EngineVersion", json!(value)),
        "source" => set(swarm, &format!("{MOUNTS}/0/Source"), json!(value)),
        "type" => set(swarm, &format!("{MOUNTS}/0/Type"), json!(value)),
        "reads" => set(swarm, &format!("{MOUNTS}/0/ReadOnly"), json!(true)),
        "also" => add(swarm, MOUNTS, json!({"Type": "cluster", "Source": value, "Target": "/2"})),
        "bind" => add(swarm, MOUNTS, json!({"Type": "bind", "Source": "/a", "Target": "/a"})),
        "writer" => add(swarm, "", task(value, false)),
        "reader" => add(swarm, "", task(value, true)),
        "global" => set(swarm, "/4/Slot", Value::Null),
        "then-reads" => {
            let source = if value.is_empty() { "db" } else { value };
            let mount =
                json!({"Type": "cluster", "Source": source, "Target": "/2", "ReadOnly": true});
            add(swarm, "/4/Spec/ContainerSpec/Mounts", mount);
            let id = swarm[3]["ClusterVolume"]["ID"].clone();
            add(swarm, "/4/Volumes", json!({"ID": id, "Source": source, "Target": "/2"}));
        }
        "own" => set(swarm, "/4/ServiceID", swarm[0]["ID"].clone()),
        "then-spare" => add(swarm, "/4/Volumes", json!({"ID": "v2", "Source": "spare"})),
        "beta-engine" => set(swarm, "/2/Description/Engine/EngineVersion", json!(value)),
        "by-id" => {
            set(swarm, &format!("{MOUNTS}/0/Source"), swarm[3]["ClusterVolume"]["ID"].clone())
        }
        "spare-zone" => {
            set(swarm, "/4/ClusterVolume/Info/AccessibleTopology", json!([zone(value)]))
        }
        "spare" => {
            let mut spare = swarm[3].clone();
            spare["Name"] = json!("spare");
            spare["ClusterVolume"]["ID"] = json!("v2");
            spare["ClusterVolume"]["PublishStatus"] = Value::Null;
            add(swarm, "", spare);
        }
        other => panic!("no change called {other}"),
    }
}

/// The service, alpha, beta, the volume and the task.
fn recording() -> Value {
    crate::json(include_str!("../data/inspect.json"))
}

/// The recording without its task and without the volume's topology, which cases add.
fn swarm() -> Value {
    let mut swarm = recording();
    swarm.as_array_mut().unwrap().truncate(4);
    // Swarm looks up a node's topology by the plugin's exact name.
    swarm[3]["Driver"] = swarm[2]["Description"]["CSIInfo"][0]["PluginName"].clone();
    set(&mut swarm, "/3/ClusterVolume/Info/AccessibleTopology", Value::Null);
    swarm
}

fn diagnose(changes: &str) -> Diagnosis {
    let mut swarm = swarm();
    changes.split_whitespace().for_each(|it| change(&mut swarm, it));
    Snapshot::parse(swarm.to_string().as_bytes()).unwrap().diagnose(None).unwrap()
}

#[rstest]
#[case("", "no volume-in-use", "no volume-on-another-node")]
#[case("free", "yes", "yes")]
#[case("publish=pending-node-unpublish", "yes", "yes")]
#[case("free writer=shutdown", "yes", "yes")]
#[case("free writer=assigned", "no volume-in-use", "no volume-on-another-node")]
#[case("source=other", "no volume-not-found", "no volume-not-found")]
#[case("pending", "no volume-pending-creation", "no volume-pending-creation")]
#[case("availability=pause", "no volume-not-active", "no volume-not-active")]
#[case("sharing=all", "yes", "no volume-on-another-node")]
#[case("sharing=all scope=multi", "yes", "yes")]
#[case("sharing=readonly", "no volume-is-read-only", "no volume-on-another-node")]
#[case("sharing=readonly scope=multi reads", "yes", "yes")]
#[case("sharing=onewriter", "unknown volume-may-have-writer", "no volume-on-another-node")]
#[case(
    "sharing=onewriter scope=multi writer=running",
    "no volume-has-writer",
    "no volume-has-writer"
)]
#[case("sharing=onewriter scope=multi writer=running reads", "yes", "yes")]
#[case("sharing=onewriter scope=multi reader=running", "yes", "yes")]
#[case("free zone=a beta-zone=b", "yes", "no volume-outside-topology")]
#[case("free zone=a beta-zone=a", "yes", "yes")]
#[case("free beta-state=Ready availability=Active", "yes", "yes")]
#[case("free beta-bare", "yes", "yes node-lacks-plugin")]
#[case("free beta-state=down", "yes", "no node-unavailable")]
#[case("source=group:dbs", "no volume-in-use", "no volume-on-another-node")]
#[case("beta-state=down alpha-availability=drain", "no node-unavailable", "no node-unavailable")]
#[case("source=group:dbs spare", "yes", "yes")]
#[case("free also=db", "no volume-in-use", "no volume-in-use")]
#[case("free also=group:dbs spare", "yes", "yes")]
#[case("free source=group:dbs also=group:dbs spare", "yes", "yes")]
#[case(
    "free source=group:dbs also=db spare",
    "unknown volume-may-be-taken",
    "unknown volume-may-be-taken"
)]
#[case(
    "free source=group:dbs also=spare spare",
    "unknown volume-may-be-taken",
    "unknown volume-may-be-taken"
)]
#[case("free source=group:dbs also=db sharing=all spare", "yes", "yes")]
#[case(
    "writer=running global",
    "unknown volume-used-by-global-task",
    "unknown volume-used-by-global-task"
)]
#[case("writer=running global reader=running", "no volume-in-use", "no volume-on-another-node")]
#[case("sharing=onewriter scope=multi writer=running then-reads", MISCOUNTED, MISCOUNTED)]
#[case("sharing=onewriter scope=multi writer=running then-reads reads", "yes", "yes")]
#[case("sharing=all writer=running then-reads", MISCOUNTED, MISCOUNTED)]
#[case("sharing=all scope=multi writer=running then-reads", "yes", "yes")]
#[case(
    "sharing=all writer=running then-reads reader=running",
    MISCOUNTED,
    "no volume-on-another-node"
)]
#[case("sharing=all writer=running then-reads spare source=spare", "yes", "yes")]
#[case(
    "sharing=all writer=running then-reads=group:dbs spare source=spare",
    MISCOUNTED,
    MISCOUNTED
)]
#[case("free sharing=all writer=shutdown then-reads=group:dbs", MISCOUNTED, MISCOUNTED)]
#[case("free sharing=all writer=shutdown then-reads", "yes", "yes")]
#[case("sharing=all writer=shutdown then-reads", "yes", "unknown volume-published-for-no-task")]
#[case("free sharing=all spare also=db also=spare", TWICE, TWICE)]
#[case("sharing=all scope=multi spare also=db also=spare", "yes", TWICE)]
#[case("free sharing=all spare also=spare also=db", "yes", "yes")]
#[case("free spare sharing=all source=group:dbs also=group:dbs also=group:dbs", TWICE, TWICE)]
#[case("free sharing=all spare also=group:dbs also=spare", TWICE, TWICE)]
#[case(
    "sharing=all scope=multi writer=preparing own then-reads then-spare spare",
    "no task-stuck-preparing",
    "yes"
)]
#[case("ordinary", "unknown volume-hidden-by-local", "unknown volume-hidden-by-local")]
#[case("free zone=alpha", "yes", "no volume-out-of-reach")]
#[case("free zone=alpha beta-zone=alpha", "yes", "yes")]
#[case("free zone=alpha alpha-availability=drain", "no node-unavailable", "no volume-out-of-reach")]
#[case("free zone=beta sharing=all writer=running", "yes", "no volume-on-another-node")]
#[case(
    "free source=group:dbs spare zone=alpha spare-zone=beta",
    "unknown volume-out-of-reach",
    "unknown volume-out-of-reach"
)]
#[case("free engine=26.0.2", "yes", "yes")]
#[case("free engine=26.1.0", "no engine-cannot-run-csi", "no engine-cannot-run-csi")]
#[case("free beta-engine=28.1.1", "yes", "no engine-cannot-run-csi")]
#[case("free engine=28.2.0", "yes", "yes")]
#[case("free bind", "yes", "yes")]
#[case("free bind engine=23.0.15", "yes", "yes")]
#[case("free bind engine=24.0.9", "no cluster-mount-not-last", "no cluster-mount-not-last")]
#[case("free bind engine=25.0.6", "no cluster-mount-not-last", "no cluster-mount-not-last")]
#[case("free bind engine=25.0.7", "yes", "yes")]
#[case("free bind engine=26.0.2", "no cluster-mount-not-last", "no cluster-mount-not-last")]
#[case(
    "free bind engine=26.0.2+dfsg1",
    "unknown cluster-mount-not-last",
    "unknown cluster-mount-not-last"
)]
#[case("free bind engine=29.0.4", "no cluster-mount-not-last", "no cluster-mount-not-last")]
#[case("free bind engine=29.1.0", "yes", "yes")]
#[case("free bind engine=dev", "unknown cluster-mount-not-last", "unknown cluster-mount-not-last")]
fn each_node_gets_its_rule(#[case] changes: &str, #[case] alpha: &str, #[case] beta: &str) {
    let diagnosis = diagnose(changes);
    let nodes =
        diagnosis.nodes().iter().map(|it| format!("{} {}", it.verdict(), it.codes().join(" ")));
    assert_eq!(Vec::from_iter(nodes.map(|line| line.trim().to_owned())), [alpha, beta]);
    let has_error = diagnosis.report().findings().iter().any(|it| it.severity() == Severity::Error);
    let is_no = alpha.starts_with("no") && beta.starts_with("no");
    let is_stuck = alpha == "no task-stuck-preparing";
    assert_eq!((diagnosis.verdict() == Verdict::No, has_error), (is_no, is_no || is_stuck));
}

#[test]
fn a_volume_that_the_engine_lists_as_published_for_no_task_may_be_free() {
    let mut swarm = swarm();
    let volume = swarm.as_array_mut().unwrap().pop();
    let text = format!("{swarm} {}", json!({"Volumes": [volume], "Warnings": null}));
    let diagnosis = Snapshot::parse(text.as_bytes()).unwrap().diagnose(None).unwrap();
    assert_eq!(diagnosis.verdict(), Verdict::Unknown);
    assert_eq!(codes(diagnosis.report()), ["volume-published-for-no-task"]);
}

#[rstest]
#[case(
    "source=web_db",
    "on every node, no cluster volume has the name web_db; db lacks the stack's"
)]
#[case("source=DB", "letter case")]
#[case("by-id", "its id")]
#[case("sharing=all writer=running then-reads", "a task of s2 asked for it")]
#[case("source=group:none", "in the group none")]
#[case("free zone=a", "which nodes are in the topology of db")]
#[case("free", "whether a task waits or is stuck")]
#[case("free beta-engine=dev", "an engine of unknown version")]
#[case(
    "",
    "on beta, the mount at /data is denied the volume db: its scope is single, and it is in use on alpha"
)]
fn the_message_names_the_near_miss(#[case] changes: &str, #[case] part: &str) {
    let diagnosis = diagnose(changes);
    let report = format!("{} {:?}", diagnosis.report(), diagnosis.report().unchecked());
    assert!(report.contains(part), "{report}");
}

#[test]
fn a_mount_of_the_wrong_type_is_named() {
    assert_eq!(codes(diagnose("type=volume").report()), ["mount-type-not-cluster"]);
}

#[test]
fn the_outputs_of_several_commands_may_follow_one_another() {
    let mut swarm = swarm();
    let text = format!("[{}]\r\n[]\n{} [{}, {}]", swarm[3], swarm[0], swarm[2], swarm[1]);
    let mut snapshot = Snapshot::parse(text.as_bytes()).unwrap();
    assert_eq!(snapshot.diagnose(None).unwrap(), diagnose(""));
    swarm[0] = json!({"ID": "s2", "Spec": {"Name": "other", "TaskTemplate": {}}});
    snapshot.merge(Snapshot::parse(swarm.to_string().as_bytes()).unwrap());
    assert_eq!(snapshot.diagnose(recording()[0]["ID"].as_str()).unwrap(), diagnose(""));
    assert_eq!(snapshot.diagnose(None).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(snapshot.diagnose(Some("x")).unwrap_err().kind(), ErrorKind::NotFound);
}

#[rstest]
#[case(256, 0, None)]
#[case(257, 0, Some("256 cluster mounts"))]
#[case(256, 200, Some("ten million"))]
fn work_past_a_limit_is_refused(
    #[case] mounts: u32,
    #[case] nodes: u32,
    #[case] part: Option<&str>,
) {
    let mut swarm = swarm();
    set(&mut swarm, "/3/ClusterVolume/Info/AccessibleTopology", json!(vec![json!({}); 200]));
    (1..mounts).for_each(|_| change(&mut swarm, "also=db"));
    (0..nodes).for_each(|id| add(&mut swarm, "", json!({"ID": id.to_string(), "Description": {}})));
    let error = Snapshot::parse(swarm.to_string().as_bytes()).unwrap().diagnose(None).err();
    assert_eq!(error.as_ref().map(|error| error.kind()), part.map(|_| ErrorKind::TooLarge));
    assert!(error.zip(part).is_none_or(|(error, part)| error.to_string().contains(part)));
}
