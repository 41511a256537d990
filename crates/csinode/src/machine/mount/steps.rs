//! The mounting steps that all kinds of source share.

use std::path::Path;

use mountns::{Filesystem, MountStatus, Options, Target, Unmount, shared};
use nodekit_types::Outcome;
use nodekit_types::text::printable;

use super::group;
use crate::disk::locked::LockedDisk;
use crate::machine::health;
use crate::machine::identify::{self, no_follow};
use crate::machine::interface::MountJob;
use crate::types::paths::PathKind;
use crate::{Error, LoopDevice, Result};

pub(super) fn not_writable(path: &Path) -> Error {
    let fix = "request the volume read-only, or make it writable";
    Error::precondition("volume-read-only", path, "is read-only", fix)
}

/// Returns the loop device of the broken mount that the job replaces, if its backing file is lost.
/// The driver can no longer find that device, so it will never detach it.
pub(super) fn lost_loop_device(
    job: &MountJob<'_>,
    new: &LockedDisk<'_>,
) -> Result<Option<LoopDevice>> {
    if job.replaces
        && let Some(listed) = identify::loop_at(job.path)?
        && (listed.is_deleted || listed.is_unreachable()?)
    {
        return Ok(LoopDevice::of_listed(&listed)?.filter(|old| old.path() != new.path));
    }
    Ok(None)
}

/// Unmounts the broken mount that the job replaces, if there is one, and then calls `work`. The
/// mount point is kept, because removing it would also remove it from containers that use it.
pub(super) fn after_unmounting<T>(
    job: &MountJob<'_>,
    work: impl FnOnce(&MountJob<'_>) -> Result<T>,
) -> Result<T> {
    if !job.replaces {
        return work(job);
    }
    let unmount = |lazy| Unmount::new().top_only(true).lazy(lazy).ensure(no_follow(job.path));
    // A lazy unmount is safe here: the users of a broken mount have nothing to lose.
    match unmount(false) {
        Err(error) if error.kind() == mountns::ErrorKind::Busy => unmount(true)?,
        other => other?,
    };
    work(&MountJob { replaces: false, ..*job }).map_err(|error| {
        error.leaving(format!("The broken mount at {} was unmounted", printable(job.path)))
    })
}

/// Mounts with `ensure` or `replace`. A new mount that turns out not to work is unmounted again.
pub(super) fn mount_and_check(
    job: &MountJob<'_>,
    ensure: &dyn Fn(&Target) -> mountns::Result<Outcome>,
    replace: &dyn Fn(&Target) -> mountns::Result<()>,
) -> Result<Outcome> {
    let (path, target) = (printable(job.path), no_follow(job.path));
    if job.replaces {
        return match replace(&target) {
            Ok(()) => finish(job).map(|_| Outcome::Changed).map_err(|error| {
                error.leaving(format!("A new mount has replaced the broken one at {path}"))
            }),
            Err(error) if error.kind() == mountns::ErrorKind::Unsupported => {
                after_unmounting(job, |job| mount_and_check(job, ensure, replace))
            }
            Err(error) => Err(error.into()),
        };
    }
    let was_there = identify::top_mount(job.path)?.is_some() || identify::exists(job.path)?;
    let outcome = ensure(&target)?;
    match finish(job) {
        Ok(finished) => Ok(outcome | finished),
        Err(error) if outcome.is_changed() => {
            let unmount = Unmount::new().top_only(true).remove_target(!was_there);
            Err(error.unless_undone(&format!("{path} is still mounted"), unmount.ensure(&target)))
        }
        Err(error) => Err(error),
    }
}

/// Checks that the mount is healthy, and applies `volume_mount_group`.
fn finish(job: &MountJob<'_>) -> Result<Outcome> {
    // A new mount shares the state of a filesystem that is still mounted elsewhere.
    if !job.from_staging {
        health::condition(job.path, job.deadline)?.require_healthy(job.path)?;
    }
    let Some(gid) = job.request.group()?.filter(|_| !job.request.is_read_only()) else {
        return Ok(Outcome::Unchanged);
    };
    match group::is_mount_option_of(MountStatus::of(job.path)?.fs_type()) {
        true => Ok(Outcome::Unchanged),
        false => group::apply(job.path, gid, job.deadline),
    }
}

pub(super) fn mount_filesystem(
    job: &MountJob<'_>,
    filesystem: Filesystem,
    fs_type: &str,
    own: &Options,
) -> Result<Outcome> {
    let mut options = own.clone().then(job.request.options()?);
    if let Some(gid) = job.request.group()?.filter(|_| group::is_mount_option_of(fs_type.as_ref()))
        && !options.contains("gid")
    {
        options = options.with("gid", gid.to_string())?;
    }
    let filesystem = filesystem.options(options).read_only(job.request.is_read_only());
    let filesystem = filesystem.create_target(job.path_kind == PathKind::Target);
    // The volume stays locked, and its device open, for as long as the mount can still complete.
    let wait_if_running = |error: &mountns::Error| {
        if error.kind() == mountns::ErrorKind::StillRunning {
            shared::wait_for_earlier_call(&no_follow(job.path));
        }
    };
    let ensure = |at: &Target| filesystem.ensure(at, job.deadline).inspect_err(wait_if_running);
    let replace = |at: &Target| filesystem.replace(at, job.deadline).inspect_err(wait_if_running);
    mount_and_check(job, &ensure, &replace)
}
