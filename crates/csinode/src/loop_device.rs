//! Files as block devices.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use linux_raw_sys::loop_device::{LO_FLAGS_AUTOCLEAR, LO_FLAGS_READ_ONLY, loop_info64};
use mountns::{Device, Holders};
use nodekit_types::Outcome;
use nodekit_types::text::printable;
use rustix::io::Errno;

use crate::{Error, ErrorKind, Result, block, sys, wait};

const AUTOCLEAR: u32 = LO_FLAGS_AUTOCLEAR as u32;
const READ_ONLY: u32 = LO_FLAGS_READ_ONLY as u32;
const LOOP_MAJOR: u32 = 7;

/// The name that marks a read-only view of another device as one of ours.
const VIEW: &[u8] = b"csinode read-only view\0";

/// What is behind a loop device. A path would not do: it differs from one namespace to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Backing {
    File { device: u64, inode: u64 },
    ViewOf(Device),
}

impl Backing {
    fn of_file(metadata: &fs::Metadata) -> Self {
        Self::File { device: metadata.dev(), inode: metadata.ino() }
    }

    fn of_loop(status: &loop_info64) -> Self {
        match status.lo_file_name.starts_with(VIEW) && status.lo_flags & READ_ONLY != 0 {
            true => Self::ViewOf(Device::from_raw(status.lo_rdevice)),
            false => Self::File { device: status.lo_device, inode: status.lo_inode },
        }
    }
}

/// Where each backing was last seen, to look there before searching. It is never trusted.
fn hints() -> MutexGuard<'static, BTreeMap<Backing, PathBuf>> {
    static HINTS: Mutex<BTreeMap<Backing, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut hints = HINTS.lock().unwrap_or_else(PoisonError::into_inner);
    if hints.len() > 65_536 {
        hints.clear();
    }
    hints
}

/// A loop device that stays as it is for as long as it is open.
struct Open {
    path: PathBuf,
    file: File,
    status: loop_info64,
}

impl Open {
    /// `None` if it is free or on its way to being so, or if its file can no longer be examined.
    /// That is then not the file which the caller has just examined, and one dead server must not
    /// stop the search for every other volume.
    fn at(path: &Path) -> Result<Option<Self>> {
        let file = match File::open(path) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.map_err(|error| Error::io("examine", path, error))?,
        };
        match sys::loop_status(file.as_fd()) {
            Ok(status) => Ok(Some(Self { path: path.to_owned(), file, status })),
            Err(errno @ (Errno::PERM | Errno::NOMEM | Errno::INTR)) => {
                Err(Error::io("examine", path, errno))
            }
            Err(_) => Ok(None),
        }
    }

    fn with(path: &Path, backing: Backing) -> Result<Option<Self>> {
        Ok(Self::at(path)?.filter(|open| Backing::of_loop(&open.status) == backing))
    }

    fn find(backing: Backing) -> Result<Option<Self>> {
        let hint = hints().get(&backing).cloned();
        if let Some(open) = hint.and_then(|path| Self::with(&path, backing).ok()?) {
            return Ok(Some(open));
        }
        let unlisted = |error| Error::io("list the loop devices in", "/sys/block", error);
        for entry in fs::read_dir("/sys/block").map_err(unlisted)? {
            let entry = entry.map_err(unlisted)?;
            if !entry.file_name().as_bytes().starts_with(b"loop")
                || !entry.path().join("loop").exists()
            {
                continue;
            }
            let Some(path) = node(&entry.path())? else { continue };
            if let Some(open) = Self::with(&path, backing)? {
                hints().insert(backing, path);
                return Ok(Some(open));
            }
        }
        Ok(None)
    }
}

/// The node of the device with this directory in `/sys`, unless it has just been removed.
fn node(in_sysfs: &Path) -> Result<Option<PathBuf>> {
    let number = fs::read_to_string(in_sysfs.join("dev")).ok().and_then(|text| {
        let (major, minor) = text.trim().split_once(':')?;
        Some(Device::new(major.parse().ok()?, minor.parse().ok()?))
    });
    number.map(block::node).transpose()
}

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
    pub fn attach(file: impl AsRef<Path>, deadline: Instant) -> Result<Self> {
        let path = file.as_ref();
        let metadata = fs::metadata(path).map_err(|error| Error::io("attach", path, error))?;
        if !metadata.is_file() || metadata.len() < 512 {
            let path = printable(path);
            return Err(Error::invalid(format!("{path} is not a file of 512 bytes or more")));
        }
        // The kernel keeps the descriptor that it is given, so the lock needs another.
        let lock = block::open(path)?;
        wait::lock(&lock, path, deadline)?;
        let opened = File::options().read(true).write(true).open(path);
        let opened = opened.and_then(|file| Ok((Backing::of_file(&file.metadata()?), file)));
        let (backing, file) = opened.map_err(|error| Error::io("attach", path, error))?;
        Self::attach_file(&file, backing, 0, path.as_os_str().as_bytes(), deadline)
    }

    /// The device of `file`, if it has one.
    pub fn find(file: impl AsRef<Path>) -> Result<Option<Self>> {
        let path = file.as_ref();
        let metadata = fs::metadata(path).map_err(|error| Error::io("examine", path, error))?;
        Self::with(Backing::of_file(&metadata))
    }

    /// Its node, such as `/dev/loop3`.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes it as large as its file now is.
    pub fn refresh_size(&self) -> Result<()> {
        let open = Open::with(&self.path, self.backing)?.ok_or(Errno::NXIO);
        let refreshed = open.and_then(|open| sys::loop_set_capacity(open.file.as_fd()));
        refreshed.map_err(|errno| Error::io("resize", &self.path, errno))
    }

    /// Writes out what it has cached, and detaches it unless it has been.
    ///
    /// If it is still in use after five seconds, the error is [`ErrorKind::Busy`] and names the
    /// holder. The kernel then detaches it when that lets go, unless it is ensured again first.
    pub fn detach(&self, deadline: Instant) -> Result<Outcome> {
        let Some(open) = Open::with(&self.path, self.backing)? else {
            return Ok(Outcome::Unchanged);
        };
        // A write that fails now would fail for ever, and must not keep the device attached.
        let flushed = open.file.sync_all();
        sys::loop_clear(open.file.as_fd()).map_err(|e| Error::io("detach", &self.path, e))?;
        drop(open);
        // Between the last close and letting go of its file, it answers as a free device does, and
        // only `/sys` shows the difference.
        let in_sysfs = Path::new("/sys/block").join(self.path.file_name().unwrap_or_default());
        let is_gone = || {
            let is_gone = match Open::at(&self.path)? {
                Some(open) => Backing::of_loop(&open.status) != self.backing,
                None => !in_sysfs.join("loop").exists(),
            };
            Ok(is_gone.then_some(()))
        };
        if wait::until(wait::at_most(5, deadline), is_gone)?.is_none() {
            return Err(in_use(&self.path, deadline));
        }
        hints().remove(&self.backing);
        flushed.map_err(|error| Error::io("write out the last data of", &self.path, error))?;
        Ok(Outcome::Changed)
    }

    /// The read-only view of a device, which is attached if there is none. The caller holds the
    /// device's lock.
    pub(crate) fn attach_view(device: &Path, deadline: Instant) -> Result<Self> {
        let backing = Backing::ViewOf(block::number(device)?);
        Self::attach_file(&block::open(device)?, backing, READ_ONLY, VIEW, deadline)
    }

    pub(crate) fn find_view(device: Device) -> Result<Option<Self>> {
        match Path::new("/dev/loop-control").exists() {
            true => Self::with(Backing::ViewOf(device)),
            false => Ok(None),
        }
    }

    /// The device that `device` is a view of, or else `device` itself.
    pub(crate) fn behind(device: Device) -> Result<Device> {
        if device.major() != LOOP_MAJOR || block::is_gone(device) {
            return Ok(device);
        }
        Ok(match Open::at(&block::node(device)?)?.map(|open| Backing::of_loop(&open.status)) {
            Some(Backing::ViewOf(viewed)) => viewed,
            _ => device,
        })
    }

    fn with(backing: Backing) -> Result<Option<Self>> {
        Ok(Open::find(backing)?.map(|open| Self { path: open.path, backing }))
    }

    fn attach_file(
        file: &File,
        backing: Backing,
        flags: u32,
        name: &[u8],
        deadline: Instant,
    ) -> Result<Self> {
        if let Some(Open { path, file, mut status }) = Open::find(backing)? {
            if (status.lo_offset, status.lo_sizelimit, status.lo_flags & READ_ONLY) != (0, 0, flags)
            {
                let fault = "already shows the file, but read-only or in part";
                let fix = "detach it with `losetup -d`";
                return Err(Error::refusal(ErrorKind::Busy, "device-busy", &path, fault, fix));
            }
            // A detach that is waiting for the last close would pull it from under the new user.
            if status.lo_flags & AUTOCLEAR != 0 {
                status.lo_flags &= !AUTOCLEAR;
                sys::loop_set_status(file.as_fd(), status)
                    .map_err(|e| Error::io("keep", &path, e))?;
            }
            return Ok(Self { path, backing });
        }
        let control = block::open(Path::new("/dev/loop-control"))?;
        let path = wait::until(deadline, || configure_free(&control, file, flags, name))?;
        let message = "others took each free loop device first, until the deadline";
        let path = path.ok_or_else(|| Error::new(ErrorKind::TimedOut, message))?;
        hints().insert(backing, path.clone());
        Ok(Self { path, backing })
    }
}

/// Attaches `file` to a free device. `None` if another process took that device first.
fn configure_free(control: &File, file: &File, flags: u32, name: &[u8]) -> Result<Option<PathBuf>> {
    // The kernel offers every asker the same device, so this process's threads take turns.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let number = sys::loop_get_free(control.as_fd())
        .map_err(|errno| Error::io("get a free device from", "/dev/loop-control", errno))?;
    let in_sysfs = PathBuf::from(format!("/sys/block/loop{number}"));
    let Some(path) = node(&in_sysfs)? else { return Ok(None) };
    let device = File::options().read(true).write(true).open(&path);
    let configured =
        device.and_then(|it| Ok(sys::loop_configure(it.as_fd(), file.as_fd(), flags, name)?));
    match configured.as_ref().map_err(Errno::from_io_error) {
        Ok(()) => Ok(Some(path)),
        Err(Some(Errno::BUSY | Errno::NXIO | Errno::NOENT)) => Ok(None),
        Err(Some(Errno::INVAL | Errno::NOTTY)) => {
            let message = "the kernel refuses LOOP_CONFIGURE, which takes Linux 5.8 and a file on \
                           a filesystem that can back a loop device";
            Err(Error::new(ErrorKind::Unsupported, message))
        }
        Err(_) => configured.map(|()| None).map_err(|error| Error::io("attach", &path, error)),
    }
}

/// The error for a device that something else holds, with the holder if it can be found.
pub(crate) fn in_use(device: &Path, deadline: Instant) -> Error {
    let search = |number| Holders::of_device(number, wait::at_most(5, deadline)).ok();
    let fault = match block::number_at(device).and_then(search) {
        Some(holders) => format!("is still in use: {holders}"),
        None => "is still in use".to_owned(),
    };
    let fix = "stop what holds it; a container that was given the volumes' directory without \
               propagation keeps a copy of each mount";
    Error::refusal(ErrorKind::Busy, "device-busy", device, fault, fix)
}
