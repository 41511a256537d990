//! Preventing an unmount from propagating to the source of a recursive bind mount.
//!
//! A plain `mount --rbind` leaves the new tree a peer of its source, so unmounting a submount of
//! one unmounts it in the other. Such a tree is made private first. That also separates it from its
//! propagated copies, so their submounts are then unmounted one namespace at a time.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use nodekit_types::text::printable;

use super::job::Job;
use super::restore::PropagationBackup;
use crate::namespace::other_mount_tables;
use crate::target::{DirEntry, Resolve};
use crate::{
    Api, Device, Error, ErrorKind, Mount, MountId, MountTable, Namespace, Predictor, ProcessInfo,
    Propagation, Result, Target, bytes, procfs, setattr,
};

/// The tables of the other namespaces, read when they are first needed.
#[derive(Default)]
pub(super) struct OtherTables(OnceCell<Vec<(ProcessInfo, MountTable)>>);

impl OtherTables {
    fn get(&self) -> Result<&[(ProcessInfo, MountTable)]> {
        if let Some(tables) = self.0.get() {
            return Ok(tables);
        }
        let tables = other_mount_tables()?;
        Ok(self.0.get_or_init(|| tables))
    }
}

/// A propagated copy of the tree, which must be unmounted with it.
struct PropagatedCopy {
    /// A process in the copy's namespace. It is `None` for the caller's namespace.
    process: Option<ProcessInfo>,
    id: MountId,
    mount_point: PathBuf,
}

/// Lists each mount of a tree by its relative path, its device and its root.
fn contents(top: Mount<'_>) -> impl Iterator<Item = (Option<&[u8]>, Device, &Path)> {
    top.subtree().map(move |it| (bytes::below(it.point(), top.point()), it.device(), it.root()))
}

/// The plan for a tree that must become private before it is unmounted.
pub(super) struct Isolation {
    copies: Vec<PropagatedCopy>,
}

impl Isolation {
    /// Returns `None` if the tree at `top` can be unmounted as it is.
    pub(super) fn plan(top: Mount<'_>, others: &OtherTables) -> Result<Option<Self>> {
        let has_children = |mount: &Mount<'_>| mount.children().next().is_some();
        let parents = top.subtree().filter(has_children);
        let groups: HashSet<_> = parents.filter_map(|it| it.propagation().peer_group()).collect();
        if groups.is_empty() {
            return Ok(None);
        }
        let others = others.get()?;
        let process_of = |mount: Mount<'_>| {
            let found = others.iter().find(|(_, table)| std::ptr::eq(table, mount.table()));
            found.map(|(process, _)| process)
        };
        let predictor = Predictor::new(others.iter().map(|(_, table)| table).chain([top.table()]));
        let trees = predictor.with_copies(top);
        let intended: HashSet<_> = trees.iter().flat_map(|tree| tree.subtree()).collect();
        let removed: HashSet<_> =
            predictor.removal_of(top).mount_points().iter().map(|it| it.mount()).collect();

        // A container that was given the tree is meant to lose its submounts with it. Another tree
        // in this namespace, or a peer on the host, may be the source.
        let may_be_source = |mount: &Mount<'_>| match process_of(*mount) {
            None => true,
            Some(process) => {
                let group = mount.parent().and_then(|parent| parent.propagation().peer_group());
                process.pid() == 1 && group.is_some_and(|group| groups.contains(&group))
            }
        };
        // If no copy and no receiver is visible, any peer must be a source in an unseen namespace.
        let has_no_known_peer = removed.is_subset(&intended)
            && !top.parent().is_some_and(|parent| parent.propagation().is_shared());
        if !has_no_known_peer && !removed.difference(&intended).any(may_be_source) {
            return Ok(None);
        }
        // A call that failed may have left a copy private, so that propagation would not remove it.
        let ours: HashSet<_> = contents(top).collect();
        let is_to_be_removed = |tree: &Mount<'_>| {
            removed.contains(tree) || contents(*tree).all(|mount| ours.contains(&mount))
        };
        let trees = trees.into_iter().filter(|tree| *tree != top && is_to_be_removed(tree));
        let copies = trees.filter(has_children).map(|tree| PropagatedCopy {
            process: process_of(tree).cloned(),
            id: tree.id(),
            mount_point: tree.mount_point().to_owned(),
        });
        Ok(Some(Self { copies: copies.collect() }))
    }

    /// Unmounts the copies' submounts and makes the tree at `entry` private. `job` records this.
    pub(super) fn apply(&self, entry: &DirEntry, job: &mut Job) -> Result<()> {
        const PERMANENT: [ErrorKind; 3] =
            [ErrorKind::PermissionDenied, ErrorKind::Locked, ErrorKind::Conflict];
        for copy in &self.copies {
            let mut inside = Job::new(&job.options);
            let result = copy.unmount_submounts(&mut inside);
            if inside.has_changes() {
                let change = format!("The copy at {copy} was partly unmounted or made private");
                add_once(&mut job.changed, change);
            }
            for (device, abort) in inside.aborted {
                job.aborted.entry(device).or_insert(abort);
            }
            match result {
                Ok(()) => {}
                // The namespace or the copy no longer exists.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                // Trying again would not help, and the tree itself can still be unmounted.
                Err(error) if PERMANENT.contains(&error.kind()) => {
                    add_once(&mut job.copies_left, format!("{copy} ({error})"));
                }
                Err(error) => return Err(error),
            }
        }
        make_private(entry, job)
    }
}

fn add_once(list: &mut Vec<String>, entry: String) {
    if !list.contains(&entry) {
        list.push(entry);
    }
}

fn make_private(entry: &DirEntry, job: &mut Job) -> Result<()> {
    let fd = entry.open().map_err(Error::os)?;
    let backup = PropagationBackup::of(&fd);
    setattr::set_propagation(&fd, Propagation::Private, true, Api::Auto)?;
    (job.is_private, job.backup) = (true, backup);
    Ok(())
}

impl PropagatedCopy {
    fn unmount_submounts(&self, job: &mut Job) -> Result<()> {
        let Some(process) = &self.process else {
            return self.unmount_in_this_namespace(job);
        };
        let namespace = Namespace::of_process(process.pid())?;
        if namespace.id() != process.namespace() {
            return Err(procfs::no_process(process.pid()));
        }
        namespace.run(|| self.unmount_in_this_namespace(job))?
    }

    fn unmount_in_this_namespace(&self, job: &mut Job) -> Result<()> {
        let (table, path) = (MountTable::current()?, &self.mount_point);
        let Some(top) = table.get(self.id).filter(|top| top.mount_point() == path) else {
            return Ok(());
        };
        if top.covered_by().is_some() {
            let message = "another mount covers it";
            return Err(Error::new(ErrorKind::Conflict, "mount-covered", message));
        }
        let entry = DirEntry::find(&Target::beneath("/", path), Resolve::NO_FOLLOW)?;
        make_private(&entry, job)?;
        job.unmount_below(&entry, top).inspect_err(|_| job.restore_propagation(top))
    }
}

impl std::fmt::Display for PropagatedCopy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", printable(&self.mount_point))?;
        match &self.process {
            Some(process) => write!(f, " in the namespace of {process}"),
            None => Ok(()),
        }
    }
}
