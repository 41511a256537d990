//! Asking a mount whether it answers, without waiting for ever.

use std::ffi::CString;
use std::fmt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rustix::io::Errno;

use crate::sys::{Probe, Probed};
use crate::worker::{self, MAX_STUCK, Queue, QueueGuard, QueueKey};
use crate::{Error, ErrorKind, Result, Target, bytes, errno, wait};

/// Whether a mount works. It serialises as `{state}`, with `errno` for a broken one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(tag = "state", rename_all = "lowercase")
)]
#[non_exhaustive]
pub enum Health {
    /// It is mounted, and its filesystem answers, if only to say that it has no statistics.
    Healthy,
    /// The path is not a mount point, or does not exist.
    Unmounted,
    /// It is mounted, or lies inside a mount, whose filesystem answers with an error.
    #[non_exhaustive]
    Broken {
        /// That error: `ENOTCONN` from a dead FUSE server, `ESTALE` from NFS, `EIO` from a disk.
        errno: i32,
    },
    /// It gave no answer by the deadline.
    Hung,
}

/// Probes that were killed and have not ended: a FUSE request that the server has read cannot be
/// interrupted.
static STUCK: Mutex<Vec<(QueueKey, Probe)>> = Mutex::new(Vec::new());

fn stuck() -> MutexGuard<'static, Vec<(QueueKey, Probe)>> {
    let mut stuck = STUCK.lock().unwrap_or_else(PoisonError::into_inner);
    stuck.retain(|(_, probe)| probe.answer().is_none());
    stuck
}

impl Health {
    /// Asks the filesystem that is mounted at `path` for its statistics, which goes to its server.
    ///
    /// The question comes from a short-lived child process, which sends no `SIGCHLD` and is killed
    /// at the deadline. One probe of a path runs at a time. While one cannot be killed, its
    /// filesystem is `Hung` with no further question, and once 64 are stuck new probes are refused.
    /// It needs no privilege; with `CAP_SYS_ADMIN`, a stuck probe does not keep the mount busy.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    /// use mountns::Health;
    ///
    /// assert_eq!(Health::probe("/proc", Instant::now() + Duration::from_secs(30))?, Health::Healthy);
    /// # Ok::<(), mountns::Error>(())
    /// ```
    pub fn probe(path: impl AsRef<Path>, deadline: Instant) -> Result<Self> {
        let path = path.as_ref();
        Self::ask(path, deadline).map_err(|error| error.doing("probe", path))
    }

    fn ask(path: &Path, deadline: Instant) -> Result<Self> {
        if Instant::now() >= deadline {
            return Err(worker::deadline_passed());
        }
        let c_path = CString::new(bytes::of(path)).map_err(|_| Error::os(Errno::INVAL))?;
        let key = QueueKey::new(Queue::Probe, &Target::from(path));
        let Some(_guard) = QueueGuard::wait(key.clone(), deadline) else { return Ok(Self::Hung) };
        let hung: Vec<_> = {
            let stuck = stuck();
            // One that is stuck on the way to the mount says that of this path alone.
            let mut same_path = stuck.iter().filter(|(other, _)| *other == key).peekable();
            let was_stuck = same_path.peek().is_some();
            if same_path.any(|(_, probe)| probe.device().is_none()) {
                return Ok(Self::Hung);
            }
            if stuck.len() >= MAX_STUCK {
                return if was_stuck { Ok(Self::Hung) } else { Err(worker::too_many_stuck()) };
            }
            stuck.iter().filter_map(|(_, probe)| probe.device()).collect()
        };
        let probe = Probe::start(&c_path, &hung).map_err(Error::os)?;
        let Some(answer) = wait::until(deadline, || probe.answer()) else {
            probe.kill();
            if wait::until(wait::in_millis(50), || probe.answer()).is_none() {
                stuck().push((key, probe));
            }
            return Ok(Self::Hung);
        };
        match answer {
            Probed::Answered(None) if crate::is_mount_point(path)? => Ok(Self::Healthy),
            Probed::Answered(Some(true)) => Ok(Self::Healthy),
            Probed::Answered(_) | Probed::Absent => Ok(Self::Unmounted),
            Probed::KnownToHang => Ok(Self::Hung),
            // These are about the caller or the path, and say nothing of the mount.
            Probed::Failed(
                errno @ (Errno::ACCESS | Errno::PERM | Errno::LOOP | Errno::NAMETOOLONG),
            ) => Err(Error::os(errno)),
            Probed::Failed(errno) if errno::is_transient(errno) => Err(Error::os(errno)),
            Probed::Failed(errno) => Ok(Self::Broken { errno: errno.raw_os_error() }),
            Probed::Killed => {
                Err(Error::new(ErrorKind::Other, "probe-killed", "something killed the probe"))
            }
        }
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Healthy => f.write_str("healthy"),
            Self::Unmounted => f.write_str("unmounted"),
            Self::Broken { errno } => {
                write!(f, "broken: {}", std::io::Error::from_raw_os_error(*errno))
            }
            Self::Hung => f.write_str("hung"),
        }
    }
}
