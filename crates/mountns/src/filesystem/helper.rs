//! Mounting through a `mount.TYPE` program.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use nodekit_types::text::printable;
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mount::UnmountFlags;
use rustix::process::{Pid, Signal};

use super::Filesystem;
use crate::attach::{Ready, Site, Stage};
use crate::{Api, Error, ErrorKind, FlagChange, MountStatus, Options, Result, wait};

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

pub(super) struct Program {
    path: PathBuf,
    /// It serves the main type, and has to be told the subtype.
    needs_type: bool,
}

impl Helper {
    pub(super) fn find(&self, fs_type: &str) -> Option<Program> {
        let installed = |name: &str| {
            let paths =
                ["/sbin", "/usr/sbin"].map(|dir| PathBuf::from(format!("{dir}/mount.{name}")));
            let path = paths.into_iter().find(|path| path.is_file())?;
            Some(Program { path, needs_type: name != fs_type })
        };
        match self {
            Self::Auto => installed(fs_type).or_else(|| installed(fs_type.split_once('.')?.0)),
            Self::Never => None,
            Self::Program(path) => Some(Program { path: path.clone(), needs_type: false }),
        }
    }
}

impl Program {
    /// Mounts on `site` if there is one, and otherwise on a stage.
    pub(super) fn make_ready(
        &self,
        filesystem: &Filesystem,
        site: Option<&Site>,
        deadline: Instant,
    ) -> Result<Ready> {
        let Some(site) = site else {
            let stage = Stage::new(true)?;
            self.run(filesystem, stage.path(), deadline)?;
            self.check_mounted(
                MountStatus::of_fd(stage.open()?.as_fd(), Api::Auto)?.is_mount_point(),
            )?;
            return Ok(Ready::Staged(stage));
        };
        if let Err(error) = self.run(filesystem, &site.spot.absolute()?, deadline) {
            // The target was bare and is locked, so a mount on it is the program's.
            let is_left = site.spot.is_mount_point().unwrap_or(false)
                && site.spot.unmount(UnmountFlags::DETACH).is_err();
            return Err(if is_left { error.leaving("the program's mount") } else { error });
        }
        self.check_mounted(site.spot.is_mount_point()?).map(|()| Ready::InPlace)
    }

    fn failed(&self, kind: ErrorKind, code: &'static str, how: impl std::fmt::Display) -> Error {
        Error::new(kind, code, format!("{} {how}", printable(&self.path)))
    }

    fn check_mounted(&self, is_mounted: bool) -> Result<()> {
        match is_mounted {
            true => Ok(()),
            false => Err(self.failed(
                ErrorKind::Other,
                "program-failed",
                "succeeded and mounted nothing",
            )),
        }
    }

    fn command(&self, filesystem: &Filesystem, target: &Path) -> Result<Command> {
        if filesystem.source.as_bytes().starts_with(b"-") {
            let how = "would take a source that starts with a dash for a flag";
            return Err(self.failed(ErrorKind::InvalidInput, "invalid-input", how));
        }
        let words = Options::parse(filesystem.stated_flags().words())?;
        let options = filesystem.options.without(FlagChange::is_word).then(words);
        if let Some(name) = options.quoted_comma() {
            let how = format!("would split the value of {} at its comma", printable(name));
            return Err(self.failed(ErrorKind::InvalidInput, "invalid-input", how));
        }
        let options = options.expose();
        if options.len() >= rustix::param::page_size() {
            let how = "would hand the kernel more than a page of options, which it cuts short";
            return Err(self.failed(ErrorKind::TooLarge, "options-too-long", how));
        }
        let mut command = Command::new(&self.path);
        command.arg(&filesystem.source).arg(target);
        if !options.is_empty() {
            command.arg("-o").arg(options);
        }
        if self.needs_type {
            command.args(["-t", &filesystem.fs_type]);
        }
        Ok(command)
    }

    fn run(&self, filesystem: &Filesystem, target: &Path, deadline: Instant) -> Result<()> {
        // Not a pipe: a server that the program leaves running would hold that open.
        let log =
            rustix::fs::memfd_create("mount", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING);
        let log = File::from(log.map_err(Error::os)?);
        let output = || log.try_clone().map_err(Error::io);
        let mut command = self.command(filesystem, target)?;
        command.stdin(Stdio::null()).stdout(output()?).stderr(output()?).process_group(0);
        let mut child = command.spawn().map_err(|error| Error::io(error).at(&self.path))?;
        let status = wait::until(deadline, || child.try_wait().transpose());
        if status.is_none() {
            let _ = rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL);
            let _ = child.kill();
            let _ = child.wait();
        }
        let _ = rustix::fs::fcntl_add_seals(&log, SealFlags::GROW);
        let said = || {
            // Far more than is shown, so that no secret is cut in two and missed.
            let mut said = vec![0; 1 << 16];
            let length = log.read_at(&mut said, 0).unwrap_or(0);
            Some(filesystem.scrub(&said[..length])).filter(|said| !said.is_empty())
        };
        let (kind, code, how) = match status.transpose().map_err(Error::io)? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => (ErrorKind::Other, "program-failed", format!("failed ({status})")),
            None => (ErrorKind::TimedOut, "timed-out", "was killed at the deadline".to_owned()),
        };
        Err(self.failed(kind, code, said().map_or(how.clone(), |said| format!("{how}: {said}"))))
    }
}
