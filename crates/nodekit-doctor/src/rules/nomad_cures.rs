//! The cures for a Nomad plugin whose task driver the operator cannot change.

use csipath::{Directory, DirectoryKind};
use mountns::Mount;
use nodekit_types::text::shell_word;

use crate::host::Container;

/// Returns the lines to add to the fix for `mount`, the container's bind mount of `directory`.
pub(crate) fn for_bind(container: &Container, mount: Mount<'_>, directory: &Directory) -> String {
    if directory.kind() != DirectoryKind::NomadPluginRoot {
        return String::new();
    }
    let mut cures = "\nIf you cannot change the task driver, run only this plugin under Nomad's \
                     docker driver.\nOr link nodekit first on containerd's PATH, and restart the \
                     plugin:\nln -s \"$(command -v nodekit)\" /usr/local/sbin/runc"
        .to_owned();
    // A new bind needs a path with no mount on it, in a mount that copies it nowhere.
    let is_free = container.table.holding(mount.mount_point()).is_some_and(|holder| {
        holder.mount_point() != mount.mount_point() && !holder.propagation().is_shared()
    });
    if let Some(pid) = container.pid().filter(|_| is_free) {
        cures += &format!(
            "\nThis repairs the running plugin, until it restarts:\n\
             nodekit bind {} {} --into {pid} --recursive --peer",
            shell_word(directory.path().as_path()),
            shell_word(mount.mount_point())
        );
    }
    cures
}
