//! Reading and writing single interface files: processes, threads and the cgroup's type.

use crate::cgroup::failure::Attempt;
use crate::cgroup::tree::check_name;
use crate::{Cgroup, CgroupType, ErrorKind, Outcome, Processes, Result};

impl Cgroup {
    /// Returns the text of any interface file, without trailing white space.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `file` is not a plain file name. `Unsupported` if the cgroup does not have
    /// the file, and then the [rule](crate::Error::rule) says whether its controller is missing.
    ///
    /// ```no_run
    /// let job = cgroupv2::Cgroup::open("/sys/fs/cgroup/job")?;
    /// println!("{}", job.read("memory.numa_stat")?);
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    #[doc(alias("read_cgroup_file", "ReadFile"))]
    pub fn read(&self, file: &str) -> Result<String> {
        check_name(file.as_ref())?;
        self.try_read(file).map_err(|errno| self.failure(Attempt::Read(file), errno))
    }

    pub(super) fn write(&self, file: &str, value: &str) -> Result<()> {
        self.try_write(file, value).map_err(|e| self.failure(Attempt::Write(file, value), e))
    }

    /// Returns the processes in this cgroup itself, not counting its descendants. See
    /// [`Processes`] for an example.
    ///
    /// # Errors
    ///
    /// `Conflict` if the cgroup is threaded. Use [`threads`](Self::threads) there.
    #[doc(alias("cgroup.procs", "GetPids"))]
    pub fn processes(&self) -> Result<Processes> {
        Ok(Processes::parse(&self.read("cgroup.procs")?))
    }

    /// Moves the process `pid` into this cgroup, with all its threads. Its children do not move.
    ///
    /// To start a new process here, use [`spawn`](Self::spawn), which gives it no time to fork
    /// outside the cgroup.
    ///
    /// # Errors
    ///
    /// `Busy` if this cgroup enables controllers for its children. `NotFound` if there is no such
    /// process. `PermissionDenied` unless the caller may write to `cgroup.procs` of both this
    /// cgroup and the common ancestor of the two cgroups. `InvalidInput` for 0 or a kernel thread.
    /// `Conflict` for a realtime task, an empty cpuset, or a cgroup of type "domain invalid".
    ///
    /// ```no_run
    /// cgroupv2::Cgroup::open("/sys/fs/cgroup/job")?.add_process(std::process::id())?;
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    #[doc(alias("add_task", "WriteCgroupProc", "AddPid"))]
    pub fn add_process(&self, pid: u32) -> Result<()> {
        self.migrate("cgroup.procs", pid, Attempt::Move(pid))
    }

    /// Moves the single thread `tid` into this cgroup. See [`make_threaded`](Self::make_threaded)
    /// for an example.
    ///
    /// # Errors
    ///
    /// `Conflict` if the thread is not in the same threaded subtree, and the errors of
    /// [`add_process`](Self::add_process).
    pub fn add_thread(&self, tid: u32) -> Result<()> {
        self.migrate("cgroup.threads", tid, Attempt::MoveThread(tid))
    }

    fn migrate(&self, file: &str, id: u32, attempt: Attempt<'_>) -> Result<()> {
        if id == 0 || i32::try_from(id).is_err() {
            return Err(self.error(ErrorKind::InvalidInput, attempt, "that is not a valid id"));
        }
        self.try_write(file, &id.to_string()).map_err(|errno| self.failure(attempt, errno))
    }

    /// Makes this cgroup threaded, and its parent a thread root. The only way back is to remove the
    /// cgroup, so no other call of this crate does it.
    ///
    /// # Errors
    ///
    /// `Conflict` if the cgroup has processes, if it or its parent enables a domain controller, or
    /// if the parent cannot be a thread root.
    ///
    /// ```no_run
    /// # let (job, tid) = (cgroupv2::Cgroup::open("/sys/fs/cgroup/job")?, 4242);
    /// let workers = job.child("workers")?;
    /// workers.make_threaded()?;
    /// workers.add_thread(tid)?;
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    pub fn make_threaded(&self) -> Result<Outcome> {
        if self.cgroup_type()? == CgroupType::Threaded {
            return Ok(Outcome::Unchanged);
        }
        self.write("cgroup.type", "threaded").map(|()| Outcome::Changed)
    }
}
