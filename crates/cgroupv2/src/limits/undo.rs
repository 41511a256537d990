//! The write that takes another back.

use super::Write;
use super::planner::is_keyed;

/// The value that restores what `write` changes, given the file's text `before` it.
pub(super) fn inverse(write: &Write, before: &str) -> Option<String> {
    let file = write.file();
    if file == "cpuset.cpus.partition" {
        // It may go on with "invalid (reason)".
        return before.split(' ').next().map(str::to_owned);
    }
    if !is_keyed(file) && !before.contains('\n') {
        return Some(before.to_owned());
    }
    let (key, _) = write.value().split_once(' ').unwrap_or(("default", ""));
    if let Some(line) = before.lines().find(|line| line.split(' ').next() == Some(key)) {
        return Some(line.to_owned());
    }
    // A device with no line has its defaults.
    match file {
        "io.max" => Some(format!("{key} rbps=max wbps=max riops=max wiops=max")),
        "io.latency" => Some(format!("{key} target=max")),
        "io.weight" | "io.bfq.weight" if key != "default" => Some(format!("{key} default")),
        // Before Linux 5.4 it is a bare number.
        "io.bfq.weight" => Some(before.to_owned()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("memory.max", "4096", "max", Some("max"))]
    #[case("cpu.max", "1000 5000", "max 100000", Some("max 100000"))]
    #[case("cpuset.cpus", "1", "", Some(""))]
    #[case("cpuset.cpus.partition", "member", "root invalid (Parent is not a root)", Some("root"))]
    #[case(
        "io.max",
        "8:1 rbps=9",
        "8:16 rbps=2",
        Some("8:1 rbps=max wbps=max riops=max wiops=max")
    )]
    #[case("io.max", "8:0 rbps=9", "7:0 wbps=3\n8:0 rbps=2 wbps=max", Some("8:0 rbps=2 wbps=max"))]
    #[case("io.weight", "50", "default 100\n8:0 7", Some("default 100"))]
    #[case("io.weight", "8:0 50", "default 100", Some("8:0 default"))]
    #[case("io.bfq.weight", "50", "100", Some("100"))]
    #[case("misc.max", "sev 1", "sev_es 4\nsev max", Some("sev max"))]
    #[case("future.max", "c 1", "a 1\nb 2", None)]
    fn a_write_has_an_inverse(
        #[case] file: &str,
        #[case] value: &str,
        #[case] before: &str,
        #[case] expected: Option<&str>,
    ) {
        assert_eq!(inverse(&Write::new(file, value), before).as_deref(), expected);
    }
}
