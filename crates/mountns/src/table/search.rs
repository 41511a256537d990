//! Finding mounts in a table.

use std::fmt;
use std::path::Path;
use std::sync::OnceLock;

use super::chains::NONE;
use super::parse::Entry;
use super::rows::{Mount, MountTable};
use crate::{Device, MountId, PeerGroup, bytes};

impl MountTable {
    /// Returns the table as mountinfo text for a bug report. Secrets in options and passwords in
    /// sources are masked, in the same way as [`Options`](crate::Options) masks them.
    pub fn to_masked_bytes(&self) -> Vec<u8> {
        let mut text = Vec::with_capacity(self.text.len());
        self.iter().for_each(|mount| mount.write_masked(&mut text));
        text
    }

    /// Returns the number of mounts.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns whether the table has no mounts, as in a chroot with nothing mounted inside.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns the mounts in table order, including those that other mounts cover.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Mount<'_>> + DoubleEndedIterator + Clone {
        (0..self.len() as u32).map(|row| Mount { table: self, row })
    }

    /// Returns the mount with this ID.
    pub fn get(&self, id: MountId) -> Option<Mount<'_>> {
        self.row(self.index.by_id(&self.entries, id)?)
    }

    /// Returns the mounts whose parent is not in the table. Usually that is only `/`.
    pub fn roots(&self) -> impl Iterator<Item = Mount<'_>> {
        self.siblings_from(self.index.first_root)
    }

    /// Returns the mount that contains `path`, as the kernel's path lookup would find it.
    ///
    /// That is the top mount of a stack, and never one that another mount covers. Returns `None`
    /// for a relative path, and if no mount in the table contains the path, as can happen in a
    /// chroot. [`MountTable`] has an example.
    #[doc(alias = "containing")]
    pub fn holding(&self, path: impl AsRef<Path>) -> Option<Mount<'_>> {
        let path = bytes::clean(path.as_ref())?;
        let mut mount =
            self.index.candidates(&path, 0).rev().find_map(|at| self.attached(NONE, at))?;
        while let Some(child) = mount.child_toward(&path) {
            mount = child;
        }
        Some(mount)
    }

    /// Returns the mount that contains `path`, if `path` is its mount point.
    pub fn mounted_at(&self, path: impl AsRef<Path>) -> Option<Mount<'_>> {
        let path = bytes::clean(path.as_ref())?;
        self.holding(bytes::to_path(&path)).filter(|mount| mount.point() == &*path)
    }

    /// Returns the members of a peer group that are in this table.
    pub fn in_group(&self, group: PeerGroup) -> impl Iterator<Item = Mount<'_>> {
        self.with_key(&self.by_group, group, |entry| entry.propagation.peer_group())
    }

    /// Returns the mounts of the filesystem with this device number.
    pub fn on_device(&self, device: Device) -> impl Iterator<Item = Mount<'_>> {
        self.with_key(&self.by_device, device, |entry| Some(entry.device))
    }

    fn with_key<'t, K: Copy + Ord>(
        &'t self,
        sorted: &'t OnceLock<Vec<(K, u32)>>,
        key: K,
        key_of: fn(&Entry) -> Option<K>,
    ) -> impl Iterator<Item = Mount<'t>> {
        let sorted = sorted.get_or_init(|| {
            let rows = (0..).zip(&self.entries);
            let mut keys: Vec<_> = rows.filter_map(|(row, e)| Some((key_of(e)?, row))).collect();
            keys.sort_unstable();
            keys
        });
        let first = sorted.partition_point(|(other, _)| *other < key);
        let rows = sorted[first..].iter().take_while(move |(other, _)| *other == key);
        rows.map(|(_, row)| Mount { table: self, row: *row })
    }
}

impl fmt::Debug for MountTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
