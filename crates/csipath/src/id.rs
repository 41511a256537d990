//! The formats of the ids that become path components.

use crate::{Error, Result};

/// The longest name of a directory entry.
const NAME_MAX: usize = 255;

/// The format of one kind of id. The layouts and the parser both use it, so that they agree.
pub(crate) struct Format {
    is_valid: fn(&str) -> bool,
    description: &'static str,
}

impl Format {
    pub(crate) fn matches(&self, id: &str) -> bool {
        (self.is_valid)(id)
    }

    /// Returns `id` if it has this format. `noun` says in the error what the id is for.
    pub(crate) fn check<'a>(&self, noun: &str, id: &'a str) -> Result<&'a str> {
        let error = || Error::invalid(format!("the {noun} {id:?} must be {}", self.description));
        self.matches(id).then_some(id).ok_or_else(error)
    }
}

pub(crate) const NAME: Format = Format {
    is_valid: |id| !matches!(id, "" | "." | "..") && id.len() <= NAME_MAX && !has_slash_or_nul(id),
    description: "a file name of 1 to 255 bytes, other than . and .., with no / or NUL",
};
pub(crate) const NAMESPACE: Format = Format {
    is_valid: |id| (1..=128).contains(&id.len()) && id.chars().all(|c| is_alnum(c) || c == '-'),
    description: "1 to 128 letters, digits and dashes",
};
pub(crate) const DRIVER: Format = Format {
    is_valid: |id| {
        let has_valid_ends = id.starts_with(is_alnum) && id.ends_with(is_alnum);
        id.len() <= 63 && has_valid_ends && id.chars().all(|c| is_alnum(c) || "-_.".contains(c))
    },
    description: "1 to 63 letters, digits, -, _ and dots, with a letter or digit at each end",
};
pub(crate) const DOCKER_PLUGIN: Format = Format {
    is_valid: |id| is_hex(id, 64),
    description: "the 64 hex digits that `docker plugin ls --no-trunc` prints",
};
pub(crate) const SWARM_VOLUME: Format = Format {
    is_valid: is_swarm_id,
    description: "Swarm's id of 25 digits and lower-case letters, not the volume's name",
};
pub(crate) const SOCKET: Format = Format {
    is_valid: |id| NAME.matches(id) && id.ends_with(".sock"),
    description: "a file name that ends in .sock",
};

fn has_slash_or_nul(id: &str) -> bool {
    memchr::memchr2(b'/', 0, id.as_bytes()).is_some()
}

fn is_alnum(c: char) -> bool {
    c.is_ascii_alphanumeric()
}

pub(crate) fn is_hex(id: &str, digits: usize) -> bool {
    id.len() == digits && id.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

/// Returns true if `id` has the format of the id of a Swarm object, such as a volume or a secret.
pub fn is_swarm_id(id: &str) -> bool {
    id.len() == 25 && id.bytes().all(|b| b.is_ascii_digit() || b.is_ascii_lowercase())
}

/// Checks only the groups of hex digits, because Nomad's ids do not set the UUID version bits.
pub fn is_uuid(id: &str) -> bool {
    let mut groups = id.split('-');
    id.len() == 36 && [8, 4, 4, 4, 12].iter().all(|&n| groups.next().is_some_and(|g| is_hex(g, n)))
}

/// The uid of a static pod is a hash without dashes.
pub fn is_pod_uid(id: &str) -> bool {
    is_uuid(id) || is_hex(id, 32)
}
