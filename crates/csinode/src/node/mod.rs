//! The rules of the node service. They depend on no RPC framework, and reach the machine only
//! through the `Machine` trait, so that the simulator can run them too.

pub(crate) mod call;
mod heal;
pub(crate) mod locks;
mod owner;
pub(crate) mod service;
mod set_up;
mod stats_and_expand;
mod tear_down;
mod while_locked;
