//! The crate's one error type.

use std::error::Error as StdError;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use nodekit_types::Finding;
use nodekit_types::shared::ErrorSource;
use nodekit_types::text::printable;

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an [`Error`], which has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, or a value in the config, is not valid.
    InvalidInput,
    /// The text is not JSON, or a field has the wrong type.
    Malformed,
    /// The input exceeds a documented limit.
    TooLarge,
    /// A mount or a file does not exist.
    NotFound,
    /// The caller lacks a privilege.
    PermissionDenied,
    /// The request contradicts the config, or the state of the machine.
    Conflict,
    /// The request is valid, but this crate, the kernel or cgroup v2 cannot carry it out.
    Unsupported,
    /// The deadline passed, and the work stopped.
    TimedOut,
    /// The deadline passed, but the kernel is still working, so the mount may yet appear.
    StillRunning,
    /// Anything else.
    Other,
}

/// A failed call. The message names the field or the path, the cause and, if it is known, the fix.
///
/// The message is complete, so there is no need to print the chain of sources. `source()` is the
/// underlying error, if there is one: for example a [`mountns::Error`], a [`cgroupv2::Error`] or an
/// [`io::Error`]. Converting the error to an [`io::Error`] keeps the message.
///
/// ```
/// use ocispec_helpers::{Document, ErrorKind};
///
/// let error = Document::parse(br#"{"mounts": {}}"#).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Malformed);
/// assert_eq!(error.to_string(), "mounts must be an array, not an object (line 1 column 12)");
/// assert_eq!(std::io::Error::from(error).kind(), std::io::ErrorKind::InvalidData);
/// ```
#[derive(thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Inner>);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Inner {
    kind: ErrorKind,
    message: String,
    errno: Option<i32>,
    path: Option<PathBuf>,
    finding: Option<Finding>,
    not_undone: Vec<String>,
    source: Option<ErrorSource>,
}

impl ErrorKind {
    /// Returns a failed result with an error of this kind.
    pub(crate) fn fail<T>(self, message: impl Into<String>) -> Result<T> {
        Err(Error::new(self, message))
    }
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        let (errno, path, finding, not_undone, source) = Default::default();
        Self(Box::new(Inner { kind, message, errno, path, finding, not_undone, source }))
    }

    pub(crate) fn caused_by(mut self, source: impl StdError + Send + Sync + 'static) -> Self {
        self.0.source = Some(ErrorSource::new(source));
        self
    }

    pub(crate) fn at(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.path = Some(path.into());
        self
    }

    /// Names the item of `mounts` that failed.
    pub(crate) fn in_mount(mut self, index: usize, destination: &Path) -> Self {
        self.0.message = format!("mounts[{index}] at {}: {self}", printable(destination));
        self.at(destination)
    }

    /// Names the path from the config that was being worked on. `what` goes before the path.
    pub(crate) fn in_field(mut self, what: &str, path: &Path) -> Self {
        self.0.message = format!("{what} {}: {self}", printable(path));
        self.at(path)
    }

    /// Records a change that the failed call leaves behind.
    pub(crate) fn leaving(mut self, what: String) -> Self {
        self.0.message.extend([". ", &what]);
        self.0.not_undone.push(what);
        self
    }

    pub(crate) fn from_io(path: &Path, error: io::Error) -> Self {
        Self::io(format_args!("open {}", printable(path)), error).at(path)
    }

    pub(crate) fn os(operation: impl fmt::Display, errno: rustix::io::Errno) -> Self {
        Self::io(operation, errno.into())
    }

    /// `operation` follows "cannot" in the message.
    pub(crate) fn io(operation: impl fmt::Display, error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            _ => ErrorKind::Other,
        };
        let mut converted = Self::new(kind, format!("cannot {operation}: {error}"));
        converted.0.errno = error.raw_os_error();
        converted.caused_by(error)
    }

    pub(crate) fn from_cgroup(error: cgroupv2::Error) -> Self {
        let kind = match error.kind() {
            cgroupv2::ErrorKind::TooLarge => ErrorKind::TooLarge,
            cgroupv2::ErrorKind::Unsupported => ErrorKind::Unsupported,
            _ => ErrorKind::InvalidInput,
        };
        let mut converted = Self::new(kind, format!("linux.resources: {error}"));
        converted.0.finding = error.finding().cloned();
        converted.caused_by(error)
    }

    /// Converts the error of a call on a real cgroup. Unlike a plan's, it is not about the config.
    pub(crate) fn from_live_cgroup(error: cgroupv2::Error) -> Self {
        use cgroupv2::ErrorKind::*;
        let kind = match error.kind() {
            InvalidInput => ErrorKind::InvalidInput,
            TooLarge => ErrorKind::TooLarge,
            NotFound => ErrorKind::NotFound,
            PermissionDenied => ErrorKind::PermissionDenied,
            Conflict | Busy => ErrorKind::Conflict,
            Unsupported => ErrorKind::Unsupported,
            _ => ErrorKind::Other,
        };
        let mut converted = Self::new(kind, error.to_string());
        converted.0.errno = error.errno();
        converted.0.path = error.path().map(Path::to_owned);
        converted.0.finding = error.finding().cloned();
        converted.0.not_undone = error.not_undone().to_vec();
        converted.caused_by(error)
    }

    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the kernel's error number, if a system call failed.
    pub fn errno(&self) -> Option<i32> {
        self.0.errno
    }

    /// Returns the destination of the mount that failed, or else the file that could not be opened.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// Returns the kernel rule that was broken and its fix, if they are known.
    pub fn finding(&self) -> Option<&Finding> {
        self.0.finding.as_ref()
    }

    /// Describes each change that the failed call left behind. It is empty if there are none.
    pub fn not_undone(&self) -> &[String] {
        &self.0.not_undone
    }
}

impl From<mountns::Error> for Error {
    fn from(error: mountns::Error) -> Self {
        use mountns::ErrorKind::*;
        let kind = match error.kind() {
            InvalidInput | Malformed => ErrorKind::InvalidInput,
            TooLarge | TooManyMounts => ErrorKind::TooLarge,
            NotFound | NotMounted => ErrorKind::NotFound,
            PermissionDenied | Locked => ErrorKind::PermissionDenied,
            Conflict => ErrorKind::Conflict,
            Unsupported => ErrorKind::Unsupported,
            TimedOut => ErrorKind::TimedOut,
            StillRunning => ErrorKind::StillRunning,
            _ => ErrorKind::Other,
        };
        let (message, errno) = (error.to_string(), error.errno());
        let (path, finding) = (error.path().map(Path::to_owned), error.finding().cloned());
        let not_undone = error.not_undone().to_vec();
        let source = Some(ErrorSource::new(error));
        Self(Box::new(Inner { kind, message, errno, path, finding, not_undone, source }))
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
        let kind = match (error.errno(), error.kind()) {
            (Some(errno), _) => Self::from_raw_os_error(errno).kind(),
            (None, ErrorKind::InvalidInput) => io::ErrorKind::InvalidInput,
            (None, ErrorKind::Malformed) => io::ErrorKind::InvalidData,
            (None, ErrorKind::NotFound) => io::ErrorKind::NotFound,
            (None, ErrorKind::PermissionDenied) => io::ErrorKind::PermissionDenied,
            (None, ErrorKind::Unsupported) => io::ErrorKind::Unsupported,
            (None, ErrorKind::TimedOut | ErrorKind::StillRunning) => io::ErrorKind::TimedOut,
            (None, _) => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
