//! Which mounts are above which, by their destinations alone.

use std::collections::HashMap;
use std::iter::successors;
use std::path::PathBuf;

/// A tree of the destinations, in which each directory knows the last mount on it.
pub(crate) struct Nesting {
    /// Each directory's parent, and its last mount.
    directories: Vec<(Option<usize>, Option<usize>)>,
    /// Each mount's directory.
    directory_of: Vec<usize>,
}

impl Nesting {
    /// `targets` are clean absolute paths, in the order of mounting.
    pub(crate) fn new(targets: &[PathBuf]) -> Self {
        let mut directories = vec![(None, None)];
        let mut children = HashMap::new();
        let mut directory_of = Vec::new();
        for (index, target) in targets.iter().enumerate() {
            let directory = target.iter().skip(1).fold(0, |parent, name| {
                *children.entry((parent, name)).or_insert_with(|| {
                    directories.push((Some(parent), None));
                    directories.len() - 1
                })
            });
            directories[directory].1 = Some(index);
            directory_of.push(directory);
        }
        Self { directories, directory_of }
    }

    /// The last mount on each directory above that of mount `index`, the nearest first.
    pub(crate) fn above(&self, index: usize) -> impl Iterator<Item = usize> {
        let parent = |directory: &usize| self.directories[*directory].0;
        successors(parent(&self.directory_of[index]), parent)
            .filter_map(|at| self.directories[at].1)
    }

    /// The last mount with the same destination as mount `index`, which may be itself.
    pub(crate) fn top(&self, index: usize) -> usize {
        self.directories[self.directory_of[index]].1.unwrap_or(index)
    }

    /// The last mount that hides mount `index`, from above or at the same destination.
    pub(crate) fn hider(&self, index: usize) -> Option<usize> {
        self.above(index).chain([self.top(index)]).max().filter(|last| *last > index)
    }
}
