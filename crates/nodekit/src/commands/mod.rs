//! One module for each subcommand or group of them.

pub mod cgroup;
pub mod csi;
pub mod oci;
