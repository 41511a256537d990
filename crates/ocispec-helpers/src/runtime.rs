//! The OCI runtimes whose behaviour this crate knows.

use std::fmt;
use std::str::FromStr;

use nodekit_types::text::printable;

use crate::ErrorKind::InvalidInput;
use crate::{Error, Result};

/// An OCI runtime whose behaviour the checks know.
///
/// ```
/// use ocispec_helpers::{Check, Runtime};
///
/// let runtime: Runtime = "crun".parse()?;
/// let check = Check::new().runtime(runtime);
/// # Ok::<(), ocispec_helpers::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Runtime {
    /// runc, as tested from 1.1 to 1.4.
    Runc,
    /// crun, as tested from 1.8 to 1.27.
    Crun,
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Runc => "runc",
            Self::Crun => "crun",
        })
    }
}

/// Parses `runc` or `crun`, in any letter case.
impl FromStr for Runtime {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "runc" => Ok(Self::Runc),
            "crun" => Ok(Self::Crun),
            _ => InvalidInput.fail(format!("\"{}\" is not runc or crun", printable(name))),
        }
    }
}
