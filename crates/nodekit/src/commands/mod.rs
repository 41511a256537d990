//! One module for each subcommand or group of them.

pub mod cgroup;
pub mod csi;
pub mod doctor;
pub mod mounting;
pub mod mounts;
pub mod oci;
pub mod reach;
