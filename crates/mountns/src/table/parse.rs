//! The mountinfo parser. It decodes escapes in place, and each entry points into the text.

use memchr::{memchr, memchr2};

use crate::{Device, Error, ErrorKind, MountId, PropagationState, Result, bytes};

pub(super) const MAX_MOUNTS: usize = 1_000_000;

/// A range of bytes in the table's text.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    #[inline]
    pub(super) fn len(self) -> usize {
        (self.end - self.start) as usize
    }

    #[inline]
    pub(super) fn of(self, text: &[u8]) -> &[u8] {
        &text[self.start as usize..self.end as usize]
    }
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) id: MountId,
    pub(super) parent_id: MountId,
    pub(super) device: Device,
    pub(super) root: Span,
    pub(super) mount_point: Span,
    pub(super) attributes: Span,
    pub(super) tags: Span,
    pub(super) fs_type: Span,
    pub(super) source: Span,
    pub(super) fs_options: Span,
    pub(super) propagation: PropagationState,
    pub(super) propagate_from: u32,
    /// The mount point's hash, taken for the index while the line is in the processor's cache.
    pub(super) point_hash: u32,
}

/// What is wrong with a line. It never quotes the line, whose options may hold a password.
type SyntaxError = &'static str;

const NO_DASH: SyntaxError = "it has no ` - ` before the filesystem type";

/// The unread part of one line.
struct Line<'a> {
    rest: &'a [u8],
    /// Where the line ends in the table.
    end: usize,
}

/// Returns the number that `text` starts with, and the rest of the text.
#[inline(always)]
fn leading_number(text: &[u8]) -> Option<(u32, &[u8])> {
    let (mut value, mut rest) = (0u64, text);
    while let [digit @ b'0'..=b'9', after @ ..] = rest {
        value = value.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'));
        rest = after;
    }
    let has_not_wrapped = (1..=11).contains(&(text.len() - rest.len()));
    Some((u32::try_from(value).ok().filter(|_| has_not_wrapped)?, rest))
}

/// Finds the first space, 8 bytes at a time. For a short field this is faster than `memchr`.
#[inline(always)]
fn near_space(text: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let mut at = 0;
    while let Some(bytes) = text[at..].first_chunk() {
        // Spaces become zeroes, and the first zero is the first byte that borrows.
        let word = u64::from_le_bytes(*bytes) ^ (ONES * u64::from(b' '));
        let spaces = word.wrapping_sub(ONES) & !word & (ONES << 7);
        if spaces != 0 {
            return Some(at + spaces.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    text[at..].iter().position(|byte| *byte == b' ').map(|more| at + more)
}

impl<'a> Line<'a> {
    #[inline(always)]
    fn at(&self) -> u32 {
        (self.end - self.rest.len()) as u32
    }

    /// The kernel writes one space. People who align columns write more.
    #[inline(always)]
    fn skip_spaces(&mut self) {
        while let [b' ', rest @ ..] = self.rest {
            self.rest = rest;
        }
    }

    /// Consumes `start` if the line continues with it, and returns whether it does.
    #[inline(always)]
    fn skip<const N: usize>(&mut self, start: &[u8; N]) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    #[inline(always)]
    fn number_then(&mut self, separator: u8) -> Option<u32> {
        let (value, rest) = leading_number(self.rest)?;
        self.rest = rest.strip_prefix(&[separator])?;
        Some(value)
    }

    #[inline(always)]
    fn group(&mut self) -> Result<u32, SyntaxError> {
        self.number_then(b' ').ok_or_else(|| {
            if self.rest.contains(&b' ') { "a peer group in it is not a number" } else { NO_DASH }
        })
    }

    /// Consumes the text up to the space at `length`. It may be empty.
    #[inline(always)]
    fn take(&mut self, length: usize) -> (Span, &'a [u8]) {
        let (start, field) = (self.at(), &self.rest[..length]);
        self.rest = &self.rest[length + 1..];
        (Span { start, end: start + length as u32 }, field)
    }

    #[inline(always)]
    fn field(&mut self) -> Option<(Span, &'a [u8])> {
        self.skip_spaces();
        Some(self.take(near_space(self.rest)?))
    }

    /// Parses the line's fields, without decoding their escapes.
    #[inline(always)]
    fn entry(mut self) -> Result<Entry, SyntaxError> {
        const SHORT: SyntaxError = "it has too few fields";
        let id = self.number_then(b' ').ok_or("it does not start with a mount ID")?;
        self.skip_spaces();
        let parent_id = self.number_then(b' ').ok_or("its second field is not a parent ID")?;
        self.skip_spaces();
        let device = self.number_then(b':').zip(self.number_then(b' '));
        let (major, minor) = device.ok_or("its third field is not major:minor")?;
        let (root, _) = self.field().ok_or(SHORT)?;
        self.skip_spaces();
        if !self.rest.starts_with(b"/") {
            return Err("its fifth field is not an absolute mount point");
        }
        let (mount_point, _) = self.take(memchr(b' ', self.rest).ok_or(SHORT)?);
        let (attributes, [b'r', b'o' | b'w'] | [b'r', b'o' | b'w', b',', ..]) =
            self.field().ok_or(SHORT)?
        else {
            return Err("its sixth field does not start with ro or rw");
        };

        let (mut propagation, mut propagate_from) = (PropagationState::default(), 0);
        self.skip_spaces();
        let mut tags = Span { start: self.at(), end: self.at() };
        while !self.skip(b"- ") {
            if self.skip(b"shared:") {
                propagation.shared = self.group()?;
            } else if self.skip(b"master:") {
                propagation.master = self.group()?;
            } else if self.skip(b"propagate_from:") {
                propagate_from = self.group()?;
            } else {
                let (_, tag) = self.field().ok_or(NO_DASH)?;
                propagation.unbindable |= tag == b"unbindable";
            }
            tags.end = self.at() - 1;
            self.skip_spaces();
        }

        let (fs_type, _) = self.field().ok_or(SHORT)?;
        // Two spaces here are an empty source, so none is skipped.
        let (source, _) = self.take(near_space(self.rest).ok_or(SHORT)?);
        self.skip_spaces();
        Ok(Entry {
            id: MountId(id),
            parent_id: MountId(parent_id),
            device: Device::new(major, minor),
            root,
            mount_point,
            attributes,
            tags,
            fs_type,
            source,
            fs_options: Span { start: self.at(), end: self.end as u32 },
            propagation,
            propagate_from,
            point_hash: 0,
        })
    }
}

impl Entry {
    #[cold]
    fn unescape(&mut self, text: &mut [u8]) {
        for span in [&mut self.root, &mut self.mount_point, &mut self.fs_type, &mut self.source] {
            let field = &mut text[span.start as usize..span.end as usize];
            if let Some(plain) = memchr(b'\\', field) {
                span.end = span.start + (plain + bytes::unescape(&mut field[plain..])) as u32;
            }
        }
    }
}

/// Returns the first line of `text`, and whether it has a backslash.
#[inline(always)]
fn first_line(text: &[u8], line_end: u8) -> (&[u8], bool) {
    match memchr2(line_end, b'\\', text) {
        Some(at) if text[at] == b'\\' => {
            (&text[..memchr(line_end, &text[at..]).map_or(text.len(), |more| at + more)], true)
        }
        end => (&text[..end.unwrap_or(text.len())], false),
    }
}

pub(super) fn entries(text: &mut [u8], hash: impl Fn(&[u8]) -> u32) -> Result<Vec<Entry>> {
    // A guess from the usual length of a line, which saves a pass to count them.
    let mut entries = Vec::with_capacity(text.len() / 400 + 16);
    let mut start = if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    // A path may hold a carriage return, but the kernel never writes a table without a line feed.
    let line_end = if memchr(b'\n', text).is_some() { b'\n' } else { b'\r' };
    for line_number in 1usize.. {
        let Some((whole, has_escapes)) = text.get(start..).map(|rest| first_line(rest, line_end))
        else {
            break;
        };
        let trimmed = whole.trim_ascii_end();
        let line = Line { rest: trimmed.trim_ascii_start(), end: start + trimmed.len() };
        start += whole.len() + 1;
        if !line.rest.is_empty() {
            if entries.len() == MAX_MOUNTS {
                return Err(too_large(format_args!("{} mounts", MAX_MOUNTS)));
            }
            entries.push(line.entry().map_err(|problem| malformed(line_number, problem))?);
            if let Some(entry) = entries.last_mut() {
                if has_escapes {
                    entry.unescape(text);
                }
                entry.point_hash = hash(entry.mount_point.of(text));
            }
        }
    }
    Ok(entries)
}

#[cold]
fn malformed(line_number: usize, problem: SyntaxError) -> Error {
    let message = format!("line {line_number} is not a mountinfo line: {problem}");
    Error::new(ErrorKind::Malformed, "malformed-table", message)
        .fix("use all of /proc/PID/mountinfo, not /proc/mounts or the output of `mount`")
}

#[cold]
pub(super) fn too_large(limit: impl std::fmt::Display) -> Error {
    let message = format!("the mount table exceeds the limit of {limit}");
    Error::new(ErrorKind::TooLarge, "table-too-large", message)
}
