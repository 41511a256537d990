//! Delegating a subtree to a user.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};

use nodekit_types::text::printable;
use rustix::fs::{AtFlags, Gid, OFlags, Uid};
use rustix::io::Errno;

use crate::cgroup::failure::host_root;
use crate::sys::fs::{MISSING_OR_HIDDEN, list_files, read_optional};
use crate::{Cgroup, ErrorKind, Outcome, Result};

/// Returns the kernel's list of the files that the user of a delegated cgroup should own.
fn delegatable_files() -> Result<Vec<OsString>> {
    let list = read_optional("/sys/kernel/cgroup/delegate", MISSING_OR_HIDDEN)?;
    let list = list.as_deref().unwrap_or("cgroup.procs cgroup.threads cgroup.subtree_control");
    Ok(list.split_whitespace().map(OsString::from).collect())
}

/// A user id and a group id.
type Owner = (u32, u32);

/// For each cgroup's id, the files whose owner was changed, with their previous owners.
type Changed = HashMap<u64, Vec<(OsString, Owner)>>;

/// Changes the owner of `file`. Returns the previous owner, if it was different.
fn chown(cgroup: &Cgroup, file: &OsStr, (uid, gid): Owner) -> Result<Option<Owner>, Errno> {
    let fd = match cgroup.open_at(file, OFlags::PATH) {
        Err(Errno::NOENT) => return Ok(None),
        result => result?,
    };
    let stat = rustix::fs::fstat(&fd)?;
    if (stat.st_uid, stat.st_gid) == (uid, gid) {
        return Ok(None);
    }
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    rustix::fs::chownat(&fd, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH)?;
    Ok(Some((stat.st_uid, stat.st_gid)))
}

impl Cgroup {
    /// Delegates the subtree to a user. The user can then create cgroups in it, set their limits
    /// and move processes among them, but can neither move a process out nor change this cgroup's
    /// own limits. Requires `CAP_CHOWN`.
    ///
    /// The user becomes the owner of the directory, of the files that `/sys/kernel/cgroup/delegate`
    /// lists, and of every descendant. Enable this cgroup's controllers first. Afterwards, move the
    /// user's first process in, because the user cannot.
    ///
    /// # Errors
    ///
    /// `PermissionDenied` without `CAP_CHOWN`. `InvalidInput` if an id is `u32::MAX`, or is not
    /// mapped in the caller's user namespace. `Unsupported` for the host's root cgroup. After a
    /// failure, the previous owners are restored.
    ///
    /// ```no_run
    /// # let pid = 4242;
    /// let subtree = cgroupv2::Hierarchy::discover()?.root()?.child("user-1000")?;
    /// subtree.delegate(1000, 1000)?;
    /// subtree.add_process(pid)?;
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    #[doc(alias = "chown")]
    pub fn delegate(&self, uid: u32, gid: u32) -> Result<Outcome> {
        let action = format!("delegate to user {uid} and group {gid} the cgroup");
        if uid == u32::MAX || gid == u32::MAX {
            return Err(self.error(ErrorKind::InvalidInput, action, "that is not a valid id"));
        }
        if self.try_is_true_root()? {
            return Err(self.refusal(action, host_root(self)));
        }
        // A removed cgroup must be an error, but the walk would skip it.
        self.controllers()?;
        let (top, mut changed) = (self.id()?, Changed::new());
        let result = self.walk(|cgroup| {
            let fail = |errno| cgroup.os_error(&action, errno);
            let id = cgroup.id()?;
            let files =
                if id == top { delegatable_files()? } else { list_files(cgroup).map_err(fail)? };
            for file in files.into_iter().chain([".".into()]) {
                if let Some(previous) = chown(cgroup, &file, (uid, gid)).map_err(fail)? {
                    changed.entry(id).or_default().push((file, previous));
                }
            }
            Ok(())
        });
        match result {
            Ok(()) => Ok(Outcome::changed_if(!changed.is_empty())),
            Err(error) => Err(error.leaving(self.restore_owners(changed, uid))),
        }
    }

    /// Restores the previous owner of each file. Returns the files that `uid` still owns.
    fn restore_owners(&self, mut changed: Changed, uid: u32) -> Vec<String> {
        let mut left = Vec::new();
        let walked = self.walk(|cgroup| {
            for (file, previous) in changed.remove(&cgroup.id()?).unwrap_or_default() {
                if chown(cgroup, &file, previous).is_err() {
                    left.push(format!("user {uid} owns {}", printable(&cgroup.path().join(file))));
                }
            }
            Ok(())
        });
        // A complete walk misses only the cgroups that have been removed.
        if walked.is_err() && !changed.is_empty() {
            let (count, top) = (changed.len(), self.display());
            left.push(format!("user {uid} owns files of {count} cgroup(s) at or below {top}"));
        }
        left
    }
}
