//! Finds the secrets in mount options and sources, so that messages can leave them out.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memmem;
pub(crate) use nodekit_types::shared::{MASK, scrub_except};

use crate::vocabulary;

/// Common filesystem options that have no value.
const WELL_KNOWN: [&str; 34] = [
    "acl",
    "allow_other",
    "async",
    "barrier",
    "default_permissions",
    "dirsync",
    "discard",
    "guest",
    "hard",
    "inode32",
    "inode64",
    "intr",
    "lazytime",
    "mfsymlinks",
    "noac",
    "noacl",
    "nobarrier",
    "nobrl",
    "nodiscard",
    "noload",
    "nolock",
    "noperm",
    "norecovery",
    "noresvport",
    "noserverino",
    "nosharesock",
    "nouuid",
    "resvport",
    "seal",
    "soft",
    "sync",
    "tcp",
    "user_xattr",
    "utf8",
];

/// Whether an option without a value is so common that it is never taken for part of a password.
pub(crate) fn is_well_known(option: &[u8]) -> bool {
    vocabulary::is_for_mount_alone(option) || WELL_KNOWN.iter().any(|it| it.as_bytes() == option)
}

/// Whether an option with this name holds a secret, going by the names that filesystems use.
pub(crate) fn is_secret_name(name: &[u8]) -> bool {
    const PARTS: [&str; 7] = ["pass", "pwd", "secret", "token", "key", "credential", "signature"];
    let name = name.to_ascii_lowercase();
    PARTS.iter().any(|part| memmem::find(&name, part.as_bytes()).is_some())
}

/// Where the password is in `scheme://user:password@host`, `//user%password@host` or the like.
fn password_before_host(text: &[u8]) -> Option<Range<usize>> {
    let user = memmem::find(text, b"//")? + 2;
    let at = user + memchr::memrchr(b'@', &text[user..])?;
    let separator = user + memchr::memchr2(b':', b'%', &text[user..at])?;
    (!text[user..separator].contains(&b'/')).then_some(separator + 1..at)
}

/// Where the value of the first secret parameter starts, as in `https://host/?token=value` or
/// rclone's `:sftp,pass=value:`. A file's path has no parameters.
fn secret_parameter(text: &[u8]) -> Option<usize> {
    if text.starts_with(b"/") && !text.starts_with(b"//") {
        return None;
    }
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    let is_secret = |equals: &usize| {
        let start = equals - text[..*equals].iter().rev().take_while(is_in_name).count();
        text[..start].last().is_some_and(|byte| b",;?&".contains(byte))
            && is_secret_name(&text[start..*equals])
    };
    memchr::memchr_iter(b'=', text).find(is_secret).map(|equals| equals + 1)
}

/// Where the secrets of a source are. Each program ends a parameter's value in its own way, so
/// everything after a secret one counts.
pub(crate) fn find_password(text: &[u8]) -> Option<Range<usize>> {
    // Most sources have neither, and this search is quicker than the others.
    memchr::memchr2(b'@', b'=', text)?;
    match (password_before_host(text), secret_parameter(text)) {
        (password, None) => password,
        (password, Some(value)) => {
            Some(password.map_or(value, |it| it.start.min(value))..text.len())
        }
    }
}

/// Where the password starts in the CIFS option `username=user%password` or `user=user%password`.
pub(crate) fn password_after_user(name: &[u8], text: &[u8]) -> Option<usize> {
    let is_user = name.eq_ignore_ascii_case(b"user") || name.eq_ignore_ascii_case(b"username");
    memchr::memchr(b'%', text).filter(|_| is_user).map(|at| at + 1)
}

/// Returns `text` with its password and its secret parameters masked.
pub fn url_password(text: &[u8]) -> Cow<'_, [u8]> {
    match find_password(text) {
        Some(range) => [&text[..range.start], MASK, &text[range.end..]].concat().into(),
        None => text.into(),
    }
}
