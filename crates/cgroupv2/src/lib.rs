//! cgroup v2 for container runtimes and task drivers: delegation that works inside containers,
//! limits, life cycle, events and statistics. When the kernel refuses, the [`Error`] names the
//! [`Rule`], the cgroup, the processes or controllers concerned, and the fix.
//!
//! ```no_run
//! use std::process::Command;
//! use std::time::{Duration, Instant};
//! use cgroupv2::{Bytes, Controller, Hierarchy, Limits, Nest};
//!
//! let soon = || Instant::now() + Duration::from_secs(10);
//!
//! // In a container the root holds processes, so it cannot enable controllers until they move.
//! let root = Hierarchy::discover()?.root()?;
//! root.nest(&Nest::new("init").controllers([Controller::Memory]), soon())?;
//!
//! let job = root.child("job-42")?;
//! job.apply(&Limits::new().memory_max(Bytes::mib(256)))?;
//! job.spawn(Command::new("worker"))?.wait()?;
//! println!("{:?}", job.stats()?.memory().and_then(|memory| memory.peak()));
//!
//! job.kill(soon())?;
//! job.remove_tree()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! | --- | --- |
//! | find your place | [`Hierarchy`], [`Layout`], [`Cgroup::open`] |
//! | ask what would fail | [`check`], [`Cgroup::systemd_owns`] |
//! | get a subtree, or give one away | [`Cgroup::nest`], [`Cgroup::descendant`], [`Cgroup::delegate`] |
//! | set limits | [`Limits`], [`Plan`], [`DeviceRules`] |
//! | run and stop processes | [`Cgroup::spawn`], [`Cgroup::freeze`], [`Cgroup::kill`] |
//! | watch and measure | [`Watcher`], [`Stats`], [`Sampler`] |
//!
//! # Features
//!
//! - `serde`: `Serialize` for statistics, plans and findings.
//! - `systemd`: the `systemd` module, which gets a delegated scope over D-Bus.
#![cfg(target_os = "linux")]

mod cgroup;
mod controller;
mod delegation;
mod devices;
mod error;
mod explain;
mod hierarchy;
mod life;
mod limits;
mod membership;
mod processes;
mod rule;
mod stats;
mod sys;
mod value;
mod watch;

pub use cgroup::{Api, Cgroup, CgroupType};
pub use controller::{Controller, Controllers};
#[cfg(feature = "systemd")]
pub use delegation::systemd;
pub use delegation::{Nest, check};
pub use devices::{DeviceAccess, DeviceKind, DeviceRule, DeviceRules};
pub use error::{Error, ErrorKind, Result};
pub use hierarchy::{Hierarchy, Layout};
pub use limits::{IoRate, Kernel, Limits, Partition, Plan, Write};
pub use nodekit_types::{Device, Finding, Outcome, Report, Severity, Verdict};
pub use processes::Processes;
pub use rule::Rule;
pub use stats::{
    Counters, CpuStats, HugetlbStats, IoDeviceStats, IoStats, MemoryStats, PidsStats, Pressure,
    Resource, Sampler, Sources, Stall, Stats,
};
pub use value::{Bytes, IdSet, Limit, PageSize};
pub use watch::{Event, Trigger, WatchId, Watcher};
