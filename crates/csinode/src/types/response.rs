//! What the node answers.

use nodekit_types::{Finding, Outcome, Report};

/// A call that succeeded: whether it had anything to do, and what is worth logging.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Done {
    pub(crate) outcome: Outcome,
    pub(crate) report: Report,
}

impl Done {
    pub(crate) fn new(outcome: Outcome) -> Self {
        Self { outcome, report: Report::new() }
    }

    pub(crate) fn noting(mut self, findings: impl IntoIterator<Item = Finding>) -> Self {
        self.report.extend(findings);
        self
    }

    /// [`Outcome::Unchanged`] for a repeat.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Doubts and repairs, such as `reach-unknown` and `broken-mount-removed`.
    pub fn report(&self) -> &Report {
        &self.report
    }
}

/// How much of something a volume has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Usage {
    pub(crate) total: u64,
    pub(crate) used: Option<u64>,
    pub(crate) available: Option<u64>,
}

impl Usage {
    pub(crate) fn of_device(total: u64) -> Self {
        Self { total, used: None, available: None }
    }

    /// All there is.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// What is taken. A raw device does not know.
    pub fn used(&self) -> Option<u64> {
        self.used
    }

    /// What an ordinary user can still take. A raw device does not know.
    pub fn available(&self) -> Option<u64> {
        self.available
    }
}

/// A volume's usage and condition. A directory has the usage of the filesystem that holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Stats {
    pub(crate) bytes: Option<Usage>,
    pub(crate) inodes: Option<Usage>,
    pub(crate) finding: Option<Finding>,
}

impl Stats {
    /// Its bytes, unless it is dead or hung, or its server keeps no statistics.
    pub fn bytes(&self) -> Option<Usage> {
        self.bytes
    }

    /// Its inodes, if its filesystem counts them.
    pub fn inodes(&self) -> Option<Usage> {
        self.inodes
    }

    /// What makes its condition abnormal, if anything does.
    pub fn finding(&self) -> Option<&Finding> {
        self.finding.as_ref()
    }
}
