//! Whether systemd is the writer of a cgroup.

use std::fs;
use std::path::Path;

use nodekit_types::Verdict;
use nodekit_types::text::printable;
use rustix::io::Errno;

use crate::cgroup::errno_of;
use crate::error::Cause;
use crate::{Cgroup, Error, Result, Rule};

/// Whether a system manager runs, as sd_booted(3) tells.
fn is_booted() -> Result<bool> {
    let path = Path::new("/run/systemd/system");
    match fs::metadata(path).map_err(|error| errno_of(&error)) {
        Ok(metadata) => Ok(metadata.is_dir()),
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(false),
        Err(errno) => Err(Error::os("inspect", path, errno)),
    }
}

fn has_xattr(cgroup: &Cgroup, name: &str) -> Result<bool> {
    match rustix::fs::fgetxattr(cgroup, name, &mut [0; 64]) {
        Ok(_) | Err(Errno::RANGE) => Ok(true),
        Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(false),
        Err(errno) => Err(Error::os(format!("read the attribute {name} of"), cgroup.path(), errno)),
    }
}

impl Cgroup {
    /// Whether a systemd manager is this cgroup's one writer, and so may undo changes to it.
    ///
    /// It is `No` in and below a unit that is marked as delegated, and where no manager runs. It is
    /// `Unknown` in a unit of a manager that does not mark its cgroups (before systemd 251, and
    /// user managers for some time after), and in a tree whose manager runs outside the caller's
    /// container. It is also `Unknown` if a lookup fails. Needs no privilege.
    pub fn systemd_owns(&self) -> Verdict {
        self.try_systemd_owns().unwrap_or(Verdict::Unknown)
    }

    /// As [`systemd_owns`](Self::systemd_owns), but a lookup that fails is an error, unless the
    /// caller merely lacks the permission.
    pub(crate) fn try_systemd_owns(&self) -> Result<Verdict> {
        match self.find_systemd_marks() {
            Err(error) if error.is(Errno::ACCESS) || error.is(Errno::PERM) => Ok(Verdict::Unknown),
            result => result,
        }
    }

    fn find_systemd_marks(&self) -> Result<Verdict> {
        let mut in_unmarked_unit = false;
        for cgroup in self.lineage() {
            let cgroup = cgroup?;
            // A manager keeps itself in this child of the cgroup that it manages.
            if cgroup.has("init.scope")? {
                let is_sure = !in_unmarked_unit && is_booted()?;
                return Ok(if is_sure { Verdict::Yes } else { Verdict::Unknown });
            }
            if has_xattr(&cgroup, "user.delegate")? || has_xattr(&cgroup, "trusted.delegate")? {
                return Ok(Verdict::No);
            }
            // The version that began to write this mark began to write `user.delegate` too.
            let is_unit =
                cgroup.path().extension().is_some_and(|end| end == "scope" || end == "service");
            in_unmarked_unit |= is_unit && !has_xattr(&cgroup, "user.invocation_id")?;
        }
        Ok(Verdict::No)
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
