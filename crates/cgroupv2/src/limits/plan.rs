//! A change of limits that can be shown before it is applied.

use std::collections::BTreeMap;
use std::fmt;

use crate::types::controller::controller_of;
use crate::{Controllers, DeviceRules, Report};

/// The optional interface files that a kernel has.
///
/// Build one to plan without a cgroup, or get one from [`Cgroup::kernel`](crate::Cgroup::kernel).
///
/// ```
/// use cgroupv2::{Bytes, KernelFeatures, Limits};
///
/// let limits = Limits::new().memory_swap_max(Bytes::gib(1));
/// assert!(limits.plan(&KernelFeatures::new()).is_ok());
/// assert!(limits.plan(&KernelFeatures::new().swap(false)).is_err());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelFeatures {
    swap: bool,
    bfq: bool,
    hugetlb_rsvd: bool,
}

impl Default for KernelFeatures {
    fn default() -> Self {
        Self { swap: true, bfq: false, hugetlb_rsvd: true }
    }
}

impl KernelFeatures {
    /// Describes a typical kernel, which has swap accounting and hugetlb reservations but not BFQ.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether the kernel has `memory.swap.max`.
    #[must_use]
    pub fn swap(self, swap: bool) -> Self {
        Self { swap, ..self }
    }

    /// Sets whether the kernel has `io.bfq.weight`.
    #[must_use]
    pub fn bfq(self, bfq: bool) -> Self {
        Self { bfq, ..self }
    }

    /// Sets whether the kernel has `hugetlb.SIZE.rsvd.max`.
    #[must_use]
    pub fn hugetlb_rsvd(self, hugetlb_rsvd: bool) -> Self {
        Self { hugetlb_rsvd, ..self }
    }

    /// Returns whether the kernel has `memory.swap.max`.
    pub fn has_swap(&self) -> bool {
        self.swap
    }

    /// Returns whether the kernel has `io.bfq.weight`.
    pub fn has_bfq(&self) -> bool {
        self.bfq
    }

    /// Returns whether the kernel has `hugetlb.SIZE.rsvd.max`.
    pub fn has_hugetlb_rsvd(&self) -> bool {
        self.hugetlb_rsvd
    }
}

/// One `write(2)` to an interface file. It serialises as `{file, value}`. See [`Plan`] for an
/// example.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct FileWrite {
    pub(super) file: String,
    pub(super) value: String,
}

impl FileWrite {
    pub(super) fn new(file: impl Into<String>, value: impl Into<String>) -> Self {
        Self { file: file.into(), value: value.into() }
    }

    /// Returns the file's name.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// Returns the value: one line, without control characters or a final newline.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// Returns whether the write can kill processes, which cannot be undone. `memory.max` can do so
    /// through the OOM killer, and a limit on huge pages through `SIGBUS`.
    pub fn can_kill(&self) -> bool {
        (self.file == "memory.max" || self.file.starts_with("hugetlb.")) && self.value != "max"
    }
}

impl fmt::Display for FileWrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.file, self.value)
    }
}

/// Checked writes, in an order that the kernel accepts. The writes that can kill processes are
/// last.
///
/// `Display` prints a line for each step. It serialises as `{writes, devices, findings, ..}`.
///
/// ```
/// use cgroupv2::{Bytes, KernelFeatures, Limits};
///
/// let plan = Limits::new().memory_max(Bytes::mib(1)).pids_max(64).plan(&KernelFeatures::new())?;
/// assert_eq!(plan.controllers().to_string(), "memory, pids");
/// let last = plan.writes().last().unwrap();
/// assert_eq!((last.file(), last.value(), last.can_kill()), ("memory.max", "1048576", true));
/// # Ok::<(), cgroupv2::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Plan {
    pub(super) writes: Vec<FileWrite>,
    pub(super) devices: Option<DeviceRules>,
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub(super) report: Report,
}

impl Plan {
    /// Returns the writes, in order.
    pub fn writes(&self) -> &[FileWrite] {
        &self.writes
    }

    /// Returns the text for each file, with a newline between its writes.
    pub fn files(&self) -> BTreeMap<&str, String> {
        let mut files: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for write in &self.writes {
            files.entry(&write.file).or_default().push(&write.value);
        }
        files.into_iter().map(|(file, values)| (file, values.join("\n"))).collect()
    }

    /// Returns the device rules, which are attached before any write that can kill.
    pub fn devices(&self) -> Option<&DeviceRules> {
        self.devices.as_ref()
    }

    /// Returns the controllers that the cgroup's parent must enable.
    pub fn controllers(&self) -> Controllers {
        Controllers::from_names(self.writes.iter().filter_map(|write| controller_of(&write.file)))
    }

    /// Returns findings for the limits that were omitted or changed, and for values that are valid
    /// but rarely intended.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Returns the writes before the device rules, and those after them.
    pub(super) fn split_at_devices(&self) -> (&[FileWrite], &[FileWrite]) {
        let first_killing = self.writes.iter().position(FileWrite::can_kill);
        self.writes.split_at(first_killing.unwrap_or(self.writes.len()))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (before, after) = self.split_at_devices();
        before.iter().try_for_each(|write| writeln!(f, "{write}"))?;
        if let Some(devices) = &self.devices {
            writeln!(f, "devices: deny all that is not allowed")?;
            devices.rules().iter().try_for_each(|rule| writeln!(f, "devices: {rule}"))?;
        }
        after.iter().try_for_each(|write| writeln!(f, "{write}"))
    }
}
