//! Configs that containerd 1.6 wrote for pods under Kubernetes 1.34, and edits of them.

use std::fs;
use std::os::unix::fs::symlink;

use ocispec_helpers::{Check, Document, Report, Severity};
use rstest::rstest;
use serde_json::{Value, json};

use crate::common::*;

const PLUGIN: &str = include_str!("../fixtures/kubernetes-plugin.json");
const WHOLE_ROOT: &str = include_str!("../fixtures/kubernetes-plugin-whole-root.json");
const UNSHARED: &str = include_str!("../fixtures/kubernetes-plugin-unshared.json");
const REGISTRAR: &str = include_str!("../fixtures/kubernetes-registrar.json");
const SANDBOX: &str = include_str!("../fixtures/kubernetes-sandbox.json");
const CTR_INFO: &str = include_str!("../fixtures/ctr-info-sandbox.json");

const PODS: &str = "/var/lib/kubelet/pods";
const STAGING: &str = "/var/lib/kubelet/plugins/kubernetes.io/csi";

fn check(config: impl ToString) -> Report {
    Check::new().run(&Document::extract(config.to_string().as_bytes()).unwrap()).unwrap()
}

fn without(text: &str, destinations: &[&str]) -> Value {
    let mut config: Value = text.parse().unwrap();
    let mounts = config["mounts"].as_array_mut().unwrap();
    mounts.retain(|mount| !destinations.iter().any(|it| mount["destination"] == *it));
    config
}

#[test]
fn healthy_containers_have_no_finding() {
    for config in [PLUGIN, WHOLE_ROOT, REGISTRAR, SANDBOX, CTR_INFO] {
        assert_eq!(codes(&check(config)), "");
        assert_eq!(codes(&check(config.replace("/var/lib/kubelet", "/data/k"))), "");
    }
}

#[test]
fn an_unshared_root_is_one_finding_in_a_pod_specs_words() {
    let report = check(UNSHARED);
    assert_eq!(codes(&report), "plugin-bind-not-bidirectional");
    let expected = "in the container plugin of the pod default/unshared, set `mountPropagation: \
                    Bidirectional` on the volumeMount with `mountPath: /var/lib/kubelet`.";
    assert!(report.findings()[0].fix().unwrap().starts_with(expected), "{report}");
}

#[rstest]
#[case(&[PODS], Severity::Error)]
#[case(&[PODS, STAGING], Severity::Error)]
#[case(&[STAGING], Severity::Warning)]
#[case(&[STAGING, "/dev"], Severity::Info)]
fn a_missing_bind_is_found(#[case] removed: &[&str], #[case] severity: Severity) {
    let report = check(without(PLUGIN, removed));
    let finding = &report.findings()[0];
    assert_eq!((finding.code(), finding.severity()), ("plugin-bind-missing", severity));
    assert!(finding.fix().unwrap().contains(&format!("`mountPath: {}`", removed[0])), "{report}");
}

#[rstest]
#[case("destination", json!("/host/pods"), "plugin-bind-wrong-destination")]
#[case("source", json!("/srv/pods"), "plugin-bind-wrong-source")]
#[case("options", json!(["rbind", "rslave"]), "plugin-bind-not-bidirectional")]
#[case("options", json!(["rbind", "rshared", "ro"]), "plugin-bind-read-only")]
fn a_wrong_bind_is_found(#[case] field: &str, #[case] value: Value, #[case] expected: &str) {
    let mut config: Value = PLUGIN.parse().unwrap();
    let mut mounts = config["mounts"].as_array_mut().unwrap().iter_mut();
    mounts.find(|mount| mount["destination"] == PODS).unwrap()[field] = value;
    assert_eq!(codes(&check(config)), expected);
}

#[test]
fn the_pods_own_files_show_kubelets_real_root() {
    let report = check(PLUGIN.replace("/var/lib/kubelet/pods/", "/var/lib/k0s/kubelet/pods/"));
    assert!(report.findings()[0].fix().unwrap().contains("mountPath: /var/lib/k0s/kubelet/pods"));
}

#[test]
fn a_root_that_the_engine_resolved_is_judged_by_the_hosts_symlink() {
    let config = WHOLE_ROOT.replace(r#""source":"/var/lib/kubelet"#, r#""source":"/data/kubelet"#);
    let host = tempfile::tempdir().unwrap();
    let severity = |check: Check| {
        let report = check.run(&Document::parse(config.as_bytes()).unwrap()).unwrap();
        report.find("plugin-bind-wrong-destination").map(|finding| finding.severity())
    };
    assert_eq!(severity(Check::new()), Some(Severity::Warning));
    for directory in ["var/lib", "data/kubelet"] {
        fs::create_dir_all(host.path().join(directory)).unwrap();
    }
    assert_eq!(severity(Check::new().host_root(host.path())), Some(Severity::Error));
    symlink("/data/kubelet", host.path().join("var/lib/kubelet")).unwrap();
    assert_eq!(severity(Check::new().host_root(host.path())), None);
}

#[test]
fn a_socket_inside_a_bind_of_the_root_shows_a_plugin() {
    let endpoint = "unix:///var/lib/kubelet/plugins/example/csi.sock";
    let config = without(&UNSHARED.replace("unix:///csi/csi.sock", endpoint), &["/csi"]);
    assert_eq!(codes(&check(config)), "plugin-bind-not-bidirectional");
}

#[test]
fn other_privileged_containers_are_not_plugins() {
    let bare = without(PLUGIN, &[PODS, STAGING]).to_string();
    let sidecar = bare.replace("99999", "--csi-address=/csi/csi.sock");
    let named = bare.replace(r#"name":"plugin""#, r#"name":"liveness-probe""#);
    let device_driver = bare.replace("csi", "gpu").replace("CSI", "GPU");
    let log_shipper = without(UNSHARED, &["/csi"]).to_string();
    for config in [sidecar, named, device_driver, log_shipper] {
        assert_eq!(codes(&check(config)), "");
    }
}
