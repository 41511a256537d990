//! A hash index of a table's rows that is built once.
//!
//! It keeps no keys and looks for no duplicates, so adding a row is two stores and no branch. A
//! general hash table takes twice the instructions.

use std::iter;

/// A row number that means "no such mount".
pub(super) const NONE: u32 = u32::MAX;

#[derive(Clone, Debug)]
pub(super) struct Chains {
    /// For each bucket, the row that was added to it last. The length is a power of two.
    last: Vec<u32>,
    /// For each row, the one that was added to its bucket before it.
    before: Vec<u32>,
}

impl Chains {
    pub(super) fn for_rows(count: usize) -> Self {
        Self { last: vec![NONE; (2 * count).next_power_of_two()], before: vec![NONE; count] }
    }

    #[inline]
    fn bucket(&self, hash: u64) -> usize {
        hash as usize & (self.last.len() - 1)
    }

    /// Each row may be added once.
    #[inline]
    pub(super) fn add(&mut self, hash: u64, row: u32) {
        let bucket = self.bucket(hash);
        self.before[row as usize] = std::mem::replace(&mut self.last[bucket], row);
    }

    /// Returns the most recently added row that has this hash and is `wanted`.
    #[inline]
    pub(super) fn find(&self, hash: u64, wanted: impl Fn(usize) -> bool) -> Option<u32> {
        let present = |row: u32| (row != NONE).then_some(row);
        let first = present(self.last[self.bucket(hash)]);
        iter::successors(first, |row| present(self.before[*row as usize]))
            .find(|row| wanted(*row as usize))
    }
}
