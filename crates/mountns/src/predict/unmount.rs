//! Predicts which mounts an unmount removes.

use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use super::prediction::{AffectedMountPoint, Prediction};
use super::predictor::Predictor;
use crate::{Mount, MountTable, PeerGroup, Result, bytes};

impl<'t> Predictor<'t> {
    /// Predicts which mounts are removed by unmounting the top mount at `target` in `table`.
    ///
    /// If that mount has submounts, the prediction is for a lazy unmount.
    ///
    /// ```
    /// let table = mountns::MountTable::parse(
    ///     b"20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
    ///       21 20 8:1 /srv /mirror rw master:1 - ext4 /dev/sda1 rw
    ///       22 20 0:30 / /srv/cache rw shared:2 - tmpfs tmpfs rw
    ///       23 21 0:30 / /mirror/cache rw master:2 - tmpfs tmpfs rw",
    /// )?;
    /// let prediction = mountns::Predictor::new([&table]).unmount(&table, "/srv/cache")?;
    /// assert_eq!(prediction.mount_points()[1].path().as_os_str(), "/mirror/cache");
    /// # Ok::<(), mountns::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `NotMounted` if `target` is not a mount point, and `InvalidInput` in the cases that
    /// [`mount`](Self::mount) lists.
    #[doc(alias = "umount")]
    pub fn unmount(
        &self,
        table: &'t MountTable,
        target: impl AsRef<Path>,
    ) -> Result<Prediction<'t>> {
        let (holder, target) = self.locate(table, target.as_ref())?;
        if holder.mount_point() != target {
            return Err(crate::failure::not_mounted(&target));
        }
        Ok(self.removal_of(holder))
    }

    /// Returns `mount`, and the mount on the same directory in each receiver of its parent.
    pub(crate) fn with_copies(&self, mount: Mount<'t>) -> Vec<Mount<'t>> {
        let Some(parent) = mount.parent() else { return vec![mount] };
        let points = self.copies(parent, mount.mount_point()).certain;
        points.iter().filter_map(|point| point.mount.child_at(bytes::of(&point.path))).collect()
    }

    /// Predicts which mounts are removed by a lazy unmount of `top`.
    pub(crate) fn removal_of(&self, top: Mount<'t>) -> Prediction<'t> {
        let (mut certain, mut uncertain): (Vec<_>, _) = (top.subtree().collect(), Vec::new());

        // For each peer group, one member and the directories that lose a mount. The receivers of
        // a group are then visited only once.
        let mut vacated: HashMap<PeerGroup, (Mount<'t>, HashSet<PathBuf>)> = HashMap::default();
        for (mount, parent) in top.subtree().filter_map(|mount| Some((mount, mount.parent()?))) {
            if let Some(group) = parent.propagation().peer_group() {
                let (_, directories) = vacated.entry(group).or_insert((parent, HashSet::default()));
                directories.extend(parent.path_in_filesystem(mount.mount_point()));
            }
        }
        for (parent, directories) in vacated.values() {
            let children = |receiver| children_on(receiver, directories);
            let receivers = self.groups.receivers(*parent);
            // If the tree has mounts on two peers, `parent` also receives from the other peer.
            certain.extend(receivers.certain.into_iter().chain([*parent]).flat_map(children));
            uncertain.extend(receivers.uncertain.into_iter().flat_map(children));
        }

        let candidates = [&certain[..], &uncertain].concat();
        let mut listed = HashSet::default();
        let mut list = |removed: HashSet<Mount<'t>>| {
            let mounts = candidates.iter().filter(|it| removed.contains(it) && listed.insert(**it));
            let mount_point = |mount: &Mount<'t>| AffectedMountPoint {
                mount: *mount,
                path: mount.mount_point().to_owned(),
                visible: mount.covered_by().is_none().into(),
            };
            mounts.map(mount_point).collect()
        };
        let certain = list(removable(&certain));
        Prediction { certain, uncertain: list(removable(&candidates)), tree_size: 1 }
    }
}

/// Returns the children of `parent` that are mounted on one of these directories of its filesystem.
fn children_on<'t>(parent: Mount<'t>, directories: &HashSet<PathBuf>) -> Vec<Mount<'t>> {
    if directories.len() == 1 {
        let child_on = |directory| parent.child_at(bytes::of(&parent.path_to(directory)?));
        return directories.iter().filter_map(child_on).collect();
    }
    let is_on_one = |child: &Mount<'t>| {
        parent.path_in_filesystem(child.mount_point()).is_some_and(|it| directories.contains(&it))
    };
    parent.children().filter(is_on_one).collect()
}

/// Returns the candidates that the kernel removes, which are those with no surviving submount.
///
/// A survivor that is stacked on a candidate's root does not keep it: it replaces the candidate.
fn removable<'t>(candidates: &[Mount<'t>]) -> HashSet<Mount<'t>> {
    let all: HashSet<_> = candidates.iter().copied().collect();
    let mut removed = all.clone();
    let mut has_survivor = HashSet::default();
    let survivors = all.iter().flat_map(|mount| mount.children()).filter(|c| !all.contains(c));
    for mut child in survivors {
        while let Some(parent) = child.parent().filter(|parent| all.contains(parent)) {
            if child.point() != parent.point() {
                removed.remove(&parent);
            }
            if !has_survivor.insert(parent) {
                break;
            }
            child = parent;
        }
    }
    removed
}
