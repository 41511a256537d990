use std::path::{Path, PathBuf};

use nodekit_types::Finding;
use nodekit_types::shared::ErrorSource;

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an [`Error`].
///
/// ```
/// let error = csipath::HostPath::new("relative/path").unwrap_err();
/// assert_eq!(error.kind(), csipath::ErrorKind::InvalidInput);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A path, id or name is not valid, or some values cannot be used together.
    InvalidInput,
    /// A file cannot be parsed.
    Malformed,
    /// The input exceeds a limit.
    TooLarge,
    /// A path cannot be translated, because the host and the plugin do not share it.
    NotFound,
    /// The value is valid, but the orchestrator or this crate has no equivalent for it.
    Unsupported,
}

/// The error for a value that was rejected.
///
/// The message is complete, so there is no need to print the chain of sources. If a file is not
/// valid JSON, `source()` is the JSON parser's error.
///
/// ```
/// use std::error::Error as _;
///
/// let error = csipath::kubelet::VolData::parse(b"{").unwrap_err();
/// assert_eq!(error.kind(), csipath::ErrorKind::Malformed);
/// assert!(error.to_string().ends_with(&error.source().unwrap().to_string()));
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Inner>);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
struct Inner {
    kind: ErrorKind,
    message: String,
    path: Option<PathBuf>,
    finding: Option<Finding>,
    source: Option<ErrorSource>,
}

impl Error {
    /// Returns the category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the path that was rejected, if the error is about a path.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// Returns the cause and the fix with a stable code, if the error is a known misconfiguration.
    pub fn finding(&self) -> Option<&Finding> {
        self.0.finding.as_ref()
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Inner { kind, message, path: None, finding: None, source: None }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn too_large(finding: Finding) -> Self {
        let (kind, message) = (ErrorKind::TooLarge, finding.to_string());
        let path = finding.paths().next().map(Path::to_owned);
        Self(Box::new(Inner { kind, message, path, finding: Some(finding), source: None }))
    }

    pub(crate) fn with_path(mut self, path: &Path) -> Self {
        self.0.path = Some(path.to_owned());
        self
    }

    pub(crate) fn with_source(mut self, source: serde_json::Error) -> Self {
        self.0.source = Some(ErrorSource::new(source));
        self
    }
}
