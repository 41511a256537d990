//! Unpublishing, unstaging and deleting.

use std::path::Path;
use std::time::Instant;

use nodekit_types::text::printable;
use nodekit_types::{Finding, Outcome, Severity};

use super::Node;
use super::call::Subject;
use super::owner::{Owner, Volume};
use crate::block::names;
use crate::machine::interface::{Condition, TopMount};
use crate::types::paths::{STAGED_DEVICE, is_swarm_staging, validated};
use crate::{Done, Driver, Error, ErrorKind, Location, LoopDevice, Result, Source};

fn warning(code: &'static str, path: &Path, text: &str) -> Finding {
    Finding::new(Severity::Warning, code, format!("{} {text}", printable(path))).with_path(path)
}

pub(super) fn removed_dead(path: &Path, why: &str) -> Finding {
    let message = format!("the mount at {} was dead, and was removed: {why}", printable(path));
    Finding::new(Severity::Warning, "broken-mount-removed", message).with_path(path)
}

/// One call that takes a volume down, and what it has done so far.
struct TearDown<'a, D> {
    node: &'a Node<D>,
    volume: Volume<'a>,
    deadline: Instant,
    done: Done,
    changes: Vec<String>,
    /// The device that was mounted, in case the driver cannot say where the volume is.
    device: Option<Source>,
    orphans: Vec<LoopDevice>,
}

impl<D: Driver> Node<D> {
    /// `NodeUnpublishVolume`: unmounts `target_path` and removes it.
    ///
    /// Nothing is deleted recursively: if the target holds files once it is unmounted, that is an
    /// error and they stay. Another volume's mount stays too, and a symlink is not followed. With no
    /// staging, the volume is detached with its last target.
    pub fn unpublish(
        &self,
        volume_id: &str,
        target_path: impl AsRef<Path>,
        deadline: Instant,
    ) -> Result<Done> {
        let target = target_path.as_ref().to_owned();
        let subject = Subject::new("unpublish", volume_id).at(&target);
        self.call(subject, deadline, move |node, id| {
            let target = validated("target_path", &target)?;
            node.tear_down(id, deadline, |work| {
                if work.unmount(&target)? {
                    work.remove(&target)?;
                }
                if node.staging { Ok(()) } else { work.release() }
            })
        })
    }

    /// `NodeUnstageVolume`: unmounts `staging_path`, and detaches the volume unless it is mounted
    /// elsewhere too. To learn that, it reads the mount tables.
    ///
    /// Another volume's mount stays, and a symlink is not followed. A device that another namespace
    /// still has mounted or bound is [`ErrorKind::Busy`], and the error names the holder.
    pub fn unstage(
        &self,
        volume_id: &str,
        staging_path: impl AsRef<Path>,
        deadline: Instant,
    ) -> Result<Done> {
        let staging = staging_path.as_ref().to_owned();
        let subject = Subject::new("unstage", volume_id).at(&staging);
        self.call(subject, deadline, move |node, id| {
            node.require_staging()?;
            let staging = validated("staging_target_path", &staging)?;
            let device = staging.join(STAGED_DEVICE);
            node.tear_down(id, deadline, |work| {
                if work.unmount(&staging)? && work.unmount(&device)? {
                    work.remove(&device)?;
                    if is_swarm_staging(&staging) {
                        work.remove(&staging)?;
                    }
                }
                work.release()
            })
        })
    }

    /// `DeleteVolume`, for a controller that runs on the node: detaches the volume and calls `delete`,
    /// with the volume locked as it is for a stage.
    ///
    /// A volume that is mounted here, or in use in a namespace that this process can see, is
    /// [`ErrorKind::Busy`]. `delete` is called also if the volume does not exist. The driver must have
    /// a [`locate`](Driver::locate), and other processes are kept out only through a
    /// [`lock_directory`](Self::lock_directory).
    ///
    /// ```no_run
    /// # fn example(node: csinode::Node<impl csinode::Driver>, deadline: std::time::Instant) -> csinode::Result<()> {
    /// let image = "/srv/db.img";
    /// node.delete("db", deadline, move || {
    ///     std::fs::remove_file(image).map_err(|error| csinode::Error::io("delete", image, error))
    /// })
    /// # }
    /// ```
    pub fn delete(
        &self,
        volume_id: &str,
        deadline: Instant,
        delete: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.call(Subject::new("delete", volume_id), deadline, move |node, id| {
            let work = |work: &mut TearDown<'_, D>| {
                work.require_unused()?;
                work.release()?;
                delete()
            };
            node.tear_down(id, deadline, work).map(drop)
        })
    }

    fn tear_down(
        &self,
        id: &str,
        deadline: Instant,
        steps: impl FnOnce(&mut TearDown<'_, D>) -> Result<()>,
    ) -> Result<Done> {
        let (volume, done) = (self.volume(id, deadline)?, Done::new(Outcome::Unchanged));
        let (changes, device, orphans) = Default::default();
        let mut work = TearDown { node: self, volume, deadline, done, changes, device, orphans };
        match steps(&mut work) {
            Ok(()) => Ok(work.done),
            Err(error) => Err(work.changes.into_iter().fold(error, Error::keeping)),
        }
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
        self.machine.prepare_detach(source, deadline)?;
        if is_attached {
            self.driver.detach(volume_id, deadline)?;
        }
        Ok(Outcome::changed_if(is_attached))
    }
}

impl<D: Driver> TearDown<'_, D> {
    fn changed(&mut self, what: String) {
        self.done.outcome = Outcome::Changed;
        if !self.changes.contains(&what) {
            self.changes.push(what);
        }
    }

    /// Takes the volume's mounts off the top of `path`. `false` if the path is not the volume's to
    /// remove.
    fn unmount(&mut self, path: &Path) -> Result<bool> {
        let machine = &self.node.machine;
        let mut top = None;
        while let Some(seen) = machine.top_mount(path)? {
            let first = *top.get_or_insert(seen.inode);
            let is_unknown = self.volume.location == Location::Unknown;
            let owner = match self.node.owner(path, &self.volume, self.deadline)? {
                // The top mount is taken to be the volume, so one of something else is not.
                Owner::Ours if is_unknown && seen.inode != first => {
                    self.why_dead(path)?.map_or(Owner::Another, Owner::Broken)
                }
                owner => owner,
            };
            match owner {
                Owner::Another => return self.leave(path, &seen).map(|()| false),
                Owner::Ours if is_unknown => self.device = machine.device_at(path)?,
                Owner::Ours => {}
                Owner::Broken(_) if !machine.origin(path, self.volume.id, false)?.is_lost => {}
                Owner::Orphan | Owner::Broken(_) => {
                    self.orphans.extend(machine.loop_device_at(path)?)
                }
            }
            self.pop(path, owner)?;
        }
        if machine.is_symlink(path)? {
            let text = "is a symbolic link, which was neither followed nor removed";
            self.done.report.push(warning("target-is-symlink", path, text));
            return Ok(false);
        }
        Ok(true)
    }

    fn why_dead(&self, path: &Path) -> Result<Option<String>> {
        Ok(match self.node.machine.condition(path, self.deadline)? {
            Condition::Broken(why) => Some(why),
            _ => None,
        })
    }

    fn pop(&mut self, path: &Path, owner: Owner) -> Result<()> {
        let machine = &self.node.machine;
        let mut dead = if let Owner::Broken(why) = owner { Some(why) } else { None };
        let outcome = match machine.unmount(path, false) {
            Err(busy) if busy.kind() == ErrorKind::Busy => {
                if dead.is_none() {
                    dead = Some(self.why_dead(path)?.ok_or(busy)?);
                }
                // Those who still hold a dead mount have nothing left to lose.
                machine.unmount(path, true)?
            }
            other => other?,
        };
        if outcome.is_changed() {
            self.changed(format!("the unmounting of {}", printable(path)));
        } else if machine.top_mount(path)?.is_some() {
            let message = format!("the mount at {} changed during the call", printable(path));
            return Err(Error::new(ErrorKind::Busy, message));
        }
        self.done.report.extend(dead.map(|why| removed_dead(path, &why)));
        Ok(())
    }

    /// Leaves another volume's mount at `path`, which is right unless it covers one of this volume.
    fn leave(&mut self, path: &Path, seen: &TopMount) -> Result<()> {
        let finding = warning("other-volume", path, "holds another volume, which was left alone");
        if !self.done.outcome.is_changed()
            && let Some(error) = self.volume.missing.take()
        {
            return Err(error.and(format_args!(
                "Nothing shows that the mount at {} is this volume's, so it was left alone. Fix: if \
                 it is, put the volume's files back or unmount it by hand",
                printable(path)
            )));
        }
        if let Some(source) = self.volume.location.source() {
            let places = [seen.mount_point.clone(), seen.mount_point.join(STAGED_DEVICE)];
            if self.node.machine.mount_points(source, None)?.iter().any(|it| places.contains(it)) {
                let fault = "holds only a part of this volume, or holds it under another's mount";
                let fix = "unpublish, unstage or unmount the top mount there first";
                return Err(Error::refusal(ErrorKind::Busy, "other-volume", path, fault, fix));
            }
        }
        self.done.report.push(finding);
        Ok(())
    }

    fn remove(&mut self, path: &Path) -> Result<()> {
        if self.node.machine.remove(path)?.is_changed() {
            self.changed(format!("the removal of {}", printable(path)));
        }
        Ok(())
    }

    fn require_unused(&mut self) -> Result<()> {
        let is_unreachable = !self.volume.does_not_exist();
        if let Some(error) = self.volume.missing.take_if(|_| is_unreachable) {
            return Err(error);
        }
        if self.volume.location == Location::Unknown {
            let message = "the driver's `locate` does not say whether it is in use";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let source = self.volume.location.source();
        if let Some(source) = source {
            self.require_unmounted(source)?;
        }
        match names::is_unmistakable(self.volume.id) {
            true => self.node.machine.require_no_mount_named_after(self.volume.id, source),
            false => Ok(()),
        }
    }

    fn require_unmounted(&self, source: &Source) -> Result<()> {
        if let Some(path) = self.node.machine.mount_points(source, None)?.first() {
            let message = format!("the volume is still mounted at {}", printable(path));
            let finding = Finding::new(Severity::Error, "volume-in-use", message).with_path(path);
            let finding = finding.with_fix("unpublish and unstage it first");
            return Err(Error::from_finding(ErrorKind::Busy, finding));
        }
        match (source, &self.volume.location) {
            // Releasing it looks at the other namespaces.
            (Source::Device(_), _) | (_, Location::Attached(_)) => Ok(()),
            _ => self.node.machine.prepare_detach(source, self.deadline),
        }
    }

    /// Detaches the volume, and the loop devices of its lost files, unless they are still mounted.
    fn release(&mut self) -> Result<()> {
        let Self { node, deadline, .. } = *self;
        if let Some(error) = self.volume.missing.as_ref().filter(|_| !self.volume.does_not_exist())
        {
            let message = format!("the driver cannot say whether the volume is attached: {error}");
            let finding = Finding::new(Severity::Warning, "not-detached", message);
            self.done.report.push(finding.with_fix("bring that filesystem back, and call again"));
        }
        let (id, location) = (self.volume.id, self.volume.location.clone());
        if node.release(id, &location, self.device.as_ref(), deadline)?.is_changed() {
            self.changed("the detaching of the volume".to_owned());
        }
        // An earlier call may have unmounted them, and failed or been killed before it got here.
        if names::is_unmistakable(id)
            && matches!(location, Location::Detached | Location::Attached(_))
        {
            self.orphans.extend(node.machine.loop_devices_of_deleted(id)?);
        }
        let mut orphans = std::mem::take(&mut self.orphans);
        orphans.sort_by(|one, other| one.path().cmp(other.path()));
        orphans.dedup();
        for orphan in orphans {
            let source = Source::device(orphan.path());
            if orphan.is_attached()? && node.machine.mount_points(&source, None)?.is_empty() {
                node.machine.prepare_detach(&source, deadline)?;
                orphan.detach(deadline)?;
                self.changed(format!("the detaching of {}", printable(orphan.path())));
            }
        }
        Ok(())
    }
}
