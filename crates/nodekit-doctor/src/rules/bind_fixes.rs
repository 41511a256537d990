//! The fix for a plugin's bind mount, in the terms of its orchestrator.

use std::path::Path;

use csipath::Orchestrator;
use csipath::shared::{add_bind, share_bind};
use mountns::Mount;
use nodekit_types::text::{printable, shell_word};

use super::binds::{Cause, Need};
use crate::node::{Node, Plugin, View};

/// Returns the mount that holds `path` in a view, if no container can share it.
pub(super) fn unshared_holder<'t>(
    node: &Node<'t>,
    view: &View<'t>,
    path: &Path,
) -> Option<Mount<'t>> {
    let holder = view.table.holding(node.resolve(view.namespace, path))?;
    // An orchestrator with a namespace of its own may only receive, while the runtime is the host's.
    let receives = holder.propagation().is_slave() && !view.is_host;
    (!holder.propagation().is_shared() && !receives).then_some(holder)
}

/// Says how to make a mount of a view shared.
pub(super) fn make_shared(view: &View<'_>, mount: Mount<'_>) -> String {
    let command = format!("mount --make-shared {}", shell_word(mount.mount_point()));
    match view.is_host {
        true => format!("run `{command}` on the host"),
        false => {
            format!("run `nsenter --mount --target {} {command}` on the host", view.namespace.pid)
        }
    }
}

/// Returns the sentence that says what to change.
pub(super) fn change<'t>(
    node: &Node<'t>,
    plugin: &Plugin<'t>,
    need: &Need<'_, 't>,
    cause: &Cause<'t>,
) -> String {
    let orchestrator = plugin.orchestrator;
    let Some(bind) = cause.bind else {
        let destination = node.resolve(plugin.namespace, &need.sent);
        // With a symlink in the way, the plugin needs the directory where the symlink leads.
        let source = match cause.code {
            "plugin-bind-symlink" => node.resolve(need.view.namespace, &need.source),
            _ => need.source.clone(),
        };
        return add_bind(orchestrator, &source, &destination);
    };
    // Docker makes the directory a shared mount each time that it enables the plugin.
    if let (Orchestrator::Swarm, Some(id)) = (orchestrator, &plugin.name) {
        let name = shell_word(node.plugin_name(id));
        return format!(
            "disable the plugin and enable it again:\n\
             docker plugin disable --force {name}\ndocker plugin enable {name}"
        );
    }
    let at = printable(bind.mount_point());
    let share = share_bind(orchestrator, bind.mount_point());
    if let Some(holder) = unshared_holder(node, need.view, &need.source) {
        let on_host = format!(
            "{}, make that permanent, and restart the plugin",
            make_shared(need.view, holder)
        );
        return if bind.propagation().is_shared() {
            on_host
        } else {
            format!("{on_host}. Also, {share}")
        };
    }
    match (orchestrator, bind.covered_by()) {
        (Orchestrator::Kubelet, _) if cause.code == "plugin-bind-read-only" => {
            format!(
                "remove `readOnly: true` from the volumeMount with `mountPath: {at}`, and {share}"
            )
        }
        (Orchestrator::Kubelet, Some(cover)) => {
            format!(
                "remove the volumeMount with `mountPath: {}`, or list it before that of {at}, and {share}",
                printable(cover.mount_point())
            )
        }
        (Orchestrator::Kubelet, _) if cause.code == "other-peer-group" => {
            format!(
                "{share}. If it has both, the host's mount has changed since the pod started, so delete the pod"
            )
        }
        _ => share,
    }
}

/// Returns the further lines for a Nomad plugin, whose binds are its task driver's and not its job's.
pub(super) fn nomad_cures(plugin: &Plugin<'_>, need: &Need<'_, '_>, cause: &Cause<'_>) -> String {
    if plugin.orchestrator != Orchestrator::Nomad {
        return String::new();
    }
    let at = printable(&need.sent);
    let cover = cause
        .bind
        .and_then(Mount::covered_by)
        .map(Mount::mount_point)
        .filter(|it| *it != need.sent);
    let order =
        cover.map(|it| format!("mount {} before {at}, and ", printable(it))).unwrap_or_default();
    let mut cures = format!(
        "\nAnother task driver must {order}bind {at} rshared, with rootfsPropagation set to shared \
         and rprivate on the other binds.\nFor a driver that uses containerd, link nodekit first \
         on containerd's PATH, and restart the plugin:\n\
         ln -s \"$(command -v nodekit)\" /usr/local/sbin/runc"
    );
    // A new bind needs a path with no mount on it, in a mount that copies it nowhere.
    let is_free = plugin.namespace.table.holding(&need.sent).is_some_and(|holder| {
        holder.mount_point() != need.sent && !holder.propagation().is_shared()
    });
    if is_free && plugin.namespace.pid != 0 && need.view.is_host {
        cures += &format!(
            "\nThis repairs the running plugin, until it restarts:\n\
             nodekit bind {} {} --into {} --recursive --peer",
            shell_word(&need.source),
            shell_word(&need.sent),
            plugin.namespace.pid
        );
    }
    cures
}
