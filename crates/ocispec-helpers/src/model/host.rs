//! The host's side of the model.

use std::collections::HashMap;
use std::path::Path;

use mountns::{Flags, MountTable, PeerGroup};

use super::files::{Content, FileId};
use super::world::{Group, MountId, Side, Spot, State, World};

/// The model's group for each of the table's.
struct Groups<'t> {
    table: &'t MountTable,
    known: HashMap<PeerGroup, Group>,
}

impl Groups<'_> {
    fn get(&mut self, world: &mut World, id: PeerGroup) -> Group {
        // Masters are made first. The bound ends a loop in a table that no kernel wrote.
        let master_of = |id: &PeerGroup| self.table.in_group(*id).next()?.propagation().master();
        let chain = std::iter::successors(Some(id), master_of).take(self.table.len() + 1);
        let new: Vec<PeerGroup> = chain.take_while(|id| !self.known.contains_key(id)).collect();
        for id in new.into_iter().rev() {
            let master = master_of(&id).and_then(|master| self.known.get(&master).copied());
            self.known.entry(id).or_insert_with(|| world.new_group(master));
        }
        self.known[&id]
    }
}

impl World {
    fn name(&mut self, top: FileId, path: &Path) -> FileId {
        let names = path.iter().filter(|name| *name != "/");
        names.fold(top, |parent, name| self.files.child(parent, name))
    }

    /// Adds the host's mounts, and gives the one at `/`. With no table, that is one shared mount.
    pub(super) fn add_host(&mut self, table: Option<&MountTable>, files: Option<&Path>) -> MountId {
        let root = table.and_then(|table| self.import(table)).unwrap_or_else(|| {
            let (file, group) = (self.files.filesystem(Content::Unseen), self.new_group(None));
            self.new_mount(Side::Host, file, State::Shared(group))
        });
        let file = self[root].root;
        self.files[file].content = files.map_or(Content::Unknown, |path| Content::At(path.into()));
        root
    }

    fn import(&mut self, table: &MountTable) -> Option<MountId> {
        let mut groups = Groups { table, known: HashMap::new() };
        let (mut filesystems, mut made) = (HashMap::new(), HashMap::new());
        let top = table.holding("/")?;
        for mount in top.subtree() {
            let filesystem = *filesystems
                .entry(mount.device())
                .or_insert_with(|| self.files.filesystem(Content::Unseen));
            let root = self.name(filesystem, mount.root());
            // Whether a copied namespace keeps a mount unbindable depends on the kernel.
            let state = match (mount.propagation().peer_group(), mount.propagation().master()) {
                (Some(group), _) => State::Shared(groups.get(self, group)),
                (None, Some(master)) => State::Slave(groups.get(self, master)),
                (None, None) => State::Private,
            };
            let id = self.new_mount(Side::Host, root, state);
            self[id].read_only = mount.flags().contains(Flags::READ_ONLY);
            self[id].filesystem_read_only = mount.fs_options().contains("ro");
            if let Some(parent) = mount.parent()
                && let Some(&parent_id) = made.get(&parent.id())
                && let Ok(below) = mount.mount_point().strip_prefix(parent.mount_point())
            {
                let parent: Spot = self.root_of(parent_id);
                let file = self.name(parent.file, below);
                self.place(id, Spot { file, ..parent });
            }
            made.insert(mount.id(), id);
        }
        made.get(&top.id()).copied()
    }
}
