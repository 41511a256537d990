//! The calls that change a cgroup, wait for it, or explain why the kernel refused them.

mod create;
mod files;
pub(crate) mod freeze;
mod kill;
mod remove;
mod spawn;
mod subtree_control;
mod wait;
