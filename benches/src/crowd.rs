//! A node whose plugin runs in a container, and whose other mounts come and go.

use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};
use testkit::{Namespace, tmpfs};

use crate::live;
use crate::plugin::Plugin;

/// Makes the caller's namespace a host with 100 mounts, and starts the example plugin in another
/// that shares `/var` with it.
pub fn small_node() -> (Plugin, Namespace) {
    mount_change(tmpfs("var"), MountPropagationFlags::SHARED).unwrap();
    let container = Namespace::copy();
    live::fill(100);
    (container.run(Plugin::example), container)
}

/// Runs `work` while the host of a [`small_node`] has `total` mounts. Those in kubelet's directory,
/// about a third, propagate to the plugin.
pub fn among<T>(total: usize, work: impl FnOnce() -> T) -> T {
    let tops = ["run", "var/lib"].map(tmpfs);
    live::fill(total);
    let result = work();
    tops.iter().for_each(|top| unmount(top, UnmountFlags::DETACH).unwrap());
    result
}
