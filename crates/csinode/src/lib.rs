//! The CSI node service, done once. A driver's author says only how to reach the storage.
//!
//! | To | Use |
//! | --- | --- |
//! | say where a volume is | [`Driver`], [`Source`] |
//! | stage, publish, measure and expand it | [`Node`] |
//! | serve that over a socket | `grpc::Server`, with the `grpc` feature |
//! | test a driver without root | [`Simulator`] |
//! | format a device, or attach a file as one | [`Disk`], [`LoopDevice`] |
//! | find what is wrong with a node's volumes | [`doctor`] |
//!
//! A whole driver for NFS:
//!
//! ```no_run
//! use std::time::{Duration, Instant};
//! use csinode::{AccessMode, Capability, Driver, Error, ErrorKind, Node, Request, Result, Share, Source};
//!
//! struct Nfs;
//!
//! impl Driver for Nfs {
//!     fn attach(&self, request: &Request, _: Instant) -> Result<Source> {
//!         let missing = || Error::new(ErrorKind::InvalidInput, "the volume's context has no export");
//!         Ok(Source::Share(Share::new("nfs", request.attribute("export").ok_or_else(missing)?)))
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
//! The core is synchronous and has no RPC framework; [`ErrorKind::grpc_code`] gives each error's
//! status. The `serde` feature makes the results serialisable.
#![cfg(target_os = "linux")]

// The layers, from the bottom: types, system calls (`sys`, `wait`), block devices, disks, the
// machine, the node's rules, and on top the simulator and gRPC. None imports a later one.
mod block;
mod disk;
pub mod doctor;
#[cfg(feature = "grpc")]
pub mod grpc;
mod machine;
mod node;
mod simulator;
mod sys;
mod types;
mod wait;

pub use block::loop_device::LoopDevice;
pub use csipath::{AccessMode, AccessType, Capability, Endpoint, MountVolume};
pub use mountns::{Helper, Options};
pub use node::Node;
pub use nodekit_types::{Finding, Outcome, Report, Secret, Severity, text};
pub use simulator::Simulator;
pub use types::disk::{Contents, Disk, FsType};
pub use types::driver::Driver;
pub use types::error::{Error, ErrorKind, Result};
pub use types::host::Host;
pub use types::request::{Expansion, Request};
pub use types::response::{Done, Stats, Usage};
pub use types::source::{Location, Share, Source};
pub use {csipath, mountns};
