//! The cgroup that `/proc/PID/cgroup` names, whose path the kernel may have cut short.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::cgroup::{PATH_MAX, errno_of};
use crate::{Cgroup, Error, ErrorKind, Result};

/// The length at which some kernels end a longer path, and give no sign of it. Others fail the read
/// with `ENAMETOOLONG`.
pub(crate) const CUT_AT: usize = PATH_MAX - 1;

/// Where a process is, as a path from the root of the caller's cgroup namespace.
#[derive(Debug, PartialEq)]
pub(crate) struct Membership {
    pid: u32,
    /// The path of its cgroup, or of an ancestor if `is_cut`.
    pub(crate) path: PathBuf,
    pub(crate) is_cut: bool,
}

impl Membership {
    pub(crate) fn of_caller() -> Result<Self> {
        Self::read("/proc/self/cgroup".as_ref(), std::process::id())
    }

    pub(crate) fn of_process(pid: u32) -> Result<Self> {
        Self::read(format!("/proc/{pid}/cgroup").as_ref(), pid)
    }

    fn read(file: &Path, pid: u32) -> Result<Self> {
        let text = fs::read(file).map_err(|error| Error::os("read", file, errno_of(&error)))?;
        let line = text.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(b"0::"));
        let Some(mut path) = line else {
            let error = Error::cannot(ErrorKind::Malformed, "read", file);
            return Err(error.reason("it has no line for cgroup v2"));
        };
        let is_cut = path.len() >= CUT_AT;
        if is_cut {
            // The last name may be only the start of one.
            path = &path[..memchr::memrchr(b'/', path).unwrap_or(0)];
        }
        Ok(Self { pid, path: OsStr::from_bytes(path).into(), is_cut })
    }

    /// The cgroup that lists the process, given the one that `path` leads to.
    pub(crate) fn find_from(&self, named: Cgroup) -> Result<Option<Cgroup>> {
        if !self.is_cut {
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
