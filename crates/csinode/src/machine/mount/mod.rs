//! Mounting a volume from any kind of source.

mod device;
mod group;
mod raw_block;
mod share;
mod steps;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use mountns::{Bind, Flags, MountStatus, shared};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Outcome, Severity};

use self::steps::{How, mount_and_check, not_writable};
use super::identify::{self, no_follow};
use super::interface::{Condition, MountJob};
use super::workloads::{self, WorkloadMount};
use crate::types::error::finding_at;
use crate::types::paths::{PathKind, is_swarm_staging};
use crate::{Error, ErrorKind, Result, Source, Success, block};

pub(super) fn mount(job: &MountJob<'_>, source: &Source) -> Result<Success> {
    match job.path_kind {
        PathKind::Target => publish(job, source),
        // A stage is not told that its workloads only read. A writable publish is refused later.
        PathKind::Staging if is_staged_read_only(job, source)? => {
            let request = job.request.clone().read_only(true);
            let text = "has the volume read-only, because its source is write-protected";
            let warning = finding_at(Severity::Warning, "staged-read-only", job.path, text);
            Ok(stage(&MountJob { request: &request, ..*job }, source)?.with_findings([warning]))
        }
        PathKind::Staging => stage(job, source),
    }
}

/// Mounts a target, and gives the volume back to the containers that have a broken mount of it.
fn publish(job: &MountJob<'_>, source: &Source) -> Result<Success> {
    let find = |is_top_broken| workloads::find(job.path, is_top_broken, job.deadline);
    let staged = match source {
        Source::Directory(staged) if job.from_staging => Some(&**staged),
        _ => None,
    };
    let mut broken = if job.replaces { find(true)? } else { Vec::new() };
    broken.iter().try_for_each(WorkloadMount::make_private)?;
    // The containers come first if they can, so that a retry still finds the target broken.
    let mut first = Success::new(Outcome::Unchanged);
    if let Some(staged) = staged {
        first = workloads::replace_all(&std::mem::take(&mut broken), staged)?;
    }
    let done = mount_source(job, source).map_err(|it| workloads::after_replacing(it, &first))?;
    if !done.outcome.is_changed() {
        broken = find(false)?;
    }
    match workloads::replace_all(&broken, staged.unwrap_or(job.path)) {
        Ok(last) => Ok(first.and(done).and(last)),
        Err(error) if done.outcome.is_changed() => {
            Err(error.leaving("The target is mounted again"))
        }
        Err(error) => Err(error),
    }
}

fn is_read_only(status: &MountStatus) -> bool {
    status.flags().contains(Flags::READ_ONLY) || status.is_fs_read_only()
}

/// Whether a writable stage has a write-protected source, and is not already mounted writable.
fn is_staged_read_only(job: &MountJob<'_>, source: &Source) -> Result<bool> {
    let is_protected = match source {
        _ if job.request.is_read_only() => false,
        Source::Device(disk) => {
            let attribute = block::in_sysfs(block::number(disk.path())?).join("ro");
            block::attribute(&attribute)?.is_some_and(|value| value == b"1")
        }
        Source::Directory(directory) => is_read_only(&status_of_source(directory)?),
        Source::Share(_) => false,
    };
    Ok(is_protected
        && identify::top_mount(job.path)?.is_none_or(|it| it.is_read_only || job.replaces))
}

fn stage(job: &MountJob<'_>, source: &Source) -> Result<Success> {
    let staging = match job.request.is_block() {
        true => job.path.parent().unwrap_or(job.path),
        false => job.path,
    };
    if !is_swarm_staging(staging)
        || identify::top_mount(staging)?.is_some()
        || identify::exists(staging)?
    {
        return mount_source(job, source);
    }
    let created = DirBuilder::new().recursive(true).mode(0o750).create(staging);
    created.map_err(|error| Error::io("create", staging, error))?;
    mount_source(job, source).map_err(|error| {
        let removed = shared::retry_transient(|| rustix::fs::rmdir(staging));
        error.unless_undone(&format!("The directory {} was created", printable(staging)), removed)
    })
}

fn mount_source(job: &MountJob<'_>, source: &Source) -> Result<Success> {
    match source {
        Source::Device(disk) if job.request.is_block() => raw_block::bind(job, disk),
        Source::Device(disk) => device::mount(job, disk),
        Source::Directory(directory) => bind(job, directory),
        Source::Share(share) => share::mount(job, share),
    }
}

fn status_of_source(directory: &Path) -> Result<MountStatus> {
    MountStatus::of(directory).map_err(|error| match error.kind() {
        mountns::ErrorKind::NotFound => {
            let (problem, fix) = ("does not exist", "create the volume first");
            Error::refusal(ErrorKind::NotFound, "source-missing", directory, problem, fix)
        }
        _ => error.into(),
    })
}

fn bind(job: &MountJob<'_>, directory: &Path) -> Result<Success> {
    let (read_only, options) = (job.request.is_read_only(), job.request.options()?);
    let mut ignored = None;
    if !job.from_staging {
        if is_read_only(&status_of_source(directory)?) && !read_only {
            return Err(not_writable(directory));
        }
        // Whatever broke the mount has often broken its source too.
        if job.replaces
            && let Err(errno) = rustix::fs::statfs(directory)
            && shared::is_broken(errno)
        {
            Condition::Broken(errno.to_string()).require_healthy(directory)?;
        }
        let count = shared::filesystem_options(&options).iter().count();
        ignored = (count > 0).then(|| {
            let message = format!("{count} of the mount flags have no effect on a bind mount");
            Finding::new(Severity::Warning, "mount-flags-ignored", message)
                .with_fix("use only per-mount flags, such as ro, noexec and noatime")
        });
    }
    let bind = Bind::new(directory).flags(options.flags()).read_only(read_only);
    let bind = bind.create_target(job.path_kind == PathKind::Target);
    let target = no_follow(job.path);
    let attach = |how| {
        Ok(match how {
            How::Ensure => bind.ensure(&target),
            How::Replace => bind.replace(&target).map(|()| Outcome::Changed),
            How::Cover => bind.mount(&target).map(|()| Outcome::Changed),
        }?)
    };
    Ok(mount_and_check(job, &attach, &|| Ok(None))?.with_findings(ignored))
}
