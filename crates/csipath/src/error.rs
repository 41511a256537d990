use std::fmt;
use std::path::{Path, PathBuf};

use nodekit_types::Finding;

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of [`Error`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A path, id or word is not valid, or a combination has no meaning.
    InvalidInput,
    /// A file does not parse.
    Malformed,
    /// The input is past a limit.
    TooLarge,
    /// The path has no counterpart on the other side.
    NotFound,
    /// The value is valid, but the orchestrator or this crate has no equivalent of it.
    Unsupported,
}

/// Why a value was refused. It prints the whole story.
#[derive(Clone, Debug)]
pub struct Error(Box<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    kind: ErrorKind,
    message: String,
    path: Option<PathBuf>,
    finding: Option<Finding>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Inner { kind, message: message.into(), path: None, finding: None }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn from_finding(kind: ErrorKind, finding: Finding) -> Self {
        let path = finding.paths().next().map(Path::to_owned);
        Self(Box::new(Inner { kind, message: finding.to_string(), path, finding: Some(finding) }))
    }

    pub(crate) fn at(mut self, path: impl AsRef<Path>) -> Self {
        self.0.path = Some(path.as_ref().to_owned());
        self
    }

    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The path that it concerns.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The known trap behind it, with the fix.
    pub fn finding(&self) -> Option<&Finding> {
        self.0.finding.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}
