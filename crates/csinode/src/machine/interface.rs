//! The interface between the node's rules and a machine, which is either Linux or the simulator.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Instant;

use nodekit_types::text::printable;
use nodekit_types::{Finding, Outcome, Report, Severity};

use super::volume_lock::VolumeLock;
use crate::types::advice;
use crate::types::host::HostPolicy;
use crate::types::paths::PathKind;
use crate::{
    Error, ErrorKind, GroupPolicy, LoopDevice, Request, Result, Source, Stats, Success, block,
};

/// The top mount at a path, as far as it is known without a request to its filesystem.
#[derive(Clone, Debug)]
pub(crate) struct TopMount {
    pub(crate) is_block: bool,
    pub(crate) is_read_only: bool,
    /// The mount point, with symlinks resolved.
    pub(crate) mount_point: PathBuf,
    /// The device and inode numbers of the mount's root.
    pub(crate) inode: (u64, u64),
}

/// The file or directory behind a mount. It still identifies a volume that the driver has lost.
#[derive(Debug, Default)]
pub(crate) struct MountOrigin {
    /// Whether the loop device's backing file, or else the mount's root, is named after the volume.
    pub(crate) has_volume_name: bool,
    /// Whether it has been deleted, or is a backing file with that name whose server has died.
    pub(crate) is_lost: bool,
    pub(crate) is_on_loop_device: bool,
}

/// Whether a mount works.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Healthy,
    /// It was mounted writable, and the kernel has made the filesystem read-only.
    ReadOnly,
    /// Its server, device or source is gone. The text completes "the mount is broken: ".
    Broken(String),
    Hung,
}

impl Condition {
    /// Fails unless the mount at `path` is healthy.
    pub(crate) fn require_healthy(&self, path: &Path) -> Result<()> {
        let kind = match self {
            Self::Hung => ErrorKind::Unavailable,
            _ => ErrorKind::Precondition,
        };
        self.finding(path).map_or(Ok(()), |problem| Err(Error::from_finding(kind, problem)))
    }

    pub(crate) fn finding(&self, path: &Path) -> Option<Finding> {
        let (code, problem, fix) = match self {
            Self::Healthy => return None,
            Self::ReadOnly => (
                "filesystem-read-only",
                "is writable, but its filesystem is read-only, which happens after errors"
                    .to_owned(),
                format!(
                    "read the kernel log, and {}. If the filesystem is read-only by design, \
                     request read-only access",
                    advice::mount_again(path)
                ),
            ),
            Self::Broken(why) => (
                "mount-broken",
                format!("is broken: {why}"),
                format!("restore the storage, and {}", advice::mount_again(path)),
            ),
            Self::Hung => {
                ("mount-hung", "does not respond".to_owned(), "restore its server".to_owned())
            }
        };
        let message = format!("the mount at {} {problem}", printable(path));
        Some(Finding::new(Severity::Error, code, message).with_fix(fix).with_path(path))
    }
}

/// A device that is held open, so that its number cannot be reused.
pub(crate) struct OpenDevice {
    pub(super) _file: File,
    pub(super) number: mountns::Device,
    pub(crate) names: DeviceNames,
}

impl OpenDevice {
    /// Whether the node at `path` is this device.
    pub(crate) fn is_at(&self, path: &Path) -> Result<bool> {
        Ok(block::number_at(path)? == Some(self.number))
    }
}

/// A device's node, and its backing file if it is a loop device. Messages use these names.
pub(crate) struct DeviceNames {
    pub(crate) node: PathBuf,
    pub(crate) file: Option<PathBuf>,
}

/// Where and how to mount a volume.
pub(crate) struct MountJob<'a> {
    pub(crate) request: &'a Request,
    pub(crate) path: &'a Path,
    pub(crate) path_kind: PathKind,
    /// Whether the source is a staged mount, which already has the filesystem's options.
    pub(crate) from_staging: bool,
    /// Whether the path has a broken mount of the volume, which the new mount replaces.
    pub(crate) replaces: bool,
    pub(crate) group_policy: GroupPolicy,
    pub(crate) deadline: Instant,
}

impl<'a> MountJob<'a> {
    pub(crate) fn new(
        request: &'a Request,
        path: &'a Path,
        path_kind: PathKind,
        deadline: Instant,
    ) -> Self {
        let (from_staging, replaces, group_policy) = Default::default();
        Self { request, path, path_kind, from_staging, replaces, group_policy, deadline }
    }
}

/// Everything that the node's rules do to a machine.
///
/// No method follows a symlink in the last component of a path. The default methods describe a
/// machine with one process and no symlinks, stacked mounts or loop devices. They make no system
/// calls, because the simulator uses them.
pub(crate) trait Machine: Send + Sync {
    /// Runs `work` on a new thread if one can be started, and waits until it ends or the deadline
    /// passes. A panic is passed on.
    fn run_with_deadline(&self, deadline: Instant, work: Box<dyn FnOnce() + Send>) -> Result<()>;

    /// Opens the lock that keeps other processes away from a volume, without taking it.
    fn volume_lock(
        &self,
        _id: &str,
        _: Option<&Path>,
        _: &[PathBuf],
    ) -> Result<Option<VolumeLock>> {
        Ok(None)
    }

    /// Checks that the plugin may mount, and that the host would see its mounts.
    fn check_start(&self, _: &HostPolicy, _directories: &[&Path]) -> Report {
        Report::new()
    }

    /// Fails if the job's directory is missing, or the host would not see the mount correctly.
    /// Returns a warning if that cannot be determined.
    fn check_path(&self, _: &MountJob<'_>, _: &HostPolicy) -> Result<Option<Finding>> {
        Ok(None)
    }

    fn is_symlink(&self, _: &Path) -> Result<bool> {
        Ok(false)
    }

    /// Returns the top mount at `path`, if there is one.
    fn top_mount(&self, path: &Path) -> Result<Option<TopMount>>;

    fn condition(&self, path: &Path, deadline: Instant) -> Result<Condition>;

    /// Whether the broken mount at `path` is one that a new mount can take over from while
    /// workloads have it. A failed disk needs a check first, and a FUSE daemon that is still running
    /// may have data to write.
    fn has_lost_its_server(&self, path: &Path) -> Result<bool>;

    /// Whether the mount at `path` is a mount of `source`.
    fn is_mount_of(&self, path: &Path, source: &Source) -> Result<bool>;

    /// Whether the mount at `path` could be of `source` from before its server or device failed.
    fn may_be_former_mount_of(&self, _: &Path, _: &Source) -> Result<bool> {
        Ok(false)
    }

    /// Describes what is behind a mount. `is_missing` means that the driver cannot find the
    /// volume's files.
    fn origin(&self, _: &Path, _volume_id: &str, _is_missing: bool) -> Result<MountOrigin> {
        Ok(MountOrigin::default())
    }

    /// Returns the device that is mounted at `path`, if there is one.
    fn device_at(&self, path: &Path) -> Result<Option<Source>>;

    /// Returns the loop device that is mounted at `path`, if there is one.
    fn loop_device_at(&self, _: &Path) -> Result<Option<LoopDevice>> {
        Ok(None)
    }

    /// Returns the loop devices whose files were named after this volume and have been deleted.
    fn loop_devices_of_deleted(&self, _volume_id: &str) -> Result<Vec<LoopDevice>> {
        Ok(Vec::new())
    }

    /// Fails if a file or directory that is named after the volume is mounted in this namespace,
    /// whether or not the driver recognizes it.
    fn require_no_mount_named_after(&self, _volume_id: &str, _: Option<&Source>) -> Result<()> {
        Ok(())
    }

    /// Whether `path` is on a filesystem that has lost its server or its device.
    fn is_unreachable(&self, _: &Path) -> bool {
        false
    }

    /// Opens a device, so that its number cannot be reused for another.
    fn hold(&self, _: &Source) -> Result<Option<OpenDevice>> {
        Ok(None)
    }

    /// Returns where `source` is mounted, and where it may be.
    fn mount_points(&self, source: &Source) -> Result<Vec<PathBuf>> {
        self.other_mount_points(source, &[])
    }

    /// Returns where `source` is known to be mounted, except for the mounts at `except` and their
    /// copies.
    fn other_mount_points(&self, source: &Source, except: &[&Path]) -> Result<Vec<PathBuf>>;

    /// Whether no mount but the one at `path` and its copies shows those files.
    fn is_only_mount(&self, path: &Path) -> Result<bool> {
        Ok(self.other_mount_points(&Source::Directory(path.to_owned()), &[path])?.is_empty())
    }

    /// Returns the source and the mount point of each mount that is not covered.
    fn listed_mounts(&self) -> Result<Vec<(OsString, PathBuf)>>;

    /// Mounts `source` unless it is already mounted there. Any other mount there is a conflict.
    fn mount(&self, job: &MountJob<'_>, source: &Source) -> Result<Success>;

    /// Unmounts the top mount at `path`.
    fn unmount(&self, path: &Path, lazy: bool) -> Result<Outcome>;

    /// Removes an empty directory or file on which nothing is mounted.
    fn remove(&self, _: &Path) -> Result<Outcome> {
        Ok(Outcome::Unchanged)
    }

    /// Checks that no other namespace uses a source that has no mounts left in this one.
    fn prepare_detach(&self, _: &Source, _deadline: Instant) -> Result<()> {
        Ok(())
    }

    /// Reports a container that still has a broken mount which the one at `path` has taken over from.
    fn broken_in_container(&self, _path: &Path, _deadline: Instant) -> Result<Option<Finding>> {
        Ok(None)
    }

    fn stats(&self, path: &Path, deadline: Instant) -> Result<Stats>;

    /// Returns the size of the device that is mounted at `path`, if there is one.
    fn device_size(&self, path: &Path) -> Result<Option<u64>>;

    /// Grows the volume at `path` to fill its device.
    fn grow(&self, path: &Path, deadline: Instant) -> Result<()>;
}
