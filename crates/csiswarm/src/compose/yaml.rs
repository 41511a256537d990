//! Parses a YAML document into a tree with line numbers.
//!
//! An alias shares the node of its anchor, and only adds to the counted size. A file that would
//! expand beyond the limit is therefore rejected without being expanded. Scalars keep their
//! spelling, so a label of `1.10` or `no` stays as it was written.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError};

use crate::text::escape;
use crate::{Error, Result};

const MAX_DEPTH: usize = 64;
/// The limit on the size with aliases expanded. Each node counts as [`NODE_BYTES`] plus its text.
pub(super) const MAX_EXPANDED_BYTES: usize = 32 << 20;
pub(super) const NODE_BYTES: usize = 64;
const MAX_KEY_BYTES: usize = 1024;

#[derive(Clone)]
pub(super) struct Node {
    /// The line on which the node starts. For the value in a mapping, it is the line of the key.
    pub(super) line: usize,
    value: Value,
    size: usize,
    depth: usize,
}

#[derive(Clone)]
enum Value {
    Null,
    Scalar { text: Arc<str>, is_plain: bool },
    List(Arc<[Node]>),
    Map(Arc<BTreeMap<Arc<str>, Node>>),
}

pub(super) fn malformed(line: usize, message: impl Into<String>) -> Error {
    Error::malformed(message).at_line(line)
}

fn too_deep(line: usize) -> Error {
    Error::too_large(format!("the file is nested more than {MAX_DEPTH} deep")).at_line(line)
}

impl Node {
    pub(super) fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub(super) fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    /// Returns true for an unquoted number.
    pub(super) fn is_number(&self) -> bool {
        matches!(&self.value, Value::Scalar { text, is_plain: true } if text.parse::<f64>().is_ok())
    }

    /// Returns the text of a scalar, before interpolation.
    pub(super) fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Null => Some(""),
            Value::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub(super) fn list(&self) -> Option<&[Node]> {
        match &self.value {
            Value::Null => Some(&[]),
            Value::List(items) => Some(items),
            _ => None,
        }
    }

    /// Returns the items of a list, or any other node as the only item.
    pub(super) fn one_or_more(&self) -> &[Node] {
        self.list().unwrap_or(std::slice::from_ref(self))
    }

    /// Returns the entries of a mapping in file order. `what` names the mapping in the error.
    pub(super) fn entries(&self, what: &str) -> Result<Vec<(&str, &Node)>> {
        let mut entries: Vec<_> = match &self.value {
            Value::Null => Vec::new(),
            Value::Map(map) => map.iter().map(|(key, value)| (&**key, value)).collect(),
            _ => return Err(malformed(self.line, format!("{what} must be a mapping"))),
        };
        entries.sort_by_key(|(_, value)| value.line);
        Ok(entries)
    }

    /// Returns the value under `key`, unless the value is null or this node is not a mapping.
    pub(super) fn get(&self, key: &str) -> Option<&Node> {
        match &self.value {
            Value::Map(map) => map.get(key).filter(|value| !value.is_null()),
            _ => None,
        }
    }

    pub(super) fn has(&self, key: &str) -> bool {
        matches!(&self.value, Value::Map(map) if map.contains_key(key))
    }
}

/// Builds a mapping from alternating keys and values, and applies its merge keys (`<<`).
fn mapping(items: Vec<Node>) -> Result<Value> {
    let (mut map, mut merged) = (BTreeMap::<Arc<str>, Node>::new(), Vec::new());
    let mut items = items.into_iter();
    while let (Some(key), Some(value)) = (items.next(), items.next()) {
        match &key.value {
            Value::Scalar { text, is_plain: true } if &**text == "<<" => merged.push(value),
            Value::Scalar { text, .. } if text.len() <= MAX_KEY_BYTES => {
                let value = Node { line: key.line, ..value };
                if let Some(first) = map.insert(text.clone(), value) {
                    let message =
                        format!("the key {} is set on line {} too", escape(text), first.line);
                    return Err(malformed(key.line, message));
                }
            }
            _ => return Err(malformed(key.line, "a key must be text of at most 1024 bytes")),
        }
    }
    // The mapping's own keys take precedence, followed by those of the earliest source.
    for source in merged.iter().flat_map(Node::one_or_more) {
        let Value::Map(entries) = &source.value else {
            return Err(malformed(source.line, "<< only merges a mapping or a list of mappings"));
        };
        for (key, value) in entries.iter() {
            map.entry(key.clone()).or_insert_with(|| value.clone());
        }
    }
    Ok(Value::Map(Arc::new(map)))
}

/// A list or a mapping that is still being parsed.
struct Collection {
    line: usize,
    anchor: usize,
    items: Vec<Node>,
}

/// Parses the first document in `text`. Docker ignores any others.
pub(super) fn parse(text: &str) -> Result<Node> {
    let (mut open, mut anchors) = (Vec::<Collection>::new(), HashMap::<usize, Node>::new());
    let mut expanded = 0;
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(syntax_error)?;
        let line = span.start.line();
        let (node, anchor) = match event {
            Event::Scalar { value: text, style, anchor_id: anchor, tag, .. } => {
                let is_plain = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
                let value = match &*text {
                    "" | "~" | "null" | "Null" | "NULL" if is_plain => Value::Null,
                    text => Value::Scalar { text: text.into(), is_plain },
                };
                expanded += NODE_BYTES + text.len();
                (Some(Node { line, value, size: NODE_BYTES + text.len(), depth: 0 }), anchor)
            }
            Event::Alias { anchor_id: anchor, .. } => {
                let node = anchors.get(&anchor);
                let node = node.ok_or_else(|| malformed(line, "an alias is inside its anchor"))?;
                expanded += node.size;
                (Some(Node { line, ..node.clone() }), 0)
            }
            Event::SequenceStart { anchor_id: anchor, .. }
            | Event::MappingStart { anchor_id: anchor, .. } => {
                expanded += NODE_BYTES;
                open.push(Collection { line, anchor, items: Vec::new() });
                (None, 0)
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Collection { line, anchor, items }) = open.pop() else { continue };
                let size = NODE_BYTES + items.iter().map(|item| item.size).sum::<usize>();
                let depth = 1 + items.iter().map(|item| item.depth).max().unwrap_or(0);
                let is_list = matches!(event, Event::SequenceEnd { .. });
                let own_entries = items.len() / 2;
                let value = if is_list { Value::List(items.into()) } else { mapping(items)? };
                if let Value::Map(map) = &value {
                    // A merge copies entries, and nested merges copy them again at each level.
                    expanded += NODE_BYTES * map.len().saturating_sub(own_entries);
                }
                (Some(Node { line, value, size, depth }), anchor)
            }
            _ => continue,
        };
        if expanded > MAX_EXPANDED_BYTES {
            let limit = MAX_EXPANDED_BYTES >> 20;
            let message = format!("the file exceeds {limit} MiB with its aliases expanded");
            return Err(Error::too_large(message).at_line(line));
        }
        if open.len() + node.as_ref().map_or(0, |node| node.depth) > MAX_DEPTH {
            return Err(too_deep(line));
        }
        let Some(node) = node else { continue };
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.items.push(node),
            None => return Ok(node),
        }
    }
    Err(Error::malformed("the compose file is empty"))
}

/// The parser's error is not kept as the source, because it may quote part of a password.
fn syntax_error(error: ScanError) -> Error {
    let (line, column) = (error.marker().line(), error.marker().col() + 1);
    let reason = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return too_deep(line),
        // The parser would quote the character, which may begin a password.
        ErrorKind::UnexpectedCharacter { .. } => "this character needs quotes".to_owned(),
        _ => error.info(),
    };
    malformed(line, format!("invalid YAML at column {column}: {}", escape(&reason)))
}
