//! Comma-separated mount options.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::str::FromStr;

use nodekit_types::text::printable;

use crate::vocabulary::{self, PropagationOption};
use crate::{Error, ErrorKind, FlagChange, Propagation, Result, bytes, mask};

/// One mount option.
#[derive(Clone)]
pub(crate) struct Item {
    /// The option as it is written, with any quotes and escapes.
    pub(crate) raw: Vec<u8>,
    name_length: usize,
    pub(crate) value: Option<Vec<u8>>,
    /// Whether it was split off after a `name=value`, so that it may be the rest of that value.
    follows_a_value: bool,
}

impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        (&self.raw, &self.value) == (&other.raw, &other.value)
    }
}

impl Eq for Item {}

impl Item {
    fn new(raw: &[u8], decode: fn(&[u8]) -> Vec<u8>) -> Self {
        let name_length = memchr::memchr(b'=', raw).unwrap_or(raw.len());
        let value = raw.get(name_length + 1..).map(|value| match value {
            [b'"', inner @ .., b'"'] if !inner.contains(&b'"') => decode(inner),
            _ if has_doubled_commas(&raw[..name_length]) => undouble_commas(&decode(value)),
            _ => decode(value),
        });
        Self { raw: raw.to_vec(), name_length, value, follows_a_value: false }
    }

    pub(crate) fn name(&self) -> &[u8] {
        &self.raw[..self.name_length]
    }

    /// Whether its value is in quotes that the kernel would not remove. Only SELinux removes them.
    pub(crate) fn has_idle_quotes(&self) -> bool {
        self.raw.get(self.name_length + 1) == Some(&b'"') && !self.name().ends_with(b"context")
    }
}

/// CIFS writes a comma in a password as two.
fn has_doubled_commas(name: &[u8]) -> bool {
    matches!(name, b"pass" | b"password" | b"password2")
}

/// Replaces each pair of commas with one.
fn undouble_commas(value: &[u8]) -> Vec<u8> {
    let mut second = false;
    let keep = |byte: &u8| {
        let dropped = second && *byte == b',';
        second = *byte == b',' && !dropped;
        !dropped
    };
    value.iter().copied().filter(keep).collect()
}

/// The length of the first option in `text`. `None` if a quote or an escape is left open.
fn first_length(text: &[u8]) -> Option<usize> {
    let name = &text[..memchr::memchr2(b'=', b',', text).unwrap_or(text.len())];
    let has_value = text.get(name.len()) == Some(&b'=');
    let doubled = has_value && has_doubled_commas(name);
    let backslashes = matches!(name, b"lowerdir" | b"upperdir" | b"workdir");
    let mut at = name.len();
    loop {
        at += match text[at..] {
            [b',', b',', ..] if doubled => 2,
            [] | [b',', ..] => return Some(at),
            [b'\\', _, ..] if backslashes => 2,
            [b'\\'] if backslashes => return None,
            // A quote counts only where it opens the value: elsewhere it is part of a password.
            [b'"', ..] if at == name.len() + 1 => memchr::memchr(b'"', &text[at + 1..])? + 2,
            _ => 1,
        };
    }
}

/// A list of mount options, as `mount -o` takes them. It keeps their order and their exact text.
///
/// A value in double quotes may hold commas, as an SELinux context does. `Display` and `Debug`
/// mask the value of any option whose name contains `pass`, `pwd`, `secret`, `token`, `key`,
/// `credential` or `signature`, and the passwords in URLs and in `username=user%password`. Errors
/// mask the same, also where the kernel or a mount program repeats them.
///
/// ```
/// let text = r#"ro,context="system_u:object_r:tmp_t:s0:c1,c2",password=hunter2"#;
/// let options = mountns::Options::parse(text)?;
/// assert_eq!(options.get("context").unwrap(), "system_u:object_r:tmp_t:s0:c1,c2");
/// assert_eq!(options.expose(), text);
/// assert!(options.to_string().ends_with(",password=***"));
/// # Ok::<(), mountns::Error>(())
/// ```
#[doc(alias("mount_flags", "mountOptions", "data"))]
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Options {
    items: Vec<Item>,
    sensitive: bool,
}

impl Options {
    /// The longest string that [`parse`](Self::parse) accepts: 1 MiB. The kernel accepts far less.
    pub const MAX_BYTES: usize = 1 << 20;

    /// Returns an empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Parses comma-separated options, as `mount -o` does.
    ///
    /// # Errors
    ///
    /// `Malformed` if an option contains a NUL byte, or leaves a quote or an escape open.
    /// `TooLarge` if the text exceeds [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn parse(text: impl AsRef<OsStr>) -> Result<Self> {
        let text = bytes::of(&text);
        if text.len() > Self::MAX_BYTES {
            let message = "the mount options are longer than the limit of 1 MiB";
            return Err(Error::new(ErrorKind::TooLarge, "options-too-long", message));
        }
        let (options, open_quote) = Self::split(text, <[u8]>::to_vec);
        let with_nul = options.items.iter().position(|item| item.raw.contains(&0));
        let (index, fault) = match (open_quote, with_nul) {
            (Some(index), _) => (index, "opens a quote or an escape and does not close it"),
            (None, Some(index)) => (index, "contains a NUL byte"),
            (None, None) => return Ok(options),
        };
        let message = format!("mount option number {} {fault}", index + 1);
        Err(Error::new(ErrorKind::Malformed, "malformed-options", message))
    }

    /// Parses options that the kernel printed. Each filesystem prints its own, so this never fails.
    pub(crate) fn from_kernel(text: &[u8]) -> Self {
        Self::split(text, bytes::unescaped).0
    }

    /// Splits `text` into options. Also returns the index of an option with an open quote, which
    /// takes up the rest of the text.
    fn split(text: &[u8], decode: fn(&[u8]) -> Vec<u8>) -> (Self, Option<usize>) {
        let (mut options, mut open_quote) = (Self::new(), None);
        let mut rest = Some(text).filter(|text| !text.is_empty());
        while let Some(text) = rest {
            let length = first_length(text).unwrap_or_else(|| {
                open_quote = Some(options.items.len());
                text.len()
            });
            let last = options.items.last();
            let follows_a_value = last.is_some_and(|it| it.value.is_some() || it.follows_a_value);
            options.items.push(Item { follows_a_value, ..Item::new(&text[..length], decode) });
            rest = text.get(length + 1..);
        }
        (options, open_quote)
    }

    /// Adds `name=value`. Whatever `value` holds, it stays one value and never becomes an option.
    ///
    /// ```
    /// let options = mountns::Options::new().with("label", "a,suid")?;
    /// assert_eq!(options.expose(), r#"label="a,suid""#);
    /// # Ok::<(), mountns::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the name is empty or contains a comma or `=`, if the name or the value
    /// contains a NUL byte, or if the value needs quotes and itself contains a double quote.
    pub fn with(self, name: &str, value: impl AsRef<OsStr>) -> Result<Self> {
        if name.is_empty() || name.contains([',', '=', '\0']) {
            // The name is not quoted, because it may be a whole option with a secret in it.
            let message = "a mount option's name is empty, or contains a comma, = or a NUL byte";
            return Err(Error::new(ErrorKind::InvalidInput, "malformed-options", message));
        }
        let value = bytes::of(&value);
        let written =
            |quote: &[u8], value: &[u8]| [name.as_bytes(), b"=", quote, value, quote].concat();
        let doubled = value.split(|byte| *byte == b',').collect::<Vec<_>>().join(&b",,"[..]);
        let reads_back = |raw: &Vec<u8>| {
            let followed = [raw, &b",next"[..]].concat();
            Self::parse(OsStr::from_bytes(&followed)).is_ok_and(|read| {
                matches!(&read.items[..], [item, _]
                    if item.name() == name.as_bytes() && item.value.as_deref() == Some(value))
            })
        };
        let spellings = [written(b"", value), written(b"", &doubled), written(b"\"", value)];
        let Some(raw) = spellings.into_iter().find(reads_back) else {
            let message = format!("the mount option {name:?} cannot be written with that value");
            return Err(Error::new(ErrorKind::InvalidInput, "malformed-options", message));
        };
        Ok(self.then(Self { items: vec![Item::new(&raw, <[u8]>::to_vec)], sensitive: false }))
    }

    /// Adds the options of `later` after these.
    #[must_use]
    pub fn then(mut self, later: Self) -> Self {
        self.items.retain(|item| !item.raw.is_empty());
        self.items.extend(later.items.into_iter().filter(|item| !item.raw.is_empty()));
        self.sensitive |= later.sensitive;
        self
    }

    /// Treats every value as a secret, whatever its name, as CSI requires for `mount_flags`.
    ///
    /// An option without a value is then a secret too if it could be a password or the rest of one.
    /// That is the case if it is not a well-known option, and either follows a value or contains
    /// anything but lower-case letters, dashes and underscores.
    #[must_use]
    pub fn sensitive(mut self, sensitive: bool) -> Self {
        self.sensitive = sensitive;
        self
    }

    /// Returns each option's name, and its value without quotes or escapes.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&OsStr, Option<&OsStr>)> {
        self.items().map(|item| {
            (OsStr::from_bytes(item.name()), item.value.as_deref().map(OsStr::from_bytes))
        })
    }

    /// Returns the value of the last option with this name.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.iter().rfind(|(other, _)| *other == name)?.1
    }

    /// Returns whether an option has this name, with or without a value.
    pub fn contains(&self, name: &str) -> bool {
        self.iter().any(|(other, _)| other == name)
    }

    /// Returns the flags that options such as `ro`, `nosuid` and `noatime` ask for. Where two
    /// options disagree, the later one wins.
    ///
    /// As for mount(8), `user` and `users` imply `noexec,nosuid,nodev`, and `owner` and `group`
    /// imply `nosuid,nodev`.
    ///
    /// ```
    /// use mountns::{Flags, Options};
    ///
    /// let change = Options::parse("ro,nodev,size=1m,rw")?.flags();
    /// assert_eq!(change.apply_to(Flags::READ_ONLY), Flags::NO_DEV);
    /// # Ok::<(), mountns::Error>(())
    /// ```
    pub fn flags(&self) -> FlagChange {
        self.items().fold(FlagChange::new(), |change, item| change.with_option(&item.raw))
    }

    /// Returns the exact option string, secrets included.
    pub fn expose(&self) -> OsString {
        let raw: Vec<_> = self.items.iter().map(|item| item.raw.as_slice()).collect();
        OsString::from_vec(raw.join(&b','))
    }

    pub(crate) fn items(&self) -> impl DoubleEndedIterator<Item = &Item> {
        self.items.iter().filter(|item| !item.raw.is_empty())
    }

    pub(crate) fn without(&self, is_dropped: impl Fn(&[u8]) -> bool) -> Self {
        let items = self.items().filter(|item| !is_dropped(&item.raw));
        Self { items: items.cloned().collect(), sensitive: self.sensitive }
    }

    /// The options that a filesystem or its mount program is given.
    pub(crate) fn for_filesystem(&self) -> Self {
        self.without(vocabulary::is_for_mount_alone)
    }

    /// The propagation type that it names last.
    pub(crate) fn propagation(&self) -> Option<Propagation> {
        Some(self.items().rev().find_map(|item| PropagationOption::parse(&item.raw))?.kind)
    }

    /// The name of an option whose value has a comma inside quotes that the kernel does not read.
    pub(crate) fn quoted_comma(&self) -> Option<&OsStr> {
        let splits = |item: &&Item| item.has_idle_quotes() && item.raw.contains(&b',');
        self.items().find(splits).map(|item| OsStr::from_bytes(item.name()))
    }

    /// Each option, and where its secret starts if it has one.
    fn with_secrets(&self) -> impl Iterator<Item = (&Item, Option<usize>)> {
        let mut after_a_password = false;
        self.items.iter().map(move |item| {
            if item.value.is_some() {
                let has_secret_name = mask::is_secret_name(item.name());
                let password = mask::password_after_user(item.name(), &item.raw);
                after_a_password = has_secret_name || password.is_some();
                let is_secret = has_secret_name || self.sensitive;
                return (item, is_secret.then_some(item.name_length + 1).or(password));
            }
            // An option without a value that follows a password may be the rest of that password.
            let is_known = mask::is_well_known(&item.raw);
            after_a_password &= !is_known;
            let is_like_a_name =
                item.raw.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'_' | b'-'));
            let is_doubtful =
                self.sensitive && !is_known && (item.follows_a_value || !is_like_a_name);
            (item, (after_a_password || is_doubtful).then_some(0))
        })
    }

    /// Each option, and its text with any secret masked.
    pub(crate) fn masked_items(&self) -> impl Iterator<Item = (&Item, Vec<u8>)> {
        self.with_secrets().map(|(item, secret)| match secret {
            Some(start) => (item, [&item.raw[..start], mask::MASK].concat()),
            None => (item, mask::url_password(&item.raw).into_owned()),
        })
    }

    pub(crate) fn masked(&self) -> Vec<u8> {
        self.masked_items().map(|(_, masked)| masked).collect::<Vec<_>>().join(&b',')
    }

    /// Every spelling in which one of its secrets could appear in another program's message.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &[u8]> {
        self.with_secrets().flat_map(|(item, secret)| {
            let value = item.value.as_deref().unwrap_or_default();
            let mut spellings = Vec::from_iter(mask::find_password(value).map(|at| &value[at]));
            if let Some(start) = secret {
                // A program that splits at commas repeats the pieces.
                let password = mask::password_after_user(item.name(), value).map(|at| &value[at..]);
                let texts = password.into_iter().chain([value]);
                spellings.extend(texts.flat_map(|text| text.split(|byte| *byte == b',')));
                spellings.push(&item.raw[start..]);
            }
            spellings
        })
    }
}

impl FromStr for Options {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        printable(OsStr::from_bytes(&self.masked())).fmt(f)
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Options({self})")
    }
}
