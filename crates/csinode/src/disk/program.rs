//! Running a filesystem's tools: arguments and no shell, a deadline, and the device's lock.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, thread};

use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};
use rustix::fs::MemfdFlags;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{Error, ErrorKind, Result, wait};

/// How much of the end of a program's output is read, and how much of that goes in a message.
const READ: u64 = 1 << 16;
const SHOWN: usize = 600;

pub(super) struct Program {
    name: &'static str,
    command: Command,
    may_be_killed: bool,
}

pub(super) struct Finished {
    name: &'static str,
    status: ExitStatus,
    pub(super) output: String,
}

fn find(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    directories.filter(|it| it.is_absolute()).map(|it| it.join(name)).find(|it| it.is_file())
}

impl Program {
    pub(super) fn new(name: &'static str, package: &str) -> Result<Self> {
        let path = find(name).ok_or_else(|| {
            let fix = format!("install {package} in the plugin's image");
            let (name, fault) = (Path::new(name), "is not on PATH");
            Error::refusal(ErrorKind::Precondition, "program-missing", name, fault, fix)
        })?;
        let mut command = Command::new(path);
        command.env("LC_ALL", "C").process_group(0);
        Ok(Self { name, command, may_be_killed: true })
    }

    pub(super) fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// For work that would damage the filesystem if it stopped half way.
    pub(super) fn never_killed(self) -> Self {
        Self { may_be_killed: false, ..self }
    }

    /// Runs it with the locked device as its standard input, so that the lock lasts as long as the
    /// program does, whatever becomes of this process.
    pub(super) fn run(mut self, lock: &File, deadline: Instant) -> Result<Finished> {
        let name = self.name;
        if Instant::now() >= deadline {
            return Err(Error::new(ErrorKind::TimedOut, format!("no time was left to run {name}")));
        }
        let failed = |error| Error::io("run", name, error);
        // Not a pipe: if this process were killed, writing to that would kill the program too.
        let log = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC);
        let log = File::from(log.map_err(|errno| failed(errno.into()))?);
        let copy = |file: &File| file.try_clone().map_err(failed);
        self.command.stdin(copy(lock)?).stdout(copy(&log)?).stderr(copy(&log)?);
        let mut child = self.command.spawn().map_err(failed)?;
        let Some(status) = wait::until(deadline, || child.try_wait().map_err(failed))? else {
            return Err(self.stop(child));
        };
        let length = log.metadata().map_err(failed)?.len();
        let mut output = vec![0; length.min(READ) as usize];
        log.read_exact_at(&mut output, length.saturating_sub(READ)).map_err(failed)?;
        Ok(Finished { name, status, output: String::from_utf8_lossy(&output).into_owned() })
    }

    fn stop(&self, mut child: Child) -> Error {
        let name = self.name;
        if self.may_be_killed {
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            let patience = Instant::now() + Duration::from_secs(5);
            if let Ok(Some(_)) = wait::until(patience, || Ok(child.try_wait().unwrap_or(None))) {
                return Error::new(
                    ErrorKind::TimedOut,
                    format!("{name} was killed at the deadline"),
                );
            }
        }
        let _ = thread::Builder::new().spawn(move || child.wait());
        let message = format!("{name} is still running, and keeps the device locked until it ends");
        Error::new(ErrorKind::StillRunning, message)
    }
}

impl Finished {
    pub(super) fn code(&self) -> Option<i32> {
        self.status.code()
    }

    /// Its status and its last words, on one line.
    pub(super) fn story(&self) -> String {
        let lines = self.output.lines().map(str::trim).filter(|line| !line.is_empty());
        let said = lines.collect::<Vec<_>>().join("; ");
        let end = OsStr::from_bytes(&said.as_bytes()[said.len().saturating_sub(SHOWN)..]);
        let story = format!("{} ended with {}: {}", self.name, self.status, printable(end));
        story.trim_end_matches(['.', ':', ' ']).to_owned()
    }

    pub(super) fn failure(&self) -> Error {
        let finding = Finding::new(Severity::Error, "program-failed", self.story());
        Error::from_finding(ErrorKind::Other, finding)
    }

    pub(super) fn success(self) -> Result<()> {
        if self.status.success() { Ok(()) } else { Err(self.failure()) }
    }
}
