//! Events of many cgroups through one descriptor.

pub(crate) mod event;
mod occupancy;
mod removals;
pub(crate) mod trigger;
pub(crate) mod watcher;
