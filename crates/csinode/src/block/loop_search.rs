//! Finding a loop device without asking any that is unrelated.
//!
//! Only `LOOP_GET_STATUS64` tells which inode is behind a device, and it waits for the server of that
//! file. `/sys` gives the file's name without waiting. So names choose which devices are asked first,
//! and a lease on the file proves that none has it.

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

use super::names;
use crate::types::error::unless_absent;
use crate::{Error, ErrorKind, Result, block, sys, wait};

pub(super) const READ_ONLY: u32 = LO_FLAGS_READ_ONLY as u32;

/// The name that marks a read-only view of another device as one of ours.
pub(super) const VIEW: &[u8] = b"csinode read-only view\0";

/// What is behind a loop device. A path would not do: it differs from one namespace to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Backing {
    File {
        device: u64,
        inode: u64,
    },
    ViewOf(Device),
    /// A file whose server has died, so that the kernel cannot say which it is.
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
    /// Its file, by the path in the mount namespace that attached it.
    pub(crate) file: PathBuf,
    pub(crate) is_deleted: bool,
}

impl LoopEntry {
    /// `None` if it is free, or no loop device.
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

    /// Every one. `None` if `/sys` is not mounted.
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

    /// Whether its file's server has died. This asks that server.
    pub(crate) fn is_unreachable(&self) -> Result<bool> {
        match self.open().or_else(|_| self.open()) {
            Err(error) if error.is_broken() => Ok(true),
            other => other.map(|_| false),
        }
    }

    pub(crate) fn node(&self) -> Result<Option<PathBuf>> {
        block::number_of(&self.in_sysfs)?.map(block::node).transpose()
    }

    /// The end of the path by which its file was attached, whatever the file is called now.
    pub(crate) fn first_name(&self) -> Result<Option<PathBuf>> {
        Ok(self.open()?.map(|open| {
            let name = open.status.lo_file_name.split(|byte| *byte == 0).next();
            OsStr::from_bytes(name.unwrap_or_default()).into()
        }))
    }

    /// Opens it if it is the view of `device`, whose node has one of these `names`.
    pub(super) fn open_if_view(
        &self,
        device: Device,
        names: &[PathBuf],
    ) -> Result<Option<OpenLoop>> {
        if names.iter().any(|name| self.file.ends_with(name)) && self.is_read_only()? {
            return Ok(self.open()?.filter(|open| open.backing() == Backing::ViewOf(device)));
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

/// Where each backing was last seen, to look there before searching. It is never trusted.
fn hints() -> MutexGuard<'static, BTreeMap<Backing, LoopEntry>> {
    static HINTS: Mutex<BTreeMap<Backing, LoopEntry>> = Mutex::new(BTreeMap::new());
    let mut hints = HINTS.lock().unwrap_or_else(PoisonError::into_inner);
    if hints.len() > 65_536 {
        hints.clear();
    }
    hints
}

/// A loop device that stays as it is for as long as it is open.
pub(super) struct OpenLoop {
    pub(super) path: PathBuf,
    pub(super) file: File,
    pub(super) status: loop_info64,
}

impl OpenLoop {
    /// `None` if it is free, or on its way to being so.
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

    /// The device on which `backing` was last seen, if it is still there.
    pub(super) fn remembered(backing: Backing) -> Result<Option<Self>> {
        let Some(hint) = hints().get(&backing).cloned() else { return Ok(None) };
        match LoopEntry::at(hint.in_sysfs.clone())? {
            Some(now) if now == hint => now.open_if(backing),
            _ => Ok(None),
        }
    }

    /// The device of the file at `path`, which the caller has open as `file` and in no other way.
    pub(super) fn of_file(path: &Path, file: &File) -> Result<Option<Self>> {
        let failed = |error: std::io::Error| Error::io("examine", path, error);
        let backing = Backing::of_file(&file.metadata().map_err(failed)?);
        let is_unused = || sys::is_only_opening(file.as_fd()).map_err(|errno| failed(errno.into()));
        if is_unused()? {
            return Ok(None);
        }
        let path = path.canonicalize().map_err(failed)?;
        let unlisted = || Error::io("list the loop devices in", "/sys/block", Errno::NOENT);
        let mut devices = LoopEntry::all()?.ok_or_else(unlisted)?;
        devices.sort_by_cached_key(|device| Reverse(names::common_end(&device.file, &path)));
        let (likely, others): (Vec<_>, Vec<_>) =
            devices.into_iter().partition(|device| names::end_alike(&device.file, &path));
        for device in likely {
            if let Some(open) = device.open_if(backing)? {
                return Ok(Some(open));
            }
        }
        // Whoever else has the file open may be about to close it.
        let patience = Instant::now() + Duration::from_millis(20);
        if others.is_empty() || wait::until(patience, || Ok(is_unused()?.then_some(())))?.is_some()
        {
            return Ok(None);
        }
        // A hard link or a bind mount gives the file another name.
        for device in others {
            match device.open_if(backing).or_else(|_| device.open_if(backing)) {
                // Its file cannot be examined and ours can, so it has another.
                Err(error) if error.is_broken() || error.is(Errno::ACCESS) => {
                    file.metadata().map_err(failed)?;
                }
                Ok(None) => {}
                found => return found,
            }
        }
        Ok(None)
    }

    /// Refuses a file on a FUSE or network filesystem that may have a device through another mount of
    /// that filesystem. Its inode is then another, so only its name tells. `depth` is the number of
    /// components of `path` that are below its mount point.
    pub(super) fn require_no_twin(path: &Path, depth: usize, filesystem: u64) -> Result<()> {
        // At the top of a share, the name of its directory is only that of the mount point.
        let is_known_by_name =
            depth == 1 && names::is_unmistakable(path.file_name().unwrap_or_default());
        for listed in LoopEntry::all()?.unwrap_or_default() {
            let is_alike = names::common_end(&listed.file, path) > 0
                && (is_known_by_name || names::end_alike(&listed.file, path));
            if listed.is_deleted || !is_alike || listed.is_unreachable()? {
                continue;
            }
            let Some(open) = listed.open()? else { continue };
            let other = open.status.lo_device;
            if other != filesystem && Device::from_raw(other).major() == 0 {
                let fault = format!(
                    "may be attached already, through another mount of its filesystem: {} shows a \
                     file named {}. A second device would corrupt it",
                    printable(&open.path),
                    printable(&listed.file)
                );
                let fix = "unpublish and unstage the volume wherever it is in use, and give every \
                           process of the plugin the same mount of its files";
                return Err(Error::refusal(ErrorKind::Busy, "device-busy", path, fault, fix));
            }
        }
        Ok(())
    }

    /// The read-only view of the device whose node is at `path`.
    pub(super) fn view_of(path: &Path) -> Result<Option<Self>> {
        let device = block::number(path)?;
        let names = names::of_device(path, device)?;
        for listed in LoopEntry::all()?.unwrap_or_default() {
            if let Some(open) = listed.open_if_view(device, &names)? {
                return Ok(Some(open));
            }
        }
        Ok(None)
    }
}

/// The number of the device with this name, if that is the view of `device`.
pub(super) fn view_named(
    name: &OsStr,
    device: Device,
    names: &[PathBuf],
) -> Result<Option<Device>> {
    if name.as_bytes().starts_with(b"loop")
        && let Some(listed) = LoopEntry::at(Path::new("/sys/block").join(name))?
        && let Some(view) = listed.open_if_view(device, names)?
    {
        return block::number(&view.path).map(Some);
    }
    Ok(None)
}
