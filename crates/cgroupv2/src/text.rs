//! Splitting the text of interface files, as the kernel writes it and as editors save it.

use nodekit_types::Device;
use nodekit_types::text::printable;

/// Returns the lines that are not blank, trimmed, after any byte order mark.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    std::iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let end = memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        let line;
        (line, rest) = rest.split_at(end);
        (!line.is_empty()).then(|| line.trim_ascii_end())
    })
}

pub(crate) fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// Returns a line's first word, and the rest of the line.
pub(crate) fn first_word(line: &[u8]) -> (&[u8], &[u8]) {
    let end = line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len());
    (&line[..end], line[end..].trim_ascii_start())
}

pub(crate) fn split_once(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = text.iter().position(|byte| *byte == separator)?;
    Some((&text[..at], &text[at + 1..]))
}

/// Parses decimal digits. Unlike `str::parse`, it does not accept a sign.
pub(crate) fn number(digits: &[u8]) -> Option<u64> {
    if digits.is_empty() {
        return None;
    }
    digits.iter().try_fold(0u64, |sum, byte| {
        sum.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into())
    })
}

/// Parses `MAJOR:MINOR`.
pub(crate) fn device(word: &[u8]) -> Option<Device> {
    let (major, minor) = split_once(word, b':')?;
    Some(Device::new(number(major)?.try_into().ok()?, number(minor)?.try_into().ok()?))
}

/// Returns the number for `key` in a flat keyed file, which has one `KEY VALUE` on each line.
pub(crate) fn keyed_number(text: &[u8], key: &str) -> Option<u64> {
    lines(text).find_map(|line| number(line.strip_prefix(key.as_bytes())?.strip_prefix(b" ")?))
}

/// Quotes the first 80 characters of a user's text for a message, escaping control characters.
pub(crate) fn quoted(text: &str) -> String {
    let end = text.char_indices().nth(80).map_or(text.len(), |(at, _)| at);
    format!("\"{}{}\"", printable(&text[..end]), if end < text.len() { "..." } else { "" })
}
