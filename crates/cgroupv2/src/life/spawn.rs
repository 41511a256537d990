//! Starting a process inside a cgroup.

use std::ffi::{CString, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::{env, io};

use nodekit_types::text::printable;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::OFlags;
use rustix::io::{Errno, retry_on_intr};

use super::freeze::frozen;
use crate::cgroup::errno_of;
use crate::explain::Attempt;
use crate::{Cgroup, Error, ErrorKind, Result, sys};

/// A new eventfd, and others that hold the numbers of any standard streams that the host has closed.
/// A descriptor that took such a number would be replaced in the child by the child's own stream.
fn eventfd_and_placeholders() -> Result<(OwnedFd, Vec<OwnedFd>), Errno> {
    let mut placeholders = Vec::new();
    loop {
        match eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)? {
            fd if fd.as_raw_fd() > libc::STDERR_FILENO => return Ok((fd, placeholders)),
            fd => placeholders.push(fd),
        }
    }
}

/// Every path at which `execvp(3)` may look for the program. Unless the command sets `PATH`, it
/// does not tell whether it inherits that variable, so the C libraries' defaults are included.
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

/// Gives the child, unless it told `failures` why it exited before it could exec.
fn confirm(mut child: Child, failures: &OwnedFd) -> io::Result<Child> {
    let mut number = [0; 8];
    // Reading an eventfd into eight bytes fails only if its count is zero.
    if retry_on_intr(|| rustix::io::read(failures, &mut number)).is_err() {
        return Ok(child);
    }
    // This fails if the host has reaped it already.
    let _ = child.wait();
    Err(io::Error::from_raw_os_error(u64::from_ne_bytes(number) as i32))
}

impl Cgroup {
    /// Starts `command` in this cgroup. The child joins before it execs, so the program never runs,
    /// forks or allocates outside it.
    ///
    /// The command is consumed because the hook that joins would stay on it. From Linux 5.16 the
    /// caller's credentials count for the move, even if the command sets a user. A frozen cgroup is
    /// refused, because the call would not return until it is thawed.
    ///
    /// # Errors
    ///
    /// A program that is missing or cannot be run gives [`ErrorKind::Exec`]. Any other kind is a
    /// failure to fork or to join, and then the program has not run.
    ///
    /// [`Command::spawn`] panics if a child that failed is reaped by someone else, as where
    /// `SIGCHLD` is ignored. A failure to join and a missing program take another way. For the
    /// rest, such as a missing working directory, the panic is caught, and the error has no errno.
    ///
    /// ```no_run
    /// # let job = cgroupv2::Cgroup::open("/sys/fs/cgroup/job")?;
    /// let mut command = std::process::Command::new("worker");
    /// command.arg("--once");
    /// let status = job.spawn(command)?.wait()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn spawn(&self, mut command: Command) -> Result<Child> {
        let refused = |errno| self.failure(Attempt::Spawn, errno);
        let (failures, _placeholders) = eventfd_and_placeholders().map_err(refused)?;
        let procs = self.open_at("cgroup.procs", OFlags::WRONLY).map_err(refused)?;
        if self.is_frozen()? {
            return Err(Error::refused(Attempt::Spawn, self.path(), frozen(self)));
        }
        // `CLONE_INTO_CGROUP` cannot give a `Child`, and on some kernels it kills what it starts in
        // a cgroup that was ever killed.
        let (programs, failures) = (program_paths(&command), Arc::new(failures));
        sys::join_before_exec(&mut command, procs, programs, Arc::clone(&failures));
        let action = format!("run {} in", printable(command.get_program()));
        let Ok(spawned) = panic::catch_unwind(AssertUnwindSafe(|| command.spawn())) else {
            let error = Error::cannot(ErrorKind::Exec, action, self.path());
            return Err(
                error.reason("the child failed, and was reaped before it could be asked why")
            );
        };
        spawned.and_then(|child| confirm(child, &failures)).map_err(|error| {
            match (sys::join_failure(&error), errno_of(&error)) {
                (Some(errno), _) => refused(errno),
                // The machine lacks something, which says nothing of the program.
                (None, errno @ (Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE)) => {
                    Error::os(action, self.path(), errno)
                }
                (None, errno) => Error::os(action, self.path(), errno).of_kind(ErrorKind::Exec),
            }
        })
    }
}
