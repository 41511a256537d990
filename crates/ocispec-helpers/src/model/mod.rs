//! Follows the steps by which runc and crun make a config's mounts.
//!
//! The kernel's side of each step is left to the propagation model in mountns. It starts from the
//! host's mount table or, without one, from a host whose mounts are all shared, as under systemd.

mod files;
mod outcome;
mod program;
mod refusals;
mod run;
mod scenario;

pub(crate) use files::FileState;
pub(crate) use outcome::{Failure, MountOutcome, Obstacle};
pub(crate) use program::ProgramFault;
pub(crate) use refusals::known_options;
pub(crate) use run::Run;
pub(crate) use scenario::{Environment, RuntimeVersion, Scenario};
