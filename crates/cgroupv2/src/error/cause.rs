//! The explanation of a refused request.

use std::path::Path;

use crate::{Controllers, Finding, Processes, Rule, Severity};

/// A broken rule with its explanation, its fix, and the processes or controllers involved.
#[derive(Clone, Debug)]
pub(crate) struct Cause {
    pub(super) rule: Rule,
    pub(crate) finding: Finding,
    pub(super) processes: Option<Processes>,
    pub(super) controllers: Option<Controllers>,
}

impl Cause {
    pub(crate) fn new(rule: Rule, why: impl Into<String>, fix: impl Into<String>) -> Self {
        let finding = Finding::new(Severity::Error, rule.code(), why).with_fix(fix);
        Self { rule, finding, processes: None, controllers: None }
    }

    /// Returns the finding as a warning, for a rule that can be broken without a failure.
    pub(crate) fn warning(&self) -> Finding {
        let warning = Finding::new(Severity::Warning, self.rule.code(), self.finding.message());
        let warning = warning.with_fix(self.finding.fix().unwrap_or_default());
        self.finding.paths().fold(warning, Finding::with_path)
    }

    pub(crate) fn at(self, path: &Path) -> Self {
        Self { finding: self.finding.with_path(path), ..self }
    }

    pub(crate) fn processes(self, processes: Processes) -> Self {
        let pids: Vec<_> = processes.pids().iter().map(u32::to_string).collect();
        let finding = self.finding.with_detail("pids", pids.join(","));
        let finding = finding.with_detail("unseen", processes.unseen());
        Self { finding, processes: Some(processes), ..self }
    }

    pub(crate) fn controllers(self, controllers: Controllers) -> Self {
        let names: Vec<_> = controllers.names().collect();
        let finding = self.finding.with_detail("controllers", names.join(","));
        Self { finding, controllers: Some(controllers), ..self }
    }
}
