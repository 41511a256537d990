//! Checking the fields that several requests have.

use csinode::{Capability, Error, ErrorKind, Result};

use crate::CapacityRange;
use crate::proto::{self, VolumeCapability, invalid, missing};

/// The limit on an ID or a name, as for the node. CSI's is 128 bytes, but some drivers exceed that.
const MAX_BYTES: usize = 4096;

pub(super) fn id<'a>(field: &str, text: &'a str) -> Result<&'a str> {
    match text.len() {
        0 => Err(missing(field)),
        1..=MAX_BYTES => Ok(text),
        _ => {
            Err(Error::new(ErrorKind::TooLarge, format!("{field} has more than {MAX_BYTES} bytes")))
        }
    }
}

/// CSI bans the control characters in a name, other than tab, newline and carriage return.
pub(super) fn name(text: &str) -> Result<&str> {
    let is_banned = |c: &char| c.is_control() && !matches!(c, '\t' | '\n' | '\r');
    match id("name", text)?.chars().find(is_banned) {
        Some(banned) => Err(invalid(format!("name has the control character {banned:?}"))),
        None => Ok(text),
    }
}

pub(super) fn capabilities(messages: &[VolumeCapability]) -> Result<Vec<Capability>> {
    if messages.is_empty() {
        return Err(missing("volume_capabilities"));
    }
    messages.iter().cloned().map(Capability::try_from).collect()
}

/// Reads the capabilities that are only hints. Kubernetes sends those with an `UNKNOWN` access mode
/// when it has none to give, and they are left out.
pub(super) fn optional_capabilities(
    messages: impl IntoIterator<Item = VolumeCapability>,
) -> Result<Vec<Capability>> {
    let has_mode = |it: &VolumeCapability| it.access_mode.as_ref().is_some_and(|it| it.mode != 0);
    messages.into_iter().filter(has_mode).map(Capability::try_from).collect()
}

pub(super) fn capacity_range(message: Option<proto::CapacityRange>) -> Result<CapacityRange> {
    match message.unwrap_or_default().bounds()? {
        (Some(required), Some(limit)) if required > limit => Err(invalid(format!(
            "required_bytes is {required}, which is more than limit_bytes, {limit}"
        ))),
        (required, limit) => Ok(CapacityRange::new(required.unwrap_or(0), limit.unwrap_or(0))),
    }
}

/// Fails if the controller has returned something that the orchestrator could never refer to.
pub(super) fn returned_id(id: &str) -> Result<()> {
    let message = format!("the controller returned an ID that is empty or over {MAX_BYTES} bytes");
    self::id("", id).map(drop).map_err(|_| Error::new(ErrorKind::Other, message))
}

/// Returns `None` if `result` says that the volume or snapshot does not exist.
pub(super) fn unless_not_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
