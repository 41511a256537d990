//! The description of a filesystem to mount.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nodekit_types::text::printable;

use crate::flags::Attributes;
use crate::{Api, FlagChange, Flags, Options, bytes, mask};

/// Whether a program mounts a [`Filesystem`], as NFS, CIFS and FUSE need.
///
/// It is run as `PROGRAM SOURCE TARGET -o OPTIONS`, never through a shell. Other users can read
/// those arguments, so give a password in a file where the type allows it (`credentials=`).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Helper {
    /// `mount.TYPE` in `/sbin` or `/usr/sbin` if there is one, as `mount` does.
    #[default]
    Auto,
    /// None: the kernel is asked directly.
    Never,
    /// This program.
    Program(PathBuf),
}

/// The directories of an overlay.
#[derive(Clone, Debug, Default)]
pub(super) struct Layers {
    pub(super) lower: Vec<PathBuf>,
    pub(super) upper_and_work: Option<(PathBuf, PathBuf)>,
}

/// A new mount of a filesystem: tmpfs, an overlay, a block device, or a network share.
///
/// A server or a disk can keep a mount waiting for ever, so each verb takes a deadline and works on
/// a thread of its own. At the deadline a mount program is killed ([`ErrorKind::TimedOut`]); a
/// system call cannot be ([`ErrorKind::StillRunning`]), and a repeat waits for it. Errors carry the
/// kernel's or the program's own message, with secrets masked. It takes `CAP_SYS_ADMIN`, and for a
/// block device that of the first user namespace.
///
/// ```no_run
/// use std::time::{Duration, Instant};
/// use mountns::Filesystem;
///
/// let deadline = Instant::now() + Duration::from_secs(60);
/// Filesystem::new("ext4", "/dev/vdb").options("noatime,discard".parse()?).ensure("/mnt/db", deadline)?;
/// Filesystem::new("nfs", "server:/export").read_only(true).ensure("/mnt/share", deadline)?;
/// # Ok::<(), mountns::Error>(())
/// ```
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
    /// A filesystem of this type, from a device, a share, or a mere name.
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

    /// A tmpfs.
    pub fn tmpfs() -> Self {
        Self::new("tmpfs", "tmpfs")
    }

    /// An overlay of these layers, the uppermost first. Their paths may hold any bytes.
    ///
    /// Up to a page of paths works everywhere. More takes Linux 6.8, or 6.13 if one is longer than
    /// 255 bytes.
    pub fn overlay(lower: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        let lower = lower.into_iter().map(Into::into).collect();
        Self { layers: Layers { lower, upper_and_work: None }, ..Self::new("overlay", "overlay") }
    }

    /// Gives an overlay its writable layer, and a work directory on the same filesystem.
    pub fn upper(mut self, upper: impl Into<PathBuf>, work: impl Into<PathBuf>) -> Self {
        self.layers.upper_and_work = Some((upper.into(), work.into()));
        self
    }

    /// The options, as for `mount -o`. Those such as `ro` and `nosuid` become the mount's flags, and
    /// one such as `shared` is set once it is attached. Those that only mount(8) reads (`defaults`,
    /// `user`, `nofail`, `_netdev`, `x-*`) are passed to neither the kernel nor a mount program.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Sets and clears flags of the mount. These win over words in the options.
    pub fn flags(self, flags: FlagChange) -> Self {
        Self { flags, ..self }
    }

    /// Makes the mount read-only, and the filesystem too unless it is mounted writable elsewhere.
    /// With `false`, the options and flags decide.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Whether a program does the mounting.
    pub fn helper(self, helper: Helper) -> Self {
        Self { helper, ..self }
    }

    /// As [`Bind::create_target`](crate::Bind::create_target).
    pub fn create_target(self, create_target: bool) -> Self {
        Self { create_target, ..self }
    }

    /// As [`Bind::create_parents`](crate::Bind::create_parents).
    pub fn create_parents(self, create_parents: bool) -> Self {
        Self { create_parents, ..self }
    }

    /// Forces one of the kernel's interfaces. Only the descriptor API gives the kernel's message.
    pub fn api(self, api: Api) -> Self {
        Self { api, ..self }
    }

    /// Its type and source, for messages.
    pub(super) fn name(&self) -> String {
        let source = mask::url_password(self.source.as_bytes());
        format!("{} {}", printable(&self.fs_type), printable(OsStr::from_bytes(&source)))
    }

    /// The flags that were asked for, by any means.
    pub(super) fn stated_flags(&self) -> FlagChange {
        let read_only = if self.read_only { Flags::READ_ONLY } else { Flags::empty() };
        self.options.flags().then(self.flags).set(read_only)
    }

    pub(super) fn attributes(&self) -> Attributes {
        Attributes::default().after(self.stated_flags())
    }

    /// Someone else's message about this mount, on one line and without its secrets. `paths` stay
    /// whole, and so does a source that holds no password.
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
        fields.field("layers", &self.layers).field("flags", &self.stated_flags());
        fields.field("helper", &self.helper).finish_non_exhaustive()
    }
}
