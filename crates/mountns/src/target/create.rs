//! Creating mount points, and removing them again if the mount fails.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};

use nodekit_types::text::printable;
use rustix::fs::{AtFlags, FileType, Mode, mkdirat, mknodat, unlinkat};
use rustix::io::Errno;

use super::{CreatedPath, CreationLog, Target};
use crate::mutex::lock;
use crate::{Error, ErrorKind, Result, errno, procfs};

/// The directories and files that one call has created.
#[derive(Default)]
pub(crate) struct CreatedPaths {
    /// The parent directory and the name of each, and whether it is a directory.
    names: Vec<(OwnedFd, OsString, bool)>,
    log: Option<CreationLog>,
    /// The entries to add to `log` if the call succeeds.
    log_entries: Vec<CreatedPath>,
}

impl CreatedPaths {
    pub(crate) fn for_target(target: &Target) -> Self {
        Self { log: target.log.clone(), ..Self::default() }
    }

    /// Creates a directory or an empty file, unless that name exists already.
    pub(crate) fn create(&mut self, parent: impl AsFd, name: &OsStr, is_dir: bool) -> Result<()> {
        let parent = parent.as_fd().try_clone_to_owned().map_err(Error::io)?;
        let mut log_entry = None;
        if self.log.is_some() {
            let path = procfs::path_of(&parent)?.join(name);
            log_entry = Some(CreatedPath { path, mount_id: procfs::mount_id_of(&parent)? });
        }
        let created = match is_dir {
            true => mkdirat(&parent, name, Mode::from(0o755)),
            false => mknodat(&parent, name, FileType::RegularFile, Mode::from(0o644), 0),
        };
        if created != Err(Errno::EXIST) {
            created.map_err(|errno| explain(name, errno))?;
            self.names.push((parent, name.to_owned(), is_dir));
            self.log_entries.extend(log_entry);
        }
        Ok(())
    }

    /// Keeps the new paths if `result` is a success, and otherwise removes them.
    pub(crate) fn keep_if_ok<T>(self, result: Result<T>) -> Result<T> {
        let Err(mut error) = result else {
            if let Some(log) = self.log {
                lock(&log.0).extend(self.log_entries);
            }
            return result;
        };
        for (parent, name, is_dir) in self.names.into_iter().rev() {
            let (kind, flags) =
                if is_dir { ("directory", AtFlags::REMOVEDIR) } else { ("file", AtFlags::empty()) };
            if let Err(errno) = errno::retry_transient(|| unlinkat(&parent, &name, flags))
                && errno != Errno::NOENT
            {
                let path = procfs::path_of(parent).unwrap_or_default().join(name);
                let path = printable(&path);
                error = error.leaving(format!("The new {kind} {path} is still there: {errno}"));
            }
        }
        Err(error)
    }
}

fn explain(name: &OsStr, errno: Errno) -> Error {
    let refused = |code, reason| {
        let message = format!("{} does not exist, and its parent {reason}", printable(name));
        Error::new(ErrorKind::PermissionDenied, code, message).with_errno(errno)
    };
    match errno {
        Errno::ROFS => refused("parent-read-only", "is read-only")
            .fix("create the mount point before its parent becomes read-only"),
        Errno::OVERFLOW => refused("parent-unmapped", "has no ID mapping for this user")
            .fix("create the mount point from inside the container"),
        _ => Error::os(errno),
    }
}
