//! Saved facts and mount tables, with a line `=` between them, give the same report each time. It
//! has a fix for each finding, and no control character. A plugin's answer is no longer than its bytes.
#![no_main]

use mountns::MountTable;
use nodekit_doctor::Tables;
use nodekit_doctor::shared::{check_with_facts, driver_in_answers};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert!(driver_in_answers(bytes).is_none_or(|name| name.chars().count() < bytes.len()));

    let text = String::from_utf8_lossy(bytes);
    let mut parts = text.split("\n=\n");
    let facts = parts.next().unwrap_or_default();
    let mut tables = parts.filter_map(|part| MountTable::parse(part.as_bytes()).ok());
    let Some(host) = tables.next() else { return };
    let add = |node: Tables, (pid, table)| node.container(format!("task (pid {pid})"), table);
    let node = (2..).zip(tables).fold(Tables::new(host), add);
    let Some(report) = check_with_facts(node.clone(), facts) else { return };
    for finding in report.findings() {
        assert!(finding.fix().is_some(), "{finding:?}");
        assert!(
            !finding.to_string().contains(|c: char| c.is_control() && c != '\n'),
            "{finding:?}"
        );
    }
    assert_eq!(check_with_facts(node, facts), Some(report));
});
