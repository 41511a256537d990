//! Giving a subtree to a user.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};

use nodekit_types::Outcome;
use nodekit_types::text::printable;
use rustix::fs::{AtFlags, FileType, Gid, OFlags, Uid};
use rustix::io::Errno;

use crate::cgroup::{each_entry, read_kernel_file};
use crate::{Cgroup, Error, ErrorKind, Result, explain};

/// The kernel's own list of the files that go with a delegated cgroup.
fn delegated_files() -> Result<Vec<OsString>> {
    let list = read_kernel_file("/sys/kernel/cgroup/delegate")?;
    let list = list.as_deref().unwrap_or("cgroup.procs cgroup.threads cgroup.subtree_control");
    Ok(list.split_whitespace().map(OsString::from).collect())
}

fn all_files(cgroup: &Cgroup) -> Result<Vec<OsString>, Errno> {
    let mut files = Vec::new();
    each_entry(cgroup, |name, file_type, _| {
        files.extend((file_type == FileType::RegularFile).then(|| name.to_owned()));
    })?;
    Ok(files)
}

type Owner = (u32, u32);

/// For each cgroup's id, the files that were given away and their previous owners.
type Changed = HashMap<u64, Vec<(OsString, Owner)>>;

/// Gives `file` to `owner`. Answers with the previous owner, if that was another.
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
    /// Hands the subtree to a user, who can then make cgroups in it, set their limits and move
    /// processes among them, but can neither leave it nor change this cgroup's own limits.
    ///
    /// The user gets the directory, the files that `/sys/kernel/cgroup/delegate` lists, and the
    /// whole of any cgroup below. Enable this cgroup's controllers first, and afterwards put the
    /// user's first process in, which the user cannot do. Needs `CAP_CHOWN`.
    pub fn delegate(&self, uid: u32, gid: u32) -> Result<Outcome> {
        let action = format!("give user {uid} and group {gid}");
        if uid == u32::MAX || gid == u32::MAX {
            let error = Error::cannot(ErrorKind::InvalidInput, action, self.path());
            return Err(error.reason("that is not an id"));
        }
        if self.try_is_true_root()? {
            return Err(Error::refused(action, self.path(), explain::true_root(self)));
        }
        self.controllers()?;
        let (top, mut changed) = (self.id()?, Changed::new());
        let result = self.walk(|cgroup| {
            let fail = |errno| Error::os(&action, cgroup.path(), errno);
            let id = cgroup.id()?;
            let files =
                if id == top { delegated_files()? } else { all_files(cgroup).map_err(fail)? };
            for file in files.into_iter().chain([".".into()]) {
                if let Some(previous) = chown(cgroup, &file, (uid, gid)).map_err(fail)? {
                    changed.entry(id).or_default().push((file, previous));
                }
            }
            Ok(())
        });
        match result {
            Ok(()) => Ok(Outcome::changed_if(!changed.is_empty())),
            Err(error) => Err(error.leaving(self.give_back(changed, uid))),
        }
    }

    /// Gives each file back to its previous owner, and says which stay with `uid`.
    fn give_back(&self, mut changed: Changed, uid: u32) -> Vec<String> {
        let mut left = Vec::new();
        let walked = self.walk(|cgroup| {
            for (file, previous) in changed.remove(&cgroup.id()?).unwrap_or_default() {
                if chown(cgroup, &file, previous).is_err() {
                    left.push(format!("{} is user {uid}'s", printable(&cgroup.path().join(file))));
                }
            }
            Ok(())
        });
        // A whole walk misses only the cgroups that have been removed.
        if walked.is_err() && !changed.is_empty() {
            let (count, top) = (changed.len(), printable(self.path()));
            left.push(format!("files of {count} cgroup(s) in the tree of {top} are user {uid}'s"));
        }
        left
    }
}
