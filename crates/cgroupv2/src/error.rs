//! The crate's error.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};
use rustix::io::Errno;

use crate::{Controllers, Processes, Rule};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A name or a value that cannot be right.
    InvalidInput,
    /// A file that does not parse.
    Malformed,
    /// Past a limit of size or depth.
    TooLarge,
    /// No such cgroup or process.
    NotFound,
    /// The caller lacks the privilege.
    PermissionDenied,
    /// What is there contradicts the request.
    Conflict,
    /// Processes or children are in the way.
    Busy,
    /// This kernel or this hierarchy cannot do it.
    Unsupported,
    /// The deadline passed, and the attempt has stopped.
    TimedOut,
    /// The deadline passed, and the work may yet finish.
    StillRunning,
    /// The process joined its cgroup, but its program could not be started.
    Exec,
    /// Anything else.
    Other,
}

/// A failure: what was tried, on which cgroup, and where it can be told, the rule and the fix.
///
/// `Display` tells the whole story.
pub struct Error(Box<Inner>);

struct Inner {
    kind: ErrorKind,
    message: String,
    errno: Option<Errno>,
    path: Option<PathBuf>,
    cause: Option<Cause>,
    not_undone: Vec<String>,
}

/// A broken rule, with what it concerns.
#[derive(Clone, Debug)]
pub(crate) struct Cause {
    pub(crate) rule: Rule,
    pub(crate) finding: Finding,
    processes: Option<Processes>,
    controllers: Option<Controllers>,
}

impl Cause {
    pub(crate) fn new(rule: Rule, message: impl Into<String>, fix: impl Into<String>) -> Self {
        let finding = Finding::new(Severity::Error, rule.code(), message).with_fix(fix);
        Self { rule, finding, processes: None, controllers: None }
    }

    /// The finding, where breaking the rule does not always lead to failure.
    pub(crate) fn warning(&self) -> Finding {
        let warning = Finding::new(Severity::Warning, self.rule.code(), self.finding.message());
        let warning = self.finding.fix().into_iter().fold(warning, Finding::with_fix);
        self.finding.paths().fold(warning, Finding::with_path)
    }

    pub(crate) fn at(mut self, path: &Path) -> Self {
        self.finding = self.finding.with_path(path);
        self
    }

    pub(crate) fn processes(mut self, processes: Processes) -> Self {
        let pids: Vec<_> = processes.pids().iter().map(u32::to_string).collect();
        self.finding = (self.finding.with_detail("pids", pids.join(",")))
            .with_detail("unseen", processes.unseen());
        self.processes = Some(processes);
        self
    }

    pub(crate) fn controllers(mut self, controllers: Controllers) -> Self {
        let names: Vec<_> = controllers.names().collect();
        self.finding = self.finding.with_detail("controllers", names.join(","));
        self.controllers = Some(controllers);
        self
    }
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let (message, not_undone) = (message.into(), Vec::new());
        Self(Box::new(Inner { kind, message, errno: None, path: None, cause: None, not_undone }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// "cannot ACTION PATH".
    pub(crate) fn cannot(kind: ErrorKind, action: impl fmt::Display, path: &Path) -> Self {
        let mut error = Self::new(kind, format!("cannot {action} {}", printable(path)));
        error.0.path = Some(path.to_owned());
        error
    }

    /// A system call's failure.
    pub(crate) fn os(action: impl fmt::Display, path: &Path, errno: Errno) -> Self {
        Self::cannot(ErrorKind::Other, action, path).with_errno(errno)
    }

    /// Adds the errno, which also settles the kind.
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
        self.of_kind(kind)
    }

    /// A request that was refused before the kernel was asked.
    pub(crate) fn refused(action: impl fmt::Display, path: &Path, cause: Cause) -> Self {
        Self::cannot(cause.rule.kind(), action, path).because(cause)
    }

    /// Adds the rule, which also settles the kind.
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

    /// Adds a reason that is no rule of the kernel's.
    pub(crate) fn reason(mut self, reason: impl fmt::Display) -> Self {
        self.0.message = format!("{}: {reason}", self.0.message);
        self
    }

    /// Records changes that the failed call leaves behind.
    pub(crate) fn leaving(mut self, changes: impl IntoIterator<Item = String>) -> Self {
        self.0.not_undone.extend(changes);
        self
    }

    /// Records what a failed attempt at undoing says that it leaves behind.
    pub(crate) fn after_undoing(self, undone: Result<()>) -> Self {
        self.leaving(undone.err().into_iter().flat_map(|error| error.0.not_undone))
    }

    pub(crate) fn is(&self, errno: Errno) -> bool {
        self.0.errno == Some(errno)
    }

    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The kernel's error number, if a system call failed.
    pub fn errno(&self) -> Option<i32> {
        self.0.errno.map(Errno::raw_os_error)
    }

    /// The cgroup or the file that was acted on.
    pub fn path(&self) -> Option<&Path> {
        self.0.path.as_deref()
    }

    /// The rule that was broken.
    pub fn rule(&self) -> Option<Rule> {
        self.0.cause.as_ref().map(|cause| cause.rule)
    }

    /// The rule in words, with its fix.
    pub fn finding(&self) -> Option<&Finding> {
        self.0.cause.as_ref().map(|cause| &cause.finding)
    }

    /// The processes that are in the way.
    pub fn processes(&self) -> Option<&Processes> {
        self.0.cause.as_ref()?.processes.as_ref()
    }

    /// The controllers that the rule concerns.
    pub fn controllers(&self) -> Option<&Controllers> {
        self.0.cause.as_ref()?.controllers.as_ref()
    }

    /// Each change that the failed call leaves behind, in words. Empty if it left none.
    pub fn not_undone(&self) -> &[String] {
        &self.0.not_undone
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        if let Some(errno) = self.0.errno {
            write!(f, ": {}", io::Error::from(errno))?;
        }
        if let Some(finding) = self.finding() {
            write!(f, ": {finding}")?;
        }
        if !self.0.not_undone.is_empty() {
            write!(f, ". Not undone: {}", self.0.not_undone.join("; "))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}

/// The start of a user's text, fit to be quoted in a message.
pub(crate) fn quoted(text: &str) -> String {
    let end = text.char_indices().nth(80).map_or(text.len(), |(at, _)| at);
    format!("\"{}{}\"", printable(&text[..end]), if end < text.len() { "..." } else { "" })
}
