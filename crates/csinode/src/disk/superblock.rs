//! Reading fields of a filesystem's superblock.

use super::locked::LockedDisk;
use crate::{FsType, Result};

const EXT_SUPERBLOCK: u64 = 1024;
const BTRFS_SUPERBLOCK: u64 = 0x1_0000;
const BTRFS_DEVICE_ITEM: u64 = BTRFS_SUPERBLOCK + 0xc9;

impl LockedDisk<'_> {
    /// Returns the number by which a Btrfs filesystem knows this device.
    pub(super) fn btrfs_device_id(&self) -> Result<u64> {
        self.read(BTRFS_DEVICE_ITEM).map(u64::from_le_bytes)
    }

    /// Whether an unmounted filesystem leaves enough of the device unused to be worth growing.
    pub(crate) fn has_room(&self, fs_type: FsType) -> Result<bool> {
        // mkfs leaves out the last block group if it would be very small.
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

    /// Whether the superblock says that the journal or log must be replayed. The XFS superblock
    /// does not record this.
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

    /// Whether `mkfs.xfs` has not finished. The other mkfs tools write their signature last.
    pub(super) fn is_xfs_in_progress(&self) -> Result<bool> {
        Ok(self.read(0)? == *b"XFSB" && self.read::<1>(126)? != [0])
    }
}
