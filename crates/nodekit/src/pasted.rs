//! Removing what a terminal or a bug report adds to text that is copied from it.

use mountns::shared::PastedTable;

/// Returns the length of the code for a colour, or for erasing the line, that `text` starts with.
fn colour_code(text: &[u8]) -> Option<usize> {
    let rest = text.strip_prefix(b"\x1b[")?;
    let end = rest.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b';'))?;
    matches!(rest[end], b'm' | b'K').then_some(end + 3)
}

/// Returns the command after a shell's prompt, such as `$`, `root@node:~#` or `[root@node ~]#`.
fn command(line: &[u8]) -> Option<&[u8]> {
    let (prompt, rest) = line.split_at(line.iter().position(|byte| matches!(byte, b'$' | b'#'))?);
    let is_prompt = prompt.is_empty() || (prompt.contains(&b'@') && !prompt.contains(&b'"'));
    // The source of a mount can look like a prompt, as `//me@server/c$` does.
    (is_prompt && rest.get(1).is_none_or(|it| *it == b' ') && PastedTable::parse(line).is_err())
        .then_some(&rest[1..])
}

/// Returns whether `crictl`, `ctr` or `nerdctl` logged this line to a terminal.
fn is_logged(line: &[u8]) -> bool {
    [b"DEBU[", b"INFO[", b"WARN[", b"ERRO["].iter().any(|level| line.starts_with(*level))
}

/// Returns the text without Markdown's code fences, colour codes, empty prompts, and the commands and
/// log lines before it, or `None` if it has none. Each line keeps its number.
///
/// Text of more than `limit` bytes also gives `None`: it has been cut short, and must stay too large.
pub fn plain(text: &[u8], limit: usize) -> Option<Vec<u8>> {
    if text.len() > limit {
        return None;
    }
    let (mut plain, mut has_begun) = (Vec::with_capacity(text.len()), false);
    for mut line in text.split_inclusive(|byte| *byte == b'\n') {
        let start = plain.len();
        while let Some(escape) = line.iter().position(|byte| *byte == 0x1b) {
            let code = colour_code(&line[escape..]);
            plain.extend_from_slice(&line[..escape + usize::from(code.is_none())]);
            line = &line[escape + code.unwrap_or(1)..];
        }
        plain.extend_from_slice(line);
        let line = &plain[start..];
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        // A later command starts another output, which must not be taken for more of the first.
        let is_added = match has_begun {
            false => is_logged(line) || command(line).is_some(),
            true => {
                matches!(line, [.., b'$' | b'#']) && command(line).is_some_and(<[u8]>::is_empty)
            }
        };
        if is_added || line.starts_with(b"```") {
            plain.truncate(start);
            plain.push(b'\n');
        } else {
            has_begun |= !line.is_empty();
        }
    }
    (plain != text).then_some(plain)
}
