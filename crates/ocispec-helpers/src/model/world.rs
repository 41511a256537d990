//! The kernel's rules for shared subtrees, over the host's namespace and the container's.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::iter::successors;
use std::ops;
use std::path::{Component, Path, PathBuf};

use super::files::{Content, FileId, Files};
use crate::options::{Mode, Sharing};

/// As many symlinks as the kernel follows in one path.
const MAX_LINKS: usize = 40;
/// Binds that hold each other double the mounts at each step, so the work has a bound: this
/// many steps, and as many again as copying the host's mounts several times takes.
const MAX_STEPS: usize = 4_000_000;
const HOST_COPIES: usize = 8;
/// What making a mount or a file counts as, which bounds the memory too.
const STEPS_PER_OBJECT: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct MountId(usize);

/// A peer group. One that loses its members stays, and passes its master's events to its slaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Group(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Unbindable,
    Private,
    Slave(Group),
    Shared(Group),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Side {
    Host,
    Container,
}

/// A file, as seen through a mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Spot {
    pub(super) mount: MountId,
    pub(super) file: FileId,
}

#[derive(Clone)]
pub(super) struct Mount {
    pub(super) side: Side,
    pub(super) root: FileId,
    pub(super) state: State,
    pub(super) read_only: bool,
    pub(super) filesystem_read_only: bool,
    /// The item of the config that brought it about.
    pub(super) cause: Option<usize>,
    parent: Option<Spot>,
    children: BTreeMap<FileId, MountId>,
}

/// Where a path led.
pub(super) struct Walk {
    pub(super) end: Spot,
    /// The path, with no symlinks.
    pub(super) path: PathBuf,
    /// The part of it that does not exist.
    pub(super) missing: Vec<Spot>,
}

#[derive(Default)]
pub(super) struct World {
    pub(super) files: Files,
    mounts: Vec<Mount>,
    masters: Vec<Option<Group>>,
    /// The mounts that have each file as their root.
    rooted: HashMap<(FileId, Side), Vec<MountId>>,
    /// The item of the config that is being mounted.
    pub(super) cause: Option<usize>,
    steps: Cell<usize>,
    bound: Option<usize>,
}

impl ops::Index<MountId> for World {
    type Output = Mount;

    fn index(&self, id: MountId) -> &Mount {
        &self.mounts[id.0]
    }
}

impl ops::IndexMut<MountId> for World {
    fn index_mut(&mut self, id: MountId) -> &mut Mount {
        &mut self.mounts[id.0]
    }
}

impl World {
    fn step(&self) {
        self.steps.set(self.steps.get() + 1);
    }

    /// Whether the bound on work was passed, after which the model is not to be believed.
    pub(super) fn is_exhausted(&self) -> bool {
        self.bound.is_some_and(|bound| self.work() > bound)
    }

    fn work(&self) -> usize {
        self.steps.get() + (self.mounts.len() + self.files.len()) * STEPS_PER_OBJECT
    }

    /// Sets the bound on work, once the host is in.
    pub(super) fn start_counting(&mut self) {
        self.bound = Some(MAX_STEPS + self.work() * HOST_COPIES);
    }

    pub(super) fn new_group(&mut self, master: Option<Group>) -> Group {
        self.masters.push(master);
        Group(self.masters.len() - 1)
    }

    pub(super) fn master_of(&self, group: Group) -> Option<Group> {
        self.masters[group.0]
    }

    /// A mount that is not attached yet.
    pub(super) fn new_mount(&mut self, side: Side, root: FileId, state: State) -> MountId {
        let id = MountId(self.mounts.len());
        self.mounts.push(Mount {
            side,
            root,
            state,
            read_only: false,
            filesystem_read_only: false,
            cause: self.cause,
            parent: None,
            children: BTreeMap::new(),
        });
        self.rooted.entry((root, side)).or_default().push(id);
        id
    }

    pub(super) fn root_of(&self, mount: MountId) -> Spot {
        Spot { mount, file: self[mount].root }
    }

    /// Attaches without propagating. What was there already ends up on top, as in the kernel.
    pub(super) fn place(&mut self, mount: MountId, at: Spot) {
        self[mount].parent = Some(at);
        if let Some(earlier) = self[at.mount].children.insert(at.file, mount) {
            let top = self.descend(self.root_of(mount));
            self.place(earlier, top);
        }
    }

    /// The top of whatever is mounted on `spot`.
    fn descend(&self, mut spot: Spot) -> Spot {
        while let Some(&mount) = self[spot.mount].children.get(&spot.file) {
            self.step();
            spot = self.root_of(mount);
        }
        spot
    }

    /// Follows `path` with `top` as the root, which no symlink leads out of. `None` for a loop.
    pub(super) fn walk(&mut self, top: MountId, path: &Path) -> Option<Walk> {
        // The last name first, with `None` for the parent.
        fn names(path: &Path) -> impl Iterator<Item = Option<OsString>> {
            path.components().rev().filter_map(|component| match component {
                Component::Normal(name) => Some(Some(name.to_owned())),
                Component::ParentDir => Some(None),
                _ => None,
            })
        }
        let start = self.descend(self.root_of(top));
        let mut pending: Vec<_> = names(path).collect();
        let (mut trail, mut path, mut links) = (Vec::<Spot>::new(), PathBuf::from("/"), 0);
        while let Some(name) = pending.pop() {
            self.step();
            let Some(name) = name else {
                trail.pop();
                path.pop();
                continue;
            };
            let here = trail.last().copied().unwrap_or(start);
            let file = self.files.look_up(here.file, &name);
            let next = self.descend(Spot { file, ..here });
            if self.files[next.file].content == Content::Unseen {
                // A host's mount is looked at through its mount point.
                self.files[next.file].content = self.files[file].content.clone();
            }
            if let Content::Link(target) = &self.files[next.file].content {
                links += 1;
                if links > MAX_LINKS {
                    return None;
                }
                if target.is_absolute() {
                    trail.clear();
                    path = "/".into();
                }
                pending.extend(names(target));
            } else {
                trail.push(next);
                path.push(name);
            }
        }
        let end = trail.last().copied().unwrap_or(start);
        trail.retain(|spot| self.files[spot.file].content == Content::Missing);
        Some(Walk { end, path, missing: trail })
    }

    /// Where `mount` is, from the root of its namespace.
    pub(super) fn mount_point(&self, mount: MountId) -> PathBuf {
        let spots = successors(self[mount].parent, |spot| self[spot.mount].parent);
        let names = spots.flat_map(|spot| {
            self.step();
            self.files.names_up_to(spot.file, self[spot.mount].root)
        });
        let names: Vec<_> = names.inspect(|_| self.step()).collect();
        ["/".as_ref()].into_iter().chain(names.into_iter().rev()).collect()
    }

    /// `top` and the mounts below it, each after its parent.
    pub(super) fn tree(&self, top: MountId) -> Vec<MountId> {
        let (mut found, mut next) = (vec![top], 0);
        while let Some(mount) = found.get(next).copied() {
            self.step();
            found.extend(self[mount].children.values());
            next += 1;
        }
        found
    }

    /// The mounts attached to `spot.mount` at or below `spot.file`.
    fn children_below(&self, spot: Spot) -> Vec<(FileId, MountId)> {
        let children = &self[spot.mount].children;
        if spot.file == self[spot.mount].root || children.is_empty() {
            return children.iter().map(|(file, child)| (*file, *child)).collect();
        }
        let files = self.files.subtree(spot.file).into_iter().inspect(|_| self.step());
        files.filter_map(|file| Some((file, *children.get(&file)?))).collect()
    }

    /// A detached copy of what is seen at `source`, each mount after its parent.
    pub(super) fn copy(&mut self, source: Spot, recursive: bool, side: Side) -> Vec<MountId> {
        let (mut pending, mut copies) = (vec![(source, None)], Vec::new());
        while let Some((from, parent)) = pending.pop() {
            let Mount { state, read_only, filesystem_read_only, .. } = self[from.mount];
            let copy = self.new_mount(side, from.file, state);
            (self[copy].read_only, self[copy].filesystem_read_only) =
                (read_only, filesystem_read_only);
            if let Some(at) = parent {
                self.place(copy, at);
            }
            copies.push(copy);
            let children = if recursive { self.children_below(from) } else { Vec::new() };
            for (file, child) in children {
                if self[child].state != State::Unbindable {
                    pending.push((self.root_of(child), Some(Spot { mount: copy, file })));
                }
            }
        }
        copies
    }

    /// Changes the propagation type of `top`, and of all below it if the word is recursive.
    pub(super) fn set_mode(&mut self, top: MountId, mode: Mode) {
        for mount in if mode.recursive { self.tree(top) } else { vec![top] } {
            self[mount].state = match (mode.sharing, self[mount].state) {
                (Sharing::Unbindable, _) => State::Unbindable,
                (Sharing::Private, _) => State::Private,
                (Sharing::Slave, State::Shared(group)) => State::Slave(group),
                (Sharing::Slave, state) | (Sharing::Shared, state @ State::Shared(_)) => state,
                (Sharing::Shared, State::Slave(master)) => {
                    State::Shared(self.new_group(Some(master)))
                }
                (Sharing::Shared, _) => State::Shared(self.new_group(None)),
            };
        }
    }

    /// The groups that `mount` receives from, the nearest first.
    fn upstream(&self, mount: MountId) -> impl Iterator<Item = Group> {
        let first = match self[mount].state {
            State::Shared(group) | State::Slave(group) => Some(group),
            State::Private | State::Unbindable => None,
        };
        successors(first, |group| self.master_of(*group)).inspect(|_| self.step())
    }

    pub(super) fn receives_from(&self, mount: MountId, group: Group) -> bool {
        self.step();
        self.upstream(mount).any(|upstream| upstream == group)
    }

    /// Whether events in `from` are passed to `to`, where it shows the place.
    pub(super) fn sends_to(&self, from: MountId, to: MountId) -> bool {
        matches!(self[from].state, State::Shared(group) if self.receives_from(to, group))
    }

    /// The other mounts on `side` that would get a copy of a mount made at `spot`.
    pub(super) fn receivers(&self, spot: Spot, side: Side) -> Vec<MountId> {
        let State::Shared(group) = self[spot.mount].state else { return Vec::new() };
        let roots = self.files.upwards(spot.file).inspect(|_| self.step());
        let showing = roots.filter_map(|root| self.rooted.get(&(root, side))).flatten().copied();
        let showing = showing.take_while(|_| !self.is_exhausted());
        showing.filter(|mount| *mount != spot.mount && self.receives_from(*mount, group)).collect()
    }

    /// Attaches the newest tree of mounts at `spot`, and propagates it. Gives the host's copies.
    pub(super) fn attach(&mut self, top: MountId, spot: Spot) -> Vec<MountId> {
        let State::Shared(origin) = self[spot.mount].state else {
            self.place(top, spot);
            return Vec::new();
        };
        let mut receivers =
            [Side::Host, Side::Container].map(|side| self.receivers(spot, side)).concat();
        receivers.retain(|receiver| *receiver < top);
        self.set_mode(top, Mode { sharing: Sharing::Shared, recursive: true });
        // For each group of receivers and each mount of the tree, the group of the copies.
        let mut layers = HashMap::new();
        let mut on_host = Vec::new();
        for receiver in receivers {
            if self.is_exhausted() {
                break;
            }
            let Mount { side, state: receiver_state, .. } = self[receiver];
            let mut chain: Vec<_> =
                self.upstream(receiver).take_while(|group| *group != origin).collect();
            chain.reverse();
            let copies = self.copy(self.root_of(top), true, side);
            for (index, copy) in copies.iter().enumerate() {
                let State::Shared(own) = self[*copy].state else { continue };
                let group = chain.iter().fold(own, |master, layer| {
                    self.step();
                    *layers.entry((*layer, index)).or_insert_with(|| self.new_group(Some(master)))
                });
                let is_peer = matches!(receiver_state, State::Shared(_));
                self[*copy].state =
                    if is_peer { State::Shared(group) } else { State::Slave(group) };
            }
            self.place(copies[0], Spot { mount: receiver, file: spot.file });
            on_host.extend(copies.into_iter().filter(|_| side == Side::Host));
        }
        self.place(top, spot);
        on_host
    }
}
