use crate::{ErrorKind, Result};

/// Which of the kernel's interfaces a call uses. Each gives the same result, or
/// [`ErrorKind::Unsupported`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Api {
    /// The descriptor API, or else the classic one where the kernel lacks a call or a seccomp
    /// filter refuses it.
    #[default]
    Auto,
    /// `open_tree`, `fsopen`, `mount_setattr` and `move_mount` (Linux 5.12); for
    /// [`MountStatus`](crate::MountStatus), `statx` and `statmount` (Linux 6.8).
    Descriptor,
    /// `mount(2)` and `/proc`. A new mount is made ready under a private scratch mount in the
    /// temporary directory or `/run`, so one of those must be writable.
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
