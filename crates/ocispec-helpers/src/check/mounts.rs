//! The rules for mounts that are hidden by another, or whose destination is odd.

use std::path::Path;

use nodekit_types::MountPropagation::Bidirectional;
use nodekit_types::text::{printable, shell_word};
use nodekit_types::{Finding, Severity};

use super::Checker;
use super::scope::Scope;
use crate::layout::Entry;

impl Checker<'_> {
    pub(super) fn check_mount(&mut self, index: usize, entry: &Entry) {
        self.findings.extend(self.covered(index, entry));
        self.findings.extend(self.failure(index, entry));
        self.findings.extend(self.destination(index, entry));
        let unchecked_parent = Scope::of(&self.runs, |run| run.outcomes[index].unchecked_parent);
        if let Some((parent, scope)) = unchecked_parent {
            let parent = &self.layout.mounts[parent];
            self.unchecked.push(format!(
                "whether the mount point of {entry} exists in {parent}, where it cannot be \
                 created{scope}. To check, look for it in the host's {}",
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
            (true, _) => format!("; a symlink redirects {entry} to {}", printable(own)),
            (_, true) => format!("; a symlink redirects {hider} to {}", printable(theirs)),
        };
        let (severity, code, message, fix) = if by <= index || !own.starts_with(theirs) {
            let message =
                format!("{hidden} a copy of {hider} (mounts[{by}]) that propagates onto it{scope}");
            let fix = format!("do not mount {hider} below a bidirectional bind");
            (scope.severity(), "mount-covered", message, fix)
        } else if entry.is_replaced_by(theirs) && (hider.is_bind() || own == theirs) {
            // Nobody can edit the config that an engine writes for a pod.
            if self.layout.startup.pod.is_some() {
                return None;
            }
            let message = format!("the standard {entry} is replaced by {later}");
            let fix = format!("mounts[{index}] can be removed");
            (Severity::Info, "standard-mount-replaced", message, fix)
        } else if own == theirs {
            let message = format!("{hidden} {later} at the same destination{through}");
            (Severity::Warning, "mount-covered", message, "remove one of the two".to_owned())
        } else {
            let message = format!("{hidden} {later}{through}{scope}");
            (scope.severity(), "mount-covered", message, how_to_uncover(entry, hider))
        };
        let finding = scope.mark(self.about(index, severity, code, message));
        Some(finding.with_path(&hider.destination).with_fix(fix))
    }

    fn destination(&self, index: usize, entry: &Entry) -> Option<Finding> {
        let (severity, code, message, fix) = if entry.target() == Path::new("/") {
            let message = format!("mounts[{index}] is at /, which runc 1.4 and crun 1.8 refuse");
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
    let reorder = format!("list {entry} after {hider}: nodekit oci fix CONFIG");
    match entry.direction() {
        _ if hider.direction() == Some(Bidirectional) => format!(
            "move {entry} out of {hider}, or stop {hider} being bidirectional: if {entry} were \
             listed after it, it would be mounted on the host too"
        ),
        direction if entry.is_csi_directory() && direction != Some(Bidirectional) => format!(
            "{command}\nDo not only reorder them: workloads would start, and write to the node's \
             disk instead of their volumes"
        ),
        None if entry.is_bind() => format!(
            "{reorder}\nIf mounts made below it must reach the host, run this instead: {command}"
        ),
        _ => reorder,
    }
}
