//! Builds a container's whole root filesystem, as a runtime does.

mod copy_up;
mod devices;
mod mounting;
mod phases;
mod protect;
mod root;
mod settings;
mod sources;
mod tree;

pub use phases::{EnteredRootfs, MountedRootfs, Rootfs};
