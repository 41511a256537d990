use std::fmt;
use std::str::FromStr;

/// The direction in which mounts propagate across a bind mount between a host and a container.
///
/// This is `mountPropagation` in Kubernetes, `bind-propagation` in Docker and `propagation_mode` in
/// Nomad. It parses from the values that those, CRI and OCI use, ignoring case. The empty string
/// parses as [`None`](Self::None), as it does in Kubernetes and Nomad.
///
/// ```
/// use nodekit_types::MountPropagation;
///
/// assert_eq!("host-to-task".parse(), Ok(MountPropagation::HostToContainer));
/// assert_eq!("PROPAGATION_BIDIRECTIONAL".parse(), Ok(MountPropagation::Bidirectional));
/// ```
#[doc(alias("Flow", "bind-propagation", "propagation_mode"))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
pub enum MountPropagation {
    /// No mount propagates in either direction (`rprivate`).
    #[default]
    #[doc(alias("rprivate", "PROPAGATION_PRIVATE"))]
    None,
    /// Mounts made on the host propagate into the container (`rslave`).
    #[doc(alias("rslave", "host-to-task", "PROPAGATION_HOST_TO_CONTAINER"))]
    HostToContainer,
    /// Mounts propagate in both directions (`rshared`).
    #[doc(alias("rshared", "PROPAGATION_BIDIRECTIONAL"))]
    Bidirectional,
}

impl FromStr for MountPropagation {
    type Err = UnknownPropagation;

    fn from_str(name: &str) -> Result<Self, UnknownPropagation> {
        match name.trim().to_ascii_lowercase().as_str() {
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
            _ => Err(UnknownPropagation(name.to_owned())),
        }
    }
}

/// Converts the number of a value of CRI's `MountPropagation` enum.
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

/// The error for a name or number that is not a [`MountPropagation`].
///
/// ```
/// let error = "unbindable".parse::<nodekit_types::MountPropagation>().unwrap_err();
/// assert!(error.to_string().contains("is not a propagation mode"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a propagation mode; use none, host-to-container or bidirectional")]
pub struct UnknownPropagation(String);

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case(MountPropagation::None, 0, &["", "None", "private", "rprivate", "PROPAGATION_PRIVATE"])]
    #[case(MountPropagation::HostToContainer, 1, &["rslave", "HostToContainer", "host-to-task"])]
    #[case(MountPropagation::Bidirectional, 2, &["rshared", "Bidirectional", " bidirectional\r"])]
    fn the_names_of_every_orchestrator_parse(
        #[case] propagation: MountPropagation,
        #[case] number: i32,
        #[case] names: &[&str],
    ) {
        for name in names {
            assert_eq!(name.parse(), Ok(propagation), "{name:?}");
        }
        assert_eq!(propagation.to_string().parse(), Ok(propagation));
        assert_eq!(MountPropagation::try_from(number), Ok(propagation));
    }

    #[test]
    fn other_names_are_rejected() {
        let error = "unbindable".parse::<MountPropagation>().unwrap_err();
        assert!(error.to_string().contains("unbindable"));
        assert!(MountPropagation::try_from(3).is_err());
    }
}
