//! Looking up a block device by its node in `/dev`, and by its number in `/sys`.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use mountns::Device;
use rustix::fs::{CWD, FileType, Mode};
use rustix::io::Errno;

use crate::types::error::unless_absent;
use crate::{Error, Result};

/// A block device, with the file names under which a mount table or `/sys` can show its node.
pub(crate) struct DeviceNode {
    pub(super) path: PathBuf,
    pub(super) number: Device,
    /// The name of the node at `path`, and the kernel's name for the device.
    pub(super) names: Vec<PathBuf>,
}

impl DeviceNode {
    pub(super) fn new(path: &Path, number: Device) -> Result<Self> {
        let node = path.canonicalize().map_err(|error| Error::io("examine", path, error))?;
        let mut names = Vec::from_iter(node.file_name().map(PathBuf::from));
        match name(number) {
            Err(error) if error.is(Errno::NOENT) => {}
            name => names.push(name?),
        }
        Ok(Self { path: path.to_owned(), number, names })
    }
}

/// Returns the number of the block device at `path`, or `None` if there is no block device.
pub(crate) fn number_at(path: &Path) -> Result<Option<Device>> {
    let metadata = unless_absent("examine", path, fs::metadata(path))?;
    let device = metadata.filter(|it| it.file_type().is_block_device());
    Ok(device.map(|it| Device::from_raw(it.rdev())))
}

pub(crate) fn number(path: &Path) -> Result<Device> {
    number_at(path)?.ok_or_else(|| {
        let fix = "attach the device, and give the plugin the host's /dev";
        let problem = "does not exist, or is not a block device";
        Error::precondition("device-missing", path, problem, fix)
    })
}

pub(crate) fn size(mut device: &File, path: &Path) -> Result<u64> {
    device.seek(SeekFrom::End(0)).map_err(|error| Error::io("get the size of", path, error))
}

pub(crate) fn open(path: &Path) -> Result<File> {
    File::open(path).map_err(|error| Error::io("open", path, error))
}

pub(crate) fn in_sysfs(device: Device) -> PathBuf {
    format!("/sys/dev/block/{device}").into()
}

/// Returns the kernel's name for the device, such as `sda1`.
pub(crate) fn name(device: Device) -> Result<PathBuf> {
    let link = in_sysfs(device);
    let target = fs::read_link(&link).map_err(|error| Error::io("read", &link, error))?;
    Ok(target.file_name().unwrap_or_default().into())
}

/// Reads a file in `/sys`, without its final newline. Returns `None` if the file does not exist or
/// its device is being removed.
pub(crate) fn attribute(file: &Path) -> Result<Option<Vec<u8>>> {
    let text = match fs::read(file) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NODEV) => None,
        other => unless_absent("read", file, other)?,
    };
    Ok(text.map(|text| text.strip_suffix(b"\n").unwrap_or(&text).to_vec()))
}

/// Lists a directory in `/sys`, if it exists.
pub(crate) fn entries(directory: &Path) -> Result<Option<Vec<PathBuf>>> {
    let list =
        |entries: fs::ReadDir| -> io::Result<_> { entries.map(|it| Ok(it?.path())).collect() };
    unless_absent("list", directory, fs::read_dir(directory).and_then(list))
}

/// Returns the number of the device with this directory in `/sys`, unless it was just removed.
pub(crate) fn number_of(in_sysfs: &Path) -> Result<Option<Device>> {
    let file = in_sysfs.join("dev");
    let Some(text) = attribute(&file)? else { return Ok(None) };
    let parse = || {
        let (major, minor) = str::from_utf8(&text).ok()?.split_once(':')?;
        Some(Device::new(major.parse().ok()?, minor.parse().ok()?))
    };
    parse().map(Some).ok_or_else(|| Error::io("parse", &file, Errno::INVAL))
}

/// Returns the device's node in `/dev`, and creates it if it is missing. A container's `/dev` is
/// often a copy in which devices that were added later never appear.
pub(crate) fn node(device: Device) -> Result<PathBuf> {
    let path = Path::new("/dev").join(name(device)?);
    if number_at(&path)?.is_none() {
        let raw = rustix::fs::makedev(device.major(), device.minor());
        match rustix::fs::mknodat(CWD, &path, FileType::BlockDevice, Mode::RUSR | Mode::WUSR, raw) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(Error::io("create the device node", &path, errno)),
        }
    }
    if number(&path)? != device {
        let problem = format!("is not the device {device}");
        let fix = "give the plugin the host's /dev";
        return Err(Error::precondition("device-missing", &path, &problem, fix));
    }
    Ok(path)
}
