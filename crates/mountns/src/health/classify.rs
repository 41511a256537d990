//! The one classifier of mount health, for `Health`, the CSI node service and the doctor.
//!
//! It uses two kinds of evidence. One is how the filesystem answers a request. The other is what
//! the kernel lists about the mount, since a bind mount of a deleted directory and an ext4
//! filesystem that has been shut down both answer as usual.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Instant;
use std::{fs, iter};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use super::probe;
use crate::fs_type::is_on_block_device;
use crate::namespace::other_mount_tables;
use crate::sys::{ProbeResult, ProbedMount, has_ext4_stopped};
use crate::threads::has_server;
use crate::{
    Device, Error, ErrorKind, Flags, Mount, MountId, MountStatus, MountTable, Result, errno, procfs,
};

/// Returns whether a filesystem of this type answers `stat` and `statfs` from the kernel's memory,
/// so that asking it cannot hang. An unknown type is not local.
pub fn is_local(fs_type: &OsStr) -> bool {
    const LOCAL: [&str; 9] =
        ["btrfs", "devtmpfs", "erofs", "ext2", "ext3", "ext4", "squashfs", "tmpfs", "xfs"];
    LOCAL.iter().any(|name| fs_type == *name)
}

/// The state of a mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Diagnosis {
    /// The filesystem answers, and the kernel lists no fault.
    Healthy,
    /// The path is not a mount point.
    Unmounted,
    /// The server is running, and denies the caller access, as NFS does with `root_squash`.
    Denied(Errno),
    /// The mount does not work.
    Broken(Fault),
    /// The filesystem did not answer by the deadline.
    Hung,
}

/// Why a mount does not work. It prints as a clause about the mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// It is a bind mount of a file or directory that has been deleted.
    #[error("its source has been deleted")]
    SourceDeleted,
    /// Its block device has been removed, or has lost its medium.
    #[error("its device {0} has gone")]
    DeviceGone(Device),
    /// It is an ext4 filesystem that has been shut down.
    #[error("its filesystem has been shut down")]
    ShutDown,
    /// A request failed with an error that means that the server or the disk is lost.
    #[error("{0}")]
    StorageLost(Errno),
    /// The server is running, and answered a request with some other error.
    #[error("{0}")]
    ServerError(Errno),
}

/// What the kernel lists about a mount. Collecting it sends no request to the filesystem.
#[derive(Clone, Copy, Debug)]
pub struct MountFacts {
    block_device: Option<Device>,
    is_ext: bool,
    is_local: bool,
    /// Whether looking up its mount point asks the server of a mount above it.
    is_below_server: bool,
    is_deleted: bool,
    is_shut_down: bool,
}

/// From Linux 6.15, ext4 lists in its options that it has been shut down, or stopped after errors.
fn is_ext(fs_type: &OsStr) -> bool {
    fs_type.as_encoded_bytes().starts_with(b"ext")
}

impl MountFacts {
    /// Takes the facts from a row of a mount table, which may be another namespace's.
    pub fn from_row(mount: Mount<'_>) -> Self {
        let mut above = iter::successors(mount.parent(), |mount| mount.parent());
        Self {
            block_device: Some(mount.device())
                .filter(|it| is_on_block_device(mount.fs_type(), *it)),
            is_ext: is_ext(mount.fs_type()),
            is_local: is_local(mount.fs_type()),
            is_below_server: above.any(|mount| has_server(mount.fs_type().as_encoded_bytes())),
            is_deleted: mount.is_deleted(),
            is_shut_down: is_ext(mount.fs_type()) && mount.fs_options().contains("shutdown"),
        }
    }

    /// Takes the facts from the status of a mount in the caller's namespace.
    ///
    /// # Errors
    ///
    /// Fails if the options of an ext4 filesystem cannot be read.
    pub fn from_status(status: &MountStatus) -> Result<Self> {
        Ok(Self {
            block_device: Some(status.device())
                .filter(|it| is_on_block_device(status.fs_type(), *it)),
            is_ext: is_ext(status.fs_type()),
            is_local: is_local(status.fs_type()),
            // The caller has already looked the path up, so it is on a thread that may hang.
            is_below_server: false,
            is_deleted: status.is_deleted(),
            is_shut_down: is_ext(status.fs_type()) && status.fs_options()?.contains("shutdown"),
        })
    }

    /// Returns whether a server has to answer before the mount can be classified.
    pub fn may_hang(&self) -> bool {
        !self.is_local || self.is_below_server
    }

    /// Classifies the mount, which is at `path`. If it [may hang](Self::may_hang), it is probed from
    /// a child process that is killed at the deadline. Otherwise this costs one `stat`, and on ext4
    /// one `getxattr`.
    ///
    /// # Errors
    ///
    /// Fails if a lookup or the probe fails for a reason that says nothing about the mount.
    pub fn diagnose(&self, path: &Path, deadline: Instant) -> Result<Diagnosis> {
        let diagnosis = if !self.may_hang() {
            self.diagnose_local(path)
        } else if self.is_local {
            diagnose_path(path, deadline)
        } else {
            match self.listed_state((0, 0))? {
                Diagnosis::Healthy => probe::run(path, deadline).and_then(|(it, _)| interpret(it)),
                broken => Ok(broken),
            }
        };
        diagnosis.map_err(|error| error.doing("probe", path))
    }

    fn diagnose_local(&self, path: &Path) -> Result<Diagnosis> {
        match rustix::fs::stat(path) {
            Ok(stat) => Ok(match self.listed_state((stat.st_mode, stat.st_rdev))? {
                Diagnosis::Healthy if self.is_ext && has_ext4_stopped(path, stat.st_mode) => {
                    Diagnosis::Broken(Fault::ShutDown)
                }
                listed => listed,
            }),
            // A local filesystem reports a bad checksum as EBADMSG.
            Err(errno) if errno::is_broken(errno) || errno == Errno::BADMSG => {
                Ok(Diagnosis::Broken(Fault::StorageLost(errno)))
            }
            // Any other error is about the caller or the path.
            Err(errno) => Err(Error::os(errno)),
        }
    }

    /// Classifies the mount by these facts, and the `st_mode` and `st_rdev` of its root. A bind
    /// mount of a device node works for as long as the device exists, even if the node is deleted.
    fn listed_state(&self, (mode, rdev): (u32, u64)) -> Result<Diagnosis> {
        let (device, is_node) = match FileType::from_raw_mode(mode) {
            FileType::CharacterDevice => return Ok(Diagnosis::Healthy),
            FileType::BlockDevice => (Some(Device::from_raw(rdev)), true),
            _ => (self.block_device, false),
        };
        Ok(if self.is_deleted && !is_node {
            Diagnosis::Broken(Fault::SourceDeleted)
        } else if let Some(device) = device
            && is_device_gone(device)?
        {
            Diagnosis::Broken(Fault::DeviceGone(device))
        } else if self.is_shut_down && !is_node {
            Diagnosis::Broken(Fault::ShutDown)
        } else {
            Diagnosis::Healthy
        })
    }
}

/// Returns whether the mount is writable, but its filesystem has become read-only, as it does after
/// errors. This has nothing to do with `fsfreeze`, which the kernel does not report.
///
/// # Errors
///
/// Fails if the options of an ext4 filesystem cannot be read.
pub fn has_become_read_only(status: &MountStatus) -> Result<bool> {
    Ok(!status.flags().contains(Flags::READ_ONLY)
        && (status.is_fs_read_only()
            || (is_ext(status.fs_type()) && status.fs_options()?.contains("emergency_ro"))))
}

/// Returns whether a block device has been removed or has lost its medium. If `/sys/dev/block` is
/// missing, or is masked as Podman masks it, there is no evidence and the answer is no.
///
/// # Errors
///
/// Fails if sysfs cannot be read.
pub fn is_device_gone(device: Device) -> Result<bool> {
    let devices = Path::new("/sys/dev/block");
    let size = devices.join(format!("{device}/size"));
    match fs::read(&size).map_err(Error::io) {
        Ok(sectors) => Ok(sectors.trim_ascii() == b"0"),
        // ENODEV comes from a device that is being removed.
        Err(error) if error.is_absent() || error.is(Errno::NODEV) => {
            match rustix::fs::statfs(devices) {
                Ok(fs) => Ok(fs.f_type as u32 == linux_raw_sys::general::SYSFS_MAGIC),
                Err(errno) if errno::is_absent(errno) => Ok(false),
                Err(errno) => Err(Error::os(errno).doing("examine", devices)),
            }
        }
        Err(error) => Err(error.doing("read", &size)),
    }
}

/// Classifies a path about which nothing is known yet. Looking it up could hang, so a child process
/// does that, and the facts are then found by the ID of the mount.
pub(super) fn diagnose_path(path: &Path, deadline: Instant) -> Result<Diagnosis> {
    let (result, mut mount) = probe::run(path, deadline)?;
    // Before Linux 5.8, statx tells the child neither the ID nor whether this is a mount point.
    if result == ProbeResult::Answered(None) {
        if !crate::is_mount_point(path)? {
            return Ok(Diagnosis::Unmounted);
        }
        let root = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        mount.id = procfs::mount_id_of(root.map_err(Error::os)?.as_fd())?.0;
    }
    let answer = interpret(result)?;
    if answer != Diagnosis::Healthy {
        return Ok(answer);
    }
    let listed = find_facts(&mount)?.map_or(Ok(answer), |facts| facts.listed_state(mount.root))?;
    let has_stopped = listed == Diagnosis::Healthy && mount.has_ext4_stopped;
    Ok(if has_stopped { Diagnosis::Broken(Fault::ShutDown) } else { listed })
}

/// Returns `None` if no namespace that the caller can see lists the mount.
fn find_facts(mount: &ProbedMount) -> Result<Option<MountFacts>> {
    if let Some(status) = mount.unique_id.and_then(|id| MountStatus::by_unique_id(id, true)) {
        return MountFacts::from_status(&status).map(Some);
    }
    let find = |table: &MountTable| table.get(MountId(mount.id)).map(MountFacts::from_row);
    match find(&MountTable::current()?) {
        // The path may lead into another namespace, through /proc/PID/root.
        None => Ok(other_mount_tables()?.iter().find_map(|(_, table)| find(table))),
        facts => Ok(facts),
    }
}

/// Classifies a mount by the result of its probe alone.
fn interpret(result: ProbeResult) -> Result<Diagnosis> {
    Ok(match result {
        ProbeResult::Answered(Some(false)) | ProbeResult::Absent => Diagnosis::Unmounted,
        ProbeResult::Answered(_) => Diagnosis::Healthy,
        ProbeResult::Hung => Diagnosis::Hung,
        ProbeResult::Failed(errno) => match errno {
            Errno::ACCESS | Errno::PERM => Diagnosis::Denied(errno),
            // These errors are about the path or the caller, and say nothing about the mount.
            Errno::LOOP | Errno::NAMETOOLONG => return Err(Error::os(errno)),
            _ if errno::is_transient(errno) => return Err(Error::os(errno)),
            _ if errno::is_broken(errno) => Diagnosis::Broken(Fault::StorageLost(errno)),
            _ => Diagnosis::Broken(Fault::ServerError(errno)),
        },
        ProbeResult::Killed => {
            let message = "the process that probes the mount was killed";
            return Err(Error::new(ErrorKind::Other, "probe-killed", message));
        }
    })
}
