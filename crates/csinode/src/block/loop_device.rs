//! Attaching files to loop devices, and detaching them.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Instant;

use linux_raw_sys::loop_device::{LO_FLAGS_AUTOCLEAR, LO_NAME_SIZE};
use mountns::shared::has_server;
use mountns::{Device, MountStatus};
use nodekit_types::Outcome;
use nodekit_types::text::printable;
use rustix::io::Errno;

use super::loop_configure;
use super::loop_search::{Backing, LoopEntry, OpenLoop, READ_ONLY, VIEW};
use super::users::{self, OwnFiles};
use crate::types::names;
use crate::{Error, ErrorKind, Result, block, sys, wait};

const AUTOCLEAR: u32 = LO_FLAGS_AUTOCLEAR as u32;
const LOOP_MAJOR: u32 = 7;

/// A loop device, which makes a file usable as a block device.
///
/// A device is found by the inode of its backing file, so any process can find it, also after a
/// restart. Dropping this value does not detach it. Loop devices require root in the initial user
/// namespace, `/dev/loop-control`, `/sys` and Linux 5.8.
///
/// ```no_run
/// use std::time::{Duration, Instant};
/// use csinode::LoopDevice;
///
/// let deadline = Instant::now() + Duration::from_secs(10);
/// let device = LoopDevice::attach("/srv/db.img", deadline)?;
/// assert_eq!(LoopDevice::find("/srv/db.img")?.as_ref(), Some(&device));
/// device.detach(deadline)?;
/// # Ok::<(), csinode::Error>(())
/// ```
#[doc(alias("losetup", "LOOP_CONFIGURE", "LOOP_CLR_FD", "LOOP_SET_CAPACITY"))]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoopDevice {
    path: PathBuf,
    backing: Backing,
}

impl LoopDevice {
    /// Returns the writable loop device of `file`, and attaches one if there is none.
    ///
    /// Concurrent threads and processes get the same device, because each takes a `flock` on the
    /// file. See [`LoopDevice`] for an example.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InvalidInput`]: `file` is not a regular file of at least 512 bytes.
    /// - [`ErrorKind::Busy`]: it is already attached read-only or in part. Or it is on a FUSE or
    ///   network filesystem, and a file of the same name is attached through another mount.
    /// - [`ErrorKind::StillRunning`]: another process held the `flock` until the deadline.
    /// - [`ErrorKind::Unsupported`]: the kernel rejects `LOOP_CONFIGURE` for this file.
    /// - Another kind if the file or the loop devices cannot be opened.
    pub fn attach(file: impl AsRef<Path>, deadline: Instant) -> Result<Self> {
        let path = file.as_ref();
        let failed = |error| Error::io("attach", path, error);
        let metadata = fs::metadata(path).map_err(failed)?;
        if !metadata.is_file() || metadata.len() < 512 {
            let path = printable(path);
            return Err(Error::invalid(format!("{path} is not a file of 512 bytes or more")));
        }
        let real = path.canonicalize().map_err(failed)?;
        let mount = MountStatus::of(&real)?;
        sys::with_own_descriptors(|| {
            // The kernel keeps the descriptor that it is given, so the lock needs another.
            let lock = block::open(path)?;
            wait::lock(&lock, path, deadline)?;
            if let Some(open) = OpenLoop::of_file(path, &lock)? {
                return Self::keep(open, 0);
            }
            if has_server(mount.fs_type().as_bytes()) {
                let depth = real.strip_prefix(mount.mount_point()).unwrap_or(&real).iter().count();
                OpenLoop::require_not_attached_through_other_mount(
                    &real,
                    depth.max(1),
                    metadata.dev(),
                )?;
            }
            let file = File::options().read(true).write(true).open(path).map_err(failed)?;
            let backing = Backing::of_file(&file.metadata().map_err(failed)?);
            if backing != Backing::of_file(&lock.metadata().map_err(failed)?) {
                let message = format!("{} was replaced during the attach", printable(path));
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            // The kernel stores only this much of the name, and the end is the useful part.
            let name = real.as_os_str().as_bytes();
            let name = &name[name.len().saturating_sub(LO_NAME_SIZE as usize - 1)..];
            Self::configure(&file, backing, 0, name, deadline)
        })
    }

    /// Returns the loop device of `file`, if it has one.
    ///
    /// This briefly takes a lease on the file, so the process receives `SIGURG` if someone opens
    /// the file at that moment. A hung server under another loop device can delay the search only
    /// while something else has `file` open.
    ///
    /// # Errors
    ///
    /// Fails if `file` does not exist, or if the loop devices cannot be listed or queried. A failed
    /// search is never reported as `None`.
    pub fn find(file: impl AsRef<Path>) -> Result<Option<Self>> {
        let path = file.as_ref();
        let failed = |error| Error::io("examine", path, error);
        let metadata = fs::metadata(path).map_err(failed)?;
        if let Some(open) = OpenLoop::remembered(Backing::of_file(&metadata))? {
            return Ok(Some(open.into()));
        }
        // Opening a file of any other type can block or have side effects.
        let is_safe = metadata.is_file() || block::number_at(path)?.is_some();
        let flags = if is_safe { 0 } else { libc::O_PATH };
        sys::with_own_descriptors(|| {
            let file = File::options().read(true).custom_flags(flags).open(path).map_err(failed)?;
            Ok(OpenLoop::of_file(path, &file)?.map(Self::from))
        })
    }

    /// Returns the device node, such as `/dev/loop3`.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Resizes the device to the current size of its file, as `losetup --set-capacity` does.
    ///
    /// # Errors
    ///
    /// Fails if the device has been detached, or cannot be opened or resized.
    pub fn refresh_size(&self) -> Result<()> {
        let open = self.open()?.ok_or(Errno::NXIO);
        let refreshed = open.and_then(|file| sys::loop_set_capacity(file.as_fd()));
        refreshed.map_err(|errno| Error::io("resize", &self.path, errno))
    }

    /// Flushes the device and detaches it. Returns `Unchanged` if it was already detached.
    ///
    /// # Errors
    ///
    /// If the device is still in use after five seconds or at the deadline, the error is
    /// [`ErrorKind::Busy`] and names the user. The kernel then detaches the device when that user
    /// closes it, unless [`attach`](Self::attach) is called first. If the flush fails, the device
    /// is detached and the call returns that error.
    pub fn detach(&self, deadline: Instant) -> Result<Outcome> {
        let Some(open) = self.open()? else { return Ok(Outcome::Unchanged) };
        let in_sysfs = block::in_sysfs(block::number(&self.path)?);
        let listed = LoopEntry::at(in_sysfs.clone())?;
        // A flush that fails now would always fail, so it must not keep the device attached.
        let flushed = open.sync_all();
        sys::loop_clear(open.as_fd()).map_err(|e| Error::io("detach", &self.path, e))?;
        drop(open);
        // After the last close, the device reports itself as free while it still holds its file.
        // Only `/sys` shows the difference.
        let is_gone = || {
            Ok(match LoopEntry::at(in_sysfs.clone())? {
                None => true,
                // The device number has already been reused.
                Some(now) if Some(&now) != listed.as_ref() => !now.file.as_os_str().is_empty(),
                Some(_) if self.backing == Backing::Unreachable => false,
                Some(_) => OpenLoop::at(&self.path)?.is_some_and(|it| it.backing() != self.backing),
            })
        };
        let path = printable(&self.path);
        let pending = format!("{path} is set to detach when its last user closes it");
        match wait::until_true(wait::at_most(5, deadline), is_gone) {
            Ok(true) => {}
            Ok(false) => {
                return Err(
                    users::in_use(&self.path, OwnFiles::Reported, deadline).leaving(pending)
                );
            }
            Err(error) => return Err(error.leaving(pending)),
        }
        match flushed {
            Err(error) if self.backing != Backing::Unreachable => {
                Err(Error::io("flush", &self.path, error).leaving(format!("{path} was detached")))
            }
            _ => Ok(Outcome::Changed),
        }
    }

    /// Asks the kernel to detach the device once nothing has it open or mounted.
    pub(crate) fn detach_when_unused(&self) -> Result<()> {
        let Some(open) = self.open()? else { return Ok(()) };
        sys::loop_clear(open.as_fd()).map_err(|errno| Error::io("detach", &self.path, errno))
    }

    pub(crate) fn is_attached(&self) -> Result<bool> {
        Ok(self.open()?.is_some())
    }

    /// Opens the device. Returns `None` if it has been detached.
    fn open(&self) -> Result<Option<File>> {
        match OpenLoop::at(&self.path) {
            Err(error) if self.backing == Backing::Unreachable && error.is_broken() => {
                block::open(&self.path).map(Some)
            }
            open => Ok(open?.filter(|open| open.backing() == self.backing).map(|open| open.file)),
        }
    }

    /// Attaches a read-only view of a device that has none. The caller holds the device's lock.
    pub(crate) fn attach_view(device: &Path, deadline: Instant) -> Result<Self> {
        let backing = Backing::ViewOf(block::number(device)?);
        sys::with_own_descriptors(|| {
            Self::configure(&block::open(device)?, backing, READ_ONLY, VIEW, deadline)
        })
    }

    pub(crate) fn find_view(device: &Path) -> Result<Option<Self>> {
        Ok(OpenLoop::view_of(device)?.map(Self::from))
    }

    /// Finds the view of `device`, and cancels any pending detach so that it can be used again.
    pub(crate) fn keep_view(device: &Path) -> Result<Option<Self>> {
        OpenLoop::view_of(device)?.map(|open| Self::keep(open, READ_ONLY)).transpose()
    }

    /// Returns the device that `device` is a view of, or else `device` itself.
    pub(crate) fn behind(device: Device) -> Result<Device> {
        if device.major() == LOOP_MAJOR
            && let Some(listed) = LoopEntry::of(device)?
            && listed.is_read_only()?
            && let Some(Backing::ViewOf(viewed)) = listed.open()?.map(|open| open.backing())
        {
            return Ok(viewed);
        }
        Ok(device)
    }

    /// Returns the device that `/sys` listed, unless it has been detached since.
    pub(crate) fn of_listed(listed: &LoopEntry) -> Result<Option<Self>> {
        if listed.is_unreachable()? {
            return Ok(listed.node()?.map(|path| Self { path, backing: Backing::Unreachable }));
        }
        Ok(listed.open()?.map(Self::from))
    }

    /// Returns the devices whose backing files were named after this volume and have been deleted.
    pub(crate) fn of_deleted_files(volume_id: &str) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for listed in LoopEntry::all()?.unwrap_or_default() {
            if listed.is_deleted && names::is_named_after(&listed.file, volume_id) {
                found.extend(Self::of_listed(&listed)?);
            }
        }
        Ok(found)
    }

    /// Prepares an attached device for a new user.
    fn keep(mut open: OpenLoop, flags: u32) -> Result<Self> {
        let status = &mut open.status;
        if (status.lo_offset, status.lo_sizelimit, status.lo_flags & READ_ONLY) != (0, 0, flags) {
            let problem = "is already attached to the file, but read-only or to only a part of it";
            return Err(Error::device_busy(&open.path, problem, "detach it with `losetup -d`"));
        }
        // Cancel a pending detach, which would take the device away from the new user.
        if status.lo_flags & AUTOCLEAR != 0 {
            status.lo_flags &= !AUTOCLEAR;
            sys::loop_set_status(open.file.as_fd(), *status)
                .map_err(|errno| Error::io("cancel the pending detach of", &open.path, errno))?;
        }
        Ok(open.into())
    }

    fn configure(
        file: &File,
        backing: Backing,
        flags: u32,
        name: &[u8],
        deadline: Instant,
    ) -> Result<Self> {
        let control = block::open(Path::new("/dev/loop-control"))?;
        let path =
            wait::until(deadline, || loop_configure::configure(&control, file, flags, name))?;
        let message = "other processes took every free loop device until the deadline passed";
        Ok(Self { path: path.ok_or_else(|| Error::new(ErrorKind::TimedOut, message))?, backing })
    }
}

impl From<OpenLoop> for LoopDevice {
    fn from(open: OpenLoop) -> Self {
        Self { backing: open.backing(), path: open.path }
    }
}
