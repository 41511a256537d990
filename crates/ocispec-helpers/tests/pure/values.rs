//! Cgroup paths, and a runtime's features.

use std::path::Path;

use ocispec_helpers::CgroupDriver::{self, Cgroupfs, Systemd};
use ocispec_helpers::oci_spec::runtime::Spec;
use ocispec_helpers::{CgroupsPath, Config, ErrorKind, Features, Outcome, Verdict};
use rstest::rstest;
use serde_json::json;

#[rstest]
#[case(Cgroupfs, "/docker//a/", "docker/a")]
#[case(Systemd, ":runc:a", "system.slice/runc-a.scope")]
#[case(Systemd, "-.slice:runc:a", "runc-a.scope")]
#[case(
    Systemd,
    "a-b-c.slice:cri-containerd:d",
    "a.slice/a-b.slice/a-b-c.slice/cri-containerd-d.scope"
)]
#[case(Systemd, "a.slice::a-b.slice", "a.slice/a-b.slice")]
#[case(Systemd, "memory.slice:_x:a", "_memory.slice/__x-a.scope")]
fn a_path_resolves(#[case] driver: CgroupDriver, #[case] text: &str, #[case] expected: &str) {
    let path = CgroupsPath::new(driver, text).unwrap();
    assert_eq!(path.directory("/cg").unwrap(), Path::new("/cg").join(expected));
    let mut spec = Spec::default();
    assert_eq!(spec.cgroups_path(driver).unwrap(), None);
    assert_eq!(spec.set_cgroups_path(&path).unwrap(), Outcome::Changed);
    assert_eq!(spec.set_cgroups_path(&path).unwrap(), Outcome::Unchanged);
    assert_eq!(spec.cgroups_path(driver).unwrap(), Some(path));
}

#[rstest]
#[case(Cgroupfs, &["", "/", "/a/../b", "a.slice:b:c", ":b:c", "/a\nb"])]
#[case(Systemd, &["/a", "a.slice:b", "a:b:c", "a--b.slice:b:c", ".slice:b:c", "a.slice:b:", "a.slice:b:c/d", "a.slice:b:c:d", ":/:a.slice"])]
fn other_text_is_refused(#[case] driver: CgroupDriver, #[case] texts: &[&str]) {
    for text in texts {
        assert_eq!(
            CgroupsPath::new(driver, text).unwrap_err().kind(),
            ErrorKind::InvalidInput,
            "{text}"
        );
    }
}

#[test]
fn places_that_depend_on_the_runtime() {
    let relative = CgroupsPath::new(Cgroupfs, "a/b").unwrap();
    assert_eq!(relative.directory("/cg").unwrap_err().kind(), ErrorKind::Unsupported);
    let rootless = CgroupsPath::systemd("", "runc", "a").unwrap().user_directory("/m").unwrap();
    assert_eq!(rootless, Path::new("/m/user.slice/runc-a.scope"));
}

#[test]
fn absent_is_not_the_same_as_empty_or_false() {
    let stated = json!({
        "ociVersionMin": "1.0.0", "ociVersionMax": "1.2.0", "hooks": [], "mountOptions": ["idmap"],
        "linux": {
            "namespaces": ["future"], "capabilities": null, "cgroup": {"v2": true, "systemd": false},
            "mountExtensions": {"idmap": {"enabled": true}},
        },
    });
    let features = Features::parse(stated.to_string().as_bytes()).unwrap();
    assert_eq!(features.oci_versions(), ("1.0.0", "1.2.0"));
    assert_eq!(features.hook("prestart"), Verdict::No);
    assert_eq!(features.namespace("future"), Verdict::Yes);
    assert_eq!(features.capability("CAP_BPF"), Verdict::Unknown);
    assert_eq!(features.mount_option("ridmap"), Verdict::Yes);
    assert_eq!(
        [Cgroupfs, Systemd].map(|driver| features.cgroup_driver(driver)),
        [Verdict::Yes, Verdict::No]
    );
    assert!(Features::parse(b"{}").unwrap_err().to_string().contains("ociVersionMin"));
}
