//! The description of a filesystem to mount.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nodekit_types::text::printable;

use crate::flags::Attributes;
use crate::{Api, FlagChange, Flags, Options, bytes, mask};

/// Whether a mount helper program mounts a [`Filesystem`]. NFS, CIFS and FUSE usually need one.
///
/// The helper is run as `PROGRAM SOURCE TARGET -o OPTIONS`, never through a shell. Other users can
/// read those arguments, so pass a password in a file if the filesystem allows it, as with
/// `credentials=`.
///
/// ```
/// use mountns::{Filesystem, Helper};
///
/// let helper = Helper::Program("/opt/bin/mount.nfs".into());
/// let share = Filesystem::new("nfs", "server:/export").helper(helper);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Helper {
    /// Runs `mount.TYPE` from `/sbin` or `/usr/sbin` if it exists, as `mount` does.
    #[default]
    Auto,
    /// Makes the system calls directly, like `mount --internal-only`.
    Never,
    /// Runs this program.
    Program(PathBuf),
}

/// The directories of an overlay.
#[derive(Clone, Debug, Default)]
pub(super) struct Layers {
    pub(super) lower: Vec<PathBuf>,
    pub(super) upper_and_work: Option<(PathBuf, PathBuf)>,
}

/// A new mount of a filesystem, such as a tmpfs, an overlay, a block device or a network share.
///
/// A server or a disk can block a mount forever, so each method that mounts has a deadline and runs
/// on a separate thread. At the deadline a mount helper is killed, and the error is
/// [`TimedOut`](crate::ErrorKind::TimedOut). A system call cannot be stopped, so the error is
/// [`StillRunning`](crate::ErrorKind::StillRunning), and a retry waits for that call.
///
/// Errors include the message of the kernel or the helper, with secrets masked. Mounting requires
/// `CAP_SYS_ADMIN`. For a block device, that must be in the initial user namespace.
///
/// ```no_run
/// use std::time::{Duration, Instant};
/// use mountns::Filesystem;
///
/// let deadline = Instant::now() + Duration::from_secs(60);
/// let disk = Filesystem::new("ext4", "/dev/vdb").options("noatime,discard".parse()?);
/// disk.ensure("/mnt/db", deadline)?;
/// Filesystem::new("nfs", "server:/export").read_only(true).ensure("/mnt/share", deadline)?;
/// # Ok::<(), mountns::Error>(())
/// ```
#[doc(alias("fsopen", "fsconfig", "fsmount", "MountSensitive"))]
#[derive(Clone)]
#[must_use]
pub struct Filesystem {
    pub(super) fs_type: String,
    pub(super) source: OsString,
    pub(super) options: Options,
    pub(super) layers: Layers,
    pub(super) flags: FlagChange,
    pub(super) read_only: bool,
    pub(super) helper: Helper,
    pub(super) create_target: bool,
    pub(super) create_parents: bool,
    pub(super) api: Api,
}

impl Filesystem {
    /// Describes a mount of this filesystem type. The source is a device, a share, or just a name.
    pub fn new(fs_type: impl Into<String>, source: impl Into<OsString>) -> Self {
        Self {
            fs_type: fs_type.into(),
            source: source.into(),
            options: Options::new(),
            layers: Layers::default(),
            flags: FlagChange::new(),
            read_only: false,
            helper: Helper::Auto,
            create_target: false,
            create_parents: false,
            api: Api::Auto,
        }
    }

    /// Describes a tmpfs.
    pub fn tmpfs() -> Self {
        Self::new("tmpfs", "tmpfs")
    }

    /// Describes an overlay of these lower layers, the uppermost first. The paths may contain any
    /// bytes.
    ///
    /// Every kernel accepts up to one page of paths. More requires Linux 6.8, or Linux 6.13 if a
    /// path is longer than 255 bytes.
    ///
    /// ```
    /// let rootfs = mountns::Filesystem::overlay(["/layers/app", "/layers/base"])
    ///     .upper("/containers/a/upper", "/containers/a/work");
    /// ```
    #[doc(alias("overlayfs", "lowerdir"))]
    pub fn overlay(lower: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        let lower = lower.into_iter().map(Into::into).collect();
        Self { layers: Layers { lower, upper_and_work: None }, ..Self::new("overlay", "overlay") }
    }

    /// Sets an overlay's writable layer, and its work directory on the same filesystem.
    pub fn upper(mut self, upper: impl Into<PathBuf>, work: impl Into<PathBuf>) -> Self {
        self.layers.upper_and_work = Some((upper.into(), work.into()));
        self
    }

    /// Sets the mount options, as for `mount -o`.
    ///
    /// Options such as `ro` and `nosuid` become the mount's flags. A propagation type such as
    /// `shared` is set after the mount is attached. Options that only mount(8) reads, such as
    /// `defaults`, `user`, `nofail`, `_netdev` and `x-*`, are passed to neither the kernel nor a
    /// mount helper.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Sets and clears per-mount flags. These override the flags in the [`options`](Self::options).
    pub fn flags(self, flags: FlagChange) -> Self {
        Self { flags, ..self }
    }

    /// Makes the mount read-only, and also the filesystem unless it is mounted writable elsewhere.
    ///
    /// With `false`, the options and the flags decide.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Sets whether a mount helper program is used. The default is [`Helper::Auto`].
    pub fn helper(self, helper: Helper) -> Self {
        Self { helper, ..self }
    }

    /// Creates the target directory if it is missing. Its parent must exist.
    pub fn create_target(self, create_target: bool) -> Self {
        Self { create_target, ..self }
    }

    /// Creates the target and any missing directories above it, like
    /// [`Bind::create_parents`](crate::Bind::create_parents).
    pub fn create_parents(self, create_parents: bool) -> Self {
        Self { create_parents, ..self }
    }

    /// Chooses the kernel interface. Only the new mount API provides the kernel's error messages.
    pub fn api(self, api: Api) -> Self {
        Self { api, ..self }
    }

    /// Returns the type and the source, for messages.
    pub(super) fn name(&self) -> String {
        let source = mask::url_password(self.source.as_bytes());
        format!("{} {}", printable(&self.fs_type), printable(OsStr::from_bytes(&source)))
    }

    /// Combines the flags from the options, `flags` and `read_only`.
    pub(super) fn requested_flags(&self) -> FlagChange {
        let read_only = if self.read_only { Flags::READ_ONLY } else { Flags::empty() };
        self.options.flags().then(self.flags).set(read_only)
    }

    pub(super) fn attributes(&self) -> Attributes {
        Attributes::default().after(self.requested_flags())
    }

    /// Returns a message from the kernel or a helper on one line, with this mount's secrets masked.
    /// `paths` are never masked, and neither is a source that has no password.
    pub(super) fn scrub(&self, message: &[u8], paths: &[&Path]) -> String {
        let source = self.source.as_bytes();
        let password = mask::find_password(source).map(|at| &source[at]);
        let mut public: Vec<_> = paths.iter().map(|path| bytes::of(*path)).collect();
        public.extend(password.is_none().then_some(source));
        let scrubbed = mask::scrub_except(message, self.options.secrets().chain(password), &public);
        let lines = scrubbed.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
        let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
        let joined = lines.join(&b"; "[..]);
        printable(bytes::to_path(&joined[..joined.len().min(1000)])).to_string()
    }
}

impl fmt::Debug for Filesystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Filesystem");
        fields.field("name", &self.name()).field("options", &self.options);
        fields.field("layers", &self.layers).field("flags", &self.requested_flags());
        fields.field("helper", &self.helper).finish_non_exhaustive()
    }
}
