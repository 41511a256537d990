//! What a request's parameters and capabilities ask of a volume.

use csicontroller::Map;
use csinode::{AccessType, Capability, Error, ErrorKind, FsType, Result};

use crate::store::Kind;

pub const MIB: u64 = 1 << 20;

pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

/// Fails on a key that is neither `known` nor one that Kubernetes adds.
pub fn require_known(parameters: &Map, known: &[&str]) -> Result<()> {
    let is_known = |key: &str| key.starts_with("csi.storage.k8s.io/") || known.contains(&key);
    match parameters.keys().find(|key| !is_known(key)) {
        Some(key) => {
            Err(invalid(format!("{key:?} is not among this call's parameters, {known:?}")))
        }
        None => Ok(()),
    }
}

/// Reads `key`, which is the only parameter and has one of two values.
fn choice<T>(parameters: &Map, key: &str, values: [(&str, T); 2]) -> Result<Option<T>> {
    require_known(parameters, &[key])?;
    let Some(text) = parameters.get(key) else { return Ok(None) };
    let (one, other) = (values[0].0, values[1].0);
    match values.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim())) {
        Some((_, value)) => Ok(Some(value)),
        None => Err(invalid(format!("the {key} {text:?} is neither {one} nor {other}"))),
    }
}

pub fn kind(parameters: &Map) -> Result<Option<Kind>> {
    choice(parameters, "kind", [("image", Kind::Image), ("directory", Kind::Directory)])
}

pub fn protected(mutable_parameters: &Map) -> Result<Option<bool>> {
    choice(mutable_parameters, "protected", [("true", true), ("false", false)])
}

/// Returns the minimum size for a volume of this kind with all these capabilities. Fails if a
/// capability is not supported.
pub fn min_size(kind: Kind, capabilities: &[Capability], default: FsType) -> Result<u64> {
    let least = |capability: &Capability| match (kind, capability.access_type()) {
        (Kind::Directory, AccessType::Block) => Err(invalid("a directory is not a device")),
        (Kind::Directory, _) | (_, AccessType::Block) => Ok(MIB),
        _ => match capability.fs_type().map_or(Ok(default), str::parse) {
            Ok(FsType::Xfs) => Ok(300 * MIB),
            Ok(FsType::Btrfs) => Ok(256 * MIB),
            Ok(_) => Ok(16 * MIB),
            Err(error) => Err(invalid(error.to_string())),
        },
    };
    capabilities.iter().try_fold(MIB, |size, capability| Ok(size.max(least(capability)?)))
}
