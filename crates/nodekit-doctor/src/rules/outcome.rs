//! The result of the rules.

use nodekit_types::Report;

use crate::faults::Faults;

/// What the rules have found: every fault as a finding, and those that can be repaired as data too.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) report: Report,
    pub(crate) faults: Faults,
}
