//! The handle of a cgroup, and the calls on it that only read.
//!
//! Each file uses only those before it: `handle`, `failure`, `tree`, `state`, `systemd_owner`.

pub(crate) mod failure;
pub(crate) mod handle;
pub(crate) mod state;
mod systemd_owner;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod tree;
