//! Writing users' text into messages, commands and JSON so that it stays text.

use std::ffi::OsStr;
use std::fmt::{self, Display, Write};

/// Characters that a terminal acts on: controls, and those that reorder a line.
fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Whether `text` is all printable ASCII, which [`printable`] leaves as it is.
#[inline]
pub fn is_plain(text: &[u8]) -> bool {
    // With no early exit, many bytes are tested at a time.
    text.iter().fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte))
}

/// Writes `text`, with `\xNN` for each byte that is not UTF-8 or belongs to an active character.
fn write_escaped(f: &mut fmt::Formatter<'_>, text: &OsStr) -> fmt::Result {
    let hex = |f: &mut fmt::Formatter<'_>, bytes: &[u8]| {
        bytes.iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))
    };
    if let Some(text) = text.to_str().filter(|text| is_plain(text.as_bytes())) {
        return f.write_str(text);
    }
    for chunk in text.as_encoded_bytes().utf8_chunks() {
        let mut rest = chunk.valid();
        while let Some((at, c)) = rest.char_indices().find(|(_, c)| is_active(*c)) {
            f.write_str(&rest[..at])?;
            hex(f, c.encode_utf8(&mut [0; 4]).as_bytes())?;
            rest = &rest[at + c.len_utf8()..];
        }
        f.write_str(rest)?;
        hex(f, chunk.invalid())?;
    }
    Ok(())
}

struct Printable<'a>(&'a OsStr);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_escaped(f, self.0)
    }
}

/// Shows a path or a name on one line, with control characters and invalid UTF-8 as `\xNN`.
///
/// ```
/// assert_eq!(nodekit_types::text::printable("a\n\x1b[2J").to_string(), r"a\x0a\x1b[2J");
/// ```
pub fn printable(text: &(impl AsRef<OsStr> + ?Sized)) -> impl Display + '_ {
    Printable(text.as_ref())
}

struct ShellWord<'a>(&'a OsStr);

impl Display for ShellWord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_bare = |c: char| c.is_ascii_alphanumeric() || "/._-+:,@%=".contains(c);
        match self.0.to_str() {
            Some(text) if !text.is_empty() && text.chars().all(is_bare) => f.write_str(text),
            Some(text) if !text.contains(is_active) => {
                write!(f, "'{}'", text.replace('\'', r"'\''"))
            }
            _ => {
                // Octal, because some shells read more than two hex digits.
                f.write_str("$'")?;
                for byte in self.0.as_encoded_bytes() {
                    match char::from(*byte) {
                        c if is_bare(c) => f.write_char(c)?,
                        _ => write!(f, "\\{byte:03o}")?,
                    }
                }
                f.write_char('\'')
            }
        }
    }
}

/// Shows text as one word of a shell command, quoted where it must be.
///
/// ```
/// use nodekit_types::text::shell_word;
///
/// assert_eq!(shell_word("/mnt/a").to_string(), "/mnt/a");
/// assert_eq!(shell_word("it's $HOME").to_string(), r"'it'\''s $HOME'");
/// assert_eq!(shell_word("a\nb").to_string(), r"$'a\012b'");
/// ```
pub fn shell_word(text: &(impl AsRef<OsStr> + ?Sized)) -> impl Display + '_ {
    ShellWord(text.as_ref())
}

/// Writes `path` under `key`, lossily, and its bytes under `<key>_bytes` if it is not UTF-8.
#[cfg(feature = "serde")]
pub fn serialize_path<M: serde::ser::SerializeMap>(
    map: &mut M,
    key: &str,
    path: &(impl AsRef<OsStr> + ?Sized),
) -> Result<(), M::Error> {
    let path = path.as_ref();
    map.serialize_entry(key, &path.to_string_lossy())?;
    if path.to_str().is_none() {
        map.serialize_entry(&format!("{key}_bytes"), path.as_encoded_bytes())?;
    }
    Ok(())
}

/// As [`serialize_path`], for a list. If any path is not UTF-8, the bytes of all are written.
#[cfg(feature = "serde")]
pub fn serialize_paths<M: serde::ser::SerializeMap>(
    map: &mut M,
    key: &str,
    paths: &[impl AsRef<OsStr>],
) -> Result<(), M::Error> {
    let paths = || paths.iter().map(AsRef::as_ref);
    map.serialize_entry(key, &paths().map(OsStr::to_string_lossy).collect::<Vec<_>>())?;
    if paths().any(|path| path.to_str().is_none()) {
        let bytes: Vec<_> = paths().map(OsStr::as_encoded_bytes).collect();
        map.serialize_entry(&format!("{key}_bytes"), &bytes)?;
    }
    Ok(())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use std::os::unix::ffi::OsStrExt;

    #[test]
    fn a_real_shell_reads_back_the_same_bytes() {
        let words: [&[u8]; 7] =
            [b"", b"a b", b"it's", b"$(id);`id`", b"\n1\x1b'\\", b"\xff7", "~é*".as_bytes()];
        for word in words {
            let script = format!("printf %s {}", shell_word(OsStr::from_bytes(word)));
            let output = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
            assert_eq!(output.stdout, word, "{script}");
        }
    }

    #[test]
    fn invalid_bytes_and_reordering_marks_are_shown() {
        let text = OsStr::from_bytes(b"\xc3\xa9\xff\xe2\x80\xae");
        assert_eq!(printable(text).to_string(), r"é\xff\xe2\x80\xae");
    }
}
