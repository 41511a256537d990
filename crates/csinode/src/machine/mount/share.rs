//! Mounting a filesystem that has no block device: a network or FUSE filesystem, or a tmpfs.

use std::os::fd::AsRawFd;
use std::path::Path;

use mountns::{Filesystem, FlagChange, Flags, MountStatus, shared};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Outcome, Severity, Verdict};
use rustix::fs::{Mode, OFlags};

use super::steps::{How, attach_filesystem, mount_and_check, options_for, set_superblock};
use crate::machine::identify;
use crate::machine::interface::MountJob;
use crate::share_names::ShareNames;
use crate::types::error::finding_at;
use crate::{Error, Result, Share, Success};

pub(super) fn mount(job: &MountJob<'_>, share: &Share) -> Result<Success> {
    let helper = shared::masking(share.helper.clone(), job.request.secrets_to_mask().into_values());
    let options = options_for(job, &share.fs_type, &share.options)?;
    let filesystem = Filesystem::new(&share.fs_type, share.source.expose());
    let filesystem = filesystem.helper(helper).options(options.clone());
    let attach = |how| {
        if how == How::Ensure
            && let Some(status) = renamed_mount(job.path, share)?
        {
            return require_flags(job, &status, options.flags()).map(|()| Outcome::Unchanged);
        }
        attach_filesystem(job, &filesystem, how)
    };
    mount_and_check(job, &attach, &|| {
        let warning = require_recognized(job.path, share)?;
        share.fill.as_deref().map_or(Ok(()), |it| fill(job, it)).map(|()| warning)
    })
}

/// Returns the mount at `path` if it is the share's under another type or source. mountns would
/// take it for another filesystem.
fn renamed_mount(path: &Path, share: &Share) -> Result<Option<MountStatus>> {
    if identify::top_mount(path)?.is_none() {
        return Ok(None);
    }
    let status = MountStatus::of(path)?;
    let is_renamed =
        status.fs_type() != &*share.fs_type || status.source()? != **share.source.expose();
    Ok((is_renamed && ShareNames::of(share).is_mount(&status)? != Verdict::No).then_some(status))
}

/// A mount program adds flags of its own, such as `nosuid`, but never `ro`.
fn require_flags(job: &MountJob<'_>, status: &MountStatus, wanted: FlagChange) -> Result<()> {
    let has = status.flags();
    let has_atime =
        wanted.atime(status.atime()) == FlagChange::new().atime(status.atime()).then(wanted);
    if has.contains(Flags::READ_ONLY) == job.request.is_read_only()
        && has.contains(wanted.apply_to(Flags::empty()))
        && has_atime
    {
        return Ok(());
    }
    let problem = format!("already has this volume mounted with other flags: {has}");
    Err(Error::conflict(
        "target-conflict",
        job.path,
        &problem,
        "stop the workloads that use it first",
    ))
}

/// Fails unless later calls will know the mount at `path` for the share's.
fn require_recognized(path: &Path, share: &Share) -> Result<Option<Finding>> {
    let status = MountStatus::of(path)?;
    let verdict = ShareNames::of(share).is_mount(&status)?;
    if verdict == Verdict::Yes {
        return Ok(None);
    }
    let source = status.source()?;
    let source =
        String::from_utf8_lossy(&shared::url_password(source.as_encoded_bytes())).into_owned();
    let listed = format!("is listed as {} {}", printable(status.fs_type()), printable(&source));
    if verdict == Verdict::No {
        let problem = format!("{listed}, so the plugin would not know it for this volume's mount");
        let fix = "have the driver give that source to `Share::shown_as`, in `attach` and `locate`";
        return Err(Error::precondition("share-not-recognized", path, &problem, fix));
    }
    let problem = format!("{listed}, as the mounts of other volumes may be");
    let finding = finding_at(Severity::Warning, "share-not-distinct", path, &problem);
    Ok(Some(finding.with_fix("give each volume its own source, for FUSE with the option fsname")))
}

/// Lets the driver write to the tmpfs, through a copy of the mount that nobody else can reach.
fn fill(job: &MountJob<'_>, write: &(dyn Fn(&Path) -> Result<()> + Send + Sync)) -> Result<()> {
    if !job.request.is_read_only() {
        return write(job.path);
    }
    let failed = |errno| Error::io("fill", job.path, errno);
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let copy =
        shared::writable_copy(&rustix::fs::open(job.path, flags, Mode::empty()).map_err(failed)?)?;
    set_superblock(job.path, "rw").map_err(failed)?;
    let written = write(format!("/proc/self/fd/{}", copy.as_raw_fd()).as_ref());
    let closed = shared::retry_transient(|| set_superblock(job.path, "ro")).map_err(failed);
    written.and(closed.map_err(|error| error.leaving("Only the mount is read-only, not its tmpfs")))
}
