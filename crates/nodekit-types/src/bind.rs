use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// Which way later mounts cross a bind between a host and a container.
///
/// It parses from the words of OCI, Docker, Kubernetes, CRI and Nomad, in any letter case. The
/// empty string is [`Flow::None`], as it is for Kubernetes and Nomad.
///
/// ```
/// use nodekit_types::Flow;
///
/// assert_eq!("host-to-task".parse(), Ok(Flow::HostToContainer));
/// assert_eq!("PROPAGATION_BIDIRECTIONAL".parse(), Ok(Flow::Bidirectional));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
pub enum Flow {
    /// Neither side sees the other's later mounts (`rprivate`).
    #[default]
    None,
    /// The container sees the host's later mounts (`rslave`).
    HostToContainer,
    /// Each side sees the other's later mounts (`rshared`).
    Bidirectional,
}

impl FromStr for Flow {
    type Err = UnknownFlow;

    fn from_str(word: &str) -> Result<Self, UnknownFlow> {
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
            _ => Err(UnknownFlow(word.to_owned())),
        }
    }
}

/// From the number of CRI's `MountPropagation`.
impl TryFrom<i32> for Flow {
    type Error = UnknownFlow;

    fn try_from(number: i32) -> Result<Self, UnknownFlow> {
        match number {
            0 => Ok(Self::None),
            1 => Ok(Self::HostToContainer),
            2 => Ok(Self::Bidirectional),
            _ => Err(UnknownFlow(number.to_string())),
        }
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::HostToContainer => "host-to-container",
            Self::Bidirectional => "bidirectional",
        })
    }
}

/// A word or number that names no [`Flow`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownFlow(String);

impl fmt::Display for UnknownFlow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} is not a propagation mode; use none, host-to-container or bidirectional",
            self.0
        )
    }
}

impl std::error::Error for UnknownFlow {}

/// A host path that a container must be given, with everything mounted below it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindRequest {
    source: PathBuf,
    destination: PathBuf,
    flow: Flow,
    read_only: bool,
}

impl BindRequest {
    /// The host's `source`, at `destination` in the container.
    pub fn new(source: impl Into<PathBuf>, destination: impl Into<PathBuf>, flow: Flow) -> Self {
        Self { source: source.into(), destination: destination.into(), flow, read_only: false }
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
    pub fn flow(&self) -> Flow {
        self.flow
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
    #[case(Flow::None, 0, &["", "None", "private", "rprivate", "PROPAGATION_PRIVATE"])]
    #[case(Flow::HostToContainer, 1, &["rslave", "HostToContainer", "host-to-task"])]
    #[case(Flow::Bidirectional, 2, &["rshared", "Bidirectional", " bidirectional\r"])]
    fn every_vocabulary_parses(#[case] flow: Flow, #[case] number: i32, #[case] words: &[&str]) {
        for word in words {
            assert_eq!(word.parse(), Ok(flow), "{word:?}");
        }
        assert_eq!(flow.to_string().parse(), Ok(flow));
        assert_eq!(Flow::try_from(number), Ok(flow));
    }

    #[test]
    fn other_words_are_refused() {
        assert!("unbindable".parse::<Flow>().unwrap_err().to_string().contains("unbindable"));
        assert!(Flow::try_from(3).is_err());
    }
}
