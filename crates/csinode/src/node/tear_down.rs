//! `NodeUnpublishVolume`, `NodeUnstageVolume`, and the node's part of `DeleteVolume`.

use std::path::Path;
use std::time::Instant;

use nodekit_types::text::printable;
use nodekit_types::{Finding, Outcome, Severity};

use super::call::Subject;
use super::owner::{Owner, Volume};
use super::service::Node;
use crate::machine::interface::{Condition, TopMount};
use crate::types::error::finding_at;
use crate::types::names;
use crate::types::paths::{STAGED_DEVICE, is_swarm_staging, swarm_staging_of, validated};
use crate::types::secrets::Secrets;
use crate::{Driver, Error, ErrorKind, Location, LoopDevice, Result, Source, Success};

pub(super) fn removed_broken(path: &Path, why: &str) -> Finding {
    let message =
        format!("the mount at {} was broken, and is no longer used: {why}", printable(path));
    Finding::new(Severity::Warning, "broken-mount-removed", message).with_path(path)
}

/// The state of one unpublish, unstage or delete, with the changes that it has made so far.
struct TearDown<'a, D> {
    node: &'a Node<D>,
    volume: Volume<'a>,
    done: Success,
    changes: Vec<String>,
    /// The device that was mounted, in case the driver cannot say where the volume is.
    device: Option<Source>,
    orphans: Vec<LoopDevice>,
}

impl<D: Driver> Node<D> {
    /// `NodeUnpublishVolume`: unmounts `target_path` and removes it. See [`Node`] for an example.
    ///
    /// Nothing is deleted recursively, another volume's mount is left in place, and a symlink is
    /// not followed. Without staging, the volume is detached when its last target is unpublished.
    ///
    /// Docker Swarm does not send `NodeUnstageVolume`, so at one of its target paths this also
    /// unstages the volume. Swarm has one target for a volume, and stages before every publish.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Busy`]: the mount is in use, or another mount covers it.
    /// - [`ErrorKind::Precondition`]: the target contains files after the unmount. They are kept.
    /// - The error of [`Driver::flush`]. The volume stays mounted.
    /// - [`ErrorKind::NotFound`]: the volume does not exist, and the mount at the target cannot be
    ///   shown to be its own.
    /// - The [errors of every call](Node#errors-of-every-call).
    #[doc(alias("NodeUnpublishVolume", "CleanupMountPoint"))]
    pub fn unpublish(
        &self,
        volume_id: &str,
        target_path: impl AsRef<Path>,
        deadline: Instant,
    ) -> Result<Success> {
        let target = target_path.as_ref().to_owned();
        let mut subject = Subject::new("unpublish", volume_id, Secrets::NONE);
        let swarm_staging = swarm_staging_of(&target).filter(|_| self.staging);
        if let Some(staging) = &swarm_staging {
            subject = subject.at(staging);
        }
        self.call(subject.at(&target), deadline, move |node, id| {
            let target = validated("target_path", &target)?;
            node.tear_down(id, deadline, |work| {
                let is_inline =
                    node.staging && node.inline_volumes && node.is_only_mount(&target)?;
                if work.unmount(&target, is_inline || !node.staging)? {
                    work.remove(&target)?;
                }
                match swarm_staging {
                    Some(staging) => work.unstage(&staging),
                    None if node.staging && !node.inline_volumes => Ok(()),
                    None => work.release(),
                }
            })
        })
    }

    /// `NodeUnstageVolume`: unmounts `staging_path`, and detaches the volume unless the mount
    /// tables show that it is mounted elsewhere. See [`Node`] for an example.
    ///
    /// Another volume's mount is left in place, and a symlink is not followed.
    ///
    /// # Errors
    ///
    /// Fails as [`unpublish`](Self::unpublish) does. If another namespace still has the device
    /// mounted, the error is [`ErrorKind::Busy`] and names the process. If
    /// [`staging`](Self::staging) is turned off, it is [`ErrorKind::Unimplemented`].
    #[doc(alias = "NodeUnstageVolume")]
    pub fn unstage(
        &self,
        volume_id: &str,
        staging_path: impl AsRef<Path>,
        deadline: Instant,
    ) -> Result<Success> {
        let staging = staging_path.as_ref().to_owned();
        let subject = Subject::new("unstage", volume_id, Secrets::NONE).at(&staging);
        self.call(subject, deadline, move |node, id| {
            node.require_staging()?;
            let staging = validated("staging_target_path", &staging)?;
            node.tear_down(id, deadline, |work| work.unstage(&staging))
        })
    }

    /// `DeleteVolume`, for a controller that runs on the node: locks the volume, detaches it, and
    /// calls `delete`.
    ///
    /// `delete` is called even if the volume does not exist. Other processes are locked out only if
    /// a [`lock_directory`](Self::lock_directory) is set.
    ///
    /// ```no_run
    /// # fn example(node: csinode::Node<impl csinode::Driver>, deadline: std::time::Instant) -> csinode::Result<()> {
    /// let image = "/srv/db.img";
    /// node.delete("db", deadline, move || {
    ///     std::fs::remove_file(image).map_err(|error| csinode::Error::io("delete", image, error))
    /// })
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Busy`]: the volume is mounted here, or is in use in a namespace that this
    ///   process can see.
    /// - [`ErrorKind::Unsupported`]: the driver does not implement [`locate`](Driver::locate).
    /// - The error of `delete`, and the [errors of every call](Node#errors-of-every-call).
    #[doc(alias = "DeleteVolume")]
    pub fn delete(
        &self,
        volume_id: &str,
        deadline: Instant,
        delete: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.call(Subject::new("delete", volume_id, Secrets::NONE), deadline, move |node, id| {
            let work = |work: &mut TearDown<'_, D>| {
                work.require_unused()?;
                work.release()?;
                delete()
            };
            node.tear_down(id, deadline, work).map(drop)
        })
    }

    fn is_only_mount(&self, path: &Path) -> Result<bool> {
        Ok(self.machine.top_mount(path)?.is_some() && self.machine.is_only_mount(path)?)
    }

    fn tear_down(
        &self,
        id: &str,
        deadline: Instant,
        steps: impl FnOnce(&mut TearDown<'_, D>) -> Result<()>,
    ) -> Result<Success> {
        let (volume, done) = (self.volume(id, deadline)?, Success::new(Outcome::Unchanged));
        let (changes, device, orphans) = Default::default();
        let mut work = TearDown { node: self, volume, done, changes, device, orphans };
        match steps(&mut work) {
            Ok(()) => Ok(work.done),
            Err(error) => Err(work.changes.into_iter().fold(error, Error::leaving)),
        }
    }

    /// Detaches the volume if it has no mounts left. `mounted` is the device that was mounted,
    /// which is used if the driver does not know the location.
    pub(super) fn release(
        &self,
        volume_id: &str,
        location: &Location,
        mounted: Option<&Source>,
        deadline: Instant,
    ) -> Result<Outcome> {
        let is_attached = matches!(location, Location::Attached(_));
        let source = location.source().or(mounted);
        let Some(source) = source.filter(|it| is_attached || matches!(it, Source::Device(_)))
        else {
            return Ok(Outcome::Unchanged);
        };
        if !self.machine.mount_points(&source.whole())?.is_empty() {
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

    fn unstage(&mut self, staging: &Path) -> Result<()> {
        let device = staging.join(STAGED_DEVICE);
        if self.unmount(staging, true)? && self.unmount(&device, true)? {
            self.remove(&device)?;
            if is_swarm_staging(staging) {
                self.remove(staging)?;
            }
        }
        self.release()
    }

    /// Unmounts the volume's mounts from the top of `path`. Returns `false` if the path must not be
    /// removed, because it is a symlink or has another volume's mount.
    fn unmount(&mut self, path: &Path, mut must_flush: bool) -> Result<bool> {
        let machine = &self.node.machine;
        let mut first_inode = None;
        while let Some(top) = machine.top_mount(path)? {
            let first = *first_inode.get_or_insert(top.inode);
            let is_unknown = self.volume.location == Location::Unknown;
            let owner = match self.node.owner(path, &self.volume)? {
                // The top mount is assumed to be the volume, so a mount of something else is not.
                Owner::ThisVolume if is_unknown && top.inode != first => {
                    self.why_broken(path)?.map_or(Owner::OtherVolume, Owner::Broken)
                }
                owner => owner,
            };
            match owner {
                Owner::OtherVolume => return self.leave(path, &top).map(|()| false),
                Owner::ThisVolume if is_unknown => self.device = machine.device_at(path)?,
                Owner::ThisVolume => {}
                Owner::Broken(_) if !machine.origin(path, self.volume.id, false)?.is_lost => {}
                Owner::Orphan | Owner::Broken(_) => {
                    self.orphans.extend(machine.loop_device_at(path)?)
                }
            }
            if std::mem::take(&mut must_flush) {
                self.flush(path)?;
            }
            self.unmount_top(path, owner)?;
        }
        if machine.is_symlink(path)? {
            let text = "is a symbolic link, which was neither followed nor removed";
            self.done.report.push(finding_at(Severity::Warning, "target-is-symlink", path, text));
            return Ok(false);
        }
        Ok(true)
    }

    fn flush(&mut self, path: &Path) -> Result<()> {
        let Volume { id, deadline, .. } = self.volume;
        let Err(error) = self.node.driver.flush(id, path, deadline) else { return Ok(()) };
        // No later call could flush a broken mount, so it must not keep the volume on this node.
        if !matches!(self.why_broken(path), Ok(Some(_))) {
            return Err(error.during(format_args!("flush {}", printable(path))));
        }
        let text =
            format!("is broken, so what was written to it may not have been stored: {error}");
        self.done.report.push(finding_at(Severity::Warning, "not-flushed", path, &text));
        Ok(())
    }

    fn why_broken(&self, path: &Path) -> Result<Option<String>> {
        Ok(match self.node.machine.condition(path, self.volume.deadline)? {
            Condition::Broken(why) => Some(why),
            _ => None,
        })
    }

    fn unmount_top(&mut self, path: &Path, owner: Owner) -> Result<()> {
        let machine = &self.node.machine;
        let mut broken = if let Owner::Broken(why) = owner { Some(why) } else { None };
        let outcome = match machine.unmount(path, false) {
            Err(busy) if busy.kind() == ErrorKind::Busy => {
                if broken.is_none() {
                    broken = Some(self.why_broken(path)?.ok_or(busy)?);
                }
                // A lazy unmount is safe here: the users of a broken mount have nothing to lose.
                machine.unmount(path, true)?
            }
            other => other?,
        };
        if outcome.is_changed() {
            self.changed(format!("{} was unmounted", printable(path)));
        } else if machine.top_mount(path)?.is_some() {
            let message = format!("the mount at {} changed during the call", printable(path));
            return Err(Error::new(ErrorKind::Busy, message));
        }
        self.done.report.extend(broken.map(|why| removed_broken(path, &why)));
        Ok(())
    }

    /// Leaves another volume's mount at `path`. That is an error if it covers a mount of this
    /// volume.
    fn leave(&mut self, path: &Path, top: &TopMount) -> Result<()> {
        if !self.done.outcome.is_changed()
            && let Some(error) = self.volume.missing.take()
        {
            return Err(error.and(format_args!(
                "Nothing shows that the mount at {} belongs to this volume, so it was left \
                 mounted. Fix: if it does, restore the volume's files or unmount it by hand",
                printable(path)
            )));
        }
        if let Some(source) = self.volume.location.source() {
            let paths = [top.mount_point.clone(), top.mount_point.join(STAGED_DEVICE)];
            if self.node.machine.mount_points(source)?.iter().any(|it| paths.contains(it)) {
                let problem = "has only a part of this volume mounted, or another mount covers it";
                let fix = "stop the workload that uses the top mount there, or unmount it";
                return Err(Error::refusal(ErrorKind::Busy, "other-volume", path, problem, fix));
            }
        }
        let text = "has another volume, which was left mounted";
        self.done.report.push(finding_at(Severity::Warning, "other-volume", path, text));
        Ok(())
    }

    fn remove(&mut self, path: &Path) -> Result<()> {
        if self.node.machine.remove(path)?.is_changed() {
            self.changed(format!("{} was removed", printable(path)));
        }
        Ok(())
    }

    fn require_unused(&mut self) -> Result<()> {
        let is_unreachable = !self.volume.does_not_exist();
        if let Some(error) = self.volume.missing.take_if(|_| is_unreachable) {
            return Err(error);
        }
        if self.volume.location == Location::Unknown {
            let message = "the plugin cannot tell whether the volume is in use";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let source = self.volume.location.source();
        if let Some(source) = source {
            self.require_unmounted(source)?;
        }
        match names::is_distinctive(self.volume.id) {
            true => self.node.machine.require_no_mount_named_after(self.volume.id, source),
            false => Ok(()),
        }
    }

    fn require_unmounted(&self, source: &Source) -> Result<()> {
        // A volume that must be detached has its device to itself, whatever the subvolume.
        let is_attached = matches!(self.volume.location, Location::Attached(_));
        let used = if is_attached { source.whole() } else { source.clone() };
        if let Some(path) = self.node.machine.mount_points(&used)?.first() {
            let message = format!("the volume is still mounted at {}", printable(path));
            let finding = Finding::new(Severity::Error, "volume-in-use", message).with_path(path);
            let finding = finding.with_fix("stop the workloads that use it first");
            return Err(Error::from_finding(ErrorKind::Busy, finding));
        }
        match (source, &self.volume.location) {
            // For these, `release` checks the other namespaces.
            (Source::Device(_), _) | (_, Location::Attached(_)) => Ok(()),
            _ => self.node.machine.prepare_detach(source, self.volume.deadline),
        }
    }

    /// Detaches the volume, and the loop devices of its lost files, unless they are still mounted.
    fn release(&mut self) -> Result<()> {
        let (node, deadline) = (self.node, self.volume.deadline);
        if let Some(error) = &self.volume.missing
            && !self.volume.does_not_exist()
        {
            let message = format!("the plugin cannot tell whether the volume is attached: {error}");
            let finding = Finding::new(Severity::Warning, "not-detached", message);
            self.done.report.push(finding.with_fix("restore that filesystem, then retry"));
        }
        let (id, location) = (self.volume.id, self.volume.location.clone());
        if node.release(id, &location, self.device.as_ref(), deadline)?.is_changed() {
            self.changed("The volume was detached".to_owned());
        }
        // An earlier call may have unmounted them, and failed or been killed before it got here.
        if names::is_distinctive(id)
            && matches!(location, Location::Detached | Location::Attached(_))
        {
            self.orphans.extend(node.machine.loop_devices_of_deleted(id)?);
        }
        let mut orphans = std::mem::take(&mut self.orphans);
        orphans.sort_by(|one, other| one.path().cmp(other.path()));
        orphans.dedup();
        for orphan in orphans {
            let source = Source::device(orphan.path());
            if orphan.is_attached()? && node.machine.mount_points(&source)?.is_empty() {
                node.machine.prepare_detach(&source, deadline)?;
                orphan.detach(deadline)?;
                self.changed(format!("{} was detached", printable(orphan.path())));
            }
        }
        Ok(())
    }
}
