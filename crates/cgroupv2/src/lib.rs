//! cgroup v2 handles, delegation, limits and statistics.
#![allow(dead_code)]

mod controller;
mod devices;
mod error;
mod limits;
mod processes;
mod rule;
mod value;

pub use controller::{Controller, Controllers};
pub use devices::{DeviceAccess, DeviceKind, DeviceRule, DeviceRules};
pub use error::{Error, ErrorKind, Result};
pub use limits::{Host, IoRate, Limits, Partition, Plan, Write};
pub use nodekit_types::{Finding, Outcome, Report, Severity, Verdict};
pub use processes::Processes;
pub use rule::Rule;
pub use value::{Bytes, Device, IdSet, Limit, PageSize};
