//! The cgroup's path, and the mount that shows it.

use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity, Verdict};

use super::Checker;
use crate::{CgroupDriver, CgroupsPath};

impl Checker<'_> {
    pub(super) fn check_cgroup(&mut self) {
        self.check_cgroups_path();
        if let (Some(driver), Some(features)) = (self.inputs.driver, self.inputs.features)
            && features.cgroup_driver(driver) == Verdict::No
        {
            let message =
                format!("the runtime's features say that it has no {driver} cgroup driver");
            let finding = Finding::new(Severity::Error, "runtime-lacks-feature", message);
            self.findings
                .push(finding.with_fix("use the other driver, or another build of the runtime"));
        }
        if self.layout.namespace("cgroup").is_some() {
            return;
        }
        for (index, entry) in self.layout.mounts.iter().enumerate() {
            if entry.is_cgroup() && !entry.is_read_only() {
                let message = format!(
                    "{entry} is a writable cgroup mount, and there is no cgroup namespace: with cgroup v2 the container can change every cgroup on the host"
                );
                let fix = "add \"ro\", or give it a cgroup of its own: nodekit oci fix CONFIG --writable-cgroup";
                let finding = self.about(
                    index,
                    Severity::Warning,
                    "cgroup-writable-without-namespace",
                    message,
                );
                self.findings.push(finding.with_fix(fix));
            }
        }
    }

    fn check_cgroups_path(&mut self) {
        use CgroupDriver::{Cgroupfs, Systemd};
        let text = &self.layout.cgroups_path;
        if text.is_empty() {
            return;
        }
        let suited =
            [Cgroupfs, Systemd].into_iter().find(|driver| CgroupsPath::new(*driver, text).is_ok());
        let likely = if text.contains(':') && !text.starts_with('/') { Systemd } else { Cgroupfs };
        let driver = self.inputs.driver.or(suited).unwrap_or(likely);
        let finding = match (CgroupsPath::new(driver, text), suited) {
            (Ok(_), _) if self.inputs.driver.is_some() => return,
            (Ok(_), _) => {
                let text = printable(text);
                let what = format!(
                    "whether the runtime has the {driver} cgroup driver, which cgroupsPath \"{text}\" is for"
                );
                return self.unchecked.push(what);
            }
            (Err(error), Some(other)) => {
                let form = if driver == Systemd { "slice:prefix:name" } else { "/parent/name" };
                Finding::new(Severity::Error, "cgroups-path-wrong-driver", error.to_string())
                    .with_fix(format!(
                        "write it as {form}, or start the runtime with the {other} driver"
                    ))
            }
            (Err(error), None) => {
                Finding::new(Severity::Error, "cgroups-path-invalid", error.to_string()).with_fix(
                    "write it as /parent/name for cgroupfs, or as slice:prefix:name for systemd",
                )
            }
        };
        self.findings.push(finding.with_path(text));
    }
}
