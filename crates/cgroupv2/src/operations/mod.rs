//! The calls that change a cgroup, wait for it, or explain why the kernel refused them.

pub(crate) mod create;
mod files;
pub(crate) mod freeze;
mod kill;
pub(crate) mod process;
pub(crate) mod program;
mod remove;
mod spawn;
mod start;
mod subtree_control;
mod wait;
