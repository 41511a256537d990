//! Removing cgroups.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::AtFlags;
use rustix::io::Errno;

use crate::cgroup::failure::{Attempt, host_root};
use crate::sys::fs::DIRECTORY;
use crate::{Cgroup, Outcome, Result};

impl Cgroup {
    pub(super) fn rmdir(&self) -> Result<Outcome, Errno> {
        let name = Path::new(self.path().file_name().ok_or(Errno::BUSY)?);
        let unlink_at = |directory: BorrowedFd<'_>, name: &Path| {
            // The name may belong to a new cgroup by now.
            let named = rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
            if named.st_ino != rustix::fs::fstat(self)?.st_ino {
                return Err(Errno::BUSY);
            }
            rustix::fs::unlinkat(directory, name, AtFlags::REMOVEDIR)
        };
        let mut result = unlink_at(self.as_fd(), &Path::new("..").join(name));
        // A workload can choose a name that is too long to put `../` before it.
        if result == Err(Errno::NAMETOOLONG) {
            result = self.open_at("..", DIRECTORY).and_then(|up| unlink_at(up.as_fd(), name));
        }
        match result {
            Err(_) if !self.exists() => Ok(Outcome::Unchanged),
            result => result.map(|()| Outcome::Changed),
        }
    }

    /// Removes the cgroup. Returns `Unchanged` if it has been removed already.
    ///
    /// # Errors
    ///
    /// `Busy` if it has a process or a child; see [`remove_tree`](Self::remove_tree).
    /// `Unsupported` for the host's root cgroup, and `NotFound` for the root of any other mount.
    #[doc(alias = "rmdir")]
    pub fn remove(&self) -> Result<Outcome> {
        self.rmdir().map_err(|errno| self.failure(Attempt::Remove, errno))
    }

    /// Removes the cgroup and its descendants. Returns `Unchanged` if it has been removed already.
    /// See [`kill`](Self::kill) for an example.
    ///
    /// # Errors
    ///
    /// `Busy` if there is a process anywhere in the subtree, and then nothing is removed. After a
    /// later failure, [`Error::not_undone`](crate::Error::not_undone) counts the removed cgroups.
    /// Otherwise it fails like [`remove`](Self::remove).
    #[doc(alias("RemovePath", "Destroy"))]
    pub fn remove_tree(&self) -> Result<Outcome> {
        match self.rmdir() {
            Ok(outcome) => return Ok(outcome),
            Err(_) if self.is_true_root() => return Err(self.refusal("remove", host_root(self))),
            Err(Errno::BUSY) if self.parent()?.is_some() && !self.is_populated()? => {}
            Err(errno) => return Err(self.failure(Attempt::Remove, errno)),
        }
        let mut removed = 0;
        let result = self.walk(|cgroup| cgroup.remove().map(|_| removed += 1));
        let left = (removed > 0).then(|| format!("{removed} cgroups of the subtree were removed"));
        result.map(|()| Outcome::Changed).map_err(|error| error.leaving(left))
    }
}
