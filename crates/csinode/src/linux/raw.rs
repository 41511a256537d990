//! Giving a device to a workload as a raw block volume.

use std::path::Path;
use std::time::Instant;

use mountns::Bind;
use nodekit_types::Outcome;
use nodekit_types::text::printable;

use super::mount::{after_unmounting, not_writable};
use super::{identity, unfollowed};
use crate::disk::Locked;
use crate::machine::{Job, Place};
use crate::node::UNDO;
use crate::{Disk, Error, ErrorKind, LoopDevice, Result, block};

/// Binds a device's node. A read-only bind would not stop writes to it, so a read-only target gets
/// a device that is read-only itself.
pub(super) fn bind(job: &Job<'_>, disk: &Disk) -> Result<Outcome> {
    let (locked, read_only) = (disk.lock(job.deadline)?, job.request.is_read_only());
    let is_protected = locked.is_read_only()?;
    if is_protected && !read_only {
        return Err(not_writable(&locked.path));
    }
    let needs_view = read_only && !is_protected && job.place == Place::Target;
    after_unmounting(job, |job| {
        if let Some(seen) = identity::look(job.path)? {
            let is_the_device =
                identity::raw_device_at(job.path)? == Some(block::number(disk.path())?);
            // Not by inode: a restarted container may have other nodes for the same devices.
            let fault = if !identity::holds(job.path, job.source)? {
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
        // What a workload writes must never be taken for the remains of a format.
        if !read_only && !job.from_staging && locked.has_marks()? {
            locked.require_unclaimed(job.deadline)?;
            locked.wipe_marks()?;
        }
        if needs_view { bind_view(job, &locked) } else { bind_node(job, &locked.path) }
    })
}

fn bind_node(job: &Job<'_>, node: &Path) -> Result<Outcome> {
    let bind = Bind::new(node).read_only(job.request.is_read_only()).create_target(true);
    Ok(bind.ensure(unfollowed(job.path))?)
}

fn bind_view(job: &Job<'_>, locked: &Locked<'_>) -> Result<Outcome> {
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
        match view.detach(Instant::now() + UNDO) {
            Ok(_) => error,
            Err(also) => error.leaving(what, also),
        }
    })
}
