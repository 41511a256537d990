//! Files as block devices.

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

use super::loop_search::{Backing, LoopEntry, OpenLoop, READ_ONLY, VIEW};
use super::{loop_configure, names, users};
use crate::{Error, ErrorKind, Result, block, sys, wait};

const AUTOCLEAR: u32 = LO_FLAGS_AUTOCLEAR as u32;
const LOOP_MAJOR: u32 = 7;

/// A loop device, which shows a file as a block device.
///
/// It is found by its file's inode, so from any process and after a restart. Dropping it does not
/// detach it. It takes real root, `/dev/loop-control`, `/sys` and Linux 5.8.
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoopDevice {
    path: PathBuf,
    backing: Backing,
}

impl LoopDevice {
    /// The writable device of `file`, which is attached if there is none.
    ///
    /// Threads and processes that race get the same device: each takes a `flock` on the file.
    ///
    /// On a FUSE or network filesystem, a file is [`ErrorKind::Busy`] if one of the same name has a
    /// device through another mount, since the two may be one file.
    pub fn attach(file: impl AsRef<Path>, deadline: Instant) -> Result<Self> {
        let path = file.as_ref();
        let metadata = fs::metadata(path).map_err(|error| Error::io("attach", path, error))?;
        if !metadata.is_file() || metadata.len() < 512 {
            let path = printable(path);
            return Err(Error::invalid(format!("{path} is not a file of 512 bytes or more")));
        }
        let real = path.canonicalize().map_err(|error| Error::io("attach", path, error))?;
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
                OpenLoop::require_no_twin(&real, depth.max(1), metadata.dev())?;
            }
            let failed = |error| Error::io("attach", path, error);
            let file = File::options().read(true).write(true).open(path).map_err(failed)?;
            let backing = Backing::of_file(&file.metadata().map_err(failed)?);
            if backing != Backing::of_file(&lock.metadata().map_err(failed)?) {
                let message = format!("{} was replaced while it was attached", printable(path));
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            // The kernel keeps this much of a name, and the end says most.
            let name = real.as_os_str().as_bytes();
            let name = &name[name.len().saturating_sub(LO_NAME_SIZE as usize - 1)..];
            Self::configure(&file, backing, 0, name, deadline)
        })
    }

    /// The device of `file`, if it has one. If that cannot be told, it is an error.
    ///
    /// It takes a lease on the file for a moment, and the process gets a `SIGURG` if someone opens
    /// the file just then. A hung server under another loop device can delay it only while something
    /// else has `file` open.
    pub fn find(file: impl AsRef<Path>) -> Result<Option<Self>> {
        let path = file.as_ref();
        let failed = |error| Error::io("examine", path, error);
        let metadata = fs::metadata(path).map_err(failed)?;
        if let Some(open) = OpenLoop::remembered(Backing::of_file(&metadata))? {
            return Ok(Some(open.into()));
        }
        // Opening a file of another type can block, or set a device going.
        let is_safe = metadata.is_file() || block::number_at(path)?.is_some();
        let flags = if is_safe { 0 } else { libc::O_PATH };
        sys::with_own_descriptors(|| {
            let file = File::options().read(true).custom_flags(flags).open(path).map_err(failed)?;
            Ok(OpenLoop::of_file(path, &file)?.map(Self::from))
        })
    }

    /// Its node, such as `/dev/loop3`.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes it as large as its file now is.
    pub fn refresh_size(&self) -> Result<()> {
        let open = self.open()?.ok_or(Errno::NXIO);
        let refreshed = open.and_then(|file| sys::loop_set_capacity(file.as_fd()));
        refreshed.map_err(|errno| Error::io("resize", &self.path, errno))
    }

    /// Writes out what it has cached, and detaches it unless it has been.
    ///
    /// If it is still in use after five seconds, the error is [`ErrorKind::Busy`] and names the
    /// holder. The kernel then detaches it when that lets go, unless it is ensured again first.
    pub fn detach(&self, deadline: Instant) -> Result<Outcome> {
        let Some(open) = self.open()? else { return Ok(Outcome::Unchanged) };
        let in_sysfs = block::in_sysfs(block::number(&self.path)?);
        let listed = LoopEntry::at(in_sysfs.clone())?;
        // A write that fails now would fail for ever, and must not keep the device attached.
        let flushed = open.sync_all();
        sys::loop_clear(open.as_fd()).map_err(|e| Error::io("detach", &self.path, e))?;
        drop(open);
        // Between the last close and letting go of its file, it answers as a free device does, and
        // only `/sys` shows the difference.
        let is_gone = || {
            let is_gone = match LoopEntry::at(in_sysfs.clone())? {
                None => true,
                // Someone else has its number already.
                Some(now) if Some(&now) != listed.as_ref() => !now.file.as_os_str().is_empty(),
                Some(_) if self.backing == Backing::Unreachable => false,
                Some(_) => OpenLoop::at(&self.path)?.is_some_and(|it| it.backing() != self.backing),
            };
            Ok(is_gone.then_some(()))
        };
        let waited = wait::until(wait::at_most(5, deadline), is_gone);
        if let Err(error) = waited.and_then(|it| it.ok_or_else(|| self.in_use(deadline))) {
            let device = printable(&self.path);
            return Err(error.keeping(format!("the request to detach {device} at its last close")));
        }
        if self.backing == Backing::Unreachable {
            return Ok(Outcome::Changed);
        }
        flushed.map_err(|error| {
            let error = Error::io("write out the last data of", &self.path, error);
            error.keeping(format!("the detaching of {}", printable(&self.path)))
        })?;
        Ok(Outcome::Changed)
    }

    /// Has the kernel detach it once nothing has it open or mounted.
    pub(crate) fn detach_when_unused(&self) -> Result<()> {
        let Some(open) = self.open()? else { return Ok(()) };
        sys::loop_clear(open.as_fd()).map_err(|errno| Error::io("detach", &self.path, errno))
    }

    fn in_use(&self, deadline: Instant) -> Error {
        users::in_use(&self.path, users::OwnFiles::Named, deadline)
    }

    pub(crate) fn is_attached(&self) -> Result<bool> {
        Ok(self.open()?.is_some())
    }

    /// `None` if it has been detached.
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

    /// As [`find_view`](Self::find_view), for a new user.
    pub(crate) fn keep_view(device: &Path) -> Result<Option<Self>> {
        OpenLoop::view_of(device)?.map(|open| Self::keep(open, READ_ONLY)).transpose()
    }

    /// The device that `device` is a view of, or else `device` itself.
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

    /// The device that `/sys` showed, unless it has been detached since.
    pub(crate) fn of_listed(listed: &LoopEntry) -> Result<Option<Self>> {
        if listed.is_unreachable()? {
            return Ok(listed.node()?.map(|path| Self { path, backing: Backing::Unreachable }));
        }
        Ok(listed.open()?.map(Self::from))
    }

    /// The devices whose files were named after this volume, and have been deleted.
    pub(crate) fn of_deleted_files(volume_id: &str) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for listed in LoopEntry::all()?.unwrap_or_default() {
            if listed.is_deleted && names::is_named_after(&listed.file, volume_id) {
                found.extend(Self::of_listed(&listed)?);
            }
        }
        Ok(found)
    }

    /// Makes an attached device ready for a new user.
    fn keep(mut open: OpenLoop, flags: u32) -> Result<Self> {
        let status = &mut open.status;
        if (status.lo_offset, status.lo_sizelimit, status.lo_flags & READ_ONLY) != (0, 0, flags) {
            let fault = "already shows the file, but read-only or in part";
            let fix = "detach it with `losetup -d`";
            return Err(Error::refusal(ErrorKind::Busy, "device-busy", &open.path, fault, fix));
        }
        // A detach that is waiting for the last close would pull it from under the new user.
        if status.lo_flags & AUTOCLEAR != 0 {
            status.lo_flags &= !AUTOCLEAR;
            sys::loop_set_status(open.file.as_fd(), *status)
                .map_err(|errno| Error::io("keep", &open.path, errno))?;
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
        let message = "others took each free loop device first, until the deadline";
        Ok(Self { path: path.ok_or_else(|| Error::new(ErrorKind::TimedOut, message))?, backing })
    }
}

impl From<OpenLoop> for LoopDevice {
    fn from(open: OpenLoop) -> Self {
        Self { backing: open.backing(), path: open.path }
    }
}
