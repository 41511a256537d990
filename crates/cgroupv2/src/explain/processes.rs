//! Why a process cannot be moved, or why processes prevent a change.

use std::fs;

use nodekit_types::text::printable;
use rustix::io::Errno;

use super::threaded::not_a_domain;
use crate::cgroup::failure::not_writable;
use crate::error::Cause;
use crate::sys::fs::read_optional;
use crate::{Cgroup, CgroupType, Controller, Processes, Result, Rule, sys};

/// Explains why a cgroup with processes cannot enable controllers.
pub(crate) fn has_processes(cgroup: &Cgroup, processes: Processes) -> Cause {
    let (what, fix) = match cgroup.parent() {
        Ok(None) => (
            " looks like the root but is an ordinary cgroup, and",
            "move them into a leaf cgroup first: start the program as \
             `nodekit cgroup nest -- COMMAND`",
        ),
        _ => ("", "move them into a child cgroup first"),
    };
    let holds = if processes.is_empty() { "had processes" } else { &format!("holds {processes}") };
    let rule = "only the host's root cgroup may both hold processes and enable controllers";
    let why = format!("{}{what} {holds}; {rule} for its children", cgroup.display());
    cgroup.cause(Rule::HasProcesses, why, fix).processes(processes)
}

pub(crate) fn in_other_pid_namespace(cgroup: &Cgroup, processes: Processes) -> Cause {
    let rule = "a process outside this PID namespace cannot be moved or signalled from here";
    let why = format!("{} holds {processes}, and {rule}", cgroup.display());
    let fix = "run this in the host's PID namespace, or wait until those processes have exited";
    cgroup.cause(Rule::UnseenProcesses, why, fix).processes(processes)
}

pub(crate) fn not_empty(cgroup: &Cgroup) -> Option<Cause> {
    let processes = cgroup.processes_in_tree().ok()?;
    let children = cgroup.child_names().ok()?;
    let cause = if !processes.is_empty() {
        let why = format!("its subtree holds {processes}");
        cgroup.cause(Rule::NotEmpty, why, "move them to another cgroup, or kill them")
    } else if cgroup.is_populated().ok()? {
        let why = "processes in its subtree are still exiting";
        cgroup.cause(Rule::NotEmpty, why, "wait until cgroup.events shows populated 0")
    } else if cgroup.parent().ok()?.is_none() {
        let fix = "remove it through a mount that shows its parent";
        cgroup.cause(Rule::OutsideNamespace, "it is the root of a mount", fix)
    } else {
        let why = format!("it has child cgroups, such as {}", printable(children.first()?));
        cgroup.cause(Rule::NotEmpty, why, "remove its descendants first")
    };
    Some(cause.processes(processes))
}

// Fields of `/proc/PID/stat`, numbered as in proc(5).
pub(super) const FLAGS: usize = 9;
pub(super) const POLICY: usize = 41;

pub(super) fn field_of(stat: &str, field: usize) -> Option<i64> {
    stat.rsplit(')').next()?.split_whitespace().nth(field - 3)?.parse().ok()
}

/// Returns one field of a thread's `stat` file, or `None` if the thread has exited.
fn stat_field(id: u32, field: usize) -> Result<Option<i64>> {
    let stat = read_optional(&format!("/proc/{id}/stat"), &[Errno::NOENT, Errno::SRCH])?;
    Ok(stat.and_then(|stat| field_of(&stat, field)))
}

/// Explains the realtime threads that enabling cpu in `cgroup` would put under that controller.
pub(crate) fn realtime_below(cgroup: &Cgroup) -> Result<Option<Cause>> {
    let own = if cgroup.try_is_true_root()? { cgroup.threads()? } else { Processes::default() };
    let all = cgroup.read_ids_in_tree("cgroup.threads")?;
    let below = all.pids().iter().copied().filter(|id| !own.contains(*id));
    Ok(realtime(cgroup, below)?.map(|cause| cause.controllers(Controller::Cpu.into())))
}

/// Explains those of `threads` that have a realtime scheduling policy, if any do.
fn realtime(cgroup: &Cgroup, threads: impl IntoIterator<Item = u32>) -> Result<Option<Cause>> {
    let policies = [libc::SCHED_FIFO, libc::SCHED_RR].map(|policy| Some(policy.into()));
    let mut found = Vec::new();
    for id in threads {
        found.extend(policies.contains(&stat_field(id, POLICY)?).then_some(id));
    }
    let found = Processes::from_listed(found);
    let rule = "with realtime group scheduling, the cpu controller allows no realtime policy";
    let why = format!("a realtime policy is in use by {found}; {rule}");
    let fix = "change the policy with `chrt --other -p 0 PID`, or do without the cpu controller";
    Ok((!found.is_empty()).then(|| cgroup.cause(Rule::Realtime, why, fix).processes(found)))
}

/// Explains `EINVAL` from a move of the process `id`.
fn unmovable(cgroup: &Cgroup, id: u32) -> Option<Cause> {
    const PF_KTHREAD: i64 = 0x0020_0000;
    if stat_field(id, FLAGS).ok()?? & PF_KTHREAD != 0 {
        let why = format!("{id} is a kernel thread that cannot be moved");
        return Some(Cause::new(Rule::KernelThread, why, "leave it where it is"));
    }
    let entries = fs::read_dir(format!("/proc/{id}/task")).ok()?;
    realtime(cgroup, entries.filter_map(|e| e.ok()?.file_name().to_str()?.parse().ok())).ok()?
}

/// Explains a failure to move `id` into `cgroup`. Without an id, it was a new child of the caller.
pub(super) fn refused_move(cgroup: &Cgroup, id: Option<u32>, errno: Errno) -> Option<Cause> {
    let path = cgroup.display();
    let cause = match errno {
        Errno::BUSY => {
            // If it enables nothing now, either that has just changed or the cause was another.
            let enabled = cgroup.enabled().ok().filter(|enabled| !enabled.is_empty())?;
            let why =
                format!("{path} enables {enabled} for its children, so it cannot hold processes");
            let fix =
                "use a leaf below it; to enter a container, use the cgroup of its first process";
            cgroup.cause(Rule::InnerNode, why, fix).controllers(enabled)
        }
        Errno::OPNOTSUPP if cgroup.cgroup_type().ok()? == CgroupType::DomainInvalid => {
            return not_a_domain(cgroup).ok()?;
        }
        Errno::OPNOTSUPP => {
            let why = "a single thread can move only within the threaded subtree of its process";
            cgroup.cause(Rule::ThreadOutsideDomain, why, "move the whole process")
        }
        Errno::ACCESS => {
            if let Err(errno) = cgroup.may_write("cgroup.procs") {
                return (errno == Errno::ACCESS).then(|| not_writable(cgroup));
            }
            let why =
                "a move requires write access to cgroup.procs of the cgroups' common ancestor";
            let fix =
                "have that ancestor's owner move the first process in, and fork the rest from it";
            cgroup.cause(Rule::Containment, why, fix)
        }
        Errno::NOENT => {
            let why = "with nsdelegate, both cgroups must be in the writer's cgroup namespace";
            cgroup.cause(Rule::OutsideNamespace, why, "move the process from outside the namespace")
        }
        Errno::SRCH => {
            let fix = "if it is still running, use its id in the caller's PID namespace";
            cgroup.cause(Rule::NoSuchProcess, "there is no such process in this PID namespace", fix)
        }
        Errno::NOSPC => {
            let why = format!("{path} has no effective CPU or no memory node");
            let fix = "set cpuset.cpus and cpuset.mems to ids that no cpuset partition has taken";
            cgroup.cause(Rule::EmptyCpuset, why, fix)
        }
        Errno::INVAL if id.is_none() => return realtime(cgroup, [sys::thread_id()]).ok()?,
        Errno::INVAL => return unmovable(cgroup, id?),
        _ => return None,
    };
    Some(cause.processes(Processes::from_listed(id.into_iter().collect())))
}
