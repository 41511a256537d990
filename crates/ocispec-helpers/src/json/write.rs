//! Splicing values into JSON text, laid out as the rest of it is.
//!
//! Each call takes the text of one value that has been parsed before, and gives its new text.
//! `depth` is how many containers are around that value.

use serde::Serialize;
use serde_json::ser::PrettyFormatter;

use super::read::{items, members, offset};

/// How a document is laid out.
pub(crate) struct Style<'a> {
    /// What starts a line, and one level of indentation. `None` for a document on one line.
    lines: Option<(&'static str, &'a str)>,
}

/// The text between the bracket and the first part of a container.
fn lead(container: &str) -> &str {
    let inside = &container[1..];
    &inside[..inside.len() - inside.trim_start().len()]
}

/// Puts `new` where the parts `old` of `container` are. The gaps stay where they were.
fn refill(style: &Style, container: &str, old: &[&str], new: &[String]) -> Option<String> {
    let end = |part: &str| offset(container, part) + part.len();
    let tail = &container[end(old.last()?)..];
    let gaps = old.windows(2).map(|pair| &container[end(pair[0])..offset(container, pair[1])]);
    let gaps: Vec<&str> = gaps.collect();
    let further = match (gaps.last(), lead(container)) {
        (Some(gap), _) => (*gap).to_owned(),
        (None, "") if style.lines.is_some() => ", ".to_owned(),
        (None, lead) => format!(",{lead}"),
    };
    let mut text = container[..offset(container, old[0])].to_owned();
    for (index, part) in new.iter().enumerate() {
        if let Some(gap) = index.checked_sub(1) {
            text += gaps.get(gap).copied().unwrap_or(&further);
        }
        text += part;
    }
    Some(text + tail)
}

impl<'a> Style<'a> {
    pub(crate) fn of(root: &'a str) -> Self {
        let lines = lead(root).rsplit_once('\n');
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

    /// An array whose items `edit` makes from the old ones. `null` is an empty array.
    pub(crate) fn array(
        &self,
        text: &str,
        depth: usize,
        edit: impl FnOnce(&[&str]) -> Vec<String>,
    ) -> String {
        let old = items(text).unwrap_or_default();
        let new = edit(&old);
        let refilled = if new.is_empty() { None } else { refill(self, text, &old, &new) };
        refilled.unwrap_or_else(|| self.enclose(['[', ']'], &new, depth))
    }

    /// An object whose field `key` `edit` makes from the old one, which is `null` if absent.
    /// A new field goes last. `null` is an empty object.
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
        let old: Vec<&str> = members
            .iter()
            .map(|member| &text[offset(text, member.key)..end(member.value)])
            .collect();
        let mut new: Vec<String> = old.iter().map(|part| (*part).to_owned()).collect();
        new.push(format!("\"{key}\"{colon}{}", edit("null")));
        refill(self, text, &old, &new).unwrap_or_else(|| self.enclose(['{', '}'], &new, depth))
    }
}
