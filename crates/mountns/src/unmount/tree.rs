//! Unmounts that take submounts along, and so need the table.

use std::os::fd::AsFd;
use std::path::Path;

use foldhash::HashSet;

use super::{Unmount, after};
use crate::target::{Made, Resolve, Spot};
use crate::{
    Api, Error, Mount, MountTable, Outcome, Predictor, Propagation, Result, bytes, remount,
};

/// Cuts the tree at `top` from its peers if unmounting its submounts would take theirs.
///
/// Copies of `top` itself are meant to go with it. Any other tree that would lose a mount is one
/// that `top` was bound from, or that was bound from it.
pub(super) fn spare_peers(spot: &Spot, top: Mount<'_>) -> Result<()> {
    let is_shared_parent =
        |mount: Mount<'_>| mount.propagation().is_shared() && mount.children().next().is_some();
    if !top.subtree().any(is_shared_parent) {
        return Ok(());
    }
    let predictor = Predictor::new([top.table()]);
    let twins = predictor.twins_of(top);
    let meant: HashSet<_> = twins.into_iter().flat_map(Mount::subtree).collect();
    if predictor.removal_of(top).places().iter().all(|place| meant.contains(&place.mount())) {
        return Ok(());
    }
    let fd = spot.open().map_err(Error::os)?;
    remount::set_propagation(fd.as_fd(), Propagation::Private, true, Api::Auto)
}

/// `top` and the mounts below it, in an order in which a path leads to each when its turn comes:
/// children before parents, and a mount before the siblings that it covers.
fn in_order(top: Mount<'_>) -> Vec<Mount<'_>> {
    let (mut order, mut pending) = (Vec::new(), vec![top]);
    while let Some(mount) = pending.pop() {
        order.push(mount);
        let first = pending.len();
        pending.extend(mount.children());
        pending[first..].sort_by_key(|child| child.point().len());
    }
    order.reverse();
    order
}

impl Unmount {
    pub(super) fn clear_by_table(&self, spot: &Spot) -> Result<Outcome> {
        let (path, mut removed) = (spot.absolute()?, 0);
        // Each round takes the mounts that a path leads to, and uncovers those of the next.
        loop {
            let (table, before) = (MountTable::current()?, removed);
            for top in self.uppermost(&table, &path) {
                self.clear_tree(spot, &path, top, &mut removed).map_err(|e| after(removed, e))?;
            }
            if removed == before || self.top_only {
                return Ok(Outcome::changed_if(removed > 0));
            }
        }
    }

    fn uppermost<'t>(&self, table: &'t MountTable, path: &Path) -> Vec<Mount<'t>> {
        let Some(holder) = table.holding(path) else { return Vec::new() };
        if holder.mount_point() == path {
            return vec![holder];
        }
        let is_below = |child: &Mount<'_>| bytes::below(child.point(), bytes::of(path)).is_some();
        let children = holder.children().filter(|_| self.recursive).filter(is_below);
        let on_top =
            |child| std::iter::successors(Some(child), |m: &Mount<'t>| m.overmount()).last();
        children.filter_map(on_top).filter(|mount| mount.covered_by().is_none()).collect()
    }

    fn clear_tree<'t>(
        &self,
        spot: &Spot,
        path: &Path,
        top: Mount<'t>,
        removed: &mut usize,
    ) -> Result<()> {
        let spot_of = |mount: Mount<'_>| {
            let rest = bytes::below(mount.point(), bytes::of(path)).unwrap_or_default();
            let parent = spot.parent.try_clone().map_err(Error::io)?;
            let name = bytes::join(bytes::of(&spot.name), rest);
            Spot::beneath(parent, &name, Resolve::NO_FOLLOW, &mut Made::default())
        };
        let mut pop = |mount: Mount<'_>| {
            let popped = spot_of(mount).and_then(|spot| self.pop(&spot));
            match popped {
                // Propagation from an earlier step took it, and the directories above it.
                Err(error) if error.is(rustix::io::Errno::NOENT) => Ok(()),
                popped => popped.map(|gone| *removed += usize::from(gone)),
            }
            .map_err(|error| error.at(mount.mount_point()))
        };
        spare_peers(&spot_of(top)?, top)?;
        match self.lazy {
            true => pop(top)?,
            false => in_order(top).into_iter().try_for_each(&mut pop)?,
        }
        // A round for each layer of a stack would take quadratic time. If no layer has submounts
        // there are no peers to spare, however many layers propagation takes with each.
        let lower = |mount: &Mount<'t>| mount.parent().filter(|lower| lower.point() == top.point());
        let stack: Vec<_> = std::iter::successors(lower(&top), lower).collect();
        if !self.top_only && stack.iter().all(|layer| layer.children().count() == 1) {
            stack.into_iter().try_for_each(pop)?;
        }
        Ok(())
    }
}
