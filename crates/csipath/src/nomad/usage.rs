use std::fmt;
use std::str::FromStr;

use crate::{AccessMode, AccessType, Error, Result};

/// How a job uses a volume: the last name in Nomad's staging and target paths, such as
/// `rw-file-system-single-node-writer`. Each usage of a volume is staged apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Usage {
    access_type: AccessType,
    access_mode: AccessMode,
    read_only: bool,
}

impl Usage {
    /// From a job's `volume` block. It refuses a mode that Nomad lacks, and a reader's mode
    /// without `read_only`.
    pub fn new(access_type: AccessType, access_mode: AccessMode, read_only: bool) -> Result<Self> {
        let word = access_mode.to_nomad()?;
        if access_mode.is_read_only() && !read_only {
            return Err(Error::invalid(format!("Nomad takes {word} only with read_only = true")));
        }
        Ok(Self { access_type, access_mode, read_only })
    }

    /// From a directory's name. What is on disk is read even if `new` would refuse it.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        let (read_only, rest) = match name.split_at_checked(3)? {
            ("ro-", rest) => (true, rest),
            ("rw-", rest) => (false, rest),
            _ => return None,
        };
        let (access_type, mode) = [AccessType::Mount, AccessType::Block]
            .into_iter()
            .find_map(|it| Some((it, rest.strip_prefix(it.to_nomad())?.strip_prefix('-')?)))?;
        let access_mode = AccessMode::ALL.into_iter().find(|it| it.as_str() == mode)?;
        access_mode.to_nomad().is_ok().then_some(Self { access_type, access_mode, read_only })
    }

    /// The `attachment_mode`.
    pub fn access_type(self) -> AccessType {
        self.access_type
    }

    /// The `access_mode`.
    pub fn access_mode(self) -> AccessMode {
        self.access_mode
    }

    /// The `read_only` of the `volume` block. That of a `volume_mount` is not in the path.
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
        let writing = if self.read_only { "ro" } else { "rw" };
        write!(f, "{writing}-{}-{}", self.access_type.to_nomad(), self.access_mode)
    }
}
