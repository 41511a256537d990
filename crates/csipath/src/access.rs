//! Access modes and types, and their equivalents in each orchestrator.

use crate::string_enum::string_enum;
use crate::swarm::{Scope, Sharing};
use crate::{Error, ErrorKind, Result, kubelet};

string_enum! {
    /// Whether a volume is presented as a filesystem or as a block device.
    ///
    /// It parses from the names that CSI, Swarm, Kubernetes and Nomad use.
    ///
    /// ```
    /// let access_type: csipath::AccessType = "Filesystem".parse()?;
    /// assert_eq!((access_type.as_str(), access_type.to_nomad()), ("mount", "file-system"));
    /// # Ok::<(), csipath::Error>(())
    /// ```
    #[doc(alias("volumeMode", "attachment_mode"))]
    pub enum AccessType as "an access type" {
        /// A mounted filesystem. The target path is a directory.
        Mount = "mount" | "file-system",
        /// A block device. The target path is a file.
        Block = "block" | "block-device",
    }
}

impl AccessType {
    /// Returns the value of Nomad's `attachment_mode`.
    pub fn to_nomad(self) -> &'static str {
        match self {
            Self::Mount => "file-system",
            Self::Block => "block-device",
        }
    }

    /// Returns the value of Kubernetes' `volumeMode`.
    pub fn to_kubernetes(self) -> &'static str {
        match self {
            Self::Mount => "Filesystem",
            Self::Block => "Block",
        }
    }
}

string_enum! {
    /// The access mode of a volume, as in CSI's `VolumeCapability.AccessMode.Mode`.
    ///
    /// It parses from the names that CSI and Nomad use, and converts to and from the number in the
    /// protocol. There is no variant for `UNKNOWN`, which is an error.
    ///
    /// ```
    /// use csipath::AccessMode;
    ///
    /// let mode: AccessMode = "MULTI_NODE_MULTI_WRITER".parse()?;
    /// assert_eq!((i32::from(mode), mode.to_nomad()?), (5, "multi-node-multi-writer"));
    /// assert!(AccessMode::try_from(0).is_err());
    /// # Ok::<(), csipath::Error>(())
    /// ```
    #[non_exhaustive]
    pub enum AccessMode as "a CSI access mode" {
        /// One node may read and write.
        #[doc(alias("SINGLE_NODE_WRITER", "ReadWriteOnce"))]
        SingleNodeWriter = "single-node-writer",
        /// One node may read, and none may write.
        #[doc(alias = "SINGLE_NODE_READER_ONLY")]
        SingleNodeReaderOnly = "single-node-reader-only",
        /// Several nodes may read, and none may write.
        #[doc(alias("MULTI_NODE_READER_ONLY", "ReadOnlyMany"))]
        MultiNodeReaderOnly = "multi-node-reader-only",
        /// Several nodes may read, and one of them may write.
        #[doc(alias = "MULTI_NODE_SINGLE_WRITER")]
        MultiNodeSingleWriter = "multi-node-single-writer",
        /// Several nodes may read and write.
        #[doc(alias("MULTI_NODE_MULTI_WRITER", "ReadWriteMany"))]
        MultiNodeMultiWriter = "multi-node-multi-writer",
        /// One workload on one node may read and write.
        #[doc(alias("SINGLE_NODE_SINGLE_WRITER", "ReadWriteOncePod"))]
        SingleNodeSingleWriter = "single-node-single-writer",
        /// Several workloads on one node may read and write.
        #[doc(alias = "SINGLE_NODE_MULTI_WRITER")]
        SingleNodeMultiWriter = "single-node-multi-writer",
    }
}

impl AccessMode {
    /// Returns true if no node may write to the volume.
    pub fn is_read_only(self) -> bool {
        matches!(self, Self::SingleNodeReaderOnly | Self::MultiNodeReaderOnly)
    }

    /// Returns true if several nodes may use the volume at once.
    pub fn is_multi_node(self) -> bool {
        matches!(
            self,
            Self::MultiNodeReaderOnly | Self::MultiNodeSingleWriter | Self::MultiNodeMultiWriter
        )
    }

    /// Returns true if the CSI spec lets one node publish the volume at several target paths.
    ///
    /// kubelet also publishes a [`SingleNodeWriter`](Self::SingleNodeWriter) volume at several
    /// target paths. Swarm uses one target path for all the tasks on a node.
    pub fn allows_several_targets(self) -> bool {
        self.is_multi_node() || self == Self::SingleNodeMultiWriter
    }

    /// Returns the mode that kubelet sends for a PersistentVolume's `mode`.
    ///
    /// `single_node_multi_writer` is whether the plugin advertises the `SINGLE_NODE_MULTI_WRITER`
    /// capability.
    ///
    /// ```
    /// use csipath::AccessMode;
    /// use csipath::kubelet::AccessMode::ReadWriteOncePod;
    ///
    /// let mode = AccessMode::from_kubernetes(ReadWriteOncePod, true);
    /// assert_eq!(mode, AccessMode::SingleNodeSingleWriter);
    /// assert_eq!(mode.to_kubernetes()?, ReadWriteOncePod);
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn from_kubernetes(mode: kubelet::AccessMode, single_node_multi_writer: bool) -> Self {
        use kubelet::AccessMode::*;
        match (mode, single_node_multi_writer) {
            (ReadWriteOnce | ReadWriteOncePod, false) => Self::SingleNodeWriter,
            (ReadWriteOnce, true) => Self::SingleNodeMultiWriter,
            (ReadWriteOncePod, true) => Self::SingleNodeSingleWriter,
            (ReadOnlyMany, _) => Self::MultiNodeReaderOnly,
            (ReadWriteMany, _) => Self::MultiNodeMultiWriter,
        }
    }

    /// Returns the Kubernetes access mode for which kubelet sends this mode.
    ///
    /// # Errors
    ///
    /// Fails with `Unsupported` for `SingleNodeReaderOnly` and `MultiNodeSingleWriter`.
    pub fn to_kubernetes(self) -> Result<kubelet::AccessMode> {
        use kubelet::AccessMode::*;
        match self {
            Self::SingleNodeWriter | Self::SingleNodeMultiWriter => Ok(ReadWriteOnce),
            Self::SingleNodeSingleWriter => Ok(ReadWriteOncePod),
            Self::MultiNodeReaderOnly => Ok(ReadOnlyMany),
            Self::MultiNodeMultiWriter => Ok(ReadWriteMany),
            Self::SingleNodeReaderOnly => Err(self.unsupported("Kubernetes", "ReadOnlyMany")),
            Self::MultiNodeSingleWriter => Err(self.unsupported("Kubernetes", "ReadWriteMany")),
        }
    }

    /// Returns the value of Nomad's `access_mode`.
    ///
    /// # Errors
    ///
    /// Fails with `Unsupported` for `SingleNodeSingleWriter` and `SingleNodeMultiWriter`.
    pub fn to_nomad(self) -> Result<&'static str> {
        match self {
            Self::SingleNodeSingleWriter | Self::SingleNodeMultiWriter => {
                Err(self.unsupported("Nomad", "single-node-writer"))
            }
            _ => Ok(self.as_str()),
        }
    }

    /// Returns the mode that Swarm sends for a volume's scope and sharing.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` for scope `multi` with sharing `none`, for which Swarm would send
    /// `UNKNOWN`.
    ///
    /// ```
    /// use csipath::AccessMode;
    /// use csipath::swarm::{Scope, Sharing};
    ///
    /// let mode = AccessMode::from_swarm(Scope::Multi, Sharing::All)?;
    /// assert_eq!(mode, AccessMode::MultiNodeMultiWriter);
    /// assert_eq!(mode.to_swarm()?, (Scope::Multi, Sharing::All));
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn from_swarm(scope: Scope, sharing: Sharing) -> Result<Self> {
        match (scope, sharing) {
            (Scope::Single, Sharing::ReadOnly) => Ok(Self::SingleNodeReaderOnly),
            (Scope::Single, _) => Ok(Self::SingleNodeWriter),
            (Scope::Multi, Sharing::ReadOnly) => Ok(Self::MultiNodeReaderOnly),
            (Scope::Multi, Sharing::OneWriter) => Ok(Self::MultiNodeSingleWriter),
            (Scope::Multi, Sharing::All) => Ok(Self::MultiNodeMultiWriter),
            (Scope::Multi, Sharing::None) => Err(Error::invalid(
                "scope multi with sharing none has no CSI access mode, so the plugin would be \
                 sent UNKNOWN; use sharing readonly, onewriter or all, or scope single",
            )),
        }
    }

    /// Returns the most restrictive scope and sharing for which Swarm sends this mode.
    ///
    /// # Errors
    ///
    /// Fails with `Unsupported` for `SingleNodeSingleWriter` and `SingleNodeMultiWriter`.
    pub fn to_swarm(self) -> Result<(Scope, Sharing)> {
        match self {
            Self::SingleNodeWriter => Ok((Scope::Single, Sharing::None)),
            Self::SingleNodeReaderOnly => Ok((Scope::Single, Sharing::ReadOnly)),
            Self::MultiNodeReaderOnly => Ok((Scope::Multi, Sharing::ReadOnly)),
            Self::MultiNodeSingleWriter => Ok((Scope::Multi, Sharing::OneWriter)),
            Self::MultiNodeMultiWriter => Ok((Scope::Multi, Sharing::All)),
            Self::SingleNodeSingleWriter => Err(self.unsupported("Swarm", "single with none")),
            Self::SingleNodeMultiWriter => Err(self.unsupported("Swarm", "single with all")),
        }
    }

    fn unsupported(self, orchestrator: &str, nearest: &str) -> Error {
        let message = format!("{orchestrator} has no {self} mode; the nearest is {nearest}");
        Error::new(ErrorKind::Unsupported, message)
    }
}

/// Converts the number of a `VolumeCapability.AccessMode.Mode`. `UNKNOWN` is `InvalidInput`.
impl TryFrom<i32> for AccessMode {
    type Error = Error;

    fn try_from(number: i32) -> Result<Self> {
        let mut modes = Self::NAMES.iter().map(|(mode, _)| *mode);
        modes.find(|mode| i32::from(*mode) == number).ok_or_else(|| match number {
            0 => Error::invalid("the access mode is UNKNOWN (0), so it was probably not set"),
            _ => Error::invalid(format!("{number} is not the number of a CSI access mode")),
        })
    }
}

/// Returns the number of the `VolumeCapability.AccessMode.Mode`.
impl From<AccessMode> for i32 {
    fn from(mode: AccessMode) -> Self {
        // The variants are declared in the order of their numbers, which start at 1.
        mode as Self + 1
    }
}
