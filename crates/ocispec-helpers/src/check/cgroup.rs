//! The rules for `linux.cgroupsPath` and for the cgroup mount.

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
            let message = format!("the runtime's features say it has no {driver} cgroup driver");
            let fix = "use the other driver, or another build of the runtime";
            self.add(Severity::Error, "runtime-lacks-feature", &message, fix);
        }
        let has_namespace = self.layout.namespace("cgroup").is_some();
        // An engine gives a privileged container both, and it could mount the cgroups itself.
        let is_privileged = self.layout.startup.may_mount()
            && self
                .layout
                .mounts
                .iter()
                .any(|it| it.target().as_os_str() == "/sys" && !it.is_read_only());
        for (index, entry) in self.layout.mounts.iter().enumerate() {
            if !has_namespace && !is_privileged && entry.is_cgroup() && !entry.is_read_only() {
                let message = format!(
                    "{entry} is a writable cgroup mount, and there is no cgroup namespace: with \
                     cgroup v2 the container can change every cgroup on the host"
                );
                let fix = "add \"ro\", or give the container a cgroup namespace: \
                           nodekit oci fix CONFIG --writable-cgroup";
                let code = "cgroup-writable-without-namespace";
                self.findings
                    .push(self.about(index, Severity::Warning, code, message).with_fix(fix));
            }
        }
    }

    fn check_cgroups_path(&mut self) {
        use CgroupDriver::{Cgroupfs, Systemd};
        let text = &self.layout.cgroups_path;
        if text.is_empty() {
            return;
        }
        let valid_for =
            [Cgroupfs, Systemd].into_iter().find(|driver| CgroupsPath::new(*driver, text).is_ok());
        let likely = if text.contains(':') && !text.starts_with('/') { Systemd } else { Cgroupfs };
        let driver = self.inputs.driver.or(valid_for).unwrap_or(likely);
        let Err(error) = CgroupsPath::new(driver, text) else {
            if self.inputs.driver.is_none() {
                self.unchecked.push(format!(
                    "whether the runtime uses the {driver} cgroup driver, which cgroupsPath \"{}\" \
                     is written for. To check, use --cgroup-driver",
                    printable(text)
                ));
            }
            return;
        };
        let form = if driver == Systemd { "slice:prefix:name" } else { "/parent/name" };
        let (code, fix) = match valid_for {
            Some(other) => (
                "cgroups-path-wrong-driver",
                format!("write it as {form}, or start the runtime with the {other} driver"),
            ),
            None => (
                "cgroups-path-invalid",
                "write it as /parent/name for cgroupfs, or as slice:prefix:name for systemd".into(),
            ),
        };
        let finding = Finding::new(Severity::Error, code, error.to_string());
        self.findings.push(finding.with_fix(fix).with_path(text));
    }
}
