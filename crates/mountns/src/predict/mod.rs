//! Predicting from tables alone where a mount or an unmount will show up.

mod explain;
mod groups;
mod reach;
mod unmount;

use std::path::{Path, PathBuf};

use foldhash::HashMap;
use nodekit_types::text::printable;

use self::groups::{Audience, Groups};
pub use self::reach::{Cause, Reach};
use crate::{Error, ErrorKind, Mount, MountTable, Result, Verdict, bytes};

/// The tables of several namespaces, joined by their peer groups.
///
/// Give one table for each namespace, all read on one machine at about one time. A prediction
/// speaks only of those tables. It is certain whenever every namespace's table is given; with
/// fewer, a chain of masters may pass through one that is missing, and the places that depend on it
/// are listed apart. Tables do not show which mounts are locked, so a locked copy that outlives an
/// unmount is not foreseen.
///
/// ```
/// use mountns::{MountTable, Predictor};
///
/// let host = MountTable::parse(b"20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw")?;
/// let plugin = MountTable::parse(b"90 80 8:1 /srv/csi /csi rw shared:1 - ext4 /dev/sda1 rw")?;
/// let prediction = Predictor::new([&host, &plugin]).mount(&plugin, "/csi/volume")?;
/// assert_eq!(prediction.mount_count(), 2);
/// assert_eq!(prediction.places_in(&host).next().unwrap().path().as_os_str(), "/srv/csi/volume");
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Debug)]
pub struct Predictor<'t> {
    tables: Vec<&'t MountTable>,
    groups: Groups<'t>,
}

/// Where one copy of a mount would be attached, or one would be removed.
#[derive(Clone, Debug)]
pub struct Place<'t> {
    mount: Mount<'t>,
    path: PathBuf,
    visible: Verdict,
}

impl<'t> Place<'t> {
    /// For a mount, the mount that the copy is attached to. For an unmount, the mount that goes.
    pub fn mount(&self) -> Mount<'t> {
        self.mount
    }

    /// The mount point, as the table of [`mount`](Self::mount) would list it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether that path leads to it, with no other mount on top or in the way. It is unknown if
    /// a copy at one of the uncertain places would be in the way.
    pub fn visible(&self) -> Verdict {
        self.visible
    }
}

/// What a mount or an unmount would do in each table of a [`Predictor`].
#[derive(Clone, Debug)]
pub struct Prediction<'t> {
    places: Vec<Place<'t>>,
    uncertain: Vec<Place<'t>>,
    mounts_per_place: usize,
}

impl<'t> Prediction<'t> {
    /// Every place where it is sure to take effect, the one that was named first.
    pub fn places(&self) -> &[Place<'t>] {
        &self.places
    }

    /// Those of [`places`](Self::places) that are in `table`.
    pub fn places_in(&self, table: &MountTable) -> impl Iterator<Item = &Place<'t>> {
        self.places.iter().filter(move |place| std::ptr::eq(place.mount.table(), table))
    }

    /// The places that the tables cannot settle.
    pub fn uncertain(&self) -> &[Place<'t>] {
        &self.uncertain
    }

    /// How many mounts are sure to be made or removed, the submounts of a recursive bind included.
    pub fn mount_count(&self) -> usize {
        self.places.len().saturating_mul(self.mounts_per_place)
    }
}

impl<'t> Predictor<'t> {
    /// Joins the tables, in time linear in their size.
    pub fn new(tables: impl IntoIterator<Item = &'t MountTable>) -> Self {
        let mut seen = foldhash::HashSet::default();
        let tables: Vec<_> =
            tables.into_iter().filter(|table| seen.insert(std::ptr::from_ref(*table))).collect();
        Self { groups: Groups::new(tables.iter().flat_map(|table| table.iter())), tables }
    }

    /// What mounting one filesystem, or making a plain bind, at `target` in `table` would do.
    pub fn mount(&self, table: &'t MountTable, target: impl AsRef<Path>) -> Result<Prediction<'t>> {
        let (holder, target) = self.locate(table, target.as_ref())?;
        // A mount on `/` goes on top of those that no lookup sees.
        let stack = std::iter::successors(Some(holder), |mount| mount.child_at(bytes::of(&target)));
        Ok(self.copies(stack.last().unwrap_or(holder), &target))
    }

    /// What a recursive bind of `source` at `target` in `table` would do.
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
        let mounts_per_place = bound_with(holder, &source).len();
        Ok(Prediction { mounts_per_place, ..self.mount(table, target)? })
    }

    /// What unmounting the top mount at `target` in `table` would remove. If it has submounts,
    /// this is what a lazy unmount does.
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

    fn locate(&self, table: &'t MountTable, path: &Path) -> Result<(Mount<'t>, PathBuf)> {
        let invalid = |message: String| {
            Error::new(ErrorKind::InvalidInput, "outside-table", message).at(path)
        };
        if !self.tables.iter().any(|other| std::ptr::eq(*other, table)) {
            return Err(invalid("that table is not one of the predictor's".to_owned()));
        }
        let shown = printable(path);
        let clean = bytes::clean(path)
            .ok_or_else(|| invalid(format!("{shown} is not an absolute path")))?;
        let holder = table.holding(path);
        let holder =
            holder.ok_or_else(|| invalid(format!("no mount in the table holds {shown}")))?;
        Ok((holder, bytes::to_path(&clean).to_owned()))
    }

    /// The mounts other than `parent` that receive from it.
    fn audience(&self, parent: Mount<'t>) -> Audience<'t> {
        let group = parent.propagation().peer_group();
        let mut audience = group.map(|group| self.groups.audience(group)).unwrap_or_default();
        audience.sure.retain(|mount| *mount != parent && mount.device() == parent.device());
        audience
    }

    /// Where a mount attached to `parent` at `path` is copied.
    fn copies(&self, parent: Mount<'t>, path: &Path) -> Prediction<'t> {
        let Audience { sure, unsure } = self.audience(parent);
        let spot = parent.path_in_filesystem(path);
        let place = |mount: Mount<'t>| {
            Some(Place { mount, path: mount.path_to(spot.as_ref()?)?, visible: Verdict::Yes })
        };
        let own = Place { mount: parent, path: path.to_owned(), visible: Verdict::Yes };
        let mut places: Vec<_> =
            [own].into_iter().chain(sure.into_iter().flat_map(place)).collect();
        let mut uncertain: Vec<_> = unsure.into_iter().flat_map(place).collect();

        let mut buried = Buried::under(&places);
        let mut perhaps_buried = Buried::under(&uncertain);
        for place in places.iter_mut().chain(&mut uncertain) {
            if place.mount.covered_by().is_some()
                || place.mount.child_toward(bytes::of(&place.path)).is_some()
                || buried.holds(place.mount)
            {
                place.visible = Verdict::No;
            } else if perhaps_buried.holds(place.mount) {
                place.visible = Verdict::Unknown;
            }
        }
        Prediction { places, uncertain, mounts_per_place: 1 }
    }
}

/// The mounts that a recursive bind of `source` copies: its holder, then those below it.
pub(crate) fn bound_with<'t>(holder: Mount<'t>, source: &Path) -> Vec<Mount<'t>> {
    let copied = |mount: &Mount<'_>| {
        !mount.propagation().is_unbindable()
            && bytes::below(mount.point(), bytes::of(source)).is_some()
    };
    let (mut tree, mut done) = (vec![holder], 0);
    while let Some(parent) = tree.get(done).copied() {
        tree.extend(parent.children().filter(copied));
        done += 1;
    }
    tree
}

/// Which existing mounts end up under one of the copies that a single event makes.
struct Buried<'t> {
    copies: HashMap<Mount<'t>, PathBuf>,
    known: HashMap<Mount<'t>, bool>,
}

impl<'t> Buried<'t> {
    fn under(places: &[Place<'t>]) -> Self {
        let copies = places.iter().map(|place| (place.mount, place.path.clone())).collect();
        Self { copies, known: HashMap::default() }
    }

    fn holds(&mut self, mut mount: Mount<'t>) -> bool {
        let mut walked = Vec::new();
        let buried = loop {
            if let Some(known) = self.known.get(&mount) {
                break *known;
            }
            walked.push(mount);
            let Some(parent) = mount.parent() else { break false };
            // A copy that meets a mount on its very spot is tucked beneath it.
            let copy = self.copies.get(&parent).filter(|copy| *copy != Path::new("/"));
            let rest = copy.and_then(|copy| bytes::below(mount.point(), bytes::of(copy)));
            if rest.is_some_and(|rest| !rest.is_empty()) {
                break true;
            }
            mount = parent;
        };
        self.known.extend(walked.into_iter().map(|mount| (mount, buried)));
        buried
    }
}
