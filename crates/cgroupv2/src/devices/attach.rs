//! Putting a device program in force, in place of the previous one.

use std::os::fd::{AsFd, OwnedFd};

use nodekit_types::Outcome;
use rustix::io::Errno;

use super::DeviceRules;
use super::compile::compile;
use crate::error::Cause;
use crate::{Cgroup, Error, ErrorKind, Result, Rule, sys};

/// Marks the programs of this crate. Those of systemd or a runtime are never touched.
const NAME: [u8; 16] = *b"cgroupv2_device\0";

/// A loaded program.
#[derive(Debug)]
pub(crate) struct Program {
    fd: OwnedFd,
    tag: [u8; 8],
}

/// What [`Program::attach`] took away, kept so that it can be put back.
#[derive(Debug)]
pub(crate) struct Replaced {
    previous: Option<Program>,
    pub(crate) outcome: Outcome,
}

fn failure(cgroup: &Cgroup, errno: Errno) -> Error {
    let error = Error::os("set the device rules of", cgroup.path(), errno);
    let (kind, why, fix) = match errno {
        Errno::PERM | Errno::ACCESS => (
            ErrorKind::PermissionDenied,
            "a device program needs CAP_SYS_ADMIN outside any user namespace, a seccomp filter \
             that allows bpf(2), and no exclusive program on this cgroup or above it",
            "run with that privilege (before Linux 5.11, raise RLIMIT_MEMLOCK too), \
             or leave the device rules to the runtime",
        ),
        Errno::NOSYS | Errno::INVAL => (
            ErrorKind::Unsupported,
            "this kernel has no device programs",
            "use Linux 4.15 or later, built with CONFIG_CGROUP_BPF",
        ),
        Errno::TOOBIG => (
            ErrorKind::TooLarge,
            "a cgroup takes 64 device programs, and before Linux 5.2 each takes about 350 rules",
            "detach the programs that others left there, or use fewer rules",
        ),
        _ if !cgroup.exists() => return error.because(crate::explain::removed(cgroup)),
        _ => return error,
    };
    error.because(Cause::new(Rule::DeviceProgram, why, fix).at(cgroup.path())).of_kind(kind)
}

/// This crate's programs on `cgroup`: one, unless two writers raced to attach the first.
fn attached(cgroup: &Cgroup) -> Result<Vec<Program>, Errno> {
    let mut programs = Vec::new();
    for id in sys::device_program_ids(cgroup.as_fd())? {
        let fd = match sys::open_program(id) {
            Ok(fd) => fd,
            // It is gone, or a security module hides another's program.
            Err(Errno::NOENT | Errno::ACCESS) => continue,
            Err(errno) => return Err(errno),
        };
        let info = sys::program_info(fd.as_fd())?;
        programs.extend((info.name == NAME).then_some(Program { fd, tag: info.tag }));
    }
    Ok(programs)
}

impl Program {
    pub(crate) fn load(rules: &DeviceRules, cgroup: &Cgroup) -> Result<Self> {
        let loaded = sys::load_device_program(&compile(rules), NAME);
        let program =
            loaded.and_then(|fd| Ok(Self { tag: sys::program_info(fd.as_fd())?.tag, fd }));
        program.map_err(|errno| failure(cgroup, errno))
    }

    pub(crate) fn attach(&self, cgroup: &Cgroup) -> Result<Replaced> {
        loop {
            let mut old = attached(cgroup).map_err(|errno| failure(cgroup, errno))?;
            if matches!(&old[..], [only] if only.tag == self.tag) {
                return Ok(Replaced { previous: None, outcome: Outcome::Unchanged });
            }
            let previous = old.pop();
            match self.swap_in(cgroup, previous.as_ref()) {
                // Another writer replaced it first.
                Err(Errno::NOENT) if previous.is_some() && cgroup.exists() => continue,
                result => {
                    result.and_then(|()| old.iter().try_for_each(|extra| extra.detach(cgroup)))
                }
            }
            .map_err(|errno| failure(cgroup, errno))?;
            return Ok(Replaced { previous, outcome: Outcome::Changed });
        }
    }

    fn swap_in(&self, cgroup: &Cgroup, previous: Option<&Self>) -> Result<(), Errno> {
        let attach =
            |replaced| sys::attach_device_program(cgroup.as_fd(), self.fd.as_fd(), replaced);
        let Some(previous) = previous else { return attach(None) };
        if !cgroup.is_classic() {
            match attach(Some(previous.fd.as_fd())) {
                Err(Errno::INVAL) => {}
                result => return result,
            }
        }
        // For a moment both are in force, which allows just what both allow.
        attach(None)?;
        previous.detach(cgroup).inspect_err(|_| _ = self.detach(cgroup))
    }

    fn detach(&self, cgroup: &Cgroup) -> Result<(), Errno> {
        match sys::detach_device_program(cgroup.as_fd(), self.fd.as_fd()) {
            Err(Errno::NOENT) => Ok(()),
            result => result,
        }
    }

    /// Takes back [`attach`](Self::attach).
    pub(crate) fn undo(&self, cgroup: &Cgroup, replaced: &Replaced) -> Result<(), Errno> {
        match &replaced.previous {
            Some(previous) => previous.swap_in(cgroup, Some(self)),
            None => self.detach(cgroup),
        }
    }
}
