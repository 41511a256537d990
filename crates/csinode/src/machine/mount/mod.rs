//! Mounting a volume, whatever its kind of source.

mod device;
mod group;
mod raw_block;
mod steps;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use mountns::{Bind, Filesystem, Flags, MountStatus, shared};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use self::steps::{mount_filesystem, not_writable, put};
use super::identify::{self, no_follow};
use super::interface::MountJob;
use crate::types::paths::{PathKind, is_swarm_staging};
use crate::{Done, Error, ErrorKind, Result, Source};

pub(super) fn mount(job: &MountJob<'_>) -> Result<Done> {
    let staging = match job.request.is_block() {
        true => job.path.parent().unwrap_or(job.path),
        false => job.path,
    };
    let is_ours_to_make = job.path_kind == PathKind::Staging && is_swarm_staging(staging);
    if !is_ours_to_make || identify::top_mount(staging)?.is_some() || identify::exists(staging)? {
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

fn mount_source(job: &MountJob<'_>) -> Result<Done> {
    match job.source {
        Source::Device(disk) if job.request.is_block() => raw_block::bind(job, disk),
        Source::Device(disk) => device::mount(job, disk),
        Source::Directory(directory) => bind(job, directory),
        Source::Share(share) => {
            let filesystem = Filesystem::new(&share.fs_type, share.source.expose());
            let filesystem = filesystem.helper(share.helper.clone());
            mount_filesystem(job, filesystem, &share.fs_type, &share.options).map(Done::new)
        }
    }
}

fn bind(job: &MountJob<'_>, directory: &Path) -> Result<Done> {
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
    let (bind, target) =
        (bind.create_target(job.path_kind == PathKind::Target), no_follow(job.path));
    let outcome = put(job, &|| bind.ensure(&target), &|| bind.replace(&target))?;
    Ok(Done::new(outcome).noting(ignored))
}
