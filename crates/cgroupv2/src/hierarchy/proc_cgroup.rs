//! The cgroup that `/proc/PID/cgroup` names, whose path the kernel may have truncated.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::sys::errno_of;
use crate::sys::fs::PATH_MAX;
use crate::{Cgroup, Error, ErrorKind, Result};

/// The length to which some kernels silently truncate a longer path. Other kernels fail the read
/// with `ENAMETOOLONG`.
pub(super) const TRUNCATED_LENGTH: usize = PATH_MAX - 1;

/// The cgroup of a process, as a path from the root of the caller's cgroup namespace.
#[derive(Debug, PartialEq)]
pub(super) struct ProcCgroup {
    pid: u32,
    /// The path of its cgroup, or of an ancestor if `is_truncated`.
    pub(super) path: PathBuf,
    pub(super) is_truncated: bool,
}

impl ProcCgroup {
    pub(super) fn of_caller() -> Result<Self> {
        Self::read("/proc/self/cgroup".as_ref(), std::process::id())
    }

    pub(super) fn of_process(pid: u32) -> Result<Self> {
        Self::read(format!("/proc/{pid}/cgroup").as_ref(), pid)
    }

    fn read(file: &Path, pid: u32) -> Result<Self> {
        let text = fs::read(file).map_err(|error| Error::os("read", file, errno_of(&error)))?;
        let line = text.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"0::"));
        let Some(mut path) = line else {
            let error = Error::cannot(ErrorKind::Malformed, "read", file);
            return Err(error.reason("it has no line for cgroup v2"));
        };
        let is_truncated = path.len() >= TRUNCATED_LENGTH;
        if is_truncated {
            // The last component may be incomplete.
            path = &path[..memchr::memrchr(b'/', path).unwrap_or(0)];
        }
        Ok(Self { pid, path: OsStr::from_bytes(path).into(), is_truncated })
    }

    /// Returns the cgroup that lists the process. `named` is the cgroup at `self.path`.
    pub(super) fn find_from(&self, named: Cgroup) -> Result<Option<Cgroup>> {
        if !self.is_truncated {
            return Ok(named.threads()?.contains(self.pid).then_some(named));
        }
        let mut found = None;
        named.walk(|cgroup| {
            if found.is_none() && cgroup.threads()?.contains(self.pid) {
                found = Some(cgroup.clone());
            }
            Ok(())
        })?;
        Ok(found)
    }
}
