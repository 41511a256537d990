//! The OCI runtimes whose behaviour this crate knows.

use std::fmt;
use std::str::FromStr;

use nodekit_types::text::printable;

use crate::{Error, ErrorKind, Result};

/// A runtime whose behaviour the checks know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Runtime {
    /// runc, as tested from 1.1 to 1.4.
    Runc,
    /// crun, as tested from 1.8 to 1.27.
    Crun,
}

impl Runtime {
    const ALL: [Self; 2] = [Self::Runc, Self::Crun];
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Runc => "runc",
            Self::Crun => "crun",
        })
    }
}

/// From `runc` or `crun`, in any letter case.
impl FromStr for Runtime {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_named = |runtime: &Self| name.trim().eq_ignore_ascii_case(&runtime.to_string());
        Self::ALL.into_iter().find(is_named).ok_or_else(|| {
            let message =
                format!("\"{}\" is not a known runtime; use runc or crun", printable(name));
            Error::new(ErrorKind::InvalidInput, message)
        })
    }
}
