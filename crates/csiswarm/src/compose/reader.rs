//! Reads values from the YAML tree, and interpolates `${VAR}` in them.
//!
//! Only the values that affect cluster volumes are read. A variable that another part of the file
//! requires therefore does not have to be set.

use std::collections::HashMap;

use nodekit_types::{Finding, Secret, Severity};

use super::yaml::{MAX_EXPANDED_BYTES, NODE_BYTES, Node, malformed};
use crate::text::escape;
use crate::{Error, ErrorKind, Result};

const MAX_NESTING: usize = 8;
const MAX_WARNINGS: usize = 32;

/// The state that is shared while one compose file is read.
pub(super) struct Reader<'a> {
    variables: &'a HashMap<String, Secret>,
    /// Whether the file's schema version requires the sizes in `x-cluster-spec` to be strings.
    pub(super) requires_string_sizes: bool,
    /// How many more bytes variables may add. Each use of a variable also counts as a node.
    budget: usize,
    /// The key that is being read, if its values may be secrets.
    secret_key: Option<&'static str>,
    /// The warnings about variables that have been reported. One about a secret has its line too,
    /// because its message does not tell the variables apart.
    warned: Vec<(String, Option<usize>)>,
    pub(super) findings: Vec<Finding>,
}

/// Creates a finding about a line of the file.
pub(super) fn finding(severity: Severity, code: &'static str, line: usize, text: &str) -> Finding {
    Finding::new(severity, code, format!("{text} (line {line})")).with_detail("line", line)
}

/// Splits `text` after the variable name that it starts with.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    (end > 0 && !text.as_bytes()[0].is_ascii_digit()).then(|| text.split_at(end))
}

/// Splits the text that follows a `${` at the matching `}`.
fn split_braces(text: &str) -> Option<(&str, &str)> {
    let mut depth = 0;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'{' if text[..at].ends_with('$') => depth += 1,
            b'}' if depth == 0 => return Some((&text[..at], &text[at + 1..])),
            b'}' => depth -= 1,
            _ => {}
        }
    }
    None
}

impl<'a> Reader<'a> {
    pub(super) fn new(root: &Node, variables: &'a HashMap<String, Secret>) -> Self {
        let version = root.get("version").and_then(Node::scalar);
        let minor = version.and_then(|version| version.strip_prefix("3.")?.parse::<u32>().ok());
        Self {
            variables,
            requires_string_sizes: minor.is_none_or(|minor| minor >= 10),
            budget: MAX_EXPANDED_BYTES,
            secret_key: None,
            warned: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// Runs `read` and discards its findings and errors. This is for values that may turn out to
    /// have nothing to do with a cluster volume.
    pub(super) fn peek<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        let (findings, warned) = (self.findings.len(), self.warned.len());
        let value = read(self).ok();
        self.findings.truncate(findings);
        self.warned.truncate(warned);
        value
    }

    /// Reads a scalar under `key` that may be a secret. No message names its variables, because
    /// what follows a `$` may be the rest of a password.
    pub(super) fn secret(&mut self, node: &Node, key: &'static str) -> Result<String> {
        self.secret_key = Some(key);
        let text = self.text(node, &format!("each value in {key}"));
        self.secret_key = None;
        text
    }

    /// Returns the interpolated text of a scalar. `what` names the scalar in the error.
    pub(super) fn text(&mut self, node: &Node, what: &str) -> Result<String> {
        let error = || malformed(node.line, format!("{what} must be one value, not a list or map"));
        self.interpolate(node.scalar().ok_or_else(error)?, node.line, 0)
    }

    /// Returns the text under `key`, or the empty string if there is none.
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

    /// Reads a mapping of scalars, or a list of `KEY=VALUE`.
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

    /// Adds a warning, unless it repeats an earlier one or there are too many already.
    fn warn(&mut self, code: &'static str, line: usize, message: String, fix: &str) {
        let warning = (message, self.secret_key.map(|_| line));
        if self.warned.len() < MAX_WARNINGS && !self.warned.contains(&warning) {
            self.findings.push(finding(Severity::Warning, code, line, &warning.0).with_fix(fix));
            self.warned.push(warning);
        }
    }

    fn warn_of_syntax(&mut self, line: usize, what: &str, fix: &str) {
        let message = format!("stack deploy and docker compose interpret {what} differently");
        self.warn("interpolation-differs", line, message, fix);
    }

    /// Replaces the variables in `text`. `depth` is the number of `${...}` that enclose it.
    fn interpolate(&mut self, mut text: &str, line: usize, depth: usize) -> Result<String> {
        let invalid = || malformed(line, "a $ does not start a variable; write $$ for a literal $");
        let mut result = String::new();
        while let Some((before, after)) = text.split_once('$') {
            result.push_str(before);
            if depth > 0 {
                self.warn_of_syntax(line, "a $ inside a default", "use a default that has no $");
            }
            if let Some(rest) = after.strip_prefix('$') {
                result.push('$');
                text = rest;
            } else if let Some(braced) = after.strip_prefix('{') {
                let (inside, rest) = split_braces(braced).ok_or_else(invalid)?;
                let (name, modifier) = split_name(inside).ok_or_else(invalid)?;
                result += &self.expand(name, modifier, line, depth)?;
                text = rest;
            } else {
                let (name, rest) = split_name(after).ok_or_else(invalid)?;
                if rest.strip_prefix(':').unwrap_or(rest).starts_with(['-', '?']) {
                    self.warn_of_syntax(line, "$NAME before - or ?", "write it as ${NAME}");
                }
                result += &self.expand(name, "", line, depth)?;
                text = rest;
            }
        }
        Ok(result + text)
    }

    /// Returns the value of one variable. `modifier` is what follows its name, such as `:-default`.
    fn expand(&mut self, name: &str, modifier: &str, line: usize, depth: usize) -> Result<String> {
        if depth >= MAX_NESTING {
            let message = format!("variables are nested more than {MAX_NESTING} deep");
            return Err(Error::too_large(message).at_line(line));
        }
        let value = self.variables.get(name).map(|value| value.expose().as_str());
        // With a colon, an empty variable counts as unset.
        let value = value.filter(|value| !(modifier.starts_with(':') && value.is_empty()));
        self.budget = self.budget.saturating_sub(NODE_BYTES + value.map_or(0, str::len));
        self.check_budget().map_err(|error| error.at_line(line))?;
        let variable = match self.secret_key {
            Some(key) => format!("a variable in {key}"),
            None => format!("the variable {}", escape(name)),
        };
        match (modifier.strip_prefix(':').unwrap_or(modifier).split_at_checked(1), value) {
            (Some(("+", replacement)), _) => {
                self.warn_of_syntax(line, "${NAME+value}", "use a separate variable");
                self.interpolate(if value.is_some() { replacement } else { "" }, line, depth + 1)
            }
            (Some(("-", default)), None) => self.interpolate(default, line, depth + 1),
            (Some(("?", _)), None) => {
                let message = format!("the file requires {variable}; export it");
                Err(Error::new(ErrorKind::NotFound, message).at_line(line))
            }
            (Some(("-" | "?", _)), Some(value)) => Ok(value.to_owned()),
            (_, Some(value)) if modifier.is_empty() => Ok(value.to_owned()),
            (_, None) if modifier.is_empty() => {
                let message = format!("{variable} is not set, so its value is empty");
                let fix = "export it (stack deploy ignores .env), or write $$ for a literal $";
                self.warn("unset-variable", line, message, fix);
                Ok(String::new())
            }
            _ => Err(malformed(line, "a variable's name may only be followed by :-, -, :? or ?")),
        }
    }

    /// Fails if variables have added too much text. It must be called again at the end of the file,
    /// because [`peek`](Self::peek) may have discarded the error.
    pub(super) fn check_budget(&self) -> Result<()> {
        if self.budget > 0 {
            return Ok(());
        }
        Err(Error::too_large(format!("variables add more than {} MiB", MAX_EXPANDED_BYTES >> 20)))
    }
}
