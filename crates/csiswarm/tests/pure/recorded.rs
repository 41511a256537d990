//! Diagnoses of a real swarm of two nodes, with Debian's Docker 28.5.2 and the example plugin. In
//! `engine-26.json` the leader has Debian's Docker 26.1.5.
//!
//! Each recording lists the `docker inspect` output for a service, alpha, beta, a volume and its
//! tasks. Certificates and lists of engine plugins are left out, and the data root is renamed.

use csiswarm::{Diagnosis, ErrorKind, Severity, Snapshot, Verdict};
use rstest::rstest;
use serde_json::{Value, json};

use crate::codes;

const STALE: &str = "volume-stale-in-scheduler";
const STUCK: &str = "task-stuck-preparing";

fn recording(name: &str) -> Value {
    let path = format!("{}/tests/data/recorded/{name}.json", env!("CARGO_MANIFEST_DIR"));
    crate::json(std::fs::read_to_string(path).unwrap())
}

fn diagnose(input: impl ToString) -> Diagnosis {
    Snapshot::parse(input.to_string().as_bytes()).unwrap().diagnose(None).unwrap()
}

fn fix<'a>(diagnosis: &'a Diagnosis, code: &str) -> &'a str {
    diagnosis.report().find(code).unwrap().fix().unwrap()
}

#[rstest]
#[case("created-paused", STALE, Severity::Error)]
#[case("preparing", STUCK, Severity::Error)]
#[case("engine-26", "engine-cannot-run-csi", Severity::Error)]
#[case("hidden", "volume-hidden-by-local", Severity::Warning)]
#[case("block", "block-volume-unusable", Severity::Warning)]
#[case("onewriter", "read-only-not-enforced", Severity::Warning)]
fn each_fault_is_named(#[case] name: &str, #[case] code: &str, #[case] severity: Severity) {
    let diagnosis = diagnose(recording(name));
    let found = diagnosis.report().find(code).map(|finding| finding.severity());
    assert_eq!(found, Some(severity), "{}", diagnosis.report());
    assert!(severity != Severity::Error || diagnosis.verdict() == Verdict::No);
}

#[test]
fn a_task_runs_although_its_last_mount_is_a_bind() {
    let swarm = recording("bind-last");
    assert_eq!(swarm[4]["Status"]["State"], "running");
    assert!(!codes(diagnose(swarm).report()).contains(&"cluster-mount-not-last"));
}

#[rstest]
#[case("/3/ClusterVolume/Spec/Availability", json!("pause"))]
#[case("/3/ClusterVolume/Spec/AccessMode/Sharing", json!("readonly"))]
#[case("/4/DesiredState", json!("shutdown"))]
#[case("/4/ServiceID", json!("another"))]
#[case("/4/Spec/ContainerSpec/Mounts/0/Source", json!("earlier"))]
#[case("/4/Status/Err", json!("no suitable node (insufficient resources on 2 nodes)"))]
fn the_scheduler_is_not_blamed_for_another_cause(#[case] pointer: &str, #[case] value: Value) {
    let mut swarm = recording("created-paused");
    *swarm.pointer_mut(pointer).unwrap() = value;
    assert!(!codes(diagnose(swarm).report()).contains(&STALE));
}

#[test]
fn a_refusal_is_explained_by_as_many_nodes_as_break_a_rule() {
    let mut swarm = recording("created-paused");
    swarm[3]["ClusterVolume"]["Spec"]["AccessMode"]["Sharing"] = json!("all");
    swarm[3]["ClusterVolume"]["PublishStatus"] =
        json!([{"NodeID": swarm[1]["ID"], "State": "published"}]);
    assert_eq!(diagnose(&swarm).verdict(), Verdict::Yes);
    // The task of a global service is refused on its own node.
    for (node, verdict) in [(1, Verdict::No), (2, Verdict::Yes)] {
        swarm[4]["NodeID"] = swarm[node]["ID"].clone();
        assert_eq!(diagnose(&swarm).verdict(), verdict);
    }
}

#[rstest]
#[case("Node.Hostname == ALPHA", Verdict::No)]
#[case("node.hostname!=beta", Verdict::No)]
#[case("node.hostname==beta", Verdict::Yes)]
#[case("node.labels.zone==a", Verdict::Yes)]
fn a_node_that_a_constraint_excludes_explains_no_refusal(
    #[case] constraint: &str,
    #[case] verdict: Verdict,
) {
    let mut swarm = recording("created-paused");
    swarm[0]["Spec"]["TaskTemplate"]["Placement"] = json!({"Constraints": [constraint]});
    swarm[3]["ClusterVolume"]["Spec"]["AccessMode"]["Sharing"] = json!("all");
    swarm[3]["ClusterVolume"]["PublishStatus"] =
        json!([{"NodeID": swarm[1]["ID"], "State": "published"}]);
    swarm[4]["Status"]["Err"] = json!("(cannot fulfill requested CSI volume mounts on 1 node)");
    assert_eq!(diagnose(&swarm).verdict(), verdict);
}

#[rstest]
#[case("rejected", "ready", true)]
#[case("assigned", "running", true)]
#[case("rejected", "shutdown", false)]
fn a_task_that_was_assigned_no_volume_is_a_refusal(
    #[case] state: &str,
    #[case] desired: &str,
    #[case] is_stale: bool,
) {
    let mut swarm = recording("created-paused");
    (swarm[4]["Status"], swarm[4]["DesiredState"]) = (json!({"State": state}), json!(desired));
    swarm[4]["NodeID"] = swarm[1]["ID"].clone();
    assert_eq!(codes(diagnose(swarm).report()).contains(&STALE), is_stale);
}

#[test]
fn the_node_of_a_stuck_task_is_never_advised() {
    let mut swarm = recording("preparing");
    let [alpha, beta] = [1, 2].map(|node| swarm[node]["ID"].as_str().unwrap().to_owned());
    let check = |swarm: &Value, verdict| {
        let diagnosis = diagnose(swarm);
        assert_eq!(diagnosis.nodes()[1].verdict(), verdict);
        assert!(!fix(&diagnosis, "volume-on-another-node").contains("run the task there"));
        diagnosis
    };
    let command = format!("docker service update --constraint-add node.id=={alpha} far");
    assert_eq!(fix(&check(&swarm, Verdict::No), STUCK), command);
    // Without the task, the topology still shows that beta is wrong.
    check(&json!(swarm.as_array().unwrap()[..4]), Verdict::No);

    // A zone names no node, so the task may only be pulling its image.
    swarm[3]["ClusterVolume"]["Info"]["AccessibleTopology"] = json!([{"Segments": {"zone": "a"}}]);
    let command = format!("docker service update --constraint-add 'node.id!={beta}' far");
    assert!(fix(&check(&swarm, Verdict::Unknown), STUCK).ends_with(&command));
    swarm[2]["Description"]["CSIInfo"] = Value::Null;
    assert!(fix(&check(&swarm, Verdict::No), STUCK).ends_with(&command));
}

#[test]
fn the_engines_list_shows_what_a_local_volume_hides() {
    let (swarm, mut list) = (recording("hidden"), recording("volume-list"));
    let with = |list: &Value| diagnose(format!("{swarm}\n{list}"));
    assert_eq!(with(&list).nodes()[0].codes(), ["volume-in-use"]);

    // The client can update such a volume only by its id.
    list["Volumes"][1]["ClusterVolume"]["Spec"]["Availability"] = json!("pause");
    let id = list["Volumes"][1]["ClusterVolume"]["ID"].as_str().unwrap();
    assert!(fix(&with(&list), "volume-not-active").contains(&format!("active {id}\n")));

    list["Volumes"].as_array_mut().unwrap().truncate(1);
    assert_eq!(codes(with(&list).report()), ["volume-not-found"]);
    assert!(with(&list).report().to_string().contains("an ordinary one"));

    list["Warnings"] = json!(["the swarm does not have a leader"]);
    let error = Snapshot::parse(list.to_string().as_bytes()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Malformed);
}
