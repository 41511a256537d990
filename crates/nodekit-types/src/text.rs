//! Escaping of untrusted text for use in messages and shell commands.

use std::ffi::OsStr;
use std::fmt::{self, Display, Write};

use crate::shared::is_plain;

/// Returns true for a control character, and for a character that changes the direction of text.
fn affects_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn write_hex(f: &mut fmt::Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    bytes.iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))
}

struct Printable<'a>(&'a OsStr);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(text) = self.0.to_str().filter(|text| is_plain(text.as_bytes())) {
            return f.write_str(text);
        }
        for chunk in self.0.as_encoded_bytes().utf8_chunks() {
            let mut rest = chunk.valid();
            while let Some((at, control)) = rest.match_indices(affects_terminal).next() {
                f.write_str(&rest[..at])?;
                write_hex(f, control.as_bytes())?;
                rest = &rest[at + control.len()..];
            }
            f.write_str(rest)?;
            write_hex(f, chunk.invalid())?;
        }
        Ok(())
    }
}

/// Displays a path or a name on one line, escaping control characters and invalid UTF-8 as `\xNN`.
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
        let needs_no_quotes = |c: char| c.is_ascii_alphanumeric() || "/._-+:,@%=".contains(c);
        match self.0.to_str() {
            Some(text) if !text.is_empty() && text.chars().all(needs_no_quotes) => {
                f.write_str(text)
            }
            Some(text) if !text.contains(affects_terminal) => {
                write!(f, "'{}'", text.replace('\'', r"'\''"))
            }
            _ => {
                // Octal, because some shells read more than two hex digits.
                f.write_str("$'")?;
                for byte in self.0.as_encoded_bytes() {
                    match char::from(*byte) {
                        c if needs_no_quotes(c) => f.write_char(c)?,
                        _ => write!(f, "\\{byte:03o}")?,
                    }
                }
                f.write_char('\'')
            }
        }
    }
}

/// Displays text as a single argument of a shell command, quoting it if necessary.
///
/// ```
/// use nodekit_types::text::shell_word;
///
/// assert_eq!(shell_word("/mnt/a").to_string(), "/mnt/a");
/// assert_eq!(shell_word("it's $HOME").to_string(), r"'it'\''s $HOME'");
/// assert_eq!(shell_word("a\nb").to_string(), r"$'a\012b'");
/// ```
#[doc(alias("shell_quote", "shlex"))]
pub fn shell_word(text: &(impl AsRef<OsStr> + ?Sized)) -> impl Display + '_ {
    ShellWord(text.as_ref())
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
