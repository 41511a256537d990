//! The IDs of volumes and snapshots, which are also their names in the data directory.

use csicontroller::ContentSource;
use sha2::{Digest, Sha256};

const SNAPSHOT_PREFIX: &str = "snapshot-";

/// Returns the ID for a volume name. A name can be any text, so the ID is a hash of it.
pub fn of_volume(name: &str) -> String {
    Sha256::digest(name)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn of_snapshot(name: &str) -> String {
    format!("{SNAPSHOT_PREFIX}{}", of_volume(name))
}

pub fn is_volume(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub fn is_snapshot(text: &str) -> bool {
    text.strip_prefix(SNAPSHOT_PREFIX).is_some_and(is_volume)
}

pub fn content_source(id: String) -> ContentSource {
    if is_snapshot(&id) { ContentSource::Snapshot(id) } else { ContentSource::Volume(id) }
}
