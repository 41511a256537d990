//! Block devices, by node and by number.

mod loop_configure;
pub(crate) mod loop_device;
pub(crate) mod loop_search;
pub(crate) mod names;
pub(crate) mod users;

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use mountns::Device;
pub(crate) use mountns::shared::is_device_gone as is_gone;
use rustix::fs::{CWD, FileType, Mode};
use rustix::io::Errno;

use crate::types::error::unless_absent;
use crate::{Error, ErrorKind, Result};

/// The number of the block device at `path`. `None` if something else, or nothing, is there.
pub(crate) fn number_at(path: &Path) -> Result<Option<Device>> {
    let metadata = unless_absent("examine", path, fs::metadata(path))?;
    let device = metadata.filter(|it| it.file_type().is_block_device());
    Ok(device.map(|it| Device::from_raw(it.rdev())))
}

pub(crate) fn number(path: &Path) -> Result<Device> {
    number_at(path)?.ok_or_else(|| {
        let fix = "attach the device, and give the plugin the host's /dev";
        let fault = "does not exist, or is not a block device";
        Error::refusal(ErrorKind::Precondition, "device-missing", path, fault, fix)
    })
}

pub(crate) fn size(mut device: &File, path: &Path) -> Result<u64> {
    device.seek(SeekFrom::End(0)).map_err(|error| Error::io("measure", path, error))
}

pub(crate) fn open(path: &Path) -> Result<File> {
    File::open(path).map_err(|error| Error::io("open", path, error))
}

pub(crate) fn in_sysfs(device: Device) -> PathBuf {
    format!("/sys/dev/block/{device}").into()
}

/// The kernel's name for it, such as `sda1`.
pub(crate) fn name(device: Device) -> Result<PathBuf> {
    let link = in_sysfs(device);
    let place = fs::read_link(&link).map_err(|error| Error::io("read", &link, error))?;
    Ok(place.file_name().unwrap_or_default().into())
}

/// A file of `/sys`, without its last newline. `None` if it is not there, or its device is going.
pub(crate) fn attribute(file: &Path) -> Result<Option<Vec<u8>>> {
    let text = match fs::read(file) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NODEV) => None,
        other => unless_absent("read", file, other)?,
    };
    Ok(text.map(|text| text.strip_suffix(b"\n").unwrap_or(&text).to_vec()))
}

/// The paths in a directory of `/sys`, if it is there.
pub(crate) fn entries(directory: &Path) -> Result<Option<Vec<PathBuf>>> {
    let list =
        |entries: fs::ReadDir| -> io::Result<_> { entries.map(|it| Ok(it?.path())).collect() };
    unless_absent("list", directory, fs::read_dir(directory).and_then(list))
}

/// The number of the device with this directory in `/sys`, unless it has just been removed.
pub(crate) fn number_of(in_sysfs: &Path) -> Result<Option<Device>> {
    let file = in_sysfs.join("dev");
    let Some(text) = attribute(&file)? else { return Ok(None) };
    let parse = || {
        let (major, minor) = str::from_utf8(&text).ok()?.split_once(':')?;
        Some(Device::new(major.parse().ok()?, minor.parse().ok()?))
    };
    parse().map(Some).ok_or_else(|| Error::io("understand", &file, Errno::INVAL))
}

/// Its node in `/dev`. A container's `/dev` is often a copy that later devices never reach, so a
/// missing node is made.
pub(crate) fn node(device: Device) -> Result<PathBuf> {
    let path = Path::new("/dev").join(name(device)?);
    if number_at(&path)?.is_none() {
        let raw = rustix::fs::makedev(device.major(), device.minor());
        match rustix::fs::mknodat(CWD, &path, FileType::BlockDevice, Mode::RUSR | Mode::WUSR, raw) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(Error::io("make the device node", &path, errno)),
        }
    }
    if number(&path)? != device {
        let (fault, fix) =
            (format!("is not the device {device}"), "give the plugin the host's /dev");
        return Err(Error::refusal(ErrorKind::Precondition, "device-missing", &path, fault, fix));
    }
    Ok(path)
}
