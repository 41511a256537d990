use nodekit_types::shared::ErrorSource;
use nodekit_types::{Finding, Severity};

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an [`Error`], which has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A flag or a value is not valid, or some values cannot be used together.
    InvalidInput,
    /// A file cannot be parsed, or does not have the expected structure.
    Malformed,
    /// The input exceeds a limit.
    TooLarge,
    /// A required variable, service or node is missing.
    NotFound,
    /// The flags of `docker volume create` cannot express the volume.
    Unsupported,
}

/// The error for input that was rejected.
///
/// It never quotes a line of a file, which could contain a password. The message is complete, so
/// there is no need to print the chain of sources. If the output of `docker inspect` is not valid
/// JSON, `source()` is the JSON parser's error.
///
/// ```
/// use std::error::Error as _;
///
/// let error = csiswarm::Compose::parse(b"volumes:\n  db: 'unclosed").unwrap_err();
/// assert_eq!((error.kind(), error.line()), (csiswarm::ErrorKind::Malformed, Some(2)));
///
/// assert!(csiswarm::Snapshot::parse(b"[{").unwrap_err().source().is_some());
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    line: Option<usize>,
    finding: Option<Box<Finding>>,
    source: Option<ErrorSource>,
}

impl Error {
    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Returns the line of the compose file that has the error. The first line is 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// Returns the cause and the fix with a stable code, if the error is about a volume's options.
    pub fn finding(&self) -> Option<&Finding> {
        self.finding.as_deref()
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), line: None, finding: None, source: None }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn malformed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Malformed, message)
    }

    pub(crate) fn too_large(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::TooLarge, message)
    }

    pub(crate) fn from_finding(finding: Finding) -> Self {
        let error = Self::invalid(finding.to_string());
        Self { finding: Some(Box::new(finding)), ..error }
    }

    pub(crate) fn from_json(error: serde_json::Error) -> Self {
        let message = format!("the input is not the JSON that docker inspect prints: {error}");
        Self { source: Some(ErrorSource::new(error)), ..Self::malformed(message) }
    }

    pub(crate) fn at_line(self, line: usize) -> Self {
        Self { line: Some(line), message: format!("line {line}: {}", self.message), ..self }
    }
}

/// Returns the reason why a volume cannot be created. For a single volume it becomes an [`Error`].
/// For a compose file it goes in the report, so that the other volumes are still read.
pub(crate) fn invalid_volume(code: &'static str, message: &str, fix: &str) -> Finding {
    Finding::new(Severity::Error, code, message).with_fix(fix)
}
