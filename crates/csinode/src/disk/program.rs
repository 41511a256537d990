//! Running a filesystem's tools, each with the device's lock.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Instant;

use mountns::shared::{self, Termination};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use super::namespace;
use crate::{Error, ErrorKind, FsType, Result};

/// How much of the end of a program's output goes in a message.
const SHOWN: usize = 600;

pub(super) struct Program {
    name: &'static str,
    path: PathBuf,
    args: Vec<OsString>,
    may_be_killed: bool,
    reads_the_mount_table: bool,
    mount_point: Option<PathBuf>,
}

pub(super) struct Finished {
    name: &'static str,
    status: ExitStatus,
    pub(super) output: String,
}

impl Program {
    pub(super) fn new(name: &'static str, package: &str) -> Result<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let directories = env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
        let found = shared::find_program(name, directories.filter(|it| it.is_absolute()));
        let Some(path) = found.map_err(|error| Error::io("look for", name, error))? else {
            let fix = format!("install {package} in the plugin's image");
            let (kind, name) = (ErrorKind::Precondition, Path::new(name));
            return Err(Error::refusal(kind, "program-missing", name, "is not on PATH", fix));
        };
        let (args, mount_point) = Default::default();
        Ok(Self {
            name,
            path,
            args,
            may_be_killed: true,
            reads_the_mount_table: false,
            mount_point,
        })
    }

    pub(super) fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub(super) fn reading_the_mount_table(self) -> Self {
        Self { reads_the_mount_table: true, ..self }
    }

    /// Says that it needs the mount at `path`, which its arguments do not name.
    pub(super) fn needing(self, path: &Path) -> Self {
        Self { mount_point: Some(path.to_owned()), ..self }
    }

    /// For work that would damage the filesystem if it stopped half way.
    pub(super) fn never_killed(self) -> Self {
        Self { may_be_killed: false, ..self }
    }

    /// Runs it with the locked device as its standard input, so that the lock lasts as long as the
    /// program does, whatever becomes of this process.
    pub(super) fn run(self, lock: &File, deadline: Instant) -> Result<Finished> {
        let name = self.name;
        if Instant::now() >= deadline {
            return Err(Error::new(ErrorKind::TimedOut, format!("no time was left to run {name}")));
        }
        let run = || {
            let mut program = shared::Program::new(&self.path).args(&self.args).env("LC_ALL", "C");
            if !self.may_be_killed {
                program = program.kill_timeout(None);
            }
            program.stdin(lock.as_fd()).run(deadline)
        };
        let needed = self.args.iter().map(Path::new).chain([&*self.path]);
        let needed: Vec<_> = needed.chain(self.mount_point.as_deref()).collect();
        let finished =
            if self.reads_the_mount_table { namespace::from_servers(&needed, run)? } else { run() };
        let finished = finished.map_err(|error| Error::io("run", name, error))?;
        match finished.termination {
            Termination::Exited(status) => {
                let output =
                    finished.output.map_err(|e| Error::io("read the output of", name, e))?;
                Ok(Finished { name, status, output: String::from_utf8_lossy(&output).into_owned() })
            }
            Termination::Killed => {
                Err(Error::new(ErrorKind::TimedOut, format!("{name} was killed at the deadline")))
            }
            Termination::StillRunning => {
                let message =
                    format!("{name} is still running, and keeps the device locked until it ends");
                Err(Error::new(ErrorKind::StillRunning, message))
            }
        }
    }
}

impl Finished {
    pub(super) fn code(&self) -> Option<i32> {
        self.status.code()
    }

    /// Its status and its last words, on one line.
    pub(super) fn summary(&self) -> String {
        let lines = self.output.lines().map(str::trim).filter(|line| !line.is_empty());
        let said = lines.collect::<Vec<_>>().join("; ");
        let end = OsStr::from_bytes(&said.as_bytes()[said.len().saturating_sub(SHOWN)..]);
        let summary = format!("{} ended with {}: {}", self.name, self.status, printable(end));
        summary.trim_end_matches(['.', ':', ' ']).to_owned()
    }

    pub(super) fn failure(&self) -> Error {
        let finding = Finding::new(Severity::Error, "program-failed", self.summary());
        Error::from_finding(ErrorKind::Other, finding)
    }

    pub(super) fn success(self) -> Result<()> {
        if self.status.success() { Ok(()) } else { Err(self.failure()) }
    }
}

impl FsType {
    pub(super) fn program(self, name: &'static str) -> Result<Program> {
        let package = match self {
            Self::Ext3 | Self::Ext4 => "e2fsprogs",
            Self::Xfs => "xfsprogs",
            Self::Btrfs => "btrfs-progs",
        };
        Program::new(name, package).map(Program::reading_the_mount_table)
    }

    /// Its mkfs. None discards: that would erase the marks of a format in progress, and a blank
    /// device has nothing to give back.
    pub(super) fn mkfs(self, overwrite: bool) -> Result<Program> {
        let (name, usual, force): (_, &[&str], _) = match self {
            Self::Ext3 => ("mkfs.ext3", &["-q", "-m0", "-E", "nodiscard"], "-F"),
            Self::Ext4 => ("mkfs.ext4", &["-q", "-m0", "-E", "nodiscard"], "-F"),
            Self::Xfs => ("mkfs.xfs", &["-q", "-K"], "-f"),
            Self::Btrfs => ("mkfs.btrfs", &["-q", "-K"], "-f"),
        };
        Ok(self.program(name)?.args(usual).args(overwrite.then_some(force)))
    }
}
