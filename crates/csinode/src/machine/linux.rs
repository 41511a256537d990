//! The real machine.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use mountns::shared::{is_broken, is_device_gone, run_with_deadline};
use mountns::{Device, Flags, MountStatus, MountTable, Unmount};
use nodekit_types::{Finding, Outcome, Report, Severity};

use super::identify::{self, no_follow};
use super::interface::{
    Condition, DeviceNames, Machine, MountJob, MountOrigin, OpenDevice, TopMount,
};
use super::volume_lock::VolumeLock;
use super::{health, host_visibility, mount};
use crate::block::loop_search::LoopEntry;
use crate::block::users;
use crate::types::host::HostPolicy;
use crate::{Disk, Error, LoopDevice, Result, Source, Stats, Success, block};

#[derive(Default)]
pub(crate) struct Linux {
    visibility: host_visibility::VisibilityCache,
}

fn disk_at(path: &Path) -> Result<Option<Disk>> {
    identify::device_at(path)?.map(|device| block::node(device).map(Disk::new)).transpose()
}

impl Machine for Linux {
    fn run_with_deadline(&self, deadline: Instant, work: Box<dyn FnOnce() + Send>) -> Result<()> {
        Ok(run_with_deadline(deadline, work).map(drop)?)
    }

    fn volume_lock(
        &self,
        volume_id: &str,
        directory: Option<&Path>,
        paths: &[PathBuf],
    ) -> Result<Option<VolumeLock>> {
        VolumeLock::open(volume_id, directory, paths).map(Some)
    }

    fn check_start(&self, policy: &HostPolicy, directories: &[&Path]) -> Report {
        host_visibility::check_start(policy, directories)
    }

    fn check_path(&self, job: &MountJob<'_>, policy: &HostPolicy) -> Result<Option<Finding>> {
        self.visibility.check_path(job.path_kind, job.path, policy, job.request.caller)
    }

    fn is_symlink(&self, path: &Path) -> Result<bool> {
        identify::is_symlink(path)
    }

    fn top_mount(&self, path: &Path) -> Result<Option<TopMount>> {
        identify::top_mount(path)
    }

    fn condition(&self, path: &Path, deadline: Instant) -> Result<Condition> {
        health::condition(path, deadline)
    }

    fn has_lost_its_server(&self, path: &Path) -> Result<bool> {
        health::has_lost_its_server(path)
    }

    fn is_mount_of(&self, path: &Path, source: &Source) -> Result<bool> {
        identify::is_mount_of(path, source)
    }

    fn may_be_former_mount_of(&self, path: &Path, source: &Source) -> Result<bool> {
        identify::may_be_former_mount_of(path, source)
    }

    fn origin(&self, path: &Path, volume_id: &str, is_missing: bool) -> Result<MountOrigin> {
        identify::origin(path, volume_id, is_missing)
    }

    fn device_at(&self, path: &Path) -> Result<Option<Source>> {
        match identify::device_at(path)? {
            Some(device) if !is_device_gone(device)? => {
                Ok(Some(Source::device(block::node(device)?)))
            }
            _ => Ok(None),
        }
    }

    fn loop_device_at(&self, path: &Path) -> Result<Option<LoopDevice>> {
        identify::loop_at(path)?.map_or(Ok(None), |listed| LoopDevice::of_listed(&listed))
    }

    fn loop_devices_of_deleted(&self, volume_id: &str) -> Result<Vec<LoopDevice>> {
        LoopDevice::of_deleted_files(volume_id)
    }

    fn require_no_mount_named_after(&self, volume_id: &str, source: Option<&Source>) -> Result<()> {
        users::require_no_mount_named_after(volume_id, source)
    }

    fn is_unreachable(&self, path: &Path) -> bool {
        rustix::fs::stat(path).is_err_and(is_broken)
    }

    fn hold(&self, source: &Source) -> Result<Option<OpenDevice>> {
        let Source::Device(disk) = source else { return Ok(None) };
        block::number(disk.path())?;
        let failed = |error| Error::io("open", disk.path(), error);
        let node = disk.path().canonicalize().map_err(failed)?;
        let _file = File::open(&node).map_err(failed)?;
        let number = Device::from_raw(_file.metadata().map_err(failed)?.rdev());
        let file = LoopEntry::of(number)?.filter(|it| !it.is_deleted).map(|listed| listed.file);
        Ok(Some(OpenDevice { _file, number, names: DeviceNames { node, file } }))
    }

    fn mount_points(&self, source: &Source) -> Result<Vec<PathBuf>> {
        users::mount_points(source)
    }

    fn other_mount_points(&self, source: &Source, except: &[&Path]) -> Result<Vec<PathBuf>> {
        users::other_mount_points(source, except)
    }

    fn is_only_mount(&self, path: &Path) -> Result<bool> {
        let (id, table) = (MountStatus::of(no_follow(path))?.id(), MountTable::current()?);
        Ok(table.get(id).is_none_or(|mount| mount.same_source().next().is_none()))
    }

    fn listed_mounts(&self) -> Result<Vec<(OsString, PathBuf)>> {
        let table = MountTable::current()?;
        let uncovered = table.iter().filter(|mount| mount.covered_by().is_none());
        Ok(uncovered.map(|it| (it.source().to_owned(), it.mount_point().to_owned())).collect())
    }

    fn mount(&self, job: &MountJob<'_>, source: &Source) -> Result<Success> {
        mount::mount(job, source)
    }

    fn unmount(&self, path: &Path, lazy: bool) -> Result<Outcome> {
        Ok(Unmount::new().top_only(true).lazy(lazy).ensure(no_follow(path))?)
    }

    fn remove(&self, path: &Path) -> Result<Outcome> {
        Ok(Unmount::new().top_only(true).remove_target(true).ensure(no_follow(path))?)
    }

    fn prepare_detach(&self, source: &Source, deadline: Instant) -> Result<()> {
        match source {
            Source::Device(disk) => disk.prepare_detach(deadline),
            Source::Directory(path) => users::require_directory_unbound_elsewhere(path),
            Source::Share(_) => Ok(()),
        }
    }

    fn broken_in_container(&self, path: &Path, deadline: Instant) -> Result<Option<Finding>> {
        let broken = super::workloads::find(path, false, deadline)?;
        Ok(broken.first().map(|mount| mount.still_broken(Severity::Error, "")))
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
        if identify::raw_device_at(path)?.is_some() {
            return Ok(());
        }
        let status = MountStatus::of(path)?;
        let writable = match status.flags().contains(Flags::READ_ONLY) {
            true => users::writable_mount(disk.path())?,
            false => Some(status.mount_point().to_owned()),
        };
        let Some(writable) = writable else {
            let problem = "cannot be grown, because every mount of the volume is read-only";
            let fix = "start a workload that has the volume writable, which grows it";
            return Err(Error::precondition("volume-read-only", path, problem, fix));
        };
        let fs_type = status.fs_type().to_string_lossy().parse()?;
        disk.lock(deadline)?.grow(fs_type, Some(&writable))
    }
}
