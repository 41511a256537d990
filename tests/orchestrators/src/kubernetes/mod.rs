//! A cluster of one node: etcd, the control plane, containerd and kubelet.
//!
//! ```ignore
//! let cluster = Cluster::start(&[example::image()]);
//! cluster.deploy(&cluster.example());
//! let volume = Volume::create(&cluster, "db", "ext4");
//! cluster.run(&volume.pod("writer"));
//! cluster.exec("writer", "echo hello >/data/file");
//! cluster.delete_pods(&["writer"]);
//! volume.delete(&cluster);
//! ```

mod cluster;
mod manifest;
mod start;
mod volume;

use testkit::Test;

pub use self::cluster::Cluster;
pub use self::manifest::Manifest;
pub use self::volume::{Volume, pod};

/// The namespace of the workloads.
pub const NAMESPACE: &str = "shop";

/// Adds to `test` what a cluster needs.
pub fn needing(test: Test) -> Test {
    let programs = [
        "kubelet",
        "kubectl",
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
        "etcd",
        "containerd",
        "ctr",
        "ip",
        "nsenter",
        "openssl",
    ];
    crate::example::needing(crate::node::needing(test, &programs))
}
