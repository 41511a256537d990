//! Freezing and thawing.

use std::time::Instant;

use nodekit_types::Outcome;
use nodekit_types::text::printable;

use crate::error::Cause;
use crate::{Cgroup, Error, ErrorKind, Result, Rule};

pub(super) const FREEZE: &str = "cgroup.freeze";

pub(super) fn is_asked_to_freeze(cgroup: &Cgroup) -> bool {
    cgroup.try_read(FREEZE).is_ok_and(|request| request == "1")
}

/// Names the highest cgroup that keeps this one frozen.
pub(crate) fn frozen(cgroup: &Cgroup) -> Cause {
    match cgroup.lineage().filter(is_asked_to_freeze).last() {
        Some(asked) => {
            let why = format!("{} is frozen, and so is all below it", printable(asked.path()));
            Cause::new(Rule::Frozen, why, "thaw that cgroup").at(asked.path())
        }
        None => {
            Cause::new(Rule::Frozen, "a cgroup above this mount is frozen", "thaw it from the host")
        }
    }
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
        let was_asked = is_asked_to_freeze(self);
        self.write(FREEZE, "1")?;
        let error = match self.wait_for(|state| state.frozen, None, deadline) {
            Ok(true) => return Ok(Outcome::changed_if(!was_asked)),
            Ok(false) => Error::cannot(ErrorKind::TimedOut, "freeze", self.path())
                .reason("some process had not stopped by the deadline"),
            Err(error) => error,
        };
        let is_stuck = !was_asked && self.try_write(FREEZE, "0").is_err() && self.exists();
        Err(error.leaving(is_stuck.then(|| "cgroup.freeze is 1".to_owned())))
    }

    /// Lets the processes run again, and returns once the kernel confirms it. Linux 5.2.
    ///
    /// Under a frozen ancestor it is refused, and changes nothing.
    pub fn thaw(&self, deadline: Instant) -> Result<Outcome> {
        if self.lineage().skip(1).any(|above| is_asked_to_freeze(&above)) {
            return Err(Error::refused("thaw", self.path(), frozen(self)));
        }
        let was_asked = is_asked_to_freeze(self);
        self.write(FREEZE, "0")?;
        if self.wait_for(|state| !state.frozen, None, deadline)? {
            return Ok(Outcome::changed_if(was_asked));
        }
        let error = Error::refused("thaw", self.path(), frozen(self)).of_kind(ErrorKind::TimedOut);
        Err(error.leaving(was_asked.then(|| "cgroup.freeze is 0".to_owned())))
    }
}
