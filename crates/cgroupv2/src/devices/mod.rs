//! Which device nodes a cgroup's processes may use.

mod attach;
mod compile;
mod rules;

pub(crate) use attach::{Program, Replaced};
pub use rules::{DeviceAccess, DeviceKind, DeviceRule, DeviceRules};
