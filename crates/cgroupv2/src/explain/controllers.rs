//! Why a controller cannot be had, enabled or disabled.

use std::collections::BTreeMap;

use nodekit_types::text::{printable, shell_word};
use rustix::io::Errno;

use super::members::{bad_type, has_processes, realtime_below};
use crate::cgroup::read_kernel_file;
use crate::error::Cause;
use crate::{Cgroup, Controllers, Result, Rule};

fn v2_name(v1_name: &str) -> &str {
    if v1_name == "blkio" { "io" } else { v1_name }
}

/// What the kernel says of its controllers. It says it inside a container too.
#[derive(Debug, Default)]
pub(super) struct Kernel {
    on_v1: Controllers,
    disabled: Controllers,
    /// All that the v2 hierarchy has, where that can be seen.
    on_v2: Option<Controllers>,
}

impl Kernel {
    /// From `/proc/self/cgroup`, `/proc/cgroups` and any `cgroup.stat`.
    pub(super) fn parse(own: &str, cgroups: &str, stat: &str) -> Self {
        let bound = own.lines().filter_map(|line| line.split(':').nth(1));
        let bound = bound.flat_map(|names| names.split(','));
        let bound = bound.filter(|name| !name.is_empty() && !name.starts_with("name="));
        let disabled = cgroups.lines().filter_map(|line| {
            let mut words = line.split_whitespace();
            words.next().filter(|_| words.nth(2) == Some("0"))
        });
        let counted =
            stat.lines().filter_map(|line| line.strip_prefix("nr_subsys_")?.split(' ').next());
        Self {
            on_v1: Controllers::from_names(bound.map(v2_name)),
            disabled: Controllers::from_names(disabled.map(v2_name)),
            on_v2: Some(Controllers::from_names(counted)).filter(|all| !all.is_empty()),
        }
    }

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
    Ok(read_kernel_file(path)?.unwrap_or_default())
}

/// The controllers that are bound to v1 hierarchies.
pub(crate) fn v1_controllers() -> Result<Controllers> {
    Ok(Kernel::parse(&proc_file("/proc/self/cgroup")?, "", "").on_v1)
}

/// One cause for each reason that `cgroup` lacks some of `wanted`.
pub(crate) fn missing_controllers(cgroup: &Cgroup, wanted: &Controllers) -> Result<Vec<Cause>> {
    let missing = wanted.without(&cgroup.controllers()?);
    if missing.is_empty() {
        return Ok(Vec::new());
    }
    let stat = cgroup.read_if_present("cgroup.stat")?.unwrap_or_default();
    let mut kernel =
        Kernel::parse(&proc_file("/proc/self/cgroup")?, &proc_file("/proc/cgroups")?, &stat);
    if let Some(top) = cgroup.visible_lineage().last().transpose()?
        && top.try_is_true_root()?
    {
        kernel.on_v2 = Some(top.controllers()?);
    }
    let mut groups: BTreeMap<_, (Rule, Vec<&str>)> = BTreeMap::new();
    for name in missing.names() {
        let rule = kernel.rule_for(name);
        groups.entry(rule.code()).or_insert((rule, Vec::new())).1.push(name);
    }
    let explain = |(rule, names): (Rule, Vec<&str>)| {
        let these = Controllers::from_names(names);
        let cause = match rule {
            Rule::ControllerOnV1 => Cause::new(
                rule,
                format!(
                    "the host binds {these} to cgroup v1, and a controller serves one hierarchy only"
                ),
                "boot the host with systemd.unified_cgroup_hierarchy=1 cgroup_no_v1=all",
            ),
            Rule::ControllerMissing => Cause::new(
                rule,
                format!("the kernel was built without {these}, or booted with cgroup_disable="),
                "drop cgroup_disable= from the kernel's command line, or use a kernel that has it",
            ),
            _ => not_delegated(cgroup, &these)?,
        };
        Ok(cause.at(cgroup.path()).controllers(these))
    };
    groups.into_values().map(explain).collect()
}

/// The nearest ancestor that has all of `these`.
fn ancestor_with(cgroup: &Cgroup, these: &Controllers) -> Result<Option<Cgroup>> {
    for above in cgroup.visible_lineage().skip(1) {
        let above = above?;
        if these.without(&above.controllers()?).is_empty() {
            return Ok(Some(above));
        }
    }
    Ok(None)
}

fn not_delegated(cgroup: &Cgroup, these: &Controllers) -> Result<Cause> {
    let lacks = format!("{} does not have {these}", printable(cgroup.path()));
    Ok(match ancestor_with(cgroup, these)? {
        Some(above) => Cause::new(
            Rule::ControllerNotDelegated,
            format!("{lacks}, which {} does not pass on", printable(above.path())),
            format!(
                "echo {} > {}, and the same in each cgroup between them; \
                 where systemd manages them, set Delegate= on the unit instead",
                shell_word(&these.command('+')),
                shell_word(&above.path().join("cgroup.subtree_control")),
            ),
        )
        .at(above.path()),
        None => Cause::new(
            Rule::ControllerNotDelegated,
            format!("{lacks}, which is not passed down from above this mount"),
            "on the host, enable it in cgroup.subtree_control of each cgroup above the container's, \
             or set Delegate= on the runtime's systemd unit",
        ),
    })
}

pub(super) fn refused_enable(cgroup: &Cgroup, wanted: &Controllers, errno: Errno) -> Option<Cause> {
    let missing = || missing_controllers(cgroup, wanted).map(|causes| causes.into_iter().next());
    let cause = match errno {
        Errno::BUSY => has_processes(cgroup, cgroup.processes().ok()?),
        Errno::OPNOTSUPP => bad_type(cgroup).ok()??,
        // A threaded cgroup is not even offered the domain controllers.
        Errno::NOENT if !wanted.domain().is_empty() => {
            return bad_type(cgroup).ok()?.or_else(|| missing().ok()?);
        }
        Errno::NOENT => return missing().ok()?,
        Errno::INVAL => {
            return match missing().ok()? {
                None if wanted.has("cpu") => realtime_below(cgroup).ok()?,
                cause => cause,
            };
        }
        Errno::EXIST => clashing_grandchild(cgroup, wanted)?,
        _ => return None,
    };
    Some(cause.controllers(wanted.clone()))
}

fn clashing_grandchild(cgroup: &Cgroup, wanted: &Controllers) -> Option<Cause> {
    let path = cgroup.open_children().find_map(|child| {
        let clashes = |name: &&std::ffi::OsString| {
            name.to_string_lossy().split_once('.').is_some_and(|(prefix, _)| wanted.has(prefix))
        };
        Some(child.path().join(child.child_names().ok()?.iter().find(clashes)?))
    })?;
    let why = format!("the cgroup {} has the name of one of the new files", printable(&path));
    Some(
        Cause::new(Rule::NameClash, why, "make it again with an underscore before its name")
            .at(&path),
    )
}

pub(super) fn in_use(cgroup: &Cgroup, unwanted: &Controllers) -> Option<Cause> {
    cgroup.open_children().find_map(|child| {
        let used = unwanted.without(&unwanted.without(&child.enabled().ok()?));
        (!used.is_empty()).then(|| {
            let why = format!("its child {} still enables {used}", printable(child.path()));
            let fix = "disable it from the bottom of the tree upwards";
            Cause::new(Rule::ControllerInUse, why, fix).at(child.path()).controllers(used)
        })
    })
}
