//! Events of many cgroups through one descriptor.

pub(crate) mod event;
mod removals;
pub(crate) mod trigger;
pub(crate) mod watcher;
