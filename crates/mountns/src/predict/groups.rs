//! Which peer groups receive from which, as far as a set of tables shows it.

use foldhash::{HashMap, HashSet};

use crate::{Mount, MountTable, PeerGroup};

/// What the tables show of a group.
#[derive(Debug, Default)]
struct Group<'t> {
    /// The master of its members, if any member is in a table.
    master: Option<Option<PeerGroup>>,
    /// For each table with a slave of it and no member: the nearest group above it in that table.
    nearest: Vec<(&'t MountTable, Option<PeerGroup>)>,
    /// Its members, and its slaves that are not themselves shared.
    mounts: Vec<Mount<'t>>,
    /// The groups that are known to receive from it.
    downstream: Vec<PeerGroup>,
}

#[derive(Debug, Default)]
pub(super) struct Groups<'t> {
    groups: HashMap<PeerGroup, Group<'t>>,
    /// Groups that have slaves in the tables but no member, so that their master is unknown.
    hidden: Vec<PeerGroup>,
}

/// The mounts that receive from one group, and those of which the tables cannot tell.
#[derive(Default)]
pub(super) struct Audience<'t> {
    pub(super) sure: Vec<Mount<'t>>,
    pub(super) unsure: Vec<Mount<'t>>,
}

fn shows(table: &MountTable, group: PeerGroup) -> bool {
    table.in_group(group).next().is_some()
}

impl<'t> Groups<'t> {
    pub(super) fn new(mounts: impl Iterator<Item = Mount<'t>>) -> Self {
        let mut groups: HashMap<PeerGroup, Group<'t>> = HashMap::default();
        for mount in mounts {
            let (shared, master) = (mount.propagation().peer_group(), mount.propagation().master());
            let Some(nearest) = shared.or(master) else { continue };
            let group = groups.entry(nearest).or_default();
            group.mounts.push(mount);
            let first_member = shared.filter(|_| group.master.replace(master).is_none());
            let Some(master) = master else { continue };
            let group = groups.entry(master).or_default();
            group.downstream.extend(first_member);
            let noted = group.nearest.last().is_some_and(|(t, _)| std::ptr::eq(*t, mount.table()));
            if !noted && !shows(mount.table(), master) {
                group.nearest.push((mount.table(), mount.propagate_from()));
                if let Some(above) = mount.propagate_from() {
                    groups.entry(above).or_default().downstream.push(master);
                }
            }
        }
        let hidden = groups.iter().filter(|(_, group)| group.master.is_none());
        let mut hidden: Vec<_> = hidden.map(|(id, _)| *id).collect();
        hidden.sort_unstable();
        Self { groups, hidden }
    }

    /// The groups known to lie above `group`, and whether the tables show its whole chain.
    pub(super) fn upstream(&self, group: PeerGroup) -> (HashSet<PeerGroup>, bool) {
        let (mut above, mut whole, mut next) = (HashSet::default(), true, vec![group]);
        while let Some(group) = next.pop().and_then(|id| self.groups.get(&id)) {
            whole &= group.master.is_some();
            let known = group.nearest.iter().map(|(_, nearest)| *nearest).chain(group.master);
            next.extend(known.flatten().filter(|id| above.insert(*id)));
        }
        (above, whole)
    }

    pub(super) fn audience(&self, origin: PeerGroup) -> Audience<'t> {
        let mut seen = HashSet::default();
        let sure = self.flood(vec![origin], &mut seen);
        let mut unsure = self.flood(self.perhaps_below(origin), &mut seen);
        // Propagation never leaves a filesystem.
        let device = sure.first().map(|mount| mount.device());
        unsure.retain(|mount| Some(mount.device()) == device);
        Audience { sure, unsure }
    }

    /// The hidden groups whose unseen chain of masters may pass through `origin`.
    ///
    /// The kernel tags a slave with the nearest group up its chain that its own table shows, which
    /// rules many out.
    fn perhaps_below(&self, origin: PeerGroup) -> Vec<PeerGroup> {
        if self.hidden.is_empty() {
            return Vec::new();
        }
        let (above, whole) = self.upstream(origin);
        let mut shows_one_above = HashMap::default();
        let mut rules_out = |(table, nearest): &(&MountTable, Option<PeerGroup>)| {
            shows(table, origin)
                || match nearest {
                    None => *shows_one_above
                        .entry(std::ptr::from_ref(*table))
                        .or_insert_with(|| above.iter().any(|group| shows(table, *group))),
                    Some(nearest) => whole && !above.contains(nearest),
                }
        };
        let hidden = self.hidden.iter().copied().filter(|id| !above.contains(id));
        hidden.filter(|id| !self.groups[id].nearest.iter().any(&mut rules_out)).collect()
    }

    fn flood(&self, mut next: Vec<PeerGroup>, seen: &mut HashSet<PeerGroup>) -> Vec<Mount<'t>> {
        let mut mounts = Vec::new();
        while let Some(id) = next.pop() {
            if let Some(group) = self.groups.get(&id).filter(|_| seen.insert(id)) {
                mounts.extend(&group.mounts);
                next.extend(&group.downstream);
            }
        }
        mounts
    }
}
