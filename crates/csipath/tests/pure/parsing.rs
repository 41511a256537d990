//! Paths that are ambiguous, odd or ordinary, and directories.

use csipath::DirectoryKind::{self, *};
use csipath::{Directory, Verdict, kubelet, parse, parse_mount_point};
use rstest::rstest;

const USAGE: &str = "rw-file-system-single-node-writer";
const UUID: &str = "aa738bdf-87ba-efd0-cb76-ac653799285e";

fn filled(path: &str) -> String {
    path.replace("USAGE", USAGE).replace("UUID", UUID).replace("HASH", &"d5".repeat(32))
}

#[rstest]
#[case("/local/csi/staging/staging/db/USAGE", &[
    "nomad staging: volume staging/db", "nomad staging: volume db"])]
#[case("/s/csi/node/staging/staging/db/USAGE", &[
    "nomad staging: volume db, plugin staging", "nomad staging: volume staging/db"])]
#[case("/k/plugins/kubernetes.io/csi/pv/HASH/globalmount", &[
    "kubelet staging: volume HASH", "kubelet staging: handle hash d5d5d5d5d5d5, plugin pv"])]
#[case("/k/plugins/kubernetes.io/csi/volumeDevices/staging/dev/UUID", &[
    "kubelet block device-map: volume staging, pod aa738bdf", "kubelet block staging: volume dev"])]
#[case("/csi/csi.sock", &["nomad socket", "kubelet socket"])]
#[case("/s/csi/plugins/UUID/csi.sock", &["nomad socket: allocation aa738bdf"])]
#[case("/registration/nfs-reg.sock", &["kubelet registration: plugin nfs"])]
#[case("//local/./csi//per-alloc/UUID/a\nb/USAGE/", &[
    r"nomad target: volume a\x0ab, allocation aa738bdf"])]
#[case("/", &[])]
#[case("/run/docker.sock", &[])]
#[case("/srv/staging/db/files", &[])]
#[case("/data/published/articles", &[])]
#[case("/k/plugins_registry/.hidden.sock", &[])]
#[case("/k/pods/UUID/volumes/kubernetes.io~projected/token", &[])]
#[case("/k/pods/UUID/volume-subpaths/v/app/+1", &[])]
#[case("local/csi/staging/db/USAGE", &[])]
#[case("/local/csi/staging/db/USAGE/../../other", &[])]
#[case("/local/csi/staging/db/rw-file-system-single-node-multi-writer", &[])]
fn labels(#[case] path: &str, #[case] expected: &[&str]) {
    let labels: Vec<_> = parse(filled(path)).iter().map(ToString::to_string).collect();
    assert_eq!(labels, expected.iter().map(|label| filled(label)).collect::<Vec<_>>());
}

#[test]
fn a_path_over_the_limit_does_not_parse() {
    let path = |length: usize| filled(&format!("/{}/staging/d/USAGE", "x".repeat(length - 45)));
    assert_eq!(path(4095).len(), 4095);
    assert_eq!((parse(path(4095)).len(), parse(path(4096)).len()), (1, 0));
}

#[cfg(all(unix, feature = "serde"))]
#[test]
fn a_root_and_a_remainder_need_not_be_utf8() {
    use std::os::unix::ffi::OsStrExt;
    let path = b"/\xff/pods/p/volumes/kubernetes.io~csi/v/mount/\xfe";
    let json = serde_json::to_value(&parse(std::ffi::OsStr::from_bytes(path))[0]).unwrap();
    assert_eq!(json["root_bytes"], serde_json::json!([47, 255]));
    assert_eq!(json["remainder_bytes"], serde_json::json!([254]));
    assert_eq!((json["pod"].as_str(), json["volume"].as_str()), (Some("p"), Some("v")));
}

#[test]
fn a_sub_path_is_a_csi_mount_only_if_its_volume_is_published() {
    let layout = kubelet::Layout::new("/k", "nfs").unwrap();
    let target = layout.target(UUID, "data").unwrap();
    let is_csi = |pod, volume| {
        let sub_path = layout.sub_path(pod, volume, "app", 0).unwrap();
        parse_mount_point(sub_path, |path| path == target.as_path()).is_some()
    };
    assert!(is_csi(UUID, "data"));
    assert!(!is_csi(UUID, "config"));
    assert!(!is_csi("another-pod", "data"));
}

#[rstest]
#[case("/local/csi/staging/db/USAGE", true)]
#[case("/k/pods/UUID/volumes/kubernetes.io~csi/db/mount", true)]
#[case("/k/plugins/kubernetes.io/csi/volumeDevices/db/dev/UUID", true)]
#[case("/k/pods/UUID/volumes/kubernetes.io~csi/db/vol_data.json", false)]
#[case("/csi/csi.sock", false)]
fn other_mount_points_are_judged_by_their_path_alone(#[case] path: &str, #[case] is_csi: bool) {
    for answer in [false, true] {
        assert_eq!(parse_mount_point(filled(path), |_| answer).is_some(), is_csi);
    }
}

#[test]
fn a_handle_is_checked_only_where_the_path_can_tell() {
    let layout = kubelet::Layout::new("/k", "nfs").unwrap();
    let staging = &parse(layout.staging("pv-1", "vol-1").unwrap())[0];
    assert_eq!(staging.matches_handle("vol-1"), Verdict::Yes);
    assert_eq!(staging.matches_handle("vol-2"), Verdict::No);
    let target = &parse(layout.target(UUID, "v").unwrap())[0];
    assert_eq!(target.matches_handle(&kubelet::inline_volume_handle(UUID, "v")), Verdict::Yes);
    assert_eq!(target.matches_handle("vol-1"), Verdict::Unknown);
}

#[rstest]
#[case("/opt/nomad/client/csi/node/nfs", Some(NomadPluginRoot))]
#[case("/opt/nomad/client/csi/monolith/nfs/", Some(NomadPluginRoot))]
#[case("/opt/nomad/client/csi/controller/nfs", None)]
#[case("/opt/nomad/client/csi/plugins/UUID", None)]
#[case("/var/lib/k0s/kubelet", Some(KubeletRoot))]
#[case("/var/lib/kubelet/pods", Some(KubeletPods))]
#[case("/var/lib/kubelet/plugins", Some(KubeletPlugins))]
#[case("/k/plugins/kubernetes.io/csi/pv", Some(KubeletPlugins))]
#[case("/var/lib/kubelet/plugins/nfs.csi.k8s.io", None)]
#[case("/var/lib/docker/plugins/HASH/propagated-mount", Some(SwarmPropagatedMount))]
#[case("/var/log/pods", None)]
#[case("/usr/bin/kubelet", None)]
#[case("/etc/kubernetes/kubelet", None)]
#[case("/var/lib/grafana/plugins", None)]
fn directories_given_to_a_plugin(#[case] path: &str, #[case] kind: Option<DirectoryKind>) {
    assert_eq!(Directory::given_to_plugin(filled(path)).map(|it| it.kind()), kind);
}

#[rstest]
#[case("/n/alloc/UUID/task/local/csi/x", Some(("/n/alloc/UUID", true)))]
#[case("/n/client/csi/plugins/UUID", Some(("/n/client/csi/plugins/UUID", true)))]
#[case("/k/pods/UUID/volumes/x", Some(("/k/pods/UUID", false)))]
#[case("/n/client/csi/node/nfs/per-alloc/UUID/db/USAGE", None)]
#[case("/srv/alloc/notes", None)]
fn directories_that_get_deleted(#[case] path: &str, #[case] expected: Option<(&str, bool)>) {
    let found = Directory::deleted_above(filled(path));
    assert!(found.iter().all(|it| it.workload() == Some(UUID) && it.plugin().is_none()));
    assert_eq!(
        found.map(|it| (it.path().to_string(), it.deletion_crosses_mounts())),
        expected.map(|(path, crosses)| (filled(path), crosses))
    );
}
