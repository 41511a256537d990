//! The example plugin under kubelet. Starting a cluster is slow, so each test has many scenarios.

mod broken_plugins;
mod broken_volumes;
mod rclone;
mod site;
mod unusual_nodes;
mod volumes;

use nodekit_orchestrators::kubernetes::needing;
use nodekit_orchestrators::node::{Run, eventually, shell};
use testkit::{Need, Test};

pub fn tests() -> Vec<Test> {
    let volumes = volumes::tests().into_iter().map(|test| test.needs(Need::Filesystem("xfs")));
    let tables = [broken_plugins::tests(), broken_volumes::tests(), unusual_nodes::tests()];
    volumes.chain(rclone::tests()).chain(tables.into_iter().flatten()).map(needing).collect()
}

/// Waits until no volume has left a mount, a loop device or a file on the node.
#[track_caller]
fn nothing_is_left() {
    let script = "grep -E 'kubernetes.io[/~]csi|volume-subpaths' /proc/self/mountinfo || true
        find /var/lib/nodekit-csi -mindepth 1
        find /var/lib/kubelet -path '*/kubernetes.io~csi/*'
        find /var/lib/kubelet/plugins/kubernetes.io/csi ! -type d -o -name globalmount";
    eventually("nothing is left", || {
        let left = shell(script).attempt()? + &testkit::loops::attached().join(" ");
        if left.is_empty() { Ok(()) } else { Err(left) }
    });
}
