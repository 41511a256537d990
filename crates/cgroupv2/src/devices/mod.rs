//! Which device nodes a cgroup's processes may use.

mod rules;

pub use rules::{DeviceAccess, DeviceKind, DeviceRule, DeviceRules};
