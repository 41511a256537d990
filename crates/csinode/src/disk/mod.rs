//! Formatting, checking and growing the filesystem on a block device.

mod format;
mod fsck;
pub(crate) mod locked;
mod namespace;
mod program;
mod resize;
mod superblock;

use std::time::Instant;

use nodekit_types::Outcome;
use rustix::io::Errno;

use crate::block::users;
use crate::{Contents, Disk, LoopDevice, Result, block};

impl Disk {
    /// What it holds. A device that cannot be read is an error.
    ///
    /// It is blank if `blkid` finds no signature, and its first and last 4 MiB and 63 blocks spread
    /// between them read as zeros.
    pub fn contents(&self, deadline: Instant) -> Result<Contents> {
        self.lock(deadline)?.contents(deadline)
    }

    /// Formats it if it is blank, or if an earlier call was killed while formatting it.
    ///
    /// Anything but a filesystem of its [`fs_type`](Self::fs_type) is refused, and left as it is.
    pub fn ensure_formatted(&self, deadline: Instant) -> Result<Outcome> {
        let locked = self.lock(deadline)?;
        match locked.contents(deadline)? {
            Contents::Filesystem(name) if name == self.fs_type.as_str() => {
                if !locked.is_claimed()? && !locked.is_read_only()? {
                    locked.wipe_marks()?;
                }
                Ok(Outcome::Unchanged)
            }
            contents @ (Contents::Blank | Contents::Unfinished) => {
                locked.require_unused(deadline)?;
                locked.format(self.fs_type, &contents, deadline).map(|()| Outcome::Changed)
            }
            other => Err(locked.refuse(&other, Some(self.fs_type.as_str()))),
        }
    }

    /// Checks its filesystem, which must not be mounted. `Changed` means that it was repaired.
    ///
    /// `e2fsck -p` repairs what is safe to repair unasked. `xfs_repair -n` and `btrfs check` only
    /// look, and read all the metadata; XFS must have been unmounted cleanly. If the device gives an
    /// I/O error, the call fails with [`ErrorKind::Unavailable`], whatever the checker says.
    pub fn fsck(&self, deadline: Instant) -> Result<Outcome> {
        let locked = self.lock(deadline)?;
        locked.require_unused(deadline)?;
        locked.check(locked.fs_type(deadline)?, deadline)
    }

    /// Makes its filesystem fill it. It must be mounted writable in this namespace, or be ext3 or
    /// ext4 and not mounted. Growing those unmounted is not safe to interrupt, so at the deadline it
    /// is left running.
    pub fn grow(&self, deadline: Instant) -> Result<()> {
        let locked = self.lock(deadline)?;
        let mount_point = users::writable_mount(self.path())?;
        if mount_point.is_none() {
            locked.require_unused(deadline)?;
        }
        locked.grow(locked.fs_type(deadline)?, mount_point.as_deref(), deadline)
    }

    /// Makes sure that no other namespace uses a device, and detaches its read-only view.
    pub(crate) fn prepare_detach(&self, deadline: Instant) -> Result<()> {
        let Some(device) = block::number_at(self.path())? else { return Ok(()) };
        let locked = if block::is_gone(device)? { None } else { Some(self.lock(deadline)) };
        match locked {
            Some(Ok(locked)) => locked.require_unused_elsewhere(deadline)?,
            // An offline device cannot be opened, and detaching it is the cure.
            Some(Err(error))
                if ![Errno::NXIO, Errno::NODEV, Errno::NOMEDIUM].iter().any(|it| error.is(*it)) =>
            {
                return Err(error);
            }
            _ => users::require_device_unbound_elsewhere(self.path())?,
        }
        match LoopDevice::find_view(self.path())? {
            Some(view) => view.detach(deadline).map(drop),
            None => Ok(()),
        }
    }
}
