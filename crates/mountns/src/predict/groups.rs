//! The rules of peer groups: which mount receives from which, and how `mount --make-*` changes that.

use std::iter;

use foldhash::{HashMap, HashSet};

use crate::{Mount, MountTable, PeerGroup, Propagation, PropagationState};

/// What is known about one peer group.
#[derive(Debug, Default)]
struct Group<'t> {
    /// The master of the group's members. The outer `None` means that no table has a member.
    master: Option<Option<PeerGroup>>,
    /// Each table that has a slave of this group but no member, with that slave's `propagate_from`.
    propagate_from: Vec<(&'t MountTable, Option<PeerGroup>)>,
    /// The group's members in the tables, and those of its slaves that are not shared.
    mounts: Vec<Mount<'t>>,
    /// The groups in the tables that have this one as their master or their `propagate_from`.
    downstream: Vec<PeerGroup>,
}

/// The peer groups of a set of mount tables, linked to their masters.
#[derive(Debug)]
pub(super) struct PeerGroups<'t> {
    groups: HashMap<PeerGroup, Group<'t>>,
    /// The groups that have slaves in the tables but no member, so that their master is unknown.
    memberless: Vec<PeerGroup>,
    /// The number of the last group that [`Self::change`] created.
    last_created: u32,
}

/// The mounts that receive from one mount, and those for which the tables cannot tell.
#[derive(Default)]
pub(super) struct Receivers<'t> {
    pub(super) certain: Vec<Mount<'t>>,
    pub(super) uncertain: Vec<Mount<'t>>,
}

/// Returns true if a mount in `state` receives from `group` directly.
///
/// This needs no mount table. If it is false, the mount may still receive from `group` through a
/// chain of masters.
pub fn is_member_or_slave(state: PropagationState, group: PeerGroup) -> bool {
    state.peer_group() == Some(group) || state.master() == Some(group)
}

fn has_member(table: &MountTable, group: PeerGroup) -> bool {
    table.in_group(group).next().is_some()
}

impl<'t> PeerGroups<'t> {
    pub(super) fn new(tables: impl IntoIterator<Item = &'t MountTable>) -> Self {
        Self::of_mounts(tables.into_iter().flat_map(MountTable::iter))
    }

    /// Links only these mounts, which must include every mount of their filesystems.
    pub(super) fn of_mounts(mounts: impl Iterator<Item = Mount<'t>>) -> Self {
        let mut groups: HashMap<PeerGroup, Group<'t>> = HashMap::default();
        for mount in mounts {
            let (shared, master) = (mount.propagation().peer_group(), mount.propagation().master());
            let Some(nearest) = shared.or(master) else { continue };
            let group = groups.entry(nearest).or_default();
            group.mounts.push(mount);
            let first_member = shared.filter(|_| group.master.replace(master).is_none());
            let Some(master) = master else { continue };
            let (group, table) = (groups.entry(master).or_default(), mount.table());
            group.downstream.extend(first_member);
            let is_noted = group.propagate_from.last().is_some_and(|it| std::ptr::eq(it.0, table));
            if !is_noted && !has_member(table, master) {
                group.propagate_from.push((table, mount.propagate_from()));
                if let Some(above) = mount.propagate_from() {
                    groups.entry(above).or_default().downstream.push(master);
                }
            }
        }
        let memberless = groups.iter().filter(|(_, group)| group.master.is_none());
        let mut memberless: Vec<_> = memberless.map(|(id, _)| *id).collect();
        memberless.sort_unstable();
        Self { groups, memberless, last_created: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.groups.len()
    }

    /// Returns the state that `mount --make-*` gives to a mount in `state`.
    ///
    /// The kernel hands the slaves of a group that loses its last member to that group's master.
    /// Here the empty group stays and passes its master's events on, which has the same effect.
    pub(super) fn change(&mut self, state: PropagationState, to: Propagation) -> PropagationState {
        let private = PropagationState::default();
        match to {
            Propagation::Shared if !state.is_shared() => {
                while self.last_created == 0 || self.groups.contains_key(&self.last_created.into())
                {
                    self.last_created += 1;
                }
                let group = Group { master: Some(state.master()), ..Group::default() };
                self.groups.insert(self.last_created.into(), group);
                PropagationState { shared: self.last_created, master: state.master, ..private }
            }
            Propagation::Slave if state.is_shared() => {
                PropagationState { master: state.shared, ..private }
            }
            Propagation::Shared | Propagation::Slave => state,
            Propagation::Private => private,
            Propagation::Unbindable => PropagationState { unbindable: true, ..private },
        }
    }

    /// Returns the groups that a mount in `state` is known to receive from, starting with its own.
    ///
    /// With one table they form a chain, and come nearest first. No group comes twice, even if an
    /// edited table has a loop.
    pub(super) fn upstream(&self, state: PropagationState) -> impl Iterator<Item = PeerGroup> {
        let mut pending: Vec<_> = state.master().into_iter().chain(state.peer_group()).collect();
        let mut seen = HashSet::default();
        iter::from_fn(move || {
            let id = iter::from_fn(|| pending.pop()).find(|id| seen.insert(*id))?;
            if let Some(group) = self.groups.get(&id) {
                pending.extend(group.propagate_from.iter().filter_map(|(_, above)| *above));
                pending.extend(group.master.flatten());
            }
            Some(id)
        })
    }

    /// Returns true if `to` is known to receive the mounts and unmounts of `from`.
    pub(super) fn sends(&self, from: Mount<'_>, to: Mount<'_>) -> bool {
        let origin = from.propagation().peer_group();
        origin.is_some_and(|origin| self.upstream(to.propagation()).any(|group| group == origin))
    }

    /// Returns the other mounts in the tables that receive from `sender`.
    pub(super) fn receivers(&self, sender: Mount<'t>) -> Receivers<'t> {
        let Some(origin) = sender.propagation().peer_group() else { return Receivers::default() };
        let mut seen = HashSet::default();
        let mut mounts_downstream = |mut pending: Vec<PeerGroup>| {
            let mut mounts: Vec<Mount<'t>> = Vec::new();
            while let Some(id) = pending.pop() {
                if let Some(group) = self.groups.get(&id).filter(|_| seen.insert(id)) {
                    mounts.extend(&group.mounts);
                    pending.extend(&group.downstream);
                }
            }
            // Propagation never leaves a filesystem.
            mounts.retain(|mount| *mount != sender && mount.device() == sender.device());
            mounts
        };
        let certain = mounts_downstream(vec![origin]);
        let uncertain = mounts_downstream(self.possibly_downstream(origin, sender.propagation()));
        Receivers { certain, uncertain }
    }

    /// Returns the memberless groups whose unknown chain of masters may pass through `origin`, the
    /// peer group of a mount in `state`.
    ///
    /// A slave's `propagate_from` is the nearest group up its chain that has a member in its own
    /// table, which rules many out.
    fn possibly_downstream(&self, origin: PeerGroup, state: PropagationState) -> Vec<PeerGroup> {
        if self.memberless.is_empty() {
            return Vec::new();
        }
        let upstream: HashSet<_> = self.upstream(state).collect();
        let is_whole_chain = upstream.iter().all(|id| self.memberless.binary_search(id).is_err());
        let mut has_upstream_member = HashMap::default();
        let mut rules_out = |(table, propagate_from): &(&MountTable, Option<PeerGroup>)| {
            has_member(table, origin)
                || match propagate_from {
                    None => *has_upstream_member
                        .entry(std::ptr::from_ref(*table))
                        .or_insert_with(|| upstream.iter().any(|id| has_member(table, *id))),
                    Some(nearest) => is_whole_chain && !upstream.contains(nearest),
                }
        };
        let others = self.memberless.iter().copied().filter(|id| !upstream.contains(id));
        others.filter(|id| !self.groups[id].propagate_from.iter().any(&mut rules_out)).collect()
    }
}
