//! The volumes of a compose file survive a trip through flags, the lines of each fix are YAML
//! again, and no message holds a control character. The input is also read as `docker inspect`'s.
#![no_main]

use csiswarm::{Compose, Report, Severity, Snapshot, Verdict, Volume};

fn assert_printable(text: &str) {
    assert!(!text.contains(char::is_control), "{text:?}");
}

fn check(report: &Report) {
    for finding in report.findings() {
        assert_printable(finding.message());
        finding.fix().unwrap().split('\n').for_each(assert_printable);
        // YAML has no room for a key of over 1,024 characters.
        if let Some(lines) = finding.detail("compose").filter(|lines| lines.len() < 1024) {
            let heading = if lines.starts_with('-') { "volumes:\n" } else { "" };
            Compose::parse(format!("{heading}{lines}").as_bytes()).unwrap();
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let variables = [("PREFIX", "prod"), ("E", "")];
    match Compose::parse(bytes).and_then(|file| file.stack("web").variables(variables).plan()) {
        Ok(plan) => {
            check(plan.report());
            for volume in plan.volumes() {
                assert_printable(&volume.to_command());
                if let Ok(flags) = volume.to_flags() {
                    assert_eq!(&Volume::from_flags(flags).unwrap().0, volume);
                }
            }
        }
        Err(error) => assert_printable(&error.to_string()),
    }
    match Snapshot::parse(bytes).and_then(|snapshot| snapshot.diagnose(None)) {
        Ok(diagnosis) => {
            check(diagnosis.report());
            let mut refusing = diagnosis.nodes().iter().filter(|it| it.verdict() != Verdict::Yes);
            assert!(refusing.all(|node| !node.codes().is_empty()));
            let worst = diagnosis.report().findings().first().map(|finding| finding.severity());
            assert!(diagnosis.verdict() != Verdict::No || worst == Some(Severity::Error));
        }
        Err(error) => assert_printable(&error.to_string()),
    }
});
