use std::collections::BTreeMap;

use serde_json::Value;

use crate::{Error, ErrorKind, Result};

/// What kubelet records in a `vol_data.json`, beside a staging or target path.
///
/// The file may be missing, or empty after a crash, so never depend on it to unmount.
///
/// ```
/// let data = csipath::kubelet::VolData::parse(br#"{"driverName":"nfs","volumeHandle":"v1"}"#)?;
/// assert_eq!((data.driver(), data.volume_handle()), ("nfs", "v1"));
/// # Ok::<(), csipath::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(transparent))]
pub struct VolData(BTreeMap<String, String>);

impl VolData {
    /// The largest file that is read.
    pub const MAX_BYTES: usize = 64 << 10;

    /// Reads the file's bytes. It must name the driver and the handle.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let refuse = |kind, fault: &str| Error::new(kind, format!("vol_data.json {fault}"));
        let malformed = |fault: &str| refuse(ErrorKind::Malformed, fault);
        if bytes.len() > Self::MAX_BYTES {
            let fault = format!("is past the limit of {} bytes", Self::MAX_BYTES);
            return Err(refuse(ErrorKind::TooLarge, &fault));
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        if bytes.iter().all(|byte| byte.is_ascii_whitespace() || *byte == 0) {
            return Err(malformed("is empty, as it is when the node stopped while writing it"));
        }
        let fields = match serde_json::from_slice(bytes) {
            Ok(Value::Object(fields)) => fields,
            Ok(_) => return Err(malformed("is not a JSON object")),
            Err(error) => return Err(malformed(&format!("is not JSON: {error}"))),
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

    /// The driver's name.
    pub fn driver(&self) -> &str {
        self.get("driverName").unwrap_or_default()
    }

    /// The `volume_id` of requests.
    pub fn volume_handle(&self) -> &str {
        self.get("volumeHandle").unwrap_or_default()
    }

    /// The PersistentVolume's name. It is not recorded beside a staging path.
    pub fn volume(&self) -> Option<&str> {
        self.get("specVolID")
    }

    /// The node's name.
    pub fn node(&self) -> Option<&str> {
        self.get("nodeName")
    }

    /// The name of the VolumeAttachment.
    pub fn attachment_id(&self) -> Option<&str> {
        self.get("attachmentID")
    }

    /// Whether it is an inline volume, which lives as long as its pod.
    pub fn is_ephemeral(&self) -> bool {
        self.get("volumeLifecycleMode") == Some("Ephemeral")
    }

    /// The SELinux context that it was mounted with.
    pub fn selinux_context(&self) -> Option<&str> {
        self.get("seLinuxMountContext")
    }
}
