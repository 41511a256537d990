//! Checking whether a mount works, with a deadline.

pub(crate) mod classify;
mod probe;

use std::path::Path;
use std::time::Instant;
use std::{fmt, io};

use rustix::io::Errno;

use self::classify::{Diagnosis, Fault};
use crate::{Error, Result};

/// Whether a mount works. [`Health::probe`] finds out, and has an example.
///
/// With the `serde` feature it serializes as `{state}`, with `errno` added for a broken mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(tag = "state", rename_all = "lowercase")
)]
#[non_exhaustive]
pub enum Health {
    /// The path is a mount point, and its filesystem answers. A filesystem that does not implement
    /// `statfs`, or that has become read-only, is still healthy.
    Healthy,
    /// The path is not a mount point, or does not exist.
    Unmounted,
    /// The mount at the path does not work, or the path leads through a mount that does not.
    #[non_exhaustive]
    Broken {
        /// The reason, as an error number.
        ///
        /// | Error | Usual cause |
        /// | --- | --- |
        /// | `ENOTCONN` | The FUSE server has exited. |
        /// | `ESTALE` | The NFS export has been removed. |
        /// | `EIO` | The disk has failed, or the filesystem has been shut down. |
        /// | `ENODEV` | The block device has been removed. |
        /// | `ENOENT` | The source of the bind mount has been deleted. |
        errno: i32,
    },
    /// The filesystem did not answer by the deadline.
    Hung,
}

impl Health {
    /// Checks the mount at `path`.
    ///
    /// It calls `statfs` and `stat`, which reach the filesystem's server. If they succeed, it also
    /// checks that the mount's source has not been deleted, that its block device still exists, and
    /// that an ext4 filesystem has not been shut down.
    ///
    /// The calls are made by a short-lived child process, which sends no `SIGCHLD` and is killed
    /// at the deadline. Only one probe of a path runs at a time. While a probe cannot be killed, its
    /// filesystem is reported as [`Hung`](Self::Hung) without another probe. No privilege is
    /// required. With `CAP_SYS_ADMIN`, a stuck probe does not keep the mount busy.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    /// use mountns::Health;
    ///
    /// let deadline = Instant::now() + Duration::from_secs(30);
    /// assert_eq!(Health::probe("/proc", deadline)?, Health::Healthy);
    /// assert_eq!(Health::probe("/proc/self", deadline)?, Health::Unmounted);
    /// # Ok::<(), mountns::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// A failure that says nothing about the mount is an error, and never a state:
    ///
    /// - [`PermissionDenied`](crate::ErrorKind::PermissionDenied) if the caller may not reach the
    ///   path, or the server denies access.
    /// - [`TimedOut`](crate::ErrorKind::TimedOut) if the deadline had passed before the call.
    /// - [`Busy`](crate::ErrorKind::Busy) if 64 earlier probes are still stuck.
    /// - Another kind if the path is invalid, no process can be started, or the mount table or sysfs
    ///   cannot be read.
    #[doc(alias("IsCorruptedMnt", "statfs"))]
    pub fn probe(path: impl AsRef<Path>, deadline: Instant) -> Result<Self> {
        let path = path.as_ref();
        let health = classify::diagnose_path(path, deadline).and_then(Self::from_diagnosis);
        health.map_err(|error| error.doing("probe", path))
    }

    fn from_diagnosis(diagnosis: Diagnosis) -> Result<Self> {
        let errno = match diagnosis {
            Diagnosis::Healthy => return Ok(Self::Healthy),
            Diagnosis::Unmounted => return Ok(Self::Unmounted),
            Diagnosis::Hung => return Ok(Self::Hung),
            Diagnosis::Denied(errno) => return Err(Error::os(errno)),
            Diagnosis::Broken(Fault::SourceDeleted) => Errno::NOENT,
            Diagnosis::Broken(Fault::DeviceGone(_)) => Errno::NODEV,
            Diagnosis::Broken(Fault::ShutDown) => Errno::IO,
            Diagnosis::Broken(Fault::StorageLost(errno) | Fault::ServerError(errno)) => errno,
        };
        Ok(Self::Broken { errno: errno.raw_os_error() })
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Healthy => f.write_str("healthy"),
            Self::Unmounted => f.write_str("unmounted"),
            Self::Broken { errno: libc::ENOENT } => write!(f, "broken: {}", Fault::SourceDeleted),
            Self::Broken { errno } => write!(f, "broken: {}", io::Error::from_raw_os_error(errno)),
            Self::Hung => f.write_str("hung"),
        }
    }
}
