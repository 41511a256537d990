//! Locking a device, and checking that nothing else uses it.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::block::users::{self, OwnFiles};
use crate::{Disk, Error, ErrorKind, Result, Source, block, sys, wait};

impl Disk {
    pub(crate) fn lock(&self, deadline: Instant) -> Result<LockedDisk<'_>> {
        block::number(self.path())?;
        // An absolute path cannot be mistaken for an option by a tool.
        let path = self.path().canonicalize().map_err(|e| Error::io("open", self.path(), e))?;
        let file = block::open(&path)?;
        wait::lock(&file, &path, deadline)?;
        let size = block::size(&file, &path)?;
        if size == 0 {
            let fix = "attach the volume again";
            return Err(Error::precondition("device-missing", &path, "has no medium", fix));
        }
        Ok(LockedDisk { disk: self, path, file, size, deadline })
    }
}

/// Fails if the device is open exclusively. It waits up to two seconds, because the kernel releases
/// an unmounted device in the background.
pub(super) fn require_unclaimed(path: &Path, deadline: Instant) -> Result<()> {
    let is_free = || Ok(!sys::is_claimed(path).map_err(|error| Error::io("open", path, error))?);
    match wait::until_true(wait::at_most(2, deadline), is_free)? {
        true => Ok(()),
        false => Err(users::in_use(path, OwnFiles::Ignored, deadline)),
    }
}

/// A device with our `flock` on it, so no tool from another call is working on it.
pub(crate) struct LockedDisk<'a> {
    pub(crate) disk: &'a Disk,
    pub(crate) path: PathBuf,
    pub(super) file: File,
    pub(super) size: u64,
    /// The deadline of the call that took the lock, which also limits the tools.
    pub(super) deadline: Instant,
}

impl LockedDisk<'_> {
    pub(crate) fn is_claimed(&self) -> Result<bool> {
        sys::is_claimed(&self.path).map_err(|error| Error::io("open", &self.path, error))
    }

    pub(crate) fn is_read_only(&self) -> Result<bool> {
        sys::is_read_only(self.file.as_fd())
            .map_err(|errno| Error::io("examine", &self.path, errno))
    }

    pub(crate) fn require_unclaimed(&self) -> Result<()> {
        require_unclaimed(&self.path, self.deadline)
    }

    /// Fails if the device is open exclusively, or is in use as a block volume.
    pub(crate) fn require_unused(&self) -> Result<()> {
        if let Some(path) = Source::device(&self.path).mount_points()?.first() {
            let problem = "is using the device, as a block volume or read-only";
            return Err(Error::device_busy(
                path,
                problem,
                "stop the workloads that use that path first",
            ));
        }
        self.require_unused_elsewhere()
    }

    /// As [`require_unused`](Self::require_unused), for a device with no mount in this namespace.
    pub(crate) fn require_unused_elsewhere(&self) -> Result<()> {
        self.require_unclaimed()?;
        users::require_device_unbound_elsewhere(&self.path)
    }

    pub(super) fn read_into(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_exact_at(buffer, offset).map_err(|error| {
            let problem = format!("cannot be read at byte {offset}, and was not changed: {error}");
            let fix = "restore the connection to the storage, then retry";
            Error::refusal(ErrorKind::Unavailable, "device-unreadable", &self.path, problem, fix)
        })
    }

    pub(super) fn read<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_into(&mut bytes, offset).map(|()| bytes)
    }
}
