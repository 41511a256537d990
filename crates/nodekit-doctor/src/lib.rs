//! Finds what is wrong with the CSI mounts of a Kubernetes, Nomad or Docker Swarm node.
//!
//! These are the checks of the `nodekit doctor` command, for a CSI plugin or a monitoring agent to
//! run too. They change nothing. Start with [`Tables`]. The module [`repair`] corrects some of the
//! faults on a running node.
//!
//! ```no_run
//! use std::time::{Duration, Instant};
//!
//! let deadline = Instant::now() + Duration::from_secs(5);
//! let tables = nodekit_doctor::Tables::examine(1, deadline)?;
//! let mut report = tables.check();
//! report.merge(tables.check_volumes(deadline));
//! print!("{report}");
//! # Ok::<(), nodekit_doctor::Error>(())
//! ```
//!
//! # Features
//!
//! - `serde`: implements `Serialize` for [`Report`], [`Finding`] and [`repair::Repair`].
#![cfg(target_os = "linux")]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod error;
mod facts;
mod faults;
mod gather;
mod node;
pub mod repair;
mod rules;
mod saved;
#[doc(hidden)]
pub mod shared;
mod sys;
mod tables;

pub use error::{Error, ErrorKind, Result};
pub use mountns;
pub use nodekit_types::{Finding, Report, Severity};
pub use tables::Tables;
