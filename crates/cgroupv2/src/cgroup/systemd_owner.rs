//! Whether systemd manages a cgroup, or has delegated it.

use std::fs;
use std::path::Path;

use rustix::io::Errno;

use crate::error::Cause;
use crate::sys::errno_of;
use crate::{Cgroup, Error, Result, Rule, Verdict};

/// Returns whether the system was booted with systemd, by the same test as sd_booted(3).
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
        Err(errno) => Err(cgroup.os_error(format!("read the attribute {name} of"), errno)),
    }
}

impl Cgroup {
    /// Returns whether systemd manages this cgroup, and so may undo changes that others make to it.
    ///
    /// The answer is `No` in and below a unit that is marked as delegated, and where no systemd
    /// runs. It is `Unknown` in a unit whose manager does not mark its cgroups (before systemd 251,
    /// and user managers for some time after), in a subtree whose manager runs outside the caller's
    /// container, and if a lookup fails. Requires no privilege.
    ///
    /// ```no_run
    /// use cgroupv2::{Hierarchy, Verdict};
    ///
    /// if Hierarchy::discover()?.current()?.systemd_owns() == Verdict::Yes {
    ///     eprintln!("set Delegate=yes on this service");
    /// }
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    pub fn systemd_owns(&self) -> Verdict {
        self.try_systemd_owns().unwrap_or(Verdict::Unknown)
    }

    /// Like [`systemd_owns`](Self::systemd_owns), but a failed lookup is an error, unless the
    /// caller merely lacks the permission.
    pub(crate) fn try_systemd_owns(&self) -> Result<Verdict> {
        match self.read_systemd_xattrs() {
            Err(error) if error.is(Errno::ACCESS) || error.is(Errno::PERM) => Ok(Verdict::Unknown),
            result => result,
        }
    }

    /// Explains why others should not change a cgroup that systemd manages.
    pub(crate) fn systemd_owned_cause(&self) -> Cause {
        let why = format!("systemd manages {}, and may undo changes to it", self.display());
        let fix = "work in a delegated unit: set Delegate=yes on the service, \
                   or use systemd-run --scope -p Delegate=yes COMMAND";
        self.cause(Rule::SystemdOwned, why, fix)
    }

    fn read_systemd_xattrs(&self) -> Result<Verdict> {
        let mut in_unmarked_unit = false;
        for cgroup in self.ancestors() {
            let cgroup = cgroup?;
            // systemd runs in this child of the topmost cgroup that it manages.
            if cgroup.has("init.scope")? {
                let is_sure = !in_unmarked_unit && is_booted()?;
                return Ok(if is_sure { Verdict::Yes } else { Verdict::Unknown });
            }
            if has_xattr(&cgroup, "user.delegate")? || has_xattr(&cgroup, "trusted.delegate")? {
                return Ok(Verdict::No);
            }
            // A systemd that writes `user.invocation_id` also writes `user.delegate`.
            let is_unit =
                cgroup.path().extension().is_some_and(|end| end == "scope" || end == "service");
            in_unmarked_unit |= is_unit && !has_xattr(&cgroup, "user.invocation_id")?;
        }
        Ok(Verdict::No)
    }
}
