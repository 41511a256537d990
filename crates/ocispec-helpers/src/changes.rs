//! What an edit did.

use std::fmt;
use std::path::{Path, PathBuf};

use nodekit_types::{Outcome, Report};

/// The kind of a [`Change`]. See [`Changes`] for an example.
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
    /// `linux.rootfsPropagation` was raised. "Root mode" is an earlier name for that field.
    #[doc(alias = "rootfsPropagation")]
    RootMode,
    /// A namespace was added.
    Namespace,
}

/// One change to a config. It prints as a line that says what was changed and why.
///
/// See [`Changes`] for an example.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub(crate) kind: ChangeKind,
    pub(crate) destination: Option<PathBuf>,
    pub(crate) message: String,
}

impl Change {
    /// Returns the kind of change.
    pub fn kind(&self) -> ChangeKind {
        self.kind
    }

    /// Returns the destination of the mount that changed, if the change is to a mount.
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
///
/// ```
/// use ocispec_helpers::{BindRequest, ChangeKind, Config, Document, MountPropagation};
///
/// let mut config = Document::parse(b"{}")?;
/// let changes = config.ensure_bind(&BindRequest::new("/srv", "/data", MountPropagation::None))?;
/// assert_eq!(changes.list()[0].kind(), ChangeKind::Added);
/// assert_eq!(changes.list()[0].to_string(), "added /srv at /data");
/// assert!(changes.remaining().is_clean());
/// # Ok::<(), ocispec_helpers::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Changes {
    pub(crate) list: Vec<Change>,
    pub(crate) remaining: Report,
}

impl Changes {
    /// Returns whether the config changed.
    pub fn outcome(&self) -> Outcome {
        Outcome::changed_if(!self.list.is_empty())
    }

    /// Returns the changes, in the order in which they were made.
    pub fn list(&self) -> &[Change] {
        &self.list
    }

    /// Returns what a [`Check`](crate::Check) finds in the edited config.
    pub fn remaining(&self) -> &Report {
        &self.remaining
    }
}
