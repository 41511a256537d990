//! Unmounts that include submounts, and so need the mount table.

use std::path::Path;

use rustix::mount::UnmountFlags;

use super::Unmount;
use super::log::Log;
use super::peers::{Isolation, OtherTables};
use super::steps::{Step, entry_below, steps};
use crate::target::DirEntry;
use crate::{Mount, MountTable, Result, bytes};

impl Unmount {
    pub(super) fn unmount_with_table(&self, entry: &DirEntry, log: &mut Log) -> Result<()> {
        // Each round unmounts the visible mounts, which uncovers those of the next round.
        loop {
            let (table, others, before) =
                (MountTable::current()?, OtherTables::default(), log.removed);
            let path = match entry.listed_path(&table) {
                Err(_) if !self.recursive && !entry.is_mount_point()? => return Ok(()),
                path => path?,
            };
            for top in self.visible_top_mounts(&table, &path) {
                match entry_below(entry, bytes::of(&path), top.point()) {
                    // Propagation from an earlier step removed it, and the directories above it.
                    Err(error) if error.is_absent() => {}
                    found => self.unmount_tree(&found?, top, &others, log)?,
                }
            }
            if log.removed == before || self.top_only {
                return Ok(());
            }
        }
    }

    fn visible_top_mounts<'t>(&self, table: &'t MountTable, path: &Path) -> Vec<Mount<'t>> {
        let children: Vec<_> = match table.holding(path) {
            Some(mount) if mount.mount_point() == path => return vec![mount],
            _ if !self.recursive => return Vec::new(),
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
        &self,
        entry: &DirEntry,
        top: Mount<'t>,
        others: &OtherTables,
        log: &mut Log,
    ) -> Result<()> {
        if let Some(isolation) = Isolation::plan(top, others)? {
            isolation.apply(entry, self, log)?;
        }
        let steps = if self.lazy { vec![Step::Unmount(top)] } else { steps(top) };
        self.run_steps(entry, top, &steps, log).inspect_err(|_| log.restore_propagation(top))?;
        log.tree_is_gone();
        // A round for each layer of a stack would take quadratic time. If no layer has submounts
        // there are no peers to protect, however many layers each unmount removes by propagation.
        let lower = |mount: &Mount<'t>| mount.parent().filter(|lower| lower.point() == top.point());
        let stack: Vec<_> = std::iter::successors(lower(&top), lower).collect();
        if !self.top_only && stack.iter().all(|layer| layer.children().count() == 1) {
            let steps: Vec<_> = stack.into_iter().map(Step::Unmount).collect();
            self.run_steps(entry, top, &steps, log)?;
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
        let (unmount, mut log) = (Unmount::new().lazy(true), Log::default());
        let mut isolate =
            || self.0.as_ref().map_or(Ok(()), |it| it.apply(entry, &unmount, &mut log));
        // The new mount cannot be removed from beneath the old one, so retry after an error.
        let isolated = isolate().or_else(|_| isolate());
        let detach = || crate::errno::retry_transient(|| entry.unmount(UnmountFlags::DETACH));
        let detached = isolated.and_then(|()| {
            detach().map_err(|errno| super::explain::unmount_error(entry, errno, false))
        });
        log.finish(detached).map(drop)
    }
}
