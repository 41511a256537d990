//! The processes and threads in a cgroup.

use std::fmt;

use nodekit_types::Outcome;
use rustix::io::Errno;

use super::Cgroup;
use crate::error::quoted;
use crate::explain::Attempt;
use crate::{Error, ErrorKind, Processes, Result};

/// The value of `cgroup.type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CgroupType {
    /// An ordinary cgroup. The true root counts as one.
    Domain,
    /// The root of a threaded subtree.
    DomainThreaded,
    /// An ordinary cgroup below a thread root, which can hold neither processes nor controllers.
    DomainInvalid,
    /// A member of a threaded subtree.
    Threaded,
}

impl CgroupType {
    fn name(self) -> &'static str {
        match self {
            Self::Domain => "domain",
            Self::DomainThreaded => "domain threaded",
            Self::DomainInvalid => "domain invalid",
            Self::Threaded => "threaded",
        }
    }
}

impl fmt::Display for CgroupType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Cgroup {
    /// Whether it is an ordinary cgroup, or part of a threaded subtree.
    pub fn cgroup_type(&self) -> Result<CgroupType> {
        use CgroupType::*;
        let text = match self.try_read("cgroup.type") {
            Ok(text) => text,
            Err(Errno::NOENT) if self.try_exists()? => return Ok(Domain),
            Err(errno) => return Err(self.failure(Attempt::Read("cgroup.type"), errno)),
        };
        let mut known = [Domain, DomainThreaded, DomainInvalid, Threaded].into_iter();
        known.find(|known| known.name() == text).ok_or_else(|| {
            Error::cannot(ErrorKind::Malformed, "read cgroup.type of", self.path())
                .reason(format_args!("{} is not a known type", quoted(&text)))
        })
    }

    /// Makes this a member of a threaded subtree, and its parent a thread root. The kernel has no
    /// way back but to remove the cgroup, so nothing else in this crate does it.
    pub fn make_threaded(&self) -> Result<Outcome> {
        if self.cgroup_type()? == CgroupType::Threaded {
            return Ok(Outcome::Unchanged);
        }
        self.write("cgroup.type", "threaded").map(|()| Outcome::Changed)
    }

    /// A child of the type "threaded", which is what makes a thread root on purpose.
    pub(crate) fn threaded_child(&self) -> Result<Option<Self>> {
        for name in self.child_names()? {
            let child = self.open_one(&name);
            match child.and_then(|child| Ok((child.cgroup_type()?, child))) {
                Ok((CgroupType::Threaded, child)) => return Ok(Some(child)),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    fn listed(&self, file: &str) -> Result<Vec<u32>> {
        let text = self.try_read(file).map_err(|errno| self.failure(Attempt::Read(file), errno))?;
        Ok(text.lines().filter_map(|line| line.parse().ok()).collect())
    }

    /// The processes in this cgroup itself.
    pub fn processes(&self) -> Result<Processes> {
        self.listed("cgroup.procs").map(Processes::from_listed)
    }

    /// The threads in this cgroup itself.
    pub fn threads(&self) -> Result<Processes> {
        self.listed("cgroup.threads").map(Processes::from_listed)
    }

    /// The processes in this cgroup and all below it. In a threaded cgroup, the threads.
    pub fn processes_in_tree(&self) -> Result<Processes> {
        self.listed_in_tree(self.cgroup_type()? == CgroupType::Threaded)
    }

    pub(crate) fn listed_in_tree(&self, threads: bool) -> Result<Processes> {
        let mut all = Vec::new();
        self.walk(|cgroup| {
            match cgroup.listed(if threads { "cgroup.threads" } else { "cgroup.procs" }) {
                Ok(listed) => all.extend(listed),
                // A threaded cgroup, whose processes its thread root lists.
                Err(error) if error.is(Errno::OPNOTSUPP) => {}
                Err(error) => return Err(error),
            }
            Ok(())
        })?;
        Ok(Processes::from_listed(all))
    }

    /// Moves the process `pid` here, with all its threads. Its children stay where they are.
    ///
    /// It also needs write access to `cgroup.procs` of the common ancestor of the two cgroups.
    /// To start a process here, use [`spawn`](Self::spawn), which leaves it no time to fork first.
    pub fn add_process(&self, pid: u32) -> Result<()> {
        self.add("cgroup.procs", pid, Attempt::Move(pid))
    }

    /// Moves the one thread `tid` here, from elsewhere in the same threaded subtree.
    pub fn add_thread(&self, tid: u32) -> Result<()> {
        self.add("cgroup.threads", tid, Attempt::MoveThread(tid))
    }

    fn add(&self, file: &str, id: u32, attempt: Attempt<'_>) -> Result<()> {
        if id == 0 || i32::try_from(id).is_err() {
            let error = Error::cannot(ErrorKind::InvalidInput, attempt, self.path());
            return Err(error.reason("no process has that id"));
        }
        self.try_write(file, &id.to_string()).map_err(|errno| self.failure(attempt, errno))
    }
}
