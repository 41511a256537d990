//! Mounting a volume from any kind of source.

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

use self::steps::{mount_and_check, mount_filesystem, not_writable};
use super::identify;
use super::interface::MountJob;
use crate::types::paths::{PathKind, is_swarm_staging};
use crate::{Error, ErrorKind, Result, Source, Success};

pub(super) fn mount(job: &MountJob<'_>, source: &Source) -> Result<Success> {
    let staging = match job.request.is_block() {
        true => job.path.parent().unwrap_or(job.path),
        false => job.path,
    };
    let must_create = job.path_kind == PathKind::Staging && is_swarm_staging(staging);
    if !must_create || identify::top_mount(staging)?.is_some() || identify::exists(staging)? {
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
        Source::Share(share) => {
            let filesystem = Filesystem::new(&share.fs_type, share.source.expose());
            let filesystem = filesystem.helper(share.helper.clone());
            mount_filesystem(job, filesystem, &share.fs_type, &share.options).map(Success::new)
        }
    }
}

fn bind(job: &MountJob<'_>, directory: &Path) -> Result<Success> {
    let (read_only, options) = (job.request.is_read_only(), job.request.options()?);
    let mut ignored = None;
    if !job.from_staging {
        let status = MountStatus::of(directory).map_err(|error| match error.kind() {
            mountns::ErrorKind::NotFound => {
                let (problem, fix) = ("does not exist", "create the volume first");
                Error::refusal(ErrorKind::NotFound, "source-missing", directory, problem, fix)
            }
            _ => error.into(),
        })?;
        if !read_only && (status.flags().contains(Flags::READ_ONLY) || status.is_fs_read_only()) {
            return Err(not_writable(directory));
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
    let outcome =
        mount_and_check(job, &|target| bind.ensure(target), &|target| bind.replace(target))?;
    Ok(Success::new(outcome).with_findings(ignored))
}
