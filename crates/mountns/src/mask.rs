//! Telling secrets in options and sources, and keeping them out of text.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memmem;

pub(crate) const MASK: &[u8] = b"***";

/// Whether an option with this name holds a secret, going by the names that filesystems use.
pub(crate) fn is_secret_name(name: &[u8]) -> bool {
    const PARTS: [&str; 7] = ["pass", "pwd", "secret", "token", "key", "credential", "signature"];
    let name = name.to_ascii_lowercase();
    PARTS.iter().any(|part| memmem::find(&name, part.as_bytes()).is_some())
}

/// Where the password is in `scheme://user:password@host`, `//user%password@host` or the like.
pub(crate) fn find_password(text: &[u8]) -> Option<Range<usize>> {
    let user = memmem::find(text, b"//")? + 2;
    let at = user + memchr::memrchr(b'@', &text[user..])?;
    let separator = user + memchr::memchr2(b':', b'%', &text[user..at])?;
    (!text[user..separator].contains(&b'/')).then_some(separator + 1..at)
}

pub(crate) fn url_password(text: &[u8]) -> Cow<'_, [u8]> {
    match find_password(text) {
        Some(range) => [&text[..range.start], MASK, &text[range.end..]].concat().into(),
        None => text.into(),
    }
}

/// `text` with every occurrence of any of `secrets` masked, overlapping ones too.
pub(crate) fn scrub<'a>(text: &[u8], secrets: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut hidden = vec![false; text.len()];
    for secret in secrets.filter(|secret| !secret.is_empty()) {
        for start in memmem::find_iter(text, secret) {
            hidden[start..start + secret.len()].fill(true);
        }
    }
    let mut scrubbed = Vec::with_capacity(text.len());
    for (at, byte) in text.iter().enumerate() {
        match (hidden[at], at > 0 && hidden[at - 1]) {
            (false, _) => scrubbed.push(*byte),
            (true, false) => scrubbed.extend(MASK),
            (true, true) => {}
        }
    }
    scrubbed
}
