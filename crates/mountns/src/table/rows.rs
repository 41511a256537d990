//! How a table is stored, and the handle to one of its rows.

use std::iter;
use std::sync::OnceLock;

use foldhash::fast::RandomState;

use super::chains::NONE;
use super::index::{Index, Links};
use super::parse::{Entry, Span};
use crate::{Device, PeerGroup};

/// A snapshot of `/proc/PID/mountinfo`, indexed by mount ID, by parent and by path.
///
/// Queries make no system calls, so they also work on a table from a bug report. For the same
/// reason they cannot follow symlinks, so pass resolved, absolute paths. To ask about one live path
/// without reading every mount, use [`MountStatus`](crate::MountStatus).
///
/// ```
/// let table = mountns::MountTable::parse(
///     b"20 1 8:1 / / rw - ext4 /dev/sda1 rw
///       21 20 8:1 /srv/csi /local/csi rw shared:1 - ext4 /dev/sda1 rw
///       22 20 8:1 /srv/task /local rw - ext4 /dev/sda1 rw",
/// )?;
/// // The longest prefix is /local/csi, but /local was mounted over it.
/// let mount = table.holding("/local/csi/volume").unwrap();
/// assert_eq!(mount.mount_point().as_os_str(), "/local");
/// # Ok::<(), mountns::Error>(())
/// ```
#[doc(alias = "mountinfo")]
#[derive(Clone)]
pub struct MountTable {
    pub(super) text: Vec<u8>,
    pub(super) entries: Vec<Entry>,
    pub(super) index: Index,
    /// A cache of `Mount::hidden_by`, with one entry for each row.
    pub(super) hidden_by: OnceLock<Vec<OnceLock<u32>>>,
    pub(super) by_group: OnceLock<Vec<(PeerGroup, u32)>>,
    pub(super) by_device: OnceLock<Vec<(Device, u32)>>,
}

impl MountTable {
    pub(super) fn indexed(text: Vec<u8>, entries: Vec<Entry>, hasher: RandomState) -> Self {
        let index = Index::new(&entries, hasher);
        let (hidden_by, by_group, by_device) = Default::default();
        Self { text, entries, index, hidden_by, by_group, by_device }
    }

    #[inline]
    pub(super) fn row(&self, row: u32) -> Option<Mount<'_>> {
        (row != NONE).then_some(Mount { table: self, row })
    }

    pub(super) fn siblings_from(&self, first: u32) -> impl Iterator<Item = Mount<'_>> {
        iter::successors(self.row(first), |mount| self.row(mount.links().next_sibling))
    }

    pub(super) fn attached(&self, parent: u32, mount_point: &[u8]) -> Option<Mount<'_>> {
        self.row(self.index.by_mount_point((&self.text, &self.entries), parent, mount_point)?)
    }
}

/// One mount in a [`MountTable`]: a line of mountinfo.
///
/// Two values are equal if they are the same row of the same table.
///
/// ```
/// use mountns::{MountId, MountTable, PeerGroup};
///
/// let table = MountTable::parse(
///     b"20 1 8:1 / / rw - ext4 /dev/sda1 rw
///       21 20 8:16 /db /mnt ro,nosuid shared:7 - xfs /dev/sdb rw",
/// )?;
/// let mount = table.get(MountId::from(21)).unwrap();
/// assert_eq!(mount.flags().to_string(), "ro,nosuid");
/// assert_eq!(mount.propagation().peer_group(), Some(PeerGroup::from(7)));
/// assert_eq!(mount.parent(), table.mounted_at("/"));
/// assert_eq!(mount.path_in_filesystem("/mnt/log"), Some("/db/log".into()));
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Mount<'t> {
    pub(super) table: &'t MountTable,
    pub(super) row: u32,
}

impl<'t> Mount<'t> {
    pub(crate) fn table(self) -> &'t MountTable {
        self.table
    }

    /// Returns the row number.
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
