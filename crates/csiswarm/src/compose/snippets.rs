//! The snippets of compose YAML that are suggested as fixes.

use super::services::VolumeMount;

/// Returns `text` as a YAML scalar, quoted if it would otherwise parse as something else.
fn scalar(text: &str) -> String {
    const KEYWORDS: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
        && !KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(text));
    if is_plain {
        return text.to_owned();
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if matches!(c, ' '..='~') || c.is_alphanumeric() => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// Also escapes `$`, because compose interpolates values. It does not interpolate keys.
fn value(text: &str) -> String {
    scalar(&text.replace('$', "$$"))
}

/// Declares `key` as the existing volume `name`.
pub(super) fn external(key: &str, name: &str) -> String {
    let lines = format!("volumes:\n  {}:\n    external: true", scalar(key));
    if name == key { lines } else { format!("{lines}\n    name: {}", value(name)) }
}

/// Writes a mount in the long syntax, with the type cluster.
pub(super) fn cluster_mount(mount: &VolumeMount) -> String {
    let (source, target) = (value(&mount.source), value(&mount.target));
    let read_only = if mount.read_only { "\n  read_only: true" } else { "" };
    format!("- type: cluster\n  source: {source}\n  target: {target}{read_only}")
}

/// Formats one step of a fix: the advice, and below it the indented lines to type.
pub(super) fn step(advice: &str, lines: &str) -> String {
    format!("{advice}:\n  {}", lines.replace('\n', "\n  "))
}
