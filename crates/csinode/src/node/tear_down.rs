//! Unpublishing and unstaging.

use std::path::Path;
use std::time::Instant;

use nodekit_types::text::printable;
use nodekit_types::{Finding, Outcome, Severity};

use super::{Node, STAGED_DEVICE, checked};
use crate::machine::Removal;
use crate::{Done, Driver, ErrorKind, Location, Result, Source, linux};

pub(super) fn removed_dead(path: &Path, why: &str) -> Finding {
    let message = format!("the mount at {} was dead, and was removed: {why}", printable(path));
    Finding::new(Severity::Warning, "broken-mount-removed", message).with_path(path)
}

fn left_alone(path: &Path) -> Finding {
    let message = format!("{} holds another volume, which was left alone", printable(path));
    Finding::new(Severity::Warning, "other-volume", message).with_path(path)
}

impl<D: Driver> Node<D> {
    /// `NodeUnpublishVolume`: unmounts `target_path` and removes it.
    ///
    /// Nothing is deleted recursively: if the target holds files once it is unmounted, that is an
    /// error and they stay. A dead mount is removed, and a live one of another volume is left. With
    /// no staging, the volume is detached with its last target.
    pub fn unpublish(
        &self,
        volume_id: &str,
        target_path: impl AsRef<Path>,
        deadline: Instant,
    ) -> Result<Done> {
        self.call("unpublish", volume_id, deadline, || {
            let target = checked("target_path", target_path.as_ref())?;
            self.take_down(volume_id, &target, true, !self.staging, deadline)
        })
    }

    /// `NodeUnstageVolume`: unmounts `staging_path`, and detaches the volume unless it is mounted
    /// elsewhere too. To learn that, it reads the mount table.
    ///
    /// A dead mount is removed, and a live one of another volume is left. A device that another
    /// namespace still has mounted is [`ErrorKind::Busy`], and the error names the holder.
    pub fn unstage(
        &self,
        volume_id: &str,
        staging_path: impl AsRef<Path>,
        deadline: Instant,
    ) -> Result<Done> {
        self.call("unstage", volume_id, deadline, || {
            self.require_staging()?;
            let staging = checked("staging_target_path", staging_path.as_ref())?;
            let is_ours = linux::is_swarm_staging(&staging);
            if self.machine.look(&staging)?.is_some() {
                return self.take_down(volume_id, &staging, is_ours, true, deadline);
            }
            let done =
                self.take_down(volume_id, &staging.join(STAGED_DEVICE), true, true, deadline)?;
            if is_ours && done.report.find("other-volume").is_none() {
                let how = Removal { remove_path: true, lazy: false };
                self.machine.unmount(&staging, how, deadline)?;
            }
            Ok(done)
        })
    }

    fn take_down(
        &self,
        volume_id: &str,
        path: &Path,
        remove_path: bool,
        release: bool,
        deadline: Instant,
    ) -> Result<Done> {
        let (location, no_such_volume) = match self.driver.locate(volume_id, deadline) {
            Err(error) if error.kind() == ErrorKind::NotFound => (Location::Detached, Some(error)),
            location => (location?, None),
        };
        let is_mounted = self.machine.look(path)?.is_some();
        let device = match is_mounted && release && location == Location::Unknown {
            true => self.machine.device_at(path).ok().flatten(),
            false => None,
        };
        let changed = |finding| Done::new(Outcome::Changed).noting([finding]);
        let mut done = if is_mounted && !self.is_volume(path, &location)? {
            match (self.clear_if_dead(path, remove_path, deadline)?, no_such_volume) {
                (Some(removed), _) => changed(removed),
                (None, Some(error)) => return Err(error.and(left_alone(path))),
                (None, None) => Done::new(Outcome::Unchanged).noting([left_alone(path)]),
            }
        } else {
            match self.machine.unmount(path, Removal { remove_path, lazy: false }, deadline) {
                Err(error) if is_mounted && error.kind() == ErrorKind::Busy => {
                    changed(self.clear_if_dead(path, remove_path, deadline)?.ok_or(error)?)
                }
                outcome => Done::new(outcome?),
            }
        };
        if release {
            done.outcome |= self.release(volume_id, &location, device.as_ref(), deadline)?;
        }
        Ok(done)
    }

    /// Detaches the volume if it has no mount left. `seen` stands in for a location that the driver
    /// does not know.
    pub(super) fn release(
        &self,
        volume_id: &str,
        location: &Location,
        seen: Option<&Source>,
        deadline: Instant,
    ) -> Result<Outcome> {
        let is_attached = matches!(location, Location::Attached(_));
        let source = location.source().or(seen);
        let Some(source) = source.filter(|it| is_attached || matches!(it, Source::Device(_)))
        else {
            return Ok(Outcome::Unchanged);
        };
        if !self.machine.mount_points(source, None)?.is_empty() {
            return Ok(Outcome::Unchanged);
        }
        self.machine.let_go(source, deadline)?;
        if is_attached {
            self.driver.detach(volume_id, deadline)?;
        }
        Ok(Outcome::changed_if(is_attached))
    }
}
