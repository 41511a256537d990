//! The description of a program to start in a cgroup.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fmt};

use rustix::fs::{Gid, Uid};

use crate::sys::start::Exec;

/// Where a program is looked for if `PATH` is not set.
pub(super) const DEFAULT_PATH: &str = "/usr/local/bin:/bin:/usr/bin";

/// A program for [`Cgroup::start`](crate::Cgroup::start), with its arguments and surroundings.
///
/// Whatever is not set is inherited. As with [`Command`](std::process::Command), the program starts
/// with no signal blocked, and with the default action for `SIGPIPE`.
///
/// ```no_run
/// use cgroupv2::{Cgroup, Program};
///
/// let log = std::fs::File::create("/var/log/worker.log")?;
/// let worker = Program::new("worker").args(["--port", "8080"]).env("MODE", "fast").stdout(log);
/// let process = Cgroup::open("/sys/fs/cgroup/job")?.start(&worker)?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Program {
    pub(super) name: OsString,
    args: Vec<OsString>,
    inherits_env: bool,
    env: BTreeMap<OsString, OsString>,
    pub(super) directory: Option<PathBuf>,
    streams: [Option<Arc<OwnedFd>>; 3],
    user: Option<(u32, u32)>,
    new_session: bool,
}

impl Program {
    /// Describes a program with no arguments. A name without a slash is looked for in the `PATH` of
    /// the program's environment. A relative path starts at its working directory.
    pub fn new(name: impl Into<OsString>) -> Self {
        let (name, (args, env, directory, streams, user)) = (name.into(), Default::default());
        Self { name, args, inherits_env: true, env, directory, streams, user, new_session: false }
    }

    /// Adds an argument.
    pub fn arg(self, arg: impl Into<OsString>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Sets whether the caller's environment variables are passed on. The default is `true`.
    pub fn inherit_env(self, inherits_env: bool) -> Self {
        Self { inherits_env, ..self }
    }

    /// Sets the working directory. It is entered after the [`user`](Self::user) has been set.
    pub fn current_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { directory: Some(directory.into()), ..self }
    }

    /// Sets standard input. The file stays open until this value and its clones are dropped, so the
    /// other end of a pipe sees no end of file before that.
    pub fn stdin(self, file: impl Into<OwnedFd>) -> Self {
        self.stream(0, file.into())
    }

    /// Sets standard output, like [`stdin`](Self::stdin).
    pub fn stdout(self, file: impl Into<OwnedFd>) -> Self {
        self.stream(1, file.into())
    }

    /// Sets standard error, like [`stdin`](Self::stdin).
    pub fn stderr(self, file: impl Into<OwnedFd>) -> Self {
        self.stream(2, file.into())
    }

    fn stream(mut self, number: usize, file: OwnedFd) -> Self {
        self.streams[number] = Some(Arc::new(file));
        self
    }

    /// Runs the program as this user and group, with no supplementary groups. Requires `CAP_SETUID`
    /// and `CAP_SETGID`.
    ///
    /// The caller's address space is then copied, so that no process of another user shares it.
    pub fn user(self, uid: u32, gid: u32) -> Self {
        Self { user: Some((uid, gid)), ..self }
    }

    /// Starts a new session, so that no signal to the caller's terminal or process group reaches the
    /// program.
    #[doc(alias = "setsid")]
    pub fn new_session(self, new_session: bool) -> Self {
        Self { new_session, ..self }
    }

    /// Converts the description for the child. The error says what is invalid, and quotes no value.
    pub(super) fn prepare(&self) -> Result<Exec<'_>, &'static str> {
        if self.env.keys().any(|name| name.is_empty() || name.as_bytes().contains(&b'=')) {
            return Err("the name of an environment variable is empty or contains =");
        }
        // To setresuid(2) this number means "leave it as it is".
        if self.user.is_some_and(|(uid, gid)| uid == u32::MAX || gid == u32::MAX) {
            return Err("4294967295 is not a user or group id");
        }
        let inherited = self.inherits_env.then(env::vars_os).into_iter().flatten();
        let inherited = inherited.filter(|(name, _)| !self.env.contains_key(name));
        let env: Vec<_> = inherited.chain(self.env.clone()).collect();
        let search = env.iter().find(|(name, _)| name == "PATH").map(|(_, list)| list.as_os_str());
        let paths = candidates(&self.name, [search.unwrap_or(DEFAULT_PATH.as_ref())]);
        let assignment = |(name, value): &(OsString, OsString)| {
            c_string([name.as_bytes(), b"=", value.as_bytes()].concat())
        };
        let text = |text: &OsStr| c_string(text.as_bytes().to_vec());
        Ok(Exec {
            paths: paths.iter().map(|path| text(path.as_ref())).collect::<Result<_, _>>()?,
            args: [&self.name]
                .into_iter()
                .chain(&self.args)
                .map(|arg| text(arg))
                .collect::<Result<_, _>>()?,
            env: env.iter().map(assignment).collect::<Result<_, _>>()?,
            directory: self.directory.as_ref().map(|path| text(path.as_ref())).transpose()?,
            streams: self.streams.each_ref().map(|file| file.as_ref().map(AsFd::as_fd)),
            user: self.user.map(|(uid, gid)| (Uid::from_raw(uid), Gid::from_raw(gid))),
            new_session: self.new_session,
        })
    }
}

fn c_string(bytes: Vec<u8>) -> Result<CString, &'static str> {
    CString::new(bytes).map_err(|_| "a path, an argument or an environment variable contains a NUL")
}

/// Returns the paths at which execvp(3) looks for `name`, given these values of `PATH`.
pub(super) fn candidates<'a>(
    name: &OsStr,
    lists: impl IntoIterator<Item = &'a OsStr>,
) -> Vec<PathBuf> {
    if name.is_empty() || name.as_bytes().contains(&b'/') {
        return vec![name.into()];
    }
    lists.into_iter().flat_map(env::split_paths).map(|directory| directory.join(name)).collect()
}

/// It leaves out the arguments and the environment, which may hold secrets.
impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("name", &self.name).finish_non_exhaustive()
    }
}
