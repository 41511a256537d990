//! Finding the mounts by which containers use volumes.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;

use csipath::Role;
use mountns::shared::is_local;
use mountns::{Device, Mount};

use super::index::{Node, Volume};
use super::namespace::{Namespace, attached_to, has_csi_name, source_of};

/// Returns whether a container has `mount` at a volume's own path, as a plugin or a container with a
/// bind mount of an orchestrator's directory does. A workload has it at a path of its choice.
pub(crate) fn is_copy(mount: Mount<'_>) -> bool {
    !csipath::parse(mount.mount_point()).is_empty()
        || attached_to(mount).is_some_and(|(_, path)| has_csi_name(&path))
}

/// Returns whether a runtime makes this mount for every container, or a part of such a mount.
fn is_from_runtime(mount: Mount<'_>) -> bool {
    let mut names = mount.mount_point().as_os_str().as_encoded_bytes().split(|byte| *byte == b'/');
    matches!(names.nth(1), None | Some(b"" | b"dev" | b"proc" | b"sys"))
}

impl<'t> Node<'t> {
    /// Returns the containers that have a root directory of their own, and so may be workloads.
    fn workloads(&self) -> impl Iterator<Item = &'t Namespace> {
        let namespaces = self.containers.iter().map(|container| container.namespace);
        namespaces.filter(|namespace| namespace.has_other_root_than(self.host().namespace))
    }

    /// Returns the staging mounts of which no target is a bind mount.
    pub(crate) fn unpublished(&self) -> impl Iterator<Item = &Volume<'t>> {
        let mut published = HashSet::new();
        for target in self.volumes().filter(|volume| volume.parsed.role() == Role::Target) {
            let roots = target.mount.root().ancestors();
            published.extend(roots.map(|root| (target.mount.device(), root.as_os_str())));
        }
        let staged = self.volumes().filter(|volume| volume.parsed.role() == Role::Staging);
        staged.filter(move |volume| !published.contains(&source_of(volume.mount)))
    }

    /// Returns the containers that use each of these sources as a volume, with their mounts.
    pub(crate) fn users_of(
        &self,
        sources: impl IntoIterator<Item = (Device, &'t OsStr)>,
    ) -> HashMap<(Device, &'t OsStr), Vec<(&'t Namespace, Mount<'t>)>> {
        let mut users: HashMap<_, _> = sources.into_iter().map(|it| (it, Vec::new())).collect();
        for namespace in self.containers.iter().map(|container| container.namespace) {
            for mount in namespace.table.iter() {
                if let Some(users) = users.get_mut(&source_of(mount))
                    && mount.covered_by().is_none()
                    && !is_copy(mount)
                {
                    users.push((namespace, mount));
                }
            }
        }
        users
    }

    /// Returns the containers' mounts that come neither from a disk of the node, nor from what is
    /// mounted at one of their own target paths. A volume that has been mounted again since the
    /// container started is among them.
    pub(crate) fn detached_mounts(&self) -> Vec<(&'t Namespace, Vec<Mount<'t>>)> {
        let is_on_node = |mount: Mount<'_>| {
            let mut mounts =
                self.views.iter().flat_map(|it| it.on_device(mount.device()).iter().take(64));
            (is_local(mount.fs_type()) || mount.fs_type() == "overlay")
                && !mount.is_deleted()
                && mounts.any(|mount| !has_csi_name(mount.mount_point()))
        };
        let mut targets = HashSet::new();
        for volume in self.volumes().filter(|volume| volume.parsed.role() == Role::Target) {
            targets.insert((source_of(volume.mount), volume.parsed.workload()));
            targets.insert((source_of(volume.mount), None));
        }
        let mut found = Vec::new();
        for namespace in self.workloads() {
            let mounts =
                namespace.table.iter().filter(|it| !is_from_runtime(*it) && !is_on_node(*it));
            let mut mounts: Vec<_> =
                mounts.filter(|it| it.covered_by().is_none() && !is_copy(*it)).collect();
            if mounts.is_empty() {
                continue;
            }
            let workload = self.workload_of(namespace);
            mounts.retain(|mount| {
                let depth = if mount.is_deleted() { 1 } else { usize::MAX };
                let mut roots = mount.root().ancestors().take(depth);
                !roots.any(|root| targets.contains(&((mount.device(), root.as_os_str()), workload)))
            });
            found.extend((!mounts.is_empty()).then_some((namespace, mounts)));
        }
        found
    }
}
