//! Formatting, checking and growing the filesystem on a block device.

mod format;
pub(crate) mod freeze;
mod fsck;
pub(crate) mod locked;
mod resize;
mod superblock;
mod tool;
mod unrelated_mounts;

use std::time::Instant;

use mountns::shared::is_device_gone;
use nodekit_types::Outcome;
use rustix::io::Errno;

use crate::block::users;
use crate::{Contents, Disk, LoopDevice, Result, block};

impl Disk {
    /// Returns what is on the device.
    ///
    /// The device is blank if `blkid` finds no signature, and its first and last 4 MiB and 63
    /// blocks spread between them all read as zeros.
    ///
    /// ```no_run
    /// use std::time::{Duration, Instant};
    /// use csinode::{Contents, Disk};
    ///
    /// let deadline = Instant::now() + Duration::from_secs(60);
    /// if let Contents::Filesystem(name) = Disk::new("/dev/vdb").contents(deadline)? {
    ///     println!("the device has {name}");
    /// }
    /// # Ok::<(), csinode::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if the device is missing or unreadable, if it stays locked until the deadline, or if
    /// `blkid` is missing or fails. An unreadable device is never reported as blank.
    #[doc(alias("blkid", "GetDiskFormat"))]
    pub fn contents(&self, deadline: Instant) -> Result<Contents> {
        self.lock(deadline)?.contents()
    }

    /// Formats the device if it is blank, or if an earlier format was interrupted. See [`Disk`] for
    /// an example.
    ///
    /// # Errors
    ///
    /// Fails as [`contents`](Self::contents) does, and if mkfs is missing or fails. A device that
    /// contains anything but a filesystem of its [`fs_type`](Self::fs_type) is left unchanged, and
    /// the error is `Precondition`. A blank device that is in use gives `Busy`.
    #[doc(alias = "mkfs")]
    pub fn ensure_formatted(&self, deadline: Instant) -> Result<Outcome> {
        let locked = self.lock(deadline)?;
        match locked.contents()? {
            Contents::Filesystem(name) if name == self.fs_type.as_str() => {
                if !locked.is_claimed()? && !locked.is_read_only()? {
                    locked.erase_markers()?;
                }
                Ok(Outcome::Unchanged)
            }
            contents @ (Contents::Blank | Contents::Unfinished) => {
                locked.require_unused()?;
                locked.format(self.fs_type, &contents).map(|()| Outcome::Changed)
            }
            other => Err(locked.refuse(&other, Some(self.fs_type.as_str()))),
        }
    }

    /// Checks the filesystem, which must not be mounted. Returns `Changed` if it was repaired.
    ///
    /// `e2fsck -p` repairs what can safely be repaired without asking. `xfs_repair -n` and `btrfs
    /// check` repair nothing, and read all the metadata. XFS must have been unmounted cleanly.
    ///
    /// ```no_run
    /// # let deadline = std::time::Instant::now() + std::time::Duration::from_secs(600);
    /// let was_repaired = csinode::Disk::new("/dev/vdb").fsck(deadline)?.is_changed();
    /// # Ok::<(), csinode::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`contents`](Self::contents) does, and if the checker cannot be run. The kind is
    /// `Busy` if the device is in use, `Precondition` if the filesystem needs manual repair, and
    /// `Unavailable` after an I/O error, whatever the checker reports.
    #[doc(alias("e2fsck", "xfs_repair"))]
    pub fn fsck(&self, deadline: Instant) -> Result<Outcome> {
        let locked = self.lock(deadline)?;
        locked.require_unused()?;
        locked.fsck(locked.fs_type()?, None)
    }

    /// Grows the filesystem to fill the device.
    ///
    /// The filesystem must be mounted writable in this namespace, or be an unmounted ext3 or ext4.
    /// Interrupting an offline resize is not safe, so it keeps running past the deadline.
    ///
    /// ```no_run
    /// # let deadline = std::time::Instant::now() + std::time::Duration::from_secs(600);
    /// csinode::Disk::new("/dev/vdb").grow(deadline)?;
    /// # Ok::<(), csinode::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails as [`contents`](Self::contents) does, and if the resize tool is missing or fails. The
    /// kind is `Precondition` if XFS or Btrfs is not mounted writable, or if a mounted ext
    /// filesystem requires `CAP_SYS_RESOURCE`. It is `OutOfRange` for Btrfs under 256 MiB, and
    /// `StillRunning` if an offline resize passes the deadline.
    #[doc(alias("ResizeFs", "resize2fs", "xfs_growfs"))]
    pub fn grow(&self, deadline: Instant) -> Result<()> {
        let locked = self.lock(deadline)?;
        let mount_point = users::writable_mount(self.path())?;
        if mount_point.is_none() {
            locked.require_unused()?;
        }
        locked.grow(locked.fs_type()?, mount_point.as_deref())
    }

    /// Checks that no other namespace uses the device, and detaches its read-only view.
    pub(crate) fn prepare_detach(&self, deadline: Instant) -> Result<()> {
        let Some(device) = block::number_at(self.path())? else { return Ok(()) };
        let locked = if is_device_gone(device)? { None } else { Some(self.lock(deadline)) };
        let offline = [Errno::NXIO, Errno::NODEV, Errno::NOMEDIUM];
        match locked {
            Some(Ok(locked)) => locked.require_unused_elsewhere()?,
            // An offline device cannot be opened, and must still be detached.
            Some(Err(error)) if !offline.iter().any(|errno| error.is(*errno)) => return Err(error),
            _ => users::require_device_unbound_elsewhere(self.path())?,
        }
        match LoopDevice::find_view(self.path())? {
            Some(view) => view.detach(deadline).map(drop),
            None => Ok(()),
        }
    }
}
