//! What the node's rules need of a machine, and how Linux provides it.

mod health;
mod host_visibility;
mod identify;
pub(crate) mod interface;
pub(crate) mod linux;
mod mount;
mod stack;
pub(crate) mod volume_lock;
mod workloads;
