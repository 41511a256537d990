//! Mounting directories and shares, and the steps that every kind of source has.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use mountns::{Bind, Filesystem, Flags, MountStatus, Options, Unmount, shared};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Outcome, Severity};

use super::{device, group, health, identity, is_swarm_staging, raw, unfollowed};
use crate::disk::Locked;
use crate::machine::{Job, Place};
use crate::{Done, Error, ErrorKind, LoopDevice, Result, Source};

pub(super) fn mount(job: &Job<'_>) -> Result<Done> {
    let staging = match job.request.is_block() {
        true => job.path.parent().unwrap_or(job.path),
        false => job.path,
    };
    let is_ours_to_make = job.place == Place::Staging && is_swarm_staging(staging);
    if !is_ours_to_make || identity::look(staging)?.is_some() || identity::exists(staging)? {
        return mount_source(job);
    }
    let made = DirBuilder::new().recursive(true).mode(0o750).create(staging);
    made.map_err(|error| Error::io("make", staging, error))?;
    mount_source(job).map_err(|error| {
        match shared::retry_transient(|| rustix::fs::rmdir(staging)) {
            Ok(()) => error,
            Err(also) => error.leaving(format!("the new directory {}", printable(staging)), also),
        }
    })
}

fn mount_source(job: &Job<'_>) -> Result<Done> {
    match job.source {
        Source::Device(disk) if job.request.is_block() => raw::bind(job, disk),
        Source::Device(disk) => device::mount(job, disk),
        Source::Directory(directory) => bind(job, directory),
        Source::Share(share) => {
            let filesystem = Filesystem::new(&share.fs_type, share.source.expose());
            let filesystem = filesystem.helper(share.helper.clone());
            mount_filesystem(job, filesystem, &share.fs_type, &share.options).map(Done::new)
        }
    }
}

pub(super) fn not_writable(path: &Path) -> Error {
    let fix = "ask for it read-only, or make it writable";
    Error::refusal(ErrorKind::Precondition, "volume-read-only", path, "is read-only", fix)
}

/// The loop device of the dead mount that the job replaces, if its file is lost. The driver no longer
/// knows of it, and so will never detach it.
pub(super) fn lost_loop_device(job: &Job<'_>, new: &Locked<'_>) -> Result<Option<LoopDevice>> {
    if job.replaces
        && let Some(listed) = identity::loop_at(job.path)?
        && (listed.is_deleted || listed.is_unreachable()?)
    {
        return Ok(LoopDevice::of_listed(&listed)?.filter(|old| old.path() != new.path));
    }
    Ok(None)
}

/// Unmounts the dead mount that the job replaces, if it has one, and then does `work`. The path
/// stays, because removing it would also take it from the containers that have it.
pub(super) fn after_unmounting<T>(
    job: &Job<'_>,
    work: impl FnOnce(&Job<'_>) -> Result<T>,
) -> Result<T> {
    if !job.replaces {
        return work(job);
    }
    let unmount = |lazy| Unmount::new().top_only(true).lazy(lazy).ensure(unfollowed(job.path));
    // Those who still hold a dead mount have nothing left to lose.
    match unmount(false) {
        Err(error) if error.kind() == mountns::ErrorKind::Busy => unmount(true)?,
        other => other?,
    };
    work(&Job { replaces: false, ..*job }).map_err(|error| {
        error.keeping(format!("the unmounting of the dead mount at {}", printable(job.path)))
    })
}

/// Makes the job's mount with `ensure` or `replace`, and takes it away again if it does not work.
fn put(
    job: &Job<'_>,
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
    let was_there = identity::look(job.path)?.is_some() || identity::exists(job.path)?;
    let outcome = ensure()?;
    match finish(job) {
        Ok(finished) => Ok(outcome | finished),
        Err(error) if outcome.is_changed() => {
            let unmount = Unmount::new().top_only(true).remove_target(!was_there);
            Err(match unmount.ensure(unfollowed(job.path)) {
                Ok(_) => error,
                Err(also) => error.leaving(format!("the mount at {path}"), also),
            })
        }
        Err(error) => Err(error),
    }
}

/// Makes sure that the mount works as asked, and applies the group.
fn finish(job: &Job<'_>) -> Result<Outcome> {
    // A new mount shares the state of a filesystem that is still mounted elsewhere.
    if !job.from_staging {
        health::condition(job.path, job.deadline)?.require_sound(job.path)?;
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
    job: &Job<'_>,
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
    let filesystem = filesystem.create_target(job.place == Place::Target);
    let target = unfollowed(job.path);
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

fn bind(job: &Job<'_>, directory: &Path) -> Result<Done> {
    let (read_only, options) = (job.request.is_read_only(), job.request.options()?);
    let mut ignored = None;
    if !job.from_staging {
        let status = MountStatus::of(directory).map_err(|error| match error.kind() {
            mountns::ErrorKind::NotFound => {
                let (fault, fix) = ("does not exist", "create the volume first");
                Error::refusal(ErrorKind::NotFound, "source-missing", directory, fault, fix)
            }
            _ => error.into(),
        })?;
        if !read_only && (status.flags().contains(Flags::READ_ONLY) || status.is_fs_read_only()) {
            return Err(not_writable(directory));
        }
        let count = shared::filesystem_options(&options).iter().count();
        ignored = (count > 0).then(|| {
            let message =
                format!("a directory is bound, so {count} of the mount flags have no effect");
            Finding::new(Severity::Warning, "mount-flags-ignored", message)
                .with_fix("give only flags of the mount, such as ro, noexec and noatime")
        });
    }
    let bind = Bind::new(directory).flags(options.flags()).read_only(read_only);
    let (bind, target) = (bind.create_target(job.place == Place::Target), unfollowed(job.path));
    let outcome = put(job, &|| bind.ensure(&target), &|| bind.replace(&target))?;
    Ok(Done::new(outcome).noting(ignored))
}
