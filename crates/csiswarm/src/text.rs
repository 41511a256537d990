//! Text on its way in, and on its way into messages.

use std::borrow::Cow;

use nodekit_types::text::printable;

use crate::{Error, ErrorKind, Result};

/// A file's text: UTF-8, or what its byte order mark says.
pub(crate) fn decode(bytes: &[u8], limit: usize) -> Result<Cow<'_, str>> {
    if bytes.len() > limit {
        let message = format!("the file is past the limit of {} MiB", limit >> 20);
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text),
        _ => Err(Error::new(ErrorKind::Malformed, "the file is not UTF-8 text; save it as that")),
    }
}

/// A user's name for a message: printable, and cut if it is longer than any real one.
pub(crate) fn shown(text: &str) -> String {
    match text.char_indices().nth(300) {
        Some((end, _)) => format!("{}...", printable(&text[..end])),
        None => printable(text).to_string(),
    }
}

/// The first few of `names`, and how many are left.
pub(crate) fn listed(
    names: impl IntoIterator<Item = impl AsRef<str>, IntoIter: ExactSizeIterator>,
) -> String {
    let mut names = names.into_iter();
    let first: Vec<_> = names.by_ref().take(8).map(|name| shown(name.as_ref())).collect();
    match names.len() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// Whether a driver option looks as though it carries a credential.
pub(crate) fn looks_secret(key: &str, value: &str) -> bool {
    const WORDS: [&str; 8] = ["pass", "pwd", "secret", "token", "key", "cred", "auth", "private"];
    let option = format!("{key}={value}").to_ascii_lowercase();
    WORDS.iter().any(|word| option.contains(word)) || value.contains('@') && value.contains(':')
}
