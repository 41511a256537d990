use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// The version of an orchestrator, which determines its path layout.
///
/// It parses from what the orchestrators print, such as `1.24`, `v1.28.3+k3s1` and `1.7.8+ent`.
///
/// ```
/// use csipath::Version;
///
/// assert_eq!("v1.28.3+k3s1".parse::<Version>()?, Version::new(1, 28, 3));
/// # Ok::<(), csipath::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    pub(crate) number: (u32, u32, u32),
    /// True for Nomad Enterprise, whose older release lines received more backports.
    pub(crate) enterprise: bool,
}

impl Version {
    pub(crate) const NEWEST: Self = Self::new(u32::MAX, 0, 0);

    /// Creates the version `major.minor.patch`.
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { number: (major, minor, patch), enterprise: false }
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = text.trim().trim_start_matches(['v', 'V']);
        let numbers = bare.split(['-', '+']).next().unwrap_or_default().split('.');
        let number = match numbers.map(str::parse).collect::<Result<Vec<_>, _>>().as_deref() {
            Ok(&[major, minor]) => (major, minor, 0),
            Ok(&[major, minor, patch]) => (major, minor, patch),
            _ => return Err(Error::invalid(format!("{text:?} is not a version such as 1.8.0"))),
        };
        Ok(Self { number, enterprise: bare.contains("+ent") })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor, patch) = self.number;
        write!(f, "{major}.{minor}.{patch}{}", if self.enterprise { "+ent" } else { "" })
    }
}
