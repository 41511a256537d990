//! The result of predicting one mount or unmount.

use std::path::{Path, PathBuf};

use crate::{Mount, MountTable, Verdict};

/// A mount point at which a mount would be attached, or from which one would be removed.
///
/// ```
/// use mountns::{MountTable, Predictor, Verdict};
///
/// let table = MountTable::parse(
///     b"20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
///       21 20 8:1 /srv /mirror rw master:1 - ext4 /dev/sda1 rw",
/// )?;
/// let prediction = Predictor::new([&table]).mount(&table, "/srv/volume")?;
/// let copy = &prediction.mount_points()[1];
/// assert_eq!(copy.path().as_os_str(), "/mirror/volume");
/// assert_eq!(copy.visible(), Verdict::Yes);
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct AffectedMountPoint<'t> {
    pub(super) mount: Mount<'t>,
    pub(super) path: PathBuf,
    pub(super) visible: Verdict,
}

/// Another name for [`AffectedMountPoint`].
pub type Place<'t> = AffectedMountPoint<'t>;

impl<'t> AffectedMountPoint<'t> {
    /// Returns the parent of the new mount or, for an unmount, the mount that is removed.
    pub fn mount(&self) -> Mount<'t> {
        self.mount
    }

    /// Returns the mount point as the table of [`mount`](Self::mount) would list it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns whether a lookup of the path ends in this mount, with no other mount covering it.
    ///
    /// The answer is unknown if one of the [uncertain](Prediction::uncertain) copies would cover it.
    pub fn visible(&self) -> Verdict {
        self.visible
    }
}

/// What a mount or an unmount would do in each table of a [`Predictor`](crate::Predictor).
///
/// ```
/// use mountns::{MountTable, Predictor};
///
/// let host = MountTable::parse(b"20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw")?;
/// // Group 7 has no member in either table, so it may or may not be a slave of group 1.
/// let nested = MountTable::parse(b"90 80 8:1 /srv /data rw master:7 - ext4 /dev/sda1 rw")?;
/// let prediction = Predictor::new([&host, &nested]).mount(&host, "/srv/volume")?;
/// assert_eq!(prediction.mount_count(), 1);
/// assert_eq!(prediction.uncertain()[0].path().as_os_str(), "/data/volume");
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Prediction<'t> {
    pub(super) certain: Vec<AffectedMountPoint<'t>>,
    pub(super) uncertain: Vec<AffectedMountPoint<'t>>,
    /// How many mounts are attached at each mount point: more than 1 for a recursive bind.
    pub(super) tree_size: usize,
}

impl<'t> Prediction<'t> {
    /// Returns the mount points that are certain to be affected, starting with the target itself.
    pub fn mount_points(&self) -> &[AffectedMountPoint<'t>] {
        &self.certain
    }

    /// Returns those of [`mount_points`](Self::mount_points) that are in `table`.
    pub fn mount_points_in(
        &self,
        table: &MountTable,
    ) -> impl Iterator<Item = &AffectedMountPoint<'t>> {
        self.certain.iter().filter(move |point| std::ptr::eq(point.mount.table(), table))
    }

    /// Returns the mount points that may be affected, depending on a table that was not given.
    pub fn uncertain(&self) -> &[AffectedMountPoint<'t>] {
        &self.uncertain
    }

    /// Returns how many mounts are certain to be made or removed, including submounts.
    pub fn mount_count(&self) -> usize {
        self.certain.len().saturating_mul(self.tree_size)
    }

    /// Another name for [`mount_points`](Self::mount_points).
    pub fn places(&self) -> &[AffectedMountPoint<'t>] {
        self.mount_points()
    }

    /// Another name for [`mount_points_in`](Self::mount_points_in).
    pub fn places_in(&self, table: &MountTable) -> impl Iterator<Item = &AffectedMountPoint<'t>> {
        self.mount_points_in(table)
    }
}
