//! Why processes cannot go somewhere, or are in the way.

use std::fs;

use nodekit_types::text::printable;
use rustix::io::Errno;

use super::{Attempt, not_writable};
use crate::cgroup::errno_of;
use crate::error::Cause;
use crate::{Cgroup, CgroupType, Controller, Error, Processes, Result, Rule};

pub(crate) fn has_processes(cgroup: &Cgroup, processes: Processes) -> Cause {
    let is_top = matches!(cgroup.parent(), Ok(None));
    let what = if is_top { " looks like the root but is an ordinary cgroup, and" } else { "" };
    let held =
        if processes.is_empty() { "had processes".into() } else { format!("holds {processes}") };
    let why = format!(
        "{}{what} {held}; only the true root may both hold processes and enable controllers for \
         its children",
        printable(cgroup.path()),
    );
    let fix = if is_top {
        "move them into a leaf first: start the program as `nodekit cgroup nest -- COMMAND`, \
         or call Cgroup::nest"
    } else {
        "move them into a child cgroup first, as Cgroup::nest does"
    };
    Cause::new(Rule::HasProcesses, why, fix).at(cgroup.path()).processes(processes)
}

pub(crate) fn kept_arriving(cgroup: &Cgroup, left: Processes) -> Cause {
    let why = format!("processes kept arriving or were slow to exit, and it now holds {left}");
    let fix = "allow more time, or have whatever starts them there start them in the leaf";
    Cause::new(Rule::HasProcesses, why, fix).at(cgroup.path()).processes(left)
}

pub(crate) fn unseen(cgroup: &Cgroup, processes: Processes) -> Cause {
    let why = format!(
        "{} holds {processes}, and one outside this PID namespace can be neither moved nor \
         signalled from here",
        printable(cgroup.path()),
    );
    let fix = "do it from the host's PID namespace, or wait until those have ended";
    Cause::new(Rule::UnseenProcesses, why, fix).at(cgroup.path()).processes(processes)
}

pub(crate) fn still_dying(cgroup: &Cgroup) -> Option<Cause> {
    let left = cgroup.processes_in_tree().ok()?;
    let why = format!("its tree is not yet empty, and lists {left}");
    let fix = "wait longer: a process ends only once it has freed its memory, and left any \
               uninterruptible sleep, as on a hung mount";
    Some(Cause::new(Rule::NotEmpty, why, fix).at(cgroup.path()).processes(left))
}

pub(crate) fn not_empty(cgroup: &Cgroup) -> Option<Cause> {
    let processes = cgroup.processes_in_tree().ok()?;
    let children = cgroup.child_names().ok()?;
    let cause = if !processes.is_empty() {
        let why = format!("its tree holds {processes}");
        Cause::new(Rule::NotEmpty, why, "move them out, or end them with Cgroup::kill")
    } else if cgroup.is_populated().ok()? {
        let why = "processes in its tree are still exiting";
        Cause::new(Rule::NotEmpty, why, "wait for them with Cgroup::wait_empty")
    } else if cgroup.parent().ok()?.is_none() {
        let why = "it is the top of a mount";
        Cause::new(Rule::OutsideNamespace, why, "remove it through a mount that shows its parent")
    } else {
        let why = format!("it has children, such as {}", printable(children.first()?));
        Cause::new(Rule::NotEmpty, why, "remove them first, as Cgroup::remove_tree does")
    };
    Some(cause.at(cgroup.path()).processes(processes))
}

/// What a cgroup of any type but "domain" cannot do, and the way out.
pub(crate) fn bad_type(cgroup: &Cgroup) -> Result<Option<Cause>> {
    let path = printable(cgroup.path());
    let (rule, why) = match cgroup.cgroup_type()? {
        CgroupType::Domain => return Ok(None),
        CgroupType::Threaded => {
            let why =
                format!("{path} is threaded, so it has only threads and threaded controllers");
            let fix = "use cgroup.threads here, and the thread root above it for all else";
            return Ok(Some(Cause::new(Rule::Threaded, why, fix).at(cgroup.path())));
        }
        CgroupType::DomainThreaded => (
            Rule::Threaded,
            format!("{path} is a thread root, so it can enable only cpu, cpuset and pids"),
        ),
        CgroupType::DomainInvalid => (
            Rule::DomainInvalid,
            format!(
                "{path} lies below a thread root, so it can take neither processes nor controllers"
            ),
        ),
    };
    let Some(root) = thread_root(cgroup)? else {
        let fix = "from the host, undo the thread root above this mount";
        return Ok(Some(Cause::new(rule, why, fix).at(cgroup.path())));
    };
    let fix = match root.threaded_child()? {
        Some(child) => format!("remove the threaded cgroup {}", printable(child.path())),
        None => format!(
            "{} became one when {} was enabled while it held processes; \
             `nodekit cgroup nest` or Cgroup::nest undoes that",
            printable(root.path()),
            root.enabled()?,
        ),
    };
    Ok(Some(Cause::new(rule, why, fix).at(root.path())))
}

/// The nearest thread root at or above `cgroup`.
fn thread_root(cgroup: &Cgroup) -> Result<Option<Cgroup>> {
    for above in cgroup.visible_lineage() {
        let above = above?;
        if above.cgroup_type()? == CgroupType::DomainThreaded {
            return Ok(Some(above));
        }
    }
    Ok(None)
}

pub(super) fn cannot_be_threaded(cgroup: &Cgroup) -> Option<Cause> {
    let cause = |why: String, fix| Cause::new(Rule::CannotBeThreaded, why, fix).at(cgroup.path());
    let processes = cgroup.processes_in_tree().ok()?;
    if !processes.is_empty() {
        let why = format!("its tree holds {processes}");
        return Some(cause(why, "make it threaded before moving anything in").processes(processes));
    }
    for above in cgroup.visible_lineage().take(2) {
        let above = above.ok()?;
        let domain = above.enabled().ok()?.domain();
        if !domain.is_empty() {
            let why = format!(
                "{} enables {domain}, which cannot work on threads",
                printable(above.path())
            );
            return Some(cause(why, "disable it there").controllers(domain));
        }
    }
    let why = "its parent cannot be a thread root: it is itself below one, or has another child \
               with processes";
    Some(cause(why.into(), "put the threaded cgroups under a domain cgroup of their own"))
}

// Fields of `/proc/ID/stat`, counted as proc(5) does.
pub(super) const FLAGS: usize = 9;
pub(super) const POLICY: usize = 41;

pub(super) fn field_of(stat: &[u8], field: usize) -> Option<u64> {
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(field - 3)?.parse().ok()
}

/// One field of a task's `stat` file, or `None` if the task has ended.
fn stat_field(id: u32, field: usize) -> Result<Option<u64>> {
    let path = format!("/proc/{id}/stat");
    match fs::read(&path).map_err(|error| errno_of(&error)) {
        Ok(stat) => Ok(field_of(&stat, field)),
        Err(Errno::NOENT | Errno::SRCH) => Ok(None),
        Err(errno) => Err(Error::os("read", path.as_ref(), errno)),
    }
}

/// The realtime threads that enabling cpu in `cgroup` would put under that controller.
pub(crate) fn realtime_below(cgroup: &Cgroup) -> Result<Option<Cause>> {
    let own = if cgroup.try_is_true_root()? { cgroup.threads()? } else { Processes::default() };
    let all = cgroup.listed_in_tree(true)?;
    let below: Vec<_> = all.pids().iter().copied().filter(|id| !own.contains(*id)).collect();
    Ok(realtime(cgroup, &below)?.map(|cause| cause.controllers(Controller::Cpu.into())))
}

fn realtime(cgroup: &Cgroup, tasks: &[u32]) -> Result<Option<Cause>> {
    let policies =
        [libc::SCHED_FIFO, libc::SCHED_RR].map(|policy| Some(policy.unsigned_abs().into()));
    let mut found = Vec::new();
    for id in tasks {
        if policies.contains(&stat_field(*id, POLICY)?) {
            found.push(*id);
        }
    }
    if found.is_empty() {
        return Ok(None);
    }
    let found = Processes::from_listed(found);
    let why = format!(
        "a realtime policy is in use by {found}, and a kernel with realtime group scheduling allows \
         none under the cpu controller"
    );
    let fix = "change the policy with `chrt --other -p 0 PID`, or go on without the cpu controller";
    Ok(Some(Cause::new(Rule::Realtime, why, fix).at(cgroup.path()).processes(found)))
}

fn refused_as_invalid(cgroup: &Cgroup, id: u32) -> Option<Cause> {
    const PF_KTHREAD: u64 = 0x0020_0000;
    if stat_field(id, FLAGS).ok()?? & PF_KTHREAD != 0 {
        let why = format!("{id} is a kernel thread that must stay where it is");
        return Some(Cause::new(Rule::KernelThread, why, "leave it out"));
    }
    let threads = fs::read_dir(format!("/proc/{id}/task")).ok()?;
    let threads = threads.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    realtime(cgroup, &threads.collect::<Vec<_>>()).ok()?
}

pub(super) fn refused_move(cgroup: &Cgroup, attempt: Attempt<'_>, errno: Errno) -> Option<Cause> {
    let id = match attempt {
        Attempt::Move(id) | Attempt::MoveThread(id) => Some(id),
        _ => None,
    };
    let path = printable(cgroup.path());
    let cause = match errno {
        Errno::BUSY => {
            // If it enables nothing now, that has changed since, or the cause was another.
            let enabled = cgroup.enabled().ok().filter(|enabled| !enabled.is_empty())?;
            let why =
                format!("{path} enables {enabled} for its children, so it cannot hold processes");
            let fix =
                "use a leaf below it; to enter a container, use the cgroup of its first process";
            Cause::new(Rule::InnerNode, why, fix).controllers(enabled)
        }
        Errno::OPNOTSUPP if cgroup.cgroup_type().ok()? == CgroupType::DomainInvalid => {
            return bad_type(cgroup).ok()?;
        }
        Errno::OPNOTSUPP => Cause::new(
            Rule::ThreadOutsideDomain,
            "a thread moves alone only within the threaded subtree of its process",
            "move the whole process",
        ),
        Errno::ACCESS => match cgroup.may_write("cgroup.procs") {
            Ok(()) => Cause::new(
                Rule::Containment,
                "a move needs write access to cgroup.procs of the common ancestor of both cgroups",
                "have the owner of that ancestor put the first process in, and start the rest from it",
            ),
            Err(Errno::ACCESS) => return Some(not_writable(cgroup)),
            Err(_) => return None,
        },
        Errno::NOENT => Cause::new(
            Rule::OutsideNamespace,
            "under nsdelegate, both cgroups of a move must lie in the writer's cgroup namespace",
            "do it from outside the namespace",
        ),
        Errno::SRCH => Cause::new(
            Rule::NoSuchProcess,
            "there is no such process in this PID namespace",
            "use the id that it has in the caller's PID namespace, unless it has ended",
        ),
        Errno::NOSPC => Cause::new(
            Rule::EmptyCpuset,
            format!("{path} has no effective CPU or no memory node"),
            "give it some in cpuset.cpus and cpuset.mems that no partition has taken",
        ),
        Errno::INVAL => match id {
            Some(id) => return refused_as_invalid(cgroup, id),
            None => {
                let thread = rustix::thread::gettid().as_raw_pid().unsigned_abs();
                return realtime(cgroup, &[thread]).ok()?;
            }
        },
        _ => return None,
    };
    Some(cause.at(cgroup.path()).processes(Processes::from_listed(id.into_iter().collect())))
}
