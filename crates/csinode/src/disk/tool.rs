//! Finding blkid, mkfs, fsck and the resize tools, and turning their results into errors. The
//! subprocess runner of mountns runs them.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Instant;

use mountns::MountTable;
use mountns::shared::{MountIndex, Program, Termination, find_program};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use super::unrelated_mounts;
use crate::{Error, ErrorKind, FsType, Result};

/// How many bytes from the end of a tool's output go into a message.
const SHOWN_BYTES: usize = 600;

/// One run of blkid, mkfs, fsck or a resize tool.
pub(super) struct Tool {
    name: &'static str,
    program: Program<'static>,
    reads_mount_table: bool,
    /// A mount that the tool needs, although its arguments do not name it.
    needed_mount: Option<PathBuf>,
}

pub(super) struct Finished {
    name: &'static str,
    status: ExitStatus,
    pub(super) output: String,
}

impl Tool {
    pub(super) fn new(name: &'static str, package: &str) -> Result<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let directories = env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
        let found = find_program(name, directories.filter(|it| it.is_absolute()));
        let Some(path) = found.map_err(|error| Error::io("look for", name, error))? else {
            let (name, fix) = (Path::new(name), format!("install {package} in the plugin's image"));
            return Err(Error::precondition("program-missing", name, "is not on PATH", &fix));
        };
        let program = Program::new(path).env("LC_ALL", "C");
        Ok(Self { name, program, reads_mount_table: false, needed_mount: None })
    }

    pub(super) fn args(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self { program: self.program.args(args), ..self }
    }

    pub(super) fn needing_mount(self, path: &Path) -> Self {
        Self { needed_mount: Some(path.to_owned()), ..self }
    }

    /// Lets the tool run past the deadline, because interrupting it would damage the filesystem.
    pub(super) fn never_killed(mut self) -> Self {
        self.program.kill_timeout = None;
        self
    }

    /// Runs the tool with the locked device as its standard input. The lock then lasts as long as
    /// the tool does, even if this process is killed.
    pub(super) fn run(self, lock: &File, deadline: Instant) -> Result<Finished> {
        let (name, mut program) = (self.name, self.program);
        if Instant::now() >= deadline {
            return Err(Error::new(ErrorKind::TimedOut, format!("no time was left to run {name}")));
        }
        program.stdin = Some(lock.as_fd());
        let has_server = || MountIndex::of_current(|all| Ok(all.has_server())).unwrap_or(true);
        if self.reads_mount_table && has_server() {
            let needed = program.args.iter().map(Path::new).chain([&*program.path]);
            let needed: Vec<_> = needed.chain(self.needed_mount.as_deref()).collect();
            program.hidden_mounts = unrelated_mounts::to_hide(&MountTable::current()?, &needed);
        }
        let finished = program.run(deadline).map_err(|error| Error::io("run", name, error))?;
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
                let message = format!("{name} is still running, and keeps the device locked");
                Err(Error::new(ErrorKind::StillRunning, message))
            }
        }
    }
}

impl Finished {
    pub(super) fn code(&self) -> Option<i32> {
        self.status.code()
    }

    /// Returns the exit status and the end of the output, on one line.
    pub(super) fn summary(&self) -> String {
        let lines = self.output.lines().map(str::trim).filter(|line| !line.is_empty());
        let text = lines.collect::<Vec<_>>().join("; ");
        let end = OsStr::from_bytes(&text.as_bytes()[text.len().saturating_sub(SHOWN_BYTES)..]);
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
    pub(super) fn tool(self, name: &'static str) -> Result<Tool> {
        let package = match self {
            Self::Ext3 | Self::Ext4 => "e2fsprogs",
            Self::Xfs => "xfsprogs",
            Self::Btrfs => "btrfs-progs",
        };
        Ok(Tool { reads_mount_table: true, ..Tool::new(name, package)? })
    }

    /// Returns the mkfs command. Discarding is turned off: it would erase the markers of a format
    /// in progress, and a blank device has no blocks to free.
    pub(super) fn mkfs(self, overwrite: bool) -> Result<Tool> {
        let (name, usual, force): (_, &[&str], _) = match self {
            Self::Ext3 => ("mkfs.ext3", &["-q", "-m0", "-E", "nodiscard"], "-F"),
            Self::Ext4 => ("mkfs.ext4", &["-q", "-m0", "-E", "nodiscard"], "-F"),
            Self::Xfs => ("mkfs.xfs", &["-q", "-K"], "-f"),
            Self::Btrfs => ("mkfs.btrfs", &["-q", "-K"], "-f"),
        };
        Ok(self.tool(name)?.args(usual).args(overwrite.then_some(force)))
    }
}
