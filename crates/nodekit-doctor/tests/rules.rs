//! The doctor's rules on tables alone. The command's tests build each fault on the real kernel.

use std::fs;

use mountns::MountTable;
use nodekit_doctor::Tables;
use nodekit_types::Severity;

const TARGET: &str =
    "pods/aa738bdf-87ba-efd0-cb76-ac653799285e/volumes/kubernetes.io~csi/web/mount";

/// A table from rows of `id parent device root mount-point tags`.
fn table(rows: &[&str]) -> MountTable {
    let line = |row: &&str| {
        let fields: Vec<_> = row.split(' ').collect();
        format!("{} rw {} - ext4 disk rw\n", fields[..5].join(" "), fields[5..].join(" "))
    };
    MountTable::parse(rows.iter().map(line).collect::<String>().as_bytes()).unwrap()
}

fn findings(tables: &Tables) -> Vec<(&'static str, Severity)> {
    tables.check().findings().iter().map(|finding| (finding.code(), finding.severity())).collect()
}

#[test]
fn a_moved_kubelet_root_is_no_leak_and_a_mirror_is() {
    let bound = |from: &str, to: &str| {
        findings(&Tables::new(table(&[
            "1 0 8:1 / / shared:1",
            &format!("2 1 8:1 {from} {to} shared:1"),
            &format!("3 2 8:2 / {to}/{TARGET} shared:2"),
            &format!("4 1 8:2 / {from}/{TARGET} shared:2"),
        ])))
    };
    assert_eq!(bound("/data/kubelet", "/var/lib/kubelet"), []);
    assert_eq!(bound("/var/lib/kubelet", "/mirror"), [("volume-leaked", Severity::Warning)]);
}

#[test]
fn a_backup_agent_is_told_from_a_plugin_by_its_socket() {
    let node = |rows: &[&str]| {
        findings(&Tables::new(table(&["1 0 8:1 / / shared:1"])).container("c", table(rows)))
    };
    let rows = [
        "10 9 0:9 / /",
        "11 10 8:1 /var/lib/kubelet/pods /pods master:1",
        "12 10 8:1 /var/lib/kubelet/plugins/nfs /csi",
    ];
    assert_eq!(node(&rows[..2]), [("mount-slave", Severity::Info)]);
    assert_eq!(node(&rows), [("mount-slave", Severity::Error)]);
}

#[test]
fn a_table_near_the_limit() {
    let rows: Vec<_> = (2..=100).map(|id| format!("{id} 1 0:{id} / /{id}")).collect();
    let rows: Vec<_> = rows.iter().map(String::as_str).chain(["1 0 8:1 / /"]).collect();
    let with = |limit| findings(&Tables::new(table(&rows)).mount_max(limit));
    assert_eq!(with(126), []);
    assert_eq!(with(125), [("mount-limit", Severity::Warning)]);
    assert_eq!(with(100), [("mount-limit", Severity::Error)]);
    assert!(Tables::new(table(&rows)).check().unchecked()[0].contains("fs.mount-max"));
}

#[test]
fn an_inherited_directory_is_told_from_one_bound_on_itself() {
    let host = ["1 0 8:1 / /", "2 1 8:1 /k/kubelet /k/kubelet shared:1"];
    let node = |rows: &[&str]| findings(&Tables::new(table(&host)).container("c", table(rows)));
    let rows = [
        "10 9 8:1 / /",
        "11 10 8:1 /k/kubelet /k/kubelet master:1",
        "12 11 8:1 /k/kubelet /k/kubelet",
    ];
    assert_eq!(node(&rows[..2]), []);
    assert_eq!(node(&rows), [("mount-private", Severity::Warning)]);
}

#[test]
fn a_swarm_plugin_is_recognised() {
    let bind = format!(
        "11 10 8:1 /var/lib/docker/plugins/{}/propagated-mount /data/published",
        "a".repeat(64)
    );
    let node = |tags| {
        let plugin = table(&["10 9 0:9 / /", &format!("{bind} {tags}")]);
        findings(&Tables::new(table(&["1 0 8:1 / / shared:1"])).container("c", plugin))
    };
    assert_eq!(node("shared:1"), []);
    assert_eq!(node("master:1"), [("mount-slave", Severity::Error)]);
}

#[test]
fn version_1_of_the_saved_format_is_read_and_written() {
    let files = [
        ("001-nfs-plugin-pid-7.mountinfo", "10 9 0:9 / / rw - overlay overlay rw\n"),
        ("host.mountinfo", "1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"),
        ("mount-max", "100000\n"),
    ];
    let scratch = tempfile::tempdir().unwrap();
    let (saved, again) = (scratch.path().join("saved"), scratch.path().join("again"));
    let [plugin, host] = [0, 1].map(|index| MountTable::parse(files[index].1.as_bytes()).unwrap());
    let tables = Tables::new(host).container("../nfs_plugin (pid 7)", plugin).mount_max(100_000);
    tables.save(&saved).unwrap();
    assert_eq!(fs::read_dir(&saved).unwrap().count(), files.len());
    for (name, text) in files {
        assert_eq!(fs::read_to_string(saved.join(name)).unwrap(), text);
    }

    fs::write(saved.join("unseen"), "one\ntwo").unwrap();
    let loaded = Tables::from_directory(&saved).unwrap();
    assert_eq!(loaded.to_string(), tables.to_string());
    assert_eq!(loaded.check().unchecked(), ["one", "two"]);
    loaded.save(&again).unwrap();
    assert_eq!(fs::read_to_string(again.join("unseen")).unwrap(), "one\ntwo");
}
