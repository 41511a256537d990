//! The mount tables in bug reports: excerpts, `/proc/mounts`, and the output of mount(8).

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use memchr::memmem;

use super::parse::too_large;
use super::rows::MountTable;
use crate::vocabulary::MountOption;
use crate::{Error, ErrorKind, Result, bytes, mask};

/// A mount table in one of the forms that people paste. Its limits are those of [`MountTable`].
#[derive(Debug)]
pub enum PastedTable {
    /// Lines of mountinfo, with no sign that any is missing.
    Whole(MountTable),
    /// Lines of mountinfo, and a line of dots where some were cut.
    Excerpt(MountTable),
    /// Lines of `/proc/mounts` or from mount(8), which have no IDs, roots or propagation.
    List(Vec<ListedMount>),
}

/// One line of `/proc/mounts` or from mount(8), without anything that may be secret.
#[derive(Debug)]
pub struct ListedMount {
    source: OsString,
    mount_point: PathBuf,
    fs_type: OsString,
    flags: String,
}

/// Whether the line stands for others that were cut, as `...` and `[…]` do.
fn marks_a_cut(line: &[u8]) -> bool {
    let Ok(line) = str::from_utf8(line) else { return false };
    let is_filler = |it: char| it.is_whitespace() || ".…⋮[]()<>\u{feff}".contains(it);
    (line.contains(['…', '⋮']) || line.matches('.').nth(1).is_some()) && line.chars().all(is_filler)
}

fn split_last<'a>(text: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = memmem::rfind(text, separator)?;
    Some((&text[..at], &text[at + separator.len()..]))
}

impl ListedMount {
    fn new(source: &[u8], mount_point: &[u8], fs_type: &[u8], options: &[u8]) -> Option<Self> {
        let options = || options.split(|byte| *byte == b',');
        let is_flag = |option: &&[u8]| matches!(MountOption::parse(option), MountOption::Flag(flag, _) if flag.is_per_mount());
        let flags: Vec<_> = options().filter(is_flag).map(String::from_utf8_lossy).collect();
        let is_valid = mount_point.starts_with(b"/") && matches!(options().next()?, b"ro" | b"rw");
        is_valid.then(|| Self {
            source: OsString::from_vec(mask::url_password(source).into_owned()),
            mount_point: bytes::to_path(mount_point).to_owned(),
            fs_type: OsStr::from_bytes(fs_type).to_owned(),
            flags: flags.join(","),
        })
    }

    /// Parses `SOURCE POINT TYPE OPTIONS 0 0`, in which white space is escaped.
    fn from_proc_mounts(line: &[u8]) -> Option<Self> {
        let words = || line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let is_number = |word: &[u8]| word.iter().all(u8::is_ascii_digit);
        words().rev().take(2).all(is_number).then_some(())?;
        let words: Vec<_> = words().take(4).map(bytes::unescaped).collect();
        match &words[..] {
            [source, point, fs_type, options] => Self::new(source, point, fs_type, options)
                // An empty source leaves only a space at the start of the line.
                .or_else(|| Self::new(b"", source, point, fs_type)),
            _ => None,
        }
    }

    /// Parses `SOURCE on POINT type TYPE (OPTIONS)`, and the label that `mount -l` adds.
    fn from_mount_output(line: &[u8]) -> Option<Self> {
        let (before, after) = split_last(line, b" type ")?;
        let (fs_type, options) = after.split_at(memmem::find(after, b" (")?);
        let (options, _label) = split_last(&options[2..], b")")?;
        if before.starts_with(b"on /") {
            return Self::new(b"", &before[3..], fs_type, options);
        }
        // Nothing is escaped, so with two of these it is not known where the source ends.
        let mut separators = memmem::find_iter(before, b" on /");
        let at = separators.next().filter(|_| separators.next().is_none())?;
        Self::new(&before[..at], &before[at + 4..], fs_type, options)
    }

    fn parse(line: &[u8]) -> Option<Self> {
        Self::from_mount_output(line).or_else(|| Self::from_proc_mounts(line))
    }

    /// Returns the source, with any password masked.
    pub fn source(&self) -> &OsStr {
        &self.source
    }

    /// Returns the mount point.
    pub fn mount_point(&self) -> &Path {
        &self.mount_point
    }

    /// Returns the filesystem type.
    pub fn fs_type(&self) -> &OsStr {
        &self.fs_type
    }

    /// Returns the flags, such as `ro,nosuid`. Here `ro` may be the mount's or the filesystem's.
    pub fn flags(&self) -> &str {
        &self.flags
    }
}

impl PastedTable {
    /// Parses the text, whose first mount decides which form it has.
    ///
    /// # Errors
    ///
    /// As [`MountTable::parse`].
    pub fn parse(text: &[u8]) -> Result<Self> {
        let not_whole = match MountTable::parse(text) {
            Err(error) if error.kind() == ErrorKind::Malformed => error,
            table => return table.map(Self::Whole),
        };
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let line_end = if text.contains(&b'\n') { b'\n' } else { b'\r' };
        let lines = || text.split(move |byte| *byte == line_end);
        let rows = (1usize..).zip(lines().map(<[u8]>::trim_ascii));
        let mut rows = rows.filter(|(_, line)| !line.is_empty() && !marks_a_cut(line)).peekable();
        if rows.peek().is_some_and(|(_, line)| ListedMount::parse(line).is_some()) {
            return list(rows).map(Self::List);
        }
        if !lines().any(marks_a_cut) {
            let fix = "give whole lines of /proc/PID/mountinfo, /proc/mounts or `mount`, in UTF-8";
            return Err(not_whole.fix(fix));
        }
        // The lines of dots stay as empty ones, so that an error gives the right number.
        let mut kept = Vec::with_capacity(text.len() + 1);
        for line in lines() {
            kept.extend_from_slice(if marks_a_cut(line) { b"" } else { line });
            kept.push(b'\n');
        }
        MountTable::from_vec(kept).map(Self::Excerpt)
    }
}

fn list<'a>(rows: impl Iterator<Item = (usize, &'a [u8])>) -> Result<Vec<ListedMount>> {
    let mut mounts = Vec::new();
    for (number, line) in rows {
        if mounts.len() == MountTable::MAX_MOUNTS {
            return Err(too_large(format_args!("{} mounts", MountTable::MAX_MOUNTS)));
        }
        mounts.push(ListedMount::parse(line).ok_or_else(|| {
            let message = format!("line {number} is not a whole line of /proc/mounts or `mount`");
            Error::new(ErrorKind::Malformed, "malformed-table", message)
                .fix("remove the line, or use /proc/PID/mountinfo")
        })?);
    }
    Ok(mounts)
}
