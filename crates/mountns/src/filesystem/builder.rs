//! The description of a filesystem to mount.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nodekit_types::text::printable;

use super::command::HelperCommand;
use crate::flags::Attributes;
use crate::{
    Api, Error, ErrorKind, FlagChange, Flags, MountTable, Options, Result, Target, bytes, mask,
    threads, vocabulary,
};

/// Whether a mount helper program mounts a [`Filesystem`]. NFS, CIFS and FUSE usually need one.
///
/// The helper is run as `PROGRAM SOURCE TARGET -o OPTIONS`, never through a shell. Other users can
/// read those arguments, so pass a password in a file if the filesystem allows it, as with
/// `credentials=`, or use a [`HelperCommand`].
///
/// Per-mount flags such as `ro` and `noexec` are set even if the helper ignores them. If the mount
/// will propagate, the helper then gets a private directory as `TARGET`, so that no copy lacks them.
/// The helpers of NFS, SMB, Ceph, Lustre and EFS know the flags, and always get the real target.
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
    /// Runs this program with its own arguments, environment and input.
    Command(Box<HelperCommand>),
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
/// [`StillRunning`](crate::ErrorKind::StillRunning), and a retry waits for that call. Otherwise
/// the thread is gone when the method returns. Where no thread can be started, as after
/// `unshare(CLONE_NEWPID)`, a local filesystem is mounted on the calling thread.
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

    pub(super) fn check(&self) -> Result<()> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-+".contains(c);
        let find = |is_refused: fn(&[u8]) -> bool| {
            self.options
                .iter()
                .map(|it| it.0)
                .find(|name| is_refused(name.as_bytes()))
                .map(printable)
        };
        let message = if self.fs_type.is_empty() || !self.fs_type.chars().all(is_plain) {
            "the filesystem type is not a valid name".to_owned()
        } else if self.source.as_bytes().contains(&0) {
            "the source contains a NUL byte".to_owned()
        } else if let Some(name) = find(vocabulary::is_operation) {
            format!("the option `{name}` cannot be used when mounting a new filesystem")
        } else if let Some(name) = find(vocabulary::changes_what_is_shown) {
            format!("only mount(8) can apply the option {name}")
        } else {
            return Ok(());
        };
        Err(Error::invalid_input(message))
    }

    /// Whether mounting it touches no device, server or path, and so cannot block.
    pub(super) fn is_in_memory(&self) -> bool {
        const TYPES: [&str; 7] = ["cgroup2", "devpts", "mqueue", "proc", "ramfs", "sysfs", "tmpfs"];
        TYPES.contains(&self.fs_type.as_str())
    }

    /// Whether `error` says that no thread can be started, and none of the paths that the call looks
    /// up is on a filesystem with a server. Without `/proc`, none is known to be.
    pub(super) fn can_do_without_thread(&self, error: &Error, target: Option<&Target>) -> bool {
        let is_no_thread = error.finding().is_some_and(|it| it.code() == "no-thread");
        if !is_no_thread || target.is_some_and(|target| target.namespace().is_some()) {
            return false;
        }
        let table = match MountTable::current() {
            Ok(table) => table,
            Err(error) => return error.kind() == ErrorKind::Unsupported,
        };
        let mut paths = self.layers.lower.clone();
        paths.extend(self.layers.upper_and_work.iter().map(|(upper, _)| upper.clone()));
        paths.extend(Some(PathBuf::from(&self.source)).filter(|source| source.is_absolute()));
        paths.extend(target.map(Target::display_path));
        let served = table.iter().filter(|mount| threads::has_server(bytes::of(mount.fs_type())));
        let is_served = |path: &Path| served.clone().any(|it| path.starts_with(it.mount_point()));
        paths.iter().all(|path| std::path::absolute(path).is_ok_and(|path| !is_served(&path)))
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
        let mut secrets: Vec<_> = self.options.secrets().chain(password).collect();
        if let Helper::Command(command) = &self.helper {
            secrets.extend(command.secrets());
        }
        let scrubbed = mask::scrub_except(message, secrets.into_iter(), &public);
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
