//! Mounts what a config lists, as a runtime does.

mod apply;
mod operation;
mod progress;

pub use apply::Mounts;
pub use operation::{MountAction, MountOperation};
