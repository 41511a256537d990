//! Naming volumes in findings.

use std::path::Path;

use csipath::Reading;
use nodekit_types::Finding;
use nodekit_types::text::{printable, shell_word};

/// How many of a group a message names, and a fix gives commands for. `paths` has them all.
const SHOWN: usize = 5;

/// A path on the host, and what it says of its volume.
pub(super) type Named<'a> = (&'a Path, &'a Reading);

fn and_the_rest(mut shown: Vec<String>, count: usize) -> Vec<String> {
    shown.extend((count > SHOWN).then(|| format!("and {} more", count - SHOWN)));
    shown
}

pub(super) fn list(volumes: &[Named<'_>]) -> String {
    let name = |(path, reading): &Named<'_>| format!("{} ({reading})", printable(path));
    and_the_rest(volumes.iter().take(SHOWN).map(name).collect(), volumes.len()).join("; ")
}

/// `command PATH` for each path, one to a line.
pub(super) fn commands<'a>(
    command: &str,
    paths: impl ExactSizeIterator<Item = &'a Path>,
) -> String {
    let rest = paths
        .len()
        .checked_sub(SHOWN + 1)
        .map(|more| format!("\n# and {} more: see --json", more + 1));
    let lines = paths.take(SHOWN).map(|path| format!("\n{command} {}", shell_word(path)));
    lines.chain(rest).collect()
}

/// Adds the volumes' paths, and their plugin, volume and workload where all of them agree.
pub(super) fn about(finding: Finding, volumes: &[Named<'_>]) -> Finding {
    type Part = fn(&Reading) -> Option<&str>;
    let parts: [(_, Part); 3] =
        [("plugin", Reading::plugin), ("volume", Reading::volume), ("workload", Reading::workload)];
    let finding = volumes.iter().fold(finding, |finding, (path, _)| finding.with_path(path));
    parts.into_iter().fold(finding, |finding, (key, part)| {
        let mut values = volumes.iter().filter_map(|(_, reading)| part(reading));
        match values.next().filter(|first| values.all(|other| other == *first)) {
            Some(value) => finding.with_detail(key, value),
            None => finding,
        }
    })
}
