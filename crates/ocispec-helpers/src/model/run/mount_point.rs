//! Finding or creating a mount point, and the runtime's reasons to refuse one.

use std::path::Path;

use mountns::shared::Location;

use super::Runner;
use crate::layout::Entry;
use crate::model::files::{FileState, Resolved};
use crate::model::outcome::{Failure, MountOutcome};
use crate::proc_mounts::proc_refusal;

impl Runner<'_> {
    /// Returns the mount point. A failure after which the model can go on is put in `outcome`.
    ///
    /// `is_directory` says what is mounted, if that is known.
    pub(super) fn create_mount_point(
        &mut self,
        entry: &Entry,
        is_directory: Option<bool>,
        outcome: &mut MountOutcome,
    ) -> Result<Location, Failure> {
        let found = self.resolve_in_rootfs(&entry.destination).ok_or(Failure::SymlinkLoop)?;
        let state = &self.files.states[&found.end.dentry];
        let parent = found.missing.first().unwrap_or(&found.end).mount;
        let is_read_only = self.model[parent].read_only || self.model[parent].filesystem_read_only;
        let kernel_parent = self.made_by(parent).filter(|_| self.is_in_kernel_filesystem(&found));
        let is_guarded = !entry.is_bind() && matches!(entry.fs_type.as_str(), "proc" | "sysfs");
        outcome.failure = match (&found.file_above, is_directory, state.is_directory()) {
            (Some(file), ..) => Some(Failure::NotADirectory(file.clone())),
            (_, Some(true), Some(false)) => Some(Failure::NotADirectory(found.path.clone())),
            (_, Some(false), Some(true)) => Some(Failure::IsADirectory(found.path.clone())),
            _ if is_guarded && found.ends_in_symlink => Some(Failure::OnSymlink),
            _ if found.missing.is_empty() => None,
            _ if kernel_parent.is_some() => kernel_parent.map(Failure::KernelParent),
            _ => is_read_only.then(|| Failure::ReadOnlyParent(self.made_by(parent))),
        };
        // The kernel provides the mount points of the standard mounts, and /proc has its own rule.
        let is_provided = entry.is_standard() || found.path.starts_with("/proc");
        if (is_read_only || (kernel_parent.is_some() && !is_provided))
            && found.end != self.model.root_of(parent)
            && *state == FileState::Unknown
        {
            outcome.unchecked_parent = self.made_by(parent);
        }
        self.files.create_missing(&found);
        if is_directory == Some(false) && !found.missing.is_empty() {
            self.files.states.insert(found.end.dentry, FileState::File(None));
        }
        outcome.target = found.path;
        Ok(found.end)
    }

    /// Whether the path ends in a filesystem in which only the kernel creates directories.
    fn is_in_kernel_filesystem(&self, found: &Resolved) -> bool {
        let Some(index) = self.made_by(found.end.mount) else { return false };
        let entry = &self.layout.mounts[index];
        let on_host = || {
            let inside = found.path.strip_prefix(entry.target()).ok()?;
            self.environment.table?.holding(entry.source.join(inside))?.fs_type().to_str()
        };
        let fs_type = if entry.is_bind() { on_host() } else { Some(entry.fs_type.as_str()) };
        matches!(fs_type, Some("proc" | "sysfs" | "devpts" | "mqueue"))
    }

    /// Returns the root of a new filesystem. A new proc or sysfs has the files of the host's.
    pub(super) fn same_as_hosts(&self, fs_type: &str) -> FileState {
        let name = match fs_type {
            "proc" => "proc",
            "sysfs" => "sys",
            _ => return FileState::Unknown,
        };
        let mount = self.environment.table.and_then(|it| it.mounted_at(Path::new("/").join(name)));
        let host =
            mount.filter(|it| it.fs_type() == fs_type).and(self.environment.host_files.as_ref());
        FileState::at(host.map(|host| host.join(name)))
    }

    /// Applies runc's rule for `/proc`. A source that cannot be examined is taken for a proc.
    pub(super) fn refused_in_proc(
        &mut self,
        entry: &Entry,
        outcome: &MountOutcome,
    ) -> Option<Failure> {
        if self.is_crun() || !outcome.target.starts_with("/proc") {
            return None;
        }
        let is_proc = match &outcome.source {
            None => entry.fs_type == "proc",
            Some(source) => match self.environment.table.and_then(|table| table.holding(source)) {
                Some(mount) => mount.fs_type() == "proc",
                None => {
                    self.environment.host().look_up(&source.join("sys/kernel")).1
                        != FileState::Missing
                }
            },
        };
        proc_refusal(&outcome.target, is_proc).map(Failure::Proc)
    }
}
