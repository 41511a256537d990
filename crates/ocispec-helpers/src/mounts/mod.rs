//! Mounts what a config lists, as a runtime does.

mod apply;
mod flags;
mod kind;
mod operation;
mod progress;

pub use apply::Mounts;
pub(crate) use flags::{Defaults, unless_locked};
pub(crate) use kind::{
    Kind, NewFilesystem, is_in_initial_cgroup_namespace, labelled, require_own_cgroup_namespace,
};
pub use operation::{MountAction, MountOperation};
