//! Mounts that are hidden, or that cannot be made.

use std::path::Path;

use nodekit_types::text::{printable, shell_word};
use nodekit_types::{Finding, MountPropagation, Severity};

use super::Checker;
use super::scope::Scope;
use crate::layout::Entry;
use crate::model::Failure;

impl Checker<'_> {
    pub(super) fn check_placing(&mut self, index: usize, entry: &Entry) {
        let findings = [
            self.covered(index, entry),
            self.failure(index, entry),
            self.destination(index, entry),
        ];
        self.findings.extend(findings.into_iter().flatten());
        if let Some((parent, scope)) =
            Scope::of(&self.runs, |run| run.outcomes[index].unchecked_parent)
        {
            let parent = &self.layout.mounts[parent];
            self.unchecked.push(format!(
                "whether the mount point of {entry} exists in the read-only {parent}, as it must{scope}: {} is not at hand",
                printable(&parent.source)
            ));
        }
    }

    fn covered(&self, index: usize, entry: &Entry) -> Option<Finding> {
        let ((by, outcomes), scope) =
            Scope::of(&self.runs, |run| Some((run.outcomes[index].covered_by?, &run.outcomes)))?;
        let (hider, own, theirs) =
            (&self.layout.mounts[by], &outcomes[index].target, &outcomes[by].target);
        let hidden = format!("{entry} (mounts[{index}]) is hidden by");
        let later = format!("{hider} (mounts[{by}]), which is mounted later");
        let through = match (entry.target() != *own, hider.target() != *theirs) {
            (false, false) => String::new(),
            (true, _) => format!("; a symlink leads {entry} to {}", printable(own)),
            (_, true) => format!("; a symlink leads {hider} to {}", printable(theirs)),
        };
        let (severity, code, message, fix) = if by <= index || !own.starts_with(theirs) {
            let message =
                format!("{hidden} a copy of {hider} (mounts[{by}]) that propagates onto it{scope}");
            let fix = format!("do not mount {hider} below a bidirectional bind");
            (scope.severity(), "mount-covered", message, fix)
        } else if entry.is_replaced_by(theirs) && (hider.is_bind() || own == theirs) {
            let message = format!("the standard {entry} is replaced by {later}");
            (
                Severity::Info,
                "standard-mount-replaced",
                message,
                format!("mounts[{index}] can be removed"),
            )
        } else if own == theirs {
            let message = format!("{hidden} {later} at the same place{through}");
            (Severity::Warning, "mount-covered", message, "remove one of the two".to_owned())
        } else {
            let message = format!("{hidden} {later}{through}{scope}");
            (scope.severity(), "mount-covered", message, how_to_uncover(entry, hider))
        };
        Some(
            scope
                .mark(self.about(index, severity, code, message))
                .with_path(&hider.destination)
                .with_fix(fix),
        )
    }

    fn failure(&self, index: usize, entry: &Entry) -> Option<Finding> {
        let (failure, scope) = Scope::of(&self.runs, |run| run.outcomes[index].failure.as_ref())?;
        let source = printable(&entry.source);
        let mut other = Some(entry.source.as_path());
        let (code, cause, fix) = match failure {
            Failure::SourceMissing => (
                "source-missing",
                format!("its source {source} does not exist on the host"),
                "make the source first; if a plugin was to mount it, check the plugin's config".to_owned(),
            ),
            Failure::SourceUnbindable => (
                "source-unbindable",
                format!("its source {source} is made unbindable first"),
                "take \"unbindable\" off linux.rootfsPropagation, or off the mount that holds the source".to_owned(),
            ),
            Failure::SymlinkLoop => {
                ("symlink-loop", "symlinks on the way form a loop".to_owned(), "mend the symlinks".to_owned())
            }
            Failure::ReadOnlyParent(parent) => {
                let parent = parent.map(|parent| &self.layout.mounts[parent]);
                other = parent.map(|parent| parent.destination.as_path());
                let (name, files) = parent.map_or(("the rootfs".to_owned(), self.layout.root.as_path()), |parent| {
                    (parent.to_string(), parent.source.as_path())
                });
                let aside = match scope.severity() {
                    Severity::Error => "",
                    _ => "; crun makes it in the source, on the host",
                };
                (
                    "mount-point-missing",
                    format!("its mount point does not exist, and {name} is read-only{aside}"),
                    format!("make the mount point in {} first", printable(files)),
                )
            }
        };
        let message = format!("{entry} cannot be mounted{scope}: {cause}");
        let finding = scope.mark(self.about(index, scope.severity(), code, message)).with_fix(fix);
        Some(other.into_iter().fold(finding, Finding::with_path))
    }

    fn destination(&self, index: usize, entry: &Entry) -> Option<Finding> {
        let (severity, code, message, fix) = if entry.target() == Path::new("/") {
            let message = format!(
                "mounts[{index}] is at the container's /, which runc 1.4 and crun 1.8 refuse"
            );
            (Severity::Warning, "destination-is-root", message, "set root.path instead")
        } else if entry.destination.is_relative() {
            let message = format!("{entry} is a relative destination, which is deprecated");
            (Severity::Info, "relative-destination", message, "start it with /")
        } else {
            return None;
        };
        Some(self.about(index, severity, code, message).with_fix(fix))
    }
}

fn how_to_uncover(entry: &Entry, hider: &Entry) -> String {
    let command =
        format!("nodekit oci fix CONFIG --bidirectional {}", shell_word(&entry.destination));
    match entry.direction() {
        _ if hider.direction() == Some(MountPropagation::Bidirectional) => format!(
            "move {entry} out of {hider}, or stop {hider} being bidirectional: listed after it, {entry} would be mounted on the host too"
        ),
        flow if entry.is_csi_directory() && flow != Some(MountPropagation::Bidirectional) => {
            format!(
                "{command}\nDo not only reorder them: workloads would start, and write to the node's disk instead of their volumes"
            )
        }
        None if entry.is_bind() => format!(
            "list {entry} after {hider}: nodekit oci fix CONFIG\nIf mounts made below it must reach the host, that is not enough: {command}"
        ),
        _ => format!("list {entry} after {hider}: nodekit oci fix CONFIG"),
    }
}
