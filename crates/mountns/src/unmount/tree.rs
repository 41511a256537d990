//! Unmounting a stack of mounts, or a tree with its submounts.

use std::path::Path;

use rustix::mount::UnmountFlags;

use super::Unmount;
use super::job::Job;
use super::peers::{Isolation, OtherTables};
use super::steps::{Step, entry_below, steps};
use crate::target::DirEntry;
use crate::{Mount, MountTable, Result, bytes};

impl Job {
    /// Unmounts what the options select at `entry`.
    pub(super) fn unmount(&mut self, entry: &DirEntry) -> Result<()> {
        if self.options.lazy || self.options.recursive {
            return self.unmount_with_table(entry);
        }
        // The table is only used to report what was aborted, so the unmount works without it.
        let table = self.options.force.then(MountTable::current).and_then(Result::ok);
        let mut top = table.as_ref().and_then(|it| it.mounted_at(entry.listed_path(it).ok()?));
        while self.unmount_top(entry, top, false)? {
            top = top.and_then(|top| top.parent().filter(|lower| lower.point() == top.point()));
            if self.options.top_only || !entry.is_mount_point()? {
                break;
            }
        }
        Ok(())
    }

    fn unmount_with_table(&mut self, entry: &DirEntry) -> Result<()> {
        // Each round unmounts the visible mounts, which uncovers those of the next round.
        loop {
            let (table, others, before) =
                (MountTable::current()?, OtherTables::default(), self.removed);
            let path = match entry.listed_path(&table) {
                Err(_) if !self.options.recursive && !entry.is_mount_point()? => return Ok(()),
                path => path?,
            };
            for top in self.visible_top_mounts(&table, &path) {
                match entry_below(entry, bytes::of(&path), top.point()) {
                    // Propagation from an earlier step removed it, and the directories above it.
                    Err(error) if error.is_absent() => {}
                    found => self.unmount_tree(&found?, top, &others)?,
                }
            }
            if self.removed == before || self.options.top_only {
                return Ok(());
            }
        }
    }

    fn visible_top_mounts<'t>(&self, table: &'t MountTable, path: &Path) -> Vec<Mount<'t>> {
        let children: Vec<_> = match table.holding(path) {
            Some(mount) if mount.mount_point() == path => return vec![mount],
            _ if !self.options.recursive => return Vec::new(),
            Some(mount) => mount.children().collect(),
            // The table does not list the mount that contains a chroot.
            None => table.roots().collect(),
        };
        let is_below = |child: &Mount<'_>| bytes::below(child.point(), bytes::of(path)).is_some();
        let on_top =
            |child| std::iter::successors(Some(child), |m: &Mount<'t>| m.overmount()).last();
        let tops = children.into_iter().filter(is_below).filter_map(on_top);
        tops.filter(|mount| mount.covered_by().is_none()).collect()
    }

    /// Unmounts `top`, which is mounted on `entry`, and its submounts.
    fn unmount_tree<'t>(
        &mut self,
        entry: &DirEntry,
        top: Mount<'t>,
        others: &OtherTables,
    ) -> Result<()> {
        if let Some(isolation) = Isolation::plan(top, others)? {
            isolation.apply(entry, self)?;
        }
        let steps = if self.options.lazy { vec![Step::Unmount(top)] } else { steps(top) };
        self.run_steps(entry, top, &steps).inspect_err(|_| self.restore_propagation(top))?;
        self.tree_is_gone();
        // A round for each layer of a stack would take quadratic time. If no layer has submounts
        // there are no peers to protect, however many layers each unmount removes by propagation.
        let lower = |mount: &Mount<'t>| mount.parent().filter(|lower| lower.point() == top.point());
        let stack: Vec<_> = std::iter::successors(lower(&top), lower).collect();
        if !self.options.top_only && stack.iter().all(|layer| layer.children().count() == 1) {
            let steps: Vec<_> = stack.into_iter().map(Step::Unmount).collect();
            self.run_steps(entry, top, &steps)?;
        }
        Ok(())
    }
}

/// A mount that is about to be replaced. The tables are read before the new one is attached.
pub(crate) struct Replaced(Option<Isolation>);

impl Replaced {
    pub(crate) fn plan(entry: &DirEntry) -> Result<Self> {
        let table = MountTable::current()?;
        match table.mounted_at(entry.listed_path(&table)?) {
            Some(top) => Isolation::plan(top, &OtherTables::default()).map(Self),
            None => Ok(Self(None)),
        }
    }

    /// Unmounts the old mount lazily.
    pub(crate) fn detach(self, entry: &DirEntry) -> Result<()> {
        let mut job = Job::new(&Unmount::new().lazy(true));
        let mut isolate = || self.0.as_ref().map_or(Ok(()), |it| it.apply(entry, &mut job));
        // The new mount cannot be removed from beneath the old one, so retry after an error.
        let isolated = isolate().or_else(|_| isolate());
        let detach = || crate::errno::retry_transient(|| entry.unmount(UnmountFlags::DETACH));
        let detached = isolated.and_then(|()| {
            detach().map_err(|errno| super::explain::unmount_error(entry, errno, false))
        });
        job.finish(detached).map(drop)
    }
}
