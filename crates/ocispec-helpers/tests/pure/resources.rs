//! `linux.resources`, against the vectors.

use ocispec_helpers::cgroupv2::{Device, DeviceAccess, DeviceKind, Kernel};
use ocispec_helpers::oci_spec::runtime::Spec;
use ocispec_helpers::{Converted, ErrorKind, Resources, Result, SharesFormula};
use rstest::rstest;
use serde_json::{Value, json};

use crate::common::parse;

fn convert(resources: Resources, value: Value) -> Result<Converted> {
    resources.convert(&parse(&json!({"linux": {"resources": value}})), &Kernel::new())
}

#[test]
fn every_vector_holds_in_both_forms() {
    let lines = include_str!("../vectors/oci-resources.jsonl").lines();
    assert_eq!(lines.clone().count(), 40);
    for vector in lines.map(|line| line.parse::<Value>().unwrap()) {
        let host =
            Kernel::new().swap(vector["host"]["swap"] != false).bfq(vector["host"]["bfq"] == true);
        let config = json!({"linux": {"resources": vector["resources"]}});
        let spec: Spec = serde_json::from_value(config.clone()).unwrap();
        for result in [
            Resources::new().convert(&parse(&config), &host),
            Resources::new().convert(&spec, &host),
        ] {
            match result {
                Ok(converted) => {
                    assert_eq!(json!(converted.plan().files()), vector["files"], "{vector}")
                }
                Err(error) => assert!(vector["error"].is_string(), "{vector}: {error}"),
            }
        }
    }
}

#[test]
fn both_formulas_rise_through_the_whole_range() {
    assert_eq!(
        [2, 102, 1024, 2048].map(|shares| SharesFormula::Linear.weight(shares)),
        [1, 4, 39, 79]
    );
    for formula in [SharesFormula::Linear, SharesFormula::Quadratic] {
        let weights: Vec<u16> =
            (0..=262_145).chain([u64::MAX]).map(|shares| formula.weight(shares)).collect();
        assert!(weights.is_sorted());
        assert_eq!((weights[0], weights[weights.len() - 1]), (1, 10_000));
    }
}

#[test]
fn what_v2_lacks_is_an_error_or_a_list() {
    let value = json!({
        "memory": {"limit": 4096, "kernel": 1, "kernelTCP": -1, "disableOOMKiller": true},
        "network": {"classID": 1},
        "blockIO": {"leafWeight": 10},
    });
    let fields =
        ["memory.kernel", "memory.disableOOMKiller", "blockIO.leafWeight", "network.classID"];
    let error = convert(Resources::new(), value.clone()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(fields.iter().all(|field| error.to_string().contains(field)), "{error}");
    let converted = convert(Resources::new().omit_unsupported(true), value).unwrap();
    let omitted: Vec<_> =
        converted.report().findings().iter().flat_map(|it| it.detail("field")).collect();
    assert_eq!(omitted, fields);
    assert_eq!(json!(converted.plan().files()), json!({"memory.max": "4096"}));
}

#[rstest]
#[case(json!({"pids": {}}))]
#[case(json!({"pids": {"limit": null}, "memory": {"swappiness": -1}, "cpu": {"cpus": ""}, "devices": []}))]
fn what_is_unset_writes_nothing(#[case] value: Value) {
    let converted = convert(Resources::new().standard_devices(false), value).unwrap();
    assert_eq!(converted.plan().to_string(), "");
}

#[rstest]
fn with_no_rules_only_runcs_devices_are_allowed(
    #[values(json!(null), json!({"devices": []}), json!({"devices": [{"allow": false}]}))]
    value: Value,
) {
    let converted = convert(Resources::new(), value.clone()).unwrap();
    let rules = converted.plan().devices().unwrap();
    let allows =
        |kind, (major, minor), access| rules.allows(kind, Device::new(major, minor), access);
    for device in [(1, 3), (5, 2), (136, 7), (10, 200)] {
        assert!(allows(DeviceKind::Char, device, DeviceAccess::all()), "{device:?}");
    }
    for (kind, device) in [(DeviceKind::Block, (8, 0)), (DeviceKind::Char, (1, 1))] {
        assert!(allows(kind, device, DeviceAccess::MKNOD));
        assert!(
            !allows(kind, device, DeviceAccess::READ) && !allows(kind, device, DeviceAccess::WRITE)
        );
    }
    let rootless = convert(Resources::new().rootless(true), value.clone()).unwrap();
    assert_eq!(rootless.plan().devices(), None);
    assert_eq!(rootless.report().is_clean(), value["devices"][0].is_null());
}

#[rstest]
#[case(json!({"memory": {"limit": "1G"}}), "linux.resources.memory.limit must be a number")]
#[case(json!({"memory": {"limit": -2}}), "linux.resources.memory.limit")]
#[case(json!({"cpu": {"cpus": "3-1"}}), "linux.resources.cpu.cpus")]
#[case(json!({"devices": [{"allow": true, "type": "x"}]}), "linux.resources.devices[0]")]
#[case(json!({"devices": [{"allow": true, "major": -2}]}), "linux.resources.devices[0]")]
#[case(json!({"unified": {"cgroup.kill": "1"}}), "cgroup.kill")]
fn a_bad_value_is_named(#[case] value: Value, #[case] expected: &str) {
    let error = convert(Resources::new().omit_unsupported(true), value).unwrap_err();
    assert!(error.to_string().contains(expected), "{error}");
}

#[rstest]
fn device_rules_keep_their_order(#[values(true, false)] standard: bool) {
    let rules = json!({"devices": [
        {"allow": false},
        {"allow": true, "type": "b", "major": 8, "minor": -1, "access": "rw"},
        {"allow": false, "type": "b", "major": 8, "minor": 1, "access": "w"},
    ]});
    let converted = convert(Resources::new().standard_devices(standard), rules).unwrap();
    let writes = |kind, major, minor| {
        converted.plan().devices().unwrap().allows(
            kind,
            Device::new(major, minor),
            DeviceAccess::WRITE,
        )
    };
    assert!(writes(DeviceKind::Block, 8, 0) && !writes(DeviceKind::Block, 8, 1));
    assert!(!writes(DeviceKind::Char, 8, 0));
    assert_eq!(writes(DeviceKind::Char, 1, 3), standard);
}
