//! Decodes input files, and prepares names from them for use in messages.

use std::borrow::Cow;

use nodekit_types::text::printable;

use crate::{Error, Result};

/// Decodes a file as UTF-8, or in the encoding that its byte order mark indicates.
pub(crate) fn decode(bytes: &[u8], limit: usize) -> Result<Cow<'_, str>> {
    if bytes.len() > limit {
        return Err(Error::too_large(format!("the file exceeds the limit of {} MiB", limit >> 20)));
    }
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text),
        _ => Err(Error::malformed("the file is not UTF-8 text; save it as UTF-8")),
    }
}

/// Escapes a name for use in a message, and truncates it if it is longer than any real name.
pub(crate) fn escape(name: &str) -> String {
    match name.char_indices().nth(300) {
        Some((end, _)) => format!("{}...", printable(&name[..end])),
        None => printable(name).to_string(),
    }
}

/// Lists the first few names for use in a message, and says how many more there are.
pub(crate) fn list_names(mut names: impl ExactSizeIterator<Item = impl AsRef<str>>) -> String {
    let first: Vec<_> = names.by_ref().take(8).map(|name| escape(name.as_ref())).collect();
    match names.len() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
