//! The statistics of each controller.

use std::time::Duration;

use crate::{Bytes, Counters, Device, Limit, PageSize};

/// Defines accessors that return a field.
macro_rules! fields {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> Option<$type> {
            self.$name
        }
    )*};
}

/// Defines accessors that look up a key in a field of counters, and convert its number.
macro_rules! keys {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $new:ident($field:ident[$key:literal]);)*) => {$(
        #[doc = concat!("Returns `", $key, "`,")]
        $(#[$doc])*
        pub fn $name(&self) -> Option<$type> {
            self.$field.get($key).map(<$type>::$new)
        }
    )*};
}

/// The contents of `cpu.stat`, `cpu.max` and `cpu.weight`.
///
/// ```
/// let stats = cgroupv2::Stats::parse([("cpu.stat", &b"usage_usec 2000000\n"[..])])?;
/// assert_eq!(stats.cpu().unwrap().usage(), Some(std::time::Duration::from_secs(2)));
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[doc(alias = "cpu.stat")]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuStats {
    pub(super) stat: Counters,
    /// The quota and the period, in microseconds.
    pub(super) max: Option<(Limit<u64>, u64)>,
    pub(super) weight: Option<u16>,
}

impl CpuStats {
    keys! {
        /// the total CPU time.
        usage: Duration = from_micros(stat["usage_usec"]);
        /// the CPU time in user mode.
        user: Duration = from_micros(stat["user_usec"]);
        /// the CPU time in kernel mode.
        system: Duration = from_micros(stat["system_usec"]);
        /// the number of periods in which the cgroup ran under a quota.
        periods: u64 = from(stat["nr_periods"]);
        /// the number of periods in which the cgroup used up its quota.
        throttled_periods: u64 = from(stat["nr_throttled"]);
        /// the time for which the cgroup was throttled.
        throttled: Duration = from_micros(stat["throttled_usec"]);
        /// the number of periods in which the cgroup exceeded its quota with a burst.
        bursts: u64 = from(stat["nr_bursts"]);
        /// the CPU time that was used in bursts.
        burst: Duration = from_micros(stat["burst_usec"]);
    }

    fields! {
        /// Returns `cpu.weight`.
        weight: u16;
    }

    /// Returns the quota in `cpu.max`.
    pub fn quota(&self) -> Option<Limit<Duration>> {
        self.max.map(|(quota, _)| quota.map(Duration::from_micros))
    }

    /// Returns the period in `cpu.max`.
    pub fn period(&self) -> Option<Duration> {
        self.max.map(|(_, period)| Duration::from_micros(period))
    }

    /// Returns every key of `cpu.stat`.
    pub fn stat(&self) -> Option<&Counters> {
        self.stat.non_empty()
    }
}

/// The contents of the `memory.*` files.
///
/// ```
/// let stats = cgroupv2::Stats::parse([("memory.events", &b"oom_kill 3\n"[..])])?;
/// assert_eq!(stats.memory().unwrap().oom_kills(), Some(3));
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[doc(alias("memory.current", "memory.stat", "memory.peak", "memory.events"))]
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
        /// Returns `memory.current`, which includes the page cache.
        current: Bytes;
        /// Returns `memory.peak`. Requires Linux 5.19.
        peak: Bytes;
        /// Returns `memory.min`.
        min: Limit<Bytes>;
        /// Returns `memory.low`.
        low: Limit<Bytes>;
        /// Returns `memory.high`.
        high: Limit<Bytes>;
        /// Returns `memory.max`. The host's root cgroup does not have it.
        max: Limit<Bytes>;
        /// Returns `memory.swap.current`.
        swap_current: Bytes;
        /// Returns `memory.swap.peak`. Requires Linux 6.5.
        swap_peak: Bytes;
        /// Returns `memory.swap.max`.
        swap_max: Limit<Bytes>;
    }

    keys! {
        /// the anonymous memory.
        anon: Bytes = new(stat["anon"]);
        /// the page cache, including tmpfs.
        file: Bytes = new(stat["file"]);
        /// the page cache that is reclaimed first.
        inactive_file: Bytes = new(stat["inactive_file"]);
        /// the kernel memory. Requires Linux 5.18.
        kernel: Bytes = new(stat["kernel"]);
        /// the number of page faults.
        page_faults: u64 = from(stat["pgfault"]);
        /// the number of page faults that waited for I/O.
        major_page_faults: u64 = from(stat["pgmajfault"]);
        /// the number of processes in the subtree that any OOM killer has killed.
        oom_kills: u64 = from(events["oom_kill"]);
    }

    /// Returns every key of `memory.stat`, which mixes bytes and counts.
    pub fn stat(&self) -> Option<&Counters> {
        self.stat.non_empty()
    }

    /// Returns every key of `memory.events`, which counts the whole subtree.
    pub fn events(&self) -> Option<&Counters> {
        self.events.non_empty()
    }

    /// Returns every key of `memory.events.local`, which counts only this cgroup.
    pub fn events_local(&self) -> Option<&Counters> {
        self.events_local.non_empty()
    }
}

/// The contents of `io.stat`.
///
/// ```
/// let stats = cgroupv2::Stats::parse([("io.stat", &b"8:0 rbytes=4096 rios=1\n"[..])])?;
/// let disk = &stats.io().unwrap().devices()[0];
/// assert_eq!((disk.device().major(), disk.reads()), (8, Some(1)));
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[doc(alias("io.stat", "BlkioStats"))]
#[derive(Clone, Debug, Default)]
pub struct IoStats {
    pub(super) is_present: bool,
    /// The entries from `len` on are left from an earlier sample, and are kept for reuse.
    pub(super) devices: Vec<IoDeviceStats>,
    pub(super) len: usize,
}

impl IoStats {
    /// Returns each disk that the cgroup has used, in ascending order of device number.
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

/// One disk's line in `io.stat`. An idle disk may have no counters. See [`IoStats`] for an example.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IoDeviceStats {
    pub(super) device: Device,
    pub(super) stat: Counters,
}

impl IoDeviceStats {
    /// Returns the disk's device number.
    pub fn device(&self) -> Device {
        self.device
    }

    keys! {
        /// the bytes read.
        read_bytes: Bytes = new(stat["rbytes"]);
        /// the bytes written.
        written_bytes: Bytes = new(stat["wbytes"]);
        /// the bytes discarded.
        discarded_bytes: Bytes = new(stat["dbytes"]);
        /// the number of reads.
        reads: u64 = from(stat["rios"]);
        /// the number of writes.
        writes: u64 = from(stat["wios"]);
        /// the number of discards.
        discards: u64 = from(stat["dios"]);
    }

    /// Returns every key of the disk's line.
    pub fn stat(&self) -> Option<&Counters> {
        self.stat.non_empty()
    }
}

/// The contents of the `pids.*` files.
///
/// ```
/// let stats = cgroupv2::Stats::parse([("pids.current", &b"12\n"[..])])?;
/// assert_eq!(stats.pids().unwrap().current(), Some(12));
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[doc(alias = "pids.current")]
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
        /// Returns `pids.current`, the number of tasks in the subtree, including zombies.
        current: u64;
        /// Returns `pids.peak`. Requires Linux 6.1.
        peak: u64;
        /// Returns `pids.max`.
        max: Limit<u64>;
    }

    keys! {
        /// the number of forks that failed because of the limit.
        refused: u64 = from(events["max"]);
    }

    /// Returns every key of `pids.events`.
    pub fn events(&self) -> Option<&Counters> {
        self.events.non_empty()
    }
}

/// The contents of the `hugetlb.*` files for one page size.
///
/// ```
/// let stats = cgroupv2::Stats::parse([("hugetlb.2MB.current", &b"0\n"[..])])?;
/// assert_eq!(stats.hugetlb().next().unwrap().size(), cgroupv2::PageSize::MIB_2);
/// # Ok::<(), cgroupv2::Error>(())
/// ```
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

    /// Returns the page size.
    pub fn size(&self) -> PageSize {
        self.size
    }

    fields! {
        /// Returns `hugetlb.SIZE.current`, the huge pages that have been faulted in.
        current: Bytes;
        /// Returns `hugetlb.SIZE.max`.
        max: Limit<Bytes>;
        /// Returns `hugetlb.SIZE.rsvd.current`, the reserved huge pages. Requires Linux 5.7.
        rsvd_current: Bytes;
        /// Returns `hugetlb.SIZE.rsvd.max`. Requires Linux 5.7.
        rsvd_max: Limit<Bytes>;
    }

    keys! {
        /// the number of allocations that failed because of the limit.
        refused: u64 = from(events["max"]);
    }

    /// Returns every key of `hugetlb.SIZE.events`.
    pub fn events(&self) -> Option<&Counters> {
        self.events.non_empty()
    }

    pub(super) fn is_present(&self) -> bool {
        self.current.or(self.rsvd_current).is_some()
            || self.max.or(self.rsvd_max).is_some()
            || self.events().is_some()
    }
}
