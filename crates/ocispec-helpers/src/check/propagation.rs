//! Finds propagation that a config asks for and will not get, or gets without asking.

use std::collections::HashSet;
use std::mem::discriminant;

use csipath::Directory;
use nodekit_types::text::{printable, shell_word};
use nodekit_types::{Finding, MountPropagation, Severity};

use super::Checker;
use super::scope::Scope;
use crate::Runtime;
use crate::layout::Entry;
use crate::model::{Obstacle, Run};

fn is_bidirectional(entry: &Entry) -> bool {
    entry.direction() == Some(MountPropagation::Bidirectional)
}

impl Checker<'_> {
    pub(super) fn check_propagation(&mut self, index: usize, entry: &Entry) {
        let mut reported = HashSet::new();
        for obstacle in self.runs.iter().flat_map(|run| &run.outcomes[index].obstacles) {
            if reported.insert(discriminant(obstacle)) {
                self.findings.extend(self.defeated(index, entry, obstacle));
            }
        }
        self.findings.extend(self.slave_source(index, entry));
        self.findings.extend(self.csi_directory_not_shared(index, entry));
        self.findings.extend(self.leaking_mount(index, entry));
        self.findings.extend(self.leaking_bind(index, entry));
    }

    /// Reports a bind whose propagation option has no effect because of `obstacle`.
    fn defeated(&self, index: usize, entry: &Entry, obstacle: &Obstacle) -> Option<Finding> {
        let ((), scope) = Scope::of(&self.runs, |run| {
            run.outcomes[index].obstacles.contains(obstacle).then_some(())
        })?;
        let option = entry.propagation_options().next_back()?;
        let effect = match is_bidirectional(entry) {
            true => format!("mounts made below {entry} will not reach the host"),
            false => format!("the host's later mounts will not appear below {entry}"),
        };
        let finding = |code, cause: &str| {
            let message = format!("{effect}{scope}, although it has \"{option}\": {cause}");
            scope.mark(self.about(index, scope.severity(), code, message))
        };
        let on_host_mount = |code, point, fault: &str| {
            let cause = format!("its source is on the host's mount {}, {fault}", printable(point));
            finding(code, &cause).with_path(point)
        };
        Some(match obstacle {
            Obstacle::RootfsPropagation => {
                let value = match self.layout.rootfs_option() {
                    Some(value) => format!("\"{value}\""),
                    None => r#"unset, which means "rslave" to runc and "rprivate" to crun"#.into(),
                };
                let needed = if is_bidirectional(entry) { "shared" } else { "rslave" };
                let fix = format!(
                    "nodekit oci fix CONFIG\nThat sets it to \"{needed}\", and keeps the other \
                     binds from leaking to the host"
                );
                let cause = format!("linux.rootfsPropagation is {value}");
                finding("root-defeats-propagation", &cause).with_fix(fix)
            }
            Obstacle::HostPrivate(point) => {
                let fix = format!("mount --make-shared {}", shell_word(point));
                on_host_mount("host-defeats-propagation", point, "which is private").with_fix(fix)
            }
            Obstacle::HostSlave(point) => {
                let fault = "which is a slave and is not shared";
                let fix = format!(
                    "bind the same directory from its master, or, if the mounts need not reach the \
                     master, run `mount --make-shared {}`\nIf the master is in another mount \
                     namespace, start the runtime there to bind it. In a systemd unit, remove \
                     MountFlags=slave and every other setting that creates a mount namespace",
                    shell_word(point)
                );
                on_host_mount("host-defeats-propagation", point, fault).with_fix(fix)
            }
            Obstacle::RootfsParent(point) => {
                let fault = "which the runtime makes private because the rootfs is on it too";
                let bundle = self.inputs.environment.bundle.clone().unwrap_or_default();
                let rootfs = shell_word(&bundle.join(&self.layout.root)).to_string();
                let fix =
                    format!("make the rootfs a separate mount: mount --bind {rootfs} {rootfs}");
                on_host_mount("rootfs-defeats-propagation", point, fault).with_fix(fix)
            }
            Obstacle::UserNamespace => {
                let cause = "the kernel does not propagate a user namespace's mounts to the host";
                finding("user-namespace-defeats-propagation", cause)
                    .with_fix("remove the user namespace")
            }
        })
    }

    /// Notes a bind that receives only from the master of its source. That is what a runtime in a
    /// slave namespace needs, so it is not a warning.
    fn slave_source(&self, index: usize, entry: &Entry) -> Option<Finding> {
        let receives = entry.direction()? == MountPropagation::HostToContainer;
        let source = self.runs[0].outcomes[index].source.as_ref().filter(|_| receives)?;
        let mount = self.inputs.environment.table?.holding(source)?;
        let (point, state) = (mount.mount_point(), mount.propagation());
        let message = format!(
            "the host's later mounts will not appear below {entry}: its source is on {}, which is \
             a slave and is not shared, so only mounts made on its master can arrive",
            printable(point)
        );
        let fix = format!("if they must, first run `mount --make-shared {}`", shell_word(point));
        let finding = self.about(index, Severity::Info, "bind-receives-from-master", message);
        (state.is_slave() && !state.is_shared()).then(|| finding.with_path(point).with_fix(fix))
    }

    fn csi_directory_not_shared(&self, index: usize, entry: &Entry) -> Option<Finding> {
        if !entry.is_csi_directory() || is_bidirectional(entry) {
            return None;
        }
        let (severity, what) = match Directory::given_to_plugin(&entry.source) {
            Some(directory) => (Severity::Error, directory.to_string()),
            None => (Severity::Warning, "where Nomad's CSI plugins mount volumes".to_owned()),
        };
        let message = format!(
            "{entry} is {what}, but has no \"rshared\" option, so volumes that are mounted there \
             may not reach the host"
        );
        let fix =
            format!("nodekit oci fix CONFIG --bidirectional {}", shell_word(&entry.destination));
        Some(self.about(index, severity, "csi-bind-not-bidirectional", message).with_fix(fix))
    }

    /// Reports one of the config's own mounts that propagates to the host.
    fn leaking_mount(&self, index: usize, entry: &Entry) -> Option<Finding> {
        let (outcome, scope) = Scope::of(&self.runs, |run| {
            Some(&run.outcomes[index]).filter(|outcome| !outcome.leaks.is_empty())
        })?;
        let parent = outcome.parent.map(|parent| &self.layout.mounts[parent]);
        let is_requested = parent.is_some_and(is_bidirectional);
        let mut above = outcome.leaks.iter().filter_map(Directory::deleted_above);
        let deleted = above.find(Directory::deletion_crosses_mounts);
        let severity =
            if is_requested && deleted.is_none() { Severity::Warning } else { scope.severity() };
        let more = match outcome.leaks.len() - 1 {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let danger = match deleted {
            Some(directory) => format!("deleting {directory} deletes its files"),
            None => "deleting a directory above it deletes its files".to_owned(),
        };
        let message = format!(
            "{entry} is mounted inside {}, which is shared with the host{scope}, so it is also \
             mounted at the host's {}{more}; that mount outlives the container, and {danger}",
            parent.map_or("the rootfs".to_owned(), Entry::to_string),
            printable(&outcome.leaks[0])
        );
        let fix = match parent {
            Some(parent) if parent.is_bind() && !is_requested => {
                format!("give {parent} \"rprivate\" or \"rslave\": nodekit oci fix CONFIG")
            }
            _ => format!("mount {entry} outside any bidirectional bind"),
        };
        let mut finding = scope.mark(self.about(index, severity, "mount-leaks", message));
        if let Some(parent) = parent {
            finding = finding.with_path(&parent.destination);
        }
        Some(finding.with_path(&outcome.leaks[0]).with_fix(fix))
    }

    /// Reports a bind that propagates the container's later mounts to the host without asking to.
    fn leaking_bind(&self, index: usize, entry: &Entry) -> Option<Finding> {
        let leaks = |run: &Run| {
            let outcome = &run.outcomes[index];
            match entry.direction() {
                None => {
                    outcome.propagation == MountPropagation::Bidirectional
                        || (outcome.submount_sends && outcome.leaks.is_empty())
                }
                Some(_) if !entry.exposes_submounts() => false,
                Some(_) if self.inputs.knows_host() => outcome.submount_sends,
                // Without the host's table, assume that the source has submounts.
                Some(_) => {
                    run.scenario.version.runtime() == Runtime::Runc
                        && outcome.inherited_propagation == MountPropagation::Bidirectional
                }
            }
        };
        let ((), scope) = Scope::of(&self.runs, |run| leaks(run).then_some(()))?;
        let cause = match entry.propagation_options().next_back() {
            None => "it has no propagation option".to_owned(),
            Some(option) => format!("\"{option}\" does not apply to its submounts"),
        };
        let message = format!(
            "mounts made below {entry} leak to the host{scope}: {cause}, and \
             linux.rootfsPropagation is \"{}\"",
            self.layout.rootfs_option()?
        );
        let fix = "give it \"rprivate\" or \"rslave\": nodekit oci fix CONFIG\n\
                   If they are meant to reach the host, give it \"rshared\"";
        Some(scope.mark(self.about(index, Severity::Warning, "bind-leaks", message)).with_fix(fix))
    }

    /// Reports the `maskedPaths` and `readonlyPaths` whose mounts propagate to the host.
    pub(super) fn check_protected_paths(&mut self) {
        let mut reported = HashSet::new();
        let leaks = self.runs.iter().flat_map(|run| &run.protected_leaks);
        for (path, parent) in leaks.filter(|(path, _)| reported.insert(path)) {
            let bind = &self.layout.mounts[*parent];
            let message = format!(
                "{} is a masked or read-only path inside {bind}, which is shared with the host, so \
                 the mount that covers it can cover the host's file too",
                printable(path)
            );
            let finding = Finding::new(Severity::Warning, "mask-leaks", message).with_path(path);
            let fix = format!("remove it from that list, or give {bind} \"rslave\"");
            self.findings.push(finding.with_path(&bind.destination).with_fix(fix));
        }
    }
}
