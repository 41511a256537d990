//! Naming volumes in findings.

use std::path::Path;

use csipath::ParsedPath;
use nodekit_types::Finding;
use nodekit_types::text::{printable, shell_word};

/// The most paths that a message names, or that a fix has commands for. The finding lists them all.
const MAX_SHOWN: usize = 5;

/// A path on the host, and what the path says about its volume.
pub(crate) type VolumePath<'a> = (&'a Path, &'a ParsedPath);

pub(crate) fn name_volume((path, parsed): &VolumePath<'_>) -> String {
    format!("{} ({parsed})", printable(path))
}

/// Joins the first few items, and counts the rest.
pub(crate) fn list(items: impl ExactSizeIterator<Item = String>) -> String {
    let count = items.len();
    let mut shown: Vec<_> = items.take(MAX_SHOWN).collect();
    if count > MAX_SHOWN {
        shown.push(format!("and {} more", count - MAX_SHOWN));
    }
    shown.join("; ")
}

pub(crate) fn list_volumes(volumes: &[VolumePath<'_>]) -> String {
    list(volumes.iter().map(name_volume))
}

/// Returns a shell script that runs `command` on the first few paths. It starts with a newline.
pub(crate) fn commands<'a>(
    command: &str,
    paths: impl ExactSizeIterator<Item = &'a Path>,
) -> String {
    let count = paths.len();
    let mut script: String =
        paths.take(MAX_SHOWN).map(|path| format!("\n{command} {}", shell_word(path))).collect();
    if count > MAX_SHOWN {
        script += &format!("\n# and {} more: see --json", count - MAX_SHOWN);
    }
    script
}

/// Adds the paths of the volumes. Also adds their plugin, volume and workload, where they all agree.
pub(crate) fn with_volumes(mut finding: Finding, volumes: &[VolumePath<'_>]) -> Finding {
    type Field = fn(&ParsedPath) -> Option<&str>;
    let fields: [(_, Field); 3] = [
        ("plugin", ParsedPath::plugin),
        ("volume", ParsedPath::volume),
        ("workload", ParsedPath::workload),
    ];
    for (key, field) in fields {
        let mut values = volumes.iter().filter_map(|(_, parsed)| field(parsed));
        if let Some(first) = values.next().filter(|first| values.all(|other| other == *first)) {
            finding = finding.with_detail(key, first);
        }
    }
    volumes.iter().map(|(path, _)| path).fold(finding, Finding::with_path)
}
