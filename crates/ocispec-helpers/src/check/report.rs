//! Runs every rule over a config. The rules about the config as a whole are here too.

use nodekit_types::text::printable;
use nodekit_types::{Finding, MountPropagation, Report, Severity};

use super::{Checker, Inputs};
use crate::Runtime;
use crate::layout::{Entry, Layout};

pub(super) fn report(inputs: &Inputs, layout: &Layout) -> Report {
    if layout.not_linux {
        let mut report = Report::new();
        report.push_unchecked("anything: the config is not for Linux");
        return report;
    }
    let runs = inputs.runs(layout);
    let mut checker = Checker { inputs, layout, runs, findings: Vec::new(), unchecked: Vec::new() };
    checker.check_frame();
    for (index, entry) in layout.mounts.iter().enumerate() {
        checker.check_placing(index, entry);
        checker.check_propagation(index, entry);
        checker.check_options(index, entry);
    }
    checker.check_protected_paths();
    checker.check_cgroup();
    checker.list_blind_spots();
    let mut report: Report = checker.findings.into_iter().collect();
    checker.unchecked.into_iter().for_each(|what| report.push_unchecked(what));
    report
}

impl Checker<'_> {
    /// What holds for the config as a whole.
    fn check_frame(&mut self) {
        let layout = self.layout;
        if layout.rootfs_option().is_none() && !layout.rootfs_propagation.is_empty() {
            let message = format!(
                "linux.rootfsPropagation is \"{}\", which runc refuses and crun takes as \"rprivate\"",
                printable(&layout.rootfs_propagation)
            );
            let finding = Finding::new(Severity::Error, "unknown-root-mode", message);
            self.findings.push(finding.with_fix("use shared, rslave or rprivate, or remove it"));
        }
        if !layout.namespaces.is_empty() && layout.namespace("mount").is_none() {
            let message = "linux.namespaces has no mount namespace, so the container's mounts are made on the host";
            let finding = Finding::new(Severity::Warning, "no-mount-namespace", message);
            self.findings.push(finding.with_fix(r#"add {"type": "mount"} to linux.namespaces"#));
        }
        for field in layout.miscased.iter().filter(|_| self.inputs.includes(Runtime::Crun)) {
            let message = format!(
                "{} is in the wrong letter case: runc reads it, and crun skips it",
                printable(field)
            );
            let finding = Finding::new(Severity::Warning, "miscased-key", message);
            self.findings.push(
                finding
                    .with_fix("spell the key as the specification does")
                    .with_detail("runtime", Runtime::Crun),
            );
        }
        if self.runs.iter().any(|run| run.exhausted) {
            let message = "the mounts hold or copy each other so many times that their propagation was not followed";
            let finding = Finding::new(Severity::Warning, "too-complex", message);
            self.findings.push(
                finding.with_fix(
                    "do not mount below a bidirectional bind, or many times at one place",
                ),
            );
        }
    }

    fn list_blind_spots(&mut self) {
        let (layout, environment) = (self.layout, &self.inputs.environment);
        let has_binds = layout.mounts.iter().any(Entry::is_bind);
        let wants_flow =
            layout.mounts.iter().any(|entry| entry.direction() > Some(MountPropagation::None));
        let spots = [
            (
                has_binds && !self.inputs.knows_host(),
                "whether the host's mounts are shared, as was assumed: there is no host table",
            ),
            (
                has_binds && environment.host_files.is_none(),
                "whether the binds' sources exist or are symlinks: the host's files are not at hand",
            ),
            (
                !layout.mounts.is_empty() && environment.rootfs.is_none(),
                "whether symlinks in the image nest one destination in another: there is no rootfs",
            ),
            (
                wants_flow && !environment.shows_rootfs(layout),
                "whether the rootfs is a mount of its own, as was assumed: that takes the rootfs and a live host",
            ),
            (
                has_binds
                    && layout.namespace("user").is_some()
                    && self.inputs.includes(Runtime::Crun),
                "how crun propagates binds in a user namespace: it differs from version to version",
            ),
            (
                layout.namespace("mount").is_some_and(|namespace| namespace.joined),
                "the mount namespace that the container joins: a new one was assumed",
            ),
        ];
        self.unchecked
            .extend(spots.into_iter().filter(|(holds, _)| *holds).map(|(_, what)| what.to_owned()));
        if let Some(lookup) = self.runs.iter().find_map(|run| run.failed_lookup.as_ref()) {
            self.unchecked.push(format!("files that could not be looked up, such as {lookup}"));
        }
    }
}
