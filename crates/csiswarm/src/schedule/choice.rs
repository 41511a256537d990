//! Choosing a volume for each mount of a task, in order.
//!
//! Swarm takes any usable volume of a group, and never goes back on that for a later mount. So the
//! diagnosis follows both the choices that leave the most to later mounts, and those that leave the least.

use std::collections::{HashMap, HashSet};

use csipath::swarm::Sharing;

use super::rules::{Candidate, Rule};
use super::snapshot::{Mount, Node};

/// A cluster mount, and the indexes of the volumes that match its source.
pub(super) type Request<'a> = (&'a Mount, Vec<usize>);

/// How much a mount needs a volume if it can use no other.
const WHOLE_NEED: i64 = 1 << 30;

/// The volumes that match one mount.
pub(super) struct Options {
    /// Those that it may use. The first takes the least from later mounts.
    pub(super) usable: Vec<usize>,
    pub(super) rejected: Vec<(usize, Rule)>,
}

/// The state of the choices for one task on one node.
#[derive(Clone)]
pub(super) struct Choices<'a> {
    volumes: &'a [Candidate<'a>],
    node: &'a Node,
    /// Whether a volume counts as usable if it is not known to break a rule.
    is_hopeful: bool,
    /// The volumes that earlier mounts have, and whether the last of those mounts is read-only.
    taken: HashMap<usize, bool>,
    /// How much the later mounts need each volume: those that write, and those that only read.
    needs: HashMap<usize, [i64; 2]>,
    /// Whether the task has a choice that can matter to a later mount.
    pub(super) matter: bool,
}

impl<'a> Choices<'a> {
    pub(super) fn new(
        volumes: &'a [Candidate<'a>],
        requests: &[Request<'_>],
        node: &'a Node,
        is_hopeful: bool,
    ) -> Self {
        let (taken, needs) = Default::default();
        let matter = requests.iter().rev().skip(1).any(|(_, indexes)| indexes.len() > 1);
        let mut choices = Self { volumes, node, is_hopeful, taken, needs, matter };
        requests.iter().for_each(|request| choices.add_needs(request, 1));
        choices
    }

    fn broken_rule(&self, volume: usize, mount: &Mount, earlier: Option<bool>) -> Option<Rule> {
        let rule = self.volumes[volume].broken_rule(mount, self.node, earlier);
        rule.filter(|rule| rule.is_certain() || !self.is_hopeful)
    }

    fn add_needs(&mut self, (mount, indexes): &Request<'_>, sign: i64) {
        if !self.matter {
            return;
        }
        let usable = indexes.iter().filter(|it| self.broken_rule(**it, mount, None).is_none());
        let usable = Vec::from_iter(usable);
        let need = sign * WHOLE_NEED / i64::try_from(usable.len().max(1)).unwrap_or(i64::MAX);
        for volume in usable {
            self.needs.entry(*volume).or_default()[usize::from(mount.read_only)] += need;
        }
    }

    /// Returns how much of the later mounts' need for a volume is denied if the task has it.
    fn denied(&self, volume: usize, read_only: Option<bool>) -> i64 {
        let [writers, readers] = self.needs.get(&volume).copied().unwrap_or_default();
        match (self.volumes[volume].volume.sharing, read_only) {
            (Sharing::None, Some(_)) => writers + readers,
            (Sharing::OneWriter, Some(false)) => writers,
            _ => 0,
        }
    }

    /// Returns the options of the next mount.
    pub(super) fn next(&mut self, request: &Request<'_>) -> Options {
        self.add_needs(request, -1);
        let (mount, indexes) = request;
        let earlier = |volume: usize| self.taken.get(&volume).copied();
        let (mut usable, mut rejected) = (Vec::new(), Vec::new());
        for &volume in indexes {
            match self.broken_rule(volume, mount, earlier(volume)) {
                Some(rule) => rejected.push((volume, rule)),
                None => usable.push(volume),
            }
        }
        if self.matter {
            usable.sort_by_cached_key(|it| {
                self.denied(*it, Some(mount.read_only)) - self.denied(*it, earlier(*it))
            });
        }
        Options { usable, rejected }
    }

    pub(super) fn take(&mut self, volume: usize, mount: &Mount) {
        self.taken.insert(volume, mount.read_only);
    }

    /// Makes the worst choice for each mount, and returns the index of one that is left without.
    pub(super) fn starved(mut self, requests: &[Request<'_>]) -> Option<usize> {
        requests.iter().position(|request| {
            let worst = self.next(request).usable.pop();
            worst.inspect(|volume| self.take(*volume, request.0)).is_none()
        })
    }

    /// Returns the index of a mount whose volume Swarm may never publish, whatever the earlier
    /// choices. It publishes in order, and stops at the second mount of a volume that is new to the node.
    pub(super) fn after_repeat(&self, requests: &[Request<'_>]) -> Option<usize> {
        // For each volume that an earlier mount may have, whether one of those mounts is read-only.
        let (mut once, mut twice) = (HashMap::<usize, bool>::new(), HashSet::new());
        let is_new = |it: &usize| !self.volumes[*it].volume.published_on.contains(&self.node.id);
        requests.iter().position(|(mount, indexes)| {
            let allows = |volume, earlier| self.broken_rule(volume, mount, earlier).is_none();
            let new = || indexes.iter().copied().filter(|it| is_new(it) && allows(*it, None));
            let is_at_risk = new().any(|volume| twice.iter().any(|repeated| *repeated != volume));
            for volume in new() {
                if once.get(&volume).is_some_and(|earlier| allows(volume, Some(*earlier))) {
                    twice.insert(volume);
                }
                *once.entry(volume).or_default() |= mount.read_only;
            }
            is_at_risk
        })
    }
}
