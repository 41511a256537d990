use std::fmt;

use nodekit_types::{Finding, Severity};

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of [`Error`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A flag or value is not valid, or a combination has no meaning.
    InvalidInput,
    /// A file does not parse, or has the wrong shape.
    Malformed,
    /// The input is past a limit.
    TooLarge,
    /// A variable, service or node that is needed is not there.
    NotFound,
    /// The flags of `docker volume create` cannot express the volume.
    Unsupported,
}

/// Why an input was refused. It prints the whole story, and never quotes a line of a file.
#[derive(Clone, Debug)]
pub struct Error(Box<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    kind: ErrorKind,
    message: String,
    line: Option<usize>,
    finding: Option<Finding>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Inner { kind, message: message.into(), line: None, finding: None }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn at(mut self, line: usize) -> Self {
        self.0.line = Some(line);
        self
    }

    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The line of the compose file that it concerns, from 1.
    pub fn line(&self) -> Option<usize> {
        self.0.line
    }

    /// What is wrong with a volume, with a stable code and the fix.
    pub fn finding(&self) -> Option<&Finding> {
        self.0.finding.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.line.iter().try_for_each(|line| write!(f, "line {line}: "))?;
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

/// Why a volume cannot be made. It is an [`Error`] for one volume, and a [`Finding`] in a file of
/// several.
#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) code: &'static str,
    pub(crate) message: String,
    pub(crate) fix: String,
}

impl Fault {
    pub(crate) fn new(code: &'static str, message: impl Into<String>, fix: &str) -> Self {
        Self { code, message: message.into(), fix: fix.to_owned() }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let finding = Finding::new(Severity::Error, fault.code, fault.message).with_fix(fault.fix);
        let mut error = Self::invalid(finding.to_string());
        error.0.finding = Some(finding);
        error
    }
}
