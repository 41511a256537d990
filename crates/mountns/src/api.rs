//! The choice between the new mount API and mount(2).

use crate::{ErrorKind, Result};

/// The kernel interface that a call uses.
///
/// Every choice gives the same result, or fails with [`ErrorKind::Unsupported`].
///
/// ```
/// use mountns::{Api, MountStatus};
///
/// let from_mountinfo = MountStatus::with_api("/proc", Api::Classic)?;
/// assert_eq!(from_mountinfo.id(), MountStatus::of("/proc")?.id());
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Api {
    /// Uses the new mount API, and falls back to `mount(2)` if the kernel lacks a system call or a
    /// seccomp filter blocks it.
    #[default]
    Auto,
    /// The new mount API, which works on file descriptors: `open_tree`, `fsopen`, `mount_setattr`
    /// and `move_mount` (Linux 5.12). [`MountStatus`](crate::MountStatus) uses `statx` and
    /// `statmount` (Linux 6.8).
    Descriptor,
    /// `mount(2)` and `/proc`. A new mount is prepared under a private scratch mount in the
    /// temporary directory or in `/run`, so one of those must be writable.
    Classic,
}

impl Api {
    /// Runs `attempt` with each interface that this choice allows, until one is supported.
    pub(crate) fn choose<T>(self, mut attempt: impl FnMut(Self) -> Result<T>) -> Result<T> {
        if self != Self::Auto {
            return attempt(self);
        }
        match attempt(Self::Descriptor) {
            Err(error) if error.kind() == ErrorKind::Unsupported => attempt(Self::Classic),
            result => result,
        }
    }
}
