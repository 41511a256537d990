use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};

use crate::{Error, Result, id};

/// The SHA-256 hash of a `volumeHandle`, which names its staging directory from Kubernetes 1.24.
///
/// The handle cannot be recovered from the hash. To test a candidate, hash it and compare.
///
/// ```
/// use csipath::kubelet::HandleHash;
///
/// let in_path = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
/// assert_eq!(in_path.parse::<HandleHash>()?, HandleHash::of("abc"));
/// # Ok::<(), csipath::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct HandleHash([u8; 32]);

impl HandleHash {
    /// Computes the hash of `handle`.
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

/// Returns the `volume_id` that kubelet generates for a pod's ephemeral inline volume.
///
/// ```
/// let handle = csipath::kubelet::inline_volume_handle("6d1f0c52", "scratch");
/// assert!(handle.starts_with("csi-") && handle.len() == 68);
/// ```
pub fn inline_volume_handle(pod_uid: &str, volume: &str) -> String {
    format!("csi-{}", HandleHash::of(&[pod_uid, volume].concat()))
}

/// Returns the name of the VolumeAttachment object for a volume on a node.
///
/// ```
/// let name = csipath::kubelet::attachment_id("vol-1", "ebs.csi.aws.com", "node-1");
/// assert!(name.starts_with("csi-") && name.len() == 68);
/// ```
#[doc(alias = "VolumeAttachment")]
pub fn attachment_id(handle: &str, driver: &str, node: &str) -> String {
    format!("csi-{}", HandleHash::of(&[handle, driver, node].concat()))
}
