//! All the statistics of one cgroup.

use crate::{CpuStats, HugetlbStats, IoStats, MemoryStats, PidsStats, Pressure, PressureResource};

/// The statistics and limits of a cgroup, from [`Cgroup::stats`](crate::Cgroup::stats), a
/// [`Sampler`](crate::Sampler), or saved files.
///
/// A missing file or key is `None`, never zero. Keys that have no accessor are kept in
/// [`Counters`](crate::Counters). A line that cannot be parsed is [skipped](Self::skipped), and the
/// rest of its file is still used.
///
/// It serialises as one object for each of `cpu`, `memory`, `io`, `pids`, `hugetlb` and `pressure`
/// that has any file, with the kernel's names and units, and `skipped` if anything was skipped.
///
/// ```
/// use cgroupv2::{Bytes, Limit, Stats};
///
/// let stats = Stats::parse([("memory.current", &b"4096\n"[..]), ("memory.max", b"max\n")])?;
/// let memory = stats.memory().unwrap();
/// assert_eq!(memory.current(), Some(Bytes::kib(4)));
/// assert_eq!(memory.max(), Some(Limit::Max));
/// assert_eq!(memory.peak(), None);
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stats {
    pub(super) cpu: CpuStats,
    pub(super) memory: MemoryStats,
    pub(super) io: IoStats,
    pub(super) pids: PidsStats,
    pub(super) hugetlb: Vec<HugetlbStats>,
    pub(super) pressure: [Option<Pressure>; PressureResource::ALL.len()],
    pub(super) skipped: Vec<(String, String)>,
}

impl Stats {
    /// The size of the largest file that is read.
    pub const MAX_BYTES: usize = 1 << 20;

    /// Returns the CPU time. Every cgroup has it, even without the cpu controller.
    pub fn cpu(&self) -> Option<&CpuStats> {
        unless_default(&self.cpu)
    }

    /// Returns the memory and swap statistics.
    pub fn memory(&self) -> Option<&MemoryStats> {
        unless_default(&self.memory)
    }

    /// Returns the block I/O statistics.
    pub fn io(&self) -> Option<&IoStats> {
        self.io.is_present.then_some(&self.io)
    }

    /// Returns the statistics of the pids controller.
    pub fn pids(&self) -> Option<&PidsStats> {
        unless_default(&self.pids)
    }

    /// Returns the statistics of each huge page size, the smallest size first.
    pub fn hugetlb(&self) -> impl Iterator<Item = &HugetlbStats> {
        self.hugetlb.iter().filter(|size| size.is_present())
    }

    /// Returns how long tasks have been stalled on `resource`. Requires Linux 4.20 with PSI
    /// enabled.
    pub fn pressure(&self, resource: PressureResource) -> Option<&Pressure> {
        self.pressure[resource as usize].as_ref()
    }

    /// Returns the file name and the text of each line or word that could not be parsed, up to 1000
    /// of them.
    pub fn skipped(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.skipped.iter().map(|(file, text)| (file.as_str(), text.as_str()))
    }
}

/// Returns the statistics, unless none of their files was found.
fn unless_default<T: Default + PartialEq>(stats: &T) -> Option<&T> {
    (*stats != T::default()).then_some(stats)
}
