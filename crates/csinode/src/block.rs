//! Block devices, by node and by number.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use mountns::Device;
use rustix::fs::{CWD, FileType, Mode};
use rustix::io::Errno;

use crate::{Error, ErrorKind, Result};

/// The number of the block device at `path`. `None` if something else, or nothing, is there.
pub(crate) fn number_at(path: &Path) -> Option<Device> {
    let metadata = fs::metadata(path).ok().filter(|it| it.file_type().is_block_device())?;
    Some(Device::from_raw(metadata.rdev()))
}

pub(crate) fn number(path: &Path) -> Result<Device> {
    number_at(path).ok_or_else(|| {
        let fault = match fs::metadata(path) {
            Ok(_) => "is not a block device".to_owned(),
            Err(error) => format!("cannot be reached: {error}"),
        };
        let fix = "attach the device, and give the plugin the host's /dev";
        Error::refusal(ErrorKind::Precondition, "device-missing", path, fault, fix)
    })
}

pub(crate) fn size(mut device: &File, path: &Path) -> Result<u64> {
    device.seek(SeekFrom::End(0)).map_err(|error| Error::io("measure", path, error))
}

pub(crate) fn open(path: &Path) -> Result<File> {
    File::open(path).map_err(|error| Error::io("open", path, error))
}

fn in_sysfs(device: Device) -> PathBuf {
    format!("/sys/dev/block/{device}").into()
}

/// The kernel's name for it, such as `sda1`.
pub(crate) fn name(device: Device) -> Result<PathBuf> {
    let link = in_sysfs(device);
    let place = fs::read_link(&link).map_err(|error| Error::io("read", &link, error))?;
    Ok(place.file_name().unwrap_or_default().into())
}

/// Whether it has been removed, or has lost its medium. Without `/sys` that cannot be told.
pub(crate) fn is_gone(device: Device) -> bool {
    match fs::read_to_string(in_sysfs(device).join("size")) {
        Ok(sectors) => sectors.trim() == "0",
        Err(error) => {
            error.kind() == io::ErrorKind::NotFound && Path::new("/sys/dev/block").exists()
        }
    }
}

/// Its node in `/dev`. A container's `/dev` is often a copy that later devices never reach, so a
/// missing node is made.
pub(crate) fn node(device: Device) -> Result<PathBuf> {
    let path = Path::new("/dev").join(name(device)?);
    if number_at(&path).is_none() {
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
