use std::path::{Path, PathBuf};
use std::{fmt, io};

use nodekit_types::shared::ErrorSource;
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};
use rustix::io::Errno;

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument that cannot work, such as a file to be bound onto a directory.
    InvalidInput,
    /// A table or an option string that does not parse.
    Malformed,
    /// Input past a stated limit, or options too long for the kernel.
    TooLarge,
    /// A path or a process that does not exist.
    NotFound,
    /// The caller lacks the privilege.
    PermissionDenied,
    /// The mount came from a more privileged namespace, and the kernel forbids this change.
    Locked,
    /// The target holds something other than what was asked for.
    Conflict,
    /// The mount or the device is in use.
    Busy,
    /// The target is not a mount point.
    NotMounted,
    /// The target to be removed holds files, which were left alone.
    NotEmpty,
    /// The filesystem's server or device has gone.
    Broken,
    /// `fs.mount-max` would be passed, or the bind would multiply.
    TooManyMounts,
    /// This kernel, or its seccomp filter, offers no way to get exactly this result.
    Unsupported,
    /// The deadline passed, and the work was stopped.
    TimedOut,
    /// The deadline passed, and the work goes on in the kernel. It may yet take effect.
    StillRunning,
    /// Anything else; see [`Error::errno`].
    Other,
}

/// A failed call: the operation, the path, and where they can be told, the rule and the fix.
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
    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The kernel's error number, if a system call failed.
    pub fn errno(&self) -> Option<i32> {
        self.0.errno.map(Errno::raw_os_error)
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

    fn bare(kind: ErrorKind) -> Self {
        let (operation, path, errno, finding, not_undone, source) = Default::default();
        Self(Box::new(Inner { kind, operation, path, errno, finding, not_undone, source }))
    }

    pub(crate) fn new(kind: ErrorKind, code: &'static str, message: impl Into<String>) -> Self {
        let mut error = Self::bare(kind);
        error.0.finding = Some(Finding::new(Severity::Error, code, message));
        error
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
        match Errno::from_io_error(&error) {
            Some(errno) => Self::os(errno),
            None => Self::new(ErrorKind::InvalidInput, "invalid-input", error.to_string()),
        }
    }

    pub(crate) fn is(&self, errno: Errno) -> bool {
        self.0.errno == Some(errno)
    }

    /// Whether the path that was looked up names nothing.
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

    /// Names the path at fault, unless one is named already.
    pub(crate) fn at(mut self, path: impl AsRef<Path>) -> Self {
        if self.0.path.is_none() {
            let path = path.as_ref();
            self.0.finding = self.0.finding.take().map(|finding| finding.with_path(path));
            self.0.path = Some(path.to_owned());
        }
        self
    }

    /// Names the operation as in "cannot …". The outermost call has the last word.
    pub(crate) fn during(mut self, operation: impl fmt::Display) -> Self {
        self.0.operation = Some(operation.to_string());
        self
    }

    /// Names an operation on one path.
    pub(crate) fn doing(self, verb: &str, path: &Path) -> Self {
        self.at(path).during(format_args!("{verb} {}", printable(path)))
    }

    pub(crate) fn leaving(mut self, what: impl Into<String>) -> Self {
        self.0.not_undone.push(what.into());
        self
    }

    pub(crate) fn leaving_all(mut self, all: impl IntoIterator<Item = String>) -> Self {
        self.0.not_undone.extend(all);
        self
    }
}

impl fmt::Display for Inner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { operation, path, errno, finding, not_undone, .. } = self;
        operation.iter().try_for_each(|operation| write!(f, "cannot {operation}: "))?;
        match (finding, errno) {
            (Some(finding), None) => f.write_str(finding.message())?,
            (Some(finding), Some(errno)) => write!(f, "{} [{errno}]", finding.message())?,
            (None, errno) => {
                let path = path.as_ref().map(|path| printable(path).to_string());
                let named = |path: &String| operation.as_ref().is_some_and(|o| o.ends_with(path));
                path.iter().filter(|path| !named(path)).try_for_each(|p| write!(f, "{p}: "))?;
                errno.iter().try_for_each(|errno| write!(f, "{errno}"))?;
            }
        }
        not_undone.iter().try_for_each(|left| write!(f, ". Not undone: {left}"))?;
        finding.iter().flat_map(Finding::fix).try_for_each(|fix| write!(f, ". Fix: {fix}"))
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
