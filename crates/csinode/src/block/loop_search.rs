//! Finding a file's loop device without querying unrelated ones.
//!
//! Only `LOOP_GET_STATUS64` gives the inode of a backing file, and it blocks if that file's server
//! hangs. `/sys` gives the file's name without blocking. So the names decide which devices are
//! queried first, and a lease on the file proves that no device has it open.
//!
//! A *view* is a read-only loop device that this crate attaches to another block device, to publish
//! that device as a read-only block volume.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use linux_raw_sys::loop_device::{LO_FLAGS_READ_ONLY, loop_info64};
use mountns::Device;
use nodekit_types::text::printable;
use rustix::io::Errno;

use super::device::DeviceNode;
use crate::types::error::unless_absent;
use crate::types::names;
use crate::{Error, Result, block, sys, wait};

pub(super) const READ_ONLY: u32 = LO_FLAGS_READ_ONLY as u32;

/// The name that marks a read-only view of another device as one of ours.
pub(super) const VIEW: &[u8] = b"csinode read-only view\0";

/// What a loop device is attached to. It is not a path, because paths differ between namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Backing {
    File {
        device: u64,
        inode: u64,
    },
    ViewOf(Device),
    /// A file whose server has died, so that the kernel cannot identify it.
    Unreachable,
}

impl Backing {
    pub(super) fn of_file(metadata: &fs::Metadata) -> Self {
        Self::File { device: metadata.dev(), inode: metadata.ino() }
    }

    pub(super) fn of_loop(status: &loop_info64) -> Self {
        match status.lo_file_name.starts_with(VIEW) && status.lo_flags & READ_ONLY != 0 {
            true => Self::ViewOf(Device::from_raw(status.lo_rdevice)),
            false => Self::File { device: status.lo_device, inode: status.lo_inode },
        }
    }
}

/// An attached loop device, as `/sys` shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LoopEntry {
    in_sysfs: PathBuf,
    /// The path of the backing file, in the mount namespace that attached it.
    pub(crate) file: PathBuf,
    pub(crate) is_deleted: bool,
}

impl LoopEntry {
    /// Returns `None` if the device is free, or is not a loop device.
    pub(super) fn at(in_sysfs: PathBuf) -> Result<Option<Self>> {
        let name = match block::attribute(&in_sysfs.join("loop/backing_file")) {
            Err(error) if error.is(Errno::NAMETOOLONG) => Some(Vec::new()),
            other => other?,
        };
        Ok(name.map(|name| {
            let deleted = name.strip_suffix(b" (deleted)");
            let file = OsStr::from_bytes(deleted.unwrap_or(&name)).into();
            Self { in_sysfs, file, is_deleted: deleted.is_some() }
        }))
    }

    pub(crate) fn of(device: Device) -> Result<Option<Self>> {
        Self::at(block::in_sysfs(device))
    }

    /// Lists the attached loop devices. Returns `None` if `/sys` is not mounted.
    pub(crate) fn all() -> Result<Option<Vec<Self>>> {
        let Some(devices) = block::entries(Path::new("/sys/block"))? else { return Ok(None) };
        let mut all = Vec::new();
        for device in devices {
            if device.file_name().is_some_and(|name| name.as_bytes().starts_with(b"loop")) {
                all.extend(Self::at(device)?);
            }
        }
        Ok(Some(all))
    }

    pub(super) fn is_read_only(&self) -> Result<bool> {
        Ok(block::attribute(&self.in_sysfs.join("ro"))?.is_some_and(|flag| flag == b"1"))
    }

    pub(super) fn open(&self) -> Result<Option<OpenLoop>> {
        self.node()?.map_or(Ok(None), |node| OpenLoop::at(&node))
    }

    /// Whether the server of the backing file has died. This sends a request to that server.
    pub(crate) fn is_unreachable(&self) -> Result<bool> {
        match self.open().or_else(|_| self.open()) {
            Err(error) if error.is_broken() => Ok(true),
            other => other.map(|_| false),
        }
    }

    pub(crate) fn node(&self) -> Result<Option<PathBuf>> {
        block::number_of(&self.in_sysfs)?.map(block::node).transpose()
    }

    /// Returns the end of the path by which the file was attached, even if it was renamed since.
    pub(crate) fn original_name(&self) -> Result<Option<PathBuf>> {
        Ok(self.open()?.map(|open| {
            let name = open.status.lo_file_name.split(|byte| *byte == 0).next();
            OsStr::from_bytes(name.unwrap_or_default()).into()
        }))
    }

    /// Opens the loop device if it is the read-only view of `device`.
    fn open_if_view(&self, device: &DeviceNode) -> Result<Option<OpenLoop>> {
        if device.names.iter().any(|name| self.file.ends_with(name)) && self.is_read_only()? {
            let backing = Backing::ViewOf(device.number);
            return Ok(self.open()?.filter(|open| open.backing() == backing));
        }
        Ok(None)
    }

    fn open_if(&self, backing: Backing) -> Result<Option<OpenLoop>> {
        let open = self.open()?.filter(|open| open.backing() == backing);
        if open.is_some() {
            hints().insert(backing, self.clone());
        }
        Ok(open)
    }
}

/// The loop device on which each backing was last found. A hint is always verified before use.
fn hints() -> MutexGuard<'static, BTreeMap<Backing, LoopEntry>> {
    static HINTS: Mutex<BTreeMap<Backing, LoopEntry>> = Mutex::new(BTreeMap::new());
    let mut hints = HINTS.lock().unwrap_or_else(PoisonError::into_inner);
    if hints.len() > 65_536 {
        hints.clear();
    }
    hints
}

/// An open loop device. The kernel does not detach it while it is open.
pub(super) struct OpenLoop {
    pub(super) path: PathBuf,
    pub(super) file: File,
    pub(super) status: loop_info64,
}

impl OpenLoop {
    /// Returns `None` if the device is free or is being detached.
    pub(super) fn at(path: &Path) -> Result<Option<Self>> {
        let file = match File::open(path) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) => None,
            other => unless_absent("examine", path, other)?,
        };
        let Some(file) = file else { return Ok(None) };
        match sys::loop_status(file.as_fd()) {
            Ok(status) => Ok(Some(Self { path: path.to_owned(), file, status })),
            Err(Errno::NXIO) => Ok(None),
            Err(errno) => Err(Error::io("examine", path, errno)),
        }
    }

    pub(super) fn backing(&self) -> Backing {
        Backing::of_loop(&self.status)
    }

    /// Opens the device on which `backing` was last found, if it is still attached there.
    pub(super) fn remembered(backing: Backing) -> Result<Option<Self>> {
        let Some(hint) = hints().get(&backing).cloned() else { return Ok(None) };
        match LoopEntry::at(hint.in_sysfs.clone())? {
            Some(now) if now == hint => now.open_if(backing),
            _ => Ok(None),
        }
    }

    /// Finds the loop device of the file at `path`. `file` must be the caller's only descriptor for
    /// it.
    pub(super) fn of_file(path: &Path, file: &File) -> Result<Option<Self>> {
        let failed = |error: std::io::Error| Error::io("examine", path, error);
        let backing = Backing::of_file(&file.metadata().map_err(failed)?);
        let is_unused =
            || sys::is_only_open_file(file.as_fd()).map_err(|errno| failed(errno.into()));
        if is_unused()? {
            return Ok(None);
        }
        let path = path.canonicalize().map_err(failed)?;
        let unlisted = || Error::io("list the loop devices in", "/sys/block", Errno::NOENT);
        let mut devices = LoopEntry::all()?.ok_or_else(unlisted)?;
        devices.sort_by_cached_key(|device| Reverse(names::common_suffix_len(&device.file, &path)));
        let (likely, others): (Vec<_>, Vec<_>) =
            devices.into_iter().partition(|device| names::have_same_suffix(&device.file, &path));
        for device in likely {
            if let Some(open) = device.open_if(backing)? {
                return Ok(Some(open));
            }
        }
        // Whoever else has the file open may be about to close it.
        let soon = Instant::now() + Duration::from_millis(20);
        if others.is_empty() || wait::until_true(soon, is_unused)? {
            return Ok(None);
        }
        // A hard link or a bind mount gives the file another name.
        for device in others {
            match device.open_if(backing).or_else(|_| device.open_if(backing)) {
                // That device's file cannot be examined. If ours can, they are different files.
                Err(error) if error.is_broken() || error.is(Errno::ACCESS) => {
                    file.metadata().map_err(failed)?;
                }
                Ok(None) => {}
                found => return found,
            }
        }
        Ok(None)
    }

    /// Fails if a file on a FUSE or network filesystem may already be attached through another
    /// mount of that filesystem. It would have a different inode there, so only names can be
    /// compared. `depth` is the number of components of `path` below its mount point.
    pub(super) fn require_not_attached_through_other_mount(
        path: &Path,
        depth: usize,
        filesystem: u64,
    ) -> Result<()> {
        // For a file in the root of a share, the directory's name is just the mount point's.
        let is_known_by_name =
            depth == 1 && names::is_distinctive(path.file_name().unwrap_or_default());
        for listed in LoopEntry::all()?.unwrap_or_default() {
            let is_alike = names::common_suffix_len(&listed.file, path) > 0
                && (is_known_by_name || names::have_same_suffix(&listed.file, path));
            if listed.is_deleted || !is_alike || listed.is_unreachable()? {
                continue;
            }
            let Some(open) = listed.open()? else { continue };
            let other = open.status.lo_device;
            if other != filesystem && Device::from_raw(other).major() == 0 {
                let problem = format!(
                    "may already be attached through another mount of its filesystem: {} is backed \
                     by a file named {}. A second loop device would corrupt the file",
                    printable(&open.path),
                    printable(&listed.file)
                );
                let fix = "stop every workload that uses the volume, and give every \
                           process of the plugin the same mount of its files";
                return Err(Error::device_busy(path, &problem, fix));
            }
        }
        Ok(())
    }

    /// Finds the read-only view of the device whose node is at `path`.
    pub(super) fn view_of(path: &Path) -> Result<Option<Self>> {
        let device = DeviceNode::new(path, block::number(path)?)?;
        for listed in LoopEntry::all()?.unwrap_or_default() {
            if let Some(open) = listed.open_if_view(&device)? {
                return Ok(Some(open));
            }
        }
        Ok(None)
    }
}

impl DeviceNode {
    /// Returns the number of the device called `name`, if that is this device's read-only view.
    pub(super) fn view_named(&self, name: &OsStr) -> Result<Option<Device>> {
        if name.as_bytes().starts_with(b"loop")
            && let Some(listed) = LoopEntry::at(Path::new("/sys/block").join(name))?
            && let Some(view) = listed.open_if_view(self)?
        {
            return block::number(&view.path).map(Some);
        }
        Ok(None)
    }
}
