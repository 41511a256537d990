//! What a run of [`Mounts::apply`](super::Mounts::apply) has done so far, and undoing it.

use std::collections::HashSet;

use mountns::{MountId, MountStatus, Propagation, Remount, Target, Unmount};
use nodekit_types::text::printable;

use super::Operation;
use crate::Error;

#[derive(Default)]
pub(super) struct Progress {
    /// Each mount that was made, with its index in the config.
    mounts: Vec<(usize, MountStatus)>,
    /// The new filesystems whose files go when they are unmounted.
    in_memory: HashSet<MountId>,
    /// The changes that unmounting does not take back.
    lasting: Vec<String>,
}

impl Progress {
    pub(super) fn mounts(&self) -> &[(usize, MountStatus)] {
        &self.mounts
    }

    pub(super) fn mounted(
        &mut self,
        index: usize,
        operation: &Operation,
        status: MountStatus,
        made_its_point: bool,
    ) {
        if made_its_point && !self.in_memory.contains(&status.parent_id()) {
            self.lasting.push(format!("the new mount point {}", printable(status.mount_point())));
        }
        self.in_memory.extend(operation.is_tmpfs().then(|| status.id()));
        self.mounts.push((index, status));
    }

    pub(super) fn remounted(&mut self, status: &MountStatus) {
        if self.mounts.iter().rev().all(|(_, ours)| ours.id() != status.id()) {
            self.lasting.push(format!("the remount of {}", printable(status.mount_point())));
        }
    }

    /// Unmounts what was made, the last first, and adds to `error` all that stays.
    pub(super) fn undo(mut self, error: Error) -> Error {
        while self.mounts.pop_if(|(_, status)| unmount(status)).is_some() {}
        let stuck = self.mounts.iter().map(|(_, status)| printable(status.mount_point()));
        let stuck = stuck.map(|point| format!("the mount at {point}"));
        stuck.chain(self.lasting).fold(error, Error::leaving)
    }
}

/// Whether it was still the top mount at its place, and is gone now.
fn unmount(status: &MountStatus) -> bool {
    let target = Target::beneath("/", status.mount_point());
    // Were the tree still a peer of its source, the source would lose its submounts too.
    let cut = Remount::new().propagation(Propagation::Private).recursive(true);
    let unmount = Unmount::new().top_only(true).lazy(true);
    MountStatus::of(&target).is_ok_and(|top| top.id() == status.id())
        && cut.ensure(&target).and_then(|_| unmount.ensure(&target)).is_ok()
}
