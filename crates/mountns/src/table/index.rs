//! The parent tree of a table, and finding a mount by its ID or by where it is attached.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;

use super::chains::{Chains, NONE};
use super::parse::Entry;
use crate::{MountId, bytes};

#[derive(Clone, Copy, Debug)]
pub(super) struct Links {
    pub(super) parent: u32,
    pub(super) first_child: u32,
    pub(super) next_sibling: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Index {
    hasher: RandomState,
    by_id: Chains,
    /// By parent and mount point. Mounts with no parent in the table are under [`NONE`].
    by_mount_point: Chains,
    /// The distinct lengths of the mount points, sorted. A lookup hashes only prefixes that long.
    /// Lengths above `PATH_MAX` are left out, because hashing every prefix would be quadratic.
    lengths: Vec<usize>,
    pub(super) links: Vec<Links>,
    pub(super) first_root: u32,
}

/// The hash that an [`Entry`] keeps of its mount point.
#[inline]
pub(super) fn hash_point(hasher: &RandomState, mount_point: &[u8]) -> u32 {
    let mut hasher = hasher.build_hasher();
    hasher.write(mount_point);
    hasher.finish() as u32
}

impl Index {
    pub(super) fn new(entries: &[Entry], hasher: RandomState) -> Self {
        let mut index = Self {
            hasher,
            by_id: Chains::for_rows(entries.len()),
            by_mount_point: Chains::for_rows(entries.len()),
            lengths: Vec::with_capacity(64),
            links: Vec::with_capacity(entries.len()),
            first_root: NONE,
        };
        index.add_ids(entries);
        index.add_parents(entries);
        index.add_children();
        index.add_mount_points(entries);
        index
    }

    pub(super) fn into_hasher(self) -> RandomState {
        self.hasher
    }

    /// An edited table may repeat an ID. The first line wins, as it does for findmnt.
    fn add_ids(&mut self, entries: &[Entry]) {
        for (row, entry) in entries.iter().enumerate().rev() {
            self.by_id.add(self.hasher.hash_one(entry.id), row as u32);
        }
    }

    fn add_parents(&mut self, entries: &[Entry]) {
        let mut parents_come_first = true;
        for (row, entry) in (0..).zip(entries) {
            let parent = self.by_id(entries, entry.parent_id).unwrap_or(NONE);
            parents_come_first &= parent == NONE || parent < row;
            self.links.push(Links { parent, first_child: NONE, next_sibling: NONE });
        }
        if !parents_come_first {
            self.break_cycles();
        }
    }

    /// A namespace's root is its own parent, and an edited table can hold longer cycles.
    fn break_cycles(&mut self) {
        let mut reached_from = vec![NONE; self.links.len()];
        for start in 0..self.links.len() as u32 {
            let mut row = start;
            while row != NONE && reached_from[row as usize] == NONE {
                reached_from[row as usize] = start;
                row = self.links[row as usize].parent;
            }
            if row != NONE && reached_from[row as usize] == start {
                self.links[row as usize].parent = NONE;
            }
        }
    }

    /// This iterates backwards, so that lists end up in table order.
    fn add_children(&mut self) {
        for row in (0..self.links.len()).rev() {
            let first = match self.links[row].parent {
                NONE => &mut self.first_root,
                parent => &mut self.links[parent as usize].first_child,
            };
            self.links[row].next_sibling = std::mem::replace(first, row as u32);
        }
    }

    /// If two mounts have the same parent and mount point, a lookup finds the later one.
    fn add_mount_points(&mut self, entries: &[Entry]) {
        let mut is_listed = [false; bytes::LONGEST_PATH + 1];
        for (row, (entry, links)) in (0..).zip(entries.iter().zip(&self.links)) {
            self.by_mount_point.add(self.hasher.hash_one((links.parent, entry.point_hash)), row);
            if let Some(is_listed @ false) = is_listed.get_mut(entry.mount_point.len()) {
                *is_listed = true;
                self.lengths.push(entry.mount_point.len());
            }
        }
        self.lengths.sort_unstable();
    }

    /// Returns `path` and its ancestors, shortest first, if they have at least `shortest` bytes and
    /// some mount point has the same length.
    #[inline]
    pub(super) fn candidates<'p>(
        &self,
        path: &'p [u8],
        shortest: usize,
    ) -> impl DoubleEndedIterator<Item = &'p [u8]> {
        let fitting = &self.lengths[..self.lengths.partition_point(|length| *length <= path.len())];
        let ends_a_name =
            |length: &&usize| **length == 1 || matches!(path.get(**length), None | Some(b'/'));
        let long_enough = &fitting[fitting.partition_point(|length| *length < shortest)..];
        long_enough.iter().filter(ends_a_name).map(|length| &path[..*length])
    }

    #[inline]
    pub(super) fn by_id(&self, entries: &[Entry], id: MountId) -> Option<u32> {
        self.by_id.find(self.hasher.hash_one(id), |row| entries[row].id == id)
    }

    #[inline]
    pub(super) fn by_mount_point(
        &self,
        (text, entries): (&[u8], &[Entry]),
        parent: u32,
        mount_point: &[u8],
    ) -> Option<u32> {
        if mount_point.len() > bytes::LONGEST_PATH {
            return None;
        }
        let point_hash = hash_point(&self.hasher, mount_point);
        self.by_mount_point.find(self.hasher.hash_one((parent, point_hash)), |row| {
            (entries[row].point_hash, self.links[row].parent) == (point_hash, parent)
                && entries[row].mount_point.of(text) == mount_point
        })
    }
}
