//! The path of a mount point, and the rules by which it is resolved.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::creation_log::CreationLog;
use crate::path_or_fd::PathOrFd;
use crate::{Namespace, Result, fd};

/// A mount point: a plain path, a path confined beneath a root directory, or a path inside a
/// container.
///
/// Any path converts to a plain target, whose symlinks are followed as `mount` follows them. If
/// someone else can write to a directory on the path, use [`beneath`](Self::beneath).
///
/// ```no_run
/// use mountns::{Bind, Target};
///
/// // Even if /etc is a symlink in the image, the mount stays inside the rootfs.
/// let target = Target::beneath("/run/bundle/rootfs", "/etc/resolv.conf");
/// Bind::new("/etc/resolv.conf").create_target(true).mount(target)?;
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Target {
    path: PathBuf,
    pub(super) root: Option<PathOrFd>,
    namespace: Option<Namespace>,
    pub(crate) follow_symlink: bool,
    pub(super) log: Option<CreationLog>,
}

impl Target {
    /// Resolves `path` as a process whose root directory is `root` would.
    ///
    /// No symlink and no `..` can lead outside `root`, even if it is swapped in during the call.
    /// `root` itself is trusted.
    #[doc(alias("RESOLVE_IN_ROOT", "SecureJoin"))]
    pub fn beneath(root: impl Into<PathBuf>, path: impl Into<PathBuf>) -> Self {
        Self { root: Some(PathOrFd::Path(root.into())), ..Self::from(path.into()) }
    }

    /// Like [`beneath`](Self::beneath), with a root directory that is open already, so that
    /// renaming or covering it cannot redirect the call. `O_PATH` is enough.
    ///
    /// ```no_run
    /// use std::os::fd::OwnedFd;
    /// use std::sync::Arc;
    /// use mountns::{Bind, Target};
    ///
    /// let root = Arc::new(OwnedFd::from(std::fs::File::open("/run/bundle/rootfs")?));
    /// for file in ["/etc/hosts", "/etc/resolv.conf"] {
    ///     Bind::new(file).create_parents(true).mount(Target::beneath_fd(root.clone(), file))?;
    /// }
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn beneath_fd(root: impl Into<Arc<OwnedFd>>, path: impl Into<PathBuf>) -> Self {
        Self { root: Some(PathOrFd::Fd(root.into())), ..Self::from(path.into()) }
    }

    /// Resolves `path` inside another mount namespace, confined beneath its process's root
    /// directory.
    ///
    /// The source of a mount is still resolved in the caller's namespace. Mounting on this target
    /// requires the new mount API, and the same privileges as [`Namespace::run`]. [`Namespace`] has
    /// an example.
    pub fn inside(namespace: &Namespace, path: impl Into<PathBuf>) -> Self {
        Self { namespace: Some(namespace.clone()), ..Self::beneath("/", path) }
    }

    /// Sets whether a symlink in the last component is followed. The default is `true`.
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
            // A trailing slash or dot would make the kernel follow the link.
            self.path = self.path.components().collect();
        }
        Self { follow_symlink, ..self }
    }

    /// Returns the path, as it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the path for messages, with the root directory in front.
    pub(crate) fn display_path(&self) -> PathBuf {
        match &self.root {
            Some(root) => root.name().join(self.path.strip_prefix("/").unwrap_or(&self.path)),
            None => self.path.clone(),
        }
    }

    /// Returns the path if the target is not confined, so that the kernel may resolve it.
    pub(crate) fn plain(&self) -> Option<&Path> {
        self.root.is_none().then_some(&self.path)
    }

    pub(crate) fn has_open_root(&self) -> bool {
        matches!(self.root, Some(PathOrFd::Fd(_)))
    }

    /// Opens an existing target beneath its root with one call of openat2(2). `None` means only that
    /// the path has to be resolved step by step.
    pub(crate) fn open_confined(&self) -> Option<OwnedFd> {
        let root =
            self.root.as_ref().filter(|_| self.namespace.is_none() && self.follow_symlink)?;
        let root = root.open(|path| fd::open(path, OFlags::PATH | OFlags::DIRECTORY)).ok()?;
        let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        openat2(root, &self.path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), how).ok()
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
        let path = path.as_ref().to_owned();
        Self { path, root: None, namespace: None, follow_symlink: true, log: None }
    }
}

impl From<&Target> for Target {
    fn from(target: &Target) -> Self {
        target.clone()
    }
}

impl CreationLog {
    /// Returns a target that records in this log the paths that are created for it.
    pub fn track(&self, target: Target) -> Target {
        Target { log: Some(self.clone()), ..target }
    }
}
