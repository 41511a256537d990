//! Refusing a shared bind mount that would multiply mounts, or leak.

use nodekit_types::text::printable;

use super::source::OpenBind;
use crate::attach::LockedTarget;
use crate::predict::bound_with;
use crate::{Error, ErrorKind, Mount, MountTable, Predictor, Result, bytes, procfs};

impl OpenBind<'_> {
    pub(super) fn check_copy_limit(&self, locked: &LockedTarget) -> Result<()> {
        let Some((table, source_id, source)) = &self.shared_source else { return Ok(()) };
        let inside = self.request.target.namespace().map(|_| MountTable::current()).transpose()?;
        let (target_table, target) = (inside.as_ref().unwrap_or(table), locked.entry.absolute()?);
        let parent = target_table.get(procfs::mount_id_of(&locked.fd)?);
        // The kernel refuses a mount that is in neither table, and a chroot's mount is not listed.
        let Some((source_mount, parent)) = table.get(*source_id).zip(parent) else { return Ok(()) };
        let tree =
            if self.bind.recursive { bound_with(source_mount, source) } else { vec![source_mount] };

        let path_in_filesystem = parent.path_in_filesystem(&target);
        let is_peer_and_shows_target = |mount: &&Mount<'_>| {
            let root = match **mount == source_mount {
                true => source_mount.path_in_filesystem(source).unwrap_or_default(),
                false => mount.root().to_owned(),
            };
            let is_below_root = |path| bytes::below(bytes::of(path), bytes::of(&root)).is_some();
            parent.propagation().is_shared()
                && mount.propagation().peer_group() == parent.propagation().peer_group()
                && path_in_filesystem.as_ref().is_some_and(is_below_root)
        };
        if let Some(peer) = tree.iter().find(is_peer_and_shows_target) {
            return Err(too_many_copies(format!(
                "the bind mount would be a peer of {peer} and contain its own target, so each \
                 later mount there would double the number of mounts"
            )));
        }

        if self.bind.peer && inside.is_some() {
            let prediction = Predictor::new([target_table, table]).mount(target_table, &target)?;
            // The target's namespace may be this one, and then the bind itself is no copy.
            let mut copies = prediction.mount_points_in(table);
            if let Some(copy) = copies.find(|copy| copy.mount().id() != parent.id()) {
                let message = format!(
                    "the target is on {parent}, which would copy the bind mount to {} in this \
                     namespace; deleting a directory above that copy would delete the source's files",
                    printable(copy.path())
                );
                return Err(Error::new(ErrorKind::Conflict, "peer-leaks", message)
                    .fix("make that mount private or a slave in the target's namespace first"));
            }
        }

        let prediction = Predictor::new([target_table]).mount(target_table, &target)?;
        let (receivers, limit) = (prediction.mount_points().len() - 1, self.bind.max_copies);
        let copies = receivers.saturating_mul(tree.len());
        if copies > limit {
            return Err(too_many_copies(format!(
                "the target is on {parent}, which would copy the bind mount to {receivers} other \
                 places, making {copies} more mounts where the limit is {limit}"
            )));
        }
        Ok(())
    }
}

fn too_many_copies(message: String) -> Error {
    Error::new(ErrorKind::TooManyMounts, "mount-explosion", message)
        .fix("bind it as a slave or as private, or make the target's mount unbindable")
}
