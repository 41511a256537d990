//! The calls of umount2(2) that remove a tree, and their order.

use rustix::io::Errno;
use rustix::mount::UnmountFlags;

use super::explain;
use super::job::Job;
use crate::target::DirEntry;
use crate::{Error, ErrorKind, Mount, Result, bytes, threads, wait};

#[derive(Clone, Copy)]
pub(super) enum Step<'t> {
    /// Abort the requests of its filesystem, so that looking up its submounts does not hang.
    Abort(Mount<'t>),
    Unmount(Mount<'t>),
}

/// Orders the steps for `top` and its submounts so that a path leads to each mount when its turn
/// comes: children before parents, and a mount before the siblings that it covers.
pub(super) fn steps(top: Mount<'_>) -> Vec<Step<'_>> {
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

/// Finds the mount point `point`, starting from `entry`, whose path is `path`.
pub(super) fn entry_below(entry: &DirEntry, path: &[u8], point: &[u8]) -> Result<DirEntry> {
    let name = bytes::join(bytes::of(&entry.name), bytes::below(point, path).unwrap_or_default());
    DirEntry::beneath(&entry.parent, &name)
}

impl Job {
    /// Unmounts the top mount, and returns whether there was one. `top` is that mount, if known.
    pub(super) fn unmount_top(
        &mut self,
        entry: &DirEntry,
        top: Option<Mount<'_>>,
        lazy: bool,
    ) -> Result<bool> {
        let force = self.options.force;
        let mut flags = UnmountFlags::empty();
        flags.set(UnmountFlags::DETACH, lazy);
        flags.set(UnmountFlags::FORCE, force);
        // A lookup, or a child between fork and exec, holds a mount for a moment. Processes
        // whose requests were just aborted need longer to release it.
        let deadline = wait::in_millis(if force { 1000 } else { 50 });
        let mut attempt = || {
            let result = entry.unmount(flags);
            if force && matches!(result, Ok(()) | Err(Errno::BUSY)) {
                self.record_abort(top);
            }
            Some(result).filter(|result| *result != Err(Errno::BUSY))
        };
        let mut races = 0;
        loop {
            match wait::until(deadline, &mut attempt).unwrap_or(Err(Errno::BUSY)) {
                Ok(()) => break,
                Err(Errno::NOENT | Errno::INVAL | Errno::PERM) if !entry.is_mount_point()? => {
                    return Ok(false);
                }
                // Either it is locked, or someone has mounted there since.
                Err(Errno::NOENT | Errno::INVAL) if races < 100 => races += 1,
                Err(errno) => return Err(explain::unmount_error(entry, errno, force)),
            }
        }
        self.removed += 1;
        Ok(true)
    }

    /// Unmounts the submounts of `top`, which is mounted on `entry`.
    pub(super) fn unmount_below(&mut self, entry: &DirEntry, top: Mount<'_>) -> Result<()> {
        let mut steps = steps(top);
        steps.pop();
        self.run_steps(entry, top, &steps)
    }

    pub(super) fn run_steps(
        &mut self,
        entry: &DirEntry,
        top: Mount<'_>,
        steps: &[Step<'_>],
    ) -> Result<()> {
        // The parents of the mounts inside a dead filesystem, to which no path leads any more.
        let mut to_detach = Vec::new();
        for step in steps {
            let (Step::Abort(mount) | Step::Unmount(mount)) = *step;
            let lazy = self.options.lazy || to_detach.contains(&mount);
            let found = entry_below(entry, top.point(), mount.point());
            let result = found.and_then(|entry| match step {
                Step::Abort(_) => self.abort(&entry, mount),
                Step::Unmount(_) => self.unmount_top(&entry, Some(mount), lazy).map(drop),
            });
            match result {
                Ok(()) => {}
                // Propagation from an earlier step removed it, and the directories above it.
                Err(error) if error.is(Errno::NOENT) => {}
                Err(error) if self.options.force && mount != top && is_disconnected(&error) => {
                    to_detach.extend(mount.parent());
                }
                Err(error) => return Err(error.at(mount.mount_point())),
            }
        }
        Ok(())
    }

    fn abort(&mut self, entry: &DirEntry, mount: Mount<'_>) -> Result<()> {
        if !self.options.force {
            return Ok(());
        }
        // The kernel aborts the requests first, and only then finds that the mount has submounts.
        match entry.unmount(UnmountFlags::FORCE) {
            Ok(()) => self.removed += 1,
            Err(Errno::BUSY) => {}
            Err(errno) => return Err(explain::unmount_error(entry, errno, true)),
        }
        self.record_abort(Some(mount));
        Ok(())
    }
}

fn is_disconnected(error: &Error) -> bool {
    error.kind() == ErrorKind::Broken && !error.is(Errno::IO)
}
