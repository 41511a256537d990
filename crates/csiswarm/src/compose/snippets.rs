//! The compose lines that fixes print.

use std::fmt::Write;

use super::services::Use;

/// `text` as a YAML scalar that reads back as the same string.
fn scalar(text: &str) -> String {
    const KEYWORDS: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
        && !KEYWORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_plain {
        return text.to_owned();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        // Writing to a string cannot fail.
        let _ = match c {
            '"' | '\\' => write!(quoted, "\\{c}"),
            ' '..='~' => write!(quoted, "{c}"),
            _ if c.is_alphanumeric() => write!(quoted, "{c}"),
            _ => write!(quoted, "\\U{:08x}", u32::from(c)),
        };
    }
    quoted + "\""
}

/// Values are interpolated, and keys are not.
fn value(text: &str) -> String {
    scalar(&text.replace('$', "$$"))
}

/// Declares `key` as the existing volume `name`.
pub(super) fn external(key: &str, name: &str) -> String {
    let lines = format!("volumes:\n  {}:\n    external: true", scalar(key));
    if name == key { lines } else { format!("{lines}\n    name: {}", value(name)) }
}

/// The long form of a mount, of type cluster.
pub(super) fn cluster_mount(mount: &Use) -> String {
    let (source, target) = (value(&mount.source), value(&mount.target));
    let read_only = if mount.read_only { "\n  read_only: true" } else { "" };
    format!("- type: cluster\n  source: {source}\n  target: {target}{read_only}")
}

/// A step of a fix: what to do, and below it what to type.
pub(super) fn step(what: &str, lines: &str) -> String {
    format!("{what}:\n  {}", lines.replace('\n', "\n  "))
}
