//! Finds mounts that Swarm schedules, but that do not give the task what it asked for.

use csipath::swarm::Sharing;
use nodekit_types::{Finding, Severity};

use crate::text::escape;

/// What happens to a task that mounts a block volume, and how to avoid it.
pub(crate) const BLOCK_PROBLEM: &str =
    "Swarm does not allow the container to use the device, so opening it fails with EPERM";
pub(crate) const BLOCK_FIX: &str = "use a volume that was created with --type mount";

/// One service's mount of one cluster volume.
pub(crate) struct Usage<'a> {
    pub(crate) service: &'a str,
    pub(crate) volume: &'a str,
    pub(crate) is_block: bool,
    pub(crate) sharing: Sharing,
    pub(crate) read_only: bool,
}

impl Usage<'_> {
    /// Returns the mount's problem, if it has one. `finding` makes a finding from its severity,
    /// code and message.
    pub(crate) fn check(
        &self,
        finding: impl FnOnce(Severity, &'static str, &str) -> Finding,
    ) -> Option<Finding> {
        let (service, volume) = (escape(self.service), escape(self.volume));
        let finding = if self.is_block {
            let message =
                format!("service {service} mounts the block volume {volume}; {BLOCK_PROBLEM}");
            finding(Severity::Warning, "block-volume-unusable", &message).with_fix(BLOCK_FIX)
        } else if self.read_only && self.sharing != Sharing::ReadOnly {
            let (severity, effect) = match self.sharing {
                Sharing::OneWriter => (Severity::Warning, ", although its sharing is onewriter"),
                _ => (Severity::Info, ""),
            };
            let message = format!(
                "service {service} mounts {volume} read-only, but Swarm uses that only for \
                 scheduling, so each task can write to the volume{effect}"
            );
            let fix = "run the readers as a user who has no permission to write to the files";
            finding(severity, "read-only-not-enforced", &message).with_fix(fix)
        } else {
            return None;
        };
        Some(finding.with_detail("service", service).with_detail("volume", volume))
    }
}
