//! Which source a mount is of, and where a source is mounted.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use mountns::{Device, Flags, Mount, MountStatus, MountTable};
use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxFlags};

use crate::{Disk, LoopDevice, Result, Share, Source, block};

/// What the kernel has cached about a file, which a silent server cannot hold up.
fn cached(path: &Path) -> Option<Statx> {
    let flags = AtFlags::STATX_DONT_SYNC | AtFlags::NO_AUTOMOUNT;
    rustix::fs::statx(CWD, path, flags, StatxFlags::TYPE | StatxFlags::INO).ok()
}

/// The device whose node is at `path`.
pub(super) fn raw_device_at(path: &Path) -> Option<Device> {
    let is_block =
        |it: &Statx| FileType::from_raw_mode(it.stx_mode.into()) == FileType::BlockDevice;
    cached(path).filter(is_block).map(|it| Device::new(it.stx_rdev_major, it.stx_rdev_minor))
}

/// The block device that a mount's filesystem is on. Btrfs shows it only as the source.
fn device_under(mount: Mount<'_>) -> Option<Device> {
    match mount.device().major() {
        0 if mount.fs_type() == "btrfs" => block::number_at(Path::new(mount.source())),
        0 => None,
        _ => Some(mount.device()),
    }
}

/// The device that is bound at `path`, or whose whole filesystem is mounted there.
pub(super) fn device_at(path: &Path) -> Result<Option<Device>> {
    if let Some(device) = raw_device_at(path) {
        return LoopDevice::behind(device).map(Some);
    }
    let status = MountStatus::of(path)?;
    if status.fs_type() == "btrfs" {
        // A subvolume is whole too, and then its options name it.
        let is_whole = status.fs_options()?.get("subvol") == Some(status.root().as_os_str());
        return Ok(block::number_at(Path::new(&status.source()?)).filter(|_| is_whole));
    }
    Ok(Some(status.device())
        .filter(|device| device.major() != 0 && status.root() == Path::new("/")))
}

fn is_share(device: Device, source: &OsStr, share: &Share) -> bool {
    // As paths, so that `server:/export/` is `server:/export`.
    device.major() == 0 && Path::new(source) == Path::new(share.source.expose())
}

pub(super) fn holds(path: &Path, source: &Source) -> Result<bool> {
    Ok(match source {
        Source::Device(disk) => {
            block::number_at(disk.path()).is_some_and(|it| Some(it) == raw_device_at(path))
                || device_at(path)?.is_some_and(|it| Some(it) == block::number_at(disk.path()))
        }
        Source::Directory(directory) => {
            let file =
                |path| cached(path).map(|it| (it.stx_dev_major, it.stx_dev_minor, it.stx_ino));
            file(path).is_some_and(|it| Some(it) == file(directory))
        }
        Source::Share(share) => {
            let status = MountStatus::of(path)?;
            is_share(status.device(), &status.source()?, share)
        }
    })
}

fn mounts_of_device<'t>(table: &'t MountTable, disk: &Disk) -> Result<Vec<Mount<'t>>> {
    let Some(device) = block::number_at(disk.path()) else { return Ok(Vec::new()) };
    let mut found = Vec::new();
    for mount in table.iter() {
        // Only its node tells which device a bind is of. One within /dev is no workload's.
        let may_be_node = (mount.fs_type() == "devtmpfs" || mount.fs_type() == "tmpfs")
            && mount.root() != Path::new("/")
            && (!mount.mount_point().starts_with("/dev")
                || mount.mount_point().starts_with("/dev/shm"))
            && mount.mount_point() != disk.path();
        let is_user = match may_be_node.then(|| raw_device_at(mount.mount_point())).flatten() {
            Some(raw) => raw == device || LoopDevice::behind(raw)? == device,
            None => device_under(mount) == Some(device),
        };
        found.extend(is_user.then_some(mount));
    }
    Ok(found)
}

fn mounts_of_directory<'t>(table: &'t MountTable, directory: &Path) -> Vec<Mount<'t>> {
    let Ok(directory) = directory.canonicalize() else { return Vec::new() };
    let Some(holder) = table.holding(&directory) else { return Vec::new() };
    let Some(root) = holder.path_in_filesystem(&directory) else { return Vec::new() };
    holder.same_source().filter(|mount| mount.root().starts_with(&root)).collect()
}

pub(crate) fn mount_points(source: &Source, except: Option<&Path>) -> Result<Vec<PathBuf>> {
    let table = MountTable::current()?;
    let mut mounts = match source {
        Source::Device(disk) => mounts_of_device(&table, disk)?,
        Source::Directory(directory) => mounts_of_directory(&table, directory),
        Source::Share(share) => {
            table.iter().filter(|it| is_share(it.device(), it.source(), share)).collect()
        }
    };
    if let Some(except) = except.map(MountStatus::of).transpose()?.and_then(|it| table.get(it.id()))
    {
        let others: HashSet<_> = except.same_source().map(Mount::id).collect();
        let what = |mount: Mount<'_>| (mount.device(), mount.root().to_owned());
        mounts.retain(|mount| what(*mount) != what(except) || others.contains(&mount.id()));
    }
    Ok(mounts.into_iter().map(|mount| mount.mount_point().to_owned()).collect())
}

/// The mounts of the filesystem on a device that a path leads to, and whether each is read-only.
pub(super) fn filesystem_mounts(disk: &Disk) -> Result<Vec<(PathBuf, bool)>> {
    let (table, device) = (MountTable::current()?, block::number(disk.path())?);
    let mounts =
        table.iter().filter(|it| device_under(*it) == Some(device) && it.covered_by().is_none());
    let read_only = |mount: Mount<'_>| mount.flags().contains(Flags::READ_ONLY);
    Ok(mounts.map(|mount| (mount.mount_point().to_owned(), read_only(mount))).collect())
}

pub(crate) fn writable_mount(disk: &Disk) -> Result<Option<PathBuf>> {
    Ok(filesystem_mounts(disk)?.into_iter().find(|(_, read_only)| !read_only).map(|(path, _)| path))
}
