//! What the node's rules need of a machine: the real one, or the simulated one of a unit test.

use std::path::{Path, PathBuf};
use std::time::Instant;

use nodekit_types::text::printable;
use nodekit_types::{Finding, Outcome, Severity};

use crate::node::Sight;
use crate::{Done, Request, Result, Source, Stats};

/// Which of a request's paths is mounted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Staging,
    Target,
}

/// A mount, as far as it can be told without asking its filesystem.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seen {
    pub(crate) is_block: bool,
    pub(crate) is_read_only: bool,
}

/// Whether a mount works. The texts follow its path in a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Sound,
    /// It was mounted writable, and the kernel has stopped the writing.
    Frozen,
    Dead(String),
    Hung,
}

impl Condition {
    pub(crate) fn fault(&self, path: &Path) -> Option<Finding> {
        let (code, fault, fix) = match self {
            Self::Sound => return None,
            Self::Frozen => (
                "filesystem-read-only",
                "has become read-only, as a filesystem does after errors".to_owned(),
                "read the kernel's log, stop the volume's workloads, and stage it again",
            ),
            Self::Dead(why) => (
                "mount-broken",
                format!("is dead: {why}"),
                "bring the storage back, then stage and publish the volume again",
            ),
            Self::Hung => ("mount-hung", "does not answer".to_owned(), "bring its server back"),
        };
        let message = format!("the mount at {} {fault}", printable(path));
        Some(Finding::new(Severity::Error, code, message).with_fix(fix).with_path(path))
    }
}

/// One mount to make.
pub(crate) struct Job<'a> {
    pub(crate) request: &'a Request,
    pub(crate) source: &'a Source,
    pub(crate) path: &'a Path,
    pub(crate) place: Place,
    /// Whether the source is a staged mount, which has had the filesystem's options.
    pub(crate) from_staging: bool,
    pub(crate) deadline: Instant,
}

/// How to unmount.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Removal {
    pub(crate) remove_path: bool,
    pub(crate) lazy: bool,
}

pub(crate) trait Machine: Send + Sync {
    /// Refuses a path that is not there to mount on, or that the host would not see as it should.
    fn admit(
        &self,
        place: Place,
        path: &Path,
        sight: &Sight,
        caller: Option<u32>,
    ) -> Result<Option<Finding>>;

    /// The mount at `path`, if there is one.
    fn look(&self, path: &Path) -> Result<Option<Seen>>;

    fn condition(&self, path: &Path, deadline: Instant) -> Result<Condition>;

    /// Whether the mount at `path` is of `source`.
    fn holds(&self, path: &Path, source: &Source) -> Result<bool>;

    /// The device that the mount at `path` is of, if it is of one.
    fn device_at(&self, path: &Path) -> Result<Option<Source>>;

    /// Where `source` is mounted, less the mount at `except` and its copies.
    fn mount_points(&self, source: &Source, except: Option<&Path>) -> Result<Vec<PathBuf>>;

    /// Makes the mount unless it is there. Anything else there is a conflict.
    fn mount(&self, job: &Job<'_>) -> Result<Done>;

    fn unmount(&self, path: &Path, how: Removal, deadline: Instant) -> Result<Outcome>;

    /// Makes sure that nothing uses a source which has no mounts left.
    fn let_go(&self, source: &Source, deadline: Instant) -> Result<()>;

    fn stats(&self, path: &Path, deadline: Instant) -> Result<Stats>;

    /// The size of the device that the mount at `path` is of, if it is of one.
    fn device_size(&self, path: &Path) -> Result<Option<u64>>;

    /// Makes the mount at `path` fill its device.
    fn grow(&self, path: &Path, deadline: Instant) -> Result<()>;
}
