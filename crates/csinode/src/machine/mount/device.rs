//! Mounting the filesystem on a device: formatting, checking and growing it on the way.

use std::path::Path;

use mountns::{Filesystem, Helper, MountStatus, Options, shared};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Outcome, Severity};
use rustix::io::Errno;
use rustix::mount::{FsPickFlags, fsconfig_reconfigure, fsconfig_set_flag, fspick};

use super::steps::{after_unmounting, lost_loop_device, mount_filesystem, not_writable};
use crate::block::users;
use crate::disk::locked::LockedDisk;
use crate::machine::identify;
use crate::machine::interface::MountJob;
use crate::{Contents, Disk, Done, Error, ErrorKind, FsType, Result, block};

/// The filesystems that several nodes may have mounted while one of them writes.
const FOR_CLUSTERS: [&str; 2] = ["gfs2", "ocfs2"];

/// One mount of a device that is locked.
struct Mounting<'a> {
    job: &'a MountJob<'a>,
    disk: &'a Disk,
    locked: &'a LockedDisk<'a>,
}

pub(super) fn mount(job: &MountJob<'_>, disk: &Disk) -> Result<Done> {
    let locked = &disk.lock(job.deadline)?;
    if let Some(old) = lost_loop_device(job, locked)? {
        old.detach_when_unused()?;
    }
    // A new mount would share the superblock of a dead one, so that goes first.
    after_unmounting(job, |job| Mounting { job, disk, locked }.run())
}

impl Mounting<'_> {
    fn run(&self) -> Result<Done> {
        let Self { job, locked, .. } = self;
        let (read_only, capability) = (job.request.is_read_only(), job.request.capability());
        let wanted = capability.fs_type().map(|name| name.trim().to_ascii_lowercase());
        if identify::top_mount(job.path)?.is_some() {
            let has = MountStatus::of(job.path)?.fs_type().to_string_lossy().into_owned();
            return self.mount(&wanted.unwrap_or(has), Options::new()).map(Done::new);
        }
        if !read_only && locked.is_read_only()? {
            return Err(not_writable(&locked.path));
        }
        let name = match locked.contents(job.deadline)? {
            Contents::Filesystem(name) if wanted.as_ref().is_none_or(|it| *it == name) => name,
            contents @ (Contents::Blank | Contents::Unfinished) if !read_only => {
                let fs_type = wanted.map_or(Ok(self.disk.fs_type), |name| name.parse())?;
                return self.format_and_mount(fs_type, &contents);
            }
            other => return Err(locked.refuse(&other, wanted.as_deref())),
        };
        let is_mounted = locked.is_claimed()?;
        if read_only {
            let options = if is_mounted { Options::new() } else { self.prepare_for_reader(&name)? };
            return self.mount(&name, options).map(Done::new);
        }
        self.require_sole_writer(&name)?;
        if is_mounted { self.join_as_writer(&name).map(Done::new) } else { self.first_mount(&name) }
    }

    fn require_sole_writer(&self, fs_type: &str) -> Result<()> {
        let mode = self.job.request.capability().access_mode();
        if !mode.is_multi_node() || FOR_CLUSTERS.contains(&fs_type) {
            return Ok(());
        }
        let fs_type = printable(fs_type);
        let fault = format!(
            "is not mounted writable: with {mode} another node may have it mounted, and {fs_type} \
             is not a cluster filesystem"
        );
        let fix = "use a single-node access mode, MULTI_NODE_READER_ONLY, or a raw block volume";
        Err(self.refusal("not-a-cluster-filesystem", fault, fix))
    }

    /// Gives the options for the first mount, when that is read-only. Such a mount still replays the
    /// journal, which must not happen under another node or a user of the raw device.
    fn prepare_for_reader(&self, name: &str) -> Result<Options> {
        if !self.job.request.capability().access_mode().is_multi_node() {
            self.locked.require_unused(self.job.deadline)?;
            // A writer may join later, and many kernels let no one write to a mounted device.
            if !self.locked.is_read_only()? {
                self.locked.wipe_marks()?;
            }
            return Ok(Options::new());
        }
        let Ok(fs_type) = name.parse::<FsType>() else { return Ok(Options::new()) };
        if skips_recovery(&self.options()?) {
            return Ok(Options::new());
        }
        if self.locked.needs_recovery(fs_type)? {
            let fault = format!(
                "holds {fs_type} that is mounted writable on another node, or was not unmounted"
            );
            let fix = "stop the writer; if there is none, stage it once in a single-node mode";
            return Err(self.refusal("filesystem-needs-recovery", fault, fix));
        }
        Ok(Options::parse(match fs_type {
            FsType::Btrfs => "rescue=nologreplay",
            FsType::Ext3 | FsType::Ext4 | FsType::Xfs => "norecovery",
        })?)
    }

    fn format_and_mount(&self, fs_type: FsType, contents: &Contents) -> Result<Done> {
        self.require_sole_writer(fs_type.as_str())?;
        self.locked.require_unused(self.job.deadline)?;
        self.locked.format(fs_type, contents, self.job.deadline)?;
        let outcome = self.mount(fs_type.as_str(), Options::new());
        let outcome = outcome.map_err(|error| error.keeping("the new filesystem on the volume"))?;
        let formatted = self.info("formatted", format!("was blank, and now holds {fs_type}"));
        Ok(Done::new(outcome).noting([formatted]))
    }

    /// Checks a filesystem that no one has mounted, mounts it for writing, and grows it.
    fn first_mount(&self, name: &str) -> Result<Done> {
        let (locked, deadline) = (self.locked, self.job.deadline);
        locked.require_unused(deadline)?;
        locked.wipe_marks()?;
        let Ok(fs_type) = name.parse::<FsType>() else {
            return self.mount(name, Options::new()).map(Done::new);
        };
        let is_repaired = fs_type.is_ext() && locked.check(fs_type, deadline)?.is_changed();
        let mounted = locked.has_room(fs_type).and_then(|has_room| {
            let outcome = self.mount(name, Options::new());
            Ok((has_room, outcome.map_err(|error| self.explain(fs_type, error))?))
        });
        let (has_room, outcome) = match mounted {
            Err(error) if is_repaired => return Err(error.keeping("the repairs of e2fsck")),
            mounted => mounted?,
        };
        let repaired = is_repaired.then(|| self.info("repaired", "was repaired by e2fsck".into()));
        Ok(Done::new(outcome).noting(repaired).noting(has_room.then(|| self.grow(fs_type))))
    }

    /// XFS and Btrfs recover as they mount, and their checkers read everything, so those run only to
    /// explain a failure.
    fn explain(&self, fs_type: FsType, error: Error) -> Error {
        let may_be_damage =
            [Errno::UCLEAN, Errno::IO, Errno::BADMSG].iter().any(|it| error.is(*it));
        // What was not undone may be the mount, and a mounted filesystem is not checked.
        if !may_be_damage || !error.not_undone().is_empty() {
            return error;
        }
        match self.locked.check(fs_type, self.job.deadline) {
            Err(damage) if damage.finding().is_some_and(|it| it.code() == "filesystem-damaged") => {
                damage.and(format_args!("The kernel's answer: {error}"))
            }
            _ => error,
        }
    }

    fn grow(&self, fs_type: FsType) -> Finding {
        let grow = || {
            let status = MountStatus::of(self.job.path)?;
            self.locked.grow(fs_type, Some(status.mount_point()), self.job.deadline)
        };
        match grow() {
            Ok(()) => self.info("grown", format!("had room, which its {fs_type} now fills")),
            Err(error) => {
                let message = format!("the filesystem is smaller than its device: {error}");
                Finding::new(Severity::Warning, "not-grown", message).with_path(&self.locked.path)
            }
        }
    }

    /// A filesystem that was first mounted for readers is read-only itself, and the kernel will not
    /// add a writable mount of it. The readers' mounts stay read-only by their own flags.
    fn join_as_writer(&self, name: &str) -> Result<Outcome> {
        let mounts = users::filesystem_mounts(self.disk.path())?;
        let Some((reader, _)) = mounts.first() else {
            // Whatever has claimed the device may let go before we mount it.
            if self.locked.has_marks()? {
                self.locked.require_unclaimed(self.job.deadline)?;
                self.locked.wipe_marks()?;
            }
            return self.mount(name, Options::new());
        };
        let status = MountStatus::of(reader)?;
        if mounts.iter().any(|(_, read_only)| !read_only) || !status.is_fs_read_only() {
            return self.mount(name, Options::new());
        }
        if skips_recovery(&status.fs_options()?) {
            let fault = "is mounted for readers without recovery, as when other nodes may read it";
            return Err(self.refusal(
                "volume-read-only",
                fault.into(),
                "unstage the readers first",
            ));
        }
        self.locked.wipe_marks().map_err(|error| match error.is(Errno::BUSY) {
            true => error.and("It still has the marks of its format: unstage its readers first"),
            false => error,
        })?;
        let allowed = set_superblock(reader, "rw");
        allowed.map_err(|errno| Error::io("allow writing to the filesystem at", reader, errno))?;
        self.mount(name, Options::new()).map_err(|error| {
            let what = "the change of the readers' filesystem to writable";
            if !error.not_undone().is_empty() {
                return error.keeping(what);
            }
            match shared::retry_transient(|| set_superblock(reader, "ro")) {
                Ok(()) => error,
                Err(also) => error.leaving(what.to_owned(), also),
            }
        })
    }

    fn options(&self) -> Result<Options> {
        Ok(self.disk.options.clone().then(self.job.request.options()?))
    }

    fn mount(&self, fs_type: &str, more: Options) -> Result<Outcome> {
        let own = self.disk.options.clone().then(more);
        let attempt = |own: &Options| {
            let filesystem = Filesystem::new(fs_type, &self.locked.path).helper(Helper::Never);
            mount_filesystem(self.job, filesystem, fs_type, own)
        };
        match attempt(&own) {
            // XFS refuses a copy of a filesystem that is mounted, because they have one UUID.
            Err(error) if fs_type == "xfs" && error.is(Errno::INVAL) => {
                if !error.not_undone().is_empty() || is_xfs_mounted_by_another_path(self.locked)? {
                    return Err(error);
                }
                match attempt(&own.then(Options::parse("nouuid")?)) {
                    // It was one of the request's options, whose place our own would shift.
                    Err(again) if again.is(Errno::INVAL) => Err(error),
                    other => other,
                }
            }
            other => other,
        }
    }

    fn refusal(&self, code: &'static str, fault: String, fix: &str) -> Error {
        Error::refusal(ErrorKind::Precondition, code, &self.locked.path, fault, fix)
    }

    fn info(&self, code: &'static str, what: String) -> Finding {
        let message = format!("{} {what}", printable(&self.locked.path));
        Finding::new(Severity::Info, code, message).with_path(&self.locked.path)
    }
}

fn skips_recovery(options: &Options) -> bool {
    let rescues = |name: &str| {
        options.iter().any(|(key, value)| {
            key == "rescue" && value.is_some_and(|it| it.to_string_lossy().contains(name))
        })
    };
    ["noload", "norecovery", "nologreplay"].iter().any(|it| options.contains(it) || rescues(it))
}

fn set_superblock(mount: &Path, flag: &str) -> Result<(), Errno> {
    let context = fspick(rustix::fs::CWD, mount, FsPickFlags::FSPICK_CLOEXEC)?;
    fsconfig_set_flag(&context, flag)?;
    fsconfig_reconfigure(&context)
}

/// Whether another device that shows the same storage has its XFS mounted, in any namespace. That is
/// the mistake which the check of the UUID is there to catch.
fn is_xfs_mounted_by_another_path(locked: &LockedDisk<'_>) -> Result<bool> {
    let device = block::number(&locked.path)?;
    let (name, ours) = (block::name(device)?, block::in_sysfs(device));
    let mounted = block::entries(Path::new("/sys/fs/xfs"))?.unwrap_or_default();
    for identifier in ["wwid", "device/wwid", "../wwid", "../device/wwid", "loop/backing_file"] {
        let Some(storage) = identify(&ours.join(identifier))? else { continue };
        for other in mounted.iter().filter_map(|it| it.file_name()).filter(|it| *it != name) {
            let theirs = Path::new("/sys/class/block").join(other).join(identifier);
            if identify(&theirs)?.as_ref() == Some(&storage) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// A SCSI device that has no identifier answers `ENXIO` or `EINVAL`.
fn identify(attribute: &Path) -> Result<Option<Vec<u8>>> {
    match block::attribute(attribute) {
        Err(error) if error.is(Errno::NXIO) || error.is(Errno::INVAL) => Ok(None),
        other => other,
    }
}
