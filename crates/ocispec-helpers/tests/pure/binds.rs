//! The edits that a driver makes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ocispec_helpers::oci_spec::runtime::Spec;
use ocispec_helpers::{BindRequest, ChangeKind, Config, ErrorKind, MountPropagation, Outcome};
use rstest::rstest;
use serde_json::json;

use crate::common::*;

#[rstest]
#[case::nothing_to_raise("", "/x=/t:rbind", "private", "", "/x=/t:rbind /a/b=/s:rbind,rprivate")]
#[case::slave("", "/x=/t:rbind", "host-to-task", "rslave", "/x=/t:rbind /a/b=/s:rbind,rslave")]
#[case::stays_private(
    "rprivate",
    "/x=/t:rbind",
    "HostToContainer",
    "rslave",
    "/x=/t:rbind,rprivate /a/b=/s:rbind,rslave"
)]
#[case::never_lowered("shared", "", "rslave", "shared", "/a/b=/s:rbind,rslave")]
#[case::equal("rshared", "", "Bidirectional", "rshared", "/a/b=/s:rbind,rshared")]
#[case::sealed(
    "",
    "/x=/t:rbind /y=/t:bind /z=/t:rbind,slave /w=tmpfs",
    "rshared",
    "shared",
    "/x=/t:rbind,rprivate /y=/t:bind,private /z=/t:rbind,rslave /w=tmpfs /a/b=/s:rbind,rshared"
)]
#[case::stays_a_slave(
    "rslave",
    "/x=/t:rbind",
    "rshared",
    "shared",
    "/x=/t:rbind,rslave /a/b=/s:rbind,rshared"
)]
#[case::only_its_parent(
    "shared",
    "/a=/t:rbind /x=/t:rbind",
    "",
    "shared",
    "/a=/t:rbind,rprivate /x=/t:rbind /a/b=/s:rbind,rprivate"
)]
#[case::between(
    "",
    "/a=tmpfs /a/bc=tmpfs /a/b/c=tmpfs",
    "",
    "",
    "/a=tmpfs /a/bc=tmpfs /a/b=/s:rbind,rprivate /a/b/c=tmpfs"
)]
#[case::completed(
    "",
    "/a/b/=/s:rbind /a/b/c=tmpfs /a=/t:rbind",
    "rslave",
    "rslave",
    "/a=/t:rbind /a/b/=/s:rbind,rslave /a/b/c=tmpfs"
)]
fn a_bind_is_added(
    #[case] root: &str,
    #[case] mounts: &str,
    #[case] flow: MountPropagation,
    #[case] new_root: &str,
    #[case] new_mounts: &str,
) {
    let (mut config, bind) = (document(root, mounts), BindRequest::new("/s", "/a/b", flow));
    assert_eq!(config.ensure_bind(&bind).unwrap().outcome(), Outcome::Changed);
    assert_eq!(config.as_str().parse::<serde_json::Value>().unwrap(), value(new_root, new_mounts));
    assert_eq!(config.ensure_bind(&bind).unwrap().outcome(), Outcome::Unchanged);
}

#[test]
fn each_change_is_listed() {
    let mut config = document("", "/local=/t:rbind /dev=tmpfs /dev/pts=devpts /dev/own=tmpfs");
    let mut listed = |bind| {
        let changes = config.ensure_bind(&bind).unwrap();
        let name = |change: &ocispec_helpers::Change| {
            change.destination().map(|path| path.display().to_string())
        };
        changes
            .list()
            .iter()
            .map(|change| (change.kind(), name(change).unwrap_or_default()))
            .collect::<Vec<_>>()
    };
    use ChangeKind::*;
    assert_eq!(
        listed(BindRequest::new("/s", "/local/csi", MountPropagation::Bidirectional)),
        [(Added, "/local/csi".into()), (RootMode, String::new()), (Options, "/local".into())]
    );
    assert_eq!(
        listed(BindRequest::new("/dev", "/dev", MountPropagation::None)),
        [(Removed, "/dev".into()), (Removed, "/dev/pts".into()), (Added, "/dev".into())]
    );
}

#[test]
fn propagation_is_raised_but_never_lowered() {
    let mut config = document("", "/a=/s:rbind /b=/t:rbind");
    // The first call makes /b private, which must not stand in the way of the second.
    config.ensure_bind(&BindRequest::new("/s", "/a", MountPropagation::Bidirectional)).unwrap();
    config.ensure_bind(&BindRequest::new("/t", "/b", MountPropagation::Bidirectional)).unwrap();
    assert_eq!(config, document("shared", "/a=/s:rbind,rshared /b=/t:rbind,rshared"));
    let lowered =
        config.ensure_bind(&BindRequest::new("/t", "/b", MountPropagation::HostToContainer));
    assert_eq!(lowered.unwrap_err().kind(), ErrorKind::Conflict);
}

#[test]
fn a_leak_that_no_option_stops_is_reported() {
    let mut config = document("shared", "/a=/s:rbind,rshared");
    let changes =
        config.ensure_bind(&BindRequest::new("/t", "/a/b", MountPropagation::None)).unwrap();
    assert_eq!(codes(changes.remaining()), "mount-leaks");
}

#[rstest]
#[case("", "/a=/other:rbind", "/a", ErrorKind::Conflict)]
#[case("", "/a=tmpfs", "/a", ErrorKind::Conflict)]
#[case("", "/a=/s:rbind,ro", "/a", ErrorKind::Conflict)]
#[case("", "/a=/s:bind", "/a", ErrorKind::Conflict)]
#[case("unbindable", "", "/a", ErrorKind::Conflict)]
#[case("sharde", "", "/a", ErrorKind::Conflict)]
#[case("", "", "a", ErrorKind::InvalidInput)]
#[case("", "", "/", ErrorKind::InvalidInput)]
#[case("", "", "/a/../b", ErrorKind::InvalidInput)]
#[case("", "", "/a\0", ErrorKind::InvalidInput)]
#[case("", "", &"/a".repeat(3000), ErrorKind::TooLarge)]
fn a_refusal_leaves_the_config_untouched(
    #[case] root: &str,
    #[case] mounts: &str,
    #[case] destination: &str,
    #[case] kind: ErrorKind,
) {
    let bind = BindRequest::new("/s", destination, MountPropagation::Bidirectional);
    let mut config = document(root, mounts);
    assert_eq!(config.ensure_bind(&bind).unwrap_err().kind(), kind);
    assert_eq!(config, document(root, mounts));
    let spec: Spec = serde_json::from_value(value(root, mounts)).unwrap();
    let mut edited = spec.clone();
    assert_eq!(edited.ensure_bind(&bind).unwrap_err().kind(), kind);
    assert_eq!(edited, spec);
}

#[test]
fn a_user_namespace_and_raw_bytes_are_refused() {
    let mut spec = Spec::rootless(1000, 1000);
    let error = spec
        .ensure_bind(&BindRequest::new("/s", "/a", MountPropagation::Bidirectional))
        .unwrap_err();
    assert!(error.to_string().contains("user namespace"), "{error}");
    let bytes = BindRequest::new(OsStr::from_bytes(b"/\xff"), "/a", MountPropagation::None);
    assert_eq!(spec.ensure_bind(&bytes).unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_spec_with_no_linux_gains_only_what_is_needed() {
    let mut spec: Spec = serde_json::from_str("{}").unwrap();
    spec.ensure_bind(&BindRequest::new("/s", "/a", MountPropagation::Bidirectional)).unwrap();
    spec.ensure_writable_cgroup().unwrap();
    let expected = json!({"rootfsPropagation": "shared", "namespaces": [{"type": "cgroup"}]});
    assert_eq!(serde_json::to_value(spec.linux()).unwrap(), expected);
}

#[test]
fn the_cgroup_mount_is_opened_and_uncovered() {
    let mut config = document("", "/sys/fs/cgroup=cgroup2:ro,nosuid /sys=sysfs:ro");
    assert!(config.ensure_writable_cgroup().unwrap().remaining().is_clean());
    let mut expected = value("", "/sys=sysfs:ro /sys/fs/cgroup=cgroup2:nosuid");
    expected["mounts"][1]["source"] = "cgroup".into();
    expected["linux"]["namespaces"] = json!([{"type": "mount"}, {"type": "cgroup"}]);
    assert_eq!(config, parse(&expected));
    assert_eq!(config.ensure_writable_cgroup().unwrap().outcome(), Outcome::Unchanged);
}

#[rstest]
#[case(json!({"linux": {"namespaces": [{"type": "cgroup", "path": "/proc/1/ns/cgroup"}]}}))]
#[case(json!({"linux": {"readonlyPaths": ["/sys/fs"]}}))]
#[case(value("", "/sys/fs/cgroup=/sys/fs/cgroup:rbind"))]
fn a_cgroup_that_cannot_be_the_containers_own_is_a_conflict(#[case] value: serde_json::Value) {
    let mut config = parse(&value);
    assert_eq!(config.ensure_writable_cgroup().unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(config, parse(&value));
}
