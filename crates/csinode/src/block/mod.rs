//! Block devices and loop devices, and who is using them.

mod device;
mod loop_configure;
pub(crate) mod loop_device;
pub(crate) mod loop_search;
mod unmounted;
pub(crate) mod users;

pub(crate) use device::*;
