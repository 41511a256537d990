//! A change of limits that can be shown before it is made.

use std::collections::BTreeMap;
use std::fmt;

use nodekit_types::Report;

use crate::{Controllers, DeviceRules};

/// Which optional interface files the kernel offers.
///
/// State one, or get it from [`Cgroup::kernel`](crate::Cgroup::kernel).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    swap: bool,
    bfq: bool,
    hugetlb_rsvd: bool,
}

impl Default for Kernel {
    fn default() -> Self {
        Self { swap: true, bfq: false, hugetlb_rsvd: true }
    }
}

impl Kernel {
    /// A usual kernel: with swap accounting and hugetlb reservations, and without BFQ.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether there is `memory.swap.max`.
    #[must_use]
    pub fn swap(self, swap: bool) -> Self {
        Self { swap, ..self }
    }

    /// Whether there is `io.bfq.weight`.
    #[must_use]
    pub fn bfq(self, bfq: bool) -> Self {
        Self { bfq, ..self }
    }

    /// Whether there is `hugetlb.SIZE.rsvd.max`.
    #[must_use]
    pub fn hugetlb_rsvd(self, hugetlb_rsvd: bool) -> Self {
        Self { hugetlb_rsvd, ..self }
    }

    /// Whether there is `memory.swap.max`.
    pub fn has_swap(&self) -> bool {
        self.swap
    }

    /// Whether there is `io.bfq.weight`.
    pub fn has_bfq(&self) -> bool {
        self.bfq
    }

    /// Whether there is `hugetlb.SIZE.rsvd.max`.
    pub fn has_hugetlb_rsvd(&self) -> bool {
        self.hugetlb_rsvd
    }
}

/// One `write(2)` to an interface file. It serialises as `{file, value}`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Write {
    pub(super) file: String,
    pub(super) value: String,
}

impl Write {
    pub(super) fn new(file: impl Into<String>, value: impl Into<String>) -> Self {
        Self { file: file.into(), value: value.into() }
    }

    /// The file's name.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// What is written: one line, with no control characters and no newline at its end.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// Whether the write can end processes, which no undoing brings back: by the OOM killer for
    /// `memory.max`, and by `SIGBUS` for a limit on huge pages.
    pub fn can_kill(&self) -> bool {
        (self.file == "memory.max" || self.file.starts_with("hugetlb.")) && self.value != "max"
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.file, self.value)
    }
}

/// Checked writes, in an order that the kernel accepts, with those that can kill last.
///
/// `Display` gives a line for each step. It serialises as `{writes, devices, findings, ..}`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Plan {
    pub(super) writes: Vec<Write>,
    pub(super) devices: Option<DeviceRules>,
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub(super) report: Report,
}

impl Plan {
    /// The writes, in order.
    pub fn writes(&self) -> &[Write] {
        &self.writes
    }

    /// What each file gets, with a newline between its writes.
    pub fn files(&self) -> BTreeMap<&str, String> {
        let mut files: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for write in &self.writes {
            files.entry(&write.file).or_default().push(&write.value);
        }
        files.into_iter().map(|(file, values)| (file, values.join("\n"))).collect()
    }

    /// The device rules, which are attached before any write that can kill.
    pub fn devices(&self) -> Option<&DeviceRules> {
        self.devices.as_ref()
    }

    /// The controllers that the cgroup's parent must have enabled.
    pub fn controllers(&self) -> Controllers {
        Controllers::from_names(self.writes.iter().filter_map(|write| controller_of(&write.file)))
    }

    /// What was left out or changed, and values that are allowed but seldom meant.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The writes before the device rules, and those after.
    pub(super) fn halves(&self) -> (&[Write], &[Write]) {
        let first_killing = self.writes.iter().position(Write::can_kill);
        self.writes.split_at(first_killing.unwrap_or(self.writes.len()))
    }
}

/// The controller that provides `file`, unless every cgroup has it.
pub(crate) fn controller_of(file: &str) -> Option<&str> {
    let (prefix, rest) = file.split_once('.')?;
    (prefix != "cgroup" && rest != "pressure" && file != "cpu.stat").then_some(prefix)
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (before, after) = self.halves();
        before.iter().try_for_each(|write| writeln!(f, "{write}"))?;
        if let Some(devices) = &self.devices {
            writeln!(f, "devices: deny all that is not allowed")?;
            devices.rules().iter().try_for_each(|rule| writeln!(f, "devices: {rule}"))?;
        }
        after.iter().try_for_each(|write| writeln!(f, "{write}"))
    }
}
