//! Starts real orchestrators, each on the node of a test with [`testkit::Need::Node`].
//!
//! The programs are those on `PATH`. `.ci/orchestrators` unpacks the versions that CI uses.

pub mod containerd_driver;
pub mod docker;
pub mod example;
mod http;
pub mod image;
pub mod kubernetes;
pub mod node;
pub mod nomad;
pub mod page;
pub mod rows;
pub mod swarm;
