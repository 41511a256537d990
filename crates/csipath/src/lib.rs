//! Builds and parses the CSI paths of Nomad, kubelet and Docker Swarm, and converts between their
//! access modes.
//!
//! The crate makes no system calls, needs no privilege, and compiles on any platform. The paths
//! are always those of a Linux node.
//!
//! A [`nomad::Layout`], [`kubelet::Layout`] or [`swarm::Layout`] builds each path, translates
//! paths between the plugin's container and the host, and lists the bind mounts that the plugin
//! needs:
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
//! [`parse()`] splits a path into its parts, without being told the orchestrator or its root:
//!
//! ```
//! let parsed = csipath::parse("/k/pods/6d1f0c52/volumes/kubernetes.io~csi/pvc-1/mount/logs");
//! assert_eq!(parsed[0].orchestrator(), csipath::Orchestrator::Kubelet);
//! assert_eq!((parsed[0].volume(), parsed[0].workload()), (Some("pvc-1"), Some("6d1f0c52")));
//! ```
//!
//! # Features
//!
//! - `serde` implements `Serialize` for [`ParsedPath`], [`kubelet::VolData`], [`Report`] and the
//!   enums that have an `as_str` method.
#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod access;
mod advice;
mod binds;
mod capability;
mod directory;
mod endpoint;
mod error;
mod id;
pub mod kubelet;
pub mod nomad;
mod orchestrator;
mod parsed_path;
mod parser;
mod path;
mod string_enum;
pub mod swarm;
mod version;

/// Helpers for the other nodekit crates. They are not part of the public API.
#[doc(hidden)]
pub mod shared {
    pub use crate::advice::{add_bind, mount_again, share_bind};
    pub use crate::binds::check_one as check_bind;
    pub use crate::id::{is_pod_uid, is_swarm_id, is_uuid};
}

pub use access::{AccessMode, AccessType};
pub use capability::{Capability, MountVolume};
pub use directory::{Directory, DirectoryKind};
pub use endpoint::Endpoint;
pub use error::{Error, ErrorKind, Result};
pub use nodekit_types::{
    BindRequest, Finding, MountPropagation, Report, Secret, Severity, UnknownPropagation, Verdict,
};
pub use orchestrator::Orchestrator;
pub use parsed_path::{ParsedPath, Role, Side};
pub use parser::{parse, parse_mount_point};
pub use path::{HostPath, PluginPath};
pub use version::Version;

// Earlier names.
#[doc(no_inline)]
pub use {ParsedPath as Reading, nodekit_types::Flow, nodekit_types::UnknownFlow};
