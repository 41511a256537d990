//! Starting a process inside a cgroup.

use std::env;
use std::ffi::{CString, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;

use nodekit_types::text::printable;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::freeze::frozen;
use crate::cgroup::failure::Attempt;
use crate::sys::{errno_of, exec};
use crate::{Cgroup, ErrorKind, Result};

/// Returns a new eventfd, and placeholders that occupy the numbers of any standard streams that the
/// calling program has closed. In the child, its own streams would replace a descriptor with such a
/// number.
fn eventfd_and_placeholders() -> Result<(OwnedFd, Vec<OwnedFd>), Errno> {
    let mut placeholders = Vec::new();
    loop {
        match eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)? {
            fd if fd.as_raw_fd() > libc::STDERR_FILENO => return Ok((fd, placeholders)),
            fd => placeholders.push(fd),
        }
    }
}

/// Returns every path at which `execvp(3)` may look for the program. A `Command` that does not set
/// `PATH` does not say whether it inherits it, so the C libraries' defaults are included.
fn program_paths(command: &Command) -> Vec<CString> {
    let program = command.get_program();
    let mut paths = vec![PathBuf::from(program)];
    if !program.as_bytes().contains(&b'/') {
        let set = command.get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH"));
        let defaults = OsString::from("/usr/local/bin:/bin:/usr/bin");
        let lists = match set {
            Some(list) => vec![list.to_owned()],
            None => env::var_os("PATH").into_iter().chain([defaults]).collect(),
        };
        paths = lists.iter().flat_map(env::split_paths).map(|path| path.join(program)).collect();
    }
    // `Command` refuses a NUL before it forks.
    paths.into_iter().flat_map(|path| CString::new(path.into_os_string().into_vec())).collect()
}

impl Cgroup {
    /// Starts `command` in this cgroup. The child joins the cgroup before it execs, so the program
    /// never runs, forks or allocates outside it.
    ///
    /// The command is consumed because the hook that joins the cgroup would stay on it. From Linux
    /// 5.16 the kernel checks the move against the caller's credentials, even if the command sets a
    /// user.
    ///
    /// # Errors
    ///
    /// `Exec` if the program is missing or cannot be run. `Conflict` if the cgroup is frozen,
    /// because the call would not return until it is thawed. Any other kind is a failure to fork,
    /// or one of the errors of [`add_process`](Self::add_process), and the program has not run.
    ///
    /// [`Command::spawn`] panics if a child that failed is reaped by someone else, as when
    /// `SIGCHLD` is ignored. This call avoids that for a failure to join and for a missing program.
    /// In the other cases, such as a missing working directory, it catches the panic and returns
    /// `Exec` without an errno.
    ///
    /// ```no_run
    /// let job = cgroupv2::Cgroup::open("/sys/fs/cgroup/job")?;
    /// let mut command = std::process::Command::new("worker");
    /// command.arg("--once");
    /// let status = job.spawn(command)?.wait()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[doc(alias = "cgexec")]
    pub fn spawn(&self, mut command: Command) -> Result<Child> {
        let refused = |errno| self.failure(Attempt::Spawn, errno);
        let (failures, _placeholders) = eventfd_and_placeholders().map_err(refused)?;
        let procs = self.open_at("cgroup.procs", OFlags::WRONLY).map_err(refused)?;
        if self.is_frozen()? {
            return Err(self.refusal(Attempt::Spawn, frozen(self)));
        }
        // `CLONE_INTO_CGROUP` cannot return a `Child`, and on some kernels it kills the new process
        // if `cgroup.kill` was ever written in that cgroup.
        let (programs, failures) = (program_paths(&command), Arc::new(failures));
        exec::join_before_exec(&mut command, procs, programs, Arc::clone(&failures));
        let action = format!("run {} in", printable(command.get_program()));
        let Ok(spawned) = panic::catch_unwind(AssertUnwindSafe(|| command.spawn())) else {
            let why = "the child failed, and was reaped before its error could be read";
            return Err(self.error(ErrorKind::Exec, action, why));
        };
        spawned.and_then(|child| exec::check_started(child, &failures)).map_err(|error| {
            if let Some(errno) = exec::join_failure(&error) {
                return refused(errno);
            }
            match errno_of(&error) {
                // A shortage of resources says nothing about the program.
                e @ (Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE) => {
                    self.os_error(action, e)
                }
                errno => self.os_error(action, errno).of_kind(ErrorKind::Exec),
            }
        })
    }
}
