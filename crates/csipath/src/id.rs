//! The shapes of the ids that become path components.

use crate::{Error, Result};

/// The longest name that a directory can hold.
const NAME_MAX: usize = 255;

/// A rule for one kind of id. Builders and the parser share it, so they agree.
pub(crate) struct Shape {
    pub(crate) fits: fn(&str) -> bool,
    rule: &'static str,
}

impl Shape {
    pub(crate) fn check<'a>(&self, what: &str, id: &'a str) -> Result<&'a str> {
        if (self.fits)(id) {
            Ok(id)
        } else {
            Err(Error::invalid(format!("{what} {id:?} is refused: it must be {}", self.rule)))
        }
    }
}

pub(crate) const NAME: Shape = Shape {
    fits: is_name,
    rule: "one name of 1 to 255 bytes that stays in its directory: no /, no NUL, and not . or ..",
};
pub(crate) const NAMESPACE: Shape =
    Shape { fits: is_namespace, rule: "1 to 128 letters, digits and dashes" };
pub(crate) const DRIVER: Shape = Shape {
    fits: is_driver,
    rule: "1 to 63 letters, digits, dashes, underscores and dots, with a letter or digit at each end",
};
pub(crate) const DOCKER_PLUGIN: Shape = Shape {
    fits: is_docker_plugin,
    rule: "the 64 hex digits that `docker plugin ls --no-trunc` prints",
};
pub(crate) const SWARM_VOLUME: Shape = Shape {
    fits: is_swarm_volume,
    rule: "Swarm's own id of 25 digits and lower-case letters, not the volume's name",
};
pub(crate) const SOCKET: Shape = Shape { fits: is_socket, rule: "one name that ends in .sock" };

pub(crate) fn is_name(id: &str) -> bool {
    !matches!(id, "" | "." | "..")
        && id.len() <= NAME_MAX
        && memchr::memchr2(b'/', 0, id.as_bytes()).is_none()
}

pub(crate) fn is_namespace(id: &str) -> bool {
    (1..=128).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
}

pub(crate) fn is_driver(id: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    id.len() <= 63
        && id.starts_with(is_edge)
        && id.ends_with(is_edge)
        && id.chars().all(|c| is_edge(c) || "-_.".contains(c))
}

pub(crate) fn is_hex(id: &str, digits: usize) -> bool {
    id.len() == digits && id.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

pub(crate) fn is_docker_plugin(id: &str) -> bool {
    is_hex(id, 64)
}

pub(crate) fn is_swarm_volume(id: &str) -> bool {
    id.len() == 25 && id.bytes().all(|b| b.is_ascii_digit() || b.is_ascii_lowercase())
}

pub(crate) fn is_socket(id: &str) -> bool {
    is_name(id) && id.ends_with(".sock")
}

/// The shape alone: Nomad's ids carry no version bits.
pub(crate) fn is_uuid(id: &str) -> bool {
    let mut groups = id.split('-');
    id.len() == 36 && [8, 4, 4, 4, 12].iter().all(|&n| groups.next().is_some_and(|g| is_hex(g, n)))
}

/// A static pod's uid is a bare hash.
pub(crate) fn is_pod_uid(id: &str) -> bool {
    is_uuid(id) || is_hex(id, 32)
}
