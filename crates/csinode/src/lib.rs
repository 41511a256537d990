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

mod answer;
mod block;
mod disk;
pub mod doctor;
mod driver;
mod error;
#[cfg(feature = "grpc")]
pub mod grpc;
mod linux;
mod loop_device;
mod machine;
mod mask;
mod names;
mod node;
mod request;
mod simulator;
mod sys;
mod users;
mod wait;

pub use answer::{Done, Stats, Usage};
pub use csipath::{AccessMode, AccessType, Capability, Endpoint, MountVolume};
pub use disk::{Contents, Disk, FsType};
pub use driver::{Driver, Location, Share, Source};
pub use error::{Error, ErrorKind, Result};
pub use loop_device::LoopDevice;
pub use mountns::{Helper, Options};
pub use node::{Host, Node};
pub use nodekit_types::{Finding, Outcome, Report, Secret, Severity, text};
pub use request::{Expansion, Request};
pub use simulator::Simulator;
pub use {csipath, mountns};
