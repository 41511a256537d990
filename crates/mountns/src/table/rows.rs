//! How a table is stored, and the handle to one of its rows.

use std::iter;
use std::sync::OnceLock;

use foldhash::fast::RandomState;

use super::chains::NONE;
use super::index::{Index, Links};
use super::parse::{Entry, Span};
use crate::{Device, PeerGroup};

/// A snapshot of the mounts that one process sees, indexed by id, by parent and by path.
///
/// Its questions make no system calls, so they work as well on a table from a bug report. For the
/// same reason they know nothing of symlinks: give them resolved, absolute paths. To ask about one
/// live path without reading every mount, use [`MountStatus`](crate::MountStatus).
///
/// ```
/// let table = mountns::MountTable::parse(
///     b"20 1 8:1 / / rw - ext4 /dev/sda1 rw
///       21 20 8:1 /srv/csi /local/csi rw shared:1 - ext4 /dev/sda1 rw
///       22 20 8:1 /srv/task /local rw - ext4 /dev/sda1 rw",
/// )?;
/// // The longest prefix is /local/csi, but /local was mounted over it.
/// let holder = table.holding("/local/csi/volume").unwrap();
/// assert_eq!(holder.mount_point().as_os_str(), "/local");
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone)]
pub struct MountTable {
    pub(super) text: Vec<u8>,
    pub(super) entries: Vec<Entry>,
    pub(super) index: Index,
    /// For each row that has been asked about as a parent, the row that cuts the way to it.
    pub(super) cuts: OnceLock<Vec<OnceLock<u32>>>,
    pub(super) by_group: OnceLock<Vec<(PeerGroup, u32)>>,
    pub(super) by_device: OnceLock<Vec<(Device, u32)>>,
}

impl MountTable {
    pub(super) fn indexed(text: Vec<u8>, entries: Vec<Entry>, hasher: RandomState) -> Self {
        let index = Index::new(&entries, hasher);
        let (cuts, by_group, by_device) = Default::default();
        Self { text, entries, index, cuts, by_group, by_device }
    }

    #[inline]
    pub(super) fn row(&self, row: u32) -> Option<Mount<'_>> {
        (row != NONE).then_some(Mount { table: self, row })
    }

    pub(super) fn siblings_from(&self, first: u32) -> impl Iterator<Item = Mount<'_>> {
        iter::successors(self.row(first), |mount| self.row(mount.links().next_sibling))
    }

    pub(super) fn attached(&self, parent: u32, mount_point: &[u8]) -> Option<Mount<'_>> {
        self.row(self.index.by_place((&self.text, &self.entries), parent, mount_point)?)
    }
}

/// One mount in a [`MountTable`]. Two are equal if they are the same row of the same table.
#[derive(Clone, Copy)]
pub struct Mount<'t> {
    pub(super) table: &'t MountTable,
    pub(super) row: u32,
}

impl<'t> Mount<'t> {
    pub(crate) fn table(self) -> &'t MountTable {
        self.table
    }

    /// Its row number.
    pub(crate) fn index(self) -> usize {
        self.row as usize
    }

    #[inline]
    pub(crate) fn point(self) -> &'t [u8] {
        self.text(self.entry().mount_point)
    }

    #[inline]
    pub(super) fn links(self) -> Links {
        self.table.index.links[self.index()]
    }

    #[inline]
    pub(super) fn entry(self) -> &'t Entry {
        &self.table.entries[self.index()]
    }

    #[inline]
    pub(super) fn text(self, span: Span) -> &'t [u8] {
        span.of(&self.table.text)
    }
}
