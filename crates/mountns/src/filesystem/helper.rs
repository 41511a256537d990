//! Mounting with a helper program: `mount.TYPE`, or one with a command line of its own.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use nodekit_types::text::printable;

use super::command::Argument;
use super::{Filesystem, Helper, HelperCommand};
use crate::attach::{LockedTarget, PreparedMount, Request, ScratchMount};
use crate::daemon::{Daemon, memory_file};
use crate::setattr::set_flags;
use crate::subprocess::{Program, Termination, find_program};
use crate::{Api, Error, ErrorKind, Health, MountStatus, Options, Result, threads};

/// The types whose `mount.TYPE` passes every flag to the kernel. Some of them keep records by the
/// path of the target, so they must be given the real one.
const PASS_FLAGS_ON: [&str; 7] = ["ceph", "cifs", "efs", "lustre", "nfs", "nfs4", "smb3"];

pub(super) struct MountHelper {
    path: PathBuf,
    /// The helper is for the main type, as `mount.fuse` is, and must be told the subtype.
    needs_type: bool,
}

impl Helper {
    pub(super) fn find(&self, fs_type: &str) -> Result<Option<MountHelper>> {
        match self {
            Self::Auto => Self::find_installed(fs_type),
            Self::Never => Ok(None),
            Self::Program(path) => Ok(Some(MountHelper { path: path.clone(), needs_type: false })),
            Self::Command(command) => {
                Ok(Some(MountHelper { path: command.program.clone(), needs_type: false }))
            }
        }
    }

    fn find_installed(fs_type: &str) -> Result<Option<MountHelper>> {
        let main_type = fs_type.split_once('.').map(|(main_type, _)| main_type);
        for name in [fs_type].into_iter().chain(main_type) {
            let found = find_program(format!("mount.{name}"), ["/sbin", "/usr/sbin"]);
            if let Some(path) = found.map_err(|error| Error::io(error).at("/sbin"))? {
                return Ok(Some(MountHelper { path, needs_type: name != fs_type }));
            }
        }
        Ok(None)
    }
}

/// Whether a helper can mount on the target itself. A later change of flags would not reach the
/// copies that propagation has made by then.
fn may_mount_in_place(filesystem: &Filesystem, locked: &LockedTarget) -> Result<bool> {
    Ok(match filesystem.helper {
        Helper::Command(_) => false,
        Helper::Auto if PASS_FLAGS_ON.contains(&&*filesystem.fs_type) => true,
        _ if filesystem.requested_flags().without_clearing().is_empty() => true,
        _ => !MountStatus::of_fd(&locked.fd, Api::Auto)?.propagation().is_shared(),
    })
}

/// Whether a daemon has mounted on `path`, and has begun to answer requests.
fn is_served(path: &Path, deadline: Instant) -> Result<bool> {
    if !crate::is_mount_point(path)? {
        return Ok(false);
    }
    match Health::probe(path, deadline) {
        Ok(Health::Hung | Health::Unmounted | Health::Broken { errno: libc::ENOTCONN }) => {
            Ok(false)
        }
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok(false),
        Err(error) if error.kind() != ErrorKind::PermissionDenied => Err(error),
        _ => Ok(true),
    }
}

impl MountHelper {
    /// Mounts on `locked` if it is given and that is safe, and otherwise on a scratch mount.
    pub(super) fn prepare(
        &self,
        filesystem: &Filesystem,
        locked: Option<&LockedTarget>,
        request: &Request,
    ) -> Result<PreparedMount> {
        let locked = match locked {
            Some(locked) if may_mount_in_place(filesystem, locked)? => locked,
            _ => return self.prepare_on_scratch(filesystem, request).map(PreparedMount::Scratch),
        };
        let ran = self.run(filesystem, &locked.entry.absolute()?, request.deadline);
        let open = || locked.entry.open().map_err(Error::os);
        match ran.and_then(|()| self.finish(filesystem, &open()?)) {
            Ok(()) => Ok(PreparedMount::InPlace),
            Err(error) if matches!(locked.entry.is_mount_point(), Ok(false)) => Err(error),
            // The target had no mount and is locked, so any mount on it is the helper's.
            Err(error) => Err(locked.undo_mount(error)),
        }
    }

    fn prepare_on_scratch(
        &self,
        filesystem: &Filesystem,
        request: &Request,
    ) -> Result<ScratchMount> {
        let scratch = ScratchMount::new(true, &request.left)?;
        match &filesystem.helper {
            Helper::Command(it) => self.run_command(filesystem, it, &scratch, request.deadline)?,
            _ => self.run(filesystem, &scratch.path, request.deadline)?,
        }
        self.finish(filesystem, &scratch.open()?).map(|()| scratch)
    }

    fn failed(&self, kind: ErrorKind, code: &'static str, how: impl std::fmt::Display) -> Error {
        Error::new(kind, code, format!("{} {how}", printable(&self.path)))
    }

    /// Checks that the helper has mounted something at `top`, and sets the flags that it ignored.
    fn finish(&self, filesystem: &Filesystem, top: &OwnedFd) -> Result<()> {
        let status = MountStatus::of_fd(top, Api::Auto)?;
        if !status.is_mount_point() {
            let how = "reported success, but mounted nothing";
            return Err(self.failed(ErrorKind::Other, "program-failed", how));
        }
        let flags = filesystem.requested_flags().without_clearing();
        if status.attributes.after(flags) == status.attributes {
            return Ok(());
        }
        set_flags(top, flags, false, filesystem.api)
    }

    /// Returns `-o` and the options, or nothing if there are none.
    fn option_args(&self, options: &Options) -> Result<Vec<OsString>> {
        if let Some(name) = options.quoted_comma() {
            let how = format!("would split the value of {} at its comma", printable(name));
            return Err(self.failed(ErrorKind::InvalidInput, "invalid-input", how));
        }
        let options = options.expose();
        if options.len() >= rustix::param::page_size() {
            let how = "would pass more than a page of options, which the kernel truncates";
            return Err(self.failed(ErrorKind::TooLarge, "options-too-long", how));
        }
        Ok(if options.is_empty() { Vec::new() } else { vec!["-o".into(), options] })
    }

    fn program<'a>(&self) -> Program<'a> {
        let mut program = Program::new(&self.path);
        program.may_daemonize = true;
        program
    }

    fn run(&self, filesystem: &Filesystem, target: &Path, deadline: Instant) -> Result<()> {
        if filesystem.source.as_bytes().starts_with(b"-") {
            let how = "would read the source as a flag, because it starts with a dash";
            return Err(self.failed(ErrorKind::InvalidInput, "invalid-input", how));
        }
        let flags = Options::parse(filesystem.requested_flags().to_options())?;
        let options = self.option_args(&filesystem.options.for_filesystem().then(flags))?;
        let mut program =
            self.program().args([&*filesystem.source, target.as_os_str()]).args(options);
        if self.needs_type {
            program = program.args(["-t", &filesystem.fs_type]);
        }
        let finished = program.run(deadline).map_err(|error| Error::io(error).at(&self.path))?;
        match finished.termination {
            Termination::Exited(status) if status.success() => Ok(()),
            termination => {
                let output = finished.output.map(|output| filesystem.scrub(&output, &[target]));
                Err(self.ended(termination, output))
            }
        }
    }

    fn command_args(
        &self,
        filesystem: &Filesystem,
        command: &HelperCommand,
        target: &Path,
    ) -> Result<Vec<OsString>> {
        let options = self.option_args(&filesystem.options.for_filesystem())?;
        if !options.is_empty() && !command.args.contains(&Argument::Options) {
            let how = "takes no mount options but the per-mount flags, such as ro and noexec";
            return Err(self.failed(ErrorKind::InvalidInput, "invalid-input", how));
        }
        let last = (!command.args.contains(&Argument::Target)).then_some(&Argument::Target);
        let expand = |argument: &Argument| match argument {
            Argument::Text(text) => vec![text.clone()],
            Argument::Target => vec![target.into()],
            Argument::Options => options.clone(),
        };
        Ok(command.args.iter().chain(last).flat_map(expand).collect())
    }

    fn run_command(
        &self,
        filesystem: &Filesystem,
        command: &HelperCommand,
        scratch: &ScratchMount,
        deadline: Instant,
    ) -> Result<()> {
        let failed = |error| Error::io(error).at(&self.path);
        let file = |contents: &Option<nodekit_types::Secret<Vec<u8>>>| {
            contents.as_ref().map(|it| memory_file(it.expose())).transpose().map_err(failed)
        };
        let (stdin, extra) = (file(&command.stdin)?, file(&command.secret_file)?);
        let mut program =
            self.program().args(self.command_args(filesystem, command, &scratch.path)?);
        for (name, value) in &command.env {
            program = program.env(name, value.expose());
        }
        program.stdin = stdin.as_ref().map(AsFd::as_fd);
        program.extra = extra.as_ref().map(AsFd::as_fd);
        let (masker, log) = (filesystem.clone(), command.log.clone());
        let handler = move |line: &[u8]| {
            let line = masker.scrub(line, &[]);
            log.iter().for_each(|log| log(&line));
            line
        };
        let mut daemon = Daemon::start(&program, Box::new(handler)).map_err(failed)?;
        let has_mounted = || Ok(command.foreground && is_served(&scratch.path, deadline)?);
        let no_thread = |error| threads::no_thread(&error, "the program's output cannot be read");
        match daemon.wait(deadline, has_mounted).map_err(failed)? {
            None => daemon.leave_running().map_err(no_thread),
            Some(Termination::Exited(status)) if status.success() => {
                daemon.leave_running().map_err(no_thread)
            }
            Some(termination) => Err(self.ended(termination, Ok(daemon.last_lines()))),
        }
    }

    /// Returns the error for a helper that has failed, given its masked output.
    fn ended(&self, termination: Termination, output: io::Result<String>) -> Error {
        let (kind, code, how) = match termination {
            Termination::Exited(status) => {
                (ErrorKind::Other, "program-failed", format!("failed ({status})"))
            }
            Termination::Killed => {
                (ErrorKind::TimedOut, "timed-out", "was killed at the deadline".into())
            }
            Termination::StillRunning => {
                let how = "was killed at the deadline, but is stuck in the kernel";
                (ErrorKind::StillRunning, "still-running", how.into())
            }
        };
        let how = match output {
            Ok(output) if output.is_empty() => how,
            Ok(output) => format!("{how}: {output}"),
            Err(error) => format!("{how}, and its output cannot be read: {error}"),
        };
        self.failed(kind, code, how)
    }
}
