//! One module for each subcommand or group of subcommands.

pub mod bind_unmount;
pub mod cgroup;
pub mod csi;
pub mod doctor;
pub mod health;
pub mod mounts;
pub mod oci;
pub mod reach;
pub mod repair;
