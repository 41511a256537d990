//! The crate's error.

mod cause;
pub(crate) mod kind;
pub(crate) mod rule;

use std::error::Error as StdError;
use std::path::{Path, PathBuf};
use std::{fmt, io};

pub(crate) use cause::Cause;
use nodekit_types::shared::ErrorSource;
use nodekit_types::text::printable;
use rustix::io::Errno;

use crate::{Controllers, ErrorKind, Finding, Processes, Rule};

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call: the operation, the cgroup and, if they are known, the broken [`Rule`] and a fix.
///
/// The message is complete, so there is no need to print the chain of sources. If a system call
/// failed, `source()` is an [`io::Error`] with its errno. Converting the error to an [`io::Error`]
/// keeps the message.
///
/// ```
/// use std::error::Error as _;
/// use std::io;
///
/// let error = cgroupv2::Cgroup::open("/no/such/cgroup").unwrap_err();
/// let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
/// assert_eq!(source.map(io::Error::raw_os_error), Some(error.errno()));
///
/// let error = io::Error::from(error);
/// assert_eq!(error.kind(), io::ErrorKind::NotFound);
/// assert!(error.to_string().contains("/no/such/cgroup"));
/// ```
#[derive(thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Inner>);

#[derive(Debug, thiserror::Error)]
struct Inner {
    kind: ErrorKind,
    message: String,
    errno: Option<Errno>,
    path: Option<PathBuf>,
    cause: Option<Cause>,
    not_undone: Vec<String>,
    source: Option<ErrorSource>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        let (errno, path, cause, not_undone, source) = Default::default();
        Self(Box::new(Inner { kind, message, errno, path, cause, not_undone, source }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// Creates an error whose message is "cannot ACTION PATH".
    pub(crate) fn cannot(kind: ErrorKind, action: impl fmt::Display, path: &Path) -> Self {
        let mut error = Self::new(kind, format!("cannot {action} {}", printable(path)));
        error.0.path = Some(path.to_owned());
        error
    }

    /// Creates the error for a failed system call.
    pub(crate) fn os(action: impl fmt::Display, path: &Path, errno: Errno) -> Self {
        Self::cannot(ErrorKind::Other, action, path).with_errno(errno)
    }

    /// Adds the errno, and sets the kind from it.
    pub(crate) fn with_errno(mut self, errno: Errno) -> Self {
        let kind = match errno {
            Errno::NOENT | Errno::NODEV | Errno::SRCH => ErrorKind::NotFound,
            Errno::ACCESS | Errno::PERM | Errno::ROFS => ErrorKind::PermissionDenied,
            Errno::INVAL | Errno::RANGE | Errno::NOTDIR => ErrorKind::InvalidInput,
            Errno::NOSYS | Errno::OPNOTSUPP => ErrorKind::Unsupported,
            Errno::TOOBIG | Errno::FBIG | Errno::NAMETOOLONG => ErrorKind::TooLarge,
            Errno::EXIST | Errno::XDEV => ErrorKind::Conflict,
            Errno::BUSY => ErrorKind::Busy,
            _ => ErrorKind::Other,
        };
        self.0.errno = Some(errno);
        self.of_kind(kind).with_source(io::Error::from(errno))
    }

    pub(crate) fn with_source(mut self, source: impl StdError + Send + Sync + 'static) -> Self {
        self.0.source = Some(ErrorSource::new(source));
        self
    }

    /// Adds the broken rule, if there is one, and sets the kind from it.
    pub(crate) fn because(mut self, cause: impl Into<Option<Cause>>) -> Self {
        if let Some(cause) = cause.into() {
            self.0.kind = cause.rule.kind();
            self.0.cause = Some(cause);
        }
        self
    }

    pub(crate) fn of_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Appends a reason for which there is no [`Rule`].
    pub(crate) fn reason(mut self, reason: impl fmt::Display) -> Self {
        self.0.message = format!("{}: {reason}", self.0.message);
        self
    }

    /// Records what the failed call leaves behind. Each change is a clause that states a
    /// fact, such as "cgroup.freeze is 1".
    pub(crate) fn leaving(mut self, changes: impl IntoIterator<Item = String>) -> Self {
        self.0.not_undone.extend(changes);
        self
    }

    /// Records what remains because the attempt to undo the call failed too.
    pub(crate) fn after_undoing(self, undone: Result<()>) -> Self {
        self.leaving(undone.err().into_iter().flat_map(|error| error.0.not_undone))
    }

    pub(crate) fn is(&self, errno: Errno) -> bool {
        self.0.errno == Some(errno)
    }

    /// Returns the general category of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the kernel's error number, if a system call failed.
    pub fn errno(&self) -> Option<i32> {
        self.0.errno.map(Errno::raw_os_error)
    }

    /// Returns the path of the cgroup or the file that the call acted on.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// Returns the rule that the request broke, if it is known.
    pub fn rule(&self) -> Option<Rule> {
        self.0.cause.as_ref().map(|cause| cause.rule)
    }

    /// Returns the explanation of the broken rule, with a stable code and a fix.
    pub fn finding(&self) -> Option<&Finding> {
        self.0.cause.as_ref().map(|cause| &cause.finding)
    }

    /// Returns the processes that caused the failure, such as those left at a deadline.
    pub fn processes(&self) -> Option<&Processes> {
        self.0.cause.as_ref()?.processes.as_ref()
    }

    /// Returns the controllers that the broken rule concerns.
    pub fn controllers(&self) -> Option<&Controllers> {
        self.0.cause.as_ref()?.controllers.as_ref()
    }

    /// Describes each change that the failed call leaves behind. The list is empty if the call
    /// changed nothing, or undid all that it changed.
    pub fn not_undone(&self) -> &[String] {
        &self.0.not_undone
    }
}

impl fmt::Display for Inner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(errno) = self.errno {
            write!(f, ": {errno}")?;
        }
        if let Some(cause) = &self.cause {
            write!(f, ": {}", cause.finding)?;
        }
        if !self.not_undone.is_empty() {
            write!(f, ". These changes remain: {}", self.not_undone.join("; "))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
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
