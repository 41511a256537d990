//! What a run of [`Mounts::apply`](super::Mounts::apply) has done so far, and undoing it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use mountns::shared::CreationLog;
use mountns::{MountId, MountStatus, Outcome, Target, Unmount};
use nodekit_types::text::printable;

use super::MountOperation;
use crate::{Error, Result};

/// A mount that the run has added.
struct NewMount {
    target: Target,
    mount_point: PathBuf,
    /// `None` if it could not be examined. The run ends there, so it is still the top mount.
    id: Option<MountId>,
}

#[derive(Default)]
pub(super) struct Progress {
    mounts: Vec<NewMount>,
    /// The mount points that were created, and the directories above them.
    created: CreationLog,
    /// The new filesystems whose files go when they are unmounted.
    in_memory: HashSet<MountId>,
    /// The mount points of mounts that existed before the run, and that it remounted.
    remounted: Vec<PathBuf>,
}

impl Progress {
    /// Returns the same target, set to record the files and directories that are created for it.
    pub(super) fn track(&self, target: Target) -> Target {
        self.created.track(target)
    }

    /// Records the new mount on `target`. If it cannot be examined, messages call it `expected`.
    pub(super) fn mounted(
        &mut self,
        operation: &MountOperation,
        target: &Target,
        expected: &Path,
    ) -> Result<MountStatus> {
        let status = MountStatus::of(target);
        let (target, mount_point) = match &status {
            Ok(status) => (Target::beneath("/", status.mount_point()), status.mount_point()),
            Err(_) => (target.clone(), expected),
        };
        let id = status.as_ref().ok().map(MountStatus::id);
        self.mounts.push(NewMount { target, mount_point: mount_point.to_owned(), id });
        let status = status?;
        self.in_memory.extend(operation.is_tmpfs().then(|| status.id()));
        Ok(status)
    }

    pub(super) fn remounted(&mut self, status: &MountStatus, outcome: Outcome) {
        let is_ours = || self.mounts.iter().rev().any(|ours| ours.id == Some(status.id()));
        let is_noted = self.remounted.last().is_some_and(|last| last == status.mount_point());
        if outcome.is_changed() && !is_noted && !is_ours() {
            self.remounted.push(status.mount_point().to_owned());
        }
    }

    /// Unmounts the new mounts, the last first, and lists in `error` every change that stays.
    pub(super) fn undo(mut self, mut error: Error) -> Error {
        while let Some(last) = self.mounts.pop() {
            if let Err(why) = last.unmount() {
                error = error.leaving(format!("{}: {why}", still_mounted(&last)));
                break;
            }
        }
        let stuck = self.mounts.iter().map(still_mounted);
        let mut points = self.created.take();
        points.retain(|point| !self.in_memory.contains(&point.mount_id));
        let created = points.iter().enumerate().map(|(index, point)| {
            let is_parent = points.get(index + 1).is_some_and(|next| {
                next.mount_id == point.mount_id && next.path.parent() == Some(&point.path)
            });
            let what = if is_parent { "directory" } else { "mount point" };
            format!("The new {what} {} still exists", printable(&point.path))
        });
        let remounts = self.remounted.iter().map(printable);
        let remounts = remounts.map(|point| format!("The remount of {point} is still in effect"));
        stuck.chain(created).chain(remounts).fold(error, Error::leaving)
    }
}

fn still_mounted(mount: &NewMount) -> String {
    format!("The mount at {} is still attached", printable(&mount.mount_point))
}

impl NewMount {
    /// Unmounts it if it is still the top mount at its mount point. The error says why it stays.
    fn unmount(&self) -> Result<(), String> {
        let why = |error: mountns::Error| error.to_string();
        if let Some(id) = self.id
            && MountStatus::of(&self.target).map_err(why)?.id() != id
        {
            return Err("another mount covers it".to_owned());
        }
        Unmount::new().top_only(true).lazy(true).ensure(&self.target).map(drop).map_err(why)
    }
}
