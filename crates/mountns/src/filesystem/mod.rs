//! Mounting new filesystems.

mod compare;
mod helper;
mod kernel;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nodekit_types::text::printable;

pub use self::helper::Helper;
use crate::attach::{
    self, Create, Leftovers, LockedTarget, Mode, Mountable, PreparedMount, Request,
};
use crate::flags::Attributes;
use crate::worker::{self, Queue, QueueKey, RunOptions};
use crate::{
    Api, Error, ErrorKind, FlagChange, Flags, Options, Outcome, Propagation, Remount, Result,
    Target, bytes, failure, mask, threads, vocabulary,
};

/// The directories of an overlay.
#[derive(Clone, Debug, Default)]
struct Layers {
    lower: Vec<PathBuf>,
    upper_and_work: Option<(PathBuf, PathBuf)>,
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
pub struct Filesystem {
    fs_type: String,
    source: OsString,
    options: Options,
    layers: Layers,
    flags: FlagChange,
    read_only: bool,
    helper: Helper,
    create_target: bool,
    create_parents: bool,
    api: Api,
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
    #[must_use]
    pub fn upper(mut self, upper: impl Into<PathBuf>, work: impl Into<PathBuf>) -> Self {
        self.layers.upper_and_work = Some((upper.into(), work.into()));
        self
    }

    /// The options, as for `mount -o`. Those such as `ro` and `nosuid` become the mount's flags, and
    /// one such as `shared` is set once it is attached. Those that only mount(8) reads (`defaults`,
    /// `user`, `nofail`, `_netdev`, `x-*`) are passed to neither the kernel nor a mount program.
    #[must_use]
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Sets and clears flags of the mount. These win over words in the options.
    #[must_use]
    pub fn flags(self, flags: FlagChange) -> Self {
        Self { flags, ..self }
    }

    /// Makes the mount read-only, and the filesystem too unless it is mounted writable elsewhere.
    /// With `false`, the options and flags decide.
    #[must_use]
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Whether a program does the mounting.
    #[must_use]
    pub fn helper(self, helper: Helper) -> Self {
        Self { helper, ..self }
    }

    /// As [`Bind::create_target`](crate::Bind::create_target).
    #[must_use]
    pub fn create_target(self, create_target: bool) -> Self {
        Self { create_target, ..self }
    }

    /// As [`Bind::create_parents`](crate::Bind::create_parents).
    #[must_use]
    pub fn create_parents(self, create_parents: bool) -> Self {
        Self { create_parents, ..self }
    }

    /// Forces one of the kernel's interfaces. Only the descriptor API gives the kernel's message.
    #[must_use]
    pub fn api(self, api: Api) -> Self {
        Self { api, ..self }
    }

    /// Mounts it unless it is there.
    ///
    /// Another type, source or flags is an [`ErrorKind::Conflict`], and so are other layers of an
    /// overlay and another `size` or `mode` of a tmpfs. Other options are not compared, since each
    /// filesystem prints them in its own way. The right mount with a dead server is
    /// [`ErrorKind::Broken`]: [`replace`](Self::replace) it.
    pub fn ensure(&self, target: impl Into<Target>, deadline: Instant) -> Result<Outcome> {
        self.run(target.into(), Mode::Ensure, deadline)
    }

    /// As [`Bind::mount`](crate::Bind::mount): on top of whatever is there.
    pub fn mount(&self, target: impl Into<Target>, deadline: Instant) -> Result<()> {
        self.run(target.into(), Mode::Stack, deadline).map(drop)
    }

    /// As [`Bind::replace`](crate::Bind::replace): in place of the top mount, with no gap.
    pub fn replace(&self, target: impl Into<Target>, deadline: Instant) -> Result<()> {
        self.run(target.into(), Mode::Replace, deadline).map(drop)
    }

    fn run(&self, target: Target, mode: Mode, deadline: Instant) -> Result<Outcome> {
        let shown = target.shown();
        let attempt = || {
            self.check()?;
            let (filesystem, program) = (self.clone(), self.helper.find(&self.fs_type)?);
            // Time to kill the program and undo what it did.
            let grace = Duration::from_secs(if program.is_some() { 5 } else { 0 });
            let needs_thread = self.needs_server(program.is_some());
            let create = Create::new(self.create_target, self.create_parents);
            let request = Request { mode, create, is_dir: true, api: self.api, deadline };
            worker::run(
                QueueKey::new(Queue::Change, &target),
                deadline,
                RunOptions { grace, needs_thread },
                move || {
                    let job = Job { filesystem: &filesystem, target: &target, program, deadline };
                    match attach::attach(&job, &target, &request)? {
                        Outcome::Unchanged => job.finish_earlier_call(),
                        changed => Ok(changed),
                    }
                },
            )
        };
        attempt().map_err(|error| {
            error.at(&shown).during(format_args!("mount {} on {}", self.name(), printable(&shown)))
        })
    }

    fn needs_server(&self, has_program: bool) -> bool {
        has_program || threads::has_server(self.fs_type.as_bytes())
    }

    fn check(&self) -> Result<()> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-+".contains(c);
        const OPERATIONS: [&str; 4] = ["bind", "rbind", "move", "remount"];
        let message = if self.fs_type.is_empty() || !self.fs_type.chars().all(is_plain) {
            "that is not the name of a filesystem type".to_owned()
        } else if self.source.as_bytes().contains(&0) {
            "the source holds a NUL byte".to_owned()
        } else if let Some(word) = OPERATIONS.iter().find(|word| self.options.contains(word)) {
            format!("the option `{word}` asks for another operation than mounting a filesystem")
        } else if let Some((name, _)) =
            self.options.iter().find(|(name, _)| vocabulary::changes_what_is_shown(name.as_bytes()))
        {
            format!("only mount(8) can apply the option {}", printable(name))
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidInput, "invalid-input", message))
    }

    /// Its type and source, for messages.
    fn name(&self) -> String {
        let source = mask::url_password(self.source.as_bytes());
        format!("{} {}", printable(&self.fs_type), printable(OsStr::from_bytes(&source)))
    }

    /// The flags that were asked for, by any means.
    fn stated_flags(&self) -> FlagChange {
        let read_only = if self.read_only { Flags::READ_ONLY } else { Flags::empty() };
        self.options.flags().then(self.flags).set(read_only)
    }

    fn attributes(&self) -> Attributes {
        Attributes::default().after(self.stated_flags())
    }

    /// Someone else's message about this mount, on one line and without its secrets. `paths` stay
    /// whole, and so does a source that holds no password.
    fn scrub(&self, message: &[u8], paths: &[&Path]) -> String {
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

/// One call.
struct Job<'a> {
    filesystem: &'a Filesystem,
    target: &'a Target,
    program: Option<helper::MountProgram>,
    deadline: Instant,
}

impl Job<'_> {
    /// A call that was cut short may have attached the mount without setting its propagation.
    fn finish_earlier_call(&self) -> Result<Outcome> {
        match self.last_propagation() {
            Some(to) => Remount::new().propagation(to).api(self.filesystem.api).ensure(self.target),
            None => Ok(Outcome::Unchanged),
        }
    }
}

impl Mountable for Job<'_> {
    type Found = compare::Found;

    fn prepare(
        &self,
        api: Api,
        locked: Option<&LockedTarget>,
        leftovers: &Leftovers,
    ) -> Result<PreparedMount> {
        match (&self.program, api) {
            (Some(program), _) => {
                program.prepare(self.filesystem, locked, leftovers, self.deadline)
            }
            (None, _) => self.filesystem.prepare(api, leftovers),
        }
    }

    fn needs_server(&self) -> bool {
        self.filesystem.needs_server(self.program.is_some())
    }

    fn last_propagation(&self) -> Option<Propagation> {
        self.filesystem.options.propagation()
    }

    fn inspect(&self, locked: &LockedTarget) -> Result<Self::Found> {
        compare::Found::at(locked)
    }

    fn compare(&self, found: Self::Found) -> Result<()> {
        let target: &Path = &self.target.shown();
        match self.filesystem.difference(&found, self.program.is_some())? {
            Some(difference) => Err(failure::conflict(target, difference)),
            None => found.check_alive(),
        }
    }
}
