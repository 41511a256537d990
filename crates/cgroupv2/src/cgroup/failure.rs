//! The errors that can be explained without reading an interface file.
//!
//! The calls that read a cgroup's state fail with these. `explain` uses those calls to find the
//! rule behind a refused change.

use std::ffi::OsStr;
use std::fmt;

use nodekit_types::text::printable;
use rustix::fs::{AtFlags, FileType};
use rustix::io::Errno;

use crate::error::Cause;
use crate::text::quoted;
use crate::{Cgroup, Controllers, Error, ErrorKind, Rule};

/// The operation on a cgroup that failed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Attempt<'a> {
    Open(&'a OsStr),
    Create(&'a OsStr),
    List,
    Remove,
    Read(&'a str),
    Write(&'a str, &'a str),
    Enable(&'a Controllers),
    Disable(&'a Controllers),
    Move(u32),
    MoveThread(u32),
    Spawn,
}

/// Writes the part of the message between "cannot" and the cgroup's path.
impl fmt::Display for Attempt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Open(_) => f.write_str("open the cgroup"),
            Self::Create(_) => f.write_str("create the cgroup"),
            Self::List => f.write_str("list the children of"),
            Self::Remove => f.write_str("remove"),
            Self::Read(file) => write!(f, "read {} of", printable(file)),
            Self::Write(file, value) => write!(f, "write {} to {file} of", quoted(value)),
            Self::Enable(controllers) => write!(f, "enable {controllers} in"),
            Self::Disable(controllers) => write!(f, "disable {controllers} in"),
            Self::Move(pid) => write!(f, "move process {pid} into"),
            Self::MoveThread(tid) => write!(f, "move thread {tid} into"),
            Self::Spawn => f.write_str("start a process in"),
        }
    }
}

impl Cgroup {
    /// Returns the cgroup's path for a message, with control characters escaped.
    pub(crate) fn display(&self) -> impl fmt::Display {
        printable(self.path())
    }

    /// Returns a broken rule whose finding has this cgroup's path.
    pub(crate) fn cause(&self, rule: Rule, why: impl Into<String>, fix: &str) -> Cause {
        Cause::new(rule, why, fix).at(self.path())
    }

    /// Returns the error "cannot ACTION PATH: WHY", for a failure that has no errno and no rule.
    pub(crate) fn error(&self, kind: ErrorKind, action: impl fmt::Display, why: &str) -> Error {
        Error::cannot(kind, action, self.path()).reason(why)
    }

    /// Returns the error for a broken rule that was found without a failed system call.
    pub(crate) fn refusal(&self, action: impl fmt::Display, cause: Cause) -> Error {
        Error::cannot(ErrorKind::Other, action, self.path()).because(cause)
    }

    /// Returns the error for a deadline that passed. It keeps `kind`, whatever the cause.
    pub(crate) fn deadline_error(
        &self,
        kind: ErrorKind,
        action: &str,
        cause: Option<Cause>,
    ) -> Error {
        self.error(kind, action, "the deadline passed").because(cause).of_kind(kind)
    }

    /// Returns the error for a failure to open a child, list the children or read a core file.
    pub(super) fn lookup_failure(&self, attempt: Attempt<'_>, errno: Errno) -> Error {
        self.failure_with(attempt, errno, || lookup_cause(self, attempt, errno))
    }

    /// Returns the error for `attempt`. It calls `find_cause` unless `errno` means the same for
    /// every operation.
    #[cold]
    pub(crate) fn failure_with(
        &self,
        attempt: Attempt<'_>,
        errno: Errno,
        find_cause: impl FnOnce() -> Option<Cause>,
    ) -> Error {
        let error = match attempt {
            Attempt::Open(name) | Attempt::Create(name) => {
                Error::os(attempt, &self.path().join(name), errno)
            }
            _ => self.os_error(attempt, errno),
        };
        match errno {
            Errno::XDEV => error.reason("something is mounted over it"),
            Errno::NOSYS => error.reason("without openat2, /proc must be mounted"),
            Errno::ROFS => error.because(read_only(self)),
            Errno::NOENT | Errno::NODEV => match self.try_exists() {
                Ok(true) => error.because(find_cause()),
                Ok(false) => error.because(removed(self)),
                Err(_) => error,
            },
            _ => error.because(find_cause()),
        }
    }
}

/// Explains a name that is missing from the directory, or is not the type of file that was needed.
pub(crate) fn lookup_cause(cgroup: &Cgroup, attempt: Attempt<'_>, errno: Errno) -> Option<Cause> {
    use Attempt::{Create, Open, Read, Write};
    match (attempt, errno) {
        (Open(name) | Create(name), Errno::EXIST | Errno::NOTDIR) => name_clash(cgroup, name),
        (Read(file) | Write(file, _), Errno::NOENT) => missing_file(cgroup, file),
        _ => None,
    }
}

pub(crate) fn removed(cgroup: &Cgroup) -> Cause {
    let why = format!("{} has been removed", cgroup.display());
    cgroup.cause(Rule::Removed, why, "create it again, and open the new cgroup")
}

pub(crate) fn host_root(cgroup: &Cgroup) -> Cause {
    let why = "it is the host's root cgroup, which lacks the limits and controls of other cgroups";
    cgroup.cause(Rule::TrueRoot, why, "use a cgroup below it")
}

pub(crate) fn read_only(cgroup: &Cgroup) -> Cause {
    let fix = "give the container a writable cgroup mount: docker run --privileged, \
               or podman run --security-opt unmask=/sys/fs/cgroup";
    cgroup.cause(Rule::ReadOnly, format!("{} is on a read-only mount", cgroup.display()), fix)
}

pub(crate) fn not_writable(cgroup: &Cgroup) -> Cause {
    let user = rustix::process::geteuid().as_raw();
    let why = format!("{} is not delegated to user {user}", cgroup.display());
    let fix = "run as root, or in a delegated cgroup: \
               systemd-run --user --scope -p Delegate=yes COMMAND";
    cgroup.cause(Rule::NotWritable, why, fix)
}

fn name_clash(cgroup: &Cgroup, name: &OsStr) -> Option<Cause> {
    let stat = rustix::fs::statat(cgroup, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    let why = format!("{} is the name of an interface file", printable(name));
    let cause = cgroup.cause(Rule::NameClash, why, "put an underscore before the name");
    (FileType::from_raw_mode(stat.st_mode) != FileType::Directory).then_some(cause)
}

/// Explains a missing interface file whose controller, if it needs one, is available.
fn missing_file(cgroup: &Cgroup, file: &str) -> Option<Cause> {
    // Some kernels list pressure files that do not work. If any other file is there by now, its
    // controller was enabled in the meantime.
    let is_pressure = file.ends_with(".pressure");
    if !is_pressure && cgroup.has(file).ok()? {
        return None;
    }
    if !is_pressure && cgroup.try_is_true_root().ok()? {
        return Some(host_root(cgroup));
    }
    let fix = match file {
        "cgroup.freeze" => "use Linux 5.2 or later",
        "cpu.max.burst" => "use Linux 5.14 or later",
        "cpu.idle" => "use Linux 5.15 or later",
        "io.bfq.weight" => "load the bfq module, or set io.weight",
        _ if is_pressure => "boot with psi=1, and write 1 to cgroup.pressure",
        _ if file.starts_with("hugetlb.") => "use a page size that /sys/kernel/mm/hugepages lists",
        _ => "check the file's name, or use a kernel that has it",
    };
    let why = format!("this kernel does not provide {} in this cgroup", printable(file));
    Some(cgroup.cause(Rule::FileMissing, why, fix))
}
