//! Files that are broken, or too large.

use csiswarm::ErrorKind::{self, Malformed, NotFound, TooLarge};
use csiswarm::{Compose, Snapshot};
use proptest::prelude::*;
use rstest::rstest;

use crate::{plan, seeded};

fn volume(keys: &str) -> String {
    format!("volumes:\n  v:\n    x-cluster-spec: {{}}\n    {keys}\n")
}

#[rstest]
#[case("", Malformed, None, "empty")]
#[case("hunter2", Malformed, Some(1), "no compose file")]
#[case("volumes: [hunter2]", Malformed, Some(1), "must be a mapping")]
#[case("services:\n  a:\n    volumes: hunter2", Malformed, Some(3), "must be a list")]
#[case("services:\n  a: \"hunter2\n", Malformed, Some(2), "quote")]
#[case("services:\n  a: *hunter2\n", Malformed, Some(2), "anchor")]
#[case("services:\n  a: @hunter2\n", Malformed, Some(2), "needs quotes")]
#[case("services:\n\ta: hunter2\n", Malformed, Some(2), "tab")]
#[case("services: &a\n  a: *a\n", Malformed, Some(2), "inside its anchor")]
#[case("services:\n  <<: hunter2\n", Malformed, Some(2), "merges a mapping")]
#[case(&volume("name: a\n    name: hunter2"), Malformed, Some(5), "line 4 too")]
#[case(&volume("driver_opts: {password: hunter2$}"), Malformed, Some(4), "$$")]
#[case(&volume("driver_opts: {password: '${hunter2!}'}"), Malformed, Some(4), "followed by")]
#[case(&volume("driver_opts: {password: [hunter2]}"), Malformed, Some(4), "one value")]
#[case(&volume("external: hunter2"), Malformed, Some(4), "true or false")]
#[case(&volume("name: ${NAME:?hunter2}"), NotFound, Some(4), "variable NAME")]
#[case(&volume(&format!("name: {}{}", "${A-".repeat(9), "}".repeat(9))), TooLarge, Some(4), "nested")]
#[case(&format!("volumes: {}", "[".repeat(100_000)), TooLarge, Some(1), "nested")]
#[case(&format!("volumes:\n{}", "- ".repeat(64) + "a"), TooLarge, Some(2), "nested")]
#[case(&" ".repeat(Compose::MAX_BYTES + 1), TooLarge, None, "4 MiB")]
fn a_broken_file_says_where_and_why_but_not_what(
    #[case] file: &str,
    #[case] kind: ErrorKind,
    #[case] line: Option<usize>,
    #[case] part: &str,
) {
    let error = plan(file).unwrap_err();
    assert_eq!((error.kind(), error.line()), (kind, line), "{error}");
    assert!(
        error.to_string().contains(part) && !format!("{error:?}").contains("hunter2"),
        "{error}"
    );
}

#[test]
fn aliases_can_make_a_file_neither_huge_nor_deep() {
    for (width, part) in [(9, "aliases"), (1, "nested")] {
        let mut file = String::from("volumes:\nx0: &x0 [a]\n");
        for level in 1..100 {
            let items = vec![format!("*x{}", level - 1); width].join(",");
            file += &format!("x{level}: &x{level} [{items}]\n");
        }
        let error = plan(file).unwrap_err();
        assert!(error.kind() == TooLarge && error.to_string().contains(part), "{error}");
    }
}

#[test]
fn nested_merges_count_towards_the_limit() {
    let keys: Vec<_> = (0..1000).map(|number| format!("k{number}: 1")).collect();
    let nest = format!("- {}*x{}\n", "{<<: ".repeat(60), "}".repeat(60));
    let file = format!("x: &x {{{}}}\nvolumes:\n{}", keys.join(","), nest.repeat(10));
    assert_eq!(plan(file).unwrap_err().kind(), TooLarge);
}

#[test]
fn variables_cannot_make_a_file_huge() {
    let file = Compose::parse(volume(&format!("driver: {}", "$A".repeat(100))).as_bytes()).unwrap();
    assert_eq!(file.variables([("A", "a".repeat(1 << 20))]).plan().unwrap_err().kind(), TooLarge);
}

#[test]
fn thousands_of_volumes_may_share_an_anchor() {
    let mut file = String::from("x-v: &v {driver: d, x-cluster-spec: {group: g}}\nvolumes:\n");
    file.extend((0..5000).map(|number| format!("  v{number}: {{<<: *v}}\n")));
    assert_eq!(plan(file).unwrap().volumes()[4999].name(), "web_v4999");
}

#[rstest]
#[case(b"[{\"Spec\": ", "not the JSON")]
#[case(b"[\"hunter2\"]", "not the docker inspect")]
#[case(b"{\"Description\": {\"Hostname\": [\"hunter2\"]}}", "Description.Hostname")]
#[case(b"\xff", "UTF-8")]
fn broken_inspect_output_says_why(#[case] bytes: &[u8], #[case] part: &str) {
    let error = Snapshot::parse(bytes).unwrap_err().to_string();
    assert!(error.contains(part) && !error.contains("hunter2"), "{error}");
}

#[test]
fn one_huge_object_is_refused_where_many_small_ones_are_read() {
    let node = |bytes| format!(r#"{{"Description": {{}}, "x": "{}"}}"#, "x".repeat(bytes));
    Snapshot::parse(format!("[{0}, {0}, {0}]", node(1 << 20)).as_bytes()).unwrap();
    let error = Snapshot::parse(format!("[{}]", node(2 << 20)).as_bytes()).unwrap_err();
    assert_eq!(error.kind(), csiswarm::ErrorKind::TooLarge);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_file_gives_printable_text(at in 0usize..900, cut in 0usize..9, put in "[-:{}\\[\\]&*$!<\n \u{1b}é]{0,3}") {
        let file = include_str!("../data/as-written.yml");
        let text = match plan([&file[..at], &put, &file[at + cut..]].concat()) {
            Ok(plan) => plan.report().to_string(),
            Err(error) => error.to_string(),
        };
        prop_assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    }
}
