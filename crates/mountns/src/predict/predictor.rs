//! Predicts where a new mount is copied to.

use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use nodekit_types::text::printable;

use super::dentries::breadth_first;
use super::groups::{PeerGroups, Receivers};
use super::prediction::{AffectedMountPoint, Prediction};
use crate::{Error, ErrorKind, Mount, MountTable, Result, Verdict, bytes};

/// Predicts where a mount or an unmount would propagate to, from the tables of several namespaces.
///
/// Give one table for each namespace, all read on one machine at about the same time. A prediction
/// covers only those tables. It is certain if every namespace's table is given. With fewer, a chain
/// of masters may pass through a missing table, and the mount points that depend on it are listed as
/// [uncertain](Prediction::uncertain). Tables do not show which mounts are locked, so a locked copy
/// that survives an unmount is not predicted.
///
/// ```
/// use mountns::{MountTable, Predictor};
///
/// let host = MountTable::parse(b"20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw")?;
/// let plugin = MountTable::parse(b"90 80 8:1 /srv/csi /csi rw shared:1 - ext4 /dev/sda1 rw")?;
/// let prediction = Predictor::new([&host, &plugin]).mount(&plugin, "/csi/volume")?;
/// assert_eq!(prediction.mount_count(), 2);
/// let on_host = prediction.mount_points_in(&host).next().unwrap();
/// assert_eq!(on_host.path().as_os_str(), "/srv/csi/volume");
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Debug)]
pub struct Predictor<'t> {
    tables: Vec<&'t MountTable>,
    pub(super) groups: PeerGroups<'t>,
}

impl<'t> Predictor<'t> {
    /// Links the tables by their peer groups, in time linear in their size.
    ///
    /// See [`Predictor`] for an example.
    pub fn new(tables: impl IntoIterator<Item = &'t MountTable>) -> Self {
        let mut seen = HashSet::default();
        let tables: Vec<_> =
            tables.into_iter().filter(|table| seen.insert(std::ptr::from_ref(*table))).collect();
        Self { groups: PeerGroups::new(tables.iter().copied()), tables }
    }

    /// Predicts the effect of mounting a filesystem, or a non-recursive bind, at `target` in `table`.
    ///
    /// See [`Predictor`] for an example.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `table` is not one of the predictor's, if `target` is relative, or if no
    /// mount in `table` contains it.
    pub fn mount(&self, table: &'t MountTable, target: impl AsRef<Path>) -> Result<Prediction<'t>> {
        let (holder, target) = self.locate(table, target.as_ref())?;
        // A lookup does not enter the mounts that are stacked on `/`, but a new one goes on top.
        let stack = std::iter::successors(Some(holder), |mount| mount.child_at(bytes::of(&target)));
        Ok(self.copies(stack.last().unwrap_or(holder), &target))
    }

    /// Predicts the effect of a recursive bind of `source` at `target` in `table`.
    ///
    /// ```
    /// let table = mountns::MountTable::parse(
    ///     b"20 1 8:1 / / rw - ext4 /dev/sda1 rw
    ///       21 20 0:30 / /srv/cache rw - tmpfs tmpfs rw",
    /// )?;
    /// let prediction = mountns::Predictor::new([&table]).recursive_bind(&table, "/srv", "/mnt")?;
    /// assert_eq!(prediction.mount_count(), 2);
    /// # Ok::<(), mountns::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `source` is on an unbindable mount, and for either path in the cases that
    /// [`mount`](Self::mount) lists.
    #[doc(alias = "rbind", alias = "MS_REC")]
    pub fn recursive_bind(
        &self,
        table: &'t MountTable,
        source: impl AsRef<Path>,
        target: impl AsRef<Path>,
    ) -> Result<Prediction<'t>> {
        let (holder, source) = self.locate(table, source.as_ref())?;
        if holder.propagation().is_unbindable() {
            return Err(crate::failure::unbindable(&source));
        }
        let tree_size = bound_with(holder, &source).len();
        Ok(Prediction { tree_size, ..self.mount(table, target)? })
    }

    pub(super) fn has_table(&self, table: &MountTable) -> bool {
        self.tables.iter().any(|other| std::ptr::eq(*other, table))
    }

    /// Returns the mount that contains `path`, and `path` without `.` and `..`.
    pub(super) fn locate(
        &self,
        table: &'t MountTable,
        path: &Path,
    ) -> Result<(Mount<'t>, PathBuf)> {
        let shown = printable(path);
        let message = match (bytes::clean(path), table.holding(path)) {
            _ if !self.has_table(table) => "that table is not one of the predictor's".to_owned(),
            (None, _) => format!("{shown} is not an absolute path"),
            (_, None) => format!("no mount in the table contains {shown}"),
            (Some(clean), Some(holder)) => return Ok((holder, bytes::to_path(&clean).to_owned())),
        };
        Err(Error::new(ErrorKind::InvalidInput, "outside-table", message).at(path))
    }

    /// Predicts where a mount that is attached to `parent` at `path` is copied to.
    pub(super) fn copies(&self, parent: Mount<'t>, path: &Path) -> Prediction<'t> {
        let Receivers { certain: receivers, uncertain } = self.groups.receivers(parent);
        let (directory, visible) = (parent.path_in_filesystem(path), Verdict::Yes);
        let copy_on = |mount: Mount<'t>| {
            Some(AffectedMountPoint { mount, path: mount.path_to(directory.as_ref()?)?, visible })
        };
        let mut certain = vec![AffectedMountPoint { mount: parent, path: path.into(), visible }];
        certain.extend(receivers.into_iter().filter_map(copy_on));
        let mut uncertain: Vec<_> = uncertain.into_iter().filter_map(copy_on).collect();

        let mut covered = CoveredMounts::under(&certain);
        let mut possibly_covered = CoveredMounts::under(&uncertain);
        for copy in certain.iter_mut().chain(&mut uncertain) {
            if copy.mount.covered_by().is_some()
                || copy.mount.child_toward(bytes::of(&copy.path)).is_some()
                || covered.contains(copy.mount)
            {
                copy.visible = Verdict::No;
            } else if possibly_covered.contains(copy.mount) {
                copy.visible = Verdict::Unknown;
            }
        }
        Prediction { certain, uncertain, tree_size: 1 }
    }

    /// Does the same as `copies`, but starts in `receiver` if it is a table of the same namespace.
    pub(super) fn copies_seen_by(
        &self,
        parent: Mount<'t>,
        path: &Path,
        receiver: &'t MountTable,
    ) -> Prediction<'t> {
        match (same_mount_in(receiver, parent), bytes::below(bytes::of(path), parent.point())) {
            (Some(same), Some(rest)) => self.copies(same, &bytes::join(same.point(), rest)),
            _ => self.copies(parent, path),
        }
    }
}

/// Finds `mount` in another table of its own namespace, which may have been read from another root.
fn same_mount_in<'t>(table: &'t MountTable, mount: Mount<'_>) -> Option<Mount<'t>> {
    let facts = |m: Mount<'_>| (m.parent_id(), m.device(), m.propagation());
    let ends_with = |long: &[u8], short: &[u8]| short == b"/" || long.ends_with(short);
    table.get(mount.id()).filter(|same| {
        facts(*same) == facts(mount)
            && same.root() == mount.root()
            && (ends_with(same.point(), mount.point()) || ends_with(mount.point(), same.point()))
    })
}

/// Returns the mounts that a recursive bind of `source` copies: `holder`, then its submounts.
pub(crate) fn bound_with<'t>(holder: Mount<'t>, source: &Path) -> Vec<Mount<'t>> {
    let is_copied = |mount: &Mount<'_>| {
        !mount.propagation().is_unbindable()
            && bytes::below(mount.point(), bytes::of(source)).is_some()
    };
    breadth_first(holder, |parent| parent.children().filter(is_copied))
}

/// The existing mounts that would be covered by the copies of one new mount.
struct CoveredMounts<'t> {
    /// The mount point of the copy on each receiver.
    copies: HashMap<Mount<'t>, PathBuf>,
    /// Earlier answers, which keep the cost linear for a deep stack of mounts.
    known: HashMap<Mount<'t>, bool>,
}

impl<'t> CoveredMounts<'t> {
    fn under(copies: &[AffectedMountPoint<'t>]) -> Self {
        let copies = copies.iter().map(|copy| (copy.mount, copy.path.clone())).collect();
        Self { copies, known: HashMap::default() }
    }

    fn contains(&mut self, mut mount: Mount<'t>) -> bool {
        let mut visited = Vec::new();
        let is_covered = loop {
            if let Some(known) = self.known.get(&mount) {
                break *known;
            }
            visited.push(mount);
            let Some(parent) = mount.parent() else { break false };
            // The kernel puts a copy beneath a mount that is already on the same mount point.
            let copy = self.copies.get(&parent).filter(|copy| *copy != Path::new("/"));
            let rest = copy.and_then(|copy| bytes::below(mount.point(), bytes::of(copy)));
            if rest.is_some_and(|rest| !rest.is_empty()) {
                break true;
            }
            mount = parent;
        };
        self.known.extend(visited.into_iter().map(|mount| (mount, is_covered)));
        is_covered
    }
}
