//! Orders the mounts so that none hides another.

use std::path::{Path, PathBuf};

use nodekit_types::text::printable;

use super::Draft;
use crate::ChangeKind;
use crate::layout::Entry;
use crate::nesting::Nesting;

impl Draft {
    /// Moves each hidden mount to just after the mount that hides it. The rest keep their order.
    /// A mount for which `stays` is true is left hidden, and so is every mount at or below it.
    ///
    /// `targets` are the mounts' clean destinations.
    pub(super) fn uncover(&mut self, targets: &[PathBuf], stays: &[bool]) {
        let nesting = Nesting::new(targets);
        let hider = |index: usize| nesting.above(index).max().filter(|last| *last > index);
        let held: Vec<bool> =
            (0..targets.len()).map(|index| hider(index).is_some() && stays[index]).collect();
        let mut sort_keys = Vec::new();
        for (index, target) in targets.iter().enumerate() {
            let is_held =
                nesting.above(index).chain([index, nesting.top(index)]).any(|other| held[other]);
            let after = hider(index).filter(|_| !is_held);
            if let Some(after) = after {
                self.record_move(&self.layout.mounts[index].clone(), after);
            }
            sort_keys.push((after.unwrap_or(index), target.components().count(), index));
        }
        let mut mounts: Vec<_> = sort_keys.into_iter().zip(self.layout.mounts.drain(..)).collect();
        mounts.sort_by_key(|(key, _)| *key);
        self.layout.mounts = mounts.into_iter().map(|(_, entry)| entry).collect();
    }

    /// Adds a mount as late in the list as it can go without hiding one that is visible now.
    pub(super) fn add(&mut self, entry: Entry) {
        let (mounts, target) = (&self.layout.mounts, entry.target());
        let last_above = mounts.iter().rposition(|other| target.starts_with(other.target()));
        let position = (last_above.map_or(0, |index| index + 1)..mounts.len())
            .find(|index| mounts[*index].target().starts_with(&target))
            .unwrap_or(mounts.len());
        let message = format!("added {} at {entry}", printable(&entry.source));
        self.record(ChangeKind::Added, Some(&entry), message);
        self.layout.mounts.insert(position, entry);
    }

    /// Makes the mount at `target` visible, without letting it leak to the host. If a later mount
    /// hides it, it moves after that one, together with the mounts inside it.
    pub(super) fn expose(&mut self, target: &Path) {
        if self.layout.binds_inherit_peers() {
            self.isolate_binds(self.default_propagation(), |entry| {
                target.starts_with(entry.target())
            });
        }
        let targets: Vec<PathBuf> = self.layout.mounts.iter().map(Entry::target).collect();
        let Some(own) = targets.iter().rposition(|other| other == target) else { return };
        let is_above = |other: &PathBuf| other != target && target.starts_with(other);
        let Some(hider) = targets.iter().rposition(is_above).filter(|last| *last > own) else {
            return;
        };
        let mut block = Vec::new();
        for index in (own..hider).rev().filter(|index| targets[*index].starts_with(target)) {
            block.push(self.layout.mounts.remove(index));
        }
        block.reverse();
        let position = hider + 1 - block.len();
        for entry in &block {
            self.record_move(entry, position - 1);
        }
        self.layout.mounts.splice(position..position, block);
    }

    fn record_move(&mut self, entry: &Entry, after: usize) {
        let message = format!("moved {entry} after {}, which hid it", self.layout.mounts[after]);
        self.record(ChangeKind::Moved, Some(entry), message);
    }
}
