//! The node service of a CSI plugin. You implement a [`Driver`], which says how to reach the
//! storage. A [`Node`] does the rest: it formats, mounts, publishes, expands and unmounts volumes,
//! and every call is idempotent.
//!
//! | To | Use |
//! | --- | --- |
//! | say where a volume's data is | [`Driver`], [`Source`] |
//! | run a FUSE daemon | [`Share`], [`HelperCommand`] |
//! | stage, publish and expand a volume, or get its stats | [`Node`] |
//! | serve those calls on a Unix socket | `grpc::Server`, with the `grpc` feature |
//! | test a driver without root | [`Simulator`] |
//! | format a block device, or attach a file to a loop device | [`Disk`], [`LoopDevice`] |
//! | freeze a filesystem for a snapshot | [`Freezer`] |
//! | find what is wrong with a node's volumes | [`doctor`] |
//!
//! This is a complete driver for NFS:
//!
//! ```no_run
//! use std::time::{Duration, Instant};
//! use csinode::{AccessMode, Capability, Driver, Error, ErrorKind, Node, Request, Result, Share, Source};
//!
//! struct Nfs;
//!
//! impl Driver for Nfs {
//!     fn attach(&self, request: &Request, _: Instant) -> Result<Source> {
//!         match request.attribute("export") {
//!             Some(export) => Ok(Source::Share(Share::new("nfs", export))),
//!             None => Err(Error::new(ErrorKind::InvalidInput, "the volume has no export")),
//!         }
//!     }
//! }
//!
//! let node = Node::new(Nfs).staging(false);
//! let request = Request::new("web", Capability::mount(AccessMode::MultiNodeMultiWriter))
//!     .volume_context([("export", "filer:/web")]);
//! node.publish(&request, "/local/csi/per-alloc/a/web/rw", Instant::now() + Duration::from_secs(120))?;
//! # Ok::<(), Error>(())
//! ```
//!
//! The core is synchronous and depends on no RPC framework. [`ErrorKind::grpc_code`] gives the gRPC
//! status of each error.
//!
//! # Features
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `grpc` | the `grpc` module: the identity and node services for tonic, and a server |
//! | `serde` | `Serialize` for [`Success`], [`Stats`], [`Usage`] and [`FsType`] |
//! | `tracing` | `grpc`, with a span and an event for each call |
#![cfg(target_os = "linux")]
#![cfg_attr(docsrs, feature(doc_cfg))]

// The layers, from the bottom: types, system calls (`sys`, `wait`), shares' names, block
// devices, disks, the machine, the node's rules, and on top the simulator and gRPC. None
// imports a later one.
mod block;
mod disk;
pub mod doctor;
#[cfg(feature = "grpc")]
pub mod grpc;
mod machine;
mod node;
mod share_names;
mod share_source;
mod simulator;
mod sys;
mod types;
mod wait;

pub use block::loop_device::LoopDevice;
pub use csipath::{AccessMode, AccessType, Capability, Endpoint, MountVolume};
pub use disk::freeze::{Freezer, Frozen};
pub use mountns::{Helper, HelperCommand, Options};
pub use node::service::Node;
pub use nodekit_types::{Finding, Outcome, Report, Secret, Severity, text};
pub use simulator::Simulator;
pub use types::disk::{Contents, Disk, FsType};
pub use types::driver::Driver;
pub use types::error::{Error, ErrorKind, Result};
pub use types::format_limit::FormatLimit;
pub use types::group_policy::GroupPolicy;
pub use types::host::Host;
pub use types::request::{ExpandRequest, Pod, Request};
pub use types::response::{Stats, Success, Usage};
pub use types::source::{Location, Share, Source};
pub use {csipath, mountns};

// The names that these types had in the first release.
#[doc(no_inline)]
pub use self::{ExpandRequest as Expansion, Success as Done};
