//! Finding the rule behind an errno, from the cgroup's state. This runs only after a failure, or
//! in a check.

pub(crate) mod controllers;
mod files;
pub(crate) mod processes;
#[cfg(test)]
mod tests;
pub(crate) mod threaded;

use rustix::io::Errno;

use crate::cgroup::failure::{Attempt, host_root, lookup_cause, not_writable};
use crate::error::Cause;
use crate::text::keyed_number;
use crate::{Cgroup, Error, Limit, Result, Rule};

impl Cgroup {
    /// Returns the error for `attempt`, with the broken rule if the cgroup's state shows one.
    pub(crate) fn failure(&self, attempt: Attempt<'_>, errno: Errno) -> Error {
        self.failure_with(attempt, errno, || find_cause(self, attempt, errno))
    }
}

/// Returns the rule behind `errno`. It returns `None`, and does not guess, if a lookup fails.
fn find_cause(cgroup: &Cgroup, attempt: Attempt<'_>, errno: Errno) -> Option<Cause> {
    use Attempt::*;
    match (attempt, errno) {
        (Move(id) | MoveThread(id), _) => processes::refused_move(cgroup, Some(id), errno),
        (Spawn, _) => processes::refused_move(cgroup, None, errno),
        (Open(_) | List | Read(_), Errno::ACCESS) => None,
        (Remove, Errno::ACCESS) => Some(not_writable(&cgroup.parent().ok()??)),
        (Write(file, _), Errno::ACCESS) => files::file_not_writable(cgroup, file),
        (_, Errno::ACCESS) => Some(not_writable(cgroup)),
        (Enable(wanted), _) => controllers::refused_enable(cgroup, wanted, errno),
        (Disable(unwanted), Errno::BUSY) => controllers::in_use(cgroup, unwanted),
        (Create(_), Errno::AGAIN) => tree_limit(cgroup).ok().flatten().or_else(|| {
            let why = "this cgroup or an ancestor, which may be above this mount, reached its \
                       cgroup.max.depth or cgroup.max.descendants";
            let fix = "remove unused cgroups or raise the limit, from the host if necessary";
            Some(Cause::new(Rule::TreeLimit, why, fix))
        }),
        (Remove, Errno::BUSY) if cgroup.try_is_true_root().ok()? => Some(host_root(cgroup)),
        (Remove, Errno::BUSY) => processes::not_empty(cgroup),
        (Read(file) | Write(file, _), Errno::NOENT) => {
            let missing = controllers::missing_for_file(cgroup, file).ok()?;
            missing.or_else(|| lookup_cause(cgroup, attempt, errno))
        }
        (Read("cgroup.procs") | Write("cgroup.kill", _), Errno::OPNOTSUPP) => {
            threaded::not_a_domain(cgroup).ok()?
        }
        (Write("cgroup.type", _), Errno::OPNOTSUPP) => threaded::cannot_be_threaded(cgroup),
        (Write(file, value), _) => files::refused_value(cgroup, file, value, errno),
        _ => lookup_cause(cgroup, attempt, errno),
    }
}

/// Explains the limit that forbids a new child of `cgroup`, if the caller can see one.
pub(crate) fn tree_limit(cgroup: &Cgroup) -> Result<Option<Cause>> {
    for (ancestor, depth) in cgroup.visible_ancestors().zip(0..) {
        let ancestor = ancestor?;
        let stat = ancestor.read_if_present("cgroup.stat")?.unwrap_or_default();
        let count = keyed_number(stat.as_bytes(), "nr_descendants");
        for (file, used) in [("cgroup.max.depth", Some(depth)), ("cgroup.max.descendants", count)] {
            if let Some(text) = ancestor.read_if_present(file)?
                && let Some(Limit::Value(limit)) = Limit::parse(text.as_bytes())
                && used >= Some(limit)
            {
                let why = format!("{file} of {} is {limit}, and is reached", ancestor.display());
                let fix = format!("raise {file}, or use fewer cgroups");
                return Ok(Some(ancestor.cause(Rule::TreeLimit, why, &fix)));
            }
        }
    }
    Ok(None)
}
