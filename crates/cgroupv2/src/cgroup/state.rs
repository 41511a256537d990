//! Reading the core interface files, whose names start with `cgroup.`.

use std::fmt;
use std::os::fd::AsFd;

use rustix::fs::OFlags;
use rustix::io::{Errno, retry_on_intr};

use super::failure::Attempt;
use crate::text::{keyed_number, quoted};
use crate::{Cgroup, Controllers, ErrorKind, Processes, Result};

/// The value of `cgroup.type`.
///
/// ```
/// assert_eq!(cgroupv2::CgroupType::DomainThreaded.to_string(), "domain threaded");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CgroupType {
    /// An ordinary cgroup. The host's root cgroup counts as one.
    Domain,
    /// A thread root: the root of a threaded subtree.
    DomainThreaded,
    /// A domain cgroup below a thread root. It can neither hold processes nor enable controllers.
    DomainInvalid,
    /// A member of a threaded subtree.
    Threaded,
}

impl fmt::Display for CgroupType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Domain => "domain",
            Self::DomainThreaded => "domain threaded",
            Self::DomainInvalid => "domain invalid",
            Self::Threaded => "threaded",
        })
    }
}

/// The contents of `cgroup.events`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Events {
    pub(crate) populated: bool,
    pub(crate) frozen: bool,
}

impl Events {
    pub(crate) const FILE: &str = "cgroup.events";

    /// Reads the open file. That also makes `poll(2)` wait for the next change.
    pub(crate) fn read(file: impl AsFd) -> Result<Self, Errno> {
        let mut text = [0; 512];
        let length = retry_on_intr(|| rustix::io::pread(&file, &mut text, 0))?;
        let is_set = |key| keyed_number(&text[..length], key) == Some(1);
        Ok(Self { populated: is_set("populated"), frozen: is_set("frozen") })
    }
}

impl Cgroup {
    fn read_core_file(&self, file: &str) -> Result<String> {
        self.try_read(file).map_err(|errno| self.lookup_failure(Attempt::Read(file), errno))
    }

    /// Returns the text of an interface file, or `None` if the cgroup does not have that file.
    pub(crate) fn read_if_present(&self, file: &str) -> Result<Option<String>> {
        match self.try_read(file) {
            Ok(text) => Ok(Some(text)),
            // A child cgroup can have the name of a file whose controller is disabled.
            Err(Errno::NOENT | Errno::ISDIR) => Ok(None),
            Err(errno) => Err(self.lookup_failure(Attempt::Read(file), errno)),
        }
    }

    /// Returns the controllers that are available in this cgroup, from `cgroup.controllers`.
    ///
    /// # Errors
    ///
    /// Only the [common errors](Self#common-errors), such as `NotFound` for a removed cgroup.
    #[doc(alias = "cgroup.controllers", alias = "get_available_controllers")]
    pub fn controllers(&self) -> Result<Controllers> {
        Ok(Controllers::from_names(self.read_core_file("cgroup.controllers")?.split_whitespace()))
    }

    /// Returns the controllers that are enabled for the children, from `cgroup.subtree_control`.
    ///
    /// # Errors
    ///
    /// Only the [common errors](Self#common-errors), such as `NotFound` for a removed cgroup.
    #[doc(alias = "cgroup.subtree_control")]
    pub fn enabled(&self) -> Result<Controllers> {
        let names = self.read_core_file("cgroup.subtree_control")?;
        Ok(Controllers::from_names(names.split_whitespace()))
    }

    /// Returns whether this is an ordinary cgroup or part of a threaded subtree.
    ///
    /// # Errors
    ///
    /// `Malformed` if `cgroup.type` has a value that this crate does not know.
    #[doc(alias = "cgroup.type")]
    pub fn cgroup_type(&self) -> Result<CgroupType> {
        use CgroupType::*;
        let text = match self.try_read("cgroup.type") {
            Ok(text) => text,
            Err(Errno::NOENT) if self.try_exists()? => return Ok(Domain),
            Err(errno) => return Err(self.lookup_failure(Attempt::Read("cgroup.type"), errno)),
        };
        let mut known = [Domain, DomainThreaded, DomainInvalid, Threaded].into_iter();
        known.find(|known| known.to_string() == text).ok_or_else(|| {
            let why = format!("{} is not a known type", quoted(&text));
            self.error(ErrorKind::Malformed, Attempt::Read("cgroup.type"), &why)
        })
    }

    /// Returns a child of type "threaded". A thread root that has none became one by accident.
    pub(crate) fn threaded_child(&self) -> Result<Option<Self>> {
        for name in self.child_names()? {
            match self.open_child(&name).and_then(|child| Ok((child.cgroup_type()?, child))) {
                Ok((CgroupType::Threaded, child)) => return Ok(Some(child)),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Reads `cgroup.procs` or `cgroup.threads`.
    pub(crate) fn read_processes(&self, file: &str) -> Result<Processes> {
        Ok(Processes::parse(&self.read_core_file(file)?))
    }

    /// Returns the threads in this cgroup itself, not counting its descendants.
    ///
    /// # Errors
    ///
    /// Only the [common errors](Self#common-errors), such as `NotFound` for a removed cgroup.
    #[doc(alias = "cgroup.threads")]
    pub fn threads(&self) -> Result<Processes> {
        self.read_processes("cgroup.threads")
    }

    /// Returns the processes in this cgroup and its descendants. For a threaded cgroup, it returns
    /// the threads.
    ///
    /// # Errors
    ///
    /// The [common errors](Self#common-errors), for this cgroup or a descendant. A descendant that
    /// is removed during the call is skipped.
    #[doc(alias = "get_all_pids", alias = "GetAllPids")]
    pub fn processes_in_tree(&self) -> Result<Processes> {
        let is_threaded = self.cgroup_type()? == CgroupType::Threaded;
        self.read_ids_in_tree(if is_threaded { "cgroup.threads" } else { "cgroup.procs" })
    }

    pub(crate) fn read_ids_in_tree(&self, file: &str) -> Result<Processes> {
        let mut all = String::new();
        self.walk(|cgroup| match cgroup.read_core_file(file) {
            // This cgroup is threaded, so its thread root lists its processes.
            Err(error) if error.is(Errno::OPNOTSUPP) => Ok(()),
            ids => ids.map(|ids| all.extend([&ids, "\n"])),
        })?;
        Ok(Processes::parse(&all))
    }

    fn events(&self) -> Result<Events> {
        match self.open_at(Events::FILE, OFlags::RDONLY).and_then(Events::read) {
            Ok(events) => Ok(events),
            // The root cgroup has no such file.
            Err(_) if self.is_true_root() => Ok(Events { populated: true, frozen: false }),
            Err(errno) => Err(self.lookup_failure(Attempt::Read(Events::FILE), errno)),
        }
    }

    /// Returns whether this cgroup or a descendant has a live process. Zombies do not count.
    ///
    /// # Errors
    ///
    /// Only the [common errors](Self#common-errors), such as `NotFound` for a removed cgroup.
    #[doc(alias = "cgroup.events")]
    pub fn is_populated(&self) -> Result<bool> {
        Ok(self.events()?.populated)
    }

    /// Returns whether the cgroup is frozen. It is false until the last process has stopped.
    ///
    /// # Errors
    ///
    /// Only the [common errors](Self#common-errors), such as `NotFound` for a removed cgroup.
    #[doc(alias = "GetFreezerState")]
    pub fn is_frozen(&self) -> Result<bool> {
        Ok(self.events()?.frozen)
    }

    /// Returns whether `cgroup.freeze` is 1. The root cgroup and kernels before 5.2 lack the file.
    pub(crate) fn is_freeze_requested(&self) -> Result<bool> {
        Ok(self.read_if_present("cgroup.freeze")?.is_some_and(|value| value == "1"))
    }
}
