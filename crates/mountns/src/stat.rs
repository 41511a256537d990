//! statx(2) on an open file, from cached attributes, to avoid asking the filesystem's server.

use std::os::fd::AsFd;

use linux_raw_sys::general::STATX_MNT_ID_UNIQUE;
use rustix::fs::{AtFlags, FileType, Statx, StatxAttributes, StatxFlags as Field};
use rustix::io::Errno;

use crate::Device;

pub(crate) const CACHED: AtFlags = AtFlags::STATX_DONT_SYNC.union(AtFlags::NO_AUTOMOUNT);

pub(crate) const UNIQUE_ID: Field = Field::from_bits_retain(STATX_MNT_ID_UNIQUE);

#[derive(Clone, Copy, Debug)]
pub(crate) struct FileStat {
    pub(crate) device: Device,
    inode: u64,
    pub(crate) file_type: FileType,
    pub(crate) size: u64,
    pub(crate) has_links: bool,
    pub(crate) owner: (u32, u32),
    /// For a device node, the device that it refers to (`st_rdev`).
    pub(crate) special_device: Device,
    /// `None` before Linux 5.8.
    pub(crate) is_mount_root: Option<bool>,
}

pub(crate) fn is_mount_root(stat: &Statx) -> Option<bool> {
    let known = stat.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT);
    known.then(|| stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// Returns the mount ID that statmount accepts, if the kernel reported it (Linux 6.8).
pub(crate) fn unique_mount_id(stat: &Statx) -> Option<u64> {
    (stat.stx_mask & UNIQUE_ID.bits() != 0).then_some(stat.stx_mnt_id)
}

impl FileStat {
    pub(crate) fn of(fd: impl AsFd) -> Result<Self, Errno> {
        let wanted =
            Field::TYPE | Field::INO | Field::UID | Field::GID | Field::SIZE | Field::NLINK;
        match rustix::fs::statx(&fd, c"", CACHED | AtFlags::EMPTY_PATH, wanted) {
            Ok(stat) => Ok(Self {
                device: Device::new(stat.stx_dev_major, stat.stx_dev_minor),
                inode: stat.stx_ino,
                file_type: FileType::from_raw_mode(stat.stx_mode.into()),
                size: stat.stx_size,
                has_links: stat.stx_nlink != 0,
                owner: (stat.stx_uid, stat.stx_gid),
                special_device: Device::new(stat.stx_rdev_major, stat.stx_rdev_minor),
                is_mount_root: is_mount_root(&stat),
            }),
            Err(Errno::NOSYS | Errno::PERM) => Self::with_fstat(fd),
            Err(errno) => Err(errno),
        }
    }

    fn with_fstat(fd: impl AsFd) -> Result<Self, Errno> {
        let stat = rustix::fs::fstat(fd)?;
        Ok(Self {
            device: Device::from_raw(stat.st_dev),
            inode: stat.st_ino,
            file_type: FileType::from_raw_mode(stat.st_mode),
            size: stat.st_size as u64,
            has_links: stat.st_nlink != 0,
            owner: (stat.st_uid, stat.st_gid),
            special_device: Device::from_raw(stat.st_rdev),
            is_mount_root: None,
        })
    }

    pub(crate) fn is_same_file(&self, other: &Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }

    /// Returns a name that identifies the file on this machine.
    pub(crate) fn unique_name(&self) -> String {
        format!("{}:{}", self.device, self.inode)
    }

    pub(crate) fn is_dir(&self) -> bool {
        self.file_type == FileType::Directory
    }
}
