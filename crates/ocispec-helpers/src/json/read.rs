//! Reads typed fields from JSON text. Each error names the field.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::{self, Display};
use std::str::FromStr;

use nodekit_types::text::printable;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::ErrorKind::{InvalidInput, Malformed, TooLarge};
use crate::{Error, Result};

pub(crate) const MAX_BYTES: usize = 16 << 20;
pub(crate) const MAX_DEPTH: usize = 128;

/// Where `part`, a slice of `text`, starts in it.
pub(super) fn offset(text: &str, part: &str) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}

/// The line and column of the byte that follows `before`.
fn position(before: &[u8]) -> String {
    let lines = before.split(|byte| *byte == b'\n');
    let column = lines.clone().next_back().unwrap_or_default().len() + 1;
    format!("line {} column {column}", lines.count())
}

fn limit_size(bytes: &[u8]) -> Result<()> {
    if bytes.len() > MAX_BYTES {
        return TooLarge.fail(format!("the file exceeds the limit of {} MiB", MAX_BYTES >> 20));
    }
    Ok(())
}

/// serde_json skips over raw values at any depth, so the limit is enforced here.
fn limit_depth(bytes: &[u8]) -> Result<()> {
    let (mut depth, mut quoted, mut escaped) = (0_usize, false, false);
    for (at, byte) in bytes.iter().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if quoted => escaped = true,
            b'"' => quoted = !quoted,
            b'[' | b'{' if !quoted => depth += 1,
            b']' | b'}' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_DEPTH {
            let at = position(&bytes[..at]);
            return TooLarge.fail(format!("the JSON is nested more than {MAX_DEPTH} deep at {at}"));
        }
    }
    Ok(())
}

/// A key, and the text of the key and of the value.
pub(super) struct Member<'a> {
    pub(super) name: String,
    pub(super) key: &'a str,
    pub(super) value: &'a str,
}

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<Member<'a>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let (key, value) = (key.get(), value.get());
            // A key with half a surrogate pair is not one that this crate reads. Keep it.
            let name = serde_json::from_str(key).unwrap_or_else(|_| key.to_owned());
            members.push(Member { name, key, value });
        }
        Ok(members)
    }
}

/// The members of an object, in order.
pub(super) fn members(text: &str) -> Option<Vec<Member<'_>>> {
    serde_json::Deserializer::from_str(text).deserialize_map(Members).ok()
}

/// The text of each item of an array.
pub(super) fn items(text: &str) -> Option<Vec<&str>> {
    let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
    Some(items.into_iter().map(RawValue::get).collect())
}

/// Text that is known to be JSON.
pub(crate) struct Source<'a> {
    text: &'a str,
    miscased: RefCell<Vec<String>>,
}

impl<'a> Source<'a> {
    /// Checks the limits and the syntax. A byte order mark is left out.
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self> {
        limit_size(bytes)?;
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let text = str::from_utf8(bytes).map_err(|error| {
            let at = position(&bytes[..error.valid_up_to()]);
            Error::new(Malformed, format!("not UTF-8 at {at}: save it as UTF-8")).caused_by(error)
        })?;
        limit_depth(bytes)?;
        serde_json::from_str::<&RawValue>(text).map_err(|error| {
            Error::new(Malformed, format!("not JSON: {error}")).caused_by(error)
        })?;
        Ok(Self { text, miscased: RefCell::default() })
    }

    /// Takes text that has passed [`parse`](Self::parse), or that serde_json wrote for a `Spec`.
    pub(crate) fn of_valid(text: &'a str) -> Result<Self> {
        limit_size(text.as_bytes()).map(|()| Self { text, miscased: RefCell::default() })
    }

    pub(crate) fn text(&self) -> &'a str {
        self.text
    }

    pub(crate) fn root(&self) -> Node<'_> {
        Node { source: self, text: self.text.trim(), path: String::new() }
    }

    /// The fields read so far whose key is not in the letter case of the specification.
    pub(crate) fn miscased(&self) -> Vec<String> {
        let (mut fields, mut seen) = (self.miscased.take(), HashSet::new());
        fields.retain(|field| seen.insert(field.clone()));
        fields
    }
}

/// A value, and the path of its field.
#[derive(Clone)]
pub(crate) struct Node<'a> {
    source: &'a Source<'a>,
    text: &'a str,
    path: String,
}

impl<'a> Node<'a> {
    fn malformed(&self, what: impl Display) -> Error {
        let text = self.source.text;
        let at = position(&text.as_bytes()[..offset(text, self.text)]);
        let path = if self.path.is_empty() { "the top level" } else { &self.path };
        Error::new(Malformed, format!("{} {what} ({at})", printable(path)))
    }

    /// The error for a value that has the right type but is not valid.
    pub(crate) fn invalid(&self, why: impl Display) -> Error {
        Error::new(InvalidInput, format!("{}: {why}", printable(&self.path)))
    }

    /// The error for a value of the wrong type. It leaves out the value, which may be a secret.
    fn mismatch(&self, expected: &str) -> Error {
        let found = match self.text.as_bytes().first() {
            Some(b'{') => "an object",
            Some(b'[') => "an array",
            Some(b'"') => "a string",
            Some(b't' | b'f') => "a boolean",
            Some(b'n') => "null",
            _ => "a number",
        };
        self.malformed(format_args!("must be {expected}, not {found}"))
    }

    /// The value as it is written.
    pub(crate) fn as_str(&self) -> &'a str {
        self.text
    }

    fn child(&self, text: &'a str, path: String) -> Self {
        Self { source: self.source, text, path }
    }

    pub(crate) fn object(&self) -> Result<Object<'a>> {
        let members = members(self.text).ok_or_else(|| self.mismatch("an object"))?;
        Ok(Object { node: self.clone(), members })
    }

    /// Reads each item of an array.
    pub(crate) fn each<T>(&self, mut read: impl FnMut(&Self) -> Result<T>) -> Result<Vec<T>> {
        let items = items(self.text).ok_or_else(|| self.mismatch("an array"))?;
        let item = |(index, text)| read(&self.child(text, format!("{}[{index}]", self.path)));
        items.into_iter().enumerate().map(item).collect()
    }

    pub(crate) fn string(&self) -> Result<String> {
        serde_json::from_str(self.text).map_err(|_| match self.text.starts_with('"') {
            true => self.malformed("has an escape that is half of a surrogate pair"),
            false => self.mismatch("a string"),
        })
    }

    pub(crate) fn boolean(&self) -> Result<bool> {
        self.text.parse().map_err(|_| self.mismatch("true or false"))
    }

    pub(crate) fn integer<T: FromStr>(&self) -> Result<T> {
        let range = std::any::type_name::<T>();
        self.text.parse().map_err(|_| match self.text.parse::<f64>() {
            Ok(_) => self.malformed(format_args!("must be a whole number in the range of {range}")),
            Err(_) => self.mismatch("a number"),
        })
    }

    /// Reads a string and parses it.
    pub(crate) fn parsed<T: FromStr<Err: Display>>(&self) -> Result<T> {
        self.string()?.parse().map_err(|error| self.invalid(error))
    }
}

/// An object's members. A field that is `null` counts as absent.
pub(crate) struct Object<'a> {
    node: Node<'a>,
    members: Vec<Member<'a>>,
}

impl<'a> Object<'a> {
    fn node_of(&self, member: &Member<'a>) -> Node<'a> {
        let dot = if self.node.path.is_empty() { "" } else { "." };
        self.node.child(member.value, format!("{}{dot}{}", self.node.path, member.name))
    }

    /// The field `key`, in any letter case, as Go's decoder finds it.
    pub(crate) fn get(&self, key: &str) -> Result<Option<Node<'a>>> {
        let mut found = self.members.iter().filter(|member| member.name.eq_ignore_ascii_case(key));
        let Some(member) = found.next() else { return Ok(None) };
        if let Some(again) = found.next() {
            let what = "is given twice, and runtimes disagree on which one to use: remove one";
            return Err(self.node_of(again).malformed(what));
        }
        let node = self.node_of(member);
        if member.name != key {
            self.node.source.miscased.borrow_mut().push(node.path.clone());
        }
        Ok((node.text != "null").then_some(node))
    }

    pub(crate) fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Node<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key)?.as_ref().map(read).transpose()
    }

    pub(crate) fn required<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Node<'a>) -> Result<T>,
    ) -> Result<T> {
        self.optional(key, read)?.ok_or_else(|| self.node.malformed(format_args!("has no {key}")))
    }

    /// The string `key`, which is empty if absent.
    pub(crate) fn text(&self, key: &str) -> Result<String> {
        Ok(self.optional(key, Node::string)?.unwrap_or_default())
    }

    /// The array `key`, which is empty if absent.
    pub(crate) fn list<T>(
        &self,
        key: &str,
        read: impl FnMut(&Node<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.optional(key, |node| node.each(read))?.unwrap_or_default())
    }

    /// The object `key`, which is empty if absent.
    pub(crate) fn section(&self, key: &str) -> Result<Self> {
        let empty = || Self { node: self.node.clone(), members: Vec::new() };
        Ok(self.optional(key, Node::object)?.unwrap_or_else(empty))
    }

    /// Every member, in order.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&str, Node<'a>)> {
        self.members.iter().map(|member| (member.name.as_str(), self.node_of(member)))
    }
}
