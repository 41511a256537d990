//! Locking a device, and checking that nothing else uses it.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Instant;

use crate::block::users::{self, OwnFiles};
use crate::{Disk, Error, ErrorKind, Result, Source, block, sys, wait};

impl Disk {
    pub(crate) fn lock(&self, deadline: Instant) -> Result<LockedDisk<'_>> {
        block::number(self.path())?;
        // Absolute, so that no program takes it for a flag.
        let path = self.path().canonicalize().map_err(|e| Error::io("open", self.path(), e))?;
        let file = block::open(&path)?;
        wait::lock(&file, &path, deadline)?;
        let size = block::size(&file, &path)?;
        if size == 0 {
            let (fault, fix) = ("has no medium", "attach the volume again");
            return Err(Error::refusal(
                ErrorKind::Precondition,
                "device-missing",
                &path,
                fault,
                fix,
            ));
        }
        Ok(LockedDisk { disk: self, path, file, size })
    }
}

/// A device that none of our tools is working on.
pub(crate) struct LockedDisk<'a> {
    pub(super) disk: &'a Disk,
    pub(crate) path: PathBuf,
    pub(super) file: File,
    pub(super) size: u64,
}

impl LockedDisk<'_> {
    pub(crate) fn is_claimed(&self) -> Result<bool> {
        sys::is_claimed(&self.path).map_err(|error| Error::io("open", &self.path, error))
    }

    pub(crate) fn is_read_only(&self) -> Result<bool> {
        sys::is_read_only(self.file.as_fd())
            .map_err(|errno| Error::io("examine", &self.path, errno))
    }

    /// Waits a moment first, since the kernel lets go of an unmounted device in the background.
    pub(crate) fn require_unclaimed(&self, deadline: Instant) -> Result<()> {
        let is_free = || Ok((!self.is_claimed()?).then_some(()));
        let free = wait::until(wait::at_most(2, deadline), is_free)?;
        free.ok_or_else(|| users::in_use(&self.path, OwnFiles::LeftOut, deadline))
    }

    /// Refuses a device that is claimed, or that a workload has been given raw.
    pub(crate) fn require_unused(&self, deadline: Instant) -> Result<()> {
        if let Some(path) = Source::device(&self.path).mount_points()?.first() {
            let fault = "has the device in use, raw or read-only";
            let fix = "unpublish and unstage that first";
            return Err(Error::refusal(ErrorKind::Busy, "device-busy", path, fault, fix));
        }
        self.require_unused_elsewhere(deadline)
    }

    /// As [`require_unused`](Self::require_unused), for a device with no mount in this namespace.
    pub(crate) fn require_unused_elsewhere(&self, deadline: Instant) -> Result<()> {
        self.require_unclaimed(deadline)?;
        users::require_device_unbound_elsewhere(&self.path)
    }

    pub(super) fn read_into(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_exact_at(buffer, offset).map_err(|error| {
            let fault = format!("cannot be read at byte {offset}, and was left as it is: {error}");
            let fix = "restore the path to the storage, then call again";
            Error::refusal(ErrorKind::Unavailable, "device-unreadable", &self.path, fault, fix)
        })
    }

    pub(super) fn read<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_into(&mut bytes, offset).map(|()| bytes)
    }
}
