//! Moving hidden mounts after those that hide them.

use std::path::PathBuf;

use super::Draft;
use crate::ChangeKind;
use crate::nesting::Nesting;

impl Draft {
    /// Moves each mount that a later one above it hides to just after that one. The rest keep
    /// their order. A mount for which `stays` is true is left hidden, with all that it hides or holds.
    ///
    /// `targets` are the mounts' clean destinations.
    pub(super) fn uncover(&mut self, targets: &[PathBuf], stays: impl Fn(usize) -> bool) {
        let nesting = Nesting::new(targets);
        let hider = |index: usize| nesting.above(index).max().filter(|last| *last > index);
        let held: Vec<bool> =
            (0..targets.len()).map(|index| hider(index).is_some() && stays(index)).collect();
        let mut places = Vec::new();
        for (index, target) in targets.iter().enumerate() {
            let is_held =
                nesting.above(index).chain([index, nesting.top(index)]).any(|other| held[other]);
            let after = hider(index).filter(|_| !is_held);
            if let Some(after) = after {
                let (entry, hider) =
                    (self.layout.mounts[index].clone(), &self.layout.mounts[after]);
                let message = format!("moved {entry} after {hider}, which hid it");
                self.record(ChangeKind::Moved, Some(&entry), message);
            }
            places.push((after.unwrap_or(index), target.components().count(), index));
        }
        let mut mounts: Vec<_> = places.into_iter().zip(self.layout.mounts.drain(..)).collect();
        mounts.sort_by_key(|(place, _)| *place);
        self.layout.mounts = mounts.into_iter().map(|(_, entry)| entry).collect();
    }
}
