//! The error type, and its conversions.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use mountns::shared::{is_absent, is_broken};
use nodekit_types::shared::ErrorSource;
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};
use rustix::io::Errno;

/// The result of a call in this crate, or of a [`Driver`](crate::Driver)'s method.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an [`Error`], which has an example. Each kind maps to the gRPC status that the
/// CSI specification requires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// `INVALID_ARGUMENT`: a field is missing or invalid.
    InvalidInput,
    /// `INVALID_ARGUMENT`: a field exceeds a size limit.
    TooLarge,
    /// `NOT_FOUND`: there is no such volume, or it is not at that path.
    NotFound,
    /// `ALREADY_EXISTS`: the path has a mount with another source, access type or flags.
    Conflict,
    /// `PERMISSION_DENIED`: the secrets or the plugin's privileges do not allow the call.
    PermissionDenied,
    /// `UNAUTHENTICATED`: the secrets are missing or wrong.
    Unauthenticated,
    /// `FAILED_PRECONDITION`: something on the node or the volume must be fixed first.
    Precondition,
    /// `FAILED_PRECONDITION`: the mount or the device is in use.
    Busy,
    /// `FAILED_PRECONDITION`: this volume or this kernel does not support the operation.
    Unsupported,
    /// `UNIMPLEMENTED`: the plugin does not support that call.
    Unimplemented,
    /// `OUT_OF_RANGE`: the volume cannot have that size.
    OutOfRange,
    /// `RESOURCE_EXHAUSTED`: there is no space left, or no more mounts or devices are allowed.
    Exhausted,
    /// `UNAVAILABLE`: the storage is not responding.
    Unavailable,
    /// `DEADLINE_EXCEEDED`: the deadline passed, and the work was stopped.
    TimedOut,
    /// `ABORTED`: this call or an earlier one on the volume is still running, and may still take
    /// effect.
    StillRunning,
    /// `INTERNAL`: anything else.
    Other,
}

impl ErrorKind {
    /// Returns the number of the gRPC status code.
    pub fn grpc_code(self) -> i32 {
        match self {
            Self::InvalidInput | Self::TooLarge => 3,
            Self::TimedOut => 4,
            Self::NotFound => 5,
            Self::Conflict => 6,
            Self::PermissionDenied => 7,
            Self::Exhausted => 8,
            Self::Precondition | Self::Busy | Self::Unsupported => 9,
            Self::StillRunning => 10,
            Self::OutOfRange => 11,
            Self::Unimplemented => 12,
            Self::Other => 13,
            Self::Unavailable => 14,
            Self::Unauthenticated => 16,
        }
    }
}

/// A failed call: the operation, the cause and, if it is known, the fix.
///
/// The message is complete, so there is no need to print the chain of sources. If a system call
/// failed, `source()` is an [`io::Error`] that holds only the errno, or else the kind of the cause,
/// so it cannot reveal a secret. Converting the error to an [`io::Error`] keeps the message.
///
/// ```
/// use std::error::Error as _;
/// use std::io;
/// use csinode::{Error, ErrorKind};
///
/// let error = Error::new(ErrorKind::NotFound, "the array has no volume db");
/// assert_eq!(error.kind().grpc_code(), 5);
///
/// let error = Error::io("open", "/dev/vdb", io::Error::from_raw_os_error(16));
/// assert!(error.kind() == ErrorKind::Busy && error.source().is_some());
/// assert_eq!(io::Error::from(error).kind(), io::ErrorKind::ResourceBusy);
/// ```
#[derive(thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Inner>);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Inner {
    kind: ErrorKind,
    message: String,
    /// The errno that the node acts on. One from further down a chain of causes is only reported,
    /// through `source`, because it may not be about `path`.
    errno: Option<i32>,
    /// The kind of the I/O error that caused this one, unless that is `Other`.
    io_kind: Option<io::ErrorKind>,
    path: Option<PathBuf>,
    finding: Option<Finding>,
    not_undone: Vec<String>,
    /// Built from an errno or a kind alone. The original cause is never kept, because its text
    /// could hold a secret, and only `message` and the other fields are masked.
    source: Option<ErrorSource>,
}

impl Error {
    /// Creates a driver's own error. The orchestrator shows the message to its users.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        let (errno, io_kind, path, finding, not_undone, source) = Default::default();
        Self(Box::new(Inner { kind, message, errno, io_kind, path, finding, not_undone, source }))
    }

    /// Creates the error for a failed system call. It reads "cannot `verb` `path`: `cause`".
    ///
    /// Its kind is never [`ErrorKind::NotFound`], because that would tell the orchestrator that the
    /// volume does not exist. It keeps the first errno in the chain of `cause`, and converts back
    /// to an [`io::Error`] of the same kind as `cause`.
    pub fn io(verb: &str, path: impl AsRef<Path>, cause: impl Into<io::Error>) -> Self {
        let (path, cause) = (path.as_ref(), cause.into());
        let kind = match cause.kind() {
            io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            io::ErrorKind::ResourceBusy => ErrorKind::Busy,
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::Exhausted,
            _ => ErrorKind::Other,
        };
        let error = Self::new(kind, format!("cannot {verb} {}: {cause}", printable(path)));
        error.with_details(cause.raw_os_error(), Some(path), None).caused_by(&cause)
    }

    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the kernel's error number, if a system call failed.
    pub fn errno(&self) -> Option<i32> {
        self.0.source.as_ref()?.downcast_ref::<io::Error>()?.raw_os_error()
    }

    /// Returns the path that the error is about.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// Returns the diagnosis: a stable code, the problem and the fix.
    pub fn finding(&self) -> Option<&Finding> {
        self.0.finding.as_ref()
    }

    /// Returns a sentence for each change that the failed call left behind.
    pub fn not_undone(&self) -> &[String] {
        &self.0.not_undone
    }

    fn with_details(
        mut self,
        errno: Option<i32>,
        path: Option<&Path>,
        finding: Option<&Finding>,
    ) -> Self {
        self.0.errno = errno;
        self.0.source = errno.map(io::Error::from_raw_os_error).map(ErrorSource::new);
        self.0.path = path.map(Path::to_owned);
        self.0.finding = finding.cloned();
        self
    }

    /// Records the kind of `cause` and the first errno in its chain, but none of its text.
    pub(crate) fn caused_by(mut self, cause: &io::Error) -> Self {
        self.0.io_kind = Some(cause.kind()).filter(|kind| *kind != io::ErrorKind::Other);
        let errno = first_errno(cause).map(io::Error::from_raw_os_error);
        self.0.source = errno.or(self.0.io_kind.map(Into::into)).map(ErrorSource::new);
        self
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn missing(field: &str) -> Self {
        Self::invalid(format!("{field} is missing"))
    }

    pub(crate) fn from_finding(kind: ErrorKind, finding: Finding) -> Self {
        Self::new(kind, finding.to_string()).with_details(
            None,
            finding.paths().next(),
            Some(&finding),
        )
    }

    /// Creates an error with a finding whose message is `path` followed by `problem`.
    pub(crate) fn refusal(
        kind: ErrorKind,
        code: &'static str,
        path: &Path,
        problem: impl fmt::Display,
        fix: impl Into<String>,
    ) -> Self {
        let finding = finding_at(Severity::Error, code, path, &problem.to_string());
        Self::from_finding(kind, finding.with_fix(fix))
    }

    /// A [`refusal`](Self::refusal) with the status `FAILED_PRECONDITION`.
    pub(crate) fn precondition(code: &'static str, path: &Path, problem: &str, fix: &str) -> Self {
        Self::refusal(ErrorKind::Precondition, code, path, problem, fix)
    }

    /// A [`refusal`](Self::refusal) with the status `ALREADY_EXISTS`.
    pub(crate) fn conflict(code: &'static str, path: &Path, problem: &str, fix: &str) -> Self {
        Self::refusal(ErrorKind::Conflict, code, path, problem, fix)
    }

    /// A [`refusal`](Self::refusal) because a device is in use.
    pub(crate) fn device_busy(path: &Path, problem: &str, fix: &str) -> Self {
        Self::refusal(ErrorKind::Busy, "device-busy", path, problem, fix)
    }

    pub(crate) fn is(&self, errno: Errno) -> bool {
        self.0.errno == Some(errno.raw_os_error())
    }

    /// Whether the errno is that of a filesystem that has lost its server or its device.
    pub(crate) fn is_broken(&self) -> bool {
        let errno = self.0.errno.map(io::Error::from_raw_os_error);
        errno.as_ref().and_then(Errno::from_io_error).is_some_and(is_broken)
    }

    pub(crate) fn during(mut self, operation: impl fmt::Display) -> Self {
        self.0.message = format!("cannot {operation}: {}", self.0.message);
        self
    }

    /// Adds a sentence.
    pub(crate) fn and(mut self, more: impl fmt::Display) -> Self {
        self.0.message = format!("{}. {more}", self.0.message);
        self
    }

    /// Records a change that the failed call cannot undo, or should not. `change` is a sentence
    /// without its full stop.
    pub(crate) fn leaving(mut self, change: impl Into<String>) -> Self {
        let change = change.into();
        self.0.not_undone.push(change.clone());
        self.and(change)
    }

    /// Calls [`leaving`](Self::leaving) if `undone`, the attempt to undo `change`, has failed.
    pub(crate) fn unless_undone<T>(
        self,
        change: &str,
        undone: Result<T, impl fmt::Display>,
    ) -> Self {
        match undone {
            Ok(_) => self,
            Err(cause) => self.leaving(change).and(format_args!("The cleanup failed: {cause}")),
        }
    }

    /// Returns the paths in the error's fields and in its finding.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.path().into_iter().chain(self.finding().into_iter().flat_map(Finding::paths))
    }

    /// Applies `text` to every text in the error, and `path` to every path.
    pub(crate) fn rewritten(
        mut self,
        text: impl Fn(&str) -> String,
        path: impl Fn(&Path) -> PathBuf,
    ) -> Self {
        self.0.message = text(&self.0.message);
        self.0.path = self.0.path.as_deref().map(&path);
        self.0.not_undone.iter_mut().for_each(|what| *what = text(what));
        self.0.finding = self.0.finding.take().map(|old| {
            let whole = old.to_string();
            if text(&whole) == whole && old.paths().all(|it| path(it) == it) {
                return old;
            }
            let mut new = Finding::new(old.severity(), old.code(), text(old.message()));
            if let Some(fix) = old.fix() {
                new = new.with_fix(text(fix));
            }
            old.paths().map(&path).fold(new, Finding::with_path)
        });
        self
    }
}

/// Returns the first errno in the chain of `error`.
fn first_errno(error: &(dyn std::error::Error + 'static)) -> Option<i32> {
    match error.downcast_ref::<io::Error>() {
        // The `source()` of an `io::Error` skips the error that it wraps.
        Some(error) => error.raw_os_error().or_else(|| first_errno(error.get_ref()?)),
        None => first_errno(error.source()?),
    }
}

/// Creates a finding about `path`, whose message is that path followed by `text`.
pub(crate) fn finding_at(
    severity: Severity,
    code: &'static str,
    path: &Path,
    text: &str,
) -> Finding {
    Finding::new(severity, code, format!("{} {text}", printable(path))).with_path(path)
}

/// Returns `None` if `result` says that `path` does not exist. Any other failure is an error.
pub(crate) fn unless_absent<T>(
    verb: &str,
    path: &Path,
    result: Result<T, impl Into<io::Error>>,
) -> Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(error) if Errno::from_io_error(&error).is_some_and(is_absent) => Ok(None),
        other => other.map(Some).map_err(|error| Error::io(verb, path, error)),
    }
}

impl From<mountns::Error> for Error {
    fn from(cause: mountns::Error) -> Self {
        use mountns::ErrorKind as Mount;
        let code = cause.finding().map(Finding::code);
        let kind = match cause.kind() {
            _ if matches!(code, Some("storage-full" | "no-thread")) => ErrorKind::Exhausted,
            // This lasts only while servers hang, and kubelet does not retry every `Busy`.
            _ if code == Some("too-many-stuck") => ErrorKind::Unavailable,
            Mount::InvalidInput | Mount::Malformed => ErrorKind::InvalidInput,
            Mount::TooLarge => ErrorKind::TooLarge,
            Mount::PermissionDenied => ErrorKind::PermissionDenied,
            Mount::Conflict => ErrorKind::Conflict,
            Mount::Busy => ErrorKind::Busy,
            Mount::NotFound | Mount::Locked | Mount::NotMounted | Mount::NotEmpty => {
                ErrorKind::Precondition
            }
            Mount::TooManyMounts => ErrorKind::Exhausted,
            Mount::Unsupported => ErrorKind::Unsupported,
            Mount::TimedOut => ErrorKind::TimedOut,
            Mount::StillRunning => ErrorKind::StillRunning,
            _ => ErrorKind::Other,
        };
        let mut error = Self::new(kind, cause.to_string());
        error.0.not_undone = cause.not_undone().to_vec();
        error.with_details(cause.errno(), cause.path(), cause.finding())
    }
}

impl From<csipath::Error> for Error {
    fn from(cause: csipath::Error) -> Self {
        let kind = match cause.kind() {
            csipath::ErrorKind::TooLarge => ErrorKind::TooLarge,
            _ => ErrorKind::InvalidInput,
        };
        Self::new(kind, cause.to_string()).with_details(None, cause.path(), cause.finding())
    }
}

impl From<Error> for io::Error {
    /// The result has the kind of the cause or the errno, or else the nearest one to the error's
    /// own kind. The error is kept inside it, where [`io::Error::downcast`] finds it.
    fn from(error: Error) -> Self {
        let kind = match (error.errno(), error.kind()) {
            (Some(errno), _) => Self::from_raw_os_error(errno).kind(),
            (None, ErrorKind::InvalidInput) => io::ErrorKind::InvalidInput,
            (None, ErrorKind::NotFound) => io::ErrorKind::NotFound,
            (None, ErrorKind::PermissionDenied) => io::ErrorKind::PermissionDenied,
            (None, ErrorKind::Busy) => io::ErrorKind::ResourceBusy,
            (None, ErrorKind::Unsupported) => io::ErrorKind::Unsupported,
            (None, ErrorKind::TimedOut | ErrorKind::StillRunning) => io::ErrorKind::TimedOut,
            (None, _) => io::ErrorKind::Other,
        };
        Self::new(error.0.io_kind.unwrap_or(kind), error)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}
