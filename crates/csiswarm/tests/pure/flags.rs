//! From flags and back.

use csiswarm::{
    AccessType, Availability, ErrorKind, Scope, Sharing, Topology, Volume, VolumeBuilder,
};
use proptest::prelude::*;
use rstest::rstest;

use crate::{codes, json, seeded};

fn read(line: &str) -> csiswarm::Result<(Volume, csiswarm::Report)> {
    Volume::from_flags(line.split(' '))
}

#[rstest]
#[case("docker volume create -d nfs --type mount -o a=b db")]
#[case("db --driver=nfs --type=mount --opt=a=b")]
#[case("-dnfs -oa=b --type block --type mount --name db")]
#[case("-d=nfs --type mount -o a=c -o a=b -- db")]
fn every_spelling_of_a_flag_is_read(#[case] line: &str) {
    let expected = VolumeBuilder::new("db", "nfs", AccessType::Mount).driver_opt("a", "b");
    assert_eq!(read(line).unwrap().0, expected.build().unwrap());
}

#[rstest]
#[case("512", Some(512))]
#[case("512b", Some(512))]
#[case("1.5 k", Some(1536))]
#[case("2MB", Some(2 << 20))]
#[case("1gIb", Some(1 << 30))]
#[case("1e3", Some(1000))]
#[case("8191P", Some(8191 << 50))]
#[case("8192P", None)]
#[case("10Gi", None)]
#[case("1bb", None)]
#[case("-1", None)]
#[case("1,5G", None)]
#[case("inf", None)]
#[case("", None)]
fn sizes(#[case] text: &str, #[case] bytes: Option<u64>) {
    let read = Volume::from_flags(["-dx", "--limit-bytes", text, "v"]);
    let read = read.map(|(it, _)| it.limit_bytes()).map_err(|it| it.finding().unwrap().code());
    assert_eq!(read, bytes.map(Some).ok_or("invalid-size"));
}

#[rstest]
#[case("-dx v", Some("not-a-cluster-volume"))]
#[case("--type mount v", Some("cluster-driver-missing"))]
#[case("-dx --type mount", Some("invalid-volume-name"))]
#[case("-dx --scope multi v", Some("no-csi-access-mode"))]
#[case("-dx --scope Multi --sharing all v", Some("unknown-scope"))]
#[case("-dx --sharing read-only v", Some("unknown-sharing"))]
#[case("-dx --availability paused v", Some("unknown-availability"))]
#[case("-dx --required-bytes 2G --limit-bytes 1G v", Some("limit-below-required"))]
#[case("-dx --type mount --topology-required zone v", Some("invalid-topology"))]
#[case("-dx --type mount --secret hunter2 v", Some("invalid-secret"))]
#[case("-dx --type mount -o =hunter2 v", Some("invalid-volume-text"))]
#[case("-dx --type mount --password=hunter2 v", None)]
#[case("-dx --type mount -phunter2 v", None)]
#[case("-dx --type mount -o password=my hunter2 v", None)]
#[case("-dx v --type", None)]
fn bad_flags_are_refused_without_their_secrets(#[case] line: &str, #[case] code: Option<&str>) {
    let error = read(line).unwrap_err();
    assert_eq!(error.finding().map(|finding| finding.code()), code);
    assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
}

#[test]
fn what_the_manager_or_the_plugin_would_refuse_is_a_warning() {
    let line =
        "-dx --group g --secret pw=hunter2 --topology-required z=a --topology-preferred z=b v";
    let (volume, report) = read(line).unwrap();
    let expected =
        ["secret-not-an-id", "preferred-topology-not-required", "block-volume-by-default"];
    assert_eq!(codes(&report), expected);
    assert!(!format!("{volume:?} {report:?}").contains("hunter2"));
}

#[rstest]
#[case("-dx --type block v", "block-volume-unusable", true)]
#[case("-dx --type mount --availability pause v", "volume-created-inactive", false)]
#[case("-dx --type mount --availability drain v", "volume-created-inactive", false)]
fn what_swarm_mishandles_is_reported(
    #[case] line: &str,
    #[case] code: &str,
    #[case] is_clean: bool,
) {
    let (_, report) = read(line).unwrap();
    assert_eq!((codes(&report), report.is_clean()), (vec![code], is_clean));
}

#[test]
fn what_flags_cannot_express_is_sent_with_curl() {
    let start = || VolumeBuilder::new("v", "x", AccessType::Mount);
    for builder in [
        start().fs_type("xfs"),
        start().mount_flags(["noatime"]),
        start().topology_required(Topology::from_iter([("zone", "a,b")])),
        start().label("a b", "c"),
        start().driver_opt("a=b", "c"),
        start().required_bytes((1 << 53) + 1),
    ] {
        let volume = builder.build().unwrap();
        assert_eq!(volume.to_flags().unwrap_err().kind(), ErrorKind::Unsupported);
        assert!(volume.to_command().starts_with("curl "));
    }
    let error = VolumeBuilder::new("v", "x", AccessType::Block).fs_type("xfs").build().unwrap_err();
    assert_eq!(error.finding().unwrap().code(), "invalid-mount-options");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn writing_then_reading_is_the_identity(
        (name, driver, group) in ("-?[^\\x00]{1,8}", "-?[a-z]{1,4}", "[^\\x00]{0,8}"),
        pairs in prop::collection::vec(("[^\\x00=, \t]{1,6}", "[^\\x00,]{0,6}"), 1..4),
        (is_block, is_paused, is_multi) in any::<(bool, bool, bool)>(),
        bytes in 0u64..1 << 53,
    ) {
        let mut builder = VolumeBuilder::new(name, driver, if is_block { AccessType::Block } else { AccessType::Mount })
            .group(group)
            .scope(if is_multi { Scope::Multi } else { Scope::Single })
            .sharing(Sharing::OneWriter)
            .availability(if is_paused { Availability::Pause } else { Availability::Active })
            .required_bytes(bytes)
            .topology_required(pairs.iter().cloned().collect());
        for (key, value) in &pairs {
            builder = builder.label(key, value).driver_opt(key, value).secret(key, value);
        }
        let volume = builder.build().unwrap();
        prop_assert_eq!(&Volume::from_flags(volume.to_flags().unwrap()).unwrap().0, &volume);
        prop_assert_eq!(&json(volume.to_body())["Name"], volume.name());
        prop_assert!(!volume.to_command().contains(char::is_control));
    }
}
