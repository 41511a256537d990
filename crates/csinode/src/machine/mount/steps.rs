//! The mounting steps that all kinds of source share.

use std::path::Path;

use mountns::{Filesystem, MountStatus, MountTable, Options, Unmount, shared};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Outcome};
use rustix::io::Errno;
use rustix::mount::{FsPickFlags, fsconfig_reconfigure, fsconfig_set_flag, fspick};

use super::group;
use crate::disk::locked::LockedDisk;
use crate::machine::identify::{self, no_follow};
use crate::machine::interface::MountJob;
use crate::machine::{health, stack};
use crate::types::paths::PathKind;
use crate::{Error, LoopDevice, Result, Success};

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

/// What a new mount does about a mount that is already at its path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum How {
    /// It is compared, and kept.
    Ensure,
    Replace,
    Cover,
}

/// Mounts at the job's path.
type Attach<'a> = &'a dyn Fn(How) -> Result<Outcome>;

/// Runs once the mount is known to work. It may return a warning.
type Check<'a> = &'a dyn Fn() -> Result<Option<Finding>>;

/// Mounts with `attach`. A new mount that turns out not to work is unmounted again.
pub(super) fn mount_and_check(
    job: &MountJob<'_>,
    attach: Attach<'_>,
    check: Check<'_>,
) -> Result<Success> {
    if !job.replaces {
        let was_there = identify::top_mount(job.path)?.is_some() || identify::exists(job.path)?;
        return finish_or_undo(job, attach(How::Ensure)?, check, !was_there);
    }
    let broken = MountStatus::of(no_follow(job.path))?;
    let may_cover = stack::is_remote(&broken) && !broken.is_deleted();
    let is_full =
        may_cover && stack::layers(&MountTable::current()?, &broken).len() >= stack::MAX_HEIGHT;
    // The top mount identifies the containers' broken mounts, so it must outlast a daemon that
    // fails to start. A staged volume's containers have been dealt with by now.
    if may_cover && job.path_kind == PathKind::Target && (job.from_staging || !is_full) {
        return cover(job, is_full, attach, check);
    }
    match attach(How::Replace) {
        Ok(outcome) => finish(job, outcome, check).map_err(|error| {
            error.leaving(format!(
                "A new mount has replaced the broken one at {}",
                printable(job.path)
            ))
        }),
        Err(error) if error.kind() != crate::ErrorKind::Unsupported => Err(error),
        // The broken mount is the only record that the volume is staged, so it outlasts a failure.
        Err(_) if may_cover => cover(job, is_full, attach, check),
        Err(_) => after_unmounting(job, |job| mount_and_check(job, attach, check)),
    }
}

/// Mounts on top of the broken mount, so that its slaves in containers get the new one too.
fn cover(
    job: &MountJob<'_>,
    is_full: bool,
    attach: Attach<'_>,
    check: Check<'_>,
) -> Result<Success> {
    after_unmounting(&MountJob { replaces: is_full, ..*job }, |job| {
        finish_or_undo(job, attach(How::Cover)?, check, false)
    })
}

fn finish_or_undo(
    job: &MountJob<'_>,
    outcome: Outcome,
    check: Check<'_>,
    is_created: bool,
) -> Result<Success> {
    finish(job, outcome, check).map_err(|error| {
        if !outcome.is_changed() {
            return error;
        }
        let unmounted =
            Unmount::new().top_only(true).remove_target(is_created).ensure(no_follow(job.path));
        error.unless_undone(&format!("{} is still mounted", printable(job.path)), unmounted)
    })
}

/// Checks that the mount is healthy, and applies `volume_mount_group`.
fn finish(job: &MountJob<'_>, outcome: Outcome, check: Check<'_>) -> Result<Success> {
    // A new mount shares the state of a filesystem that is still mounted elsewhere.
    if !job.from_staging {
        health::condition(job.path, job.deadline)?.require_healthy(job.path)?;
    }
    let warning = check()?.filter(|_| outcome.is_changed());
    Ok(Success::new(outcome).with_findings(warning).and(group::apply(job, outcome)?))
}

/// Returns the driver's options, followed by the request's.
pub(super) fn options_for(job: &MountJob<'_>, fs_type: &str, own: &Options) -> Result<Options> {
    let options = own.clone().then(job.request.options()?);
    Ok(match job.request.group()? {
        Some(gid) if group::is_mount_option(job, fs_type.as_ref()) && !options.contains("gid") => {
            options.with("gid", gid.to_string())?
        }
        _ => options,
    })
}

pub(super) fn attach_filesystem(
    job: &MountJob<'_>,
    filesystem: &Filesystem,
    how: How,
) -> Result<Outcome> {
    let filesystem = filesystem.clone().read_only(job.request.is_read_only());
    let filesystem = filesystem.create_target(job.path_kind == PathKind::Target);
    let (target, deadline) = (no_follow(job.path), job.deadline);
    let result = match how {
        How::Ensure => filesystem.ensure(&target, deadline),
        How::Replace => filesystem.replace(&target, deadline).map(|()| Outcome::Changed),
        How::Cover => filesystem.mount(&target, deadline).map(|()| Outcome::Changed),
    };
    // The volume stays locked, and its device open, for as long as the mount can still complete.
    if result.as_ref().is_err_and(|error| error.kind() == mountns::ErrorKind::StillRunning) {
        shared::wait_for_earlier_call(&target);
    }
    Ok(result?)
}

/// Sets `ro` or `rw` on the filesystem of a mount. Each mount keeps its own flags.
pub(super) fn set_superblock(mount: &Path, flag: &str) -> Result<(), Errno> {
    let context = fspick(rustix::fs::CWD, mount, FsPickFlags::FSPICK_CLOEXEC)?;
    fsconfig_set_flag(&context, flag)?;
    fsconfig_reconfigure(&context)
}
