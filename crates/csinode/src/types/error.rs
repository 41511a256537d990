use std::path::{Path, PathBuf};
use std::{fmt, io};

use mountns::shared::{is_absent, is_broken};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};
use rustix::io::Errno;

/// The result of a call in this crate, and of a [`Driver`](crate::Driver)'s.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong. Each kind has the gRPC code that CSI asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// `INVALID_ARGUMENT`: a field is missing, or cannot work.
    InvalidInput,
    /// `INVALID_ARGUMENT`: a field is past a limit.
    TooLarge,
    /// `NOT_FOUND`: there is no such volume, or it is not at that path.
    NotFound,
    /// `ALREADY_EXISTS`: the path holds another source, kind or flags.
    Conflict,
    /// `PERMISSION_DENIED`: the secrets, or the plugin's privilege, do not allow it.
    PermissionDenied,
    /// `UNAUTHENTICATED`: the secrets are missing or wrong.
    Unauthenticated,
    /// `FAILED_PRECONDITION`: something on the node or the volume must be put right first.
    Precondition,
    /// `FAILED_PRECONDITION`: the mount or the device is in use.
    Busy,
    /// `FAILED_PRECONDITION`: this volume, or this kernel, cannot do that.
    Unsupported,
    /// `UNIMPLEMENTED`: the plugin does not offer that call.
    Unimplemented,
    /// `OUT_OF_RANGE`: the volume cannot have that size.
    OutOfRange,
    /// `RESOURCE_EXHAUSTED`: space, or the room for mounts or devices, has run out.
    Exhausted,
    /// `UNAVAILABLE`: the storage does not answer now.
    Unavailable,
    /// `DEADLINE_EXCEEDED`: the deadline passed, and the work was stopped.
    TimedOut,
    /// `ABORTED`: this work, or earlier work on the volume, goes on. It may yet take effect.
    StillRunning,
    /// `INTERNAL`: anything else.
    Other,
}

impl ErrorKind {
    /// The number of its gRPC status code.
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

/// A failed call: the operation, the cause, and where it can be told, the fix.
///
/// ```
/// use csinode::{Error, ErrorKind};
///
/// let error = Error::new(ErrorKind::NotFound, "the array has no volume db");
/// assert_eq!(error.kind().grpc_code(), 5);
/// ```
pub struct Error(Box<Inner>);

struct Inner {
    kind: ErrorKind,
    message: String,
    errno: Option<i32>,
    path: Option<PathBuf>,
    finding: Option<Finding>,
    not_undone: Vec<String>,
}

impl Error {
    /// An error of a driver's own. Users see the message.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        let (errno, path, finding, not_undone) = Default::default();
        Self(Box::new(Inner { kind, message, errno, path, finding, not_undone }))
    }

    /// A failed system call, which reads "cannot `verb` `path`: `cause`".
    ///
    /// Its kind is never [`ErrorKind::NotFound`], since that tells the orchestrator that the volume
    /// does not exist.
    pub fn io(verb: &str, path: impl AsRef<Path>, cause: impl Into<io::Error>) -> Self {
        let (path, cause) = (path.as_ref(), cause.into());
        let kind = match cause.kind() {
            io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            io::ErrorKind::ResourceBusy => ErrorKind::Busy,
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::Exhausted,
            _ => ErrorKind::Other,
        };
        let mut error = Self::new(kind, format!("cannot {verb} {}: {cause}", printable(path)));
        (error.0.errno, error.0.path) = (cause.raw_os_error(), Some(path.to_owned()));
        error
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The kernel's error number, if a system call failed.
    pub fn errno(&self) -> Option<i32> {
        self.0.errno
    }

    /// The path at fault.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The rule that was broken and the fix, with a stable code.
    pub fn finding(&self) -> Option<&Finding> {
        self.0.finding.as_ref()
    }

    /// Each change that the failed call leaves behind, in words. Empty if it left none.
    pub fn not_undone(&self) -> &[String] {
        &self.0.not_undone
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn missing(field: &str) -> Self {
        Self::invalid(format!("{field} is missing"))
    }

    pub(crate) fn from_finding(kind: ErrorKind, finding: Finding) -> Self {
        let mut error = Self::new(kind, finding.to_string());
        error.0.path = finding.paths().next().map(Path::to_owned);
        error.0.finding = Some(finding);
        error
    }

    /// A refusal whose message reads "`path` `fault`".
    pub(crate) fn refusal(
        kind: ErrorKind,
        code: &'static str,
        path: &Path,
        fault: impl fmt::Display,
        fix: impl Into<String>,
    ) -> Self {
        let finding = Finding::new(Severity::Error, code, format!("{} {fault}", printable(path)));
        Self::from_finding(kind, finding.with_fix(fix).with_path(path))
    }

    pub(crate) fn is(&self, errno: Errno) -> bool {
        self.0.errno == Some(errno.raw_os_error())
    }

    /// Whether it came from a filesystem that has lost its server or its device.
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

    /// Says that `what` stays, because undoing it failed with `cause`.
    pub(crate) fn leaving(mut self, what: String, cause: impl fmt::Display) -> Self {
        self = self.and(format_args!("Not undone: {what} ({cause})"));
        self.0.not_undone.push(what);
        self
    }

    /// Says that `what` stays, because it cannot be undone or should not be.
    pub(crate) fn keeping(mut self, what: impl Into<String>) -> Self {
        let what = what.into();
        self = self.and(format_args!("Not undone: {what}"));
        self.0.not_undone.push(what);
        self
    }

    /// Every path that it names apart from its text.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.path().into_iter().chain(self.finding().into_iter().flat_map(Finding::paths))
    }

    /// Changes each of its texts and each of its paths.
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
            let new = Finding::new(old.severity(), old.code(), text(old.message()));
            let new = old.fix().map(&text).into_iter().fold(new, Finding::with_fix);
            old.paths().map(&path).fold(new, Finding::with_path)
        });
        self
    }
}

/// `None` if `path` names nothing. No other failure says that.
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
        let (path, finding) = (cause.path().map(Path::to_owned), cause.finding().cloned());
        let (message, errno) = (cause.to_string(), cause.errno());
        let not_undone = cause.not_undone().to_vec();
        Self(Box::new(Inner { kind, message, errno, path, finding, not_undone }))
    }
}

impl From<csipath::Error> for Error {
    fn from(cause: csipath::Error) -> Self {
        let kind = match cause.kind() {
            csipath::ErrorKind::TooLarge => ErrorKind::TooLarge,
            _ => ErrorKind::InvalidInput,
        };
        let mut error = Self::new(kind, cause.to_string());
        error.0.path = cause.path().map(Path::to_owned);
        error.0.finding = cause.finding().cloned();
        error
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}
