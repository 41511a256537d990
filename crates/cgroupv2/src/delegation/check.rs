//! Saying beforehand what would be refused.

use nodekit_types::text::printable;
use nodekit_types::{Finding, Report, Severity, Verdict};
use rustix::io::Errno;

use super::owner::systemd_owned;
use crate::{Cgroup, CgroupType, Controllers, Error, Hierarchy, Layout, Result, Rule, explain};

/// Can this process make child cgroups that have the `required` controllers?
///
/// It [checks](Cgroup::check) the cgroup that a container runtime here would work in: the root of
/// the cgroup namespace or, where that is someone else's, the highest of the caller's own cgroup
/// and its ancestors that is the caller's to manage. It changes nothing, and needs no privilege.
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
    let mut report = Report::new();
    if let Err(error) = check_hierarchy(&required.into(), &mut report) {
        record(&mut report, &error);
    }
    report
}

fn check_hierarchy(required: &Controllers, report: &mut Report) -> Result<()> {
    let hierarchy = Hierarchy::discover()?;
    let root = hierarchy.root()?;
    let cgroup = match hierarchy.current() {
        Ok(current) => highest_to_manage(current, &root)?,
        Err(error) if error.rule() == Some(Rule::OutsideNamespace) => {
            record(report, &error);
            root
        }
        Err(error) => return Err(error),
    };
    report.merge(cgroup.check(required));
    if hierarchy.layout() == Layout::Hybrid {
        let message = format!(
            "the host is hybrid: cgroup2 is at {}, and v1 hierarchies have [{}]",
            printable(hierarchy.mount_point()),
            explain::v1_controllers()?,
        );
        let finding = Finding::new(Severity::Info, "cgroup-hybrid", message);
        report.push(finding.with_path(hierarchy.mount_point()));
    }
    Ok(())
}

/// The highest cgroup from `current` up to `root` that is the caller's to manage, or else `current`.
fn highest_to_manage(current: Cgroup, root: &Cgroup) -> Result<Cgroup> {
    let mut highest = current.clone();
    for above in current.visible_lineage() {
        let above = above?;
        if !above.path().starts_with(root.path()) {
            break;
        }
        match above.may_write(".") {
            Ok(()) if above.try_systemd_owns()? != Verdict::Yes => highest = above,
            Ok(()) | Err(Errno::ACCESS | Errno::PERM | Errno::ROFS) => {}
            Err(errno) => return Err(Error::os("test access to", above.path(), errno)),
        }
    }
    Ok(highest)
}

fn record(report: &mut Report, error: &Error) {
    match error.finding() {
        Some(finding) => report.push(finding.clone()),
        None => {
            report.push(Finding::new(Severity::Warning, "cgroup-unreadable", error.to_string()))
        }
    }
}

impl Cgroup {
    /// What would stop the caller from enabling `required` here and making a child, in the same
    /// findings that those calls would fail with. It changes nothing, and needs no privilege.
    pub fn check(&self, required: impl Into<Controllers>) -> Report {
        let mut report = Report::new();
        if let Err(error) = self.check_into(&required.into(), &mut report) {
            record(&mut report, &error);
        }
        report
    }

    fn check_into(&self, required: &Controllers, report: &mut Report) -> Result<()> {
        let (cgroup_type, available) = (self.cgroup_type()?, self.controllers()?);
        let files = [".", "cgroup.subtree_control", "cgroup.procs"];
        match files.into_iter().try_for_each(|file| self.may_write(file)) {
            Ok(()) => {}
            Err(Errno::ROFS) => report.push(explain::read_only(self).finding),
            Err(Errno::ACCESS) => report.push(explain::not_writable(self).finding),
            Err(errno) => {
                report.push_unchecked(Error::os("test access to", self.path(), errno).to_string())
            }
        }
        report.extend(explain::bad_type(self)?.map(|cause| cause.finding));
        if cgroup_type == CgroupType::Domain && !self.try_is_true_root()? {
            match self.processes() {
                Ok(processes) if processes.is_empty() => {}
                Ok(processes) => {
                    report.push(explain::has_processes(self, processes.clone()).finding);
                    if processes.unseen() > 0 {
                        report.push(explain::unseen(self, processes).finding);
                    }
                }
                Err(error) => record(report, &error),
            }
        }
        if cgroup_type != CgroupType::Threaded {
            let missing = explain::missing_controllers(self, required)?;
            report.extend(missing.into_iter().map(|cause| cause.finding));
        }
        match explain::tree_limit(self) {
            Ok(reached) => report.extend(reached.map(|cause| cause.finding)),
            Err(error) => report.push_unchecked(format!("the limits on descendants: {error}")),
        }

        let path = printable(self.path());
        match self.try_systemd_owns()? {
            Verdict::Yes => report.push(systemd_owned(self).warning()),
            Verdict::Unknown => report.push_unchecked(format!(
                "whether systemd has delegated {path}: it left no mark that can be read"
            )),
            Verdict::No => {}
        }
        if required.has("cpu") && available.without(&self.enabled()?).has("cpu") {
            match explain::realtime_below(self) {
                Ok(realtime) => report.extend(realtime.map(|cause| cause.warning())),
                Err(error) => report.push_unchecked(format!("realtime tasks: {error}")),
            }
        }
        let finding = if available.is_empty() && required.is_empty() {
            let message = format!("{path} has no controller, so its children can have no limits");
            Finding::new(Severity::Warning, "controllers-none", message)
                .with_fix("name the controllers that are required, to learn why each is missing")
        } else {
            Finding::new(
                Severity::Info,
                "controllers-available",
                format!("{path} has [{available}]"),
            )
        };
        let names: Vec<_> = available.names().collect();
        report.push(finding.with_path(self.path()).with_detail("controllers", names.join(",")));
        Ok(())
    }
}
