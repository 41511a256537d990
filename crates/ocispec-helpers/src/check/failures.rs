//! Puts into words why the runtime fails at a mount.

use std::path::{Path, PathBuf};

use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use super::Checker;
use super::scope::Scope;
use crate::layout::Entry;
use crate::model::Failure;
use crate::options::redacted;

impl Checker<'_> {
    pub(super) fn failure(&self, index: usize, entry: &Entry) -> Option<Finding> {
        let (failure, scope) = Scope::of(&self.runs, |run| run.outcomes[index].failure.as_ref())?;
        let (code, mut cause, fix) = self.explain(index, entry, failure);
        if matches!(failure, Failure::ReadOnlyParent(_)) && scope.severity() != Severity::Error {
            cause += "; crun creates it in the source, on the host";
        }
        let message = format!("{entry} cannot be mounted{scope}: {cause}");
        let finding = scope.mark(self.about(index, scope.severity(), code, message)).with_fix(fix);
        Some(match failure {
            Failure::ReadOnlyParent(Some(parent)) | Failure::KernelParent(parent) => {
                finding.with_path(&self.layout.mounts[*parent].destination)
            }
            Failure::SourceMissing | Failure::SourceUnbindable | Failure::SymlinkLoop => {
                finding.with_path(&entry.source)
            }
            _ => finding,
        })
    }

    /// Says why a path in the container can be neither used nor created, if that is the failure.
    pub(super) fn mount_point_fault(&self, failure: &Failure) -> Option<String> {
        let mounts = &self.layout.mounts;
        Some(match failure {
            Failure::SymlinkLoop => "the symlinks in its path form a loop".to_owned(),
            Failure::ReadOnlyParent(parent) => {
                let name = parent.map_or("the rootfs".to_owned(), |it| mounts[it].to_string());
                format!("the path does not exist, and {name} is read-only")
            }
            Failure::KernelParent(parent) => {
                format!(
                    "the path does not exist, and only the kernel creates files in {}",
                    mounts[*parent]
                )
            }
            Failure::NotADirectory(path) => format!("{} is not a directory", printable(path)),
            _ => return None,
        })
    }

    /// Returns the code, the cause and the fix.
    fn explain(
        &self,
        index: usize,
        entry: &Entry,
        failure: &Failure,
    ) -> (&'static str, String, String) {
        let (source, fs_type) = (printable(&entry.source), printable(&entry.fs_type));
        let at_mount_point = self.mount_point_fault(failure).unwrap_or_default();
        match failure {
            Failure::SourceMissing => (
                "source-missing",
                format!("its source {source} does not exist on the host"),
                "create the source first; if a plugin should mount it, check the plugin's config"
                    .into(),
            ),
            Failure::SourceUnbindable => (
                "source-unbindable",
                format!("its source {source} is made unbindable first"),
                "remove \"unbindable\" from linux.rootfsPropagation, or from the source's mount"
                    .into(),
            ),
            Failure::SymlinkLoop => ("symlink-loop", at_mount_point, "fix the symlinks".into()),
            Failure::ReadOnlyParent(parent) => {
                let files = parent.map_or(&self.layout.root, |it| &self.layout.mounts[it].source);
                let fix = format!("create the mount point in {} first", printable(files));
                ("mount-point-missing", at_mount_point, fix)
            }
            Failure::KernelParent(_) => {
                ("mount-point-missing", at_mount_point, "use a path that exists".into())
            }
            Failure::NotADirectory(path) => (
                "mount-point-mismatch",
                at_mount_point + &self.where_from(index, path),
                match entry.is_bind() {
                    true => format!(
                        "use another destination. If {source} should be a file, an engine may have \
                         created the directory because it was missing: put the file there"
                    ),
                    false => "use another destination".into(),
                },
            ),
            Failure::IsADirectory(path) => (
                "mount-point-mismatch",
                format!(
                    "its source is a file, and {} is a directory{}",
                    printable(path),
                    self.where_from(index, path)
                ),
                "end the destination with the file's name".into(),
            ),
            Failure::OnSymlink => (
                "mount-point-mismatch",
                format!("it is a symlink, and {fs_type} must be mounted on a directory"),
                "replace the symlink in the image with a directory".into(),
            ),
            Failure::Proc(refusal) => {
                ("mount-in-proc", refusal.to_string(), "use a destination outside /proc".into())
            }
            Failure::NoType => (
                "filesystem-type-missing",
                "it has no filesystem type, and no \"bind\" or \"rbind\" option".into(),
                "add \"rbind\" to bind its source, or set its type".into(),
            ),
            Failure::NeedsNamespace(kind) => (
                "filesystem-needs-namespace",
                format!("in a user namespace, {fs_type} needs a {kind} namespace that it owns"),
                format!(
                    r#"list {{"type": "{kind}"}} with no path in linux.namespaces, or use an "rbind" of the host's {entry}"#
                ),
            ),
            Failure::NotInUserNamespace => (
                "filesystem-needs-namespace",
                format!("the kernel does not mount \"{fs_type}\" in a user namespace"),
                "mount it on the host, and bind that".into(),
            ),
            Failure::BadOption(option) => (
                "filesystem-option-invalid",
                format!("{fs_type} does not accept {}", redacted(option)),
                "correct the option's name and value, or remove it".into(),
            ),
            Failure::UnmappedOption(option) => (
                "id-not-mapped",
                format!("the user namespace does not map the ID in \"{}\"", printable(option)),
                "remove the option, or map the ID".into(),
            ),
        }
    }

    /// Names the host's file, if `path` lies in a bind that the mount at `index` is attached to.
    fn where_from(&self, index: usize, path: &Path) -> String {
        let outcomes = &self.runs[0].outcomes;
        let on_host = || {
            let parent = &outcomes[outcomes[index].parent?];
            let inside = path.strip_prefix(&parent.target).ok()?;
            Some(parent.source.as_ref()?.iter().chain(inside).collect::<PathBuf>())
        };
        on_host().map(|it| format!(" (it is the host's {})", printable(&it))).unwrap_or_default()
    }
}
