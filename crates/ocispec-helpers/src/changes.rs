//! What an edit did.

use std::fmt;
use std::path::{Path, PathBuf};

use nodekit_types::{Outcome, Report};

/// What kind of [`Change`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ChangeKind {
    /// A mount was added.
    Added,
    /// A mount was removed.
    Removed,
    /// A mount was moved down the list.
    Moved,
    /// A mount's options were changed.
    Options,
    /// A mount's source was changed.
    Source,
    /// `linux.rootfsPropagation` was raised.
    RootMode,
    /// A namespace was added.
    Namespace,
}

/// One change to a config. It prints as a line that says what and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub(crate) kind: ChangeKind,
    pub(crate) destination: Option<PathBuf>,
    pub(crate) message: String,
}

impl Change {
    /// What kind of change it is.
    pub fn kind(&self) -> ChangeKind {
        self.kind
    }

    /// The destination of the mount concerned.
    pub fn destination(&self) -> Option<&Path> {
        self.destination.as_deref()
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Everything that an edit changed, and what is still wrong after it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Changes {
    pub(crate) list: Vec<Change>,
    pub(crate) remaining: Report,
}

impl Changes {
    /// Whether the config changed.
    pub fn outcome(&self) -> Outcome {
        Outcome::changed_if(!self.list.is_empty())
    }

    /// The changes, in the order in which they were made.
    pub fn list(&self) -> &[Change] {
        &self.list
    }

    /// What a [`Check`](crate::Check) finds in the edited config.
    pub fn remaining(&self) -> &Report {
        &self.remaining
    }
}
