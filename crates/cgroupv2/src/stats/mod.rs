//! Statistics, from a live cgroup or a copy of its directory.

mod controllers;
mod copy;
mod counters;
mod fill;
#[cfg(feature = "serde")]
mod json;
mod pressure;
mod sampler;
mod text;

pub use controllers::{CpuStats, HugetlbStats, IoDeviceStats, IoStats, MemoryStats, PidsStats};
pub use counters::Counters;
pub use fill::Sources;
pub use pressure::{Pressure, Resource, Stall};
pub use sampler::Sampler;
pub(crate) use sampler::page_sizes;
pub(crate) use text::lines;

/// What a cgroup's files say about it.
///
/// A file or a key that is not there is `None`, never zero. Keys that have no accessor are kept in
/// [`Counters`]. A line that does not parse costs only itself, and is [listed](Self::skipped).
///
/// It serialises as one object for each of `cpu`, `memory`, `io`, `pids`, `hugetlb` and `pressure`
/// that has any file, with the kernel's names and units, and `skipped` if anything was.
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
    cpu: CpuStats,
    memory: MemoryStats,
    io: IoStats,
    pids: PidsStats,
    hugetlb: Vec<HugetlbStats>,
    pressure: [Option<Pressure>; Resource::ALL.len()],
    skipped: Vec<(String, String)>,
}

impl Stats {
    /// The largest file that is read.
    pub const MAX_BYTES: usize = 1 << 20;

    /// CPU time. Every cgroup has it, with or without the controller.
    pub fn cpu(&self) -> Option<&CpuStats> {
        Some(&self.cpu).filter(|cpu| cpu.is_present())
    }

    /// Memory and swap.
    pub fn memory(&self) -> Option<&MemoryStats> {
        Some(&self.memory).filter(|memory| memory.is_present())
    }

    /// Block I/O.
    pub fn io(&self) -> Option<&IoStats> {
        Some(&self.io).filter(|io| io.is_present)
    }

    /// The number of tasks.
    pub fn pids(&self) -> Option<&PidsStats> {
        Some(&self.pids).filter(|pids| pids.is_present())
    }

    /// Huge pages, the smallest size first.
    pub fn hugetlb(&self) -> impl Iterator<Item = &HugetlbStats> {
        self.hugetlb.iter().filter(|size| size.is_present())
    }

    /// How long tasks have been stalled for lack of `resource`. Linux 4.20, with PSI on.
    pub fn pressure(&self, resource: Resource) -> Option<&Pressure> {
        self.pressure[resource as usize].as_ref()
    }

    /// The file and the text of each line or word that was not understood, up to a thousand.
    pub fn skipped(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.skipped.iter().map(|(file, text)| (file.as_str(), text.as_str()))
    }
}
