//! The life cycle of the processes in a cgroup.

mod freeze;
mod kill;
mod spawn;
mod wait;

pub(crate) use freeze::frozen;
pub(crate) use wait::{State, timeout};
