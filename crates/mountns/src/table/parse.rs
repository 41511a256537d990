//! The mountinfo parser. It decodes escapes in place, and each entry points into the text.

use memchr::{memchr, memchr2};

use crate::{Device, Error, ErrorKind, MountId, PropagationState, Result, bytes};

/// A stretch of the table's text.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    start: u32,
    end: u32,
}

impl Span {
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
}

/// What is wrong with a line. It never quotes the line, whose options may hold a password.
type Fault = &'static str;

/// The unread part of one line.
struct Line<'a> {
    text: &'a mut [u8],
    /// Where the line starts in the table.
    offset: usize,
    at: usize,
}

fn number(digits: &[u8]) -> Option<u32> {
    let (value, length) = leading_number(digits)?;
    (length == digits.len()).then_some(value)
}

#[inline]
fn leading_number(text: &[u8]) -> Option<(u32, usize)> {
    let (mut value, mut length) = (0u64, 0);
    while let Some(digit @ b'0'..=b'9') = text.get(length).filter(|_| length < 11) {
        value = value * 10 + u64::from(digit - b'0');
        length += 1;
    }
    Some((u32::try_from(value).ok().filter(|_| length > 0)?, length))
}

impl Line<'_> {
    fn rest(&self) -> &[u8] {
        &self.text[self.at..]
    }

    fn span(&self, start: usize, end: usize) -> Span {
        Span { start: (self.offset + start) as u32, end: (self.offset + end) as u32 }
    }

    /// The kernel writes one space. People who align columns write more.
    #[inline]
    fn skip_spaces(&mut self) {
        while self.text.get(self.at) == Some(&b' ') {
            self.at += 1;
        }
    }

    #[inline]
    fn number_then(&mut self, separator: u8) -> Option<u32> {
        self.skip_spaces();
        let (value, length) = leading_number(self.rest())?;
        (*self.rest().get(length)? == separator).then(|| self.at += length + 1)?;
        Some(value)
    }

    /// The text up to the next space, as it is.
    #[inline]
    fn word(&mut self) -> Option<(usize, usize)> {
        self.skip_spaces();
        let start = self.at;
        let end = start + self.rest().iter().position(|byte| *byte == b' ')?;
        self.at = end + 1;
        Some((start, end))
    }

    /// The text up to the next space, decoded. It may be empty.
    #[inline]
    fn field(&mut self) -> Option<Span> {
        let start = self.at;
        let mut end = start + memchr2(b' ', b'\\', self.rest())?;
        self.at = end + 1;
        if self.text[end] == b'\\' {
            self.at += memchr(b' ', self.rest())? + 1;
            end += bytes::unescape(&mut self.text[end..self.at - 1]);
        }
        Some(self.span(start, end))
    }

    #[inline]
    fn entry(&mut self) -> Result<Entry, Fault> {
        const SHORT: Fault = "it ends too soon";
        let id = self.number_then(b' ').ok_or("it does not start with a mount id")?;
        let parent_id = self.number_then(b' ').ok_or("its second field is not a parent's id")?;
        let device = self.number_then(b':').zip(self.number_then(b' '));
        let (major, minor) = device.ok_or("its third field is not major:minor")?;
        self.skip_spaces();
        let root = self.field().ok_or(SHORT)?;
        self.skip_spaces();
        if !self.rest().starts_with(b"/") {
            return Err("its fifth field is not an absolute mount point");
        }
        let mount_point = self.field().ok_or(SHORT)?;
        let (start, end) = self.word().ok_or(SHORT)?;
        if !matches!(self.text[start..end], [b'r', b'o' | b'w'] | [b'r', b'o' | b'w', b',', ..]) {
            return Err("its sixth field does not start with ro or rw");
        }
        let attributes = self.span(start, end);

        let (mut propagation, mut propagate_from) = (PropagationState::default(), 0);
        self.skip_spaces();
        let (tags_start, mut tags_end) = (self.at, self.at);
        loop {
            let (start, end) = self.word().ok_or("it has no ` - ` before the filesystem type")?;
            let group = |digits| number(digits).ok_or("a peer group in it is not a number");
            match &self.text[start..end] {
                b"-" => break,
                b"unbindable" => propagation.unbindable = true,
                tag => {
                    if let Some(digits) = tag.strip_prefix(b"shared:") {
                        propagation.shared = group(digits)?;
                    } else if let Some(digits) = tag.strip_prefix(b"master:") {
                        propagation.master = group(digits)?;
                    } else if let Some(digits) = tag.strip_prefix(b"propagate_from:") {
                        propagate_from = group(digits)?;
                    }
                }
            }
            tags_end = end;
        }

        self.skip_spaces();
        let fs_type = self.field().ok_or(SHORT)?;
        // Two spaces here are an empty source, so none is skipped.
        let source = self.field().ok_or(SHORT)?;
        self.skip_spaces();
        Ok(Entry {
            id: MountId(id),
            parent_id: MountId(parent_id),
            device: Device::new(major, minor),
            root,
            mount_point,
            attributes,
            tags: self.span(tags_start, tags_end),
            fs_type,
            source,
            fs_options: self.span(self.at, self.text.len()),
            propagation,
            propagate_from,
        })
    }
}

pub(super) fn entries(text: &mut [u8]) -> Result<Vec<Entry>> {
    // A guess from the usual length of a line, which saves a pass to count them.
    let mut entries = Vec::with_capacity(text.len() / 400 + 16);
    let mut start = if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    // A path may hold a carriage return, but the kernel never writes a table without a line feed.
    let line_end = if memchr(b'\n', text).is_some() { b'\n' } else { b'\r' };
    for line_number in 1usize.. {
        let Some(rest) = text.get(start..) else { break };
        let line = &rest[..memchr(line_end, rest).unwrap_or(rest.len())];
        let offset = start + line.len() - line.trim_ascii_start().len();
        let length = line.trim_ascii().len();
        start += line.len() + 1;
        if length > 0 {
            let mut line = Line { text: &mut text[offset..offset + length], offset, at: 0 };
            entries.push(line.entry().map_err(|fault| malformed(line_number, fault))?);
        }
    }
    Ok(entries)
}

#[cold]
fn malformed(line_number: usize, fault: Fault) -> Error {
    let message = format!("line {line_number} is not a mountinfo line: {fault}");
    Error::new(ErrorKind::Malformed, "malformed-table", message)
        .fix("give whole lines of /proc/PID/mountinfo, not /proc/mounts or what `mount` prints")
}
