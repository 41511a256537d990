//! Which mounts an unmount takes with it.

use std::path::PathBuf;

use foldhash::{HashMap, HashSet};

use super::{Place, Prediction, Predictor};
use crate::{Mount, PeerGroup, bytes};

impl<'t> Predictor<'t> {
    /// `mount`, and the mounts on the same spot of each receiver of its parent.
    pub(crate) fn twins_of(&self, mount: Mount<'t>) -> Vec<Mount<'t>> {
        let Some(parent) = mount.parent() else { return vec![mount] };
        let places = self.copies(parent, mount.mount_point()).places;
        places.iter().filter_map(|place| place.mount.child_at(bytes::of(&place.path))).collect()
    }

    pub(crate) fn removal_of(&self, top: Mount<'t>) -> Prediction<'t> {
        let named: Vec<_> = top.subtree().collect();
        let (mut sure, mut unsure) = (named.clone(), Vec::new());

        // The spots that fall empty in each peer group. Each group's audience is then walked once.
        let mut spots: HashMap<PeerGroup, (Mount<'t>, HashSet<PathBuf>)> = HashMap::default();
        for (mount, parent) in named.iter().filter_map(|mount| Some((mount, mount.parent()?))) {
            if let Some(group) = parent.propagation().peer_group() {
                let (_, spots) = spots.entry(group).or_insert((parent, HashSet::default()));
                spots.extend(parent.path_in_filesystem(mount.mount_point()));
            }
        }
        for (parent, spots) in spots.values() {
            let on_a_spot = |receiver: Mount<'t>| -> Vec<Mount<'t>> {
                let child_at = |spot| receiver.child_at(bytes::of(&receiver.path_to(spot)?));
                let is_on = |child: &Mount<'t>| {
                    let spot = receiver.path_in_filesystem(child.mount_point());
                    spot.is_some_and(|spot| spots.contains(&spot))
                };
                match spots.len() {
                    1 => spots.iter().filter_map(child_at).collect(),
                    _ => receiver.children().filter(is_on).collect(),
                }
            };
            let audience = self.audience(*parent);
            // Of two named mounts on peers, each one's parent receives from the other's.
            sure.extend(audience.sure.into_iter().chain([*parent]).flat_map(on_a_spot));
            unsure.extend(audience.unsure.into_iter().flat_map(on_a_spot));
        }

        let going = removable(&sure);
        let may_go = removable(&[&sure[..], &unsure].concat());
        let mut listed = HashSet::default();
        let mut list = |set: &HashSet<Mount<'t>>| -> Vec<Place<'t>> {
            let mounts = sure.iter().chain(&unsure).filter(|mount| set.contains(mount));
            let place = |mount: &Mount<'t>| Place {
                mount: *mount,
                path: mount.mount_point().to_owned(),
                visible: mount.covered_by().is_none().into(),
            };
            mounts.filter(|mount| listed.insert(**mount)).map(place).collect()
        };
        Prediction { places: list(&going), uncertain: list(&may_go), mounts_per_place: 1 }
    }
}

/// The candidates that the kernel removes: those with nothing that stays mounted strictly inside
/// them. A mount that is stacked on one's root does not hold it, and slides down in its place.
fn removable<'t>(candidates: &[Mount<'t>]) -> HashSet<Mount<'t>> {
    let all: HashSet<_> = candidates.iter().copied().collect();
    let mut going = all.clone();
    let mut holds_a_survivor = HashSet::default();
    let survivors = all.iter().flat_map(|mount| mount.children()).filter(|c| !all.contains(c));
    for mut child in survivors {
        while let Some(parent) = child.parent().filter(|parent| all.contains(parent)) {
            if child.point() != parent.point() {
                going.remove(&parent);
            }
            if !holds_a_survivor.insert(parent) {
                break;
            }
            child = parent;
        }
    }
    going
}
