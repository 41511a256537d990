//! Finding out in advance what the kernel would refuse.

use nodekit_types::text::printable;
use nodekit_types::{Finding, Report, Severity, Verdict};
use rustix::io::Errno;

use crate::cgroup::failure::{not_writable, read_only};
use crate::explain::controllers::{missing_controllers, v1_controllers};
use crate::explain::processes::{has_processes, in_other_pid_namespace, realtime_below};
use crate::explain::{threaded, tree_limit};
use crate::{Cgroup, CgroupType, Controllers, Error, Hierarchy, Layout, Result, Rule};

/// Checks whether this process can create child cgroups that have the `required` controllers.
///
/// It [checks](Cgroup::check) the cgroup that a container runtime would use here. That is the root
/// of the cgroup namespace or, if someone else manages the root, the highest cgroup at or above the
/// caller's own that the caller may manage. It changes nothing, and requires no privilege.
///
/// ```
/// use cgroupv2::Controller;
///
/// let report = cgroupv2::check([Controller::Cpu, Controller::Memory]);
/// if !report.is_clean() {
///     eprint!("{report}");
/// }
/// ```
pub fn check(required: impl Into<Controllers>) -> Report {
    report_of(|report| check_hierarchy(&required.into(), report))
}

/// Runs the checks. An error that ends them early becomes a finding.
fn report_of(run_checks: impl FnOnce(&mut Report) -> Result<()>) -> Report {
    let mut report = Report::new();
    let failure = run_checks(&mut report).err();
    report.extend(failure.map(finding_for));
    report
}

fn list_controllers(list: &Controllers) -> String {
    if list.is_empty() { "no controller".into() } else { format!("these controllers: {list}") }
}

fn finding_for(error: Error) -> Finding {
    let unreadable = || Finding::new(Severity::Warning, "cgroup-unreadable", error.to_string());
    error.finding().cloned().unwrap_or_else(unreadable)
}

fn check_hierarchy(required: &Controllers, report: &mut Report) -> Result<()> {
    let hierarchy = Hierarchy::discover()?;
    let root = hierarchy.root()?;
    let cgroup = match hierarchy.current() {
        Ok(current) => highest_to_manage(current, &root)?,
        Err(error) if error.rule() == Some(Rule::OutsideNamespace) => {
            report.push(finding_for(error));
            root
        }
        Err(error) => return Err(error),
    };
    report.merge(cgroup.check(required));
    if hierarchy.layout() == Layout::Hybrid {
        let (at, v1) = (printable(hierarchy.mount_point()), list_controllers(&v1_controllers()?));
        let message = format!("the host is hybrid: cgroup2 is at {at}, and cgroup v1 has {v1}");
        let finding = Finding::new(Severity::Info, "cgroup-hybrid", message);
        report.push(finding.with_path(hierarchy.mount_point()));
    }
    Ok(())
}

/// Returns the highest cgroup from `current` up to `root` that the caller may manage. If there is
/// none, it returns `current`.
fn highest_to_manage(current: Cgroup, root: &Cgroup) -> Result<Cgroup> {
    let mut highest = current.clone();
    for above in current.visible_ancestors() {
        let above = above?;
        if !above.path().starts_with(root.path()) {
            break;
        }
        match above.may_write(".") {
            Ok(()) if above.try_systemd_owns()? != Verdict::Yes => highest = above,
            Ok(()) | Err(Errno::ACCESS | Errno::PERM | Errno::ROFS) => {}
            Err(errno) => return Err(above.os_error("test access to", errno)),
        }
    }
    Ok(highest)
}

impl Cgroup {
    /// Reports what would prevent the caller from enabling `required` in this cgroup and creating a
    /// child. The findings are those that the calls would fail with. It changes nothing, and
    /// requires no privilege.
    ///
    /// ```no_run
    /// use cgroupv2::{Cgroup, Controller};
    ///
    /// print!("{}", Cgroup::open("/sys/fs/cgroup/jobs")?.check(Controller::Memory));
    /// # Ok::<(), cgroupv2::Error>(())
    /// ```
    pub fn check(&self, required: impl Into<Controllers>) -> Report {
        report_of(|report| self.check_into(&required.into(), report))
    }

    fn check_into(&self, required: &Controllers, report: &mut Report) -> Result<()> {
        let (cgroup_type, available) = (self.cgroup_type()?, self.controllers()?);
        let files = [".", "cgroup.subtree_control", "cgroup.procs"];
        match files.into_iter().try_for_each(|file| self.may_write(file)) {
            Ok(()) => {}
            Err(Errno::ROFS) => report.push(read_only(self).finding),
            Err(Errno::ACCESS) => report.push(not_writable(self).finding),
            Err(errno) => report.push_unchecked(self.os_error("test access to", errno).to_string()),
        }
        report.extend(threaded::not_a_domain(self)?.map(|cause| cause.finding));
        if cgroup_type == CgroupType::Domain && !self.try_is_true_root()? {
            match self.processes() {
                Ok(processes) if processes.is_empty() => {}
                Ok(processes) => {
                    report.push(has_processes(self, processes.clone()).finding);
                    if processes.unseen() > 0 {
                        report.push(in_other_pid_namespace(self, processes).finding);
                    }
                }
                Err(error) => report.push(finding_for(error)),
            }
        }
        if cgroup_type != CgroupType::Threaded {
            let missing = missing_controllers(self, required)?;
            report.extend(missing.into_iter().map(|cause| cause.finding));
        }
        match tree_limit(self) {
            Ok(reached) => report.extend(reached.map(|cause| cause.finding)),
            Err(error) => report.push_unchecked(format!("the limits on descendants: {error}")),
        }

        let path = self.display();
        match self.try_systemd_owns()? {
            Verdict::Yes => report.push(self.systemd_owned_cause().warning()),
            Verdict::Unknown => {
                let why = "it left no mark on the cgroup that can be read";
                report.push_unchecked(format!("whether systemd has delegated {path}: {why}"));
            }
            Verdict::No => {}
        }
        if required.has("cpu") && available.without(&self.enabled()?).has("cpu") {
            match realtime_below(self) {
                Ok(realtime) => report.extend(realtime.map(|cause| cause.warning())),
                Err(error) => report.push_unchecked(format!("realtime tasks: {error}")),
            }
        }
        let finding = if available.is_empty() && required.is_empty() {
            let message = format!("{path} has no controller, so its children can have no limits");
            Finding::new(Severity::Warning, "controllers-none", message)
                .with_fix("to find out why, run `nodekit cgroup check --require cpu,memory,pids`")
        } else {
            let message = format!("{path} has {}", list_controllers(&available));
            Finding::new(Severity::Info, "controllers-available", message)
        };
        let names: Vec<_> = available.names().collect();
        report.push(finding.with_path(self.path()).with_detail("controllers", names.join(",")));
        Ok(())
    }
}
