//! Mounting the filesystem on a device, with formatting, checking and growing as needed.

use std::path::Path;

use mountns::{Filesystem, Helper, MountStatus, Options, shared};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};
use rustix::io::Errno;

use super::steps::{
    after_unmounting, attach_filesystem, lost_loop_device, mount_and_check, not_writable,
    options_for, set_superblock,
};
use crate::block::users;
use crate::disk::locked::LockedDisk;
use crate::machine::identify;
use crate::machine::interface::MountJob;
use crate::types::error::finding_at;
use crate::{Contents, Disk, Error, FsType, Result, Success, block};

/// The filesystems that several nodes may have mounted while one of them writes.
const CLUSTER_FILESYSTEMS: [&str; 2] = ["gfs2", "ocfs2"];

/// The state of mounting one locked device.
struct Mounting<'a> {
    job: &'a MountJob<'a>,
    locked: &'a LockedDisk<'a>,
}

pub(super) fn mount(job: &MountJob<'_>, disk: &Disk) -> Result<Success> {
    let locked = &disk.lock(job.deadline)?;
    if let Some(old) = lost_loop_device(job, locked)? {
        old.detach_when_unused()?;
    }
    // A new mount would share the superblock of a broken one, so unmount that first.
    after_unmounting(job, |job| Mounting { job, locked }.run())
}

impl Mounting<'_> {
    fn run(&self) -> Result<Success> {
        let Self { job, locked } = self;
        let (read_only, capability) = (job.request.is_read_only(), job.request.capability());
        let wanted = capability.fs_type().map(|name| name.trim().to_ascii_lowercase());
        if shared::is_other_subvolume(&locked.disk.options, &self.options()?) {
            return Err(Error::invalid("the mount flags name another subvolume than the volume's"));
        }
        if identify::top_mount(job.path)?.is_some() {
            let has = MountStatus::of(job.path)?.fs_type().to_string_lossy().into_owned();
            return self.mount(&wanted.unwrap_or(has), Options::new());
        }
        if !read_only && locked.is_read_only()? {
            return Err(not_writable(&locked.path));
        }
        let name = match locked.contents()? {
            Contents::Filesystem(name) if wanted.as_ref().is_none_or(|it| *it == name) => name,
            contents @ (Contents::Blank | Contents::Unfinished) if !read_only => {
                let fs_type = wanted.map_or(Ok(self.locked.disk.fs_type), |name| name.parse())?;
                return self.format_and_mount(fs_type, &contents);
            }
            other => return Err(locked.refuse(&other, wanted.as_deref())),
        };
        let is_mounted = locked.is_claimed()?;
        if read_only {
            let options = if is_mounted { Options::new() } else { self.prepare_for_reader(&name)? };
            return self.mount(&name, options);
        }
        self.require_sole_writer(&name)?;
        if is_mounted { self.join_as_writer(&name) } else { self.first_mount(&name) }
    }

    fn require_sole_writer(&self, fs_type: &str) -> Result<()> {
        let mode = self.job.request.capability().access_mode();
        if !mode.is_multi_node() || CLUSTER_FILESYSTEMS.contains(&fs_type) {
            return Ok(());
        }
        let fs_type = printable(fs_type);
        let problem = format!(
            "cannot be mounted writable: with {mode} another node may have it mounted, and \
             {fs_type} is not a cluster filesystem"
        );
        let fix = "use a single-node access mode, MULTI_NODE_READER_ONLY, or a block volume";
        Err(Error::precondition("not-a-cluster-filesystem", &self.locked.path, &problem, fix))
    }

    /// Prepares for a first mount that is read-only, and returns its extra options. Even a
    /// read-only mount replays the journal, which must not happen while another node or a block
    /// volume uses the device.
    fn prepare_for_reader(&self, name: &str) -> Result<Options> {
        if !self.job.request.capability().access_mode().is_multi_node() {
            self.locked.require_unused()?;
            // Erase the markers now. A writer may mount later, and many kernels forbid writing to a
            // mounted device.
            if !self.locked.is_read_only()? {
                self.locked.erase_markers()?;
            }
            return Ok(Options::new());
        }
        let Ok(fs_type) = name.parse::<FsType>() else { return Ok(Options::new()) };
        if skips_recovery(&self.options()?) {
            return Ok(Options::new());
        }
        if self.locked.needs_recovery(fs_type)? {
            let problem = "is mounted writable on another node, or was not unmounted cleanly";
            let fix = "stop the writer; if there is none, use it once in a single-node mode";
            let path = &self.locked.path;
            return Err(Error::precondition("filesystem-needs-recovery", path, problem, fix));
        }
        Ok(Options::parse(match fs_type {
            FsType::Btrfs => "rescue=nologreplay",
            FsType::Ext3 | FsType::Ext4 | FsType::Xfs => "norecovery",
        })?)
    }

    fn format_and_mount(&self, fs_type: FsType, contents: &Contents) -> Result<Success> {
        self.require_sole_writer(fs_type.as_str())?;
        self.locked.require_unused()?;
        self.locked.format(fs_type, contents)?;
        let done = self.mount(fs_type.as_str(), Options::new());
        let done = done.map_err(|error| error.leaving("The volume has been formatted"))?;
        let formatted = self.info("formatted", &format!("was blank, and now has {fs_type}"));
        Ok(done.with_findings([formatted]))
    }

    /// Checks a filesystem that is not mounted anywhere, mounts it writable, and grows it.
    fn first_mount(&self, name: &str) -> Result<Success> {
        let locked = self.locked;
        locked.require_unused()?;
        locked.erase_markers()?;
        let Ok(fs_type) = name.parse::<FsType>() else {
            return self.mount(name, Options::new());
        };
        let is_repaired = fs_type.is_ext() && locked.fsck(fs_type, None)?.is_changed();
        let mounted = locked.has_room(fs_type).and_then(|has_room| {
            let done = self.mount(name, Options::new());
            Ok((has_room, done.map_err(|error| self.explain(fs_type, error))?))
        });
        let (has_room, done) = match mounted {
            Err(error) if is_repaired => {
                return Err(error.leaving("e2fsck has repaired the filesystem"));
            }
            mounted => mounted?,
        };
        let repaired = is_repaired.then(|| self.info("repaired", "was repaired by e2fsck"));
        Ok(done.with_findings(repaired).with_findings(has_room.then(|| self.grow(fs_type))))
    }

    /// Runs the checker to explain a failed mount. XFS and Btrfs recover as they mount, and their
    /// checkers read all the metadata, so they are not run at any other time.
    fn explain(&self, fs_type: FsType, error: Error) -> Error {
        let may_be_damage =
            [Errno::UCLEAN, Errno::IO, Errno::BADMSG].iter().any(|it| error.is(*it));
        // The mount itself may have been left behind, and a mounted filesystem must not be checked.
        if !may_be_damage || !error.not_undone().is_empty() {
            return error;
        }
        match self.locked.fsck(fs_type, None) {
            Err(damage) if damage.finding().is_some_and(|it| it.code() == "filesystem-damaged") => {
                damage.and(format_args!("The mount failed with: {error}"))
            }
            _ => error,
        }
    }

    fn grow(&self, fs_type: FsType) -> Finding {
        let grow = || {
            let status = MountStatus::of(self.job.path)?;
            self.locked.grow(fs_type, Some(status.mount_point()))
        };
        match grow() {
            Ok(()) => {
                self.info("grown", &format!("was larger than its {fs_type}, which was grown"))
            }
            Err(error) => {
                let message = format!("the filesystem is smaller than its device: {error}");
                Finding::new(Severity::Warning, "not-grown", message).with_path(&self.locked.path)
            }
        }
    }

    /// Adds a writable mount of a device that is already in use. If the first mount was read-only,
    /// so is the superblock, and it must be made writable first. The readers' mounts stay read-only
    /// through their per-mount flags.
    fn join_as_writer(&self, name: &str) -> Result<Success> {
        let mounts = users::filesystem_mounts(self.locked.disk.path())?;
        let Some((reader, _)) = mounts.first() else {
            // Whatever has the device open exclusively may close it before we mount.
            if self.locked.has_markers_on_disk()? {
                self.locked.require_unclaimed()?;
                self.locked.erase_markers()?;
            }
            return self.mount(name, Options::new());
        };
        let status = MountStatus::of(reader)?;
        if mounts.iter().any(|(_, read_only)| !read_only) || !status.is_fs_read_only() {
            return self.mount(name, Options::new());
        }
        if skips_recovery(&status.fs_options()?) {
            let problem = "is mounted read-only without journal recovery, for a multi-node reader";
            let fix = "stop the readers on this node first";
            return Err(Error::precondition("volume-read-only", &self.locked.path, problem, fix));
        }
        self.locked.erase_markers().map_err(|error| match error.is(Errno::BUSY) {
            true => error.and("Markers from its format must be erased: stop its readers first"),
            false => error,
        })?;
        let allowed = set_superblock(reader, "rw");
        allowed.map_err(|errno| Error::io("allow writing to the filesystem at", reader, errno))?;
        self.mount(name, Options::new()).map_err(|error| {
            let change = "The filesystem that the readers have mounted is now writable";
            if !error.not_undone().is_empty() {
                return error.leaving(change);
            }
            error.unless_undone(change, shared::retry_transient(|| set_superblock(reader, "ro")))
        })
    }

    fn options(&self) -> Result<Options> {
        Ok(self.locked.disk.options.clone().then(self.job.request.options()?))
    }

    fn mount(&self, fs_type: &str, more: Options) -> Result<Success> {
        let own = self.locked.disk.options.clone().then(more);
        let attempt = |own: &Options| {
            let filesystem = Filesystem::new(fs_type, &self.locked.path).helper(Helper::Never);
            let filesystem = filesystem.options(options_for(self.job, fs_type, own)?);
            mount_and_check(self.job, &|how| attach_filesystem(self.job, &filesystem, how), &|| {
                Ok(None)
            })
        };
        match attempt(&own) {
            // XFS refuses to mount a clone of a mounted filesystem, because the UUIDs are equal.
            Err(error) if fs_type == "xfs" && error.is(Errno::INVAL) => {
                if !error.not_undone().is_empty() || is_xfs_mounted_by_another_path(self.locked)? {
                    return Err(error);
                }
                match attempt(&own.then(Options::parse("nouuid")?)) {
                    // The cause was one of the request's options. Report the first error, since
                    // `nouuid` shifts the positions of the options.
                    Err(again) if again.is(Errno::INVAL) => Err(error),
                    other => other,
                }
            }
            other => other,
        }
    }

    fn info(&self, code: &'static str, text: &str) -> Finding {
        finding_at(Severity::Info, code, &self.locked.path, text)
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

/// Whether this XFS is mounted, in any namespace, through another device for the same storage. The
/// kernel's UUID check exists to catch that mistake, so `nouuid` must not bypass it.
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

/// Reads an identifier from `/sys`. A SCSI device without one gives `ENXIO` or `EINVAL`.
fn identify(attribute: &Path) -> Result<Option<Vec<u8>>> {
    match block::attribute(attribute) {
        Err(error) if error.is(Errno::NXIO) || error.is(Errno::INVAL) => Ok(None),
        other => other,
    }
}
