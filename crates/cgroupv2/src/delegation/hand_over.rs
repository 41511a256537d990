//! Giving a subtree to a user.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nodekit_types::Outcome;
use nodekit_types::text::printable;
use rustix::fs::{AtFlags, Dir, FileType, Gid, OFlags, Uid};
use rustix::io::Errno;

use crate::cgroup::read_kernel_file;
use crate::{Cgroup, Error, ErrorKind, Result, explain};

/// The kernel's own list of the files that go with a delegated cgroup.
fn delegated_files() -> Result<Vec<OsString>> {
    let list = read_kernel_file("/sys/kernel/cgroup/delegate")?;
    let list = list.as_deref().unwrap_or("cgroup.procs cgroup.threads cgroup.subtree_control");
    Ok(list.split_whitespace().map(OsString::from).collect())
}

fn all_files(cgroup: &Cgroup) -> Result<Vec<OsString>, Errno> {
    let mut files = Vec::new();
    for entry in Dir::read_from(cgroup)? {
        let entry = entry?;
        if entry.file_type() == FileType::RegularFile {
            files.push(OsStr::from_bytes(entry.file_name().to_bytes()).to_owned());
        }
    }
    Ok(files)
}

type Owner = (u32, u32);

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
        let mut changed: Vec<(PathBuf, OsString, Owner)> = Vec::new();
        let result = self.walk(|cgroup| {
            let below = cgroup.path().strip_prefix(self.path()).unwrap_or(cgroup.path());
            let fail = |errno| Error::os(&action, cgroup.path(), errno);
            let is_top = below.as_os_str().is_empty();
            let files =
                if is_top { delegated_files()? } else { all_files(cgroup).map_err(fail)? };
            for file in files.into_iter().chain([".".into()]) {
                let previous = chown(cgroup, &file, (uid, gid)).map_err(fail)?;
                changed.extend(previous.map(|previous| (below.to_owned(), file, previous)));
            }
            Ok(())
        });
        let Err(error) = result else { return Ok(Outcome::changed_if(!changed.is_empty())) };
        let stuck = changed.iter().rev().filter(|(below, file, previous)| {
            !self.open_descendant(below).is_ok_and(|cgroup| chown(&cgroup, file, *previous).is_ok())
        });
        let path = |below, file| self.path().join(below).join(file);
        let left = stuck
            .map(|(below, file, _)| format!("{} is user {uid}'s", printable(&path(below, file))));
        Err(error.leaving(left))
    }
}
