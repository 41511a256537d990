//! Putting a device program in force, in place of the previous one.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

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

/// What [`Program::attach`] has changed, kept so that it can be put back.
#[derive(Debug, Default)]
pub(crate) struct Replaced {
    is_attached: bool,
    detached: Vec<Program>,
}

impl Replaced {
    pub(crate) fn is_changed(&self) -> bool {
        self.is_attached
    }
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

    /// Makes this the one program of this crate on `cgroup`. Each change goes into `replaced`, also
    /// if a later step fails.
    pub(crate) fn attach(&self, cgroup: &Cgroup, replaced: &mut Replaced) -> Result<()> {
        let fail = |errno| failure(cgroup, errno);
        let stale = loop {
            let mut old = attached(cgroup).map_err(fail)?;
            if matches!(&old[..], [only] if only.tag == self.tag) {
                return Ok(());
            }
            match self.put_in_force(cgroup, old.last()) {
                Ok(true) => replaced.detached.extend(old.pop()),
                Ok(false) => {}
                // Another writer replaced it first.
                Err(Errno::NOENT) if !old.is_empty() && cgroup.try_exists()? => continue,
                Err(errno) => return Err(fail(errno)),
            }
            break old;
        };
        replaced.is_attached = true;
        for program in stale {
            program.detach(cgroup).map_err(fail)?;
            replaced.detached.push(program);
        }
        Ok(())
    }

    /// Attaches the program, and answers whether it took the place of `previous` in the same step.
    /// If it did not, both are in force, which allows just what both allow.
    fn put_in_force(&self, cgroup: &Cgroup, previous: Option<&Self>) -> Result<bool, Errno> {
        let attach =
            |replaced| sys::attach_device_program(cgroup.as_fd(), self.fd.as_fd(), replaced);
        if let Some(previous) = previous.filter(|_| !cgroup.is_classic()) {
            match attach(Some(previous.fd.as_fd())) {
                Err(Errno::INVAL) => {}
                result => return result.map(|()| true),
            }
        }
        attach(None).map(|()| false)
    }

    fn detach(&self, cgroup: &Cgroup) -> Result<(), Errno> {
        match sys::detach_device_program(cgroup.as_fd(), self.fd.as_fd()) {
            Err(Errno::NOENT) => Ok(()),
            result => result,
        }
    }

    /// Takes back [`attach`](Self::attach), or says what stays.
    pub(crate) fn undo(&self, cgroup: &Cgroup, replaced: &Replaced) -> Option<String> {
        let put_back = || {
            let mut is_detached = false;
            for previous in &replaced.detached {
                is_detached |= previous.put_in_force(cgroup, (!is_detached).then_some(self))?;
            }
            if is_detached { Ok(()) } else { self.detach(cgroup) }
        };
        put_back().err().map(|errno| format!("the new device rules ({})", io::Error::from(errno)))
    }
}
