//! Staging and publishing.

use std::path::Path;
use std::time::{Duration, Instant};

use csipath::Role;
use nodekit_types::Finding;

use super::{Node, STAGED_DEVICE, checked};
use crate::machine::{Condition, Job, Place, Removal};
use crate::{Done, Driver, Error, ErrorKind, Request, Result, Source};

/// How long undoing a failed call may take, even past its deadline.
const UNDO: Duration = Duration::from_secs(10);

fn kind_name(is_block: bool) -> &'static str {
    if is_block { "a raw block device" } else { "a filesystem" }
}

fn other_kind(kind: ErrorKind, path: &Path, request: &Request) -> Error {
    let (has, wanted) = (kind_name(!request.is_block()), kind_name(request.is_block()));
    let fix = "ask for the same access type, or unpublish and unstage the volume first";
    Error::refusal(kind, "other-access-type", path, format!("holds {has}, not {wanted}"), fix)
}

impl<D: Driver> Node<D> {
    /// `NodeStageVolume`: attaches the volume and mounts it at `staging_path`, which must exist
    /// unless it is Swarm's.
    ///
    /// A device is formatted if it is proved blank, checked, and grown if it is larger than its
    /// filesystem. A raw device is bound on the file `device` in the staging directory. A dead
    /// mount there is replaced; a live one of another source, kind or flags is a conflict.
    pub fn stage(
        &self,
        request: &Request,
        staging_path: impl AsRef<Path>,
        deadline: Instant,
    ) -> Result<Done> {
        let stage = || {
            self.require_staging()?;
            let staging = checked("staging_target_path", staging_path.as_ref())?;
            request.options().and(request.group())?;
            let doubt =
                self.machine.admit(Place::Staging, &staging, &self.sight, request.caller)?;
            let mut cleared = None;
            if let Some((path, seen)) = self.mounted(&staging)? {
                cleared = self.clear_if_dead(&path, path != staging, deadline)?;
                if cleared.is_none() && seen.is_block != request.is_block() {
                    return Err(other_kind(ErrorKind::Conflict, &staging, request));
                }
            }
            let path = if request.is_block() { staging.join(STAGED_DEVICE) } else { staging };
            let done = self.attach_and_mount(request, &path, Place::Staging, deadline)?;
            Ok(done.noting(doubt).noting(cleared))
        };
        let result = self.call("stage", request.volume_id(), deadline, stage);
        result.map_err(|error| error.without(&request.hidden()))
    }

    /// `NodePublishVolume`: makes `target_path`, whose parent must exist, and mounts the volume on it.
    ///
    /// It is refused if the [`Host`](crate::Host) would not see the mount, or if the staging path
    /// does not hold this volume alive. A read-only publish is read-only in every namespace; for a
    /// raw device, the target is a read-only loop device over it. A dead mount at the target is
    /// replaced; a live one of another source, kind or flags is a conflict.
    pub fn publish(
        &self,
        request: &Request,
        target_path: impl AsRef<Path>,
        deadline: Instant,
    ) -> Result<Done> {
        let publish = || {
            let target = checked("target_path", target_path.as_ref())?;
            request.options().and(request.group())?;
            let staging = self.staging.then(|| staging_path(request, &target)).transpose()?;
            let doubt = self.machine.admit(Place::Target, &target, &self.sight, request.caller)?;
            let mut cleared = None;
            if let Some(seen) = self.machine.look(&target)? {
                cleared = self.clear_if_dead(&target, true, deadline)?;
                if cleared.is_none() && seen.is_block != request.is_block() {
                    return Err(other_kind(ErrorKind::Conflict, &target, request));
                }
            }
            let done = match staging {
                Some(staging) => self.bind_staged(request, &staging, &target, deadline)?,
                None => self.attach_and_mount(request, &target, Place::Target, deadline)?,
            };
            Ok(done.noting(doubt).noting(cleared))
        };
        let result = self.call("publish", request.volume_id(), deadline, publish);
        result.map_err(|error| error.without(&request.hidden()))
    }

    fn attach_and_mount(
        &self,
        request: &Request,
        path: &Path,
        place: Place,
        deadline: Instant,
    ) -> Result<Done> {
        let attached = self.driver.attach(request, deadline);
        let is_attached = attached.is_ok();
        let mounted = attached.and_then(|source| {
            if request.is_block() && !matches!(source, Source::Device(_)) {
                let message = "it is not a device, so it cannot be given as a raw block volume";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            if place == Place::Target {
                self.refuse_second_target(request, &source, None, path)?;
            }
            let from_staging = false;
            self.machine.mount(&Job {
                request,
                source: &source,
                path,
                place,
                from_staging,
                deadline,
            })
        });
        mounted.map_err(|error| {
            // The work may yet make its mount, and the orchestrator knows to call again.
            if error.kind() == ErrorKind::StillRunning {
                return error;
            }
            let deadline = Instant::now() + UNDO;
            let location = self.driver.locate(request.volume_id(), deadline);
            if location.is_err() && !is_attached {
                return error;
            }
            match location.and_then(|at| self.release(request.volume_id(), &at, None, deadline)) {
                Ok(_) => error,
                Err(also) => error.leaving("the attaching of the volume".to_owned(), also),
            }
        })
    }

    fn bind_staged(
        &self,
        request: &Request,
        staging: &Path,
        target: &Path,
        deadline: Instant,
    ) -> Result<Done> {
        let refuse = |code, fault: &str, fix: &str| {
            Err(Error::refusal(ErrorKind::Precondition, code, staging, fault, fix))
        };
        let location = self.driver.locate(request.volume_id(), deadline)?;
        let Some((staged, seen)) = self.mounted(staging)? else {
            let fault = "has nothing mounted on it, so the workload would write to the node's disk";
            return refuse("not-staged", fault, "stage the volume first");
        };
        let condition = self.machine.condition(&staged, deadline)?;
        let can_be_read = condition == Condition::Frozen && request.is_read_only();
        if let Some(fault) = condition.fault(&staged).filter(|_| !can_be_read) {
            let hung = condition == Condition::Hung;
            let kind = if hung { ErrorKind::Unavailable } else { ErrorKind::Precondition };
            return Err(Error::from_finding(kind, fault));
        }
        if !self.is_volume(&staged, &location)? {
            let fix = "give each volume a staging path of its own";
            return refuse("other-volume", "holds another volume", fix);
        }
        if seen.is_block != request.is_block() {
            return Err(other_kind(ErrorKind::Precondition, staging, request));
        }
        if seen.is_read_only && !request.is_read_only() {
            let fix = "publish it read-only, or stage it for writing";
            return refuse("volume-read-only", "is staged read-only", fix);
        }
        let device = if seen.is_block { self.machine.device_at(&staged)? } else { None };
        let source = device.unwrap_or_else(|| Source::Directory(staged.clone()));
        let known = location.source().unwrap_or(&source);
        self.refuse_second_target(request, known, Some(&staged), target)?;
        let (path, place, from_staging) = (target, Place::Target, true);
        self.machine.mount(&Job { request, source: &source, path, place, from_staging, deadline })
    }

    fn refuse_second_target(
        &self,
        request: &Request,
        source: &Source,
        staged: Option<&Path>,
        target: &Path,
    ) -> Result<()> {
        let mode = request.capability().access_mode();
        if self.driver.allows_several_targets(mode) || self.machine.look(target)?.is_some() {
            return Ok(());
        }
        let is_staging = |path: &Path| {
            csipath::parse(path).first().is_some_and(|reading| reading.role() == Role::Staging)
        };
        let others = self.machine.mount_points(source, staged)?;
        others.iter().find(|path| !is_staging(path)).map_or(Ok(()), |other| {
            let fault = format!("already has the volume, and {mode} allows one target");
            let fix = "stop the other workload, or use an access mode that allows several";
            Err(Error::refusal(ErrorKind::Precondition, "second-target", other, fault, fix))
        })
    }

    /// Unmounts `path` if its server or device has gone, and then gives a finding that says so.
    pub(super) fn clear_if_dead(
        &self,
        path: &Path,
        remove_path: bool,
        deadline: Instant,
    ) -> Result<Option<Finding>> {
        let condition = self.machine.condition(path, deadline)?;
        match (&condition, condition.fault(path)) {
            (Condition::Dead(why), _) => {
                let unmount = |lazy| {
                    self.machine.unmount(path, Removal { remove_path, lazy }, deadline).map(drop)
                };
                // Those who still hold a dead mount have nothing left to lose.
                match unmount(false) {
                    Err(error) if error.kind() == ErrorKind::Busy => unmount(true)?,
                    other => other?,
                }
                Ok(Some(super::tear_down::removed_dead(path, why)))
            }
            (Condition::Hung, Some(fault)) => {
                Err(Error::from_finding(ErrorKind::Unavailable, fault))
            }
            _ => Ok(None),
        }
    }
}

fn staging_path(request: &Request, target: &Path) -> Result<std::path::PathBuf> {
    let Some(path) = request.staging_path.as_ref().filter(|path| !path.as_os_str().is_empty())
    else {
        let message = "staging_target_path is missing, and this plugin stages its volumes";
        return Err(Error::new(ErrorKind::Precondition, message));
    };
    let path = checked("staging_target_path", path)?;
    if path.starts_with(target) || target.starts_with(&path) {
        return Err(Error::invalid("one of target_path and staging_target_path holds the other"));
    }
    Ok(path)
}
