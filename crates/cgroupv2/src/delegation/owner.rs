//! Whether systemd is the writer of a cgroup.

use std::path::Path;

use nodekit_types::Verdict;
use nodekit_types::text::printable;

use crate::error::Cause;
use crate::{Cgroup, Rule};

impl Cgroup {
    /// Whether a systemd manager is this cgroup's one writer, and so may undo changes to it.
    ///
    /// It is `No` in and below a unit that is marked as delegated, and where no manager runs. It is
    /// `Unknown` in a unit of a manager that does not mark its cgroups (before systemd 251, and
    /// user managers for some time after), and in a tree whose manager runs outside the caller's
    /// container. Needs no privilege.
    pub fn systemd_owns(&self) -> Verdict {
        let is_booted = Path::new("/run/systemd/system").is_dir();
        let mut in_unmarked_unit = false;
        for cgroup in self.lineage() {
            // A manager keeps itself in this child of the cgroup that it manages.
            if cgroup.has("init.scope") {
                return if is_booted && !in_unmarked_unit {
                    Verdict::Yes
                } else {
                    Verdict::Unknown
                };
            }
            let mut value = [0; 64];
            let mut mark = |name| rustix::fs::fgetxattr(&cgroup, name, &mut value).is_ok();
            if mark("user.delegate") || mark("trusted.delegate") {
                return Verdict::No;
            }
            // The version that began to write this mark began to write `user.delegate` too.
            let is_unit =
                cgroup.path().extension().is_some_and(|end| end == "scope" || end == "service");
            in_unmarked_unit |= is_unit && !mark("user.invocation_id");
        }
        Verdict::No
    }
}

pub(crate) fn systemd_owned(cgroup: &Cgroup) -> Cause {
    let why = format!(
        "systemd manages {}, and may at any time undo what others change there",
        printable(cgroup.path())
    );
    let fix = "work in a delegated unit: set Delegate=yes on the service, \
               or use systemd-run --scope -p Delegate=yes COMMAND";
    Cause::new(Rule::SystemdOwned, why, fix).at(cgroup.path())
}
