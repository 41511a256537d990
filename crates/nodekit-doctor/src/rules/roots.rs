//! Faults that keep a plugin from starting or from being used, and so leave no bind mount to judge.

use std::collections::HashSet;
use std::path::Path;

use csipath::shared::share_bind;
use csipath::{Orchestrator, PluginPath, swarm};
use mountns::MountId;
use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use super::{bind_fixes, messages};
use crate::facts::{SocketRole, SocketState};
use crate::faults::MissingBind;
use crate::node::{Evidence, Node, Root};

/// How to correct a manifest that was written for another kubelet root.
pub(super) fn replace_root(wrong: &Path, right: &Path) -> String {
    format!(
        "in the plugin's pod spec, replace {} with {} in every hostPath, in every mountPath and in \
         the path that it registers. The volumeMounts for volumes need \
         `mountPropagation: Bidirectional`",
        printable(wrong),
        printable(right)
    )
}

/// Reports the roots that no container can share. `explained` are mounts that have a finding already.
pub(super) fn not_shared(node: &Node<'_>, explained: &HashSet<MountId>) -> Vec<Finding> {
    let needs_sharing = |root: &Root| {
        let (role, is_in_use) = match root.orchestrator {
            Orchestrator::Kubelet => {
                (SocketRole::KubeletPlugin, root.evidence >= Evidence::PodMounts)
            }
            // Most Nomad clients have no CSI plugin.
            Orchestrator::Nomad => {
                (SocketRole::NomadPlugin, root.is_running && node.survey.has_nomad_plugins)
            }
            // Docker makes each plugin's directory shared itself.
            _ => return false,
        };
        let own = Some(node.view_of(root).namespace.pid);
        let mut listeners =
            node.sockets(role).filter(|it| it.state == SocketState::Listening).peekable();
        is_in_use && (listeners.peek().is_none() || listeners.any(|socket| socket.listener != own))
    };
    let describe = |root: &Root| {
        let view = node.view_of(root);
        let holder = bind_fixes::unshared_holder(node, view, &root.main_directory())?;
        let message = format!(
            "{}'s directory {} is on {holder}, which is not shared. A runtime refuses to start a \
             CSI plugin there, or the plugin's mounts stay in its container",
            messages::daemon(root.orchestrator),
            printable(&root.path)
        );
        let fix = format!("{}, and make that permanent", bind_fixes::make_shared(view, holder));
        let finding = Finding::new(Severity::Error, "root-not-shared", message).with_fix(fix);
        (!explained.contains(&holder.id())).then(|| finding.with_path(holder.mount_point()))
    };
    node.roots.iter().filter(|root| needs_sharing(root)).filter_map(describe).collect()
}

/// Reports the plugins that register in the directory of a root that kubelet does not use.
pub(super) fn wrong_registry(node: &Node<'_>, known: &[MissingBind]) -> Vec<Finding> {
    let is_in_use = |root: &&Root| {
        root.orchestrator == Orchestrator::Kubelet && root.evidence >= Evidence::PodMounts
    };
    let mut roots = node.roots.iter().filter(is_in_use);
    let Some(root) = roots.next().filter(|_| roots.next().is_none()) else { return Vec::new() };
    let wanted = node.locate(node.view_of(root), &root.path.join("plugins_registry"));
    let mut findings = Vec::new();
    let known = known.iter().filter(|fault| fault.code == "plugin-wrong-root");
    let known: HashSet<_> = known.map(|fault| fault.plugin.pid).collect();
    for container in node.containers.iter().filter(|it| !known.contains(&it.namespace.pid)) {
        let registries =
            || container.binds.iter().filter(|(_, path)| path.ends_with("plugins_registry"));
        let is_right =
            registries().any(|(it, _)| wanted == Some((it.device(), it.root().to_owned())));
        let Some(wrong) = registries().find_map(|(_, path)| path.parent()).filter(|_| !is_right)
        else {
            continue;
        };
        // The directory may only have been made anew.
        if node.root_at(Orchestrator::Kubelet, wrong).is_some_and(|it| is_in_use(&it)) {
            continue;
        }
        let label = node.container_label(container.namespace);
        let message = format!(
            "kubelet will not learn of the plugin that {} registers: it is given the directories \
             of {}, but kubelet's root is {}",
            label.text,
            printable(wrong),
            printable(&root.path)
        );
        let finding = Finding::new(Severity::Error, "plugin-wrong-root", message);
        findings
            .push(label.add_to(finding.with_fix(replace_root(wrong, &root.path)).with_path(wrong)));
    }
    findings
}

/// Reports Docker's CSI plugins whose target paths are outside their propagated mount.
pub(super) fn swarm_manifests(node: &Node<'_>) -> Vec<Finding> {
    const CODE: &str = "swarm-targets-not-propagated";
    let mut findings = Vec::new();
    for (id, plugin) in node.survey.docker_plugins.iter().filter(|(_, it)| it.is_csi_node) {
        let Ok(layout) = swarm::Layout::new("/", id) else { continue };
        let cause = match PluginPath::new(&plugin.propagated_mount) {
            Ok(path) => {
                layout.propagated_mount(path).check().find(CODE).map(|it| it.message().to_owned())
            }
            Err(_) => Some("its manifest has no propagatedMount".to_owned()),
        };
        let Some(cause) = cause else { continue };
        let message = format!(
            "the volumes of plugin {} will not reach Docker: {cause}",
            printable(&plugin.name)
        );
        let fix = share_bind(Orchestrator::Swarm, Path::new("/"));
        findings.push(
            Finding::new(Severity::Error, CODE, message).with_fix(fix).with_detail("plugin", id),
        );
    }
    findings
}
