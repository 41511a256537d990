use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};

use crate::{Error, Result, id};

/// The SHA-256 of a `volumeHandle`, which names its staging directory from Kubernetes 1.24.
///
/// It cannot be reversed, only compared: `hash == HandleHash::of(handle)`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct HandleHash([u8; 32]);

impl HandleHash {
    /// The hash of `handle`.
    pub fn of(handle: &str) -> Self {
        Self(Sha256::digest(handle).into())
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        if !id::is_hex(name, 64) {
            return None;
        }
        let half = |digits| u128::from_str_radix(digits, 16).ok().map(u128::to_be_bytes);
        [half(&name[..32])?, half(&name[32..])?].as_flattened().try_into().ok().map(Self)
    }
}

impl FromStr for HandleHash {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_name(&text.trim().to_ascii_lowercase())
            .ok_or_else(|| Error::invalid(format!("{text:?} is not a hash of 64 hex digits")))
    }
}

impl fmt::Display for HandleHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (halves, _) = self.0.as_chunks();
        halves.iter().try_for_each(|half| write!(f, "{:032x}", u128::from_be_bytes(*half)))
    }
}

impl fmt::Debug for HandleHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HandleHash({self})")
    }
}

/// The `volume_id` that kubelet makes up for a pod's inline volume.
pub fn inline_volume_handle(pod_uid: &str, volume: &str) -> String {
    format!("csi-{}", HandleHash::of(&[pod_uid, volume].concat()))
}

/// The name of the VolumeAttachment of a volume on a node.
pub fn attachment_id(handle: &str, driver: &str, node: &str) -> String {
    format!("csi-{}", HandleHash::of(&[handle, driver, node].concat()))
}
