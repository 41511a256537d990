//! Reads Docker Swarm cluster volumes from flags or a compose file, and explains why a service is
//! waiting for one.
//!
//! The crate makes no system calls, needs no privilege, and compiles on any platform.
//!
//! - A [`Volume`] comes from the flags of `docker volume create`, or from a [`VolumeBuilder`]. It
//!   can be written as the body of an Engine API request, or as a shell command.
//! - [`Compose`] finds the cluster volumes in a compose file, which `docker stack deploy` never
//!   creates. Its findings include the command and the compose lines that fix each problem.
//! - A [`Snapshot`] of the output of `docker inspect` shows, for each node, which scheduling rule
//!   causes "cannot fulfill requested CSI volume mounts".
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
//! The request bodies are tested against what the `docker` client sends. The diagnosis is tested
//! on recordings from a swarm of Docker 28.5.2.
//!
//! # Features
//!
//! - `serde` implements `Serialize` for [`Volume`], [`Mount`], [`Plan`], [`Diagnosis`] and
//!   [`Report`].
#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod compose;
mod error;
mod mount;
mod schedule;
mod text;
mod usage;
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
