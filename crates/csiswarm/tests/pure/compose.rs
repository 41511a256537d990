//! Compose files as people write and save them, and what is found in them.

use csiswarm::{Compose, Volume};
use proptest::prelude::*;
use rstest::rstest;
use serde_json::json;

use crate::{codes, json, plan, seeded};

const NEVER_CREATED: &str = include_str!("../data/never-made.yml");
const AS_WRITTEN: &str = include_str!("../data/as-written.yml");
const WORKING: &str = "-d democratic-csi-swarm --group system --label eu.cloudskeleton.volume=true \
    --label eu.cloudskeleton.volume.type=system --scope multi --sharing all \
    --required-bytes 10737418240 --topology-required eu.cloudskeleton.node=true --type mount";

#[test]
fn the_volume_that_is_never_created_has_three_problems_and_the_working_body() {
    let working = |name| Volume::from_flags(WORKING.split(' ').chain([name])).unwrap().0;
    let found = plan(NEVER_CREATED).unwrap();
    let problems = [
        "cluster-options-in-driver-opts",
        "cluster-volume-never-created",
        "stack-prefix-on-volume",
    ];
    assert_eq!(codes(found.report()), problems);
    assert_eq!(found.volumes(), [working("web_proxy")]);
    let fix = found.report().find(problems[1]).unwrap().fix().unwrap();
    assert!(fix.contains(&working("web_proxy").to_command()), "{fix}");

    let moved = plan(NEVER_CREATED.replace("driver_opts", "x-cluster-spec")).unwrap();
    assert_eq!((&codes(moved.report())[..], moved.volumes()), (&problems[1..], found.volumes()));

    let unnamed = Compose::parse(NEVER_CREATED.as_bytes()).unwrap().plan().unwrap();
    assert_eq!(unnamed.volumes(), [working("proxy")]);
    assert_eq!(unnamed.report().find(problems[2]).unwrap().detail("asked"), Some("<stack>_proxy"));
}

#[test]
fn anchors_merges_variables_and_both_forms_of_label_are_read() {
    let found = plan(AS_WRITTEN).unwrap();
    let commands: Vec<_> = found.volumes().iter().map(Volume::to_command).collect();
    assert_eq!(
        commands,
        [
            "docker volume create --driver nfs --type mount --group files --scope multi --sharing \
             all --required-bytes 10737418240 --label backup= --label tier=data web_media",
            "docker volume create --driver nfs --type mount --scope multi --sharing all --opt \
             type=ssd --label public=no --label release=1.10 prod-db",
        ]
    );
    let mounts = found.mounts().iter().map(|it| (it.source(), it.target(), it.is_read_only()));
    assert_eq!(Vec::from_iter(mounts), [("web_media", "/data", false), ("prod-db", "/db", true)]);
}

#[rstest]
#[case::crlf(|text: &str| text.replace('\n', "\r\n").into())]
#[case::bom(|text: &str| format!("\u{feff}{text}").into())]
#[case::utf16(|text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect())]
#[case::no_last_newline(|text: &str| text.trim_end().into())]
#[case::trailing_blanks(|text: &str| text.replace('\n', " \t\n").into())]
#[case::second_document(|text: &str| format!("{text}---\nvolumes: 1\n").into())]
#[case::capitals(|text: &str| text.replace(": multi", ": Multi").replace("10G", "10gb").into())]
fn how_a_file_is_saved_makes_no_difference(#[case] save: fn(&str) -> Vec<u8>) {
    for text in [NEVER_CREATED, AS_WRITTEN] {
        assert_eq!(plan(save(text)).unwrap(), plan(text).unwrap());
    }
}

#[rstest]
#[case("$PREFIX.${PREFIX}$$", "prod.prod$", None)]
#[case("${EMPTY:-a}${EMPTY-b}${UNSET-c}${PREFIX:-d}", "acprod", None)]
#[case("${PREFIX:?}${EMPTY?}", "prod", None)]
#[case("a${UNSET}$UNSET", "a", Some("unset-variable"))]
#[case("${UNSET:-${PREFIX:-x}}", "prod", Some("interpolation-differs"))]
#[case("${PREFIX:+a}${UNSET+b}", "a", Some("interpolation-differs"))]
#[case("$PREFIX-db", "prod-db", Some("interpolation-differs"))]
fn variables(#[case] text: &str, #[case] name: &str, #[case] code: Option<&str>) {
    let found = plan(stack(MOUNT, "", &format!("{{name: '{text}'}}"))).unwrap();
    assert_eq!(found.mounts()[0].source(), name);
    assert_eq!(codes(found.report()), Vec::from_iter(code));
}

#[rstest]
#[case("driver_opts: {password: 'VALUE'}", "driver_opts")]
#[case("x-cluster-spec: {access_mode: {mount_volume: {mount_flags: ['VALUE']}}}", "mount_flags")]
#[case("x-cluster-spec: {secrets: [{key: k, secret: 'VALUE'}]}", "secrets")]
#[case("x-cluster-spec: {secret: 'k=VALUE'}", "secret")]
fn a_variable_in_a_secret_is_located_and_not_named(#[case] keys: &str, #[case] key: &str) {
    let file =
        |value| stack(MOUNT, "", &format!("{{driver: d, {}}}", keys.replace("VALUE", value)));
    let found = plan(file("a$hunter2")).unwrap();
    let expected = format!("a variable in {key} is not set, so its value is empty (line 6)");
    assert_eq!(found.report().find("unset-variable").unwrap().message(), expected);
    let error = plan(file("a${hunter2?}")).unwrap_err();
    assert!(!format!("{found:?} {error} {error:?}").contains("hunter2"));
}

#[test]
fn each_line_with_an_unset_variable_is_reported() {
    let volume = "\n    driver: d\n    driver_opts:\n      a: $A\n      b: $B\n    x-cluster-spec: {group: $C}";
    let said = plan(stack(MOUNT, "", volume)).unwrap().report().to_string();
    for part in ["empty (line 9)", "empty (line 10)", "the variable C is not set"] {
        assert!(said.contains(part), "{said}");
    }
}

const MOUNT: &str = "{type: cluster, source: v, target: /v}";
const NEVER: &str = "cluster-volume-never-created";

fn stack(mounts: &str, deploy: &str, volume: &str) -> String {
    format!(
        "services:\n  a:\n    deploy: {{{deploy}}}\n    volumes: [{mounts}]\nvolumes:\n  v: {volume}"
    )
}

fn spec(keys: &str) -> String {
    format!("{{name: v, driver: d, x-cluster-spec: {{{keys}}}}}")
}

#[rstest]
#[case(MOUNT, "", "{external: true}", &[])]
#[case(MOUNT, "", "{external: {name: other}}", &[])]
#[case(MOUNT, "", "{external: true, x-cluster-spec: {group: g}}", &[])]
#[case("'v:/v', '${UNSET:?}:/x'", "", "{driver: local, driver_opts: {type: nfs, sharing: x}}", &[])]
#[case("'v:/v'", "", "{driver: rclone, driver_opts: {group: '${UNSET}', scope: drive}}", &[])]
#[case(MOUNT, "", "", &[NEVER, "stack-prefix-on-volume"])]
#[case(MOUNT, "", "{external: true, driver: d}", &["external-volume-has-options"])]
#[case(MOUNT, "", "{name: v, x-cluster-spec: {}}", &["cluster-driver-missing", NEVER])]
#[case(MOUNT, "", &spec("access_mode: {scope: multi}"), &["no-csi-access-mode", NEVER])]
#[case(MOUNT, "", &spec("access_mode: {scope: many}"), &["unknown-scope", NEVER])]
#[case(MOUNT, "", &spec("access_mode: {block_volume: {}, mount_volume: {}}"), &["two-access-types", NEVER])]
#[case(MOUNT, "", &spec("capacity: 1G"), &["unknown-cluster-key", NEVER])]
#[case(MOUNT, "", &spec("capacity_range: {limit_bytes: 9}"), &["size-must-be-string", NEVER])]
#[case(MOUNT, "", &spec("access_mode: {block_volume: {}}"), &[NEVER, "block-volume-unusable"])]
#[case(MOUNT, "", &spec("availability: pause"), &[NEVER, "volume-created-inactive"])]
#[case("{type: cluster, source: v, target: /v, read_only: true}", "", &spec("sharing: onewriter"), &[NEVER, "read-only-not-enforced"])]
#[case("{type: cluster, source: v, target: /v, read_only: true}", "", &spec("sharing: readonly"), &[NEVER])]
#[case(MOUNT, "replicas: 2", &spec(""), &[NEVER, "volume-oversubscribed"])]
#[case(MOUNT, "replicas: 2", &spec("sharing: onewriter"), &[NEVER, "volume-oversubscribed"])]
#[case(MOUNT, "replicas: 2", &spec("sharing: all"), &[NEVER])]
#[case(MOUNT, "mode: global", &spec("sharing: all"), &[NEVER, "volume-oversubscribed"])]
#[case("'v:/v:ro'", "", &spec(""), &["mount-type-not-cluster", NEVER])]
#[case("{type: volume, source: v, target: /v}", "", &spec(""), &["mount-type-not-cluster", NEVER])]
#[case("{type: csi, source: v, target: /v}", "", "{external: true}", &["unknown-mount-type"])]
#[case("{type: clustre, source: v, target: /v}", "", "{external: true}", &["unknown-mount-type"])]
#[case("{type: cluster, target: /v}", "", "", &["invalid-cluster-mount"])]
#[case("{type: cluster, source: 'group:g', target: /v, bind: {}}", "", "", &["invalid-cluster-mount"])]
#[case(&format!("{MOUNT}, '/a:/a'"), "", "{external: true}", &["cluster-mount-not-last"])]
fn findings(
    #[case] mounts: &str,
    #[case] deploy: &str,
    #[case] volume: &str,
    #[case] all: &[&str],
) {
    assert_eq!(codes(plan(stack(mounts, deploy, volume)).unwrap().report()), all);
}

#[test]
fn a_number_is_a_size_under_any_schema_and_a_problem_only_under_the_new_ones() {
    let file = stack(MOUNT, "", &spec("capacity_range: {required_bytes: 1024}"));
    for (version, is_refused) in [("3.9", false), ("3.10", true), ("3", true)] {
        let found = plan(format!("version: '{version}'\n{file}")).unwrap();
        assert_eq!(found.volumes()[0].required_bytes(), Some(1024));
        assert_eq!(found.report().find("size-must-be-string").is_some(), is_refused);
    }
}

#[rstest]
#[case("driver_opts: {password: $PASSWORD, sharing: all}", "--opt password=\"${OPT_PASSWORD:?}\"")]
#[case("driver_opts: {url: 'smb://me:hunter2@nas'}", "--opt url=\"${OPT_URL:?}\"")]
#[case("driver_opts: {url: '//me%hunter2@nas'}", "--opt url=\"${OPT_URL:?}\"")]
#[case("driver_opts: {o: 'username=me%hunter2'}", "--opt o=\"${OPT_O:?}\"")]
#[case("x-cluster-spec: {secrets: [{key: k, secret: hunter2}]}", "--secret k=\"${SECRET_K:?}\"")]
#[case("x-cluster-spec: {access_mode: {mount_volume: {mount_flags: [pass=hunter2]}}}", "${BODY:?")]
fn a_password_is_in_the_body_and_in_no_finding(#[case] keys: &str, #[case] placeholder: &str) {
    let found = plan(stack(MOUNT, "", &format!("{{driver: d, {keys}}}"))).unwrap();
    assert!(found.volumes()[0].to_body().contains("hunter2"));
    assert!(!format!("{found:?}").contains("hunter2"));
    assert!(found.report().to_string().contains(placeholder), "{}", found.report());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_lines_of_a_fix_work_for_any_name(key in "[^\\x00]{1,8}|true|no|1|<<|~", stack in "[a-z$ \"]{0,3}x") {
        let quoted = |text: &str| {
            let escaped = text.chars().map(|c| format!("\\U{:08x}", u32::from(c)));
            format!("\"{}\"", escaped.collect::<String>())
        };
        let source = quoted(&key.replace('$', "$$"));
        let services = format!("services: {{a: {{volumes: [{{type: cluster, source: {source}, target: /v}}]}}}}");
        let read = |volumes: &str| {
            Compose::parse(format!("{services}\n{volumes}").as_bytes()).unwrap().stack(&stack).plan().unwrap()
        };
        let before = read(&format!("volumes: {{{}: {{driver: d}}}}", quoted(&key)));
        for (code, name) in [(NEVER, before.volumes()[0].name()), ("stack-prefix-on-volume", &key)] {
            let after = read(before.report().find(code).unwrap().detail("compose").unwrap());
            prop_assert!(after.report().findings().is_empty());
            prop_assert_eq!(&json(after.mounts()[0].to_body())["Source"], &json!(name));
        }
    }
}

#[rstest]
#[case("a a b", true)]
#[case("a a group:g", true)]
#[case("a b a b", false)]
#[case("group:g group:g a", false)]
fn a_volume_that_is_mounted_twice_keeps_a_later_one_away(
    #[case] sources: &str,
    #[case] warns: bool,
) {
    let mount = |(source, at)| format!("{{type: cluster, source: '{source}', target: /{at}}}");
    let mounts = Vec::from_iter(sources.split(' ').zip(0..).map(mount)).join(", ");
    let volumes = "volumes: {a: {external: true}, b: {external: true}}";
    let file = format!("services: {{app: {{volumes: [{mounts}]}}}}\n{volumes}");
    let plan = Compose::parse(file.as_bytes()).unwrap().plan().unwrap();
    assert_eq!(codes(plan.report()), Vec::from_iter(warns.then_some("volume-mounted-twice")));
}
