//! Tables that `nodekit doctor --save` of version 0.1.0 wrote, at commit ba40fec.
//!
//! `report.json` is what that version's `--json --from` printed for them. Never make either again
//! with a later version.

use serde_json::{Value, json};

use crate::run::nodekit;

const TABLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/tables");

pub fn tests() -> Vec<testkit::Test> {
    testkit::tests![its_saved_tables_give_its_findings]
}

fn its_saved_tables_give_its_findings() {
    let released: Value = serde_json::from_str(include_str!("../released/report.json")).unwrap();
    let today = nodekit(["doctor", "--json", "--from", TABLES]).exits(1).json();
    let [released, today] = [&released, &today].map(|it| it["findings"].as_array().unwrap());
    assert_eq!((released.len(), today.len()), (2, 2), "{today:#?}");
    // Messages and fixes may be reworded, and details may be added.
    let facts = |it: &Value| json!([it["code"], it["severity"], it["paths"]]);
    for (old, new) in released.iter().zip(today) {
        assert_eq!(facts(new), facts(old));
        for (name, value) in old["details"].as_object().unwrap() {
            assert_eq!(&new["details"][name], value, "{name}");
        }
    }
}
