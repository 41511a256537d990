//! The doctor, on a live node and on saved ones.

use std::fs;
use std::hint::black_box;

use nodekit_benches::busy_node::BusyNode;
use nodekit_benches::results::Measure;
use nodekit_benches::{saved_node, work};
use nodekit_doctor::Tables;
use serde_json::Value;
use testkit::Namespace;

use crate::clock::{rounds, time};

/// The rules have nothing to do unless the doctor has found the node's kubelet, plugin and files.
fn require_facts(tables: &Tables) {
    let summary = tables.to_string();
    assert!(summary.starts_with("10000 mounts") && summary.contains("200 other"), "{summary}");
    tables.save("saved").unwrap();
    let facts: Value = serde_json::from_slice(&fs::read("saved/facts.json").unwrap()).unwrap();
    let (survey, list) = (&facts["survey"], |it: &Value| it.as_array().unwrap().clone());
    assert_eq!(list(&survey["daemons"]).len(), 1);
    assert!(list(&survey["sockets"]).iter().any(|it| it["node_service"] == "stages"));
    assert!(survey["pods"].as_object().unwrap().len() > 1_400);
    assert!(list(&facts["probes"]["directories"]).len() > 800);
}

pub fn live() {
    let node = BusyNode::build();
    require_facts(&work::check_node());
    let pids = node.containers.iter().map(Namespace::pid).chain([1]);
    let tables: Vec<_> = pids.map(|pid| format!("/proc/{pid}/mountinfo")).collect();
    for _ in rounds() {
        time(Measure::Doctor, || drop(work::check_node()));
        time(Measure::DoctorReading, || {
            tables.iter().for_each(|table| drop(black_box(fs::read(table).unwrap())));
        });
    }
}

pub fn saved() {
    let [small, large] = [1, 10].map(saved_node::save);
    for _ in rounds() {
        time(Measure::SavedSmall, || work::check_saved_node(&small));
        time(Measure::SavedLarge, || work::check_saved_node(&large));
    }
}
