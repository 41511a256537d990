//! From an errno to the rule behind it. All of this runs on the failure path only.

mod controllers;
mod members;
#[cfg(test)]
mod tests;
mod values;

use std::ffi::OsStr;
use std::fmt;

pub(crate) use controllers::{missing_controllers, v1_controllers};
pub(crate) use members::{
    bad_type, has_processes, kept_arriving, not_empty, realtime_below, still_dying, unseen,
};
use nodekit_types::text::printable;
use rustix::fs::{AtFlags, FileType};
use rustix::io::Errno;

use crate::error::{Cause, quoted};
use crate::{Cgroup, Controllers, Error, Limit, Result, Rule};

/// What the kernel refused.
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

/// The words between "cannot" and the cgroup's path.
impl fmt::Display for Attempt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Open(_) => f.write_str("open the cgroup"),
            Self::Create(_) => f.write_str("make the cgroup"),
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
    /// The error for `attempt`, with the rule if the cgroup's state shows one.
    #[cold]
    pub(crate) fn failure(&self, attempt: Attempt<'_>, errno: Errno) -> Error {
        let error = match attempt {
            Attempt::Open(name) | Attempt::Create(name) => {
                Error::os(attempt, &self.path().join(name), errno)
            }
            _ => Error::os(attempt, self.path(), errno),
        };
        match errno {
            Errno::XDEV => error.reason("something is mounted over it"),
            Errno::NOSYS => error.reason("without openat2, /proc must be mounted"),
            _ => error.because(cause(self, attempt, errno)),
        }
    }
}

/// The rule behind `errno`. There is none if a lookup fails that would have shown it.
fn cause(cgroup: &Cgroup, attempt: Attempt<'_>, errno: Errno) -> Option<Cause> {
    use Attempt::*;
    match (attempt, errno) {
        (_, Errno::NOENT | Errno::NODEV) if !cgroup.try_exists().ok()? => Some(removed(cgroup)),
        (_, Errno::ROFS) => Some(read_only(cgroup)),
        (Move(_) | MoveThread(_) | Spawn, _) => members::refused_move(cgroup, attempt, errno),
        (Open(_) | List | Read(_), Errno::ACCESS) => None,
        (Remove, Errno::ACCESS) => Some(not_writable(&cgroup.parent().ok()??)),
        (Write(file, _), Errno::ACCESS) => values::not_writable(cgroup, file),
        (_, Errno::ACCESS) => Some(not_writable(cgroup)),
        (Enable(wanted), _) => controllers::refused_enable(cgroup, wanted, errno),
        (Disable(unwanted), Errno::BUSY) => controllers::in_use(cgroup, unwanted),
        (Open(name) | Create(name), Errno::EXIST | Errno::NOTDIR) => name_clash(cgroup, name),
        (Create(_), Errno::AGAIN) => match tree_limit(cgroup) {
            Ok(Some(cause)) => Some(cause),
            _ => Some(Cause::new(
                Rule::TreeLimit,
                "this cgroup or an ancestor, which may lie above this mount, had reached its limit \
                 of depth or descendants",
                "remove unused cgroups, or raise the limit, from the host if need be",
            )),
        },
        (Remove, Errno::BUSY) if cgroup.try_is_true_root().ok()? => Some(true_root(cgroup)),
        (Remove, Errno::BUSY) => not_empty(cgroup),
        (Read(file) | Write(file, _), Errno::NOENT) => values::missing_file(cgroup, file),
        (Read("cgroup.procs") | Write("cgroup.kill", _), Errno::OPNOTSUPP) => {
            bad_type(cgroup).ok()?
        }
        (Write("cgroup.type", _), Errno::OPNOTSUPP) => members::cannot_be_threaded(cgroup),
        (Write(file, value), _) => values::refused_value(cgroup, file, value, errno),
        _ => None,
    }
}

pub(crate) fn removed(cgroup: &Cgroup) -> Cause {
    let why = format!("{} has been removed", printable(cgroup.path()));
    Cause::new(Rule::Removed, why, "make it again, and open a new handle").at(cgroup.path())
}

pub(crate) fn true_root(cgroup: &Cgroup) -> Cause {
    let why = "this is the root of the whole hierarchy, which has no limits and no life cycle";
    Cause::new(Rule::TrueRoot, why, "use a cgroup below it").at(cgroup.path())
}

pub(crate) fn read_only(cgroup: &Cgroup) -> Cause {
    let why = format!("{} is on a read-only mount", printable(cgroup.path()));
    let fix = "give the container a writable cgroup mount: docker run --privileged, \
               or podman run --security-opt unmask=/sys/fs/cgroup";
    Cause::new(Rule::ReadOnly, why, fix).at(cgroup.path())
}

pub(crate) fn not_writable(cgroup: &Cgroup) -> Cause {
    let user = rustix::process::geteuid().as_raw();
    let why = format!("{} is not delegated to user {user}", printable(cgroup.path()));
    let fix = "run as root, or in a delegated cgroup: \
               systemd-run --user --scope -p Delegate=yes COMMAND";
    Cause::new(Rule::NotWritable, why, fix).at(cgroup.path())
}

fn name_clash(cgroup: &Cgroup, name: &OsStr) -> Option<Cause> {
    let stat = rustix::fs::statat(cgroup, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    (FileType::from_raw_mode(stat.st_mode) != FileType::Directory).then(|| {
        let why = format!("{} is the name of an interface file", printable(name));
        Cause::new(Rule::NameClash, why, "put an underscore before the name").at(cgroup.path())
    })
}

/// The visible limit that forbids a new child of `cgroup`.
pub(crate) fn tree_limit(cgroup: &Cgroup) -> Result<Option<Cause>> {
    for (above, depth) in cgroup.visible_lineage().zip(0..) {
        let above = above?;
        let stat = above.read_if_present("cgroup.stat")?.unwrap_or_default();
        let count =
            stat.lines().find_map(|line| line.strip_prefix("nr_descendants ")?.parse().ok());
        for (file, reached) in
            [("cgroup.max.depth", Some(depth)), ("cgroup.max.descendants", count)]
        {
            if let Some(text) = above.read_if_present(file)?
                && let Some(limit) = Limit::parse(text.as_bytes())
                && reached.is_some_and(|reached| limit <= Limit::Value(reached))
            {
                let path = above.path();
                let why = format!("{file} of {} is {limit}, and is reached", printable(path));
                let fix = format!("raise {file}, or use fewer cgroups");
                return Ok(Some(Cause::new(Rule::TreeLimit, why, fix).at(path)));
            }
        }
    }
    Ok(None)
}
