//! Mounting with a `mount.TYPE` helper program.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use nodekit_types::text::printable;

use super::{Filesystem, Helper};
use crate::attach::{LockedTarget, PreparedMount, Request, ScratchMount};
use crate::subprocess::{Program, Termination, find_program};
use crate::{Api, Error, ErrorKind, MountStatus, Options, Result};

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

impl MountHelper {
    /// Mounts on `locked` if it is given, and otherwise on a scratch mount.
    pub(super) fn prepare(
        &self,
        filesystem: &Filesystem,
        locked: Option<&LockedTarget>,
        request: &Request,
    ) -> Result<PreparedMount> {
        let Some(locked) = locked else {
            let scratch = ScratchMount::new(true, &request.left)?;
            self.run(filesystem, &scratch.path, request.deadline)?;
            self.check_mounted(MountStatus::of_fd(scratch.open()?, Api::Auto)?.is_mount_point())?;
            return Ok(PreparedMount::Scratch(scratch));
        };
        let ran = self.run(filesystem, &locked.entry.absolute()?, request.deadline);
        match ran.and_then(|()| self.check_mounted(locked.entry.is_mount_point()?)) {
            Ok(()) => Ok(PreparedMount::InPlace),
            Err(error) if matches!(locked.entry.is_mount_point(), Ok(false)) => Err(error),
            // The target had no mount and is locked, so any mount on it is the helper's.
            Err(error) => Err(locked.undo_mount(error)),
        }
    }

    fn failed(&self, kind: ErrorKind, code: &'static str, how: impl std::fmt::Display) -> Error {
        Error::new(kind, code, format!("{} {how}", printable(&self.path)))
    }

    fn check_mounted(&self, is_mounted: bool) -> Result<()> {
        let how = "reported success, but mounted nothing";
        if is_mounted { Ok(()) } else { Err(self.failed(ErrorKind::Other, "program-failed", how)) }
    }

    fn command(&self, filesystem: &Filesystem, target: &Path) -> Result<Program<'static>> {
        if filesystem.source.as_bytes().starts_with(b"-") {
            let how = "would read the source as a flag, because it starts with a dash";
            return Err(self.failed(ErrorKind::InvalidInput, "invalid-input", how));
        }
        let flags = Options::parse(filesystem.requested_flags().to_options())?;
        let options = filesystem.options.for_filesystem().then(flags);
        if let Some(name) = options.quoted_comma() {
            let how = format!("would split the value of {} at its comma", printable(name));
            return Err(self.failed(ErrorKind::InvalidInput, "invalid-input", how));
        }
        let options = options.expose();
        if options.len() >= rustix::param::page_size() {
            let how = "would pass more than a page of options, which the kernel truncates";
            return Err(self.failed(ErrorKind::TooLarge, "options-too-long", how));
        }
        let mut program = Program::new(&self.path).args([&*filesystem.source, target.as_os_str()]);
        if !options.is_empty() {
            program = program.args(["-o".into(), options]);
        }
        if self.needs_type {
            program = program.args(["-t", &filesystem.fs_type]);
        }
        Ok(program)
    }

    fn run(&self, filesystem: &Filesystem, target: &Path, deadline: Instant) -> Result<()> {
        let finished = self.command(filesystem, target)?.run(deadline);
        let finished = finished.map_err(|error| Error::io(error).at(&self.path))?;
        let (kind, code, how) = match finished.termination {
            Termination::Exited(status) if status.success() => return Ok(()),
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
        let how = match finished.output.map(|output| filesystem.scrub(&output, &[target])) {
            Ok(output) if output.is_empty() => how,
            Ok(output) => format!("{how}: {output}"),
            Err(error) => format!("{how}, and its output cannot be read: {error}"),
        };
        Err(self.failed(kind, code, how))
    }
}
