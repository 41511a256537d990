use std::collections::BTreeSet;

use cgroupv2::{
    Controllers, Device, DeviceAccess, DeviceKind, DeviceRule, DeviceRules, IdSet, PageSize,
};
use proptest::prelude::*;
use rstest::rstest;

#[rstest]
#[case("64KB", Some("64KB"))]
#[case("1048576KB", Some("1GB"))]
#[case("1536MB", Some("1536MB"))]
#[case("64kB", None)]
#[case("0MB", None)]
#[case("02MB", None)]
#[case("+2MB", None)]
#[case("MB", None)]
#[case("99999999999GB", None)]
fn a_page_size_takes_its_largest_unit(#[case] text: &str, #[case] expected: Option<&str>) {
    assert_eq!(text.parse::<PageSize>().ok().map(|size| size.to_string()).as_deref(), expected);
}

#[rstest]
#[case("", Some(""))]
#[case("0-3,8\r\n", Some("0-3,8"))]
#[case("5,0-4294967295", Some("0-4294967295"))]
#[case("3-1", None)]
#[case("1-", None)]
#[case("0-7:2/4", None)]
#[case("4294967296", None)]
fn a_list_is_merged_or_refused(#[case] text: &str, #[case] expected: Option<&str>) {
    assert_eq!(text.parse::<IdSet>().ok().map(|set| set.to_string()).as_deref(), expected);
}

#[rstest]
#[case("allow c 1:3 r; allow a *:* w", true)]
#[case("allow a *:* rwm; deny c 1:* w", false)]
#[case("deny c 1:* w; allow a *:* rwm", true)]
#[case("allow a *:* rw; deny b 1:3 rwm; deny c 1:3 m", true)]
#[case("allow c 1:3 r", false)]
fn the_last_rule_decides_each_letter(#[case] rules: &str, #[case] allowed: bool) {
    let rules: DeviceRules = rules.split(';').map(|rule| rule.parse().unwrap()).collect();
    let both = DeviceAccess::READ | DeviceAccess::WRITE;
    assert_eq!(rules.allows(DeviceKind::Char, Device::new(1, 3), both), allowed);
}

#[test]
fn errors_and_handles_can_cross_threads() {
    fn shareable<T: Send + Sync + 'static>() -> usize {
        size_of::<T>()
    }
    assert_eq!(shareable::<cgroupv2::Error>(), size_of::<usize>());
    shareable::<(cgroupv2::Cgroup, cgroupv2::Watcher, cgroupv2::Sampler)>();
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_list_holds_what_its_ranges_do(ranges in prop::collection::vec((0..60u32, 0..5u32), 0..9)) {
        let text: Vec<_> = ranges.iter().map(|(first, more)| format!("{first}-{}", first + more)).collect();
        let ids: BTreeSet<_> = ranges.iter().flat_map(|(first, more)| *first..=first + more).collect();
        let set: IdSet = text.join(",").parse().unwrap();
        prop_assert!(set.iter().eq(ids.iter().copied()));
        prop_assert!((0..70).all(|id| set.contains(id) == ids.contains(&id)));
        prop_assert_eq!(&set.to_string().parse::<IdSet>().unwrap(), &set);
        prop_assert_eq!(ids.into_iter().collect::<IdSet>(), set);
    }

    #[test]
    fn a_rule_reads_back(text in r"(allow|deny) [abc] (\*|[1-9][0-9]{0,8}):(\*|0) (rw?m?|wm?|m|-)") {
        prop_assert_eq!(text.to_uppercase().parse::<DeviceRule>().unwrap().to_string(), text);
    }

    #[test]
    fn a_refusal_is_one_printable_line(text in r"[0-9a-z:,\-\n\x1b é]{0,12}") {
        let errors = [
            text.parse::<IdSet>().err(),
            text.parse::<PageSize>().err(),
            text.parse::<DeviceRule>().err(),
            text.parse::<Controllers>().err(),
        ];
        prop_assert!(errors.iter().flatten().all(|error| !error.to_string().contains(char::is_control)));
    }
}

#[test]
fn an_error_without_an_errno_has_no_source_and_converts_by_its_kind() {
    fn is_unwind_safe(_: &(impl std::panic::UnwindSafe + std::panic::RefUnwindSafe)) {}
    let error = "2mb".parse::<PageSize>().unwrap_err();
    is_unwind_safe(&error);
    assert!(std::error::Error::source(&error).is_none());
    let converted = std::io::Error::from(error);
    assert_eq!(converted.kind(), std::io::ErrorKind::InvalidInput);
    assert!(converted.downcast::<cgroupv2::Error>().is_ok());
}
