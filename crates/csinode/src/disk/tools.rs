//! What differs from one filesystem to the next.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::time::Instant;

use rustix::thread::CapabilitySet;

use super::Locked;
use super::program::Program;
use crate::{Error, ErrorKind, Result};

/// A filesystem that can be made, checked and grown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum FsType {
    /// ext3, with e2fsprogs.
    Ext3,
    /// ext4, with e2fsprogs.
    #[default]
    Ext4,
    /// XFS, with xfsprogs. It needs a device of 300 MiB.
    Xfs,
    /// Btrfs, with btrfs-progs. It needs a device of 109 MiB, and grows to no less than 256.
    Btrfs,
}

impl FsType {
    const ALL: [Self; 4] = [Self::Ext3, Self::Ext4, Self::Xfs, Self::Btrfs];

    /// The kernel's name for it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ext3 => "ext3",
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
            Self::Btrfs => "btrfs",
        }
    }

    pub(crate) fn is_ext(self) -> bool {
        matches!(self, Self::Ext3 | Self::Ext4)
    }

    pub(super) fn program(self, name: &'static str) -> Result<Program> {
        let package = match self {
            Self::Ext3 | Self::Ext4 => "e2fsprogs",
            Self::Xfs => "xfsprogs",
            Self::Btrfs => "btrfs-progs",
        };
        Program::new(name, package).map(Program::reading_the_mount_table)
    }

    /// Its mkfs. None discards: that would erase the marks of a format in progress, and a blank
    /// device has nothing to give back.
    pub(super) fn mkfs(self, overwrite: bool) -> Result<Program> {
        let (name, usual, force): (_, &[&str], _) = match self {
            Self::Ext3 => ("mkfs.ext3", &["-q", "-m0", "-E", "nodiscard"], "-F"),
            Self::Ext4 => ("mkfs.ext4", &["-q", "-m0", "-E", "nodiscard"], "-F"),
            Self::Xfs => ("mkfs.xfs", &["-q", "-K"], "-f"),
            Self::Btrfs => ("mkfs.btrfs", &["-q", "-K"], "-f"),
        };
        Ok(self.program(name)?.args(usual).args(overwrite.then_some(force)))
    }
}

impl FromStr for FsType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_named = |it: &Self| it.as_str().eq_ignore_ascii_case(name.trim());
        Self::ALL.into_iter().find(is_named).ok_or_else(|| {
            let message = format!(
                "only ext3, ext4, xfs and btrfs can be made, checked and grown, not {name:?}"
            );
            Error::new(ErrorKind::Unsupported, message)
        })
    }
}

impl fmt::Display for FsType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

const EXT_SUPERBLOCK: u64 = 1024;
const BTRFS_SUPERBLOCK: u64 = 0x1_0000;
const BTRFS_DEVICE_ITEM: u64 = BTRFS_SUPERBLOCK + 0xc9;

impl Locked<'_> {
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
                let size = format!("{}:max", u64::from_le_bytes(self.read(BTRFS_DEVICE_ITEM)?));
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

    /// Whether an unmounted filesystem leaves enough of the device unused to be worth growing.
    pub(crate) fn has_room(&self, fs_type: FsType) -> Result<bool> {
        // A mkfs leaves out a last group that would be very small.
        const SLACK: u64 = 16 << 20;
        let used = match fs_type {
            FsType::Ext3 | FsType::Ext4 => {
                let field =
                    |at| self.read(EXT_SUPERBLOCK + at).map(u32::from_le_bytes).map(u64::from);
                let is_64_bit = field(0x60)? & 0x80 != 0;
                let blocks = field(4)? | if is_64_bit { field(0x150)? << 32 } else { 0 };
                blocks.saturating_mul(1024 << field(0x18)?.min(16))
            }
            FsType::Xfs => u64::from_be_bytes(self.read(8)?)
                .saturating_mul(u32::from_be_bytes(self.read(4)?).into()),
            FsType::Btrfs => u64::from_le_bytes(self.read(BTRFS_DEVICE_ITEM + 8)?),
        };
        Ok(self.size.saturating_sub(used) >= SLACK)
    }

    /// Whether its superblock says that its journal or log has changes to replay. That of XFS does
    /// not tell.
    pub(crate) fn needs_recovery(&self, fs_type: FsType) -> Result<bool> {
        Ok(match fs_type {
            FsType::Ext3 | FsType::Ext4 => {
                let incompatible_features = u32::from_le_bytes(self.read(EXT_SUPERBLOCK + 0x60)?);
                incompatible_features & 0x4 != 0
            }
            FsType::Btrfs => {
                let log_root = u64::from_le_bytes(self.read(BTRFS_SUPERBLOCK + 0x60)?);
                log_root != 0
            }
            FsType::Xfs => false,
        })
    }

    /// Whether `mkfs.xfs` has yet to finish. The others write their signature last.
    pub(super) fn is_xfs_in_progress(&self) -> Result<bool> {
        Ok(self.read(0)? == *b"XFSB" && self.read::<1>(126)? != [0])
    }
}
