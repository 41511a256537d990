//! The state that the rules share while one config is checked.

use nodekit_types::{Finding, Severity};

use super::Inputs;
use crate::layout::Layout;
use crate::model::Run;

/// One check in progress.
pub(super) struct Checker<'a> {
    pub(super) inputs: &'a Inputs<'a>,
    pub(super) layout: &'a Layout,
    /// What the model predicts, for each scenario.
    pub(super) runs: Vec<Run>,
    pub(super) findings: Vec<Finding>,
    pub(super) unchecked: Vec<String>,
}

impl Checker<'_> {
    /// Adds a finding that is not about one mount.
    pub(super) fn add(&mut self, severity: Severity, code: &'static str, message: &str, fix: &str) {
        self.findings.push(Finding::new(severity, code, message).with_fix(fix));
    }

    /// A finding about the mount at `index`.
    pub(super) fn about(
        &self,
        index: usize,
        severity: Severity,
        code: &'static str,
        message: String,
    ) -> Finding {
        let destination = &self.layout.mounts[index].destination;
        Finding::new(severity, code, message).with_path(destination).with_detail("mount", index)
    }
}
