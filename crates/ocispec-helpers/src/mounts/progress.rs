//! What a run of [`Mounts::apply`](super::Mounts::apply) has done so far, and undoing it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use mountns::shared::CreationLog;
use mountns::{MountId, MountStatus, Outcome, Target, Unmount};
use nodekit_types::text::printable;

use super::Operation;
use crate::{Error, Result};

/// A mount that the run has made.
struct Made {
    target: Target,
    shown: PathBuf,
    /// `None` if it could not be examined. The run ends there, so it is still the top mount.
    id: Option<MountId>,
}

#[derive(Default)]
pub(super) struct Progress {
    mounts: Vec<Made>,
    /// The mount points that were made, and the directories above them.
    journal: CreationLog,
    /// The new filesystems whose files go when they are unmounted.
    in_memory: HashSet<MountId>,
    /// The mount points of other people's mounts that were remounted.
    remounted: Vec<PathBuf>,
}

impl Progress {
    /// The same target, with what is made for it written down.
    pub(super) fn watch(&self, target: Target) -> Target {
        self.journal.track(target)
    }

    /// Notes the new mount on `target`, even if it cannot be examined. It is called `expected` then.
    pub(super) fn mounted(
        &mut self,
        operation: &Operation,
        target: &Target,
        expected: &Path,
    ) -> Result<MountStatus> {
        let status = MountStatus::of(target);
        self.mounts.push(match &status {
            Ok(status) => Made {
                target: Target::beneath("/", status.mount_point()),
                shown: status.mount_point().to_owned(),
                id: Some(status.id()),
            },
            Err(_) => Made { target: target.clone(), shown: expected.to_owned(), id: None },
        });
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

    /// Unmounts what was made, the last first, and adds to `error` all that stays.
    pub(super) fn undo(mut self, mut error: Error) -> Error {
        while let Some(last) = self.mounts.pop() {
            if let Err(why) = last.unmount() {
                error = error.leaving(format!("the mount at {} ({why})", printable(&last.shown)));
                break;
            }
        }
        let words = |what: &str, path: &Path| format!("the {what} {}", printable(path));
        let stuck = self.mounts.iter().map(|made| words("mount at", &made.shown));
        let mut points = self.journal.take();
        points.retain(|point| !self.in_memory.contains(&point.mount_id));
        let kinds = points.iter().enumerate().map(|(index, point)| {
            let is_parent = points.get(index + 1).is_some_and(|next| {
                next.mount_id == point.mount_id && next.path.parent() == Some(&point.path)
            });
            words(if is_parent { "new directory" } else { "new mount point" }, &point.path)
        });
        let remounts = self.remounted.iter().map(|point| words("remount of", point));
        stuck.chain(kinds).chain(remounts).fold(error, Error::leaving)
    }
}

impl Made {
    /// Unmounts it if it is still the top mount at its place. The error says why it stays.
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
