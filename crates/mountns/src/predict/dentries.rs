//! The directory trees of the filesystems in a model. They hold only the names that were used.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::iter::successors;
use std::path::Path;

/// A file or directory of one filesystem, whichever mount it is seen through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dentry(usize);

#[derive(Debug)]
struct Links {
    parent: Option<Dentry>,
    name: OsString,
    children: BTreeMap<OsString, Dentry>,
}

#[derive(Debug, Default)]
pub(super) struct Dentries(Vec<Links>);

impl Dentries {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds the root directory of a new filesystem.
    pub(super) fn new_root(&mut self) -> Dentry {
        self.0.push(Links { parent: None, name: OsString::new(), children: BTreeMap::new() });
        Dentry(self.len() - 1)
    }

    /// Returns the dentry at `path` below `dentry`, and adds the names that are new.
    pub(super) fn below(&mut self, mut dentry: Dentry, path: &Path) -> Dentry {
        for name in path.iter().filter(|name| *name != "/") {
            let (parent, next) = (Some(dentry), Dentry(self.len()));
            dentry = *self.0[dentry.0].children.entry(name.to_owned()).or_insert(next);
            if dentry == next {
                self.0.push(Links { parent, name: name.to_owned(), children: BTreeMap::new() });
            }
        }
        dentry
    }

    pub(super) fn name(&self, dentry: Dentry) -> &OsStr {
        &self.0[dentry.0].name
    }

    /// Returns `dentry` and each directory above it.
    pub(super) fn ancestors(&self, dentry: Dentry) -> impl Iterator<Item = Dentry> {
        successors(Some(dentry), |dentry| self.0[dentry.0].parent)
    }

    pub(super) fn children(&self, dentry: Dentry) -> impl Iterator<Item = Dentry> {
        self.0[dentry.0].children.values().copied()
    }
}

/// Returns `top` and its descendants in any tree, each after its parent.
pub(super) fn breadth_first<T: Copy, I: Iterator<Item = T>>(
    top: T,
    children: impl Fn(T) -> I,
) -> Vec<T> {
    let (mut found, mut next) = (vec![top], 0);
    while let Some(parent) = found.get(next).copied() {
        found.extend(children(parent));
        next += 1;
    }
    found
}
