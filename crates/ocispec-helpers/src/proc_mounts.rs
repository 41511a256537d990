//! runc's rule for what a config may mount at and below `/proc`.
//!
//! A runtime writes to files in the container's `/proc`, such as the process's security label. A
//! mount there could send those writes elsewhere.

use std::fmt;
use std::path::Path;

/// The files below `/proc` that may be replaced, as lxcfs does.
const REPLACEABLE: [&str; 10] = [
    "cpuinfo",
    "diskstats",
    "loadavg",
    "meminfo",
    "slabinfo",
    "stat",
    "swaps",
    "sys/crypto/fips_enabled",
    "sys/kernel/ns_last_pid",
    "uptime",
];

/// Why a mount is refused. It prints as a clause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProcRefusal {
    /// It is at `/proc`, and is not a proc filesystem.
    NotProc,
    /// It is below `/proc`, and not at one of the files that may be replaced.
    InsideProc,
}

impl fmt::Display for ProcRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotProc => f.write_str("only a proc filesystem may be mounted at /proc"),
            Self::InsideProc => {
                write!(f, "inside /proc, only these may be mounted on: {}", REPLACEABLE.join(", "))
            }
        }
    }
}

/// Returns why a mount at `target` is refused, if it is.
///
/// `target` is the path in the container, with its symlinks resolved. `is_proc` says whether the
/// mount is a new proc filesystem, or a bind whose source is in one.
pub(crate) fn proc_refusal(target: &Path, is_proc: bool) -> Option<ProcRefusal> {
    let inside = target.strip_prefix("/proc").ok()?;
    if inside.as_os_str().is_empty() {
        return (!is_proc).then_some(ProcRefusal::NotProc);
    }
    let may_be_replaced = REPLACEABLE.iter().any(|file| inside == Path::new(file));
    (!may_be_replaced).then_some(ProcRefusal::InsideProc)
}
