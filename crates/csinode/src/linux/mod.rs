//! The real machine.

mod group;
mod health;
mod identity;
mod mount;
mod sight;

use std::path::{Path, PathBuf};
use std::time::Instant;

use mountns::{Flags, MountStatus, Unmount};
use nodekit_types::{Finding, Outcome};

pub(crate) use self::identity::{mount_points, writable_mount};
pub(crate) use self::sight::{check_start, is_swarm_staging};
use crate::machine::{Condition, Job, Machine, Place, Removal, Seen};
use crate::node::Sight;
use crate::{Disk, Done, Error, ErrorKind, LoopDevice, Result, Source, Stats, block};

#[derive(Default)]
pub(crate) struct Linux {
    routes: sight::Routes,
}

fn disk_at(path: &Path) -> Result<Option<Disk>> {
    identity::device_at(path)?.map(|device| block::node(device).map(Disk::new)).transpose()
}

impl Machine for Linux {
    fn admit(
        &self,
        place: Place,
        path: &Path,
        sight: &Sight,
        caller: Option<u32>,
    ) -> Result<Option<Finding>> {
        self.routes.admit(place, path, sight, caller)
    }

    fn look(&self, path: &Path) -> Result<Option<Seen>> {
        if !mountns::is_mount_point(path)? {
            return Ok(None);
        }
        let is_read_only = MountStatus::of(path)?.flags().contains(Flags::READ_ONLY);
        Ok(Some(Seen { is_block: identity::raw_device_at(path).is_some(), is_read_only }))
    }

    fn condition(&self, path: &Path, deadline: Instant) -> Result<Condition> {
        health::condition(path, deadline)
    }

    fn holds(&self, path: &Path, source: &Source) -> Result<bool> {
        identity::holds(path, source)
    }

    fn device_at(&self, path: &Path) -> Result<Option<Source>> {
        Ok(disk_at(path)?.map(Source::Device))
    }

    fn mount_points(&self, source: &Source, except: Option<&Path>) -> Result<Vec<PathBuf>> {
        mount_points(source, except)
    }

    fn mount(&self, job: &Job<'_>) -> Result<Done> {
        mount::mount(job)
    }

    fn unmount(&self, path: &Path, how: Removal, deadline: Instant) -> Result<Outcome> {
        let unmount = Unmount::new().lazy(how.lazy).remove_target(how.remove_path);
        Ok(unmount.ensure_within(path, deadline)?)
    }

    fn let_go(&self, source: &Source, deadline: Instant) -> Result<()> {
        let Source::Device(disk) = source else { return Ok(()) };
        let Some(device) = block::number_at(disk.path()) else { return Ok(()) };
        if let Some(view) = LoopDevice::find_view(device)? {
            view.detach(deadline)?;
        }
        if block::is_gone(device) {
            return Ok(());
        }
        match disk.lock(deadline) {
            Ok(locked) => locked.require_unclaimed(deadline),
            // An offline device cannot be opened, and detaching it is the cure.
            Err(error) if error.kind() == ErrorKind::Other => Ok(()),
            Err(error) => Err(error),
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
        if let Some(view) = LoopDevice::find_view(block::number(disk.path())?)? {
            view.refresh_size()?;
        }
        if identity::raw_device_at(path).is_some() {
            return Ok(());
        }
        let status = MountStatus::of(path)?;
        let writable = match status.flags().contains(Flags::READ_ONLY) {
            true => writable_mount(&disk)?,
            false => Some(path.to_owned()),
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
