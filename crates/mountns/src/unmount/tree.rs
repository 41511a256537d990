//! Unmounts that take submounts along, and so need the table.

use std::path::Path;

use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use super::Unmount;
use super::peers::{Isolation, Log, OtherTables};
use crate::target::{CreatedPaths, DirEntry, Resolve};
use crate::{Error, ErrorKind, Mount, MountTable, Result, bytes, threads};

#[derive(Clone, Copy)]
enum Step<'t> {
    /// Abort the requests of its filesystem, so that looking up its submounts does not hang.
    Abort(Mount<'t>),
    Unmount(Mount<'t>),
}

/// The steps for `top` and the mounts below it, in an order in which a path leads to each when its
/// turn comes: children before parents, and a mount before the siblings that it covers.
fn steps(top: Mount<'_>) -> Vec<Step<'_>> {
    let (mut order, mut pending) = (Vec::new(), vec![Step::Unmount(top)]);
    while let Some(step) = pending.pop() {
        order.push(step);
        let Step::Unmount(mount) = step else { continue };
        let (on_top, mut inside): (Vec<_>, Vec<_>) =
            mount.children().partition(|child| child.point() == mount.point());
        inside.sort_by_key(|child| child.point().len());
        pending.extend(on_top.into_iter().map(Step::Unmount));
        if !inside.is_empty() && threads::has_server(bytes::of(mount.fs_type())) {
            pending.push(Step::Abort(mount));
        }
        pending.extend(inside.into_iter().map(Step::Unmount));
    }
    order.reverse();
    order
}

/// The mount point `point`, reached from `entry`, whose path is `path`.
fn entry_below(entry: &DirEntry, path: &[u8], point: &[u8]) -> Result<DirEntry> {
    let name = bytes::join(bytes::of(&entry.name), bytes::below(point, path).unwrap_or_default());
    let parent = entry.parent.try_clone().map_err(Error::io)?;
    DirEntry::beneath(parent, &name, Resolve::NO_FOLLOW, &mut CreatedPaths::default())
}

impl Unmount {
    pub(super) fn clear_by_table(&self, entry: &DirEntry, log: &mut Log) -> Result<()> {
        // Each round takes the mounts that a path leads to, and uncovers those of the next.
        loop {
            let (table, others, before) =
                (MountTable::current()?, OtherTables::default(), log.removed);
            let path = match entry.listed_path(&table) {
                Err(_) if !self.recursive && !entry.is_mount_point()? => return Ok(()),
                path => path?,
            };
            for top in self.uppermost(&table, &path) {
                match entry_below(entry, bytes::of(&path), top.point()) {
                    // Propagation from an earlier step took it, and the directories above it.
                    Err(error) if error.is_absent() => {}
                    found => self.clear_tree(&found?, top, &others, log)?,
                }
            }
            if log.removed == before || self.top_only {
                return Ok(());
            }
        }
    }

    fn uppermost<'t>(&self, table: &'t MountTable, path: &Path) -> Vec<Mount<'t>> {
        let children: Vec<_> = match table.holding(path) {
            Some(holder) if holder.mount_point() == path => return vec![holder],
            _ if !self.recursive => return Vec::new(),
            Some(holder) => holder.children().collect(),
            // The mount that holds a chroot is not listed.
            None => table.roots().collect(),
        };
        let is_below = |child: &Mount<'_>| bytes::below(child.point(), bytes::of(path)).is_some();
        let on_top =
            |child| std::iter::successors(Some(child), |m: &Mount<'t>| m.overmount()).last();
        let tops = children.into_iter().filter(is_below).filter_map(on_top);
        tops.filter(|mount| mount.covered_by().is_none()).collect()
    }

    /// Unmounts `top`, which is on `entry`, and all that is below it.
    fn clear_tree<'t>(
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
        self.take_steps(entry, top, &steps, log).inspect_err(|_| log.restore_propagation(top))?;
        log.tree_is_gone();
        // A round for each layer of a stack would take quadratic time. If no layer has submounts
        // there are no peers to spare, however many layers propagation takes with each.
        let lower = |mount: &Mount<'t>| mount.parent().filter(|lower| lower.point() == top.point());
        let stack: Vec<_> = std::iter::successors(lower(&top), lower).collect();
        if !self.top_only && stack.iter().all(|layer| layer.children().count() == 1) {
            let steps: Vec<_> = stack.into_iter().map(Step::Unmount).collect();
            self.take_steps(entry, top, &steps, log)?;
        }
        Ok(())
    }

    /// Unmounts all that is below `top`, which is on `entry`.
    pub(super) fn clear_below(
        &self,
        entry: &DirEntry,
        top: Mount<'_>,
        log: &mut Log,
    ) -> Result<()> {
        let mut steps = steps(top);
        steps.pop();
        self.take_steps(entry, top, &steps, log)
    }

    fn take_steps(
        &self,
        entry: &DirEntry,
        top: Mount<'_>,
        steps: &[Step<'_>],
        log: &mut Log,
    ) -> Result<()> {
        // The mounts inside a dead filesystem, to which no path leads any more.
        let mut unreachable = Vec::new();
        for step in steps {
            let (Step::Abort(mount) | Step::Unmount(mount)) = *step;
            let taken =
                entry_below(entry, top.point(), mount.point()).and_then(|entry| match step {
                    Step::Abort(_) => self.abort(&entry, mount, log),
                    Step::Unmount(_) => {
                        let lazy = self.lazy
                            || unreachable.iter().any(|it: &Mount<'_>| it.parent() == Some(mount));
                        let was_there = self.clone().lazy(lazy).pop(&entry, Some(mount), log)?;
                        log.removed += usize::from(was_there);
                        Ok(())
                    }
                });
            match taken {
                Ok(()) => {}
                // Propagation from an earlier step took it, and the directories above it.
                Err(error) if error.is(Errno::NOENT) => {}
                Err(error) if self.force && mount != top && is_disconnected(&error) => {
                    unreachable.push(mount);
                }
                Err(error) => return Err(error.at(mount.mount_point())),
            }
        }
        Ok(())
    }

    fn abort(&self, entry: &DirEntry, mount: Mount<'_>, log: &mut Log) -> Result<()> {
        if !self.force {
            return Ok(());
        }
        // The kernel aborts the requests first, and only then finds that the mount has submounts.
        match entry.unmount(UnmountFlags::FORCE) {
            Ok(()) => log.removed += 1,
            Err(Errno::BUSY) => {}
            Err(errno) => return Err(super::explain::unmount_error(entry, errno, true)),
        }
        log.forced(Some(mount));
        Ok(())
    }
}

fn is_disconnected(error: &Error) -> bool {
    error.kind() == ErrorKind::Broken && !error.is(Errno::IO)
}

/// A mount that another is about to be put beneath. The tables are read beforehand.
pub(crate) struct Replaced(Option<Isolation>);

impl Replaced {
    pub(crate) fn plan(entry: &DirEntry) -> Result<Self> {
        let table = MountTable::current()?;
        match table.mounted_at(entry.listed_path(&table)?) {
            Some(top) => Isolation::plan(top, &OtherTables::default()).map(Self),
            None => Ok(Self(None)),
        }
    }

    /// Unmounts it lazily.
    pub(crate) fn detach(self, entry: &DirEntry) -> Result<()> {
        let (unmount, mut log) = (Unmount::new().lazy(true), Log::default());
        let mut isolate =
            || self.0.as_ref().map_or(Ok(()), |it| it.apply(entry, &unmount, &mut log));
        // The new mount cannot be taken back from beneath, so a passing error gets another chance.
        let isolated = isolate().or_else(|_| isolate());
        let detach = || crate::errno::retry_transient(|| entry.unmount(UnmountFlags::DETACH));
        let detached = isolated.and_then(|()| {
            detach().map_err(|errno| super::explain::unmount_error(entry, errno, false))
        });
        log.explain(detached).map(drop)
    }
}
