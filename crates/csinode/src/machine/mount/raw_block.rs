//! Staging and publishing a device as a block volume.

use std::path::Path;
use std::time::Instant;

use mountns::Bind;
use nodekit_types::text::printable;
use nodekit_types::{Finding, Outcome, Severity};

use super::steps::{after_unmounting, lost_loop_device, not_writable};
use crate::block::users;
use crate::disk::locked::LockedDisk;
use crate::machine::identify::{self, no_follow};
use crate::machine::interface::MountJob;
use crate::types::paths::PathKind;
use crate::wait::UNDO_TIME_LIMIT;
use crate::{Disk, Error, LoopDevice, Result, Source, Success, block};

/// Bind-mounts a device's node. A read-only bind mount does not prevent writes to a device, so a
/// read-only target gets a read-only loop device over it.
pub(super) fn bind(job: &MountJob<'_>, disk: &Disk) -> Result<Success> {
    let (locked, read_only) = (disk.lock(job.deadline)?, job.request.is_read_only());
    let is_protected = locked.is_read_only()?;
    if is_protected && !read_only {
        return Err(not_writable(&locked.path));
    }
    let needs_view = read_only && !is_protected && job.path_kind == PathKind::Target;
    let old = lost_loop_device(job, &locked)?;
    let outcome = after_unmounting(job, |job| {
        if let Some(top) = identify::top_mount(job.path)? {
            let is_the_device =
                identify::raw_device_at(job.path)? == Some(block::number(disk.path())?);
            // Compare device numbers: a restarted container may have new nodes for the same
            // devices.
            let problem = if !identify::is_mount_of(job.path, &Source::Device(disk.clone()))? {
                "already has another device mounted"
            } else if top.is_read_only == read_only && !(needs_view && is_the_device) {
                return Ok(Outcome::Unchanged);
            } else if read_only {
                "already has this device mounted, but writable"
            } else {
                "already has this device mounted, but read-only"
            };
            let fix = "stop the workloads that use it first";
            return Err(Error::conflict("target-conflict", job.path, problem, fix));
        }
        if !read_only
            && !job.from_staging
            && locked.is_claimed()?
            && let Some((path, _)) = users::filesystem_mounts(disk.path())?.first()
        {
            let problem = "has the volume's filesystem mounted, which raw writes would corrupt";
            return Err(Error::device_busy(
                path,
                problem,
                "stop the workloads that use that path first",
            ));
        }
        // A workload's data must never be mistaken for an unfinished format.
        if !read_only && !job.from_staging && locked.has_markers_on_disk()? {
            locked.require_unclaimed()?;
            locked.erase_markers()?;
        }
        if needs_view { bind_view(job, &locked) } else { bind_node(job, &locked.path) }
    })?;
    let left = old.and_then(|old| detach_if_unbound(&old, job.deadline).err()).map(|error| {
        let message = format!("the loop device of the broken mount is still attached: {error}");
        Finding::new(Severity::Warning, "not-detached", message)
    });
    Ok(Success::new(outcome).with_findings(left))
}

/// Detaches a loop device unless it is still bind-mounted. A bind mount does not prevent the
/// device's number from being reused, and would then show another volume.
fn detach_if_unbound(device: &LoopDevice, deadline: Instant) -> Result<()> {
    if Source::device(device.path()).mount_points()?.is_empty() {
        Disk::new(device.path()).prepare_detach(deadline)?;
        device.detach(deadline)?;
    }
    Ok(())
}

fn bind_node(job: &MountJob<'_>, node: &Path) -> Result<Outcome> {
    let bind = Bind::new(node).read_only(job.request.is_read_only()).create_target(true);
    Ok(bind.ensure(no_follow(job.path))?)
}

fn bind_view(job: &MountJob<'_>, locked: &LockedDisk<'_>) -> Result<Outcome> {
    if let Some(view) = LoopDevice::keep_view(&locked.path)? {
        return bind_node(job, view.path());
    }
    let view = LoopDevice::attach_view(&locked.path, job.deadline)?;
    bind_node(job, view.path()).map_err(|error| {
        let change = format!("The read-only loop device {} is attached", printable(view.path()));
        // The bind mount may have been left behind, and must not come to show another device.
        if !error.not_undone().is_empty() {
            return error.leaving(change);
        }
        error.unless_undone(&change, view.detach(Instant::now() + UNDO_TIME_LIMIT))
    })
}
