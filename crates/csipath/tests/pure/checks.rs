//! Each known misconfiguration is reported, and a correct layout passes.

use csipath::MountPropagation::{
    self, Bidirectional as Both, HostToContainer as Down, None as Private,
};
use csipath::{BindRequest, Report, Severity, kubelet, nomad, swarm};
use rstest::rstest;

const ROOT: &str = "/n/client/csi/node/nfs";

fn nomad_layout() -> nomad::Layout {
    nomad::Layout::new("/n/client", nomad::PluginType::Node, "nfs").unwrap()
}

fn problems(report: &Report) -> Vec<&str> {
    assert!(report.findings().iter().all(|finding| finding.fix().is_some()));
    let problems = report.findings().iter().filter(|it| it.severity() > Severity::Info);
    problems.map(|it| it.code()).collect()
}

fn binds(list: &[(&str, &str, MountPropagation)]) -> Vec<BindRequest> {
    list.iter().map(|(from, at, propagation)| BindRequest::new(from, at, *propagation)).collect()
}

#[test]
fn what_a_layout_requires_passes_its_own_check() {
    let nomad = nomad_layout().plugin_alloc("a").unwrap();
    let kubelet = kubelet::Layout::new("/var/lib/kubelet", "nfs").unwrap();
    let swarm = swarm::Layout::new("/var/lib/docker", &"9b".repeat(32)).unwrap();
    assert_eq!(nomad.check_binds(&nomad.required_binds()), Report::new());
    assert_eq!(kubelet.check_binds(&kubelet.required_binds()), Report::new());
    assert!(swarm.check_binds(&swarm.required_binds()).is_clean());
    assert!([nomad.check(), kubelet.check(), swarm.check()].iter().all(Report::is_clean));
    let expected = binds(&[
        (ROOT, "/local/csi", Both),
        ("/n/client/csi/plugins/a", "/csi", Both),
        ("/dev", "/dev", Private),
    ]);
    assert_eq!(nomad.required_binds(), expected);
    let old = nomad.version("1.2.0".parse().unwrap());
    assert_eq!(old.required_binds(), binds(&[(ROOT, "/csi", Both), ("/dev", "/dev", Private)]));
}

#[rstest]
#[case(&[(ROOT, "/local/csi", Private), ("/task", "/local", Private)], &["plugin-bind-hidden"])]
#[case(&[("/task", "/local", Private), (ROOT, "/local/csi", Down)], &["plugin-bind-not-bidirectional"])]
#[case(&[("/task", "/local", Both), (ROOT, "/local/csi", Both)], &["plugin-bind-leaks"])]
#[case(&[("/task", "/local", Private), (ROOT, "/local/csi", Both)], &[])]
#[case(&[(ROOT, "/csi", Both)], &["plugin-bind-wrong-destination"])]
#[case(&[("/task", "/local", Private)], &["plugin-bind-wrong-source"])]
#[case(&[], &["plugin-bind-missing"])]
fn a_task_drivers_binds(
    #[case] given: &[(&str, &str, MountPropagation)],
    #[case] expected: &[&str],
) {
    let report = nomad_layout().check_binds(&binds(given));
    assert_eq!(problems(&report), expected);
    assert_eq!(report.unchecked().len(), 1);
    assert!(report.find("plugin-lacks-devices").is_some());
}

#[rstest]
#[case(&[("/k", "/k", Both)], &[])]
#[case(&[("/k", "/k", Both), ("/k/pods", "/k/pods", Both)], &[])]
#[case(&[("/k", "/k", Both), ("/k/pods", "/k/pods", Private)], &["plugin-bind-not-bidirectional"])]
#[case(&[("/k/pods", "/k/pods", Both), ("/k/plugins/kubernetes.io/csi/pv", "/k/plugins/kubernetes.io/csi/pv", Both)],
    &["plugin-bind-too-narrow"])]
#[case(&[("/k", "/var/lib/kubelet", Both)], &["plugin-bind-wrong-destination"; 2])]
#[case(&[("/var/lib/kubelet", "/var/lib/kubelet", Both)], &["plugin-bind-missing"; 2])]
fn a_manifests_binds(#[case] given: &[(&str, &str, MountPropagation)], #[case] expected: &[&str]) {
    let layout = kubelet::Layout::new("/k", "nfs").unwrap();
    assert_eq!(problems(&layout.check_binds(&binds(given))), expected);
    assert!(layout.check().find("kubelet-unusual-root").is_some());
}

#[test]
fn a_read_only_bind_is_an_error() {
    let given = [BindRequest::new(ROOT, "/local/csi", Both).read_only(true)];
    assert_eq!(problems(&nomad_layout().check_binds(&given)), ["plugin-bind-read-only"]);
}

#[rstest]
#[case("1.9.0", "/csi/volumes", true, &["nomad-base-dir-in-mount-dir"])]
#[case("1.9.0", "/csi", true, &["nomad-base-dir-in-mount-dir"])]
#[case("1.9.0", "/csi-volumes", true, &[])]
#[case("1.9.0", "/", true, &["nomad-mount-dir-in-base-dir"])]
#[case("1.9.0", "/local/csi", true, &["nomad-base-dir-in-task-dir"])]
#[case("1.9.0", "/local/csi", false, &["nomad-base-dir-not-on-host"])]
#[case("1.9.0", "/n/client/csi/node/nfs", false, &[])]
#[case("1.2.0", "/v", true, &["nomad-base-dir-ignored", "nomad-staging-lacks-namespace"])]
#[case("1.7.8", "/v", true, &["nomad-staging-lacks-namespace"])]
#[case("v1.7.8+ent", "/v", true, &[])]
fn a_jobs_settings(
    #[case] version: csipath::Version,
    #[case] base: csipath::PluginPath,
    #[case] isolated: bool,
    #[case] expected: &[&str],
) {
    let layout = nomad_layout().version(version).stage_publish_base_dir(base);
    let report = layout.filesystem_isolation(isolated).check();
    assert_eq!(report.findings().iter().map(|it| it.code()).collect::<Vec<_>>(), expected);
}

#[test]
fn without_isolation_the_plugin_listens_on_the_hosts_path() {
    let layout = nomad_layout().filesystem_isolation(false);
    assert!(layout.endpoint().unwrap_err().to_string().contains("plugin_alloc"));
    let endpoint = layout.plugin_alloc("a").unwrap().endpoint().unwrap();
    assert_eq!(endpoint.to_string(), "unix:///n/client/csi/plugins/a/csi.sock");
}

#[test]
fn swarm_must_propagate_its_targets() {
    let layout = swarm::Layout::new("/d", &"9b".repeat(32)).unwrap();
    let report = layout.propagated_mount("/mnt".parse().unwrap()).check();
    assert_eq!(problems(&report), ["swarm-targets-not-propagated"]);
}

#[test]
fn a_path_outside_what_is_shared_has_no_translation() {
    let error = nomad_layout().to_host(&"/local/csi-other/x".parse().unwrap()).unwrap_err();
    assert_eq!(error.kind(), csipath::ErrorKind::NotFound);
    assert!(error.to_string().ends_with("share is /local/csi"), "{error}");
    assert!(nomad_layout().to_plugin(&"/n/client/csi/node/nfs2".parse().unwrap()).is_err());
}
