//! Giving a device to a workload as a raw block volume.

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
use crate::{Disk, Done, Error, ErrorKind, LoopDevice, Result, Source, block};

/// Binds a device's node. A read-only bind would not stop writes to it, so a read-only target gets
/// a device that is read-only itself.
pub(super) fn bind(job: &MountJob<'_>, disk: &Disk) -> Result<Done> {
    let (locked, read_only) = (disk.lock(job.deadline)?, job.request.is_read_only());
    let is_protected = locked.is_read_only()?;
    if is_protected && !read_only {
        return Err(not_writable(&locked.path));
    }
    let needs_view = read_only && !is_protected && job.path_kind == PathKind::Target;
    let old = lost_loop_device(job, &locked)?;
    let outcome = after_unmounting(job, |job| {
        if let Some(seen) = identify::top_mount(job.path)? {
            let is_the_device =
                identify::raw_device_at(job.path)? == Some(block::number(disk.path())?);
            // Not by inode: a restarted container may have other nodes for the same devices.
            let fault = if !identify::is_mount_of(job.path, job.source)? {
                "already holds another device"
            } else if seen.is_read_only == read_only && !(needs_view && is_the_device) {
                return Ok(Outcome::Unchanged);
            } else if read_only {
                "holds that device writable"
            } else {
                "holds that device read-only"
            };
            let (kind, fix) = (ErrorKind::Conflict, "unpublish or unstage it first");
            return Err(Error::refusal(kind, "target-conflict", job.path, fault, fix));
        }
        if !read_only
            && !job.from_staging
            && locked.is_claimed()?
            && let Some((path, _)) = users::filesystem_mounts(disk.path())?.first()
        {
            let fault = "has the volume's filesystem mounted, which raw writes would corrupt";
            let fix = "unpublish and unstage that first";
            return Err(Error::refusal(ErrorKind::Busy, "device-busy", path, fault, fix));
        }
        // What a workload writes must never be taken for the remains of a format.
        if !read_only && !job.from_staging && locked.has_marks()? {
            locked.require_unclaimed(job.deadline)?;
            locked.wipe_marks()?;
        }
        if needs_view { bind_view(job, &locked) } else { bind_node(job, &locked.path) }
    })?;
    let left = old.and_then(|old| detach_if_unbound(&old, job.deadline).err()).map(|error| {
        let message = format!("the loop device of the dead mount stays attached: {error}");
        Finding::new(Severity::Warning, "not-detached", message)
    });
    Ok(Done::new(outcome).noting(left))
}

/// A bind does not keep a device's number from passing on, so it stays while it has any.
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
        let what = format!("the read-only loop device {}", printable(view.path()));
        // The bind itself may be among what was not undone, and must not show the next device.
        if !error.not_undone().is_empty() {
            return error.keeping(what);
        }
        match view.detach(Instant::now() + UNDO_TIME_LIMIT) {
            Ok(_) => error,
            Err(also) => error.leaving(what, also),
        }
    })
}
