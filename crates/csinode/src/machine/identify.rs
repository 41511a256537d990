//! Identifying the source of a mount.

use std::path::{Path, PathBuf};

use mountns::{Device, Flags, MountStatus, Target, shared};
use nodekit_types::Verdict;
use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxFlags};

use super::interface::{MountOrigin, TopMount};
use crate::block::loop_search::LoopEntry;
use crate::share_names::ShareNames;
use crate::types::error::unless_absent;
use crate::types::names;
use crate::{Disk, LoopDevice, Result, Source, block};

/// Returns a request's path as a target whose last component is never followed.
pub(super) fn no_follow(path: &Path) -> Target {
    Target::from(path).follow_symlink(false)
}

/// Returns the kernel's cached attributes of a file, without a request to its server.
fn cached(path: &Path, flags: AtFlags) -> Result<Option<Statx>> {
    let flags = flags | AtFlags::STATX_DONT_SYNC | AtFlags::NO_AUTOMOUNT;
    let stat = rustix::fs::statx(CWD, path, flags, StatxFlags::TYPE | StatxFlags::INO);
    unless_absent("examine", path, stat)
}

/// Like [`cached`], for a request's path. Returns `None` for a mount that is broken or denies root
/// access, and so refuses even that.
fn cached_root(path: &Path) -> Result<Option<Statx>> {
    match cached(path, AtFlags::SYMLINK_NOFOLLOW) {
        Err(error) if error.is_broken() || error.is(rustix::io::Errno::ACCESS) => {
            let status = MountStatus::of(no_follow(path))?;
            let may_be_node = status.fs_type() == "devtmpfs" || status.fs_type() == "tmpfs";
            match status.is_mount_point() && !may_be_node {
                true => Ok(cached(path, AtFlags::SYMLINK_NOFOLLOW).unwrap_or(None)),
                false => Err(error),
            }
        }
        other => other,
    }
}

fn file_type(stat: &Statx) -> FileType {
    FileType::from_raw_mode(stat.stx_mode.into())
}

fn inode(stat: &Statx) -> (u64, u64) {
    (rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor), stat.stx_ino)
}

pub(super) fn exists(path: &Path) -> Result<bool> {
    Ok(cached(path, AtFlags::SYMLINK_NOFOLLOW)?.is_some())
}

pub(super) fn is_symlink(path: &Path) -> Result<bool> {
    Ok(cached_root(path)?.is_some_and(|stat| file_type(&stat) == FileType::Symlink))
}

pub(super) fn top_mount(path: &Path) -> Result<Option<TopMount>> {
    if !mountns::is_mount_point(no_follow(path))? {
        return Ok(None);
    }
    let (status, stat) = (MountStatus::of(no_follow(path))?, cached_root(path)?);
    Ok(Some(TopMount {
        is_block: stat.is_some_and(|stat| file_type(&stat) == FileType::BlockDevice),
        is_read_only: status.flags().contains(Flags::READ_ONLY),
        mount_point: status.mount_point().to_owned(),
        inode: stat.as_ref().map(inode).unwrap_or_default(),
    }))
}

/// Returns the block device whose node is at `path`.
pub(super) fn raw_device_at(path: &Path) -> Result<Option<Device>> {
    let node = cached_root(path)?.filter(|stat| file_type(stat) == FileType::BlockDevice);
    Ok(node.map(|stat| Device::new(stat.stx_rdev_major, stat.stx_rdev_minor)))
}

/// Returns the device that is bind-mounted at `path`, or whose whole filesystem is mounted there.
pub(super) fn device_at(path: &Path) -> Result<Option<Device>> {
    if let Some(device) = raw_device_at(path)? {
        return LoopDevice::behind(device).map(Some);
    }
    whole_device_of(&MountStatus::of(path)?)
}

/// Returns the device whose whole filesystem a mount shows.
pub(super) fn whole_device_of(status: &MountStatus) -> Result<Option<Device>> {
    if status.fs_type() == "btrfs" {
        // A subvolume also counts as a whole filesystem. The `subvol` option names it.
        let is_whole = status.fs_options()?.get("subvol") == Some(status.root().as_os_str());
        return Ok(block::number_at(Path::new(&status.source()?))?.filter(|_| is_whole));
    }
    let is_whole = shared::is_on_block_device(status.fs_type(), status.device())
        && status.root() == Path::new("/");
    Ok(is_whole.then_some(status.device()))
}

pub(super) fn loop_at(path: &Path) -> Result<Option<LoopEntry>> {
    device_at(path)?.map_or(Ok(None), LoopEntry::of)
}

/// Returns the path of a mount's root within its filesystem.
fn directory_of(status: &MountStatus) -> Result<PathBuf> {
    let root = shared::without_deleted_suffix(status.root());
    Ok(match shared::is_nfs(status.fs_type()) {
        true => shared::shown_directory(status.fs_type(), root, &status.source()?).to_owned(),
        false => root.to_owned(),
    })
}

/// Whether the driver names a Btrfs subvolume, and the mount at `path` is of another one.
fn is_other_subvolume(path: &Path, disk: &Disk) -> Result<bool> {
    Ok((disk.options.contains("subvol") || disk.options.contains("subvolid"))
        && shared::is_other_subvolume(&disk.options, &MountStatus::of(path)?.fs_options()?))
}

pub(super) fn origin(path: &Path, volume_id: &str, is_missing: bool) -> Result<MountOrigin> {
    if let Some(listed) = loop_at(path)? {
        let is_named = |file: &Path| names::is_named_after(file, volume_id);
        // Reading the original name waits for the file's server, which may be another volume's.
        let has_volume_name = is_named(&listed.file)
            || (is_missing
                && !listed.is_unreachable()?
                && listed.original_name()?.is_some_and(|name| is_named(&name)));
        let is_lost = listed.is_deleted || (has_volume_name && listed.is_unreachable()?);
        return Ok(MountOrigin { has_volume_name, is_lost, is_on_loop_device: true });
    }
    let status = MountStatus::of(path)?;
    let has_volume_name = names::is_named_after(&directory_of(&status)?, volume_id);
    Ok(MountOrigin { has_volume_name, is_lost: status.is_deleted(), is_on_loop_device: false })
}

pub(super) fn is_mount_of(path: &Path, source: &Source) -> Result<bool> {
    Ok(match source {
        Source::Device(disk) => match block::number_at(disk.path())? {
            None => false,
            _ if is_other_subvolume(path, disk)? => false,
            device => raw_device_at(path)? == device || device_at(path)? == device,
        },
        Source::Directory(directory) => match cached(directory, AtFlags::empty())? {
            None => false,
            Some(wanted) => {
                let has = cached(path, AtFlags::SYMLINK_NOFOLLOW)?;
                has.is_some_and(|has| inode(&has) == inode(&wanted))
            }
        },
        Source::Share(share) => {
            ShareNames::of(share).is_mount(&MountStatus::of(path)?)? != Verdict::No
        }
    })
}

pub(super) fn may_be_former_mount_of(path: &Path, source: &Source) -> Result<bool> {
    let status = MountStatus::of(path)?;
    Ok(match source {
        // A device can come back with another number. A loop device that still has a backing file
        // belongs to that file.
        Source::Device(disk) if is_other_subvolume(path, disk)? => false,
        Source::Device(_) => {
            let is_of_a_device = status.fs_type() == "btrfs" || device_at(path)?.is_some();
            is_of_a_device && loop_at(path)?.is_none()
        }
        // A directory has the same path in its filesystem when that is mounted again.
        Source::Directory(directory) => {
            let root = &directory_of(&status)?;
            names::have_same_suffix(root, directory) || is_at(directory, root)?
        }
        Source::Share(_) => false,
    })
}

/// Whether `directory` has this path within its filesystem.
fn is_at(directory: &Path, in_filesystem: &Path) -> Result<bool> {
    let Some(directory) = unless_absent("examine", directory, directory.canonicalize())? else {
        return Ok(false);
    };
    let status = MountStatus::of(&directory)?;
    let below = directory.strip_prefix(status.mount_point());
    let root = directory_of(&status)?;
    Ok(below.is_ok_and(|below| root.join(below) == in_filesystem))
}
