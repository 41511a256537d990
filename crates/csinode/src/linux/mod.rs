//! The real machine.

mod device;
mod group;
mod health;
mod identity;
mod lock;
mod mount;
mod raw;
mod sight;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use mountns::{Device, Flags, MountStatus, Target, Unmount};
use nodekit_types::{Finding, Outcome};
use rustix::io::Errno;

pub(crate) use self::lock::DirectoryLock;
pub(crate) use self::sight::{check_start, is_swarm_staging};
use crate::loop_device::Listed;
use crate::machine::{Claim, Condition, DeviceNames, Held, Job, Machine, Origin, Place, Seen};
use crate::node::Sight;
use crate::{Disk, Done, Error, ErrorKind, LoopDevice, Result, Source, Stats, block, users};

#[derive(Default)]
pub(crate) struct Linux {
    routes: sight::Routes,
}

/// A path of a request, whose last component is never followed.
fn unfollowed(path: &Path) -> Target {
    Target::from(path).follow_symlink(false)
}

fn disk_at(path: &Path) -> Result<Option<Disk>> {
    identity::device_at(path)?.map(|device| block::node(device).map(Disk::new)).transpose()
}

/// Makes sure that no other namespace uses a device, and detaches its read-only view.
fn let_go_of_device(disk: &Disk, deadline: Instant) -> Result<()> {
    let Some(device) = block::number_at(disk.path())? else { return Ok(()) };
    let locked = if block::is_gone(device)? { None } else { Some(disk.lock(deadline)) };
    match locked {
        Some(Ok(locked)) => locked.require_unused_elsewhere(deadline)?,
        // An offline device cannot be opened, and detaching it is the cure.
        Some(Err(error))
            if ![Errno::NXIO, Errno::NODEV, Errno::NOMEDIUM].iter().any(|it| error.is(*it)) =>
        {
            return Err(error);
        }
        _ => users::require_device_unbound_elsewhere(disk.path())?,
    }
    match LoopDevice::find_view(disk.path())? {
        Some(view) => view.detach(deadline).map(drop),
        None => Ok(()),
    }
}

impl Machine for Linux {
    fn volume_lock(&self, claim: &Claim<'_>) -> Result<Option<DirectoryLock>> {
        DirectoryLock::open(claim).map(Some)
    }

    fn admit(
        &self,
        place: Place,
        path: &Path,
        sight: &Sight,
        caller: Option<u32>,
    ) -> Result<Option<Finding>> {
        self.routes.admit(place, path, sight, caller)
    }

    fn is_symlink(&self, path: &Path) -> Result<bool> {
        identity::is_symlink(path)
    }

    fn look(&self, path: &Path) -> Result<Option<Seen>> {
        identity::look(path)
    }

    fn condition(&self, path: &Path, deadline: Instant) -> Result<Condition> {
        health::condition(path, deadline)
    }

    fn holds(&self, path: &Path, source: &Source) -> Result<bool> {
        identity::holds(path, source)
    }

    fn may_have_held(&self, path: &Path, source: &Source) -> Result<bool> {
        identity::may_have_held(path, source)
    }

    fn origin(&self, path: &Path, volume_id: &str, is_missing: bool) -> Result<Origin> {
        identity::origin(path, volume_id, is_missing)
    }

    fn device_at(&self, path: &Path) -> Result<Option<Source>> {
        match identity::device_at(path)? {
            Some(device) if !block::is_gone(device)? => {
                Ok(Some(Source::device(block::node(device)?)))
            }
            _ => Ok(None),
        }
    }

    fn loop_device_at(&self, path: &Path) -> Result<Option<LoopDevice>> {
        identity::loop_at(path)?.map_or(Ok(None), |listed| LoopDevice::of_listed(&listed))
    }

    fn loop_devices_of_deleted(&self, volume_id: &str) -> Result<Vec<LoopDevice>> {
        LoopDevice::of_deleted_files(volume_id)
    }

    fn require_no_namesake(&self, volume_id: &str, source: Option<&Source>) -> Result<()> {
        users::require_no_namesake(volume_id, source)
    }

    fn is_unreachable(&self, path: &Path) -> bool {
        rustix::fs::stat(path).is_err_and(mountns::shared::is_broken)
    }

    fn hold(&self, source: &Source) -> Result<Option<Held>> {
        let Source::Device(disk) = source else { return Ok(None) };
        block::number(disk.path())?;
        let failed = |error| Error::io("open", disk.path(), error);
        let node = disk.path().canonicalize().map_err(failed)?;
        let _file = File::open(&node).map_err(failed)?;
        let number = Device::from_raw(_file.metadata().map_err(failed)?.rdev());
        let file = Listed::of(number)?.filter(|it| !it.is_deleted).map(|listed| listed.file);
        Ok(Some(Held { _file, number, names: DeviceNames { node, file } }))
    }

    fn mount_points(&self, source: &Source, except: Option<&Path>) -> Result<Vec<PathBuf>> {
        users::mount_points(source, except)
    }

    fn mount(&self, job: &Job<'_>) -> Result<Done> {
        mount::mount(job)
    }

    fn unmount(&self, path: &Path, lazy: bool) -> Result<Outcome> {
        Ok(Unmount::new().top_only(true).lazy(lazy).ensure(unfollowed(path))?)
    }

    fn remove(&self, path: &Path) -> Result<Outcome> {
        Ok(Unmount::new().top_only(true).remove_target(true).ensure(unfollowed(path))?)
    }

    fn let_go(&self, source: &Source, deadline: Instant) -> Result<()> {
        match source {
            Source::Device(disk) => let_go_of_device(disk, deadline),
            Source::Directory(path) => users::require_directory_unbound_elsewhere(path),
            Source::Share(_) => Ok(()),
        }
    }

    fn stats(&self, path: &Path, deadline: Instant) -> Result<Stats> {
        health::stats(path, deadline)
    }

    fn device_size(&self, path: &Path) -> Result<Option<u64>> {
        disk_at(path)?.map(|disk| block::size(&block::open(disk.path())?, disk.path())).transpose()
    }

    fn grow(&self, path: &Path, deadline: Instant) -> Result<()> {
        let Some(disk) = disk_at(path)? else { return Ok(()) };
        if let Some(view) = LoopDevice::find_view(disk.path())? {
            view.refresh_size()?;
        }
        if identity::raw_device_at(path)?.is_some() {
            return Ok(());
        }
        let status = MountStatus::of(path)?;
        let writable = match status.flags().contains(Flags::READ_ONLY) {
            true => users::writable_mount(disk.path())?,
            false => Some(status.mount_point().to_owned()),
        };
        let Some(writable) = writable else {
            let fault = "and every other mount of the volume are read-only, so it cannot grow";
            let (kind, fix) = (ErrorKind::Precondition, "stage it for writing, which grows it");
            return Err(Error::refusal(kind, "volume-read-only", path, fault, fix));
        };
        let fs_type = status.fs_type().to_string_lossy().parse()?;
        disk.lock(deadline)?.grow(fs_type, Some(&writable), deadline)
    }
}
