//! Splices values into JSON text, formatted like the rest of it.
//!
//! Each call takes the text of one value that has been parsed before, and returns its new text.
//! `depth` is how many containers are around that value.

use serde::Serialize;
use serde_json::ser::PrettyFormatter;

use super::read::{Member, items, members, offset};

/// How a document is formatted.
pub(crate) struct Style<'a> {
    /// The line ending, and one level of indentation. `None` for a document on one line.
    lines: Option<(&'static str, &'a str)>,
}

/// The text between the bracket and the first part of a container.
fn leading_space(container: &str) -> &str {
    let inside = &container[1..];
    &inside[..inside.len() - inside.trim_start().len()]
}

/// Replaces the items or members `old` of `container` with `new`, keeping the text between them.
fn replace_parts(style: &Style, container: &str, old: &[&str], new: &[String]) -> Option<String> {
    let end = |part: &str| offset(container, part) + part.len();
    let tail = &container[end(old.last()?)..];
    let gaps = old.windows(2).map(|pair| &container[end(pair[0])..offset(container, pair[1])]);
    let gaps: Vec<&str> = gaps.collect();
    let new_gap = match (gaps.last(), leading_space(container)) {
        (Some(gap), _) => (*gap).to_owned(),
        (None, "") if style.lines.is_some() => ", ".to_owned(),
        (None, lead) => format!(",{lead}"),
    };
    let mut text = container[..offset(container, old[0])].to_owned();
    for (index, part) in new.iter().enumerate() {
        if let Some(gap) = index.checked_sub(1) {
            text += gaps.get(gap).copied().unwrap_or(&new_gap);
        }
        text += part;
    }
    Some(text + tail)
}

impl<'a> Style<'a> {
    pub(crate) fn of(root: &'a str) -> Self {
        let lines = leading_space(root).rsplit_once('\n');
        let ending = |before: &str| if before.ends_with('\r') { "\r\n" } else { "\n" };
        Self { lines: lines.map(|(before, indent)| (ending(before), indent)) }
    }

    fn new_line(&self, depth: usize) -> String {
        self.lines
            .map_or_else(String::new, |(ending, indent)| ending.to_owned() + &indent.repeat(depth))
    }

    fn enclose(&self, [open, close]: [char; 2], parts: &[String], depth: usize) -> String {
        if parts.is_empty() {
            return format!("{open}{close}");
        }
        let (inner, outer) = (self.new_line(depth + 1), self.new_line(depth));
        format!("{open}{inner}{}{outer}{close}", parts.join(&format!(",{inner}")))
    }

    /// The text of a new value.
    pub(crate) fn render(&self, value: &impl Serialize, depth: usize) -> String {
        let mut bytes = Vec::new();
        let written = match self.lines {
            Some((_, indent)) => value.serialize(&mut serde_json::Serializer::with_formatter(
                &mut bytes,
                PrettyFormatter::with_indent(indent.as_bytes()),
            )),
            None => serde_json::to_writer(&mut bytes, value),
        };
        written.expect("strings and lists of them always serialise");
        String::from_utf8_lossy(&bytes).replace('\n', &self.new_line(depth))
    }

    /// Rewrites an array: `edit` turns the old items into the new. `null` counts as an empty array.
    pub(crate) fn array(
        &self,
        text: &str,
        depth: usize,
        edit: impl FnOnce(&[&str]) -> Vec<String>,
    ) -> String {
        let old = items(text).unwrap_or_default();
        let new = edit(&old);
        let replaced = if new.is_empty() { None } else { replace_parts(self, text, &old, &new) };
        replaced.unwrap_or_else(|| self.enclose(['[', ']'], &new, depth))
    }

    /// Rewrites one field of an object: `edit` turns the old value, or `null` if there is none,
    /// into the new. A new field goes last. `null` counts as an empty object.
    pub(crate) fn field(
        &self,
        text: &str,
        depth: usize,
        key: &str,
        edit: impl FnOnce(&str) -> String,
    ) -> String {
        let members = members(text).unwrap_or_default();
        let end = |part: &str| offset(text, part) + part.len();
        if let Some(member) = members.iter().find(|member| member.name.eq_ignore_ascii_case(key)) {
            let (before, after) = (&text[..offset(text, member.value)], &text[end(member.value)..]);
            return [before, &edit(member.value), after].concat();
        }
        let colon = match members.first() {
            Some(first) => &text[end(first.key)..offset(text, first.value)],
            None if self.lines.is_some() => ": ",
            None => ":",
        };
        let whole = |member: &Member| &text[offset(text, member.key)..end(member.value)];
        let old: Vec<&str> = members.iter().map(whole).collect();
        let mut new: Vec<String> = old.iter().map(|part| (*part).to_owned()).collect();
        new.push(format!("\"{key}\"{colon}{}", edit("null")));
        replace_parts(self, text, &old, &new)
            .unwrap_or_else(|| self.enclose(['{', '}'], &new, depth))
    }
}
