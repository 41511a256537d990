//! The statistics of each controller.

use std::time::Duration;

use super::Counters;
use crate::{Bytes, Device, Limit, PageSize};

/// Accessors that give a field as it is.
macro_rules! fields {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> Option<$type> {
            self.$name
        }
    )*};
}

/// Accessors that look a key up in a field of counters.
macro_rules! keys {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $field:ident[$key:literal];)*) => {$(
        #[doc = concat!("`", $key, "`:")]
        $(#[$doc])*
        pub fn $name(&self) -> Option<$type> {
            self.$field.get($key).map(FromCounter::from_counter)
        }
    )*};
}

trait FromCounter {
    fn from_counter(value: u64) -> Self;
}

impl FromCounter for u64 {
    fn from_counter(value: u64) -> Self {
        value
    }
}

impl FromCounter for Bytes {
    fn from_counter(value: u64) -> Self {
        Self::new(value)
    }
}

impl FromCounter for Duration {
    fn from_counter(microseconds: u64) -> Self {
        Self::from_micros(microseconds)
    }
}

/// `cpu.stat`, `cpu.max` and `cpu.weight`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuStats {
    pub(super) stat: Counters,
    /// The quota and the period, in microseconds.
    pub(super) max: Option<(Limit<u64>, u64)>,
    pub(super) weight: Option<u16>,
}

impl CpuStats {
    keys! {
        /// all CPU time.
        usage: Duration = stat["usage_usec"];
        /// time in user mode.
        user: Duration = stat["user_usec"];
        /// time in the kernel.
        system: Duration = stat["system_usec"];
        /// periods in which the cgroup ran under a quota.
        periods: u64 = stat["nr_periods"];
        /// periods in which it used its quota up.
        throttled_periods: u64 = stat["nr_throttled"];
        /// time for which it was held back.
        throttled: Duration = stat["throttled_usec"];
        /// periods in which it ran past its quota on saved time.
        bursts: u64 = stat["nr_bursts"];
        /// the saved time that it used.
        burst: Duration = stat["burst_usec"];
    }

    fields! {
        /// `cpu.weight`.
        weight: u16;
    }

    /// The quota in `cpu.max`.
    pub fn quota(&self) -> Option<Limit<Duration>> {
        self.max.map(|(quota, _)| quota.map(Duration::from_micros))
    }

    /// The period in `cpu.max`.
    pub fn period(&self) -> Option<Duration> {
        self.max.map(|(_, period)| Duration::from_micros(period))
    }

    /// All of `cpu.stat`.
    pub fn stat(&self) -> Option<&Counters> {
        self.stat.non_empty()
    }

    pub(super) fn is_present(&self) -> bool {
        *self != Self::default()
    }
}

/// The `memory.*` files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct MemoryStats {
    pub(super) current: Option<Bytes>,
    pub(super) peak: Option<Bytes>,
    pub(super) min: Option<Limit<Bytes>>,
    pub(super) low: Option<Limit<Bytes>>,
    pub(super) high: Option<Limit<Bytes>>,
    pub(super) max: Option<Limit<Bytes>>,
    pub(super) swap_current: Option<Bytes>,
    pub(super) swap_peak: Option<Bytes>,
    pub(super) swap_max: Option<Limit<Bytes>>,
    pub(super) stat: Counters,
    pub(super) events: Counters,
    pub(super) events_local: Counters,
}

impl MemoryStats {
    fields! {
        /// `memory.current`, which includes the page cache.
        current: Bytes;
        /// `memory.peak`. Linux 5.19.
        peak: Bytes;
        /// `memory.min`.
        min: Limit<Bytes>;
        /// `memory.low`.
        low: Limit<Bytes>;
        /// `memory.high`.
        high: Limit<Bytes>;
        /// `memory.max`. The true root has none.
        max: Limit<Bytes>;
        /// `memory.swap.current`.
        swap_current: Bytes;
        /// `memory.swap.peak`. Linux 6.5.
        swap_peak: Bytes;
        /// `memory.swap.max`.
        swap_max: Limit<Bytes>;
    }

    keys! {
        /// anonymous memory.
        anon: Bytes = stat["anon"];
        /// the page cache, with tmpfs.
        file: Bytes = stat["file"];
        /// the page cache that is first in line to be reclaimed.
        inactive_file: Bytes = stat["inactive_file"];
        /// the kernel's own memory. Linux 5.18.
        kernel: Bytes = stat["kernel"];
        /// page faults.
        page_faults: u64 = stat["pgfault"];
        /// page faults that had to wait for I/O.
        major_page_faults: u64 = stat["pgmajfault"];
        /// processes of the tree that were killed for lack of memory, whichever limit was hit.
        oom_kills: u64 = events["oom_kill"];
    }

    /// All of `memory.stat`, which mixes bytes and counts.
    pub fn stat(&self) -> Option<&Counters> {
        self.stat.non_empty()
    }

    /// All of `memory.events`, which covers the tree.
    pub fn events(&self) -> Option<&Counters> {
        self.events.non_empty()
    }

    /// All of `memory.events.local`, which covers this cgroup alone.
    pub fn events_local(&self) -> Option<&Counters> {
        self.events_local.non_empty()
    }

    pub(super) fn is_present(&self) -> bool {
        *self != Self::default()
    }
}

/// `io.stat`.
#[derive(Clone, Debug, Default)]
pub struct IoStats {
    pub(super) is_present: bool,
    /// Those from `len` on are kept to be reused.
    pub(super) devices: Vec<IoDeviceStats>,
    pub(super) len: usize,
}

impl IoStats {
    /// Each disk that the cgroup has touched, by ascending number.
    pub fn devices(&self) -> &[IoDeviceStats] {
        &self.devices[..self.len]
    }
}

impl PartialEq for IoStats {
    fn eq(&self, other: &Self) -> bool {
        self.is_present == other.is_present && self.devices() == other.devices()
    }
}

impl Eq for IoStats {}

/// One disk in `io.stat`. An idle disk may have no counters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IoDeviceStats {
    pub(super) device: Device,
    pub(super) stat: Counters,
}

impl IoDeviceStats {
    /// The disk.
    pub fn device(&self) -> Device {
        self.device
    }

    keys! {
        /// bytes read.
        read_bytes: Bytes = stat["rbytes"];
        /// bytes written.
        written_bytes: Bytes = stat["wbytes"];
        /// bytes discarded.
        discarded_bytes: Bytes = stat["dbytes"];
        /// reads.
        reads: u64 = stat["rios"];
        /// writes.
        writes: u64 = stat["wios"];
        /// discards.
        discards: u64 = stat["dios"];
    }

    /// All of its counters.
    pub fn stat(&self) -> Option<&Counters> {
        self.stat.non_empty()
    }
}

/// The `pids.*` files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct PidsStats {
    pub(super) current: Option<u64>,
    pub(super) peak: Option<u64>,
    pub(super) max: Option<Limit<u64>>,
    pub(super) events: Counters,
}

impl PidsStats {
    fields! {
        /// `pids.current`: the tasks in the tree, zombies included.
        current: u64;
        /// `pids.peak`. Linux 6.1.
        peak: u64;
        /// `pids.max`.
        max: Limit<u64>;
    }

    keys! {
        /// forks that the limit refused.
        refused: u64 = events["max"];
    }

    /// All of `pids.events`.
    pub fn events(&self) -> Option<&Counters> {
        self.events.non_empty()
    }

    pub(super) fn is_present(&self) -> bool {
        *self != Self::default()
    }
}

/// The `hugetlb.*` files of one page size.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct HugetlbStats {
    #[cfg_attr(feature = "serde", serde(skip))]
    size: PageSize,
    /// The names of the files of the fields below, in their order.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) files: [String; 5],
    pub(super) current: Option<Bytes>,
    pub(super) max: Option<Limit<Bytes>>,
    pub(super) rsvd_current: Option<Bytes>,
    pub(super) rsvd_max: Option<Limit<Bytes>>,
    pub(super) events: Counters,
}

impl HugetlbStats {
    pub(super) fn new(size: PageSize) -> Self {
        let files = ["current", "max", "rsvd.current", "rsvd.max", "events"];
        let files = files.map(|file| format!("hugetlb.{size}.{file}"));
        let events = Counters::default();
        Self { size, files, current: None, max: None, rsvd_current: None, rsvd_max: None, events }
    }

    /// The page size.
    pub fn size(&self) -> PageSize {
        self.size
    }

    fields! {
        /// The pages that have been touched.
        current: Bytes;
        /// The limit on those.
        max: Limit<Bytes>;
        /// The pages that are reserved. Linux 5.7.
        rsvd_current: Bytes;
        /// The limit on those. Linux 5.7.
        rsvd_max: Limit<Bytes>;
    }

    keys! {
        /// allocations that the limit refused.
        refused: u64 = events["max"];
    }

    /// All of `hugetlb.SIZE.events`.
    pub fn events(&self) -> Option<&Counters> {
        self.events.non_empty()
    }

    pub(super) fn is_present(&self) -> bool {
        self.current.or(self.rsvd_current).is_some()
            || self.max.or(self.rsvd_max).is_some()
            || self.events().is_some()
    }
}
