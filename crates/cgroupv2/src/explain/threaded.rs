//! What the rules of threaded subtrees forbid.

use crate::error::Cause;
use crate::{Cgroup, CgroupType, Result, Rule};

/// Explains what the cgroup cannot do, unless its type is "domain".
pub(crate) fn not_a_domain(cgroup: &Cgroup) -> Result<Option<Cause>> {
    let path = cgroup.display();
    let (rule, why) = match cgroup.cgroup_type()? {
        CgroupType::Domain => return Ok(None),
        CgroupType::Threaded => {
            let why =
                format!("{path} is threaded, so it has only threads and threaded controllers");
            let fix = "use cgroup.threads here, and the thread root above it for everything else";
            return Ok(Some(cgroup.cause(Rule::Threaded, why, fix)));
        }
        CgroupType::DomainThreaded => {
            (Rule::Threaded, "is a thread root, so it can enable only cpu, cpuset and pids")
        }
        CgroupType::DomainInvalid => (
            Rule::DomainInvalid,
            "is below a thread root, so it cannot have processes or controllers",
        ),
    };
    let why = format!("{path} {why}");
    let is_thread_root = |above: &Cgroup| Ok(above.cgroup_type()? == CgroupType::DomainThreaded);
    let Some(root) = cgroup.find_ancestor(is_thread_root)? else {
        let fix = "on the host, make the thread root above this mount a domain cgroup again";
        return Ok(Some(cgroup.cause(rule, why, fix)));
    };
    let fix = match root.threaded_child()? {
        Some(child) => format!("remove the threaded cgroup {}", child.display()),
        None => format!(
            "run `nodekit cgroup nest`: {} became a thread root because it enabled {} while it \
             held processes, and nesting undoes that",
            root.display(),
            root.enabled()?,
        ),
    };
    Ok(Some(root.cause(rule, why, &fix)))
}

pub(super) fn cannot_be_threaded(cgroup: &Cgroup) -> Option<Cause> {
    let cause = |why: &str, fix| cgroup.cause(Rule::CannotBeThreaded, why, fix);
    let processes = cgroup.processes_in_tree().ok()?;
    if !processes.is_empty() {
        let why = format!("its subtree holds {processes}");
        let fix = "make the cgroup threaded before moving processes into it";
        return Some(cause(&why, fix).processes(processes));
    }
    for above in cgroup.visible_ancestors().take(2) {
        let above = above.ok()?;
        let domain = above.enabled().ok()?.domain();
        if !domain.is_empty() {
            let why = format!("{} enables {domain}, which threads cannot use", above.display());
            return Some(cause(&why, "disable the domain controllers there").controllers(domain));
        }
    }
    let why = "its parent cannot be a thread root, because the parent is itself below one or has \
               another child with processes";
    Some(cause(why, "put the threaded cgroups under a domain cgroup of their own"))
}
