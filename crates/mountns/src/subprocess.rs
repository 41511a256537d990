//! Running another program without a shell, with a deadline, and collecting its output.
//!
//! This is the workspace's only runner. It starts mount helpers here, mkfs and fsck in csinode,
//! and the `docker` client in the command.

use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use std::{env, io};

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

use crate::sys::{Exec, Process};
use crate::{errno, threads, wait};

/// How many bytes are kept from the start of a program's output, and how many from its end.
const KEPT_BYTES: u64 = 1 << 16;

/// Returns the first regular file of this name in `directories`.
///
/// # Errors
///
/// Fails if a lookup fails for another reason than a missing or forbidden directory.
pub fn find_program(
    name: impl AsRef<Path>,
    directories: impl IntoIterator<Item = impl AsRef<Path>>,
) -> io::Result<Option<PathBuf>> {
    let is_not_there = |errno| errno::is_absent(errno) || errno == Errno::ACCESS;
    for directory in directories {
        let path = directory.as_ref().join(&name);
        match fs::metadata(&path) {
            Ok(metadata) if metadata.is_file() => return Ok(Some(path)),
            Err(error) if !Errno::from_io_error(&error).is_some_and(is_not_there) => {
                return Err(error);
            }
            _ => {}
        }
    }
    Ok(None)
}

/// A program to run in a process group of its own.
///
/// Its exit status is known even if the calling program ignores SIGCHLD or reaps every child.
/// Running it requires no thread.
#[derive(Debug)]
pub struct Program<'a> {
    /// The executable. A name without a slash is looked up in `PATH`.
    pub path: PathBuf,
    /// The arguments that follow the program's name.
    pub args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    /// The standard input. The default is `/dev/null`.
    pub stdin: Option<BorrowedFd<'a>>,
    /// The standard output. By default it is collected together with the standard error.
    pub stdout: Option<BorrowedFd<'a>>,
    /// How long to wait for the program to exit after it is killed. The default is five seconds.
    /// With `None`, the program is never killed.
    pub kill_timeout: Option<Duration>,
    /// Mount points that the program should not see. If there are any, it runs in a copy of the
    /// mount namespace in which they are unmounted. If the caller may not create a namespace, or
    /// cannot start a thread, the program runs in the caller's namespace.
    pub hidden_mounts: Vec<PathBuf>,
    /// A file that the program gets as descriptor 3.
    pub(crate) extra: Option<BorrowedFd<'a>>,
    /// Whether the program may leave a daemon behind, which somebody has to reap.
    pub(crate) may_daemonize: bool,
}

/// How a program's run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Termination {
    /// It ended by itself.
    Exited(ExitStatus),
    /// It was killed at the deadline.
    Killed,
    /// The deadline passed, and the program must not be killed or did not exit when it was.
    StillRunning,
}

/// How a program ended, and what it wrote to its standard output and error.
#[derive(Debug)]
pub struct ProgramOutput {
    /// How the program ended.
    pub termination: Termination,
    /// The first and last 64 KiB of the output. The program has run even if this is an error.
    pub output: io::Result<Vec<u8>>,
}

fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}

fn read_both_ends(log: &File) -> io::Result<Vec<u8>> {
    let length = log.metadata()?.len();
    let head = length.min(KEPT_BYTES);
    let tail = (length - head).min(KEPT_BYTES);
    let mut output = vec![0; (head + tail) as usize];
    let (first, last) = output.split_at_mut(head as usize);
    log.read_exact_at(first, 0)?;
    log.read_exact_at(last, length - tail)?;
    Ok(output)
}

impl Program<'_> {
    /// Describes the program at `path`, with this process's environment and no arguments.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let (env, kill_timeout) = (env::vars_os().collect(), Some(Duration::from_secs(5)));
        let (args, stdin, stdout, hidden_mounts, extra, may_daemonize) = Default::default();
        let path = path.into();
        Self { path, args, env, stdin, stdout, kill_timeout, hidden_mounts, extra, may_daemonize }
    }

    /// Adds arguments.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets an environment variable, in addition to those of this process.
    #[must_use]
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.retain(|(other, _)| other != name.as_ref());
        self.env.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    fn resolved_path(&self) -> io::Result<PathBuf> {
        if self.path.as_os_str().as_bytes().contains(&b'/') {
            return Ok(self.path.clone());
        }
        let directories = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        find_program(&self.path, env::split_paths(&directories))?.ok_or(Errno::NOENT.into())
    }

    /// Runs the program until it exits or the deadline passes.
    ///
    /// # Errors
    ///
    /// Fails only if the program did not start.
    pub fn run(self, deadline: Instant) -> io::Result<ProgramOutput> {
        if self.hidden_mounts.is_empty() {
            return self.run_here(deadline);
        }
        threads::on_prepared_thread(|| self.hide_mounts(), || self.run_here(deadline))
    }

    /// Moves the calling thread into a copy of its mount namespace, and unmounts there.
    fn hide_mounts(&self) {
        // A slave receives unmounts from the original namespace, and propagates none back.
        let rslave = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
        if unshare(CloneFlags::CLONE_FS | CloneFlags::CLONE_NEWNS).is_ok()
            && mount_change("/", rslave).is_ok()
        {
            for mount_point in &self.hidden_mounts {
                while unmount(mount_point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_ok() {}
            }
        }
    }

    fn run_here(&self, deadline: Instant) -> io::Result<ProgramOutput> {
        // The output goes to a memfd, not a pipe. A daemon that the program leaves running would
        // hold a pipe open, and if this process were killed, SIGPIPE would kill the program too.
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let log = File::from(rustix::fs::memfd_create("output", flags)?);
        let process = self.start(log.as_fd())?;
        let termination = match wait::until(deadline, || process.status()) {
            Some(status) => {
                process.reap_in_background();
                Termination::Exited(ExitStatus::from_raw(status?))
            }
            None => Self::stop(process, self.kill_timeout),
        };
        let _ = rustix::fs::fcntl_add_seals(&log, SealFlags::GROW);
        Ok(ProgramOutput { termination, output: read_both_ends(&log) })
    }

    /// Starts the program, with its output going to `log`.
    pub(crate) fn start(&self, log: BorrowedFd<'_>) -> io::Result<Process> {
        let null;
        let stdin = match self.stdin {
            Some(stdin) => stdin,
            None => {
                null = File::open("/dev/null")?;
                null.as_fd()
            }
        };
        let args = [self.path.as_os_str()].into_iter().chain(self.args.iter().map(AsRef::as_ref));
        let assign = |(name, value): &(OsString, OsString)| {
            c_string([name.as_os_str(), value].join("=".as_ref()))
        };
        Ok(Process::start(&Exec {
            path: c_string(self.resolved_path()?)?,
            args: args.map(c_string).collect::<io::Result<_>>()?,
            env: self.env.iter().map(assign).collect::<io::Result<_>>()?,
            stdin,
            stdout: self.stdout.unwrap_or(log),
            stderr: log,
            extra: self.extra,
            reaps_orphans: self.may_daemonize && rustix::process::getpid().is_init(),
        })?)
    }

    /// Kills a program that is still running, unless `kill_timeout` is `None`.
    pub(crate) fn stop(process: Process, kill_timeout: Option<Duration>) -> Termination {
        let is_killed = kill_timeout.is_some_and(|timeout| {
            let kill = || {
                process.kill();
                process.status()
            };
            wait::until(Instant::now() + timeout, kill).is_some()
        });
        process.reap_in_background();
        if is_killed { Termination::Killed } else { Termination::StillRunning }
    }
}
