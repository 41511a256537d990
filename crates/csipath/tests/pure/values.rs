//! Access modes, capabilities, endpoints, ids and `vol_data.json`.

use csipath::ErrorKind::{self, InvalidInput, Malformed, TooLarge, Unsupported};
use csipath::kubelet::{self, VolData};
use csipath::{AccessMode, AccessType, Capability, Endpoint, HostPath, MountVolume, nomad, swarm};
use rstest::rstest;

#[rstest]
#[case(1, "SINGLE_NODE_WRITER", true, Some("ReadWriteOnce"), Some("single none"))]
#[case(2, "SINGLE_NODE_READER_ONLY", true, None, Some("single readonly"))]
#[case(3, "MULTI_NODE_READER_ONLY", true, Some("ReadOnlyMany"), Some("multi readonly"))]
#[case(4, "MULTI_NODE_SINGLE_WRITER", true, None, Some("multi onewriter"))]
#[case(5, "MULTI_NODE_MULTI_WRITER", true, Some("ReadWriteMany"), Some("multi all"))]
#[case(6, "SINGLE_NODE_SINGLE_WRITER", false, Some("ReadWriteOncePod"), None)]
#[case(7, "SINGLE_NODE_MULTI_WRITER", false, Some("ReadWriteOnce"), None)]
fn modes_convert_both_ways(
    #[case] number: i32,
    #[case] mode: AccessMode,
    #[case] in_nomad: bool,
    #[case] kubernetes: Option<&str>,
    #[case] swarm: Option<&str>,
) {
    assert_eq!((AccessMode::try_from(number).unwrap(), i32::from(mode)), (mode, number));
    assert_eq!(mode.allows_several_targets(), [3, 4, 5, 7].contains(&number));
    assert_eq!(mode.to_nomad().ok().map(|word| word.parse().unwrap()), in_nomad.then_some(mode));
    assert_eq!(mode.to_kubernetes().ok().map(kubelet::AccessMode::as_str), kubernetes);
    if let Some(word) = kubernetes {
        assert_eq!(AccessMode::from_kubernetes(word.parse().unwrap(), number > 5), mode);
    }
    let pair = mode.to_swarm().ok();
    assert_eq!(pair.map(|(scope, sharing)| format!("{scope} {sharing}")).as_deref(), swarm);
    if let Some((scope, sharing)) = pair {
        assert_eq!(AccessMode::from_swarm(scope, sharing).unwrap(), mode);
    }
}

#[test]
fn invalid_values_are_rejected() {
    let reader = AccessMode::MultiNodeReaderOnly;
    let capability = |access_type, options| Capability::new(access_type, reader, options);
    let flags = |bytes| MountVolume::new().mount_flags(["s".repeat(bytes)]);
    assert!(capability(AccessType::Mount, flags(4096)).is_ok());
    let errors = [
        (AccessMode::try_from(0).unwrap_err(), InvalidInput, "UNKNOWN"),
        (AccessMode::try_from(8).unwrap_err(), InvalidInput, "8"),
        ("multiple".parse::<swarm::Scope>().unwrap_err(), InvalidInput, "single, multi"),
        (
            nomad::Usage::new(AccessType::Mount, reader, false).unwrap_err(),
            InvalidInput,
            "read_only",
        ),
        (AccessMode::SingleNodeMultiWriter.to_nomad().unwrap_err(), Unsupported, "nearest"),
        (capability(AccessType::Block, flags(9)).unwrap_err(), InvalidInput, "not mounted"),
        (capability(AccessType::Mount, flags(4097)).unwrap_err(), TooLarge, "4097"),
        (HostPath::new("/a/../b").unwrap_err(), InvalidInput, ".."),
        (HostPath::new("a").unwrap_err(), InvalidInput, "absolute"),
        (kubelet::Layout::new("/k", "a/b").unwrap_err(), InvalidInput, "driver"),
        (nomad::Layout::new("/n", nomad::PluginType::Node, "..").unwrap_err(), InvalidInput, ".."),
        ("1".parse::<csipath::Version>().unwrap_err(), InvalidInput, "version"),
    ];
    for (error, kind, part) in errors {
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(part) && !error.to_string().contains("sss"), "{error}");
    }
}

#[rstest]
fn endpoints_in_their_usual_spellings(
    #[values(
        "unix:///csi/csi.sock",
        "unix://csi/csi.sock",
        "unix:/csi/csi.sock",
        "unix:////csi//csi.sock",
        "UNIX:///csi/csi.sock\r\n",
        "/csi/csi.sock"
    )]
    endpoint: Endpoint,
) {
    assert_eq!(endpoint.to_string(), "unix:///csi/csi.sock");
}

#[rstest]
#[case("", InvalidInput)]
#[case("unix://", InvalidInput)]
#[case("unix:csi.sock", InvalidInput)]
#[case("unix:///csi\n/csi.sock", InvalidInput)]
#[case("unix://./csi.sock", InvalidInput)]
#[case("unix:///a/../csi.sock", InvalidInput)]
#[case("tcp://user:hunter2@127.0.0.1:10000", Unsupported)]
fn other_endpoints_are_refused(#[case] text: &str, #[case] kind: ErrorKind) {
    let error = text.parse::<Endpoint>().unwrap_err();
    assert_eq!((error.kind(), error.to_string().contains("hunter2")), (kind, false));
}

#[cfg(target_os = "linux")]
#[test]
fn the_socket_limit_is_that_of_the_standard_library() {
    for length in [107, 108] {
        let path = format!("/{}", "s".repeat(length - 1));
        let fits = std::os::unix::net::SocketAddr::from_pathname(&path).is_ok();
        let refusal = path.parse::<Endpoint>().err().map(|error| error.finding().unwrap().code());
        assert_eq!(refusal, (!fits).then_some("socket-path-too-long"));
    }
}

#[test]
fn vol_data_is_read() {
    let text = "\u{feff}{\"attachmentID\":\"csi-1\",\"driverName\":\"nfs\",\"nodeName\":\"n\",\r\n\
        \"specVolID\":\"pv\",\"volumeHandle\":\"h\",\"volumeLifecycleMode\":\"Ephemeral\",\"new\":\"\"}\r\n";
    let data = VolData::parse(text.as_bytes()).unwrap();
    assert_eq!((data.driver(), data.volume_handle(), data.is_ephemeral()), ("nfs", "h", true));
    assert_eq!(
        [data.volume(), data.node(), data.attachment_id(), data.selinux_context()],
        [Some("pv"), Some("n"), Some("csi-1"), None]
    );
}

#[rstest]
#[case("", Malformed, "empty")]
#[case("\0\0\0", Malformed, "empty")]
#[case("{\"driverName\":", Malformed, "not JSON")]
#[case("[]", Malformed, "object")]
#[case("{\"driverName\":\"d\"}", Malformed, "volumeHandle")]
#[case("{\"driverName\":1}", Malformed, "not a string")]
#[case(&"[".repeat(VolData::MAX_BYTES), Malformed, "recursion")]
#[case(&" ".repeat(VolData::MAX_BYTES + 1), TooLarge, "limit")]
fn bad_vol_data_says_why(#[case] text: &str, #[case] kind: ErrorKind, #[case] part: &str) {
    let error = VolData::parse(text.as_bytes()).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(part), "{error}");
}
