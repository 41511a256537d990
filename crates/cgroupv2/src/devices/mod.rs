//! The device controller: which device nodes a cgroup's processes may use.

pub(crate) mod attach;
mod compile;
pub(crate) mod rules;
