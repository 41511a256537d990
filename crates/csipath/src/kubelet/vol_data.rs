use std::collections::BTreeMap;

use serde_json::Value;

use crate::{Error, ErrorKind, Result};

/// The contents of a `vol_data.json`, which kubelet writes next to a staging or target path.
///
/// The file may be missing, or empty after a crash, so unmounting must never depend on it.
///
/// ```
/// let data = csipath::kubelet::VolData::parse(br#"{"driverName":"nfs","volumeHandle":"v1"}"#)?;
/// assert_eq!((data.driver(), data.volume_handle()), ("nfs", "v1"));
/// # Ok::<(), csipath::Error>(())
/// ```
#[doc(alias = "vol_data.json")]
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(transparent))]
pub struct VolData(BTreeMap<String, String>);

impl VolData {
    /// The size of the largest file that [`parse`](Self::parse) accepts.
    pub const MAX_BYTES: usize = 64 << 10;

    /// Parses the contents of the file.
    ///
    /// # Errors
    ///
    /// Fails with `Malformed` if the file is not a JSON object of strings, or lacks `driverName` or
    /// `volumeHandle`. Fails with `TooLarge` if it exceeds [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let error = |kind, problem: &str| Error::new(kind, format!("vol_data.json {problem}"));
        let malformed = |problem: &str| error(ErrorKind::Malformed, problem);
        if bytes.len() > Self::MAX_BYTES {
            return Err(error(ErrorKind::TooLarge, "exceeds the limit of 64 KiB"));
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        if bytes.iter().all(|byte| byte.is_ascii_whitespace() || *byte == 0) {
            return Err(malformed("is empty; the node may have crashed while writing it"));
        }
        let fields = match serde_json::from_slice(bytes) {
            Ok(Value::Object(fields)) => fields,
            Ok(_) => return Err(malformed("is not a JSON object")),
            Err(e) => return Err(malformed(&format!("is not JSON: {e}")).with_source(e)),
        };
        let texts = fields.into_iter().map(|(key, value)| match value {
            Value::String(text) => Ok((key, text)),
            _ => Err(malformed(&format!("has a value that is not a string under {key:?}"))),
        });
        let data = Self(texts.collect::<Result<_>>()?);
        match ["driverName", "volumeHandle"].into_iter().find(|key| data.get(key).is_none()) {
            Some(key) => Err(malformed(&format!("has no {key}"))),
            None => Ok(data),
        }
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|text| !text.is_empty())
    }

    /// Returns the driver's name (`driverName`).
    pub fn driver(&self) -> &str {
        self.get("driverName").unwrap_or_default()
    }

    /// Returns the `volumeHandle`, which is the `volume_id` in CSI requests.
    pub fn volume_handle(&self) -> &str {
        self.get("volumeHandle").unwrap_or_default()
    }

    /// Returns the PersistentVolume's name (`specVolID`). The file next to a staging path lacks it.
    pub fn volume(&self) -> Option<&str> {
        self.get("specVolID")
    }

    /// Returns the node's name (`nodeName`).
    pub fn node(&self) -> Option<&str> {
        self.get("nodeName")
    }

    /// Returns the name of the VolumeAttachment object (`attachmentID`).
    pub fn attachment_id(&self) -> Option<&str> {
        self.get("attachmentID")
    }

    /// Returns true for an ephemeral inline volume, which is deleted with its pod.
    pub fn is_ephemeral(&self) -> bool {
        self.get("volumeLifecycleMode") == Some("Ephemeral")
    }

    /// Returns the SELinux context that the volume was mounted with (`seLinuxMountContext`).
    pub fn selinux_context(&self) -> Option<&str> {
        self.get("seLinuxMountContext")
    }
}
