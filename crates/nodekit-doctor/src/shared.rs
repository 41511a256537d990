//! Helpers for the other nodekit crates, which depend on this exact version. They are not part of
//! the public API.

use std::time::Instant;

pub use crate::error::Cause;
use crate::{Error, Report, Tables};

/// Takes an error apart, so that `csinode::doctor` can give it one of csinode's kinds.
pub fn into_cause(error: Error) -> Cause {
    error.0
}

/// Returns whether the doctor ran in a pod, or in any container other than the one that it examined.
/// The cgroups of such a container say nothing about the node, unless it delegates some.
pub fn is_guest(tables: &Tables) -> bool {
    let node = tables.node();
    tables.survey.own_namespace.is_some_and(|own| own != tables.survey.host)
        || node.workload_of(node.host().namespace).is_some()
}

/// Runs every check with the given `facts.json`, for the fuzzer. Returns `None` if it is refused.
pub fn check_with_facts(tables: Tables, json: &str) -> Option<Report> {
    let tables = tables.with_facts(json).ok()?;
    let mut report = tables.check();
    report.merge(tables.check_volumes(Instant::now()));
    Some(report)
}

/// Decodes a plugin's answers and returns its name, for the fuzzer.
pub fn driver_in_answers(bytes: &[u8]) -> Option<String> {
    crate::gather::read_answers(bytes).driver
}
