//! Checks for known misconfigurations of a Nomad plugin.

use std::path::Path;

use nodekit_types::{BindRequest, Finding, MountPropagation, Report, Severity};

use super::Layout;
use crate::path::is_within;
use crate::{binds, endpoint};

/// A placeholder of the same length as every allocation id.
const ANY_ALLOC: &str = "00000000-0000-0000-0000-000000000000";

impl Layout {
    /// Reports settings that cannot work, or that lose data.
    ///
    /// ```
    /// use csipath::nomad::{Layout, PluginType};
    ///
    /// let layout = Layout::new("/opt/nomad/client", PluginType::Node, "nfs")?
    ///     .stage_publish_base_dir("/csi/volumes".parse()?);
    /// assert!(layout.check().find("nomad-base-dir-in-mount-dir").is_some());
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn check(&self) -> Report {
        let (version, base) = (self.version, self.base());
        let mut report = Report::from_iter(self.check_base_dir());
        let directory = self.socket_directory(self.plugin_alloc.as_deref().unwrap_or(ANY_ALLOC));
        let socket = directory.child(&["csi.sock"]);
        report.extend(endpoint::too_long(socket, "Nomad", "shorten the client's data_dir"));
        if self.isolated {
            let socket = self.mount_dir.child(&["csi.sock"]);
            report.extend(endpoint::too_long(socket, "the plugin", "shorten mount_dir"));
        }
        if self.base_dir.as_ref().is_some_and(|configured| *configured != base) {
            let message =
                format!("Nomad {version} ignores stage_publish_base_dir, and uses {base}");
            let finding = Finding::new(Severity::Warning, "nomad-base-dir-ignored", message);
            report.push(finding.with_fix("upgrade to Nomad 1.3.3 or later"));
        }
        if !self.has_namespaces() {
            let message = format!(
                "Nomad {version} leaves the namespace out of staging paths, so volumes that have \
                 the same id in two namespaces collide"
            );
            let finding = Finding::new(Severity::Info, "nomad-staging-lacks-namespace", message);
            report.push(finding.with_fix("keep volume ids unique, or upgrade to Nomad 1.8"));
        }
        report
    }

    fn check_base_dir(&self) -> Option<Finding> {
        const SEPARATE: &str =
            "keep stage_publish_base_dir and mount_dir apart, as the defaults do";
        let (base, mount_dir, root) = (self.base(), &self.mount_dir, &self.root);
        let finding = if !self.isolated && base.as_path() != root.as_path() {
            let message = format!(
                "the plugin runs in the host's filesystem and is told to mount volumes under \
                 {base}, but Nomad looks for them under {root}"
            );
            Finding::new(Severity::Error, "nomad-base-dir-not-on-host", message)
                .with_fix(format!("set stage_publish_base_dir to {root} (Nomad 1.3.3 or later)"))
        } else if !self.isolated || !self.has_socket_directory() {
            return None;
        } else if is_within(base.as_path(), mount_dir.as_path()) {
            let message = format!(
                "volumes are mounted under {base}, inside mount_dir {mount_dir}; when the plugin \
                 stops, Nomad deletes mount_dir recursively, including the files in those volumes"
            );
            Finding::new(Severity::Error, "nomad-base-dir-in-mount-dir", message).with_fix(SEPARATE)
        } else if is_within(mount_dir.as_path(), base.as_path()) {
            let message = format!(
                "mount_dir {mount_dir} is inside {base}, which comes later in Nomad's list of \
                 mounts, so a task driver that does not sort mounts hides the socket"
            );
            Finding::new(Severity::Warning, "nomad-mount-dir-in-base-dir", message)
                .with_fix(SEPARATE)
        } else if is_within(base.as_path(), Path::new("/local")) {
            let message = format!(
                "{base} is inside the task's /local, so the task driver must mount /local first, \
                 and with private propagation"
            );
            Finding::new(Severity::Info, "nomad-base-dir-in-task-dir", message)
                .with_fix("if it does not, set stage_publish_base_dir to a path outside /local")
        } else {
            return None;
        };
        Some(finding.with_path(base))
    }

    /// Checks the bind mounts that a task driver gives the plugin, listed in mount order.
    ///
    /// ```
    /// use csipath::nomad::{Layout, PluginType};
    /// use csipath::{BindRequest, MountPropagation};
    ///
    /// let layout = Layout::new("/opt/nomad/client", PluginType::Node, "nfs")?;
    /// let private = BindRequest::new(layout.root().clone(), "/local/csi", MountPropagation::None);
    /// assert!(layout.check_binds(&[private]).find("plugin-bind-not-bidirectional").is_some());
    /// assert!(layout.check_binds(&layout.required_binds()).is_clean());
    /// # Ok::<(), csipath::Error>(())
    /// ```
    pub fn check_binds(&self, given: &[BindRequest]) -> Report {
        if !self.isolated {
            return Report::new();
        }
        // Nothing is mounted in the socket's directory, so it works with any propagation.
        let mut report = binds::check(&self.directory_binds(MountPropagation::None), given);
        if self.has_socket_directory() && self.plugin_alloc.is_none() {
            report.push_unchecked("the socket's bind mount, as the allocation id is not known");
        }
        report
    }
}
