//! The crate's error type.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use nodekit_types::shared::ErrorSource;
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};
use rustix::io::Errno;

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an [`Error`], whose documentation has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is invalid. For example, a file cannot be bind-mounted on a directory.
    InvalidInput,
    /// A mount table or a string of mount options cannot be parsed.
    Malformed,
    /// The input exceeds a documented limit, or the mount options are too long for the kernel.
    TooLarge,
    /// A path or a process does not exist.
    NotFound,
    /// The caller lacks a capability or a permission.
    PermissionDenied,
    /// The mount came from a more privileged namespace, and the kernel forbids this change.
    Locked,
    /// The target already has a mount that differs from the requested one.
    Conflict,
    /// The mount or the device is in use.
    Busy,
    /// The target is not a mount point.
    NotMounted,
    /// The target was not removed, because it contains data.
    NotEmpty,
    /// The filesystem's server or device is no longer available.
    Broken,
    /// The mount would exceed `fs.mount-max`, or propagation would make too many copies of it.
    TooManyMounts,
    /// The kernel lacks a feature that the request needs, or a seccomp filter blocks it.
    Unsupported,
    /// The deadline passed, and the work was stopped.
    TimedOut,
    /// The deadline passed, but the work continues in the kernel. It may still take effect.
    StillRunning,
    /// Anything else; see [`Error::errno`].
    Other,
}

/// The error of every call in this crate.
///
/// It names the operation and the path. Where the cause is known, it also gives the cause and a
/// fix.
///
/// The message is complete, so there is no need to print the chain of sources. If a system call
/// failed, `source()` is an [`io::Error`] with its errno. Converting the error to an [`io::Error`]
/// keeps the message.
///
/// ```
/// use std::error::Error as _;
/// use std::io;
///
/// let error = mountns::MountStatus::of("/no/such/path").unwrap_err();
/// assert_eq!(error.kind(), mountns::ErrorKind::NotFound);
/// let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
/// assert_eq!(source.and_then(io::Error::raw_os_error), error.errno());
///
/// let error = io::Error::from(error);
/// assert_eq!(error.kind(), io::ErrorKind::NotFound);
/// assert!(error.to_string().contains("/no/such/path"));
/// ```
#[derive(thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Inner>);

#[derive(Debug, thiserror::Error)]
struct Inner {
    kind: ErrorKind,
    operation: Option<String>,
    path: Option<PathBuf>,
    errno: Option<Errno>,
    finding: Option<Finding>,
    not_undone: Vec<String>,
    source: Option<ErrorSource>,
}

impl Error {
    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the kernel's error number, if a system call failed.
    pub fn errno(&self) -> Option<i32> {
        self.0.errno.map(Errno::raw_os_error)
    }

    /// Returns the path that caused the error.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// Returns the cause and the fix, with a stable code, if the cause is known.
    pub fn finding(&self) -> Option<&Finding> {
        self.0.finding.as_ref()
    }

    /// Returns one sentence for each change that the failed call made and did not undo.
    ///
    /// The list is empty if the call changed nothing.
    pub fn not_undone(&self) -> &[String] {
        &self.0.not_undone
    }

    fn bare(kind: ErrorKind) -> Self {
        let (operation, path, errno, finding, not_undone, source) = Default::default();
        Self(Box::new(Inner { kind, operation, path, errno, finding, not_undone, source }))
    }

    pub(crate) fn new(kind: ErrorKind, code: &'static str, message: impl Into<String>) -> Self {
        Self::bare(kind).because(code, message)
    }

    pub(crate) fn invalid_input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, "invalid-input", message)
    }

    /// Sets the cause, and keeps the kind and the errno. Call it before [`at`](Self::at).
    pub(crate) fn because(mut self, code: &'static str, message: impl Into<String>) -> Self {
        self.0.finding = Some(Finding::new(Severity::Error, code, message));
        self
    }

    pub(crate) fn os(errno: Errno) -> Self {
        let kind = match errno {
            Errno::NOENT | Errno::SRCH => ErrorKind::NotFound,
            Errno::PERM | Errno::ACCESS => ErrorKind::PermissionDenied,
            Errno::BUSY => ErrorKind::Busy,
            Errno::NOSYS | Errno::OPNOTSUPP => ErrorKind::Unsupported,
            Errno::INVAL | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG => {
                ErrorKind::InvalidInput
            }
            Errno::NOTCONN | Errno::CONNABORTED | Errno::STALE | Errno::IO | Errno::HOSTDOWN => {
                ErrorKind::Broken
            }
            _ => ErrorKind::Other,
        };
        Self::bare(kind).with_errno(errno)
    }

    pub(crate) fn io(error: io::Error) -> Self {
        Errno::from_io_error(&error)
            .map_or_else(|| Self::invalid_input(error.to_string()), Self::os)
    }

    pub(crate) fn is(&self, errno: Errno) -> bool {
        self.0.errno == Some(errno)
    }

    /// Whether the error means that a path does not exist.
    pub(crate) fn is_absent(&self) -> bool {
        self.0.errno.is_some_and(crate::errno::is_absent)
    }

    pub(crate) fn with_errno(mut self, errno: Errno) -> Self {
        self.0.errno = Some(errno);
        self.0.source = Some(ErrorSource::new(io::Error::from(errno)));
        self
    }

    pub(crate) fn fix(mut self, fix: impl Into<String>) -> Self {
        self.0.finding = self.0.finding.take().map(|finding| finding.with_fix(fix));
        self
    }

    /// Sets the path that caused the error, unless one is set already.
    pub(crate) fn at(mut self, path: impl AsRef<Path>) -> Self {
        if self.0.path.is_none() {
            let path = path.as_ref();
            self.0.finding = self.0.finding.take().map(|finding| finding.with_path(path));
            self.0.path = Some(path.to_owned());
        }
        self
    }

    /// Sets the operation, which follows "cannot" in the message. It replaces an earlier one.
    pub(crate) fn during(mut self, operation: impl fmt::Display) -> Self {
        self.0.operation = Some(operation.to_string());
        self
    }

    /// Sets an operation that acts on one path.
    pub(crate) fn doing(self, verb: &str, path: &Path) -> Self {
        self.at(path).during(format_args!("{verb} {}", printable(path)))
    }

    /// Records a change that was not undone, as a sentence without its full stop.
    pub(crate) fn leaving(self, change: impl Into<String>) -> Self {
        self.leaving_all([change.into()])
    }

    pub(crate) fn leaving_all(mut self, all: impl IntoIterator<Item = String>) -> Self {
        self.0.not_undone.extend(all);
        self
    }
}

impl fmt::Display for Inner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(operation) = &self.operation {
            write!(f, "cannot {operation}: ")?;
        }
        match (&self.finding, self.errno) {
            (Some(finding), None) => f.write_str(finding.message())?,
            (Some(finding), Some(errno)) => write!(f, "{} [{errno}]", finding.message())?,
            (None, errno) => {
                if let Some(path) = self.path.as_ref().map(|path| printable(path).to_string())
                    && !self.operation.as_ref().is_some_and(|operation| operation.ends_with(&path))
                {
                    write!(f, "{path}: ")?;
                }
                errno.iter().try_for_each(|errno| write!(f, "{errno}"))?;
            }
        }
        self.not_undone.iter().try_for_each(|change| write!(f, ". {change}"))?;
        self.finding.iter().flat_map(Finding::fix).try_for_each(|fix| write!(f, ". Fix: {fix}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl From<Error> for io::Error {
    /// The result's kind is that of the errno, or else the nearest to the error's own kind. The
    /// error is kept inside it, where [`io::Error::downcast`] finds it.
    fn from(error: Error) -> Self {
        let kind = match (error.0.errno, error.kind()) {
            (Some(errno), _) => errno.kind(),
            (None, ErrorKind::InvalidInput) => io::ErrorKind::InvalidInput,
            (None, ErrorKind::Malformed) => io::ErrorKind::InvalidData,
            (None, ErrorKind::NotFound) => io::ErrorKind::NotFound,
            (None, ErrorKind::PermissionDenied) => io::ErrorKind::PermissionDenied,
            (None, ErrorKind::Busy) => io::ErrorKind::ResourceBusy,
            (None, ErrorKind::Unsupported) => io::ErrorKind::Unsupported,
            (None, ErrorKind::TimedOut | ErrorKind::StillRunning) => io::ErrorKind::TimedOut,
            (None, _) => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
