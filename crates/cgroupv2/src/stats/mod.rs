//! Statistics, from a live cgroup or from a copy of its directory.

pub(crate) mod controllers;
mod copy;
pub(crate) mod counters;
#[cfg(feature = "serde")]
mod json;
pub(crate) mod parse;
pub(crate) mod pressure;
pub(crate) mod sampler;
pub(crate) mod snapshot;
