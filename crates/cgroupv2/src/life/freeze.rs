//! Freezing and thawing.

use std::os::fd::OwnedFd;
use std::time::Instant;

use nodekit_types::Outcome;
use nodekit_types::text::printable;
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::cgroup::write_line;
use crate::error::Cause;
use crate::explain::Attempt;
use crate::{Cgroup, Error, ErrorKind, Result, Rule};

const FREEZE: &str = "cgroup.freeze";

/// Whether `cgroup.freeze` is 1. The true root and kernels before 5.2 do not have the file.
pub(super) fn is_asked_to_freeze(cgroup: &Cgroup) -> Result<bool> {
    Ok(cgroup.read_if_present(FREEZE)?.is_some_and(|request| request == "1"))
}

/// A request to freeze. It keeps `cgroup.freeze` open, so that taking it back needs no descriptor.
pub(super) struct Request<'a> {
    cgroup: &'a Cgroup,
    file: OwnedFd,
}

impl<'a> Request<'a> {
    pub(super) fn make(cgroup: &'a Cgroup) -> Result<Self> {
        let fail = |errno| cgroup.failure(Attempt::Write(FREEZE, "1"), errno);
        let file = cgroup.open_at(FREEZE, OFlags::WRONLY).map_err(fail)?;
        write_line(&file, "1").map_err(fail)?;
        Ok(Self { cgroup, file })
    }

    /// Its error lists the request as not undone.
    pub(super) fn take_back(self) -> Result<()> {
        match write_line(&self.file, "0") {
            Err(errno) if self.cgroup.exists() => {
                let error = self.cgroup.failure(Attempt::Write(FREEZE, "0"), errno);
                Err(error.leaving(["cgroup.freeze is 1".to_owned()]))
            }
            _ => Ok(()),
        }
    }
}

/// The highest of `cgroups` whose `cgroup.freeze` is 1, as far as the caller may read them.
fn highest_frozen(cgroups: impl Iterator<Item = Result<Cgroup>>) -> Result<Option<Cgroup>> {
    let mut highest = None;
    for cgroup in cgroups {
        let cgroup = cgroup?;
        match is_asked_to_freeze(&cgroup) {
            Ok(true) => highest = Some(cgroup),
            Ok(false) => {}
            Err(error) if error.is(Errno::ACCESS) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(highest)
}

fn frozen_by(asked: &Cgroup) -> Cause {
    let why = format!("{} is frozen, and so is all below it", printable(asked.path()));
    Cause::new(Rule::Frozen, why, "thaw that cgroup").at(asked.path())
}

/// Explains a cgroup that was seen frozen, and names the cgroup that keeps it so if it can.
pub(crate) fn frozen(cgroup: &Cgroup) -> Cause {
    if let Ok(Some(asked)) = highest_frozen(cgroup.visible_lineage()) {
        return frozen_by(&asked);
    }
    let why = "it was frozen, by itself or by an ancestor, which may lie above this mount";
    Cause::new(
        Rule::Frozen,
        why,
        "thaw the cgroup whose cgroup.freeze is 1, from the host if need be",
    )
}

impl Cgroup {
    /// Whether every process in the tree has stopped, as opposed to having been asked to.
    pub fn is_frozen(&self) -> Result<bool> {
        self.state()
            .map(|state| state.frozen)
            .or_else(|error| self.is_true_root().then_some(false).ok_or(error))
    }

    /// Stops every process in the tree, and returns once the kernel confirms it. Linux 5.2.
    ///
    /// A process in uninterruptible sleep can hold that up. At the deadline the request is taken
    /// back, so the cgroup is never left half frozen, and the kind is `TimedOut`.
    pub fn freeze(&self, deadline: Instant) -> Result<Outcome> {
        self.others("freeze")?;
        let was_asked = is_asked_to_freeze(self)?;
        let request = Request::make(self)?;
        let error = match self.wait_for(|state| state.frozen, None, deadline) {
            Ok(true) => return Ok(Outcome::changed_if(!was_asked)),
            Ok(false) => Error::cannot(ErrorKind::TimedOut, "freeze", self.path())
                .reason("some process had not stopped by the deadline"),
            Err(error) => error,
        };
        Err(if was_asked { error } else { error.after_undoing(request.take_back()) })
    }

    /// Lets the processes run again, and returns once the kernel confirms it. Linux 5.2.
    ///
    /// Under a frozen ancestor it is refused, and changes nothing.
    pub fn thaw(&self, deadline: Instant) -> Result<Outcome> {
        if let Some(above) = highest_frozen(self.visible_lineage().skip(1))? {
            return Err(Error::refused("thaw", self.path(), frozen_by(&above)));
        }
        let was_asked = is_asked_to_freeze(self)?;
        self.write(FREEZE, "0")?;
        let error = match self.wait_for(|state| !state.frozen, None, deadline) {
            Ok(true) => return Ok(Outcome::changed_if(was_asked)),
            Ok(false) => {
                Error::refused("thaw", self.path(), frozen(self)).of_kind(ErrorKind::TimedOut)
            }
            Err(error) => error,
        };
        Err(error.leaving(was_asked.then(|| "cgroup.freeze is 0".to_owned())))
    }
}
