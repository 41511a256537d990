//! Saying beforehand what would be refused.

use nodekit_types::text::printable;
use nodekit_types::{Finding, Report, Severity, Verdict};
use rustix::io::Errno;

use super::owner::systemd_owned;
use crate::{Cgroup, CgroupType, Controllers, Error, Hierarchy, Layout, explain};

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
    let hierarchy = match Hierarchy::discover() {
        Ok(hierarchy) => hierarchy,
        Err(error) => return record(report, &error),
    };
    let current = hierarchy.current();
    let root = hierarchy.root();
    let cgroup = match (current, root) {
        (Ok(current), Ok(root)) => {
            let is_ours = |cgroup: &Cgroup| {
                cgroup.may_write(".").is_ok() && cgroup.systemd_owns() != Verdict::Yes
            };
            let visible =
                current.lineage().take_while(|above| above.path().starts_with(root.path()));
            visible.filter(is_ours).last().unwrap_or(current)
        }
        (Err(error), Ok(root)) => {
            report = record(report, &error);
            root
        }
        (_, Err(error)) => return record(report, &error),
    };
    report.merge(cgroup.check(required));
    if hierarchy.layout() == Layout::Hybrid {
        let message = format!(
            "the host is hybrid: cgroup2 is at {}, and v1 hierarchies have [{}]",
            printable(hierarchy.mount_point()),
            explain::v1_controllers(),
        );
        let finding = Finding::new(Severity::Info, "cgroup-hybrid", message);
        report.push(finding.with_path(hierarchy.mount_point()));
    }
    report
}

fn record(mut report: Report, error: &Error) -> Report {
    match error.finding() {
        Some(finding) => report.push(finding.clone()),
        None => {
            report.push(Finding::new(Severity::Warning, "cgroup-unreadable", error.to_string()))
        }
    }
    report
}

impl Cgroup {
    /// What would stop the caller from enabling `required` here and making a child, in the same
    /// findings that those calls would fail with. It changes nothing, and needs no privilege.
    pub fn check(&self, required: impl Into<Controllers>) -> Report {
        let required = required.into();
        let mut report = Report::new();
        let (cgroup_type, available) =
            match self.cgroup_type().and_then(|t| Ok((t, self.controllers()?))) {
                Ok(facts) => facts,
                Err(error) => return record(report, &error),
            };
        let mut causes = Vec::new();

        let files = [".", "cgroup.subtree_control", "cgroup.procs"];
        match files.into_iter().try_for_each(|file| self.may_write(file)) {
            Ok(()) => {}
            Err(Errno::ROFS) => causes.push(explain::read_only(self)),
            Err(Errno::ACCESS) => causes.push(explain::not_writable(self)),
            Err(errno) => {
                report.push_unchecked(Error::os("test access to", self.path(), errno).to_string())
            }
        }
        causes.extend(explain::bad_type(self));
        if cgroup_type == CgroupType::Domain && !self.is_true_root() {
            match self.processes() {
                Ok(processes) if processes.is_empty() => {}
                Ok(processes) => {
                    causes.push(explain::has_processes(self, processes.clone()));
                    if processes.unseen() > 0 {
                        causes.push(explain::unseen(self, processes));
                    }
                }
                Err(error) => report = record(report, &error),
            }
        }
        if cgroup_type != CgroupType::Threaded {
            causes.extend(explain::missing_controllers(self, &required));
        }
        causes.extend(explain::tree_limit(self));
        report.extend(causes.into_iter().map(|cause| cause.finding));

        let path = printable(self.path());
        match self.systemd_owns() {
            Verdict::Yes => report.push(systemd_owned(self).warning()),
            Verdict::Unknown => {
                report.push_unchecked(format!(
                    "whether systemd has delegated {path}: it left no mark"
                ));
            }
            Verdict::No => {}
        }
        if required.contains(crate::Controller::Cpu)
            && self.enabled().is_ok_and(|enabled| available.without(&enabled).has("cpu"))
            && let Some(cause) = explain::realtime_below(self)
        {
            report.push(cause.warning());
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
        report
    }
}
