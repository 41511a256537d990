//! Making mount points, and taking them away again if the mount fails.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nodekit_types::text::printable;
use rustix::fs::{AtFlags, FileType, Mode};
use rustix::io::Errno;

use super::{CreatedPath, CreationLog, Target};
use crate::{Error, ErrorKind, Result, errno, procfs};

/// The directories and files that one call has made.
#[derive(Default)]
pub(crate) struct CreatedPaths {
    names: Vec<(OwnedFd, OsString, AtFlags)>,
    /// Where to tell of them if they are kept, and what to tell.
    log: Option<(CreationLog, Vec<CreatedPath>)>,
}

impl CreatedPaths {
    pub(crate) fn for_target(target: &Target) -> Self {
        let log = target.log.clone().map(|log| (log, Vec::new()));
        Self { names: Vec::new(), log }
    }

    /// Makes a directory or an empty file, unless something has that name already.
    pub(crate) fn make(
        &mut self,
        parent: BorrowedFd<'_>,
        name: &OsStr,
        is_dir: bool,
    ) -> Result<()> {
        let kept = parent.try_clone_to_owned().map_err(Error::io)?;
        let describe = |_| {
            let (path, mount_id) = (procfs::path_of(parent)?.join(name), procfs::mount_of(parent)?);
            Ok::<_, Error>(CreatedPath { path, mount_id })
        };
        let entry = self.log.as_ref().map(describe).transpose()?;
        let (created, removal) = if is_dir {
            (rustix::fs::mkdirat(parent, name, Mode::from(0o755)), AtFlags::REMOVEDIR)
        } else {
            let mode = Mode::from(0o644);
            (rustix::fs::mknodat(parent, name, FileType::RegularFile, mode, 0), AtFlags::empty())
        };
        let (code, why, fix) = match created {
            Ok(()) => {
                self.names.push((kept, name.to_owned(), removal));
                if let Some((_, entries)) = &mut self.log {
                    entries.extend(entry);
                }
                return Ok(());
            }
            Err(Errno::EXIST) => return Ok(()),
            Err(Errno::ROFS) => (
                "parent-read-only",
                "is read-only",
                "make the mount point before it goes read-only",
            ),
            Err(Errno::OVERFLOW) => (
                "parent-unmapped",
                "belongs to a user namespace in which this user has no id",
                "make the mount point from inside the container",
            ),
            Err(errno) => return Err(Error::os(errno)),
        };
        let message = format!("{} does not exist, and its parent {why}", printable(name));
        let errno = created.err().unwrap_or(Errno::IO);
        Err(Error::new(ErrorKind::PermissionDenied, code, message).with_errno(errno).fix(fix))
    }

    /// Keeps everything if `result` is a success, and otherwise removes it.
    pub(crate) fn settle<T>(self, result: Result<T>) -> Result<T> {
        if let (Ok(_), Some((log, entries))) = (&result, self.log) {
            log.extend(entries);
        }
        result.map_err(|mut error| {
            for (parent, name, removal) in self.names.iter().rev() {
                match errno::retry_transient(|| rustix::fs::unlinkat(parent, name, *removal)) {
                    Ok(()) | Err(Errno::NOENT) => {}
                    Err(errno) => {
                        let path = procfs::path_of(parent.as_fd()).unwrap_or_default().join(name);
                        error = error.leaving(format!("the new {} ({errno})", printable(&path)));
                    }
                }
            }
            error
        })
    }
}
