//! Says under which runtimes, and on which hosts, something happens.

use std::fmt;

use nodekit_types::{Finding, Severity};

use crate::Runtime;
use crate::model::{Run, RuntimeVersion};

/// The scenarios in which something happens. It prints as a clause, or as nothing if that is all.
pub(super) struct Scope {
    versions: Option<&'static str>,
    runtime: Option<Runtime>,
    host: Option<&'static str>,
}

impl Scope {
    /// Returns the first `Some` that `find` gives, and the scope of all the runs that give one.
    pub(super) fn of<'r, T>(
        runs: &'r [Run],
        find: impl Fn(&'r Run) -> Option<T>,
    ) -> Option<(T, Self)> {
        let found = runs.iter().find_map(&find)?;
        let hits: Vec<_> =
            runs.iter().filter(|run| find(run).is_some()).map(|run| run.scenario).collect();
        let was_run = |version| runs.iter().any(|run| run.scenario.version == version);
        let hit = |version| hits.iter().any(|scenario| scenario.version == version);
        let (runc, crun) = (hit(RuntimeVersion::Runc), hit(RuntimeVersion::Crun));
        let old_runc =
            if was_run(RuntimeVersion::OldRunc) { hit(RuntimeVersion::OldRunc) } else { runc };
        let versions = match (old_runc, runc, crun) {
            _ if runs.iter().all(|run| hit(run.scenario.version)) => None,
            (true, true, _) => Some("under runc but not crun"),
            (false, false, _) => Some("under crun but not runc"),
            (false, true, true) => Some("under crun and runc 1.4 but not runc 1.1"),
            (false, true, false) => Some("under runc 1.4 alone"),
            (true, false, true) => Some("under crun and runc 1.1 but not runc 1.4"),
            (true, false, false) => Some("under runc 1.1 alone"),
        };
        let runtime = match (old_runc || runc, crun) {
            (true, false) => Some(Runtime::Runc),
            (false, true) => Some(Runtime::Crun),
            _ => None,
        };
        let hit_with = |separate| hits.iter().any(|hit| hit.separate_source_mounts == separate);
        let host = match (hit_with(false), hit_with(true)) {
            (true, false) if runs.iter().any(|run| run.scenario.separate_source_mounts) => {
                Some("if the source is on the host's root mount")
            }
            (false, true) => Some("unless the source is on the host's root mount"),
            _ => None,
        };
        Some((found, Self { versions, runtime: runtime.filter(|_| versions.is_some()), host }))
    }

    /// An error if it always happens, and a warning if it may.
    pub(super) fn severity(&self) -> Severity {
        if self.versions.or(self.host).is_none() { Severity::Error } else { Severity::Warning }
    }

    /// Adds the detail `runtime` to a finding that applies to only one runtime.
    pub(super) fn mark(&self, finding: Finding) -> Finding {
        let Some(runtime) = self.runtime else { return finding };
        finding.with_detail("runtime", runtime)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clauses: Vec<_> = self.versions.into_iter().chain(self.host).collect();
        if clauses.is_empty() { Ok(()) } else { write!(f, " ({})", clauses.join(", ")) }
    }
}
