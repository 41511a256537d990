//! The known traps of a Nomad layout.

use std::path::Path;

use nodekit_types::{BindRequest, Finding, MountPropagation, Report, Severity};

use super::Layout;
use crate::path::is_within;
use crate::{binds, endpoint};

/// As long as every allocation id.
const ANY_ALLOC: &str = "00000000-0000-0000-0000-000000000000";

impl Layout {
    /// Looks for settings that cannot work, or that lose data.
    pub fn check(&self) -> Report {
        let mut report: Report = self.check_base().into_iter().collect();
        let alloc_id = self.plugin_alloc.as_deref().unwrap_or(ANY_ALLOC);
        report.extend(self.socket_directory_of(Some(alloc_id)).and_then(|directory| {
            let socket = directory.child(&["csi.sock"]);
            endpoint::too_long(socket.as_path(), "Nomad", "shorten the client's data_dir")
        }));
        if self.isolated {
            let socket = self.mount_dir.child(&["csi.sock"]);
            report.extend(endpoint::too_long(socket.as_path(), "the plugin", "shorten mount_dir"));
        }
        if self.base_dir.as_ref().is_some_and(|asked| *asked != self.base()) {
            let message = format!(
                "Nomad {} has no stage_publish_base_dir, so requests hold paths under {}",
                self.version,
                self.base()
            );
            let finding = Finding::new(Severity::Warning, "nomad-base-dir-ignored", message);
            report.push(finding.with_fix("upgrade to Nomad 1.3.3 or later"));
        }
        if !self.has_namespaces() {
            let message = format!(
                "Nomad {} leaves the namespace out of staging paths, so volumes of the same id in \
                 two namespaces collide",
                self.version
            );
            let finding = Finding::new(Severity::Info, "nomad-staging-lacks-namespace", message);
            report.push(finding.with_fix("keep volume ids unique, or upgrade to Nomad 1.8"));
        }
        report
    }

    fn check_base(&self) -> Option<Finding> {
        let (base, mount_dir, root) = (self.base(), &self.mount_dir, &self.root);
        let finding = if !self.isolated {
            if base.as_path() == root.as_path() {
                return None;
            }
            let message = format!(
                "the plugin runs in the host's filesystem, but requests hold paths under {base}, \
                 while Nomad looks for the mounts under {root}"
            );
            Finding::new(Severity::Error, "nomad-base-dir-not-on-host", message)
                .with_fix(format!("set stage_publish_base_dir to {root} (Nomad 1.3.3 or later)"))
        } else if !self.has_socket_directory() {
            return None;
        } else if is_within(base.as_path(), mount_dir.as_path()) {
            let message = format!(
                "the volumes' directory {base} lies in mount_dir {mount_dir}, which Nomad deletes \
                 recursively when the plugin stops, with the files of any volume mounted there"
            );
            Finding::new(Severity::Error, "nomad-base-dir-in-mount-dir", message)
                .with_fix("keep stage_publish_base_dir and mount_dir apart, as the defaults are")
        } else if is_within(mount_dir.as_path(), base.as_path()) {
            let message = format!(
                "mount_dir {mount_dir} lies in {base}, which Nomad lists after it, so a task \
                 driver that does not sort mounts hides the socket"
            );
            Finding::new(Severity::Warning, "nomad-mount-dir-in-base-dir", message)
                .with_fix("keep stage_publish_base_dir and mount_dir apart, as the defaults are")
        } else if is_within(base.as_path(), Path::new("/local")) {
            let message = format!(
                "{base} lies in the task's /local, so the task driver must mount /local first, \
                 and privately"
            );
            Finding::new(Severity::Info, "nomad-base-dir-in-task-dir", message)
                .with_fix("if it does not, set stage_publish_base_dir to a path outside /local")
        } else {
            return None;
        };
        Some(finding.with_path(base))
    }

    /// Checks the binds that a task driver gives the plugin, in the order it makes them.
    pub fn check_binds(&self, given: &[BindRequest]) -> Report {
        if !self.isolated {
            return Report::new();
        }
        let mut report: Report = binds::check(&self.volume_bind(), given).into_iter().collect();
        // Nothing is mounted beside the socket, so any propagation will do there.
        match self.socket_bind(MountPropagation::None) {
            Some(needed) => report.extend(binds::check(&needed, given)),
            None if self.has_socket_directory() => {
                report.push_unchecked("the socket's bind: the plugin's allocation id is not set");
            }
            None => {}
        }
        report.extend(binds::check_devices(given));
        report
    }
}
