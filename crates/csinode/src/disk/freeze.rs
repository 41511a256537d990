//! Freezing a filesystem for a snapshot, so that it is thawed even if the plugin is killed.
//!
//! A freeze outlives its process, and the kernel does not say what is frozen. So a record is made
//! before each freeze, and removed after the thaw. It is an empty file named `BOOT_ID.MAJOR.MINOR`,
//! which other releases read. Its maker holds a `flock` on it, so a record that can be locked has
//! been abandoned. A frozen filesystem keeps its device, so the number still names it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Instant;

use mountns::shared::is_device_gone;
use mountns::{Device, MountStatus};
use nodekit_types::{Finding, Report, Severity};
use rustix::fs::{FlockOperation, flock};
use rustix::io::{Errno, retry_on_intr};

use super::locked::require_unclaimed;
use crate::block::users;
use crate::types::error::{finding_at, unless_absent};
use crate::{Error, ErrorKind, Result, block, sys, wait};

/// Freezes the filesystems on block devices, and thaws those that a killed plugin left frozen.
///
/// Open one when the plugin starts, before it serves. It requires `CAP_SYS_ADMIN`.
///
/// ```no_run
/// use std::time::{Duration, Instant};
/// use csinode::Freezer;
///
/// let freezer = Freezer::open("/csi/frozen")?;
/// eprint!("{}", freezer.report());
///
/// let frozen = freezer.freeze("/dev/vdb", Instant::now() + Duration::from_secs(60))?;
/// // Take the snapshot here. Every write to the filesystem waits meanwhile.
/// frozen.thaw()?;
/// # Ok::<(), csinode::Error>(())
/// ```
#[doc(alias("fsfreeze", "FIFREEZE"))]
#[derive(Clone, Debug)]
pub struct Freezer {
    directory: PathBuf,
    boot_id: String,
    report: Report,
}

impl Freezer {
    /// Thaws every filesystem that is recorded in `directory` and whose plugin process has gone. If
    /// that process is still running, as during an upgrade, a thread waits and does so if it dies.
    ///
    /// The plugin's next process must get the same directory, so it cannot be in a container's own
    /// filesystem. It is created when it is first needed, and other files in it are left alone.
    ///
    /// # Errors
    ///
    /// Fails if the directory or the kernel's boot ID cannot be read. A filesystem that cannot be
    /// thawed is in the [`report`](Self::report), so that the plugin can serve the others.
    pub fn open(directory: impl Into<PathBuf>) -> Result<Self> {
        let (directory, file) = (directory.into(), "/proc/sys/kernel/random/boot_id");
        let boot_id = fs::read_to_string(file).map_err(|error| Error::io("read", file, error))?;
        let (boot_id, mut report) = (boot_id.trim().to_owned(), Report::new());
        for path in block::entries(&directory)?.unwrap_or_default() {
            let Some((boot, device)) = parse_name(&path) else { continue };
            if boot != boot_id {
                unless_absent("remove", &path, fs::remove_file(&path))?;
                continue;
            }
            report.extend(recover(&path, device).unwrap_or_else(|error| {
                let message = format!("the filesystem on {device} may still be frozen: {error}");
                let fix = "mount it if it is not mounted, and run `fsfreeze --unfreeze` on it";
                Some(Finding::new(Severity::Error, "not-thawed", message).with_fix(fix))
            }));
        }
        Ok(Self { directory, boot_id, report })
    }

    /// Returns what [`open`](Self::open) did: the warning `thawed` or the error `not-thawed` for
    /// each filesystem that had been left frozen.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Writes out everything that is cached for `device`, and freezes its filesystem if it has one
    /// mounted. The users of a block volume cannot be stopped, so a copy of one is consistent only
    /// if it is atomic or they are idle.
    ///
    /// It first waits for any mkfs, fsck or resize of the device. The deadline limits only the
    /// waiting, because the kernel's writing cannot be interrupted.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Busy`]: something else has frozen the filesystem, or the device is in use
    ///   and its filesystem is not mounted in this namespace.
    /// - [`ErrorKind::Unsupported`]: the filesystem cannot be frozen.
    /// - [`ErrorKind::Precondition`]: the device is missing, or the records are on it.
    /// - [`ErrorKind::StillRunning`]: the device is still locked at the deadline.
    pub fn freeze(&self, device: impl AsRef<Path>, deadline: Instant) -> Result<Frozen> {
        let path = device.as_ref();
        let (number, device) = (block::number(path)?, block::open(path)?);
        wait::lock(&device, path, deadline)?;
        let Some(root) = users::open_filesystem(path)? else {
            require_unclaimed(path, deadline)?;
            device.sync_all().map_err(|error| Error::io("write out", path, error))?;
            return Ok(Frozen { freeze: None, _device: device });
        };
        let (record, was_there) = self.record(&root, path, number, deadline)?;
        let freeze = Freeze { root, record, device: path.to_owned() };
        let failure = match retry_on_intr(|| sys::freeze(freeze.root.as_fd())) {
            Ok(()) => return Ok(Frozen { freeze: Some(freeze), _device: device }),
            // A killed plugin froze it, and its freeze is now ours.
            Err(Errno::BUSY) if was_there => {
                return Ok(Frozen { freeze: Some(freeze), _device: device });
            }
            Err(Errno::BUSY) => {
                let fix = "wait for the backup that froze it, or run `fsfreeze --unfreeze`";
                Error::device_busy(path, "has been frozen by something else", fix)
            }
            Err(Errno::OPNOTSUPP) => {
                let message = format!("the filesystem on {number} cannot be frozen");
                Error::new(ErrorKind::Unsupported, message)
            }
            Err(errno) => Error::io("freeze the filesystem on", path, errno),
        };
        match was_there {
            true => Err(failure),
            false => Err(failure.unless_undone("Its record remains", freeze.record.remove())),
        }
    }

    /// Makes and locks the record of a device, and returns whether it was already there.
    fn record(
        &self,
        root: &File,
        device: &Path,
        number: Device,
        deadline: Instant,
    ) -> Result<(Record, bool)> {
        let directory = &self.directory;
        let made = DirBuilder::new().recursive(true).mode(0o700).create(directory);
        made.map_err(|error| Error::io("create", directory, error))?;
        if MountStatus::of(directory)?.device() == users::status_of(root)?.device() {
            let problem = "holds the records of what is frozen, so it cannot be frozen itself";
            let fix = "keep the records on another filesystem";
            return Err(Error::precondition("freeze-records-on-device", device, problem, fix));
        }
        let path =
            directory.join(format!("{}.{}.{}", self.boot_id, number.major(), number.minor()));
        let failed = |error| Error::io("create", &path, error);
        loop {
            let (opened, was_there) = match File::create_new(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    (unless_absent("open", &path, File::open(&path))?, true)
                }
                created => (Some(created.map_err(failed)?), false),
            };
            let Some(file) = opened else { continue };
            wait::lock(&file, &path, deadline)?;
            // A plugin that is starting may have locked it first, and removed it.
            let record = Record { path: path.clone(), file };
            if record.exists()? {
                return Ok((record, was_there));
            }
        }
    }
}

fn parse_name(record: &Path) -> Option<(&str, Device)> {
    let (boot_id, device) = record.file_name()?.to_str()?.split_once('.')?;
    let (major, minor) = device.split_once('.')?;
    let device = Device::new(major.parse().ok()?, minor.parse().ok()?);
    (boot_id.len() == 36).then_some((boot_id, device))
}

/// Thaws the device of the record at `path`, now or once its maker has gone.
fn recover(path: &Path, device: Device) -> Result<Option<Finding>> {
    let Some(file) = unless_absent("open", path, File::open(path))? else { return Ok(None) };
    let record = Record { path: path.to_owned(), file };
    match flock(&record.file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => record.thaw_abandoned(device),
        Err(Errno::AGAIN) => {
            // After a failure here the record remains, for the next freeze or the next start.
            let wait = move || {
                if retry_on_intr(|| flock(&record.file, FlockOperation::LockExclusive)).is_ok() {
                    let _ = record.thaw_abandoned(device);
                }
            };
            let waiting = thread::Builder::new().spawn(wait);
            waiting.map(|_| None).map_err(|error| Error::io("wait for", path, error))
        }
        Err(errno) => Err(Error::io("lock", path, errno)),
    }
}

/// The record of one freeze.
#[derive(Debug)]
struct Record {
    path: PathBuf,
    file: File,
}

impl Record {
    fn exists(&self) -> Result<bool> {
        let metadata = self.file.metadata().map_err(|e| Error::io("examine", &self.path, e))?;
        Ok(metadata.nlink() > 0)
    }

    fn remove(&self) -> Result<()> {
        unless_absent("remove", &self.path, fs::remove_file(&self.path)).map(drop)
    }

    /// The caller has locked the record.
    fn thaw_abandoned(self, number: Device) -> Result<Option<Finding>> {
        if !self.exists()? {
            return Ok(None);
        }
        if is_device_gone(number)? {
            return self.remove().map(|()| None);
        }
        let device = block::node(number)?;
        let Some(root) = users::open_filesystem(&device)? else {
            // A frozen filesystem claims its device even after its last unmount.
            require_unclaimed(&device, Instant::now())?;
            return self.remove().map(|()| None);
        };
        let text = "had been left frozen by a plugin that was killed, and was thawed";
        let thawed = finding_at(Severity::Warning, "thawed", &device, text);
        Ok(Freeze { root, record: self, device }.thaw()?.then_some(thawed))
    }
}

#[derive(Debug)]
struct Freeze {
    /// While this is open, an unmount fails, and so cannot put the filesystem out of reach.
    root: File,
    record: Record,
    device: PathBuf,
}

impl Freeze {
    /// Returns whether the filesystem was still frozen.
    fn thaw(self) -> Result<bool> {
        let was_frozen = match retry_on_intr(|| sys::thaw(self.root.as_fd())) {
            Ok(()) => true,
            Err(Errno::INVAL) => false,
            Err(errno) => {
                let error = Error::io("thaw the filesystem on", &self.device, errno);
                return Err(error.leaving("It is still frozen"));
            }
        };
        self.record.remove().map(|()| was_frozen)
    }
}

/// A device that is ready to be copied. Dropping it thaws the filesystem, and ignores any error.
/// [`Freezer`] has an example.
#[derive(Debug)]
#[must_use = "dropping it thaws the filesystem"]
pub struct Frozen {
    freeze: Option<Freeze>,
    /// Its `flock` keeps mkfs, fsck and the resize tools away.
    _device: File,
}

impl Frozen {
    /// Thaws the filesystem. Keep the snapshot only if this succeeds.
    ///
    /// # Errors
    ///
    /// The kind is [`ErrorKind::Unavailable`] if something else thawed the filesystem first, so that
    /// a copy may be inconsistent. If the thaw itself fails, the next [`Freezer::open`] tries again.
    pub fn thaw(mut self) -> Result<()> {
        if self.freeze.take().map(Freeze::thaw).transpose()? == Some(false) {
            let message = "something else thawed the filesystem while it was being copied";
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        Ok(())
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = self.freeze.take().map(Freeze::thaw);
    }
}
