//! The steps that mounting has for every kind of source.

use std::path::Path;

use mountns::{Filesystem, MountStatus, Options, Unmount, shared};
use nodekit_types::Outcome;
use nodekit_types::text::printable;

use super::group;
use crate::disk::locked::LockedDisk;
use crate::machine::health;
use crate::machine::identify::{self, no_follow};
use crate::machine::interface::MountJob;
use crate::types::paths::PathKind;
use crate::{Error, ErrorKind, LoopDevice, Result};

pub(super) fn not_writable(path: &Path) -> Error {
    let fix = "ask for it read-only, or make it writable";
    Error::refusal(ErrorKind::Precondition, "volume-read-only", path, "is read-only", fix)
}

/// The loop device of the dead mount that the job replaces, if its file is lost. The driver no longer
/// knows of it, and so will never detach it.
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

/// Unmounts the dead mount that the job replaces, if it has one, and then does `work`. The path
/// stays, because removing it would also take it from the containers that have it.
pub(super) fn after_unmounting<T>(
    job: &MountJob<'_>,
    work: impl FnOnce(&MountJob<'_>) -> Result<T>,
) -> Result<T> {
    if !job.replaces {
        return work(job);
    }
    let unmount = |lazy| Unmount::new().top_only(true).lazy(lazy).ensure(no_follow(job.path));
    // Those who still hold a dead mount have nothing left to lose.
    match unmount(false) {
        Err(error) if error.kind() == mountns::ErrorKind::Busy => unmount(true)?,
        other => other?,
    };
    work(&MountJob { replaces: false, ..*job }).map_err(|error| {
        error.keeping(format!("the unmounting of the dead mount at {}", printable(job.path)))
    })
}

/// Makes the job's mount with `ensure` or `replace`, and takes it away again if it does not work.
pub(super) fn put(
    job: &MountJob<'_>,
    ensure: &dyn Fn() -> mountns::Result<Outcome>,
    replace: &dyn Fn() -> mountns::Result<()>,
) -> Result<Outcome> {
    let path = printable(job.path);
    if job.replaces {
        return match replace() {
            Ok(()) => finish(job).map(|_| Outcome::Changed).map_err(|error| {
                error.keeping(format!("the new mount in place of the dead one at {path}"))
            }),
            Err(error) if error.kind() == mountns::ErrorKind::Unsupported => {
                after_unmounting(job, |job| put(job, ensure, replace))
            }
            Err(error) => Err(error.into()),
        };
    }
    let was_there = identify::top_mount(job.path)?.is_some() || identify::exists(job.path)?;
    let outcome = ensure()?;
    match finish(job) {
        Ok(finished) => Ok(outcome | finished),
        Err(error) if outcome.is_changed() => {
            let unmount = Unmount::new().top_only(true).remove_target(!was_there);
            Err(match unmount.ensure(no_follow(job.path)) {
                Ok(_) => error,
                Err(also) => error.leaving(format!("the mount at {path}"), also),
            })
        }
        Err(error) => Err(error),
    }
}

/// Makes sure that the mount works as asked, and applies the group.
fn finish(job: &MountJob<'_>) -> Result<Outcome> {
    // A new mount shares the state of a filesystem that is still mounted elsewhere.
    if !job.from_staging {
        health::condition(job.path, job.deadline)?.require_healthy(job.path)?;
    }
    let Some(gid) = job.request.group()?.filter(|_| !job.request.is_read_only()) else {
        return Ok(Outcome::Unchanged);
    };
    match group::is_an_option_of(MountStatus::of(job.path)?.fs_type()) {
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
    if let Some(gid) = job.request.group()?.filter(|_| group::is_an_option_of(fs_type.as_ref()))
        && !options.contains("gid")
    {
        options = options.with("gid", gid.to_string())?;
    }
    let filesystem = filesystem.options(options).read_only(job.request.is_read_only());
    let filesystem = filesystem.create_target(job.path_kind == PathKind::Target);
    let target = no_follow(job.path);
    // The volume stays locked, and its device open, for as long as the mount may yet be made.
    let see_out = |error: &mountns::Error| {
        if error.kind() == mountns::ErrorKind::StillRunning {
            shared::wait_for_earlier_call(&target);
        }
    };
    put(job, &|| filesystem.ensure(&target, job.deadline).inspect_err(see_out), &|| {
        filesystem.replace(&target, job.deadline).inspect_err(see_out)
    })
}
