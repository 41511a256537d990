//! `linux.resources` on a real cgroup, beside what runc makes of it.

use std::fs;
use std::path::Path;

use ocispec_helpers::cgroupv2::{Cgroup, Controller};
use ocispec_helpers::oci_spec::runtime::LinuxResources;
use ocispec_helpers::{ErrorKind, Resources};
use serde_json::{Value, json};
use testkit::runtime::{Bundle, Runtime};
use testkit::{Need, Test, sh};

use crate::common::*;

const HUGETLB: Need = Need::Controller("hugetlb");

pub fn tests() -> Vec<Test> {
    let beside_runc = testkit::tests![
        limits_and_devices_are_those_of_runc: [HUGETLB],
        default_devices_are_those_of_runc: [HUGETLB],
    ];
    let mut tests = testkit::tests![
        bare_resources_make_and_update_a_cgroup: [HUGETLB],
        a_refused_cgroup_is_not_left_behind: [HUGETLB],
        a_rootless_cgroup_has_no_device_rules: [HUGETLB],
        each_fault_in_creating_a_cgroup_is_undone: [HUGETLB],
    ];
    let with_runc = |test| Runtime::Runc.needs().into_iter().fold(test, Test::needs);
    tests.extend(beside_runc.into_iter().map(with_runc));
    tests
}

/// The container's root cgroup, with the test in a leaf and no controller enabled.
fn root() -> Cgroup {
    let root = Cgroup::open("/sys/fs/cgroup").unwrap();
    root.child("init").unwrap().add_process(std::process::id()).unwrap();
    root
}

fn huge_pages(mib: u64) -> LinuxResources {
    let value = json!({"hugepageLimits": [{"pageSize": "2MB", "limit": mib << 20}]});
    serde_json::from_value(value).unwrap()
}

fn sh_in(cgroup: &Cgroup, script: &str) -> String {
    sh(&format!("echo 0 >{}/cgroup.procs; export LC_ALL=C; {script}", cgroup.path().display()))
}

/// No driver has major 60, so an open that the cgroup allows fails in another way.
fn denies_devices(cgroup: &Cgroup) -> bool {
    sh_in(cgroup, "rm -f node; mknod node c 60 0; cat node 2>&1 || :").contains("not permitted")
}

fn bare_resources_make_and_update_a_cgroup() {
    let (root, resources) = (root(), Resources::new());
    let (cgroup, report) = resources.create_cgroup(&huge_pages(4), &root, "jobs/web").unwrap();
    assert_eq!(cgroup.path(), root.path().join("jobs/web"));
    assert!(report.is_clean() && denies_devices(&cgroup));
    assert_eq!(cgroup.read("hugetlb.2MB.max").unwrap(), "4194304");

    let all: LinuxResources =
        serde_json::from_value(json!({"devices": [{"allow": true}]})).unwrap();
    resources.update_cgroup(&all, &cgroup).unwrap();
    resources.update_cgroup(&huge_pages(8), &cgroup).unwrap();
    assert_eq!(cgroup.read("hugetlb.2MB.max").unwrap(), "8388608");
    assert!(!denies_devices(&cgroup), "an update with no device rules keeps the present ones");

    let (plain, _) = resources.create_cgroup(&LinuxResources::default(), &root, "other/a").unwrap();
    assert_eq!(plain.controllers().unwrap(), root.enabled().unwrap());
    resources.create_cgroup(&huge_pages(2), &root, "jobs/web").unwrap();
}

fn a_refused_cgroup_is_not_left_behind() {
    let root = root();
    let refused = |linux: Value, path| {
        let config = document(&json!({"linux": linux}));
        let error = Resources::new().create_cgroup(&config, &root, path).unwrap_err();
        assert!(
            root.child_names().unwrap() == ["init"] && error.not_undone().is_empty(),
            "{error}"
        );
        error.kind()
    };
    for path in ["", "/", "a/..", "../a"] {
        assert_eq!(refused(json!({}), path), ErrorKind::InvalidInput);
    }
    assert_eq!(refused(json!({"cgroupsPath": "a.slice:b:c"}), "a"), ErrorKind::InvalidInput);
    assert_eq!(refused(json!({"cgroupsPath": "/init"}), "a"), ErrorKind::Conflict);
    let unknown = json!({"resources": {"unified": {"cgroup.no-such-file": "1"}}});
    assert_ne!(refused(unknown, "a/b"), ErrorKind::Other);
    assert!(!denies_devices(&root.open_descendant("init").unwrap()));
}

fn a_rootless_cgroup_has_no_device_rules() {
    let root = root();
    testkit::deny_syscalls(&[libc::SYS_bpf], libc::EPERM);
    let create =
        |resources: Resources| resources.create_cgroup(&LinuxResources::default(), &root, "a/b");
    assert_eq!(create(Resources::new()).unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert_eq!(root.child_names().unwrap(), ["init"]);
    assert!(!denies_devices(&create(Resources::new().rootless(true)).unwrap().0));
}

fn each_fault_in_creating_a_cgroup_is_undone() {
    let root = root();
    root.enable(Controller::Hugetlb).unwrap();
    let create = || Resources::new().create_cgroup(&huge_pages(4), &root, "jobs/web");
    testkit::sweep_faults(|trial| {
        let cgroup = trial.run(create).or_else(|error| {
            assert_eq!(error.errno(), trial.errno(), "{error}");
            let is_left = root.path().join("jobs").exists();
            assert_eq!(error.not_undone().iter().any(|it| it.contains("was created")), is_left);
            assert!(!is_left || trial.fault_lasted(), "{error}");
            create()
        });
        let cgroup = cgroup.unwrap().0;
        assert!(cgroup.read("hugetlb.2MB.max").unwrap() == "4194304" && denies_devices(&cgroup));
        root.open_descendant("jobs").unwrap().remove_tree().unwrap();
    });
}

fn default_devices_are_those_of_runc() {
    let root = root();
    let bundle = Bundle::new("bundle");
    let mut config = config("sleep 600", "", []);
    let mknod = json!(["CAP_MKNOD"]);
    config["process"]["capabilities"] =
        json!({"bounding": mknod, "effective": mknod, "permitted": mknod});
    config["linux"]["cgroupsPath"] = "/theirs".into();
    bundle.configure(&config);
    let container = bundle.start(Runtime::Runc).unwrap();
    config["linux"]["cgroupsPath"] = "/ours".into();
    let (ours, _) = Resources::new().create_cgroup(&document(&config), &root, "unused").unwrap();
    assert_eq!(ours.path(), root.path().join("ours"));

    let script = "for device in 'c 1 3' 'c 60 0' 'b 60 0'; do rm -f node; mknod node $device; \
                  cat node 2>&1 | grep -c 'not permitted' || :; done";
    assert_eq!([sh_in(&ours, script), container.sh(script).unwrap()], ["0\n1\n1\n"; 2]);
}

fn limits_and_devices_are_those_of_runc() {
    let top = Path::new("/sys/fs/cgroup");
    ["init", "ours"].iter().for_each(|name| fs::create_dir(top.join(name)).unwrap());
    fs::write(top.join("init/cgroup.procs"), "0").unwrap();
    fs::write(top.join("cgroup.subtree_control"), "+hugetlb").unwrap();

    // No driver has major 60, so an open that the cgroup allows fails in another way.
    let bundle = Bundle::new("bundle");
    sh("cd bundle/rootfs; mknod allowed c 60 0; mknod denied c 60 1; mknod null c 1 3");
    let opens =
        "for node in allowed denied null; do cat $node 2>&1 | grep -c 'not permitted' || :; done";
    let mut config = config("sleep 600", "", []);
    config["linux"]["cgroupsPath"] = "/theirs".into();
    config["linux"]["resources"] = json!({
        "hugepageLimits": [{"pageSize": "2MB", "limit": 4 << 20}],
        "unified": {"cgroup.max.depth": "3"},
        "devices": [
            {"allow": false, "access": "rwm"},
            {"allow": true, "type": "c", "major": 60, "minor": 0, "access": "r"},
        ],
    });
    bundle.configure(&config);
    let container = bundle.start(Runtime::Runc).unwrap();

    let ours = Cgroup::open(top.join("ours")).unwrap();
    let converted = Resources::new().convert(&document(&config), &ours.kernel().unwrap()).unwrap();
    ours.apply(converted.limits()).unwrap();

    for (file, value) in [("hugetlb.2MB.max", "4194304\n"), ("cgroup.max.depth", "3\n")] {
        let read = |name| fs::read_to_string(top.join(name).join(file)).unwrap();
        assert_eq!(["ours", "theirs"].map(read), [value; 2]);
    }
    let in_ours = sh(&format!(
        "echo 0 >/sys/fs/cgroup/ours/cgroup.procs; cd bundle/rootfs; export LC_ALL=C; {opens}"
    ));
    assert_eq!([in_ours, container.sh(opens).unwrap()], ["0\n1\n0\n"; 2]);
}
