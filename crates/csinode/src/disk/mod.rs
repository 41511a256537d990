//! Formatting, checking and growing the filesystem on a block device.

mod apart;
mod check;
mod format;
mod program;
mod tools;

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use mountns::Options;
use nodekit_types::Outcome;

pub use self::format::Contents;
pub use self::tools::FsType;
use crate::users::{self, OwnFiles};
use crate::{Error, ErrorKind, Result, Source, block, sys, wait};

/// A block device, and how to make a filesystem on it.
///
/// A driver returns one in a [`Source`], and the node calls the rest. The calls are here for those
/// who need them alone. They take the right to open the device, util-linux's `blkid`, and the tools
/// of the [`FsType`], which run without a shell and are killed at the deadline.
///
/// Each call holds a `flock` on the device and hands it to the tools, so one that outlives a killed
/// plugin makes the next call wait. udev leaves a device alone while it is so locked.
///
/// ```no_run
/// use std::time::{Duration, Instant};
/// use csinode::{Disk, FsType};
///
/// let disk = Disk::new("/dev/vdb").fs_type(FsType::Xfs).format_args(["-m", "reflink=1"]);
/// disk.ensure_formatted(Instant::now() + Duration::from_secs(600))?;
/// # Ok::<(), csinode::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    path: PathBuf,
    pub(crate) fs_type: FsType,
    format_args: Vec<OsString>,
    pub(crate) options: Options,
    blank_is_noise: bool,
}

impl Disk {
    /// The device at `path`, which may be a symlink.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let (fs_type, format_args, options) = Default::default();
        Self { path: path.into(), fs_type, format_args, options, blank_is_noise: false }
    }

    /// Sets what a blank device is given, unless a request names a type. The default is ext4.
    #[must_use]
    pub fn fs_type(self, fs_type: FsType) -> Self {
        Self { fs_type, ..self }
    }

    /// Sets further arguments for mkfs. An `-E` for ext4 replaces ours, so include `nodiscard`.
    #[must_use]
    pub fn format_args(self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { format_args: args.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets the driver's own mount options. The request's mount flags come after them.
    #[must_use]
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Says that a new volume of this storage does not read as zeros, as with encryption.
    ///
    /// A device that can be read and has no signature then counts as blank, and so does a filesystem
    /// whose superblock was destroyed.
    #[must_use]
    pub fn blank_is_noise(self, blank_is_noise: bool) -> Self {
        Self { blank_is_noise, ..self }
    }

    /// Its path.
    pub fn path(&self) -> &Path {
        &self.path
    }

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
        let mount_point = users::writable_mount(&self.path)?;
        if mount_point.is_none() {
            locked.require_unused(deadline)?;
        }
        locked.grow(locked.fs_type(deadline)?, mount_point.as_deref(), deadline)
    }

    pub(crate) fn lock(&self, deadline: Instant) -> Result<Locked<'_>> {
        block::number(&self.path)?;
        // Absolute, so that no program takes it for a flag.
        let path = self.path.canonicalize().map_err(|e| Error::io("open", &self.path, e))?;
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
        Ok(Locked { disk: self, path, file, size })
    }
}

/// A device that none of our tools is working on.
pub(crate) struct Locked<'a> {
    disk: &'a Disk,
    pub(crate) path: PathBuf,
    file: File,
    size: u64,
}

impl Locked<'_> {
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

    fn fs_type(&self, deadline: Instant) -> Result<FsType> {
        match self.contents(deadline)? {
            Contents::Filesystem(name) => name.parse(),
            other => Err(self.refuse(&other, None)),
        }
    }

    fn read_into(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.file.read_exact_at(buffer, offset).map_err(|error| {
            let fault = format!("cannot be read at byte {offset}, and was left as it is: {error}");
            let fix = "restore the path to the storage, then call again";
            Error::refusal(ErrorKind::Unavailable, "device-unreadable", &self.path, fault, fix)
        })
    }

    fn read<const N: usize>(&self, offset: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_into(&mut bytes, offset).map(|()| bytes)
    }
}
