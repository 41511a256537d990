//! Docker Swarm cluster volumes, from flags or a compose file, and why a service waits for one.
//!
//! The crate makes no system calls, needs no privilege, and builds on any platform.
//!
//! - A [`Volume`] is read from the flags of `docker volume create`, or built. It is written as the
//!   Engine API's body or as a command.
//! - A [`Compose`] file gives the volumes that it describes, which `docker stack deploy` never
//!   creates, and findings with the command and the lines that work.
//! - A [`Snapshot`] of what `docker inspect` prints says which rule is behind "cannot fulfill
//!   requested CSI volume mounts" on each node.
//!
//! ```
//! let file = b"
//! services:
//!   app:
//!     volumes: [{type: cluster, source: db, target: /data}]
//! volumes:
//!   db:
//!     driver: nfs
//!     driver_opts: {scope: multi, sharing: all, required-bytes: 10G}
//! ";
//! let plan = csiswarm::Compose::parse(file)?.stack("web").plan()?;
//! assert!(plan.report().find("cluster-options-in-driver-opts").is_some());
//! assert_eq!(
//!     plan.volumes()[0].to_command(),
//!     "docker volume create --driver nfs --type mount --scope multi --sharing all \
//!      --required-bytes 10737418240 web_db",
//! );
//! # Ok::<(), csiswarm::Error>(())
//! ```
//!
//! The bodies are tested against what the `docker` client sends. No Swarm engine has seen them.
#![forbid(unsafe_code)]

mod compose;
mod error;
mod mount;
mod schedule;
mod text;
mod volume;

pub use compose::{Compose, Plan};
pub use csipath;
pub use csipath::swarm::{Scope, Sharing};
pub use csipath::{AccessMode, AccessType, Capability};
pub use error::{Error, ErrorKind, Result};
pub use mount::Mount;
pub use nodekit_types::{Finding, Report, Secret, Severity, Verdict};
pub use schedule::{Diagnosis, NodeVerdict, Snapshot};
pub use volume::{Availability, Topology, Volume, VolumeBuilder};
