//! Refusing a bind that would multiply.

use std::os::fd::AsFd;

use super::source::Opened;
use crate::attach::LockedTarget;
use crate::predict::bound_with;
use crate::{Error, ErrorKind, Mount, MountTable, Predictor, Result, bytes};

impl Opened<'_> {
    pub(super) fn check_copy_limit(&self, locked: &LockedTarget) -> Result<()> {
        let Some((table, source_id, source)) = &self.table else { return Ok(()) };
        let inside = self.target.namespace().map(|_| MountTable::current()).transpose()?;
        let (there, target) = (inside.as_ref().unwrap_or(table), locked.entry.absolute()?);
        let parent = there.get(crate::procfs::mount_of(locked.fd.as_fd())?);
        // The kernel refuses a mount that is in neither table, and a chroot's own is not listed.
        let Some((holder, parent)) = table.get(*source_id).zip(parent) else { return Ok(()) };
        let tree = if self.bind.recursive { bound_with(holder, source) } else { vec![holder] };
        let refuse = |message: String| {
            Err(Error::new(ErrorKind::TooManyMounts, "mount-explosion", message).fix(
                "bind it as a slave or privately, or make the mount that holds the target unbindable",
            ))
        };

        let (group, in_fs) =
            (parent.propagation().peer_group(), parent.path_in_filesystem(&target));
        let shows_the_target = |mount: &&Mount<'_>| {
            let root = match **mount == holder {
                true => holder.path_in_filesystem(source).unwrap_or_default(),
                false => mount.root().to_owned(),
            };
            group.is_some()
                && mount.propagation().peer_group() == group
                && in_fs
                    .as_ref()
                    .is_some_and(|s| bytes::below(bytes::of(s), bytes::of(&root)).is_some())
        };
        if let Some(peer) = tree.iter().find(shows_the_target) {
            return refuse(format!(
                "the bind would be a peer of {peer} and show its own target, so each later mount \
                 there would double them"
            ));
        }

        let places = Predictor::new([there]).mount(there, &target)?.places().len();
        let copies = (places - 1).saturating_mul(tree.len());
        if copies > self.bind.max_copies {
            return refuse(format!(
                "the target's {parent} would copy the bind to {} other places, making {copies} more \
                 mounts where {} are allowed",
                places - 1,
                self.bind.max_copies
            ));
        }
        Ok(())
    }
}
