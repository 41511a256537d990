//! The parent tree of a table, and finding a mount by its id or by where it is attached.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::parse::Entry;
use crate::{MountId, bytes};

/// In place of a row number: there is no such mount.
pub(super) const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
pub(super) struct Links {
    pub(super) parent: u32,
    pub(super) first_child: u32,
    pub(super) next_sibling: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Index {
    hasher: RandomState,
    by_id: HashTable<u32>,
    /// By parent and mount point. Mounts with no parent in the table are under [`NONE`].
    by_place: HashTable<u32>,
    /// Whether any mount point has each length. Most prefixes of a path need no hashing then.
    /// It ends at the longest path that can be walked, or hashing every prefix would be quadratic.
    has_length: Vec<bool>,
    pub(super) links: Vec<Links>,
    pub(super) first_root: u32,
}

/// The hash that an [`Entry`] keeps of its mount point.
#[inline]
pub(super) fn hash_point(hasher: &RandomState, mount_point: &[u8]) -> u32 {
    hasher.hash_one(mount_point) as u32
}

impl Index {
    pub(super) fn new(text: &[u8], entries: &[Entry], hasher: RandomState) -> Self {
        let mut index = Self {
            hasher,
            by_id: HashTable::with_capacity(entries.len()),
            by_place: HashTable::with_capacity(entries.len()),
            has_length: Vec::with_capacity(256),
            links: Vec::with_capacity(entries.len()),
            first_root: NONE,
        };
        index.add_ids(entries);
        index.add_parents(entries);
        index.add_children(text, entries);
        index
    }

    /// An edited table may repeat an id. The first line has it, as for findmnt.
    fn add_ids(&mut self, entries: &[Entry]) {
        let hash = |row: &u32| self.hasher.hash_one(entries[*row as usize].id);
        for (row, entry) in (0..).zip(entries) {
            let same = |other: &u32| entries[*other as usize].id == entry.id;
            self.by_id.entry(hash(&row), same, hash).or_insert(row);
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
            self.cut_cycles();
        }
    }

    /// A namespace's root is its own parent, and an edited table can hold longer cycles.
    fn cut_cycles(&mut self) {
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

    /// It goes backwards, so that lists end up in table order and the later of two mounts on one
    /// spot is the one found.
    fn add_children(&mut self, text: &[u8], entries: &[Entry]) {
        for row in (0..entries.len() as u32).rev() {
            let first = match self.links[row as usize].parent {
                NONE => &mut self.first_root,
                parent => &mut self.links[parent as usize].first_child,
            };
            self.links[row as usize].next_sibling = std::mem::replace(first, row);
            let place = |row: &u32| {
                (self.links[*row as usize].parent, entries[*row as usize].mount_point.of(text))
            };
            let hash = |row: &u32| {
                let row = *row as usize;
                self.hasher.hash_one((self.links[row].parent, entries[row].point_hash))
            };
            self.by_place
                .entry(hash(&row), |other| place(other) == place(&row), hash)
                .or_insert(row);
            if let length @ ..=bytes::LONGEST_PATH = place(&row).1.len() {
                if length >= self.has_length.len() {
                    self.has_length.resize(length + 1, false);
                }
                self.has_length[length] = true;
            }
        }
    }

    pub(super) fn by_id(&self, entries: &[Entry], id: MountId) -> Option<u32> {
        self.by_id.find(self.hasher.hash_one(id), |row| entries[*row as usize].id == id).copied()
    }

    #[inline]
    pub(super) fn by_place(
        &self,
        (text, entries): (&[u8], &[Entry]),
        parent: u32,
        mount_point: &[u8],
    ) -> Option<u32> {
        if self.has_length.get(mount_point.len()) != Some(&true) {
            return None;
        }
        let same = |row: &u32| {
            self.links[*row as usize].parent == parent
                && entries[*row as usize].mount_point.of(text) == mount_point
        };
        let hash = self.hasher.hash_one((parent, hash_point(&self.hasher, mount_point)));
        self.by_place.find(hash, same).copied()
    }
}
