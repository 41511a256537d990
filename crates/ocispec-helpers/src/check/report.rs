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
    checker.check_whole_config();
    for (index, entry) in layout.mounts.iter().enumerate() {
        checker.check_mount(index, entry);
        checker.check_propagation(index, entry);
        checker.check_options(index, entry);
    }
    checker.check_filesystem_types();
    checker.check_protected_paths();
    checker.check_kubernetes_plugin();
    checker.check_startup();
    checker.check_cgroup();
    checker.list_unchecked();
    checker.list_host_fields();
    let mut report: Report = checker.findings.into_iter().collect();
    checker.unchecked.into_iter().for_each(|what| report.push_unchecked(what));
    report
}

impl Checker<'_> {
    fn check_whole_config(&mut self) {
        let layout = self.layout;
        if layout.rootfs_option().is_none() && !layout.rootfs_propagation.is_empty() {
            let message = format!(
                "linux.rootfsPropagation is \"{}\", which runc refuses and crun treats as \
                 \"rprivate\"",
                printable(&layout.rootfs_propagation)
            );
            let fix = "use shared, rslave or rprivate, or remove it";
            self.add(Severity::Error, "unknown-root-mode", &message, fix);
        }
        if !layout.namespaces.is_empty() && layout.namespace("mount").is_none() {
            let message = "linux.namespaces has no mount namespace, so the container's mounts are \
                           made on the host";
            let fix = r#"add {"type": "mount"} to linux.namespaces"#;
            self.add(Severity::Warning, "no-mount-namespace", message, fix);
        }
        for field in layout.miscased.iter().filter(|_| self.inputs.includes(Runtime::Crun)) {
            let field = printable(field);
            let message = format!("{field} is in the wrong letter case, so only runc reads it");
            let finding = Finding::new(Severity::Warning, "miscased-key", message);
            let fix = "spell the key as the specification does";
            self.findings.push(finding.with_fix(fix).with_detail("runtime", Runtime::Crun));
        }
        if self.runs.iter().any(|run| run.exhausted) {
            let message = "the mounts contain or copy each other so many times that their \
                           propagation was not checked";
            let fix = "do not mount below a bidirectional bind, or many times at one destination";
            self.add(Severity::Warning, "too-complex", message, fix);
        }
    }

    /// Lists what could not be checked, and why.
    fn list_unchecked(&mut self) {
        let (layout, inputs, environment) = (self.layout, self.inputs, &self.inputs.environment);
        let has_binds = layout.mounts.iter().any(Entry::is_bind);
        let propagates = |entry: &Entry| entry.direction() > Some(MountPropagation::None);
        let mut list_if = |applies: bool, what: &str| {
            self.unchecked.extend(applies.then(|| what.to_owned()));
        };
        list_if(
            has_binds && !inputs.knows_host(),
            "whether the host's mounts are shared (assumed: yes). To check, use --host",
        );
        list_if(
            has_binds && environment.host_files.is_none(),
            "whether the binds' sources exist or are symlinks. To check, use --host PID as root",
        );
        list_if(
            environment.rootfs.is_none(),
            "whether the image has the program, and whether its files and symlinks suit the \
             destinations. To check, use --rootfs",
        );
        list_if(
            layout.mounts.iter().any(propagates) && !environment.shows_rootfs(layout),
            "whether the rootfs is a separate mount (assumed: yes). To check, give the bundle with \
             its rootfs, and use --host PID as root",
        );
        list_if(
            has_binds && layout.namespace("user").is_some() && inputs.includes(Runtime::Crun),
            "how crun propagates binds in a user namespace: it differs from version to version",
        );
        list_if(
            layout.namespace("mount").is_some_and(|namespace| namespace.joined),
            "the mount namespace that the container joins (assumed: a new one)",
        );
        if let Some(lookup) = self.runs.iter().find_map(|run| run.failed_lookup.as_ref()) {
            self.unchecked.push(format!("files that could not be looked up, such as {lookup}"));
        }
    }
}
