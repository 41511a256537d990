//! Following the symlinks in the paths that plugins are sent, on both sides.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use csipath::Orchestrator;

use super::files::Files;
use crate::facts::{Link, SavedPath};
use crate::node::{KUBELET_ROOT, Node, kubelet_root_above};

/// Returns the directories of a kubelet root that the rules locate.
fn directories(root: &Path) -> [PathBuf; 3] {
    ["pods", "plugins/kubernetes.io/csi", "plugins_registry"].map(|name| root.join(name))
}

pub(super) fn find(node: &Node<'_>, files: &mut Files) -> Vec<Link> {
    let mut paths = BTreeSet::new();
    let mut kubelet_roots = BTreeSet::from([Path::new(KUBELET_ROOT)]);
    for root in &node.roots {
        paths.insert((node.view_of(root).namespace.pid, root.main_directory()));
        kubelet_roots.extend((root.orchestrator == Orchestrator::Kubelet).then_some(&*root.path));
    }
    let mut plugins = node.plugins();
    plugins.retain(|plugin| plugin.orchestrator == Orchestrator::Kubelet && plugin.has_socket);
    let binds = plugins.iter().flat_map(|plugin| &plugin.binds);
    kubelet_roots.extend(binds.map(|(mount, _)| kubelet_root_above(mount.mount_point())));
    let views = node.views.iter().map(|view| view.namespace);
    for namespace in views.chain(plugins.iter().map(|plugin| plugin.namespace)) {
        let all = kubelet_roots.iter().flat_map(|root| directories(root));
        paths.extend(all.map(|path| (namespace.pid, path)));
    }
    let follow = |(namespace, path): (u32, PathBuf)| {
        let resolved = SavedPath(files.resolve(namespace, &path));
        (*resolved != path).then_some(Link { namespace, path: SavedPath(path), resolved })
    };
    paths.into_iter().filter_map(follow).collect()
}
