//! Removing what a terminal or a bug report adds to text that is copied from it.

/// Returns the length of the code for a colour, or for erasing the line, that `text` starts with.
fn colour_code(text: &[u8]) -> Option<usize> {
    let rest = text.strip_prefix(b"\x1b[")?;
    let end = rest.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b';'))?;
    matches!(rest[end], b'm' | b'K').then_some(end + 3)
}

/// Returns the text without Markdown's code fences and without colour codes, or `None` if it has
/// neither. Each line keeps its number.
pub fn plain(text: &[u8]) -> Option<Vec<u8>> {
    if !text.contains(&b'`') && !text.contains(&0x1b) {
        return None;
    }
    let mut plain = Vec::with_capacity(text.len());
    for mut line in text.split_inclusive(|byte| *byte == b'\n') {
        let start = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_start();
        if start.starts_with(b"```") {
            line = b"\n";
        }
        while let Some(&byte) = line.first() {
            let code = colour_code(line);
            plain.extend(code.is_none().then_some(byte));
            line = &line[code.unwrap_or(1)..];
        }
    }
    (plain != text).then_some(plain)
}
