//! Paths as bytes: the kernel's escapes, and comparing absolute paths without the filesystem.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

/// `PATH_MAX`.
pub(crate) const LONGEST_PATH: usize = 4096;

pub(crate) fn of(path: &(impl AsRef<OsStr> + ?Sized)) -> &[u8] {
    path.as_ref().as_bytes()
}

pub(crate) fn to_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Decodes each `\ooo` escape in place, in one pass, and returns the new length.
pub(crate) fn unescape(text: &mut [u8]) -> usize {
    let (mut read, mut written) = (0, 0);
    while read < text.len() {
        let (byte, width) = match text[read..] {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), 4)
            }
            _ => (text[read], 1),
        };
        text[written] = byte;
        read += width;
        written += 1;
    }
    written
}

pub(crate) fn unescaped(text: &[u8]) -> Vec<u8> {
    let mut text = text.to_vec();
    let length = unescape(&mut text);
    text.truncate(length);
    text
}

/// Appends `text` as the kernel writes a field of mountinfo.
pub(crate) fn escape_into(out: &mut Vec<u8>, text: &[u8]) {
    for &byte in text {
        match byte {
            b' ' | b'\t' | b'\n' | b'\\' => {
                out.extend([b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)]);
            }
            _ => out.push(byte),
        }
    }
}

/// Removes `.`, `..`, repeated slashes and a trailing slash. Returns `None` for a relative path.
pub(crate) fn clean(path: &Path) -> Option<Cow<'_, [u8]>> {
    let rest = of(path).strip_prefix(b"/")?;
    if !rest.split(|byte| *byte == b'/').any(|part| matches!(part, b"" | b"." | b"..")) {
        return Some(Cow::Borrowed(of(path)));
    }
    let mut cleaned = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => cleaned.push(name),
            Component::ParentDir => _ = cleaned.pop(),
            _ => {}
        }
    }
    Some(Cow::Owned(cleaned.into_os_string().into_vec()))
}

/// Returns the part of `path` after `base`, which is empty or starts with a slash.
pub(crate) fn below<'a>(path: &'a [u8], base: &[u8]) -> Option<&'a [u8]> {
    if path == base {
        return Some(b"");
    }
    let rest = if base == b"/" { path } else { path.strip_prefix(base)? };
    rest.starts_with(b"/").then_some(rest)
}

/// The inverse of [`below`].
pub(crate) fn join(base: &[u8], rest: &[u8]) -> PathBuf {
    let base = if base == b"/" && !rest.is_empty() { b"" } else { base };
    OsString::from_vec([base, rest].concat()).into()
}
