use std::fmt;
use std::str::FromStr;

use crate::string_enum::find_exact;
use crate::{AccessMode, AccessType, Error, Result};

/// How a job uses a volume. It is the last component of Nomad's staging and target paths.
///
/// Nomad stages a volume separately for each usage.
///
/// ```
/// use csipath::nomad::Usage;
/// use csipath::{AccessMode, AccessType};
///
/// let usage = Usage::new(AccessType::Mount, AccessMode::SingleNodeWriter, false)?;
/// assert_eq!(usage.to_string(), "rw-file-system-single-node-writer");
/// assert!("ro-block-device-multi-node-reader-only".parse::<Usage>()?.is_read_only());
/// # Ok::<(), csipath::Error>(())
/// ```
#[doc(alias = "UsageOptions")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Usage {
    access_type: AccessType,
    access_mode: AccessMode,
    read_only: bool,
}

impl Usage {
    /// Creates the usage from the settings in a job's `volume` block.
    ///
    /// # Errors
    ///
    /// Fails with `Unsupported` if Nomad does not have the access mode, and with `InvalidInput` if
    /// the mode is reader-only and `read_only` is false.
    pub fn new(access_type: AccessType, access_mode: AccessMode, read_only: bool) -> Result<Self> {
        let name = access_mode.to_nomad()?;
        if access_mode.is_read_only() && !read_only {
            return Err(Error::invalid(format!("Nomad requires read_only = true with {name}")));
        }
        Ok(Self { access_type, access_mode, read_only })
    }

    /// Parses a directory name. Unlike `new`, it accepts a reader-only mode with `rw`, because the
    /// directory exists either way.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        let (prefix @ ("ro-" | "rw-"), rest) = name.split_at_checked(3)? else { return None };
        let read_only = prefix == "ro-";
        let (access_type, mode) = [AccessType::Mount, AccessType::Block]
            .into_iter()
            .find_map(|it| Some((it, rest.strip_prefix(it.to_nomad())?.strip_prefix('-')?)))?;
        let access_mode = find_exact(AccessMode::NAMES, mode)?;
        access_mode.to_nomad().is_ok().then_some(Self { access_type, access_mode, read_only })
    }

    /// Returns the `attachment_mode` of the `volume` block.
    pub fn access_type(self) -> AccessType {
        self.access_type
    }

    /// Returns the `access_mode` of the `volume` block.
    pub fn access_mode(self) -> AccessMode {
        self.access_mode
    }

    /// Returns `read_only` of the `volume` block. A `volume_mount` block is not part of the path.
    pub fn is_read_only(self) -> bool {
        self.read_only
    }
}

impl FromStr for Usage {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::from_name(name).ok_or_else(|| {
            let example = "rw-file-system-single-node-writer";
            Error::invalid(format!("{name:?} is not a Nomad usage such as {example}"))
        })
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.read_only { "ro" } else { "rw" };
        write!(f, "{prefix}-{}-{}", self.access_type.to_nomad(), self.access_mode)
    }
}
