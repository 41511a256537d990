//! The crate's error type.

use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};

use nodekit_types::Finding;
use nodekit_types::text::printable;

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an [`Error`].
///
/// ```
/// use nodekit_doctor::{ErrorKind, Tables};
///
/// assert_eq!(Tables::gather(u32::MAX).unwrap_err().kind(), ErrorKind::NotFound);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A saved file does not parse, a mount table is empty, or a path cannot be used.
    InvalidInput,
    /// A file is larger than its limit.
    TooLarge,
    /// A file or a process does not exist.
    NotFound,
    /// The caller may not read or write a file.
    PermissionDenied,
    /// Any other failure. See [`Error::errno`].
    Other,
}

/// A failure to read or save a node's mount tables. A fault of the node is a [`Finding`] instead.
///
/// The message is complete, so there is no need to print the chain of sources. `source()` is the
/// [`io::Error`] or [`mountns::Error`] that caused it, if there is one. Converting the error to an
/// [`io::Error`] keeps the message.
///
/// ```
/// use std::error::Error as _;
/// use std::io;
///
/// let error = nodekit_doctor::Tables::from_directory("/no/such/path").unwrap_err();
/// let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
/// assert_eq!(source.and_then(io::Error::raw_os_error), error.errno());
///
/// let error = io::Error::from(error);
/// assert_eq!(error.kind(), io::ErrorKind::NotFound);
/// assert!(error.to_string().contains("/no/such/path"));
/// ```
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(pub(crate) Cause);

/// What an [`Error`] holds.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    /// A mount table, or the list of namespaces, could not be read.
    #[error("{0}")]
    Table(#[source] mountns::Error),
    /// A system call on a file failed.
    #[error("cannot {verb} {}: {source}{}", printable(path), after_full_stop(not_undone))]
    #[allow(missing_docs)]
    Io { verb: &'static str, path: PathBuf, source: io::Error, not_undone: Option<String> },
    /// A saved file is larger than this many MiB.
    #[error("{} is larger than the limit of {} MiB", printable(.0), .1)]
    TooLarge(PathBuf, usize),
    /// The saved table of the host is empty.
    #[error("{} lists no mounts", printable(.0))]
    EmptyTable(PathBuf),
}

fn after_full_stop(sentence: &Option<String>) -> String {
    sentence.as_ref().map(|sentence| format!(". {sentence}")).unwrap_or_default()
}

// The `io::Error` inside is only ever read, so a panic cannot leave it half changed.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

impl Error {
    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        match self.io_kind() {
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => ErrorKind::InvalidInput,
            io::ErrorKind::FileTooLarge => ErrorKind::TooLarge,
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
            _ => ErrorKind::Other,
        }
    }

    /// Returns the kernel's error number, if a system call failed.
    pub fn errno(&self) -> Option<i32> {
        match &self.0 {
            Cause::Table(error) => error.errno(),
            Cause::Io { source, .. } => source.raw_os_error(),
            _ => None,
        }
    }

    /// Returns the path of the file or directory that could not be used.
    pub fn path(&self) -> Option<&Path> {
        match &self.0 {
            Cause::Table(error) => error.path(),
            Cause::Io { path, .. } | Cause::TooLarge(path, _) | Cause::EmptyTable(path) => {
                Some(path)
            }
        }
    }

    /// Returns the cause and the fix with a stable code, if a mount table could not be used.
    pub fn finding(&self) -> Option<&Finding> {
        if let Cause::Table(error) = &self.0 { error.finding() } else { None }
    }

    /// Returns a sentence for each change that the failed call left behind.
    pub fn not_undone(&self) -> &[String] {
        if let Cause::Io { not_undone, .. } = &self.0 { not_undone.as_slice() } else { &[] }
    }

    pub(crate) fn io(verb: &'static str, path: &Path, source: io::Error) -> Self {
        Self(Cause::Io { verb, path: path.to_owned(), source, not_undone: None })
    }

    fn io_kind(&self) -> io::ErrorKind {
        match &self.0 {
            Cause::Table(error) => match error.kind() {
                mountns::ErrorKind::InvalidInput => io::ErrorKind::InvalidInput,
                mountns::ErrorKind::Malformed => io::ErrorKind::InvalidData,
                mountns::ErrorKind::TooLarge => io::ErrorKind::FileTooLarge,
                mountns::ErrorKind::NotFound => io::ErrorKind::NotFound,
                mountns::ErrorKind::PermissionDenied => io::ErrorKind::PermissionDenied,
                _ => io::ErrorKind::Other,
            },
            Cause::Io { source, .. } => source.kind(),
            Cause::TooLarge(..) => io::ErrorKind::FileTooLarge,
            Cause::EmptyTable(_) => io::ErrorKind::InvalidData,
        }
    }
}

impl From<mountns::Error> for Error {
    fn from(error: mountns::Error) -> Self {
        Self(Cause::Table(error))
    }
}

impl From<Error> for io::Error {
    /// The error is kept inside the result, where [`io::Error::downcast`] finds it.
    fn from(error: Error) -> Self {
        Self::new(error.io_kind(), error)
    }
}
