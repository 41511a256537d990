//! The kinds of error.

/// The general category of an [`Error`](crate::Error).
///
/// ```
/// use cgroupv2::{Cgroup, ErrorKind};
///
/// assert_eq!(Cgroup::open("/no/such/cgroup").unwrap_err().kind(), ErrorKind::NotFound);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A name or a value is not valid.
    InvalidInput,
    /// A file could not be parsed.
    Malformed,
    /// A limit on size, number or depth was exceeded.
    TooLarge,
    /// The cgroup or the process does not exist.
    NotFound,
    /// The caller lacks the privilege, or the mount is read-only.
    PermissionDenied,
    /// The current state contradicts the request.
    Conflict,
    /// Processes or child cgroups prevent the change.
    Busy,
    /// This kernel or this hierarchy does not support the request.
    Unsupported,
    /// The deadline passed, and the operation has stopped.
    TimedOut,
    /// The deadline passed, and the operation may still finish.
    StillRunning,
    /// The process joined its cgroup, but its program could not be started.
    Exec,
    /// Any other failure. See [`Error::errno`](crate::Error::errno).
    Other,
}
