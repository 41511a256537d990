//! What the node's rules need of a machine: the real one, or the simulated one of a unit test.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Instant;

use nodekit_types::text::printable;
use nodekit_types::{Finding, Outcome, Report, Severity};

use super::volume_lock::VolumeLock;
use crate::types::host::HostPolicy;
use crate::types::paths::PathKind;
use crate::{Done, Error, ErrorKind, LoopDevice, Request, Result, Source, Stats};

/// A mount, as far as it can be told without asking its filesystem.
#[derive(Clone, Debug, Default)]
pub(crate) struct TopMount {
    pub(crate) is_block: bool,
    pub(crate) is_read_only: bool,
    /// Its path, with the symlinks on the way resolved.
    pub(crate) mount_point: PathBuf,
    /// The device and the number of the inode at its root.
    pub(crate) inode: (u64, u64),
}

/// The file or directory that a mount shows. That outlasts the driver's knowledge of a volume.
#[derive(Debug, Default)]
pub(crate) struct MountOrigin {
    /// Whether the file behind its loop device, or else its root, is named after the volume.
    pub(crate) has_volumes_name: bool,
    /// Whether that has been deleted, or is a file of that name whose server has died.
    pub(crate) is_lost: bool,
    pub(crate) is_on_loop_device: bool,
}

/// Whether a mount works. The texts follow its path in a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Healthy,
    /// It was mounted writable, and the kernel has stopped the writing.
    ReadOnly,
    Broken(String),
    Hung,
}

impl Condition {
    /// The error for a call that needs the mount at `path` to work, unless it does.
    pub(crate) fn require_healthy(&self, path: &Path) -> Result<()> {
        let kind = match self {
            Self::Hung => ErrorKind::Unavailable,
            _ => ErrorKind::Precondition,
        };
        self.finding(path).map_or(Ok(()), |fault| Err(Error::from_finding(kind, fault)))
    }

    pub(crate) fn finding(&self, path: &Path) -> Option<Finding> {
        let (code, fault, fix) = match self {
            Self::Healthy => return None,
            Self::ReadOnly => (
                "filesystem-read-only",
                "has become read-only, as a filesystem does after errors".to_owned(),
                "read the kernel's log, stop the volume's workloads, and stage it again",
            ),
            Self::Broken(why) => (
                "mount-broken",
                format!("is dead: {why}"),
                "bring the storage back, then stage and publish the volume again",
            ),
            Self::Hung => ("mount-hung", "does not answer".to_owned(), "bring its server back"),
        };
        let message = format!("the mount at {} {fault}", printable(path));
        Some(Finding::new(Severity::Error, code, message).with_fix(fix).with_path(path))
    }
}

/// A device that is open.
pub(crate) struct OpenDevice {
    pub(crate) _file: File,
    pub(crate) number: mountns::Device,
    pub(crate) names: DeviceNames,
}

/// The node by which messages name a device, and the file behind it if it is a loop device.
pub(crate) struct DeviceNames {
    pub(crate) node: PathBuf,
    pub(crate) file: Option<PathBuf>,
}

/// One mount to make.
pub(crate) struct MountJob<'a> {
    pub(crate) request: &'a Request,
    pub(crate) source: &'a Source,
    pub(crate) path: &'a Path,
    pub(crate) path_kind: PathKind,
    /// Whether the source is a staged mount, which has had the filesystem's options.
    pub(crate) from_staging: bool,
    /// Whether a dead mount of the volume is at the path, and is to give way.
    pub(crate) replaces: bool,
    pub(crate) deadline: Instant,
}

/// No method follows a symlink in the last component of a path. The defaults are those of a machine
/// with one process, and with no symlinks, stacks of mounts or loop devices.
pub(crate) trait Machine: Send + Sync {
    /// What locks a volume against other processes. It has not been taken yet.
    fn volume_lock(
        &self,
        _volume_id: &str,
        _directory: Option<&Path>,
        _paths: &[PathBuf],
    ) -> Result<Option<VolumeLock>> {
        Ok(None)
    }

    /// Checks that the plugin may mount, and that the host would see its mounts.
    fn check_start(&self, _: &HostPolicy, _directories: &[&Path]) -> Report {
        Report::new()
    }

    /// Refuses a path that is not there to mount on, or that the host would not see as it should.
    fn check_path(
        &self,
        path_kind: PathKind,
        path: &Path,
        policy: &HostPolicy,
        caller: Option<u32>,
    ) -> Result<Option<Finding>>;

    fn is_symlink(&self, _: &Path) -> Result<bool> {
        Ok(false)
    }

    /// The top mount at `path`, if there is one.
    fn top_mount(&self, path: &Path) -> Result<Option<TopMount>>;

    fn condition(&self, path: &Path, deadline: Instant) -> Result<Condition>;

    /// Whether the mount at `path` is of `source`.
    fn is_mount_of(&self, path: &Path, source: &Source) -> Result<bool>;

    /// Whether the mount at `path` can be of what `source` was before its server or device went.
    fn may_be_former_mount_of(&self, _: &Path, _: &Source) -> Result<bool> {
        Ok(false)
    }

    /// `is_missing` says that the volume's files are not where the driver has them.
    fn origin(&self, _: &Path, _volume_id: &str, _is_missing: bool) -> Result<MountOrigin> {
        Ok(MountOrigin::default())
    }

    /// The device that the mount at `path` is of, if it is of one.
    fn device_at(&self, path: &Path) -> Result<Option<Source>>;

    /// The loop device that the mount at `path` is of, if it is of one.
    fn loop_device_at(&self, _: &Path) -> Result<Option<LoopDevice>> {
        Ok(None)
    }

    /// The loop devices whose files were named after this volume, and have been deleted.
    fn loop_devices_of_deleted(&self, _volume_id: &str) -> Result<Vec<LoopDevice>> {
        Ok(Vec::new())
    }

    /// Refuses a volume if a file or a directory that is named after it is mounted in this
    /// namespace, whether or not the driver knows it as the volume's.
    fn require_no_mount_named_after(&self, _volume_id: &str, _: Option<&Source>) -> Result<()> {
        Ok(())
    }

    /// Whether `path` is on a filesystem that has lost its server or its device.
    fn is_unreachable(&self, _: &Path) -> bool {
        false
    }

    /// Opens a device, so that its number cannot pass to another.
    fn hold(&self, _: &Source) -> Result<Option<OpenDevice>> {
        Ok(None)
    }

    /// Where `source` is mounted, less the mount at `except` and its copies.
    fn mount_points(&self, source: &Source, except: Option<&Path>) -> Result<Vec<PathBuf>>;

    /// Makes the mount unless it is there. Anything else there is a conflict.
    fn mount(&self, job: &MountJob<'_>) -> Result<Done>;

    /// Unmounts the top mount at `path`.
    fn unmount(&self, path: &Path, lazy: bool) -> Result<Outcome>;

    /// Removes an empty directory or file on which nothing is mounted.
    fn remove(&self, _: &Path) -> Result<Outcome> {
        Ok(Outcome::Unchanged)
    }

    /// Makes sure that nothing in any namespace uses a source which has no mounts left in this one.
    fn prepare_detach(&self, source: &Source, deadline: Instant) -> Result<()>;

    fn stats(&self, path: &Path, deadline: Instant) -> Result<Stats>;

    /// The size of the device that the mount at `path` is of, if it is of one.
    fn device_size(&self, path: &Path) -> Result<Option<u64>>;

    /// Makes the mount at `path` fill its device.
    fn grow(&self, path: &Path, deadline: Instant) -> Result<()>;
}
