//! The path of a mount point, and the rules by which it is resolved.

use std::path::{Path, PathBuf};

use super::creation_log::CreationLog;
use crate::{Namespace, Result};

/// A mount point: a plain path, one confined beneath a root, or one inside a container.
///
/// Any path converts to a plain target, whose symlinks are followed as `mount` follows them. Where
/// someone else can write to a directory on the way, use [`beneath`](Self::beneath).
#[derive(Clone, Debug)]
pub struct Target {
    path: PathBuf,
    pub(super) root: Option<PathBuf>,
    namespace: Option<Namespace>,
    follow_symlink: bool,
    pub(super) log: Option<CreationLog>,
}

impl Target {
    fn plain_path(path: PathBuf) -> Self {
        Self { path, root: None, namespace: None, follow_symlink: true, log: None }
    }

    /// `path` as a process whose root is `root` would see it.
    ///
    /// No symlink and no `..` leads outside `root`, even one that is swapped in during the call.
    /// `root` itself is trusted.
    pub fn beneath(root: impl Into<PathBuf>, path: impl Into<PathBuf>) -> Self {
        Self { root: Some(root.into()), ..Self::plain_path(path.into()) }
    }

    /// `path` inside another mount namespace, confined beneath the root of its process.
    ///
    /// The source of a mount is still looked up on the caller's side. Mounting there takes the
    /// descriptor API, and the privilege of [`Namespace::run`].
    pub fn inside(namespace: &Namespace, path: impl Into<PathBuf>) -> Self {
        Self { namespace: Some(namespace.clone()), ..Self::beneath("/", path) }
    }

    /// Whether a symlink in the last component is followed, as it is unless this is set to `false`.
    ///
    /// A link that is not followed is not a mount point, and mounting on it is refused.
    ///
    /// ```
    /// use mountns::Target;
    ///
    /// assert!(!mountns::is_mount_point(Target::from("/proc/self/root").follow_symlink(false))?);
    /// # Ok::<(), mountns::Error>(())
    /// ```
    #[must_use]
    pub fn follow_symlink(mut self, follow_symlink: bool) -> Self {
        if !follow_symlink {
            // A final slash or dot would make the kernel follow it.
            self.path = self.path.components().collect();
        }
        Self { follow_symlink, ..self }
    }

    pub(crate) fn follows_symlink(&self) -> bool {
        self.follow_symlink
    }

    /// The path, as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The path for messages: with the root in front.
    pub(crate) fn shown(&self) -> PathBuf {
        match &self.root {
            Some(root) => root.join(self.path.strip_prefix("/").unwrap_or(&self.path)),
            None => self.path.clone(),
        }
    }

    /// The path, if the kernel may resolve it by itself.
    pub(crate) fn plain(&self) -> Option<&Path> {
        self.root.is_none().then_some(&self.path)
    }

    pub(crate) fn namespace(&self) -> Option<&Namespace> {
        self.namespace.as_ref()
    }

    /// Runs `work` in the target's namespace.
    pub(crate) fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        match &self.namespace {
            Some(namespace) => namespace.run(work)?,
            None => work(),
        }
    }
}

impl<P: AsRef<Path>> From<P> for Target {
    fn from(path: P) -> Self {
        Self::plain_path(path.as_ref().to_owned())
    }
}

impl From<&Target> for Target {
    fn from(target: &Target) -> Self {
        target.clone()
    }
}

impl CreationLog {
    /// The same target, with what is made for it written down here.
    pub fn track(&self, target: Target) -> Target {
        Target { log: Some(self.clone()), ..target }
    }
}
