//! `linux.resources` on a real cgroup, beside what runc makes of it.

use std::fs;
use std::path::Path;

use ocispec_helpers::Resources;
use ocispec_helpers::cgroupv2::Cgroup;
use serde_json::json;
use testkit::runtime::{Bundle, Runtime};
use testkit::{Need, Test, sh};

use crate::common::*;

pub fn tests() -> Vec<Test> {
    let tests =
        testkit::tests![limits_and_devices_are_those_of_runc: [Need::Controller("hugetlb")]];
    tests
        .into_iter()
        .map(|test| Runtime::Runc.needs().into_iter().fold(test, Test::needs))
        .collect()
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
