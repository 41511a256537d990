//! Growing a filesystem to fill its device.

use std::path::Path;
use std::time::Instant;

use rustix::thread::CapabilitySet;

use super::locked::LockedDisk;
use crate::{Error, ErrorKind, FsType, Result};

impl LockedDisk<'_> {
    /// Makes the filesystem fill the device.
    pub(crate) fn grow(
        &self,
        fs_type: FsType,
        mount_point: Option<&Path>,
        deadline: Instant,
    ) -> Result<()> {
        let program = match (fs_type, mount_point) {
            (FsType::Ext3 | FsType::Ext4, Some(path)) => {
                fs_type.program("resize2fs")?.args([&self.path]).needing(path)
            }
            (FsType::Ext3 | FsType::Ext4, None) => {
                self.check_with(fs_type, Some("-f"), deadline)?;
                fs_type.program("resize2fs")?.args([&self.path]).never_killed()
            }
            (FsType::Xfs, Some(path)) => fs_type.program("xfs_growfs")?.args(["-d"]).args([path]),
            (FsType::Btrfs, Some(_)) if self.size < 256 << 20 => {
                let message =
                    "btrfs cannot be resized to less than 256 MiB; expand the volume further";
                return Err(Error::new(ErrorKind::OutOfRange, message));
            }
            (FsType::Btrfs, Some(path)) => {
                let size = format!("{}:max", self.btrfs_device_id()?);
                fs_type.program("btrfs")?.args(["filesystem", "resize", &size]).args([path])
            }
            (_, None) => {
                let message = format!("{fs_type} grows only while it is mounted writable");
                return Err(Error::new(ErrorKind::Precondition, message));
            }
        };
        let finished = program.run(&self.file, deadline)?;
        let lacks =
            |right| rustix::thread::capabilities(None).is_ok_and(|c| !c.effective.contains(right));
        if finished.output.contains("Permission denied") && lacks(CapabilitySet::SYS_RESOURCE) {
            let fault = format!("holds mounted {fs_type}, which grows only with CAP_SYS_RESOURCE");
            let (kind, fix) = (ErrorKind::Precondition, "give the plugin that capability");
            return Err(Error::refusal(kind, "privilege-missing", &self.path, fault, fix));
        }
        finished.success()
    }
}
