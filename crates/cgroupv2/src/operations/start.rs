//! Creating a process directly in a cgroup.

use std::os::fd::AsFd;

use nodekit_types::text::printable;
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::cgroup::failure::Attempt;
use crate::sys::clone::CLONE_NEWTIME;
use crate::sys::start::{self, Entry, Failure, Step};
use crate::{Cgroup, Error, ErrorKind, Process, Program, Result};

const NAMESPACES: i32 = libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | CLONE_NEWTIME
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWUTS;

impl Cgroup {
    /// Starts `program` in this cgroup, and returns when it has been executed.
    ///
    /// The process is created in the cgroup, so it counts against `pids.max`. On x86-64 the caller's
    /// address space is not copied, so the cost does not grow with the caller. [`Process`] has an
    /// example.
    ///
    /// It is copied for a program with a [`user`](Program::user), and if this cgroup or an ancestor
    /// already has processes and sets `memory.oom.group`, where an OOM kill would reach the caller.
    ///
    /// Creating it there needs Linux 5.7. Where clone3(2) is missing or blocked, a copy of the caller joins the
    /// cgroup before it execs, which needs Linux 5.4 and is not stopped by `pids.max`.
    ///
    /// # Errors
    ///
    /// - `Exec` if the program cannot be run, its user cannot be set or its working directory cannot
    ///   be entered. The message says which.
    /// - `InvalidInput` if a string contains a NUL, or a variable's name or an id is not valid.
    /// - `Conflict` if the cgroup is frozen, because the call would not return until it is thawed.
    /// - `Other` with `EAGAIN` if a limit on processes is reached.
    /// - `Unsupported` before Linux 5.4, and the errors of [`add_process`](Self::add_process).
    ///
    /// After an error the program has not run, and no child is left to reap.
    #[doc(alias("CLONE_INTO_CGROUP", "clone3", "posix_spawn"))]
    pub fn start(&self, program: &Program) -> Result<Process> {
        let action = || format!("run {} in", printable(&program.name));
        let exec =
            program.prepare().map_err(|why| self.error(ErrorKind::InvalidInput, action(), why))?;
        // Copying is always safe, so a lookup that fails only costs time.
        let may_share = matches!(self.may_be_oom_killed_as_group(), Ok(false));
        let child = self.create_process(|entry| exec.start(entry, may_share))?;
        child.map(Process::new).map_err(|(step, errno)| match (step, &program.directory) {
            (Step::Directory, Some(directory)) => {
                self.directory_failure(&program.name, directory, errno)
            }
            (Step::User, _) => {
                self.exec_failure(&program.name, errno).reason("its user cannot be set")
            }
            (Step::Exec, _) => self.exec_failure(&program.name, errno),
            _ => self.process_failure((step, errno)),
        })
    }

    /// Copies the calling process into this cgroup and into new namespaces, as a container runtime
    /// does. Returns `None` in the child, and the child in the parent.
    ///
    /// `namespaces` is a set of `CLONE_NEW*` flags. With `CLONE_NEWCGROUP`, this cgroup is the root of
    /// the new namespace. The kernels and the fallback are those of [`start`](Self::start).
    ///
    /// ```no_run
    /// let job = cgroupv2::Cgroup::open("/sys/fs/cgroup/job")?;
    /// // SAFETY: this program has one thread.
    /// match unsafe { job.fork(libc::CLONE_NEWPID | libc::CLONE_NEWNS) }? {
    ///     None => std::process::exit(0),
    ///     Some(init) => println!("process {} is process 1 of the container", init.id()),
    /// }
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// If the caller has other threads, the child may make only async-signal-safe calls until it
    /// execs. That excludes allocating memory, because the C library's fork handlers do not run. In
    /// any case the C library still has the parent's thread id, so the child must not use robust or
    /// priority-inheriting mutexes, or pass its first thread to a `pthread_*` function.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `namespaces` has another flag, and `PermissionDenied` if the caller may not
    /// create the namespaces. Otherwise it fails like [`start`](Self::start). Only the parent gets an
    /// error.
    #[allow(unsafe_code)]
    pub unsafe fn fork(&self, namespaces: i32) -> Result<Option<Process>> {
        if namespaces & !NAMESPACES != 0 {
            let why = format!("{:#x} is not a set of CLONE_NEW* flags", namespaces & !NAMESPACES);
            return Err(self.error(ErrorKind::InvalidInput, Attempt::Spawn, &why));
        }
        // SAFETY: the caller's promise, and the flags share nothing.
        let child = self.create_process(|entry| unsafe { start::fork(namespaces, entry) })?;
        Ok(child.map_err(|failure| self.process_failure(failure))?.map(Process::new))
    }

    /// Returns whether this cgroup or an ancestor has processes and `memory.oom.group` set. The OOM
    /// killer would then take a new process along with them, and every process that shares its memory.
    /// The root of the mount is left out: in a container it holds the caller anyway.
    fn may_be_oom_killed_as_group(&self) -> Result<bool> {
        for cgroup in self.visible_ancestors() {
            let cgroup = cgroup?;
            let is_group = cgroup.read_if_present("memory.oom.group")?.is_some_and(|it| it == "1");
            if is_group && cgroup.is_populated()? && cgroup.parent()?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Calls `create` with each way into the cgroup, until one is supported.
    fn create_process<T>(
        &self,
        create: impl Fn(Entry<'_>) -> Result<T, Failure>,
    ) -> Result<Result<T, Failure>> {
        self.check_not_frozen()?;
        if !self.is_classic() {
            match create(Entry::Clone(self.as_fd())) {
                Err((Step::Clone, Errno::NOSYS | Errno::PERM | Errno::TOOBIG | Errno::INVAL)) => {}
                // Some kernels kill a process that is cloned into a cgroup whose `cgroup.kill` has
                // been written more or less often than that of its parent's cgroup.
                Err((Step::Killed, _)) => {}
                result => return Ok(result),
            }
        }
        let procs = self.open_at("cgroup.procs", OFlags::WRONLY);
        let procs = procs.map_err(|errno| self.failure(Attempt::Spawn, errno))?;
        Ok(create(Entry::Write(procs.as_fd())))
    }

    fn process_failure(&self, (step, errno): Failure) -> Error {
        let error = self.os_error(Attempt::Spawn, errno);
        match (step, errno) {
            (Step::Join, _)
            | (
                Step::Clone,
                Errno::BUSY | Errno::OPNOTSUPP | Errno::ACCESS | Errno::NOENT | Errno::NODEV,
            ) => self.failure(Attempt::Spawn, errno),
            (Step::Killed, _) => self.error(ErrorKind::Other, Attempt::Spawn, "it ended at once"),
            (Step::Clone, Errno::AGAIN) => {
                error.reason("pids.max here or above, or another limit on processes, is reached")
            }
            (Step::Clone, Errno::NOSYS) => {
                error.reason("a pidfd requires Linux 5.4, and a time namespace requires clone3")
            }
            (Step::Clone, Errno::PERM) => {
                error.reason("the caller may not create these namespaces, or seccomp forbids clone")
            }
            _ => error,
        }
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use crate::cgroup::tests::fake;

    #[rstest]
    #[case("1", "populated 1", true)]
    #[case("1", "populated 0", false)]
    #[case("0", "populated 1", false)]
    fn an_oom_group_above_counts_if_it_has_processes(
        #[case] group: &str,
        #[case] events: &str,
        #[case] expected: bool,
    ) {
        let (_directory, root) = fake(&[
            ("pod/memory.oom.group", group),
            ("pod/cgroup.events", events),
            ("pod/job/memory.oom.group", "0"),
        ]);
        let job = root.open_descendant("pod/job").unwrap();
        assert_eq!(job.may_be_oom_killed_as_group().unwrap(), expected);
    }
}
