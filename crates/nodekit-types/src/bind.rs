use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// Which way later mounts cross a bind between a host and a container.
///
/// It parses from the words of OCI, Docker, Kubernetes, CRI and Nomad, in any letter case. The
/// empty string is [`MountPropagation::None`], as it is for Kubernetes and Nomad.
///
/// ```
/// use nodekit_types::MountPropagation;
///
/// assert_eq!("host-to-task".parse(), Ok(MountPropagation::HostToContainer));
/// assert_eq!("PROPAGATION_BIDIRECTIONAL".parse(), Ok(MountPropagation::Bidirectional));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
pub enum MountPropagation {
    /// Neither side sees the other's later mounts (`rprivate`).
    #[default]
    None,
    /// The container sees the host's later mounts (`rslave`).
    HostToContainer,
    /// Each side sees the other's later mounts (`rshared`).
    Bidirectional,
}

impl FromStr for MountPropagation {
    type Err = UnknownPropagation;

    fn from_str(word: &str) -> Result<Self, UnknownPropagation> {
        match word.trim().to_ascii_lowercase().as_str() {
            "" | "none" | "private" | "rprivate" | "propagation_private" => Ok(Self::None),
            "slave"
            | "rslave"
            | "hosttocontainer"
            | "host-to-container"
            | "host-to-task"
            | "propagation_host_to_container" => Ok(Self::HostToContainer),
            "shared" | "rshared" | "bidirectional" | "propagation_bidirectional" => {
                Ok(Self::Bidirectional)
            }
            _ => Err(UnknownPropagation(word.to_owned())),
        }
    }
}

/// From the number of CRI's `MountPropagation`.
impl TryFrom<i32> for MountPropagation {
    type Error = UnknownPropagation;

    fn try_from(number: i32) -> Result<Self, UnknownPropagation> {
        match number {
            0 => Ok(Self::None),
            1 => Ok(Self::HostToContainer),
            2 => Ok(Self::Bidirectional),
            _ => Err(UnknownPropagation(number.to_string())),
        }
    }
}

impl fmt::Display for MountPropagation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::HostToContainer => "host-to-container",
            Self::Bidirectional => "bidirectional",
        })
    }
}

/// A word or number that names no [`MountPropagation`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownPropagation(String);

impl fmt::Display for UnknownPropagation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} is not a propagation mode; use none, host-to-container or bidirectional",
            self.0
        )
    }
}

impl std::error::Error for UnknownPropagation {}

/// A host path that a container must be given, with everything mounted below it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindRequest {
    source: PathBuf,
    destination: PathBuf,
    propagation: MountPropagation,
    read_only: bool,
}

impl BindRequest {
    /// The host's `source`, at `destination` in the container.
    pub fn new(
        source: impl Into<PathBuf>,
        destination: impl Into<PathBuf>,
        propagation: MountPropagation,
    ) -> Self {
        Self {
            source: source.into(),
            destination: destination.into(),
            propagation,
            read_only: false,
        }
    }

    /// Asks that the container cannot write through the bind.
    #[must_use]
    pub fn read_only(mut self, read_only: bool) -> Self {
        self.read_only = read_only;
        self
    }

    /// The path on the host.
    pub fn source(&self) -> &Path {
        &self.source
    }

    /// The path in the container.
    pub fn destination(&self) -> &Path {
        &self.destination
    }

    /// Which way later mounts cross the bind.
    pub fn propagation(&self) -> MountPropagation {
        self.propagation
    }

    /// The earlier name of [`propagation`](Self::propagation).
    #[doc(hidden)]
    pub fn flow(&self) -> MountPropagation {
        self.propagation
    }

    /// Whether the bind is to be read-only.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case(MountPropagation::None, 0, &["", "None", "private", "rprivate", "PROPAGATION_PRIVATE"])]
    #[case(MountPropagation::HostToContainer, 1, &["rslave", "HostToContainer", "host-to-task"])]
    #[case(MountPropagation::Bidirectional, 2, &["rshared", "Bidirectional", " bidirectional\r"])]
    fn every_vocabulary_parses(
        #[case] propagation: MountPropagation,
        #[case] number: i32,
        #[case] words: &[&str],
    ) {
        for word in words {
            assert_eq!(word.parse(), Ok(propagation), "{word:?}");
        }
        assert_eq!(propagation.to_string().parse(), Ok(propagation));
        assert_eq!(MountPropagation::try_from(number), Ok(propagation));
    }

    #[test]
    fn other_words_are_refused() {
        assert!(
            "unbindable"
                .parse::<MountPropagation>()
                .unwrap_err()
                .to_string()
                .contains("unbindable")
        );
        assert!(MountPropagation::try_from(3).is_err());
    }
}
