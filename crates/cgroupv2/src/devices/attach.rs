//! Attaching a device program to a cgroup, in place of the previous one.

use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;

use super::compile::compile;
use crate::cgroup::failure::removed;
use crate::sys::bpf;
use crate::{Cgroup, DeviceRules, Error, ErrorKind, Result, Rule};

/// The name of this crate's programs. Programs of systemd or of a runtime are never touched.
const NAME: [u8; 16] = *b"cgroupv2_device\0";

/// A loaded program.
#[derive(Debug)]
pub(crate) struct Program {
    fd: OwnedFd,
    tag: [u8; 8],
}

/// What [`Program::attach`] has changed, kept so that it can be undone.
#[derive(Debug, Default)]
pub(crate) struct Replaced {
    pub(crate) is_attached: bool,
    detached: Vec<Program>,
}

fn failure(cgroup: &Cgroup, errno: Errno) -> Error {
    let error = cgroup.os_error("set the device rules of", errno);
    let (kind, why, fix) = match errno {
        Errno::PERM | Errno::ACCESS => (
            ErrorKind::PermissionDenied,
            "a device program requires CAP_SYS_ADMIN outside any user namespace, a seccomp filter \
             that allows bpf(2), and no exclusive program on this cgroup or above it",
            "run with that privilege (before Linux 5.11, raise RLIMIT_MEMLOCK too), \
             or leave the device rules to the runtime",
        ),
        Errno::NOSYS | Errno::INVAL => (
            ErrorKind::Unsupported,
            "this kernel does not support device programs",
            "use Linux 4.15 or later, built with CONFIG_CGROUP_BPF",
        ),
        Errno::TOOBIG => (
            ErrorKind::TooLarge,
            "a cgroup can have 64 device programs, with about 350 rules each before Linux 5.2",
            "detach the programs that others left there, or use fewer rules",
        ),
        _ if !cgroup.exists() => return error.because(removed(cgroup)),
        _ => return error,
    };
    error.because(cgroup.cause(Rule::DeviceProgram, why, fix)).of_kind(kind)
}

/// Returns this crate's programs on `cgroup`. There is one at most, unless two writers raced to
/// attach the first.
fn attached(cgroup: &Cgroup) -> Result<Vec<Program>, Errno> {
    let mut programs = Vec::new();
    for id in bpf::device_program_ids(cgroup.as_fd())? {
        let fd = match bpf::open_program(id) {
            Ok(fd) => fd,
            // It has been unloaded, or it is someone else's and a security module hides it.
            Err(Errno::NOENT | Errno::ACCESS) => continue,
            Err(errno) => return Err(errno),
        };
        let info = bpf::program_info(fd.as_fd())?;
        programs.extend((info.name == NAME).then_some(Program { fd, tag: info.tag }));
    }
    Ok(programs)
}

impl Program {
    pub(crate) fn load(rules: &DeviceRules, cgroup: &Cgroup) -> Result<Self> {
        let fail = |errno| failure(cgroup, errno);
        let fd = bpf::load_device_program(&compile(rules), NAME).map_err(fail)?;
        let tag = bpf::program_info(fd.as_fd()).map_err(fail)?.tag;
        Ok(Self { fd, tag })
    }

    /// Makes this the only program of this crate on `cgroup`. It records each change in `replaced`,
    /// even if a later step fails.
    pub(crate) fn attach(&self, cgroup: &Cgroup, replaced: &mut Replaced) -> Result<()> {
        let fail = |errno| failure(cgroup, errno);
        let stale = loop {
            let mut old = attached(cgroup).map_err(fail)?;
            if matches!(&old[..], [only] if only.tag == self.tag) {
                return Ok(());
            }
            match self.attach_or_replace(cgroup, old.last()) {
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

    /// Attaches the program. Returns whether it replaced `previous` atomically. If it did not, both
    /// are attached, and an access must be allowed by both.
    fn attach_or_replace(&self, cgroup: &Cgroup, previous: Option<&Self>) -> Result<bool, Errno> {
        let attach =
            |replaced| bpf::attach_device_program(cgroup.as_fd(), self.fd.as_fd(), replaced);
        if let Some(previous) = previous.filter(|_| !cgroup.is_classic()) {
            match attach(Some(previous.fd.as_fd())) {
                Err(Errno::INVAL) => {}
                result => return result.map(|()| true),
            }
        }
        attach(None).map(|()| false)
    }

    fn detach(&self, cgroup: &Cgroup) -> Result<(), Errno> {
        match bpf::detach_device_program(cgroup.as_fd(), self.fd.as_fd()) {
            Err(Errno::NOENT) => Ok(()),
            result => result,
        }
    }

    /// Undoes [`attach`](Self::attach). If that fails, it describes what remains.
    pub(crate) fn undo(&self, cgroup: &Cgroup, replaced: &Replaced) -> Option<String> {
        let restore = || {
            let mut is_detached = false;
            for previous in &replaced.detached {
                is_detached |=
                    previous.attach_or_replace(cgroup, (!is_detached).then_some(self))?;
            }
            if is_detached { Ok(()) } else { self.detach(cgroup) }
        };
        restore().err().map(|errno| format!("the new device rules still apply ({errno})"))
    }
}
