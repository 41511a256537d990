//! A model of what a runtime and the kernel make of a config's mounts.
//!
//! It follows the runtime's steps on a picture of the host: the host's table if there is one, or
//! else a host whose mounts are all shared, as systemd leaves them.

mod files;
mod host;
mod outcome;
mod run;
mod world;

pub(crate) use outcome::{Failure, MountOutcome, Obstacle};
pub(crate) use run::{Environment, Run, RuntimeVersion, Scenario};
