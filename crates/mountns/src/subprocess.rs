//! Running another program: arguments and no shell, a deadline, and its output.

use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use std::{env, io, thread};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::io::Errno;

use crate::sys::{Exec, Process};
use crate::{errno, wait};

/// How much of each end of a program's output is kept.
const KEPT: u64 = 1 << 16;

/// The first regular file of this name in `directories`.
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
/// Its exit status is learnt even if the host program ignores SIGCHLD or reaps every child.
#[derive(Debug)]
pub struct Program<'a> {
    path: PathBuf,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    stdin: Option<BorrowedFd<'a>>,
    kill_timeout: Option<Duration>,
}

/// How a program's run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Termination {
    /// It ended by itself.
    Exited(ExitStatus),
    /// It was killed at the deadline.
    Killed,
    /// The deadline passed, and it may not or cannot be killed.
    StillRunning,
}

/// A program's ending, with both ends of what it wrote to its standard output and error.
#[derive(Debug)]
pub struct ProgramOutput {
    /// How it ended.
    pub termination: Termination,
    /// What it wrote, or why that cannot be read. The program has run either way.
    pub output: io::Result<Vec<u8>>,
}

fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}

fn read_both_ends(log: &File) -> io::Result<Vec<u8>> {
    let length = log.metadata()?.len();
    let head = length.min(KEPT);
    let tail = (length - head).min(KEPT);
    let mut output = vec![0; (head + tail) as usize];
    let (first, last) = output.split_at_mut(head as usize);
    log.read_exact_at(first, 0)?;
    log.read_exact_at(last, length - tail)?;
    Ok(output)
}

impl<'a> Program<'a> {
    /// The program at `path`. A name without a slash is looked for on `PATH`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let (env, kill_timeout) = (env::vars_os().collect(), Some(Duration::from_secs(5)));
        Self { path: path.into(), args: Vec::new(), env, stdin: None, kill_timeout }
    }

    /// Adds arguments.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets a variable, beside those of this process.
    #[must_use]
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.retain(|(other, _)| other != name.as_ref());
        self.env.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Sets its standard input, which is otherwise empty.
    #[must_use]
    pub fn stdin(self, stdin: BorrowedFd<'a>) -> Self {
        Self { stdin: Some(stdin), ..self }
    }

    /// Sets how long to wait for it to die once it is killed: five seconds unless set. With `None`
    /// it is never killed.
    #[must_use]
    pub fn kill_timeout(self, kill_timeout: Option<Duration>) -> Self {
        Self { kill_timeout, ..self }
    }

    fn resolved_path(&self) -> io::Result<PathBuf> {
        if self.path.as_os_str().as_bytes().contains(&b'/') {
            return Ok(self.path.clone());
        }
        let directories = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        find_program(&self.path, env::split_paths(&directories))?.ok_or(Errno::NOENT.into())
    }

    /// Runs it until it ends or the deadline passes. An error means that it did not start.
    pub fn run(self, deadline: Instant) -> io::Result<ProgramOutput> {
        // A pipe would not do. A server that the program leaves running would hold it open, and if
        // this process were killed, writing to it would kill the program too.
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let log = File::from(rustix::fs::memfd_create("output", flags)?);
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
        let process = Process::start(&Exec {
            path: c_string(self.resolved_path()?)?,
            args: args.map(c_string).collect::<io::Result<_>>()?,
            env: self.env.iter().map(assign).collect::<io::Result<_>>()?,
            stdin,
            output: log.as_fd(),
        })?;
        let termination = match wait::until(deadline, || process.status()) {
            Some(status) => Termination::Exited(ExitStatus::from_raw(status?)),
            None => self.stop(process),
        };
        let _ = rustix::fs::fcntl_add_seals(&log, SealFlags::GROW);
        Ok(ProgramOutput { termination, output: read_both_ends(&log) })
    }

    fn stop(&self, process: Process) -> Termination {
        if let Some(kill_timeout) = self.kill_timeout {
            process.kill();
            if wait::until(Instant::now() + kill_timeout, || process.status()).is_some() {
                return Termination::Killed;
            }
        }
        // Without a thread it is left as a zombie, which does no harm to the work.
        let _ = thread::Builder::new().spawn(move || {
            while process.status().is_none() {
                thread::sleep(Duration::from_millis(200));
            }
        });
        Termination::StillRunning
    }
}
