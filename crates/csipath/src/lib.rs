//! The CSI paths and access modes of Nomad, kubelet and Docker Swarm, forwards and backwards.
//!
//! The crate makes no system calls, needs no privilege, and builds on any platform. Its paths are
//! those of a Linux node wherever it runs.
//!
//! Forwards, a [`nomad::Layout`], [`kubelet::Layout`] or [`swarm::Layout`] builds each path,
//! translates between the plugin's view and the host's, and says what the plugin must be given:
//!
//! ```
//! use csipath::{MountPropagation, PluginPath, nomad};
//!
//! let layout = nomad::Layout::new("/opt/nomad/client", nomad::PluginType::Node, "nfs")?;
//! let target = PluginPath::new("/local/csi/per-alloc/a1/web/rw-file-system-single-node-writer")?;
//! assert!(layout.to_host(&target)?.as_path().starts_with("/opt/nomad/client/csi/node/nfs"));
//! assert_eq!(layout.required_binds()[0].propagation(), MountPropagation::Bidirectional);
//! # Ok::<(), csipath::Error>(())
//! ```
//!
//! Backwards, [`parse`] needs to be told neither the orchestrator nor its root:
//!
//! ```
//! let readings = csipath::parse("/k/pods/6d1f0c52/volumes/kubernetes.io~csi/pvc-1/mount/logs");
//! assert_eq!(readings[0].orchestrator(), csipath::Orchestrator::Kubelet);
//! assert_eq!((readings[0].volume(), readings[0].workload()), (Some("pvc-1"), Some("6d1f0c52")));
//! ```
//!
//! The `serde` feature makes [`ParsedPath`] and the plain values serialisable.
#![forbid(unsafe_code)]

mod access;
mod binds;
mod capability;
mod directory;
mod endpoint;
mod error;
mod id;
pub mod kubelet;
pub mod nomad;
mod path;
mod reading;
pub mod swarm;
mod version;
mod words;

pub use access::{AccessMode, AccessType};
pub use capability::{Capability, MountVolume};
pub use directory::{Directory, DirectoryKind};
pub use endpoint::Endpoint;
pub use error::{Error, ErrorKind, Result};
pub use nodekit_types::{
    BindRequest, Finding, MountPropagation, Report, Secret, Severity, UnknownPropagation, Verdict,
};
pub use path::{HostPath, PluginPath};
pub use reading::{Orchestrator, ParsedPath, Role, Side, parse, parse_mount_point};
pub use version::Version;

// Earlier names.
#[doc(hidden)]
pub use nodekit_types::{Flow, UnknownFlow};
#[doc(hidden)]
pub use reading::ParsedPath as Reading;
