//! A model of what a runtime and the kernel make of a config's mounts.
//!
//! It follows the runtime's steps on a picture of the host: the host's table if there is one, or
//! else a host whose mounts are all shared, as systemd leaves them.

mod fate;
mod files;
mod host;
mod run;
mod world;

pub(crate) use fate::{Cut, Failure, Fate};
pub(crate) use run::{Engine, Run, Scenario, Setting};
