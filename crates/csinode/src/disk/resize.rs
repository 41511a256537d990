//! Growing a filesystem to fill its device.

use std::path::Path;

use rustix::thread::CapabilitySet;

use super::locked::LockedDisk;
use crate::{Error, ErrorKind, FsType, Result};

impl LockedDisk<'_> {
    /// Grows the filesystem to fill the device. `mount_point` is a writable mount of it, if any.
    pub(crate) fn grow(&self, fs_type: FsType, mount_point: Option<&Path>) -> Result<()> {
        let program = match (fs_type, mount_point) {
            (FsType::Ext3 | FsType::Ext4, Some(path)) => {
                fs_type.tool("resize2fs")?.args([&self.path]).needing_mount(path)
            }
            (FsType::Ext3 | FsType::Ext4, None) => {
                self.fsck(fs_type, Some("-f"))?;
                fs_type.tool("resize2fs")?.args([&self.path]).never_killed()
            }
            (FsType::Xfs, Some(path)) => fs_type.tool("xfs_growfs")?.args(["-d"]).args([path]),
            (FsType::Btrfs, Some(_)) if self.size < 256 << 20 => {
                let message = "btrfs requires 256 MiB to be resized; expand the volume further";
                return Err(Error::new(ErrorKind::OutOfRange, message));
            }
            (FsType::Btrfs, Some(path)) => {
                let size = format!("{}:max", self.btrfs_device_id()?);
                fs_type.tool("btrfs")?.args(["filesystem", "resize", &size]).args([path])
            }
            (_, None) => {
                let message = format!("{fs_type} can be grown only while it is mounted writable");
                return Err(Error::new(ErrorKind::Precondition, message));
            }
        };
        let finished = program.run(&self.file, self.deadline)?;
        if finished.output.contains("Permission denied")
            && let Ok(capabilities) = rustix::thread::capabilities(None)
            && !capabilities.effective.contains(CapabilitySet::SYS_RESOURCE)
        {
            let problem =
                format!("has a mounted {fs_type}, and growing that requires CAP_SYS_RESOURCE");
            let fix = "give the plugin that capability";
            return Err(Error::precondition("privilege-missing", &self.path, &problem, fix));
        }
        finished.success()
    }
}
