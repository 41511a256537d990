//! The crate's one error type.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use nodekit_types::Finding;
use nodekit_types::text::printable;

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of [`Error`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, or a value in the config, makes no sense.
    InvalidInput,
    /// The text is not JSON, or a field has the wrong type.
    Malformed,
    /// The input is past a stated limit.
    TooLarge,
    /// A mount or a file is not there.
    NotFound,
    /// The caller lacks a privilege.
    PermissionDenied,
    /// The config, or the machine, already says otherwise.
    Conflict,
    /// It is valid, but this crate, the kernel or cgroup v2 cannot do it.
    Unsupported,
    /// The deadline passed, and the work stopped.
    TimedOut,
    /// The deadline passed, and a mount may yet be made.
    StillRunning,
    /// Anything else.
    Other,
}

/// Why a call failed. Its text has the field or the path, the cause and, if known, the fix.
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
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        let (errno, path, finding, not_undone) = Default::default();
        Self(Box::new(Inner { kind, message, errno, path, finding, not_undone }))
    }

    pub(crate) fn at(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.path = Some(path.into());
        self
    }

    /// Says which item of `mounts` it is about.
    pub(crate) fn in_mount(mut self, index: usize, destination: &Path) -> Self {
        self.0.message = format!("mounts[{index}] at {}: {self}", printable(destination));
        self.at(destination)
    }

    pub(crate) fn leaving(mut self, what: String) -> Self {
        self.0.message.extend([". Not undone: ", &what]);
        self.0.not_undone.push(what);
        self
    }

    pub(crate) fn from_io(path: &Path, error: &io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            _ => ErrorKind::Other,
        };
        let mut converted = Self::new(kind, format!("cannot open {}: {error}", printable(path)));
        converted.0.errno = error.raw_os_error();
        converted.at(path)
    }

    pub(crate) fn from_cgroup(error: cgroupv2::Error) -> Self {
        let kind = match error.kind() {
            cgroupv2::ErrorKind::TooLarge => ErrorKind::TooLarge,
            cgroupv2::ErrorKind::Unsupported => ErrorKind::Unsupported,
            _ => ErrorKind::InvalidInput,
        };
        let mut converted = Self::new(kind, format!("linux.resources: {error}"));
        converted.0.finding = error.finding().cloned();
        converted
    }

    /// What kind of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The kernel's error number, if a system call failed.
    pub fn errno(&self) -> Option<i32> {
        self.0.errno
    }

    /// The destination of the mount concerned, or else the file.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The kernel's rule that was broken, where it can be told.
    pub fn finding(&self) -> Option<&Finding> {
        self.0.finding.as_ref()
    }

    /// Each change that the failed call leaves behind, in words. Empty if it left none.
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
        Self(Box::new(Inner { kind, message, errno, path, finding, not_undone }))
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
