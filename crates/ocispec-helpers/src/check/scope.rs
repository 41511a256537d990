//! Saying under which runtimes, and on which hosts, something happens.

use std::fmt;

use nodekit_types::{Finding, Severity};

use super::Runtime;
use crate::model::{Engine, Run};

/// The part of the scenarios in which something holds. It prints as a clause, or as nothing.
pub(super) struct Scope {
    engines: Option<&'static str>,
    runtime: Option<Runtime>,
    host: Option<&'static str>,
}

impl Scope {
    /// The first answer that `find` gives for a run, and the scope of the runs that give one.
    pub(super) fn of<'r, T>(
        runs: &'r [Run],
        find: impl Fn(&'r Run) -> Option<T>,
    ) -> Option<(T, Self)> {
        let found = runs.iter().find_map(&find)?;
        let hits: Vec<_> =
            runs.iter().filter(|run| find(run).is_some()).map(|run| run.scenario).collect();
        let was_run = |engine| runs.iter().any(|run| run.scenario.engine == engine);
        let hit = |engine| hits.iter().any(|scenario| scenario.engine == engine);
        let (runc, crun) = (hit(Engine::Runc), hit(Engine::Crun));
        let old_runc = if was_run(Engine::OldRunc) { hit(Engine::OldRunc) } else { runc };
        let engines = match (old_runc, runc, crun) {
            _ if runs.iter().all(|run| hit(run.scenario.engine)) => None,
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
        let host = match (hits.iter().any(|hit| !hit.off_root), hits.iter().any(|hit| hit.off_root))
        {
            (true, false) if runs.iter().any(|run| run.scenario.off_root) => {
                Some("if the source lies on the host's root mount")
            }
            (false, true) => Some("unless the source lies on the host's root mount"),
            _ => None,
        };
        Some((found, Self { engines, runtime: runtime.filter(|_| engines.is_some()), host }))
    }

    /// An error if it always happens, and a warning if it may.
    pub(super) fn severity(&self) -> Severity {
        if self.engines.is_none() && self.host.is_none() {
            Severity::Error
        } else {
            Severity::Warning
        }
    }

    pub(super) fn mark(&self, finding: Finding) -> Finding {
        self.runtime
            .into_iter()
            .fold(finding, |finding, runtime| finding.with_detail("runtime", runtime))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clauses: Vec<_> = self.engines.into_iter().chain(self.host).collect();
        if clauses.is_empty() { Ok(()) } else { write!(f, " ({})", clauses.join(", ")) }
    }
}
