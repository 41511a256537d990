//! The results of the node's calls.

use nodekit_types::{Finding, Outcome, Report};

/// The result of a successful call: whether it changed anything, and findings to log. It is also
/// exported under its earlier name, `Done`.
///
/// ```
/// fn log(success: &csinode::Success) {
///     if success.outcome().is_changed() {
///         print!("{}", success.report());
///     }
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename = "Done"))]
pub struct Success {
    pub(crate) outcome: Outcome,
    pub(crate) report: Report,
}

impl Success {
    pub(crate) fn new(outcome: Outcome) -> Self {
        Self { outcome, report: Report::new() }
    }

    pub(crate) fn with_findings(mut self, findings: impl IntoIterator<Item = Finding>) -> Self {
        self.report.extend(findings);
        self
    }

    /// Adds the result of a later step.
    pub(crate) fn and(mut self, later: Self) -> Self {
        self.outcome |= later.outcome;
        self.report.merge(later.report);
        self
    }

    /// Returns [`Outcome::Unchanged`] if there was nothing to do, as when a call is repeated.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Returns warnings and notes, such as `reach-unknown` and `broken-mount-removed`.
    pub fn report(&self) -> &Report {
        &self.report
    }
}

/// A volume's usage in bytes or in inodes. See [`Stats`] for an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Usage {
    pub(crate) total: u64,
    pub(crate) used: Option<u64>,
    pub(crate) available: Option<u64>,
}

impl Usage {
    /// Creates the answer of [`Driver::usage`](crate::Driver::usage).
    pub fn new(total: u64, used: u64, available: u64) -> Self {
        Self { total, used: Some(used), available: Some(available) }
    }

    pub(crate) fn of_device(total: u64) -> Self {
        Self { total, used: None, available: None }
    }

    /// Returns the total capacity.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// Returns the amount in use, or `None` for a block volume.
    pub fn used(&self) -> Option<u64> {
        self.used
    }

    /// Returns the amount that an unprivileged user can still use, or `None` for a block volume.
    pub fn available(&self) -> Option<u64> {
        self.available
    }
}

/// A volume's usage and condition. For a directory, the usage is that of its whole filesystem,
/// unless the driver implements [`usage`](crate::Driver::usage).
///
/// ```
/// fn log(stats: &csinode::Stats) {
///     if let Some(bytes) = stats.bytes() {
///         println!("{:?} of {} bytes are used", bytes.used(), bytes.total());
///     }
///     if let Some(finding) = stats.finding() {
///         println!("the volume is abnormal: {finding}");
///     }
/// }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Stats {
    pub(crate) bytes: Option<Usage>,
    pub(crate) inodes: Option<Usage>,
    pub(crate) finding: Option<Finding>,
}

impl Stats {
    /// Returns the usage in bytes, or `None` if the mount is broken or hung, or its server reports
    /// no usage.
    pub fn bytes(&self) -> Option<Usage> {
        self.bytes
    }

    /// Returns the usage in inodes, if the filesystem counts them.
    pub fn inodes(&self) -> Option<Usage> {
        self.inodes
    }

    /// Returns why the volume's condition is abnormal, or `None` if it is healthy.
    #[doc(alias = "IsCorruptedMnt")]
    pub fn finding(&self) -> Option<&Finding> {
        self.finding.as_ref()
    }
}
