//! The description of a mount program that has a command line of its own, as FUSE daemons do.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nodekit_types::Secret;
use nodekit_types::shared::Callback;

use crate::secret_parts::secret_parts;

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Argument {
    Text(OsString),
    Target,
    Options,
}

pub(super) type Log = Callback<dyn Fn(&str) + Send + Sync>;

/// A mount program with its arguments and its secrets, for [`Helper::Command`](crate::Helper).
///
/// The program mounts on a private directory that is removed afterwards. The mount gets its flags
/// there, whether or not the program knows them, and is then attached at the target. So a daemon
/// that exits can never unmount the target, and leaves a broken mount there. A FUSE daemon exits by
/// itself once its last mount is gone, and is then reaped. A program that keeps using the path of
/// its mount point needs [`Helper::Program`](crate::Helper) instead.
///
/// `Debug` shows only the program.
///
/// ```
/// use mountns::{Filesystem, Helper, HelperCommand};
///
/// let sshfs = HelperCommand::new("sshfs")
///     .args(["-f", "-o", "password_stdin", "me@filer:/data"])
///     .target_arg()
///     .options_arg()
///     .stdin("hunter2\n")
///     .foreground(true)
///     .log(|line| eprintln!("sshfs: {line}"));
/// let share = Filesystem::new("fuse.sshfs", "me@filer:/data").helper(Helper::Command(sshfs.into()));
/// ```
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct HelperCommand {
    pub(crate) program: PathBuf,
    pub(super) args: Vec<Argument>,
    pub(super) env: Vec<(OsString, Secret<OsString>)>,
    pub(super) stdin: Option<Secret<Vec<u8>>>,
    pub(super) secret_file: Option<Secret<Vec<u8>>>,
    pub(super) foreground: bool,
    pub(super) log: Option<Log>,
    /// Further texts to mask in the program's output.
    pub(crate) masked: Vec<Secret>,
}

impl HelperCommand {
    /// The path at which the program finds the [`secret_file`](Self::secret_file).
    pub const SECRET_FILE: &str = "/proc/self/fd/3";

    /// Describes a program with no arguments. A name without a slash is looked up in `PATH`.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        let (args, env, stdin, secret_file, foreground, log, masked) = Default::default();
        Self { program: program.into(), args, env, stdin, secret_file, foreground, log, masked }
    }

    /// Adds arguments. Other users can read them, so they must hold no secret.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| Argument::Text(arg.as_ref().to_owned())));
        self
    }

    /// Adds the directory to mount on as the next argument. By default it is the last one.
    pub fn target_arg(mut self) -> Self {
        self.args.push(Argument::Target);
        self
    }

    /// Adds `-o` and the filesystem's options as the next arguments, if there are any options.
    /// Without this, a mount with options other than the per-mount flags is refused.
    pub fn options_arg(mut self) -> Self {
        self.args.push(Argument::Options);
        self
    }

    /// Sets an environment variable, in addition to those of this process. Its value is masked in
    /// the program's output.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), Secret::new(value.into())));
        self
    }

    /// Sets what the program reads from its standard input. It is masked in the program's output.
    pub fn stdin(self, contents: impl Into<Vec<u8>>) -> Self {
        Self { stdin: Some(Secret::new(contents.into())), ..self }
    }

    /// Gives the program a file with mode 0600 that exists only in memory, as descriptor 3 and at
    /// [`SECRET_FILE`](Self::SECRET_FILE). Its lines and the passwords in them are masked in the
    /// program's output.
    pub fn secret_file(self, contents: impl Into<Vec<u8>>) -> Self {
        Self { secret_file: Some(Secret::new(contents.into())), ..self }
    }

    /// Declares that the program keeps running to serve the mount. The call then returns as soon as
    /// the mount answers. By default it waits for the program to exit.
    pub fn foreground(self, foreground: bool) -> Self {
        Self { foreground, ..self }
    }

    /// Sets a function that receives each line of the program's output for as long as it runs, and
    /// for a program in the foreground a last line that says how it ended.
    ///
    /// Secrets are masked and control characters are escaped. The program never waits for the
    /// function: what does not fit in a pipe is dropped, as it is after this process has exited.
    pub fn log(self, log: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { log: Some(Callback::new(Box::new(log))), ..self }
    }

    /// Returns the texts to mask.
    pub(super) fn secrets(&self) -> impl Iterator<Item = &[u8]> {
        let files = self.stdin.iter().chain(&self.secret_file).map(|it| &it.expose()[..]);
        let values = self.env.iter().map(|(_, value)| value.expose().as_bytes());
        let texts = files.chain(values).chain(self.masked.iter().map(|it| it.expose().as_bytes()));
        texts.flat_map(secret_parts)
    }
}

impl fmt::Debug for HelperCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HelperCommand").field("program", &self.program).finish_non_exhaustive()
    }
}
