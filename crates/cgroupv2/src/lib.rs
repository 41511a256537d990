//! cgroup v2 for container runtimes and task drivers: delegation that works inside containers,
//! limits, process control, events and statistics. When the kernel refuses a request, the [`Error`]
//! names the broken [`Rule`], the cgroup, the processes or controllers involved, and the fix.
//!
//! ```no_run
//! use std::process::Command;
//! use std::time::{Duration, Instant};
//! use cgroupv2::{Bytes, Controller, Hierarchy, Limits, NestOptions};
//!
//! let soon = || Instant::now() + Duration::from_secs(10);
//!
//! // A container's root cgroup cannot enable controllers until its processes move to a child.
//! let root = Hierarchy::discover()?.root()?;
//! root.nest(&NestOptions::new("init").controllers([Controller::Memory]), soon())?;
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
//! | find and open a cgroup | [`Hierarchy`], [`Layout`], [`Cgroup::open`] |
//! | find out what would fail | [`check`], [`Cgroup::systemd_owns`] |
//! | get a subtree, or delegate one | [`Cgroup::nest`], [`Cgroup::descendant`], [`Cgroup::delegate`] |
//! | set limits | [`Limits`], [`Plan`], [`DeviceRules`] |
//! | run and stop processes | [`Cgroup::start`], [`Cgroup::spawn`], [`Cgroup::freeze`], [`Cgroup::kill`] |
//! | watch and measure | [`Watcher`], [`Stats`], [`Sampler`] |
//!
//! The crate requires Linux 4.15 and `/proc`. It probes for newer interfaces, and falls back where
//! it can. Its terms are those of the kernel's [cgroup v2 documentation] and of cgroups(7).
//!
//! # Features
//!
//! - `serde`: `Serialize` for statistics, plans and findings.
//! - `systemd`: the `systemd` module, which gets a delegated scope over D-Bus.
//!
//! [cgroup v2 documentation]: https://docs.kernel.org/admin-guide/cgroup-v2.html
#![cfg(target_os = "linux")]
#![cfg_attr(docsrs, feature(doc_cfg))]

// Each group of modules imports only from the groups before it.
mod text;
mod types;

mod error;
mod sys;

mod cgroup;
mod hierarchy;

mod explain;
mod operations;

mod delegation;
mod devices;
mod from_str;
mod limits;
#[cfg(feature = "serde")]
mod serialize;
#[doc(hidden)]
pub mod shared;
mod stats;
#[cfg(feature = "systemd")]
pub mod systemd;
mod watch;

pub use cgroup::handle::{Api, Cgroup};
pub use cgroup::state::CgroupType;
pub use delegation::check::check;
pub use delegation::nest::NestOptions;
pub use devices::rules::{DeviceAccess, DeviceKind, DeviceRule, DeviceRules};
pub use error::kind::ErrorKind;
pub use error::rule::Rule;
pub use error::{Error, Result};
pub use hierarchy::{Hierarchy, Layout};
pub use limits::builder::{IoRate, Limits, Partition};
pub use limits::plan::{FileWrite, KernelFeatures, Plan};
pub use nodekit_types::{Device, Finding, Outcome, Report, Severity, Verdict};
pub use operations::process::Process;
pub use operations::program::Program;
pub use stats::controllers::{
    CpuStats, HugetlbStats, IoDeviceStats, IoStats, MemoryStats, PidsStats,
};
pub use stats::counters::Counters;
pub use stats::parse::Sources;
pub use stats::pressure::{Pressure, PressureResource, Stall};
pub use stats::sampler::Sampler;
pub use stats::snapshot::Stats;
pub use types::controller::{Controller, Controllers};
pub use types::id_set::IdSet;
pub use types::processes::Processes;
pub use types::value::{Bytes, Limit, PageSize};
pub use watch::event::{Event, WatchId};
pub use watch::trigger::PressureTrigger;
pub use watch::watcher::Watcher;

// The names that these types had in the first release.
#[doc(no_inline)]
pub use self::{
    FileWrite as Write, KernelFeatures as Kernel, NestOptions as Nest,
    PressureResource as Resource, PressureTrigger as Trigger,
};
