//! Reading files, and editing them with nothing lost.

use ocispec_helpers::{BindRequest, Check, Config, Document, ErrorKind, Fix, MountPropagation};
use rstest::rstest;

const BEFORE: &str = r#"
{
	"z": [1.50, 1e999, 18446744073709551616, "\u00e9\ud800", {"a": 1, "a": 2}],
	"mounts": [
		{"options": [ "r\u0062ind", "nosuid" ], "x-vendor": null, "source": "\/s", "destination": "/a/b"},
		{
			"destination": "/a",
			"source": "/t",
			"options": [
				"rbind"
			]
		}
	],
	"linux": {
		"namespaces": [{"type": "mount"}, {"type": "future"}]
	}
}
"#;

const AFTER: &str = r#"
{
	"z": [1.50, 1e999, 18446744073709551616, "\u00e9\ud800", {"a": 1, "a": 2}],
	"mounts": [
		{
			"destination": "/a",
			"source": "/t",
			"options": [
				"rbind",
				"rprivate"
			]
		},
		{"options": [ "r\u0062ind", "nosuid", "rshared" ], "x-vendor": null, "source": "\/s", "destination": "/a/b"},
		{
			"destination": "/\"new\n",
			"type": "bind",
			"source": "/u",
			"options": [
				"rbind",
				"rprivate"
			]
		}
	],
	"linux": {
		"namespaces": [{"type": "mount"}, {"type": "future"}],
		"rootfsPropagation": "shared"
	}
}
"#;

#[rstest]
#[case("", "\n", "\t")]
#[case("\u{feff}", "\r\n", "    ")]
fn only_the_edited_values_change(#[case] mark: &str, #[case] ending: &str, #[case] indent: &str) {
    let saved = |text: &str| text.replace('\n', ending).replace('\t', indent);
    let mut config = Document::parse((mark.to_owned() + &saved(BEFORE)).as_bytes()).unwrap();
    Fix::new().bidirectional("/a/b").apply(&mut config).unwrap();
    config.ensure_bind(&BindRequest::new("/u", "/\"new\n", MountPropagation::None)).unwrap();
    assert_eq!(config.as_str(), saved(AFTER));
}

#[rstest]
#[case("{}", r#"{"mounts":[M],"linux":{"rootfsPropagation":"rslave"}}"#)]
#[case(
    r#"{"Linux": null, "mounts": null}"#,
    r#"{"Linux": {"rootfsPropagation":"rslave"}, "mounts": [M]}"#
)]
fn absent_fields_are_made(#[case] before: &str, #[case] after: &str) {
    let mount = r#"{"destination":"/a","type":"bind","source":"/s","options":["rbind","rslave"]}"#;
    let mut config = Document::parse(before.as_bytes()).unwrap();
    config.ensure_bind(&BindRequest::new("/s", "/a", MountPropagation::HostToContainer)).unwrap();
    assert_eq!(config.as_str(), after.replace('M', mount));
}

#[rstest]
#[case(b"{\n \"a\": 1,\n}", "line 3 column 1")]
#[case(b"{} {}", "trailing characters at line 1 column 4")]
#[case(b"{\"a\":\n\"\xff\"}", "not UTF-8 at line 2 column 2")]
#[case(b"[]", "the top level must be an object, not an array")]
#[case(br#"{"mounts": {}}"#, "mounts must be an array, not an object (line 1 column 12)")]
#[case(br#"{"mounts": [{}]}"#, "mounts[0] has no destination")]
#[case(br#"{"mounts": [], "Mounts": []}"#, "Mounts is given twice")]
#[case(br#"{"linux": {"rootfsPropagation": true}}"#, "linux.rootfsPropagation must be a string")]
#[case(
    br#"{"linux": {"uidMappings": [{"size": -1}]}}"#,
    "linux.uidMappings[0].size must be a whole"
)]
fn a_fault_is_placed(#[case] text: &[u8], #[case] expected: &str) {
    let error = Document::parse(text).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Malformed);
    assert!(error.to_string().contains(expected), "{error}");
}

#[test]
fn each_limit_is_exact() {
    let nested = |depth| {
        format!(r#"{{"[": "\"[", "a": {}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1))
    };
    let padded = |size| "{}".to_owned() + &" ".repeat(size - 2);
    let mounts =
        |count| format!(r#"{{"mounts": [{}]}}"#, vec![r#"{"destination": "/a"}"#; count].join(","));
    let limits: [(&dyn Fn(usize) -> String, usize); 3] = [
        (&nested, Document::MAX_DEPTH),
        (&padded, Document::MAX_BYTES),
        (&mounts, Document::MAX_MOUNTS),
    ];
    for (text, limit) in limits {
        Document::parse(text(limit).as_bytes()).unwrap();
        assert_eq!(
            Document::parse(text(limit + 1).as_bytes()).unwrap_err().kind(),
            ErrorKind::TooLarge
        );
    }
}

#[test]
fn another_systems_config_is_left_alone() {
    let text = br#"{"freebsd": {}, "mounts": [{"destination": "/a/b"}, {"destination": "/a"}]}"#;
    let mut config = Document::parse(text).unwrap();
    assert!(Check::new().run(&config).unwrap().unchecked()[0].contains("not for Linux"));
    assert!(Fix::new().apply(&mut config).unwrap().list().is_empty());
    assert_eq!(config.ensure_writable_cgroup().unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn a_change_that_would_pass_the_limit_is_not_made() {
    let text = format!("{{}}{}", " ".repeat(Document::MAX_BYTES - 2));
    let mut config = Document::parse(text.as_bytes()).unwrap();
    let error = config.ensure_writable_cgroup().unwrap_err();
    assert!(error.to_string().contains("the change would take it past 16 MiB"), "{error}");
    assert!(error.kind() == ErrorKind::TooLarge && config.as_str() == text);
}

#[test]
fn an_error_has_its_source_and_converts_to_an_io_error() {
    use std::error::Error as _;
    use std::io;

    let not_json = Document::parse(b"{").unwrap_err();
    assert!(not_json.source().unwrap().is::<serde_json::Error>());

    let mounts = ocispec_helpers::Mounts::new(&Document::parse(b"{}").unwrap(), "/").unwrap();
    let error = mounts.apply("/no/such/rootfs", std::time::Instant::now()).unwrap_err();
    let source = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!((source.kind(), source.raw_os_error()), (io::ErrorKind::NotFound, error.errno()));
    let message = error.to_string();
    let converted = io::Error::from(error);
    assert_eq!((converted.kind(), converted.to_string()), (io::ErrorKind::NotFound, message));
}
