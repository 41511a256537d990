//! A model of two mount namespaces, in which mounts can be made without making a system call.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::iter::successors;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::dentries::{Dentries, Dentry, breadth_first};
use super::groups::{PeerGroups, is_member_or_slave};
use crate::{Flags, Mount, MountTable, PeerGroup, Propagation, PropagationState};

/// Binds that contain each other double the number of mounts at each step, so the work is limited
/// to this many steps, plus `HOST_COPIES` times the cost of adding the host's mounts.
const MAX_STEPS: usize = 4_000_000;
const HOST_COPIES: usize = 8;
/// How many steps a new mount, dentry or peer group counts as. This limits the memory too.
const STEPS_PER_OBJECT: usize = 20;

/// Identifies a mount in a [`MountModel`]. A mount that was made later has a greater key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MountKey(usize);

/// A file as seen through one mount, like the kernel's `struct path`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    /// The mount that the file is seen through.
    pub mount: MountKey,
    /// The file, which is at or below the root of that mount.
    pub dentry: Dentry,
}

/// The properties of a mount in a [`MountModel`] that a copy of it inherits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attributes {
    /// The mount's peer group and master.
    pub propagation: PropagationState,
    /// Whether the mount itself is read-only.
    pub read_only: bool,
    /// Whether the mount's filesystem is read-only.
    pub filesystem_read_only: bool,
}

#[derive(Debug)]
struct Node {
    attributes: Attributes,
    /// Whether the mount is in the host's namespace, and not in the container's.
    on_host: bool,
    root: Dentry,
    parent: Option<Location>,
    children: BTreeMap<Dentry, MountKey>,
}

/// The mounts of a host and of one container, which change as the kernel would change them.
#[derive(Debug)]
pub struct MountModel<'t> {
    mounts: Vec<Node>,
    dentries: Dentries,
    groups: PeerGroups<'t>,
    /// The mounts with each `root` and `on_host`. One peer group can have thousands of members, so
    /// receivers are looked for among the mounts that contain the mount point.
    by_root: HashMap<(Dentry, bool), Vec<MountKey>>,
    steps: Cell<usize>,
    max_work: usize,
}

impl std::ops::Index<MountKey> for MountModel<'_> {
    type Output = Attributes;

    fn index(&self, key: MountKey) -> &Attributes {
        &self.mounts[key.0].attributes
    }
}

impl<'t> MountModel<'t> {
    /// The mount at the host's `/`.
    pub const HOST_ROOT: MountKey = MountKey(0);

    /// Creates a model of the host that `table` describes.
    ///
    /// Without a table, or if the table has no mount at `/`, the host has one shared mount.
    pub fn new(table: Option<&'t MountTable>) -> Self {
        let (mounts, dentries, by_root, steps) = Default::default();
        let groups = PeerGroups::new(table);
        let mut model = Self { mounts, dentries, groups, by_root, steps, max_work: usize::MAX };
        if let Some(root) = table.and_then(|table| table.holding("/")) {
            model.add_host_mounts(root);
        } else {
            let root = model.dentries.new_root();
            model.add_mount(root, true, Attributes::default());
            model.set_propagation(Self::HOST_ROOT, Propagation::Shared, false);
        }
        model.max_work = MAX_STEPS + model.work() * HOST_COPIES;
        model
    }

    fn add_host_mounts(&mut self, top: Mount<'_>) {
        let (mut filesystems, mut keys) = (HashMap::default(), HashMap::default());
        for mount in top.subtree() {
            let filesystem =
                *filesystems.entry(mount.device()).or_insert_with(|| self.dentries.new_root());
            let root = self.dentries.below(filesystem, mount.root());
            let attributes = Attributes {
                // Whether a mount stays unbindable in a new namespace depends on the kernel.
                propagation: PropagationState { unbindable: false, ..mount.propagation() },
                read_only: mount.flags().contains(Flags::READ_ONLY),
                filesystem_read_only: mount.fs_options().contains("ro"),
            };
            let key = self.add_mount(root, true, attributes);
            if let Some(parent) = mount.parent()
                && let Some(&parent_key) = keys.get(&parent)
                && let Ok(below) = mount.mount_point().strip_prefix(parent.mount_point())
            {
                let mount_point = self.join(self.root_of(parent_key), below);
                self.attach_unpropagated(key, mount_point);
            }
            keys.insert(mount, key);
        }
    }

    /// Adds a mount that is not attached yet.
    fn add_mount(&mut self, root: Dentry, on_host: bool, attributes: Attributes) -> MountKey {
        let (key, children) = (self.next_key(), BTreeMap::new());
        self.mounts.push(Node { attributes, on_host, root, parent: None, children });
        self.by_root.entry((root, on_host)).or_default().push(key);
        key
    }

    /// Returns the key that the next new mount will have.
    pub fn next_key(&self) -> MountKey {
        MountKey(self.mounts.len())
    }

    /// Counts one step towards the limit on work.
    pub fn count_step(&self) {
        self.steps.set(self.steps.get() + 1);
    }

    fn work(&self) -> usize {
        let objects = self.mounts.len() + self.dentries.len() + self.groups.len();
        self.steps.get() + objects * STEPS_PER_OBJECT
    }

    /// Returns true once the limit on work has been passed. The model's answers are then wrong.
    pub fn is_exhausted(&self) -> bool {
        self.work() > self.max_work
    }

    /// Returns the root directory of `mount`.
    pub fn root_of(&self, mount: MountKey) -> Location {
        Location { mount, dentry: self.mounts[mount.0].root }
    }

    /// Returns the file at `path` below `directory`, without crossing into another mount.
    pub fn join(&mut self, directory: Location, path: &Path) -> Location {
        Location { dentry: self.dentries.below(directory.dentry, path), ..directory }
    }

    /// Returns the root of the top mount on `location`, or `location` if it is no mount point.
    pub fn follow_mounts(&self, mut location: Location) -> Location {
        while let Some(&mount) = self.mounts[location.mount.0].children.get(&location.dentry) {
            self.count_step();
            location = self.root_of(mount);
        }
        location
    }

    /// Returns the mount point of `mount`, from the root of its namespace.
    pub fn mount_point(&self, mount: MountKey) -> PathBuf {
        let mut names = Vec::new();
        for at in successors(self.mounts[mount.0].parent, |at| self.mounts[at.mount.0].parent) {
            self.count_step();
            let path = self.dentries.ancestors(at.dentry).inspect(|_| self.count_step());
            names.extend(path.take_while(|dentry| *dentry != self.mounts[at.mount.0].root));
        }
        let names = names.into_iter().rev().map(|dentry| self.dentries.name(dentry));
        [OsStr::new("/")].into_iter().chain(names).collect()
    }

    /// Returns `top` and, if `recursive`, the mounts below it, each after its parent.
    pub fn tree(&self, top: MountKey, recursive: bool) -> Vec<MountKey> {
        breadth_first(top, |mount| {
            self.count_step();
            self.mounts[mount.0].children.values().copied().take_while(move |_| recursive)
        })
    }

    /// Creates a filesystem, and returns a detached mount of it for the container.
    pub fn new_filesystem(&mut self) -> MountKey {
        let root = self.dentries.new_root();
        self.add_mount(root, false, Attributes::default())
    }

    /// Creates the container's namespace as unshare(2) does, and returns its root mount.
    ///
    /// If the namespace belongs to a new user namespace, its shared mounts become slaves.
    pub fn unshare(&mut self, new_user_namespace: bool) -> MountKey {
        let root = self.clone_tree(self.root_of(Self::HOST_ROOT), true);
        if new_user_namespace {
            self.set_propagation(root, Propagation::Slave, true);
        }
        root
    }

    /// Returns a detached bind of `source` for the container, as open_tree(2) does.
    pub fn clone_tree(&mut self, source: Location, recursive: bool) -> MountKey {
        self.copy(source, recursive, false)[0]
    }

    /// Copies mounts, and returns the copies, each after its parent. A copy has the peer group and
    /// the master of its original. Unbindable submounts are left out.
    fn copy(&mut self, source: Location, recursive: bool, on_host: bool) -> Vec<MountKey> {
        let (mut pending, mut copies) = (vec![(source, None)], Vec::new());
        while let Some((from, parent)) = pending.pop() {
            let copy = self.add_mount(from.dentry, on_host, self[from.mount]);
            if let Some(at) = parent {
                self.attach_unpropagated(copy, at);
            }
            copies.push(copy);
            for (dentry, child) in if recursive { self.children_below(from) } else { Vec::new() } {
                if !self[child].propagation.is_unbindable() {
                    pending.push((self.root_of(child), Some(Location { mount: copy, dentry })));
                }
            }
        }
        copies
    }

    /// Returns the children of `top.mount` that are attached at or below `top.dentry`.
    fn children_below(&self, top: Location) -> Vec<(Dentry, MountKey)> {
        let children = &self.mounts[top.mount.0].children;
        if top.dentry == self.mounts[top.mount.0].root || children.is_empty() {
            return children.clone().into_iter().collect();
        }
        let below = breadth_first(top.dentry, |dentry| self.dentries.children(dentry));
        let below = below.into_iter().inspect(|_| self.count_step());
        below.filter_map(|dentry| Some((dentry, *children.get(&dentry)?))).collect()
    }

    /// Changes the propagation type of `top` and, if `recursive`, of the mounts below it.
    pub fn set_propagation(&mut self, top: MountKey, to: Propagation, recursive: bool) {
        for mount in self.tree(top, recursive) {
            let state = &mut self.mounts[mount.0].attributes.propagation;
            *state = self.groups.change(*state, to);
        }
    }

    /// Sets or clears the read-only flag of `top` and, if `recursive`, of the mounts below it.
    pub fn set_read_only(&mut self, top: MountKey, read_only: bool, recursive: bool) {
        for mount in self.tree(top, recursive) {
            self.mounts[mount.0].attributes.read_only = read_only;
        }
    }

    fn upstream(&self, mount: MountKey) -> impl Iterator<Item = PeerGroup> {
        self.groups.upstream(self[mount].propagation).inspect(|_| self.count_step())
    }

    /// Returns true if `mount` receives the mounts and unmounts of `group`. `None` sends nothing.
    pub fn receives(&self, mount: MountKey, group: Option<PeerGroup>) -> bool {
        self.count_step();
        group.is_some_and(|group| {
            is_member_or_slave(self[mount].propagation, group)
                || self.upstream(mount).any(|upstream| upstream == group)
        })
    }

    /// Returns the other mounts in one namespace that would get a copy of a mount made at `at`.
    fn receivers(&self, at: Location, on_host: bool) -> impl Iterator<Item = MountKey> {
        let origin = self[at.mount].propagation.peer_group();
        let roots = self.dentries.ancestors(at.dentry).take_while(move |_| origin.is_some());
        let roots = roots.inspect(|_| self.count_step());
        let mounts = roots.filter_map(move |root| self.by_root.get(&(root, on_host))).flatten();
        let mounts = mounts.copied().take_while(|_| !self.is_exhausted());
        mounts.filter(move |mount| *mount != at.mount && self.receives(*mount, origin))
    }

    /// Returns true if a mount made at `at`, in the container, would be copied to the host.
    pub fn propagates_to_host(&self, at: Location) -> bool {
        self.receivers(at, true).next().is_some()
    }

    /// Attaches a detached mount at `at` and nowhere else. As in the kernel, a mount that was
    /// already there ends up on top of it.
    pub fn attach_unpropagated(&mut self, mount: MountKey, at: Location) {
        self.mounts[mount.0].parent = Some(at);
        if let Some(earlier) = self.mounts[at.mount.0].children.insert(at.dentry, mount) {
            self.attach_unpropagated(earlier, self.follow_mounts(self.root_of(mount)));
        }
    }

    /// Attaches the newest detached tree at `at`, and propagates it. Returns the host's copies.
    pub fn attach(&mut self, top: MountKey, at: Location) -> Vec<MountKey> {
        let receivers = self.receivers(at, true).chain(self.receivers(at, false));
        let receivers: Vec<_> = receivers.filter(|receiver| *receiver < top).collect();
        let origin = self[at.mount].propagation.peer_group();
        if origin.is_some() {
            self.set_propagation(top, Propagation::Shared, true);
        }
        // The copies of a mount are linked as their parents are. So for each group of receivers,
        // and each mount of the tree, there is one group of copies.
        let (mut copy_states, mut host_copies) = (HashMap::default(), Vec::new());
        for receiver in receivers {
            let chain: Vec<_> =
                self.upstream(receiver).take_while(|group| Some(*group) != origin).collect();
            let copies = self.copy(self.root_of(top), true, self.mounts[receiver.0].on_host);
            for (index, copy) in copies.iter().enumerate() {
                if self.is_exhausted() {
                    return host_copies;
                }
                let mut state = self[*copy].propagation;
                for group in chain.iter().rev() {
                    self.count_step();
                    state = *copy_states.entry((*group, index)).or_insert_with(|| {
                        let slave = self.groups.change(state, Propagation::Slave);
                        self.groups.change(slave, Propagation::Shared)
                    });
                }
                if !self[receiver].propagation.is_shared() {
                    state = self.groups.change(state, Propagation::Slave);
                }
                self.mounts[copy.0].attributes.propagation = state;
            }
            self.attach_unpropagated(copies[0], Location { mount: receiver, ..at });
            host_copies.extend(copies.into_iter().filter(|_| self.mounts[receiver.0].on_host));
        }
        self.attach_unpropagated(top, at);
        host_copies
    }
}
