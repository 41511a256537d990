//! Finding a config in pasted JSON, and the faults that are not safe to try on a runtime.

use ocispec_helpers::{Check, Document, ErrorKind};
use rstest::rstest;
use serde_json::{Value, json};

use crate::common::*;

#[rstest]
#[case(r#"{"status": {"mounts": []}, "info": {"pid": 7, "runtimeSpec": CONFIG}}"#)]
#[case(r#"[{"ID": "c", "Spec": CONFIG, "Process": {"Pid": 7}}]"#)]
#[case(r#"{"ID": "c", "Spec": CONFIG}"#)]
#[case("\u{feff}{\r\n\"runtimeSpec\": CONFIG\r\n}\r\n")]
#[case("CONFIG")]
fn a_config_is_found_in_its_wrapper(#[case] wrapper: &str) {
    let config = document("", "/a/b=tmpfs /a=tmpfs");
    let found = Document::extract(wrapper.replace("CONFIG", config.as_str()).as_bytes());
    assert_eq!(found.unwrap(), config);
}

#[rstest]
#[case("{}", "no ociVersion")]
#[case(r#"{"name": "left-pad", "root": true}"#, "no ociVersion")]
#[case(r#"{"status": {}, "info": {"runtimeSpec": null}}"#, "no ociVersion")]
#[case("[]", "0 items")]
#[case(r#"[{"Spec": {"mounts": []}}, {"Spec": {"mounts": []}}]"#, "2 items")]
#[case(r#"[{"Id": "c", "State": {}, "HostConfig": {}, "Mounts": []}]"#, "docker inspect")]
#[case(r#"{"ociVersion": "1.0.2", "status": "running", "bundle": "/b"}"#, "state")]
#[case(r#"{"ociVersionMin": "1.0.0", "linux": {}}"#, "--features")]
#[case(r#"{"interface": {}, "linux": {}, "mounts": []}"#, "plugin's manifest")]
#[case(r#"{"apiVersion": "v1", "spec": {"containers": []}}"#, "Kubernetes")]
#[case("{\"Spec\":\n{\"mounts\": 1}}", "Spec.mounts must be an array, not a number (line 2")]
fn other_json_is_refused(#[case] text: &str, #[case] cause: &str) {
    let error = Document::extract(text.as_bytes()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Malformed);
    assert!(error.to_string().contains(cause), "{error}");
}

#[rstest]
#[case("net.ipv4.ip_forward", "network", "")]
#[case("net/ipv4/ip_forward", "ipc", "namespace-missing")]
#[case("kernel.shmmax", "ipc", "")]
#[case("fs.mqueue.msg_max", "uts", "namespace-missing")]
#[case("kernel.hostname", "uts", "field-invalid")]
#[case("vm.swappiness", "network", "field-invalid")]
fn a_sysctl_needs_its_namespace(#[case] name: &str, #[case] kind: &str, #[case] expected: &str) {
    let namespaces = json!([{"type": "mount"}, {"type": kind}]);
    let config: Value = json!({"linux": {"namespaces": namespaces, "sysctl": {name: "1"}}});
    assert_eq!(codes(&Check::new().run(&parse(&config)).unwrap()), expected);
}

#[test]
fn what_only_the_host_can_judge_is_listed() {
    let mut config = value("", "/a=nfs:password=hunter2");
    config["linux"]["seccomp"] = json!({"defaultAction": "SCMP_ACT_KILL"});
    config["process"] = json!({"env": ["hunter2"]});
    let report = Check::new().run(&parse(&config)).unwrap().to_string();
    for part in ["the nfs at /a", "linux.seccomp", "process.env[0]"] {
        assert!(report.contains(part) && !report.contains("hunter2"), "{report}");
    }
}
