//! Keeping an unmount from taking the submounts of the tree that its own was bound from.
//!
//! A plain `mount --rbind` leaves the new tree a peer of its source, so unmounting a submount of one
//! unmounts it in the other. Such a tree is made private first. That also parts it from its own
//! propagated copies, so their submounts are then unmounted one namespace at a time.

use std::cell::OnceCell;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use nodekit_types::text::printable;

use super::Unmount;
use super::log::Log;
use super::rejoin::Model;
use crate::namespace::other_mount_tables;
use crate::target::{DirEntry, Resolve};
use crate::{
    Api, Device, Error, ErrorKind, Member, Mount, MountId, MountTable, Namespace, Predictor,
    Propagation, Result, Target, bytes, procfs, setattr,
};

/// The tables of the other namespaces, read when they are first needed.
#[derive(Default)]
pub(super) struct OtherTables(OnceCell<Vec<(Member, MountTable)>>);

impl OtherTables {
    fn get(&self) -> Result<&[(Member, MountTable)]> {
        if let Some(tables) = self.0.get() {
            return Ok(tables);
        }
        let tables = other_mount_tables()?;
        Ok(self.0.get_or_init(|| tables))
    }
}

/// A propagated copy of the tree, which is to go with it.
struct Copy {
    /// A process in its namespace, unless that is ours.
    member: Option<Member>,
    id: MountId,
    mount_point: PathBuf,
}

/// Each mount of a tree: its place in the tree, and what it shows.
fn contents(top: Mount<'_>) -> impl Iterator<Item = (Option<&[u8]>, Device, &Path)> {
    top.subtree().map(move |it| (bytes::below(it.point(), top.point()), it.device(), it.root()))
}

/// What must happen before a tree that has to be made private is unmounted.
pub(super) struct Isolation {
    copies: Vec<Copy>,
}

impl Isolation {
    /// `None` if the tree at `top` can be unmounted as it is.
    pub(super) fn plan(top: Mount<'_>, others: &OtherTables) -> Result<Option<Self>> {
        let parents = top.subtree().filter(|mount| mount.children().next().is_some());
        let groups: HashSet<_> = parents.filter_map(|it| it.propagation().peer_group()).collect();
        if groups.is_empty() {
            return Ok(None);
        }
        let others = others.get()?;
        let member_of = |mount: Mount<'_>| {
            let found = others.iter().find(|(_, table)| std::ptr::eq(table, mount.table()));
            found.map(|(member, _)| member)
        };
        let predictor = Predictor::new(others.iter().map(|(_, table)| table).chain([top.table()]));
        let twins = predictor.with_copies(top);
        let meant: HashSet<_> = twins.iter().flat_map(|twin| twin.subtree()).collect();
        let going: HashSet<_> =
            predictor.removal_of(top).places().iter().map(|it| it.mount()).collect();

        // A container that was given the tree is meant to lose its submounts with it. Another tree
        // in this namespace, or a peer on the host, may be the source.
        let may_be_source = |mount: &Mount<'_>| match member_of(*mount) {
            None => true,
            Some(member) => {
                let group = mount.parent().and_then(|parent| parent.propagation().peer_group());
                member.pid() == 1 && group.is_some_and(|group| groups.contains(&group))
            }
        };
        // With no copy and no receiver in sight, any peer that it has is a source out of sight.
        let is_alone = going.is_subset(&meant)
            && !top.parent().is_some_and(|parent| parent.propagation().is_shared());
        if !is_alone && !going.difference(&meant).any(may_be_source) {
            return Ok(None);
        }
        // A call that failed may have left a copy private, so that propagation would not take it.
        let ours: HashSet<_> = contents(top).collect();
        let is_to_go = |twin: &Mount<'_>| {
            going.contains(twin) || contents(*twin).all(|mount| ours.contains(&mount))
        };
        let copies = twins.into_iter().filter(|twin| *twin != top && is_to_go(twin));
        let copies = copies.filter(|twin| twin.children().next().is_some()).map(|twin| Copy {
            member: member_of(twin).cloned(),
            id: twin.id(),
            mount_point: twin.mount_point().to_owned(),
        });
        Ok(Some(Self { copies: copies.collect() }))
    }

    /// Empties the copies and makes the tree at `entry` private. `log` is told what has changed.
    pub(super) fn apply(&self, entry: &DirEntry, unmount: &Unmount, log: &mut Log) -> Result<()> {
        for copy in &self.copies {
            let mut inside = Log::default();
            let emptied = copy.empty(unmount, &mut inside);
            if inside.has_changes() {
                add_once(&mut log.changed, format!("the changes to {copy}"));
            }
            for (device, abort) in inside.aborted {
                log.aborted.entry(device).or_insert(abort);
            }
            match emptied {
                Ok(()) => {}
                // The namespace or the copy has gone.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                // Trying again would not help, and the tree itself can still go.
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::PermissionDenied | ErrorKind::Locked | ErrorKind::Conflict
                    ) =>
                {
                    add_once(&mut log.copies_left, format!("{copy} ({error})"));
                }
                Err(error) => return Err(error),
            }
        }
        make_private(entry, log)
    }
}

fn add_once(list: &mut Vec<String>, entry: String) {
    if !list.contains(&entry) {
        list.push(entry);
    }
}

fn make_private(entry: &DirEntry, log: &mut Log) -> Result<()> {
    let fd = entry.open().map_err(Error::os)?;
    let model = Model::of(fd.as_fd());
    setattr::set_propagation(fd.as_fd(), Propagation::Private, true, Api::Auto)?;
    (log.is_private, log.model) = (true, model);
    Ok(())
}

impl Copy {
    fn empty(&self, unmount: &Unmount, log: &mut Log) -> Result<()> {
        let Some(member) = &self.member else {
            return self.empty_here(unmount, log);
        };
        let namespace = Namespace::of_process(member.pid())?;
        if namespace.id() != member.namespace() {
            return Err(procfs::no_process(member.pid()));
        }
        namespace.run(|| self.empty_here(unmount, log))?
    }

    fn empty_here(&self, unmount: &Unmount, log: &mut Log) -> Result<()> {
        let (table, path) = (MountTable::current()?, &self.mount_point);
        let Some(top) = table.get(self.id).filter(|top| top.mount_point() == path) else {
            return Ok(());
        };
        if top.covered_by().is_some() {
            return Err(Error::new(
                ErrorKind::Conflict,
                "mount-covered",
                "another mount covers it",
            ));
        }
        let entry = DirEntry::find(&Target::beneath("/", path), Resolve::NO_FOLLOW)?;
        make_private(&entry, log)?;
        unmount.clear_below(&entry, top, log).inspect_err(|_| log.restore_propagation(top))
    }
}

impl std::fmt::Display for Copy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the copy at {}", printable(&self.mount_point))?;
        match &self.member {
            Some(member) => write!(f, " in the namespace of {member}"),
            None => Ok(()),
        }
    }
}
