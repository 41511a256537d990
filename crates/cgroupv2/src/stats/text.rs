//! Lines and words, as the kernel writes them and as editors save them.

/// The lines that are not blank, trimmed, after any byte order mark.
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

pub(super) fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// A line's first word, and the rest.
pub(super) fn first_word(line: &[u8]) -> (&[u8], &[u8]) {
    let end = line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len());
    (&line[..end], line[end..].trim_ascii_start())
}
