//! Propagation that is asked for and defeated, or that happens unasked.

use std::mem::discriminant;

use csipath::Directory;
use nodekit_types::text::{printable, shell_word};
use nodekit_types::{Finding, MountPropagation, Severity};

use super::Checker;
use super::scope::Scope;
use crate::Runtime;
use crate::layout::Entry;
use crate::model::{Obstacle, Run};

impl Checker<'_> {
    pub(super) fn check_propagation(&mut self, index: usize, entry: &Entry) {
        let mut obstacles: Vec<&Obstacle> = Vec::new();
        for obstacle in self.runs.iter().flat_map(|run| &run.outcomes[index].obstacles) {
            if obstacles.iter().all(|known| discriminant(*known) != discriminant(obstacle)) {
                obstacles.push(obstacle);
            }
        }
        let defeats = obstacles.into_iter().map(|obstacle| self.defeated(index, entry, obstacle));
        let others = [
            self.csi_directory(index, entry),
            self.leak(index, entry),
            self.open_bind(index, entry),
        ];
        let findings: Vec<Finding> = defeats.chain(others).flatten().collect();
        self.findings.extend(findings);
    }

    fn defeated(&self, index: usize, entry: &Entry, obstacle: &Obstacle) -> Option<Finding> {
        let ((), scope) = Scope::of(&self.runs, |run| {
            run.outcomes[index].obstacles.contains(obstacle).then_some(())
        })?;
        let both_ways = entry.direction()? == MountPropagation::Bidirectional;
        let (code, cause, fix, mount_point) = match obstacle {
            Obstacle::RootfsPropagation => {
                let cause = match self.layout.rootfs_option() {
                    Some(mode) => format!("linux.rootfsPropagation is \"{mode}\""),
                    None => "linux.rootfsPropagation is unset, which is \"rslave\" to runc and \"rprivate\" to crun".into(),
                };
                let needed = if both_ways { "shared" } else { "rslave" };
                let fix = format!(
                    "nodekit oci fix CONFIG\nThat sets it to \"{needed}\", and keeps the other binds from leaking to the host"
                );
                ("root-defeats-propagation", cause, fix, None)
            }
            Obstacle::HostPrivate(point) => (
                "host-defeats-propagation",
                format!("its source lies on the host's {}, which is private", printable(point)),
                format!("mount --make-shared {}", shell_word(point)),
                Some(point),
            ),
            Obstacle::HostSlave(point) => (
                "host-defeats-propagation",
                format!("its source lies on the host's {}, which is a slave and not shared", printable(point)),
                "start the runtime in the namespace that has the master: look for MountFlags=, PrivateMounts= and the like in its unit".into(),
                Some(point),
            ),
            Obstacle::RootfsParent(point) => (
                "rootfs-defeats-propagation",
                format!(
                    "its source and the rootfs both lie on the host's {}, and the runtime makes the rootfs's mount private",
                    printable(point)
                ),
                format!("make the rootfs a mount of its own: mount --bind {0} {0}", shell_word(&self.rootfs_on_host())),
                Some(point),
            ),
            Obstacle::UserNamespace => (
                "user-namespace-defeats-propagation",
                "the kernel keeps a user namespace's mounts from the host".into(),
                "remove the user namespace".into(),
                None,
            ),
        };
        let effect = match both_ways {
            true => format!("mounts made below {entry} will not reach the host"),
            false => format!("the host's later mounts will not appear below {entry}"),
        };
        let message = format!(
            "{effect}{scope}, though it has \"{}\": {cause}",
            entry.propagation_options().next_back()?
        );
        let finding = scope.mark(self.about(index, scope.severity(), code, message)).with_fix(fix);
        Some(mount_point.into_iter().fold(finding, Finding::with_path))
    }

    fn rootfs_on_host(&self) -> std::path::PathBuf {
        self.inputs.environment.bundle.clone().unwrap_or_default().join(&self.layout.root)
    }

    fn csi_directory(&self, index: usize, entry: &Entry) -> Option<Finding> {
        if !entry.is_csi_directory() || entry.direction() == Some(MountPropagation::Bidirectional) {
            return None;
        }
        let (severity, what) = match Directory::given_to_plugin(&entry.source) {
            Some(directory) => (Severity::Error, directory.to_string()),
            None => (Severity::Warning, "where Nomad's CSI plugins mount volumes".to_owned()),
        };
        let message = format!(
            "{entry} is {what}, but has no \"rshared\", so nothing makes sure that volumes mounted there reach the host"
        );
        let fix =
            format!("nodekit oci fix CONFIG --bidirectional {}", shell_word(&entry.destination));
        Some(self.about(index, severity, "csi-bind-not-bidirectional", message).with_fix(fix))
    }

    /// A mount of the config that is made on the host too.
    fn leak(&self, index: usize, entry: &Entry) -> Option<Finding> {
        let (outcome, scope) = Scope::of(&self.runs, |run| {
            Some(&run.outcomes[index]).filter(|outcome| !outcome.leaks.is_empty())
        })?;
        let carrier = outcome.parent.map(|carrier| &self.layout.mounts[carrier]);
        let is_asked = carrier
            .is_some_and(|carrier| carrier.direction() == Some(MountPropagation::Bidirectional));
        let doomed = outcome
            .leaks
            .iter()
            .filter_map(Directory::deleted_above)
            .find(Directory::deletion_crosses_mounts);
        let severity =
            if is_asked && doomed.is_none() { Severity::Warning } else { scope.severity() };
        let parent = carrier.map_or("the rootfs".to_owned(), Entry::to_string);
        let more = match outcome.leaks.len() - 1 {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let danger = match doomed {
            Some(directory) => format!("when {directory} is deleted, the files in it are too"),
            None => "deleting a directory above it deletes its files".to_owned(),
        };
        let message = format!(
            "{entry} is mounted inside {parent}, which is shared with the host{scope}, so it is also mounted at the host's {}{more}; that outlives the container, and {danger}",
            printable(&outcome.leaks[0])
        );
        let fix = match carrier {
            Some(carrier) if carrier.is_bind() && !is_asked => {
                format!("give {carrier} \"rprivate\" or \"rslave\": nodekit oci fix CONFIG")
            }
            _ => format!("mount {entry} outside any bidirectional bind"),
        };
        let paths =
            carrier.map(|carrier| &carrier.destination).into_iter().chain(&outcome.leaks[..1]);
        let finding = scope.mark(self.about(index, severity, "mount-leaks", message)).with_fix(fix);
        Some(paths.fold(finding, Finding::with_path))
    }

    /// A bind through which the container's own later mounts reach the host, unasked.
    fn open_bind(&self, index: usize, entry: &Entry) -> Option<Finding> {
        let is_open = |run: &Run| {
            let outcome = &run.outcomes[index];
            let is_runc = run.scenario.version.runtime() == Runtime::Runc;
            match entry.direction() {
                Some(MountPropagation::Bidirectional) => false,
                None => {
                    outcome.flow == MountPropagation::Bidirectional
                        || (outcome.submount_sends && outcome.leaks.is_empty())
                }
                Some(_) if self.inputs.knows_host() => {
                    outcome.submount_sends && entry.exposes_submounts()
                }
                Some(_) => {
                    is_runc
                        && outcome.inherited_flow == MountPropagation::Bidirectional
                        && entry.exposes_submounts()
                }
            }
        };
        let ((), scope) = Scope::of(&self.runs, |run| is_open(run).then_some(()))?;
        let cause = match entry.propagation_options().next_back() {
            None => "it has no propagation word".to_owned(),
            Some(mode) => format!("\"{mode}\" leaves out the mounts below its top one"),
        };
        let message = format!(
            "mounts made below {entry} leak to the host{scope}: {cause}, and linux.rootfsPropagation is \"{}\"",
            self.layout.rootfs_option()?
        );
        let fix = "give it \"rprivate\" or \"rslave\": nodekit oci fix CONFIG\nIf that is meant, say so with \"rshared\"";
        Some(scope.mark(self.about(index, Severity::Warning, "bind-leaks", message)).with_fix(fix))
    }

    pub(super) fn check_protected_paths(&mut self) {
        let mut seen = std::collections::HashSet::new();
        for (path, carrier) in self.runs.iter().flat_map(|run| &run.protected_leaks) {
            if seen.insert(path) {
                let bind = &self.layout.mounts[*carrier];
                let message = format!(
                    "{} is a masked or read-only path inside {bind}, which is shared with the host, so the host's can be covered too",
                    printable(path)
                );
                let finding = Finding::new(Severity::Warning, "mask-leaks", message);
                let fix = format!("take it off that list, or give {bind} \"rslave\"");
                self.findings
                    .push(finding.with_path(path).with_path(&bind.destination).with_fix(fix));
            }
        }
    }
}
