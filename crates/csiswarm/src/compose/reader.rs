//! Values from the tree, with `${VAR}` filled in.
//!
//! Only what bears on cluster volumes is read, so a variable that another part of the file
//! requires need not be set.

use std::collections::HashMap;

use nodekit_types::{Finding, Secret, Severity};

use super::yaml::{MAX_EXPANDED_BYTES, NODE_BYTES, Node, malformed};
use crate::text::shown;
use crate::{Error, ErrorKind, Result};

const MAX_NESTING: usize = 8;
const MAX_WARNINGS: usize = 32;

pub(super) struct Reader<'a> {
    variables: &'a HashMap<String, Secret>,
    /// How many more bytes variables may add. Each use of one also counts as a node.
    budget: usize,
    /// The messages of the warnings about variables.
    warned: Vec<String>,
    pub(super) findings: Vec<Finding>,
}

/// A finding about a line of the file.
pub(super) fn finding(
    severity: Severity,
    code: &'static str,
    line: usize,
    message: impl AsRef<str>,
) -> Finding {
    let message = format!("{} (line {line})", message.as_ref());
    Finding::new(severity, code, message).with_detail("line", line)
}

/// The variable's name at the start of `text`, and the rest.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    (end > 0 && !text.as_bytes()[0].is_ascii_digit()).then(|| text.split_at(end))
}

/// What is inside the braces that open just before `text`, and what follows them.
fn split_braces(text: &str) -> Option<(&str, &str)> {
    let (mut depth, mut previous) = (0, 0);
    for (at, byte) in text.bytes().enumerate() {
        match (previous, byte) {
            (b'$', b'{') => depth += 1,
            (_, b'}') if depth == 0 => return Some((&text[..at], &text[at + 1..])),
            (_, b'}') => depth -= 1,
            _ => {}
        }
        previous = byte;
    }
    None
}

impl<'a> Reader<'a> {
    pub(super) fn new(variables: &'a HashMap<String, Secret>) -> Self {
        Self { variables, budget: MAX_EXPANDED_BYTES, warned: Vec::new(), findings: Vec::new() }
    }

    /// Runs `read` for a first look at something that may prove to be none of our business: its
    /// findings and errors are dropped.
    pub(super) fn peek<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        let (findings, warned) = (self.findings.len(), self.warned.len());
        let value = read(self).ok();
        self.findings.truncate(findings);
        self.warned.truncate(warned);
        value
    }

    /// A scalar's text. `what` names it in the error.
    pub(super) fn text(&mut self, node: &Node, what: &str) -> Result<String> {
        let text = node.scalar();
        let text = text.ok_or_else(|| malformed(node.line, format!("{what} must be one value")))?;
        let mut filled = String::new();
        self.fill(text, node.line, 0, &mut filled)?;
        Ok(filled)
    }

    /// The text under `key`, or the empty string.
    pub(super) fn field(&mut self, map: &Node, key: &str) -> Result<String> {
        map.get(key).map_or(Ok(String::new()), |node| self.text(node, key))
    }

    pub(super) fn boolean(&mut self, map: &Node, key: &str) -> Result<bool> {
        let Some(node) = map.get(key) else { return Ok(false) };
        match self.text(node, key)?.to_ascii_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Ok(true),
            "false" | "no" | "n" | "off" => Ok(false),
            _ => Err(malformed(node.line, format!("{key} must be true or false"))),
        }
    }

    /// A mapping of scalars, or a list of `KEY=VALUE`.
    pub(super) fn pairs(&mut self, node: &Node, what: &str) -> Result<Vec<(String, String)>> {
        let each = format!("each entry of {what}");
        let Some(items) = node.list() else {
            let entries = node.entries(what)?.into_iter();
            return entries.map(|(key, node)| Ok((key.into(), self.text(node, &each)?))).collect();
        };
        let pair = |item| {
            let text = self.text(item, &each)?;
            let (key, value) = text.split_once('=').unwrap_or((&text, ""));
            Ok((key.to_owned(), value.to_owned()))
        };
        items.iter().map(pair).collect()
    }

    /// Warns of each thing once, and of only so many.
    fn warn(&mut self, code: &'static str, line: usize, message: String, fix: String) {
        if self.warned.len() < MAX_WARNINGS && !self.warned.contains(&message) {
            self.findings.push(finding(Severity::Warning, code, line, &message).with_fix(fix));
            self.warned.push(message);
        }
    }

    fn warn_of_syntax(&mut self, line: usize, what: &str, fix: &str) {
        let message = format!("stack deploy does not read {what} as docker compose does");
        self.warn("interpolation-differs", line, message, fix.to_owned());
    }

    fn fill(&mut self, mut text: &str, line: usize, depth: usize, out: &mut String) -> Result<()> {
        let invalid = || malformed(line, "a $ starts no variable; write $$ for the sign itself");
        while let Some((before, after)) = text.split_once('$') {
            out.push_str(before);
            if depth > 0 {
                self.warn_of_syntax(line, "a $ inside a default", "use a plain default");
            }
            if let Some(rest) = after.strip_prefix('$') {
                out.push('$');
                text = rest;
            } else if let Some(braced) = after.strip_prefix('{') {
                let (inside, rest) = split_braces(braced).ok_or_else(invalid)?;
                let (name, modifier) = split_name(inside).ok_or_else(invalid)?;
                self.substitute(name, modifier, line, depth, out)?;
                text = rest;
            } else {
                let (name, rest) = split_name(after).ok_or_else(invalid)?;
                if rest.strip_prefix(':').unwrap_or(rest).starts_with(['-', '?']) {
                    self.warn_of_syntax(line, "$NAME before - or ?", "write it as ${NAME}");
                }
                self.substitute(name, "", line, depth, out)?;
                text = rest;
            }
        }
        out.push_str(text);
        Ok(())
    }

    fn substitute(
        &mut self,
        name: &str,
        modifier: &str,
        line: usize,
        depth: usize,
        out: &mut String,
    ) -> Result<()> {
        if depth >= MAX_NESTING {
            let message = format!("variables are nested more than {MAX_NESTING} deep");
            return Err(Error::new(ErrorKind::TooLarge, message).at(line));
        }
        let (empty_is_unset, operation) =
            modifier.strip_prefix(':').map_or((false, modifier), |rest| (true, rest));
        let value = self.variables.get(name).map(|value| value.expose().as_str());
        let value = value.filter(|value| !(empty_is_unset && value.is_empty()));
        self.budget = self.budget.saturating_sub(NODE_BYTES + value.map_or(0, str::len));
        self.check_budget().map_err(|error| error.at(line))?;
        let name = shown(name);
        let mut push = |value| {
            out.push_str(value);
            Ok(())
        };
        match (operation.split_at_checked(1), value) {
            (Some(("+", other)), _) => {
                self.warn_of_syntax(line, "${NAME+value}", "use a variable of its own");
                self.fill(value.map_or("", |_| other), line, depth + 1, out)
            }
            (Some(("-", default)), None) => self.fill(default, line, depth + 1, out),
            (Some(("?", _)), None) => {
                let message = format!("the file requires the variable {name}; export it");
                Err(Error::new(ErrorKind::NotFound, message).at(line))
            }
            (Some(("-" | "?", _)), Some(value)) => push(value),
            (_, Some(value)) if modifier.is_empty() => push(value),
            (_, None) if modifier.is_empty() => {
                let message = format!("the variable {name} is not set, so it reads as nothing");
                let fix = format!("export {name}: stack deploy reads no .env file");
                self.warn("unset-variable", line, message, fix);
                Ok(())
            }
            _ => Err(malformed(line, "a variable's name may be followed by :-, -, :? or ?")),
        }
    }

    /// Call it once more at the end, since [`peek`](Self::peek) may have dropped its error.
    pub(super) fn check_budget(&self) -> Result<()> {
        if self.budget > 0 {
            return Ok(());
        }
        let message = format!("variables add more than {} MiB", MAX_EXPANDED_BYTES >> 20);
        Err(Error::new(ErrorKind::TooLarge, message))
    }
}
