//! Why a controller is not available, or cannot be enabled or disabled.

use nodekit_types::text::{printable, shell_word};
use rustix::io::Errno;

use super::processes::{has_processes, realtime_below};
use super::threaded::not_a_domain;
use crate::error::Cause;
use crate::sys::fs::{MISSING_OR_HIDDEN, read_optional};
use crate::types::controller::controller_of;
use crate::{Cgroup, Controllers, Result, Rule};

fn v2_name(v1_name: &str) -> &str {
    if v1_name == "blkio" { "io" } else { v1_name }
}

/// What the kernel reports about its controllers. These files can be read in a container too.
pub(super) struct KernelControllers {
    on_v1: Controllers,
    disabled: Controllers,
    /// Every controller of the v2 hierarchy, if the caller can find that out.
    on_v2: Option<Controllers>,
}

impl KernelControllers {
    /// Parses `/proc/self/cgroup`, `/proc/cgroups` and the `cgroup.stat` of any cgroup.
    pub(super) fn parse(own: &str, cgroups: &str, stat: &str) -> Self {
        let bound = own.lines().filter_map(|line| line.split(':').nth(1));
        let bound = bound.flat_map(|names| names.split(','));
        let bound = bound.filter(|name| !name.is_empty() && !name.starts_with("name="));
        let disabled = cgroups.lines().filter(|line| line.split_whitespace().nth(3) == Some("0"));
        let disabled = disabled.filter_map(|line| line.split_whitespace().next());
        let on_v2 = stat.lines().filter_map(|l| l.strip_prefix("nr_subsys_")?.split(' ').next());
        Self {
            on_v1: Controllers::from_names(bound.map(v2_name)),
            disabled: Controllers::from_names(disabled.map(v2_name)),
            on_v2: Some(Controllers::from_names(on_v2)).filter(|all| !all.is_empty()),
        }
    }

    /// Returns the reason why a cgroup lacks the controller `name`.
    pub(super) fn rule_for(&self, name: &str) -> Rule {
        if self.on_v1.has(name) {
            Rule::ControllerOnV1
        } else if self.disabled.has(name) || self.on_v2.as_ref().is_some_and(|all| !all.has(name)) {
            Rule::ControllerMissing
        } else {
            Rule::ControllerNotDelegated
        }
    }
}

fn proc_file(path: &str) -> Result<String> {
    Ok(read_optional(path, MISSING_OR_HIDDEN)?.unwrap_or_default())
}

/// Returns the controllers that are bound to v1 hierarchies.
pub(crate) fn v1_controllers() -> Result<Controllers> {
    Ok(KernelControllers::parse(&proc_file("/proc/self/cgroup")?, "", "").on_v1)
}

/// Returns one cause for each reason why `cgroup` lacks some of `wanted`.
pub(crate) fn missing_controllers(cgroup: &Cgroup, wanted: &Controllers) -> Result<Vec<Cause>> {
    let (missing, mut causes) = (wanted.without(&cgroup.controllers()?), Vec::new());
    if missing.is_empty() {
        return Ok(causes);
    }
    let stat = cgroup.read_if_present("cgroup.stat")?.unwrap_or_default();
    let (own, cgroups) = (proc_file("/proc/self/cgroup")?, proc_file("/proc/cgroups")?);
    let mut kernel = KernelControllers::parse(&own, &cgroups, &stat);
    if let Some(top) = cgroup.visible_ancestors().last().transpose()?
        && top.try_is_true_root()?
    {
        kernel.on_v2 = Some(top.controllers()?);
    }
    for rule in [Rule::ControllerMissing, Rule::ControllerNotDelegated, Rule::ControllerOnV1] {
        let names = Controllers::from_names(missing.names().filter(|n| kernel.rule_for(n) == rule));
        if !names.is_empty() {
            causes.push(explain_missing(cgroup, rule, &names)?.controllers(names));
        }
    }
    Ok(causes)
}

/// Explains why `cgroup` lacks the controller that provides `file`, if it does.
pub(super) fn missing_for_file(cgroup: &Cgroup, file: &str) -> Result<Option<Cause>> {
    Ok(missing_controllers(cgroup, &Controllers::from_names(controller_of(file)))?.pop())
}

fn explain_missing(cgroup: &Cgroup, rule: Rule, names: &Controllers) -> Result<Cause> {
    if rule == Rule::ControllerOnV1 {
        let why = format!("cgroup v2 cannot use {names}, which the host binds to cgroup v1");
        let fix = "boot the host with systemd.unified_cgroup_hierarchy=1 cgroup_no_v1=all";
        return Ok(cgroup.cause(rule, why, fix));
    }
    if rule == Rule::ControllerMissing {
        let why = format!("the kernel was built without {names}, or booted with cgroup_disable=");
        let fix = "remove cgroup_disable= from the kernel command line, or use another kernel";
        return Ok(cgroup.cause(rule, why, fix));
    }
    let lacks = format!("{} does not have {names}", cgroup.display());
    let Some(above) = cgroup.find_ancestor(|above| Ok(names.is_subset(&above.controllers()?)))?
    else {
        let why = format!("{lacks}, which a cgroup above this mount does not pass on");
        let fix = "on the host, enable it in cgroup.subtree_control of each cgroup above the \
                   container's, or set Delegate= on the runtime's systemd unit";
        return Ok(cgroup.cause(rule, why, fix));
    };
    let why = format!("{lacks}, which {} does not pass on to its children", above.display());
    let (command, file) = (names.command('+'), above.path().join("cgroup.subtree_control"));
    let echo = format!("echo {} > {}", shell_word(&command), shell_word(&file));
    let fix = format!(
        "{echo}, and do the same in each cgroup between the two; if systemd manages them, \
         set Delegate= on the unit instead"
    );
    Ok(above.cause(rule, why, &fix).at(cgroup.path()))
}

pub(super) fn refused_enable(cgroup: &Cgroup, wanted: &Controllers, errno: Errno) -> Option<Cause> {
    let missing = || missing_controllers(cgroup, wanted).map(|causes| causes.into_iter().next());
    let cause = match errno {
        Errno::BUSY => has_processes(cgroup, cgroup.read_processes("cgroup.procs").ok()?),
        Errno::OPNOTSUPP => not_a_domain(cgroup).ok()??,
        // In a threaded cgroup, `cgroup.controllers` does not even list the domain controllers.
        Errno::NOENT if !wanted.domain().is_empty() => {
            return not_a_domain(cgroup).ok()?.or_else(|| missing().ok()?);
        }
        Errno::INVAL if wanted.has("cpu") => {
            return missing().ok()?.or_else(|| realtime_below(cgroup).ok()?);
        }
        Errno::NOENT | Errno::INVAL => return missing().ok()?,
        Errno::EXIST => children(cgroup).find_map(|child| clashing_child(&child, wanted))?,
        _ => return None,
    };
    Some(cause.controllers(wanted.clone()))
}

/// Yields each child that can be listed and opened. A child that is left out may still exist.
fn children(cgroup: &Cgroup) -> impl Iterator<Item = Cgroup> {
    let names = cgroup.child_names().unwrap_or_default();
    names.into_iter().filter_map(|name| cgroup.open_child(&name).ok())
}

/// Explains a child of `cgroup` whose name looks like an interface file of one of `controllers`.
fn clashing_child(cgroup: &Cgroup, controllers: &Controllers) -> Option<Cause> {
    let clashes = |name: &str| name.split_once('.').is_some_and(|(head, _)| controllers.has(head));
    let name = cgroup.child_names().ok()?.into_iter().find(|n| clashes(&n.to_string_lossy()))?;
    let path = cgroup.path().join(name);
    let why = format!("the cgroup {} has the name of one of the new files", printable(&path));
    let fix = "create that cgroup again with an underscore before its name";
    Some(Cause::new(Rule::NameClash, why, fix).at(&path))
}

pub(super) fn in_use(cgroup: &Cgroup, unwanted: &Controllers) -> Option<Cause> {
    children(cgroup).find_map(|child| {
        let used = Some(unwanted.intersection(&child.enabled().ok()?)).filter(|u| !u.is_empty())?;
        let why = format!("its child {} still enables {used}", child.display());
        let fix = "disable the controller in the descendants first, deepest first";
        Some(child.cause(Rule::ControllerInUse, why, fix).controllers(used))
    })
}
