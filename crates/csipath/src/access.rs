//! Access modes and types, in the words of CSI and of each orchestrator.

use crate::swarm::{Scope, Sharing};
use crate::words::words;
use crate::{Error, ErrorKind, Result, kubelet};

words! {
    /// Whether a volume is given as a filesystem or as a device.
    ///
    /// It parses from the words of CSI, Swarm, Kubernetes and Nomad.
    pub enum AccessType as "an access type" {
        /// A mounted filesystem; the target is a directory.
        Mount = "mount" | "file-system",
        /// A block device; the target is a file.
        Block = "block" | "block-device",
    }
}

impl AccessType {
    /// Nomad's `attachment_mode`.
    pub fn to_nomad(self) -> &'static str {
        match self {
            Self::Mount => "file-system",
            Self::Block => "block-device",
        }
    }

    /// Kubernetes' `volumeMode`.
    pub fn to_kubernetes(self) -> &'static str {
        match self {
            Self::Mount => "Filesystem",
            Self::Block => "Block",
        }
    }
}

words! {
    /// CSI's access mode. `UNKNOWN` has no meaning, so it is not one.
    ///
    /// It parses from CSI's names and from Nomad's, and converts to and from the protocol's number.
    ///
    /// ```
    /// use csipath::AccessMode;
    /// use csipath::swarm::{Scope, Sharing};
    ///
    /// let mode = AccessMode::from_swarm(Scope::Multi, Sharing::All)?;
    /// assert_eq!(mode, "MULTI_NODE_MULTI_WRITER".parse()?);
    /// assert_eq!(mode.to_kubernetes()?.as_str(), "ReadWriteMany");
    /// assert!(AccessMode::from_swarm(Scope::Multi, Sharing::None).is_err());
    /// # Ok::<(), csipath::Error>(())
    /// ```
    #[non_exhaustive]
    pub enum AccessMode as "a CSI access mode" {
        /// Read and written on one node.
        SingleNodeWriter = "single-node-writer",
        /// Only read, on one node.
        SingleNodeReaderOnly = "single-node-reader-only",
        /// Only read, on several nodes.
        MultiNodeReaderOnly = "multi-node-reader-only",
        /// Read on several nodes, and written on one.
        MultiNodeSingleWriter = "multi-node-single-writer",
        /// Read and written on several nodes.
        MultiNodeMultiWriter = "multi-node-multi-writer",
        /// Read and written by one workload on one node.
        SingleNodeSingleWriter = "single-node-single-writer",
        /// Read and written by several workloads on one node.
        SingleNodeMultiWriter = "single-node-multi-writer",
    }
}

impl AccessMode {
    /// In the order of their numbers, from 1.
    pub(crate) const ALL: [Self; 7] = [
        Self::SingleNodeWriter,
        Self::SingleNodeReaderOnly,
        Self::MultiNodeReaderOnly,
        Self::MultiNodeSingleWriter,
        Self::MultiNodeMultiWriter,
        Self::SingleNodeSingleWriter,
        Self::SingleNodeMultiWriter,
    ];

    /// Whether nobody may write.
    pub fn is_read_only(self) -> bool {
        matches!(self, Self::SingleNodeReaderOnly | Self::MultiNodeReaderOnly)
    }

    /// Whether several nodes may use the volume at once.
    pub fn is_multi_node(self) -> bool {
        matches!(
            self,
            Self::MultiNodeReaderOnly | Self::MultiNodeSingleWriter | Self::MultiNodeMultiWriter
        )
    }

    /// Whether the CSI specification lets one node publish the volume at several targets.
    ///
    /// kubelet also does so for [`SingleNodeWriter`](Self::SingleNodeWriter), and Swarm shares
    /// one target among its tasks.
    pub fn allows_several_targets(self) -> bool {
        self.is_multi_node() || self == Self::SingleNodeMultiWriter
    }

    /// What kubelet sends for `mode`. `single_node_multi_writer` is whether the plugin advertises
    /// the capability of that name.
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

    /// The Kubernetes mode that gives this one, or `Unsupported`.
    pub fn to_kubernetes(self) -> Result<kubelet::AccessMode> {
        use kubelet::AccessMode::*;
        match self {
            Self::SingleNodeWriter | Self::SingleNodeMultiWriter => Ok(ReadWriteOnce),
            Self::SingleNodeSingleWriter => Ok(ReadWriteOncePod),
            Self::MultiNodeReaderOnly => Ok(ReadOnlyMany),
            Self::MultiNodeMultiWriter => Ok(ReadWriteMany),
            Self::SingleNodeReaderOnly => Err(self.unknown_to("Kubernetes", "ReadOnlyMany")),
            Self::MultiNodeSingleWriter => Err(self.unknown_to("Kubernetes", "ReadWriteMany")),
        }
    }

    /// Nomad's `access_mode`, or `Unsupported`.
    pub fn to_nomad(self) -> Result<&'static str> {
        match self {
            Self::SingleNodeSingleWriter | Self::SingleNodeMultiWriter => {
                Err(self.unknown_to("Nomad", "single-node-writer"))
            }
            _ => Ok(self.as_str()),
        }
    }

    /// What Swarm sends for a scope and a sharing. It would send `UNKNOWN` for `multi` with
    /// `none`, which is refused.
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

    /// The strictest scope and sharing that give this mode, or `Unsupported`.
    pub fn to_swarm(self) -> Result<(Scope, Sharing)> {
        match self {
            Self::SingleNodeWriter => Ok((Scope::Single, Sharing::None)),
            Self::SingleNodeReaderOnly => Ok((Scope::Single, Sharing::ReadOnly)),
            Self::MultiNodeReaderOnly => Ok((Scope::Multi, Sharing::ReadOnly)),
            Self::MultiNodeSingleWriter => Ok((Scope::Multi, Sharing::OneWriter)),
            Self::MultiNodeMultiWriter => Ok((Scope::Multi, Sharing::All)),
            Self::SingleNodeSingleWriter => Err(self.unknown_to("Swarm", "single with none")),
            Self::SingleNodeMultiWriter => Err(self.unknown_to("Swarm", "single with all")),
        }
    }

    fn unknown_to(self, orchestrator: &str, nearest: &str) -> Error {
        let message = format!("{orchestrator} never asks for {self}; its nearest is {nearest}");
        Error::new(ErrorKind::Unsupported, message)
    }
}

/// From the number of `VolumeCapability.AccessMode.Mode`.
impl TryFrom<i32> for AccessMode {
    type Error = Error;

    fn try_from(number: i32) -> Result<Self> {
        Self::ALL.into_iter().find(|mode| i32::from(*mode) == number).ok_or_else(|| match number {
            0 => Error::invalid("the access mode is UNKNOWN (0), which has no meaning"),
            _ => Error::invalid(format!("{number} is not the number of a CSI access mode")),
        })
    }
}

/// The number of `VolumeCapability.AccessMode.Mode`.
impl From<AccessMode> for i32 {
    fn from(mode: AccessMode) -> Self {
        mode as Self + 1
    }
}
