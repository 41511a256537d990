//! Mounting each kind of source.

use std::path::Path;
use std::time::{Duration, Instant};

use mountns::{Bind, Filesystem, Flags, Helper, MountStatus, Options, Unmount};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Outcome, Severity};
use rustix::io::Errno;
use rustix::mount::{FsPickFlags, fsconfig_reconfigure, fsconfig_set_flag, fspick};

use super::{group, health, identity};
use crate::disk::Locked;
use crate::machine::{Condition, Job, Place};
use crate::{Contents, Disk, Done, Error, ErrorKind, FsType, LoopDevice, Result, Source, block};

pub(super) fn mount(job: &Job<'_>) -> Result<Done> {
    let done = match job.source {
        Source::Device(disk) if job.request.is_block() => return raw(job, disk).map(Done::new),
        Source::Device(disk) => device(job, disk)?,
        Source::Directory(directory) => bind(job, directory)?,
        Source::Share(share) => {
            let filesystem = Filesystem::new(&share.fs_type, share.source.expose());
            let filesystem = filesystem.helper(share.helper.clone());
            Done::new(ensure(job, filesystem, &share.fs_type, &share.options)?)
        }
    };
    match finish(job) {
        Ok(outcome) => Ok(Done { outcome: done.outcome | outcome, ..done }),
        Err(error) if done.outcome.is_changed() => {
            let unmount = Unmount::new().remove_target(job.place == Place::Target);
            Err(match unmount.ensure_within(job.path, Instant::now() + Duration::from_secs(10)) {
                Ok(_) => error,
                Err(also) => error.leaving(format!("the mount at {}", printable(job.path)), also),
            })
        }
        Err(error) => Err(error),
    }
}

/// Makes sure that the mount works as asked, and applies the group.
fn finish(job: &Job<'_>) -> Result<Outcome> {
    // A new mount shares the state of a filesystem that is still mounted elsewhere.
    let condition = match job.from_staging {
        true => Condition::Sound,
        false => health::condition(job.path, job.deadline)?,
    };
    if let Some(fault) = condition.fault(job.path) {
        return Err(Error::from_finding(ErrorKind::Precondition, fault));
    }
    let Some(gid) = job.request.group()?.filter(|_| !job.request.is_read_only()) else {
        return Ok(Outcome::Unchanged);
    };
    match group::is_an_option_of(MountStatus::of(job.path)?.fs_type()) {
        true => Ok(Outcome::Unchanged),
        false => group::apply(job.path, gid, job.deadline),
    }
}

fn not_writable(path: &Path) -> Error {
    let fix = "ask for it read-only, or make it writable";
    Error::refusal(ErrorKind::Precondition, "volume-read-only", path, "is read-only", fix)
}

fn ensure(job: &Job<'_>, filesystem: Filesystem, fs_type: &str, own: &Options) -> Result<Outcome> {
    let mut options = own.clone().then(job.request.options()?);
    if let Some(gid) = job.request.group()?.filter(|_| group::is_an_option_of(fs_type.as_ref()))
        && !options.contains("gid")
    {
        options = options.with("gid", gid.to_string())?;
    }
    let filesystem = filesystem.options(options).read_only(job.request.is_read_only());
    Ok(filesystem.create_target(job.place == Place::Target).ensure(job.path, job.deadline)?)
}

fn bind(job: &Job<'_>, directory: &Path) -> Result<Done> {
    let read_only = job.request.is_read_only();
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
        let count = job.request.filesystem_options().len();
        ignored = (count > 0).then(|| {
            let message =
                format!("a directory is bound, so {count} of the mount flags have no effect");
            Finding::new(Severity::Warning, "mount-flags-ignored", message)
                .with_fix("give only flags of the mount, such as ro, noexec and noatime")
        });
    }
    let bind = Bind::new(directory).flags(job.request.options()?.flags()).read_only(read_only);
    let bind = bind.create_target(job.place == Place::Target);
    Ok(Done::new(bind.ensure_within(job.path, job.deadline)?).noting(ignored))
}

/// Binds a device's node. A read-only bind would not stop writes to it, so a read-only target gets
/// a device that is read-only itself.
fn raw(job: &Job<'_>, disk: &Disk) -> Result<Outcome> {
    let (read_only, device) = (job.request.is_read_only(), block::number(disk.path())?);
    let locked = disk.lock(job.deadline)?;
    let is_protected = locked.is_read_only()?;
    if is_protected && !read_only {
        return Err(not_writable(&locked.path));
    }
    let needs_view = read_only && !is_protected && job.place == Place::Target;
    if mountns::is_mount_point(job.path)? {
        // Not by inode: a restarted container may have other nodes for the same devices.
        let (has, status) = (identity::raw_device_at(job.path), MountStatus::of(job.path)?);
        let fault = if !identity::holds(job.path, job.source)? {
            "already holds another device"
        } else if status.flags().contains(Flags::READ_ONLY) != read_only
            || (needs_view && has == Some(device))
        {
            if read_only { "holds that device writable" } else { "holds that device read-only" }
        } else {
            return Ok(Outcome::Unchanged);
        };
        let fix = "unpublish or unstage it first";
        return Err(Error::refusal(ErrorKind::Conflict, "target-conflict", job.path, fault, fix));
    }
    // What a workload writes must never be taken for the remains of a format.
    if !read_only && !job.from_staging && !locked.is_claimed()? {
        locked.wipe_marks()?;
    }
    let view =
        needs_view.then(|| LoopDevice::attach_view(&locked.path, job.deadline)).transpose()?;
    let node = view.as_ref().map_or(locked.path.as_path(), LoopDevice::path);
    Ok(Bind::new(node).read_only(read_only).create_target(true).ensure(job.path)?)
}

fn device(job: &Job<'_>, disk: &Disk) -> Result<Done> {
    let read_only = job.request.is_read_only();
    let wanted = job.request.capability().fs_type().map(|name| name.trim().to_ascii_lowercase());
    let locked = disk.lock(job.deadline)?;
    let mount = |fs_type: &str| {
        let filesystem = Filesystem::new(fs_type, &locked.path).helper(Helper::Never);
        ensure(job, filesystem, fs_type, &disk.options)
    };
    if mountns::is_mount_point(job.path)? {
        let has = MountStatus::of(job.path)?.fs_type().to_string_lossy().into_owned();
        return mount(&wanted.unwrap_or(has)).map(Done::new);
    }
    if !read_only && locked.is_read_only()? {
        return Err(not_writable(&locked.path));
    }
    let name = match locked.contents(job.deadline)? {
        Contents::Filesystem(name) if wanted.as_ref().is_none_or(|wanted| *wanted == name) => name,
        contents @ (Contents::Blank | Contents::Unfinished) if !read_only => {
            let fs_type = wanted.map_or(Ok(disk.fs_type), |name| name.parse())?;
            locked.require_unused(job.deadline)?;
            locked.format(fs_type, &contents, job.deadline)?;
            let formatted =
                info("formatted", &locked, format!("was blank, and now holds {fs_type}"));
            return Ok(Done::new(mount(fs_type.as_str())?).noting([formatted]));
        }
        other => return Err(locked.refuse(&other, wanted.as_deref())),
    };
    let is_mounted = locked.is_claimed()?;
    if is_mounted && !read_only {
        allow_writing(disk)?;
    }
    match name.parse().ok().filter(|_| !is_mounted && !read_only) {
        Some(fs_type) => first_mount(job, &locked, fs_type, || mount(&name)),
        None => mount(&name).map(Done::new),
    }
}

fn info(code: &'static str, locked: &Locked<'_>, what: String) -> Finding {
    let message = format!("{} {what}", printable(&locked.path));
    Finding::new(Severity::Info, code, message).with_path(&locked.path)
}

/// Checks a filesystem that no one has mounted, mounts it for writing, and grows it.
fn first_mount(
    job: &Job<'_>,
    locked: &Locked<'_>,
    fs_type: FsType,
    mount: impl FnOnce() -> Result<Outcome>,
) -> Result<Done> {
    locked.wipe_marks()?;
    let repaired = fs_type.is_ext() && locked.check(fs_type, job.deadline)?.is_changed();
    let repaired = repaired.then(|| info("repaired", locked, "was repaired by e2fsck".to_owned()));
    let has_room = locked.has_room(fs_type)?;
    // XFS and Btrfs recover as they mount, and their checkers read everything, so those run only
    // to explain a failure.
    let outcome = mount().map_err(|error| {
        let may_be_damage =
            [Errno::UCLEAN, Errno::IO, Errno::BADMSG].iter().any(|it| error.is(*it));
        match may_be_damage.then(|| locked.check(fs_type, job.deadline)) {
            Some(Err(damage)) if damage.kind() == ErrorKind::Precondition => {
                damage.and(format_args!("The kernel's answer: {error}"))
            }
            _ => error,
        }
    })?;
    let grown = has_room.then(|| match locked.grow(fs_type, Some(job.path), job.deadline) {
        Ok(()) => info("grown", locked, format!("had room, which its {fs_type} now fills")),
        Err(error) => {
            let message = format!("the filesystem is smaller than its device: {error}");
            Finding::new(Severity::Warning, "not-grown", message).with_path(&locked.path)
        }
    });
    Ok(Done::new(outcome).noting(repaired).noting(grown))
}

/// A filesystem that was first mounted for readers is read-only itself, and the kernel will not add
/// a writable mount of it. The readers' mounts stay read-only by their own flags.
fn allow_writing(disk: &Disk) -> Result<()> {
    let mounts = identity::filesystem_mounts(disk)?;
    let Some((path, _)) = mounts.first() else { return Ok(()) };
    if mounts.iter().any(|(_, read_only)| !read_only) || !MountStatus::of(path)?.is_fs_read_only() {
        return Ok(());
    }
    let changed = fspick(rustix::fs::CWD, path, FsPickFlags::FSPICK_CLOEXEC).and_then(|context| {
        fsconfig_set_flag(&context, "rw").and_then(|()| fsconfig_reconfigure(&context))
    });
    changed.map_err(|errno| Error::io("allow writing to the filesystem at", path, errno))
}
