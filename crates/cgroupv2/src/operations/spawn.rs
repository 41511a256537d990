//! Making the child of a `Command` join a cgroup.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::process::{Child, Command};
use std::{env, io};

use mountns::shared::{is_absent, is_transient};
use nodekit_types::text::printable;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::freeze::frozen;
use super::program::{DEFAULT_PATH, candidates};
use crate::cgroup::failure::Attempt;
use crate::sys::errno_of;
use crate::sys::exec::Joining;
use crate::{Cgroup, Error, ErrorKind, Result};

/// Returns every path at which `execvp(3)` may look for the program. A `Command` that does not set
/// `PATH` does not say whether it inherits it, so the C libraries' defaults are included.
fn program_paths(command: &Command) -> Vec<CString> {
    let set = command.get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH"));
    let inherited = env::var_os("PATH");
    let lists = match set {
        Some(list) => vec![list],
        None => inherited.as_deref().into_iter().chain([DEFAULT_PATH.as_ref()]).collect(),
    };
    let paths = candidates(command.get_program(), lists);
    // `Command` refuses a NUL before it forks.
    paths.into_iter().flat_map(|path| CString::new(path.into_os_string().into_vec())).collect()
}

impl Cgroup {
    /// Starts `command` in this cgroup. The child joins the cgroup first of all: before it changes
    /// its user, and before the command's `pre_exec` hooks run.
    ///
    /// This copies the caller's address space, which [`start`](Self::start) avoids. The command is
    /// consumed because a hook of this call would stay on it.
    ///
    /// # Errors
    ///
    /// `Exec` if the program is missing or cannot be run, its working directory cannot be entered or
    /// a hook fails. The message says which. `Conflict` if the cgroup is frozen, because the call
    /// would not return until it is thawed. Any other kind is a failure to fork, or one of the errors
    /// of [`add_process`](Self::add_process), and the program has not run.
    ///
    /// [`Command::spawn`] panics if a child that failed is reaped by someone else, as when
    /// `SIGCHLD` is ignored. This call avoids that for a failure to join, and for a missing program
    /// or working directory. In the other cases it catches the panic and returns `Exec` without an
    /// errno.
    ///
    /// ```no_run
    /// let job = cgroupv2::Cgroup::open("/sys/fs/cgroup/job")?;
    /// let mut command = std::process::Command::new("worker");
    /// command.arg("--once");
    /// let status = job.spawn(command)?.wait()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[doc(alias = "cgexec")]
    pub fn spawn(&self, command: Command) -> Result<Child> {
        // Waiting fails if the calling program has reaped the child already.
        self.spawn_and_check(command, |mut command| command.spawn(), |mut child| drop(child.wait()))
    }

    /// Like [`spawn`](Self::spawn), but lets `spawn` start the command, so that an async runtime owns
    /// the child. With tokio:
    ///
    /// ```text
    /// let child = job.spawn_with(command, |command| {
    ///     tokio::process::Command::from(command).kill_on_drop(true).spawn()
    /// })?;
    /// ```
    ///
    /// tokio's `Command::into_std` gives the `command`, if you have built one of tokio's.
    ///
    /// # Errors
    ///
    /// Those of [`spawn`](Self::spawn). A child that has failed is dropped, and tokio then reaps it.
    #[doc(alias = "tokio")]
    pub fn spawn_with<C>(
        &self,
        command: Command,
        spawn: impl FnOnce(Command) -> io::Result<C>,
    ) -> Result<C> {
        self.spawn_and_check(command, spawn, drop)
    }

    fn spawn_and_check<C>(
        &self,
        mut command: Command,
        spawn: impl FnOnce(Command) -> io::Result<C>,
        discard: impl FnOnce(C),
    ) -> Result<C> {
        let refused = |errno| self.failure(Attempt::Spawn, errno);
        let (procs, _placeholders) = self.procs_and_placeholders().map_err(refused)?;
        self.check_not_frozen()?;
        let name = command.get_program().to_owned();
        let directory = command.get_current_dir().map(Path::to_owned);
        if let Some(directory) = &directory
            && let Err(errno) = rustix::fs::stat(directory.join("."))
            && is_absent(errno)
        {
            return Err(self.directory_failure(&name, directory, errno));
        }
        let programs = program_paths(&command);
        let joining = Joining::new(&mut command, procs, programs).map_err(refused)?;
        let spawned = panic::catch_unwind(AssertUnwindSafe(|| joining.during(|| spawn(command))));
        let Ok(spawned) = spawned else {
            let why = "the child failed, and was reaped before its error could be read";
            return Err(self.error(ErrorKind::Exec, format!("run {} in", printable(&name)), why));
        };
        let reported = joining.join_error().map(refused);
        if let Some(error) = reported.or(joining.exec_error().map(|e| self.exec_failure(&name, e)))
        {
            if let Ok(child) = spawned {
                discard(child);
            }
            return Err(error);
        }
        spawned.map_err(|cause| {
            let error = self.exec_failure(&name, errno_of(&cause));
            if joining.is_set_up()
                || error.kind() != ErrorKind::Exec
                || cause.raw_os_error().is_none()
            {
                return error;
            }
            let entering = directory.map(|path| format!("entering {}, ", printable(&path)));
            let steps = format!("{}a pre_exec hook or another step", entering.unwrap_or_default());
            error.reason(format!("{steps} failed before the program was looked for"))
        })
    }

    /// Opens `cgroup.procs`, and placeholders that occupy the numbers of any standard streams that
    /// the calling program has closed. In the child, its own streams would replace a descriptor with
    /// such a number, be it this file or the pipe on which `Command` waits for the exec.
    fn procs_and_placeholders(&self) -> Result<(OwnedFd, Vec<OwnedFd>), Errno> {
        let mut placeholders = Vec::new();
        while let fd = self.open_at(".", OFlags::PATH)?
            && fd.as_raw_fd() <= libc::STDERR_FILENO
        {
            placeholders.push(fd);
        }
        Ok((self.open_at("cgroup.procs", OFlags::WRONLY)?, placeholders))
    }

    /// A new process would stop before it could report anything.
    pub(super) fn check_not_frozen(&self) -> Result<()> {
        if self.is_frozen()? { Err(self.refusal(Attempt::Spawn, frozen(self))) } else { Ok(()) }
    }

    pub(super) fn exec_failure(&self, program: &OsStr, errno: Errno) -> Error {
        let error = self.os_error(format!("run {} in", printable(program)), errno);
        // A shortage of resources says nothing about the program.
        if is_transient(errno) { error } else { error.of_kind(ErrorKind::Exec) }
    }

    /// The error's path is that of the working directory.
    pub(super) fn directory_failure(
        &self,
        program: &OsStr,
        directory: &Path,
        errno: Errno,
    ) -> Error {
        let action = format!("start {} in the working directory", printable(program));
        Error::os(action, directory, errno).of_kind(self.exec_failure(program, errno).kind())
    }
}
