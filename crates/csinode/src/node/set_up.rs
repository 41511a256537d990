//! Staging and publishing.

use std::path::{Path, PathBuf};
use std::time::Instant;

use csipath::Role;
use nodekit_types::Finding;
use nodekit_types::text::{printable, shell_word};

use super::Node;
use super::call::Subject;
use super::owner::Owner;
use super::tear_down::removed_dead;
use crate::machine::interface::{Condition, DeviceNames, MountJob, OpenDevice};
use crate::types::paths::{PathKind, STAGED_DEVICE, validated};
use crate::types::secrets::whole_words;
use crate::wait::UNDO_TIME_LIMIT;
use crate::{Done, Driver, Error, ErrorKind, Location, Request, Result, Source, block};

/// Where a volume is to be mounted.
struct Destination<'a> {
    path: &'a Path,
    path_kind: PathKind,
    /// Whether a dead mount of the volume is there now.
    replaces: bool,
}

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
    /// A device is formatted if it is proved blank, validated, and grown if it is larger than its
    /// filesystem. A raw device is bound on the file `device` in the staging directory. A dead
    /// mount of the volume is replaced, and a mount of another source, kind or flags is a conflict.
    pub fn stage(
        &self,
        request: &Request,
        staging_path: impl AsRef<Path>,
        deadline: Instant,
    ) -> Result<Done> {
        let (request, staging) = (request.clone(), staging_path.as_ref().to_owned());
        let subject = Subject::new("stage", request.volume_id()).hiding(request.hidden());
        self.call(subject.at(&staging), deadline, move |node, _| {
            node.require_staging()?;
            let staging = validated("staging_target_path", &staging)?;
            let doubt = node.admit(&request, &staging, PathKind::Staging)?;
            let dead = match node.mounted(&staging)? {
                Some((_, seen)) if seen.is_block != request.is_block() => {
                    return Err(other_kind(ErrorKind::Conflict, &staging, &request));
                }
                Some((path, _)) => node.dead_mount(&request, &path, deadline)?,
                None => None,
            };
            let path = if request.is_block() { staging.join(STAGED_DEVICE) } else { staging };
            let to =
                Destination { path: &path, path_kind: PathKind::Staging, replaces: dead.is_some() };
            Ok(node.attach_and_mount(&request, &to, deadline)?.noting(doubt).noting(dead))
        })
    }

    /// `NodePublishVolume`: makes `target_path`, whose parent must exist, and mounts the volume on it.
    ///
    /// It is refused if the [`Host`](crate::Host) would not see the mount, or if the staging path
    /// does not hold this volume alive. A read-only publish is read-only in every namespace; for a
    /// raw device, the target is a read-only loop device over it. A dead mount of the volume is
    /// replaced, and a mount of another source, kind or flags is a conflict.
    pub fn publish(
        &self,
        request: &Request,
        target_path: impl AsRef<Path>,
        deadline: Instant,
    ) -> Result<Done> {
        let (request, target) = (request.clone(), target_path.as_ref().to_owned());
        let mut subject = Subject::new("publish", request.volume_id()).hiding(request.hidden());
        if let Some(staging) = request.staging_path.as_ref().filter(|_| self.staging) {
            subject = subject.at(staging);
        }
        self.call(subject.at(&target), deadline, move |node, _| {
            let target = validated("target_path", &target)?;
            request.options().and(request.group())?;
            let staging = node.staging.then(|| staging_path(&request, &target)).transpose()?;
            let doubt = node.admit(&request, &target, PathKind::Target)?;
            let dead = match node.machine.top_mount(&target)? {
                Some(seen) if seen.is_block != request.is_block() => {
                    return Err(other_kind(ErrorKind::Conflict, &target, &request));
                }
                Some(_) => node.dead_mount(&request, &target, deadline)?,
                None => None,
            };
            let to = Destination {
                path: &target,
                path_kind: PathKind::Target,
                replaces: dead.is_some(),
            };
            let done = match staging {
                Some(staging) => node.bind_staged(&request, &staging, &to, deadline)?,
                None => node.attach_and_mount(&request, &to, deadline)?,
            };
            Ok(done.noting(doubt).noting(dead))
        })
    }

    /// Refuses a request that cannot work at `path`, or gives a doubt about it.
    fn admit(
        &self,
        request: &Request,
        path: &Path,
        path_kind: PathKind,
    ) -> Result<Option<Finding>> {
        request.options().and(request.group())?;
        if self.machine.is_symlink(path)? {
            let fault = "is a symbolic link, which is not followed";
            let fix = "remove the link, or name the path that it leads to";
            return Err(Error::refusal(
                ErrorKind::InvalidInput,
                "target-is-symlink",
                path,
                fault,
                fix,
            ));
        }
        self.machine.check_path(path_kind, path, &self.policy, request.caller)
    }

    /// If the mount at `path` is a dead one of this volume, the finding for its replacement.
    fn dead_mount(
        &self,
        request: &Request,
        path: &Path,
        deadline: Instant,
    ) -> Result<Option<Finding>> {
        match self.machine.condition(path, deadline)? {
            Condition::Hung => Condition::Hung.require_healthy(path).map(|()| None),
            Condition::Broken(why) => {
                let volume = self.volume(request.volume_id(), deadline)?;
                if matches!(self.owner(path, &volume, deadline)?, Owner::Another) {
                    let fault = "holds a dead mount of another volume";
                    let fix = "unpublish or unstage that volume first";
                    return Err(Error::refusal(
                        ErrorKind::Conflict,
                        "other-volume",
                        path,
                        fault,
                        fix,
                    ));
                }
                Ok(Some(removed_dead(path, &why)))
            }
            _ => Ok(None),
        }
    }

    fn attach_and_mount(
        &self,
        request: &Request,
        to: &Destination<'_>,
        deadline: Instant,
    ) -> Result<Done> {
        let source = match self.driver.attach(request, deadline) {
            Ok(source) => source,
            Err(error) => return Err(self.undo_attach(request, error, false, None)),
        };
        let mut held = None;
        let mut mount = || {
            if request.is_block() && !matches!(source, Source::Device(_)) {
                let message = "it is not a device, so it cannot be given as a raw block volume";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            held = self.hold(request, &source, deadline)?;
            if to.path_kind == PathKind::Target {
                self.refuse_second_target(request, &source, None, to)?;
            }
            self.machine.mount(&to.job(request, &source, false, deadline))
        };
        mount().map_err(|error| {
            // The device is closed here, or it could not be detached.
            let names = held.map(|OpenDevice { names, .. }| names);
            self.undo_attach(request, error, true, names)
        })
    }

    /// Opens the volume's device, and then makes sure that it is still the volume's. Something else
    /// may have detached it in the meantime, and its number have passed to another.
    fn hold(
        &self,
        request: &Request,
        source: &Source,
        deadline: Instant,
    ) -> Result<Option<OpenDevice>> {
        let Some(held) = self.machine.hold(source)? else { return Ok(None) };
        let location = self.driver.locate(request.volume_id(), deadline)?;
        let is_the_volumes = match location.source() {
            Some(Source::Device(disk)) => block::number_at(disk.path())? == Some(held.number),
            _ => location == Location::Unknown,
        };
        if !is_the_volumes {
            let (node, fault) = (&held.names.node, "is no longer the volume's device");
            let fix = "call again, and find out what else detaches this node's volumes";
            return Err(Error::refusal(ErrorKind::Unavailable, "device-changed", node, fault, fix));
        }
        Ok(Some(held))
    }

    fn undo_attach(
        &self,
        request: &Request,
        error: Error,
        is_attached: bool,
        device: Option<DeviceNames>,
    ) -> Error {
        const ATTACHING: &str = "the attaching of the volume";
        // The work may yet make its mount, and the orchestrator knows to call again.
        if error.kind() == ErrorKind::StillRunning {
            return if is_attached { error.keeping(ATTACHING) } else { error };
        }
        // Someone else has attached it, in a way that does not suit the driver.
        if error.kind() == ErrorKind::Busy && !is_attached {
            return error;
        }
        let (id, deadline) = (request.volume_id(), Instant::now() + UNDO_TIME_LIMIT);
        let location = self.driver.locate(id, deadline);
        if location.is_err() && !is_attached {
            return error;
        }
        let released = location.and_then(|at| self.release(id, &at, None, deadline));
        let is_still_mounted = released.as_ref().is_ok_and(|outcome| !outcome.is_changed());
        let error = match device {
            Some(device) if !is_still_mounted => without_device(error, &device),
            _ => error,
        };
        match released {
            Ok(_) => error,
            Err(also) => error.leaving(ATTACHING.to_owned(), also),
        }
    }

    fn bind_staged(
        &self,
        request: &Request,
        staging: &Path,
        to: &Destination<'_>,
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
        if !(condition == Condition::ReadOnly && request.is_read_only()) {
            condition.require_healthy(&staged)?;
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
        let _held = self.hold(request, &source, deadline)?;
        let known = location.source().unwrap_or(&source);
        self.refuse_second_target(request, known, Some(&staged), to)?;
        self.machine.mount(&to.job(request, &source, true, deadline))
    }

    fn refuse_second_target(
        &self,
        request: &Request,
        source: &Source,
        staged: Option<&Path>,
        to: &Destination<'_>,
    ) -> Result<()> {
        let mode = request.capability().access_mode();
        if self.driver.allows_several_targets(mode)
            || (!to.replaces && self.machine.top_mount(to.path)?.is_some())
        {
            return Ok(());
        }
        let is_staging = |path: &Path| {
            csipath::parse(path).first().is_some_and(|reading| reading.role() == Role::Staging)
        };
        let others =
            self.machine.mount_points(source, staged.or(to.replaces.then_some(to.path)))?;
        others.iter().find(|path| !is_staging(path)).map_or(Ok(()), |other| {
            let fault = format!("already has the volume, and {mode} allows one target");
            let fix = "stop the other workload, or use an access mode that allows several";
            Err(Error::refusal(ErrorKind::Precondition, "second-target", other, fault, fix))
        })
    }
}

impl<'a> Destination<'a> {
    fn job(
        &self,
        request: &'a Request,
        source: &'a Source,
        from_staging: bool,
        deadline: Instant,
    ) -> MountJob<'a> {
        let Self { path, path_kind, replaces } = *self;
        MountJob { request, source, path, path_kind, from_staging, replaces, deadline }
    }
}

/// Takes the name of a device that has been detached out of `error`. It may be another volume's by the
/// time that someone follows the fix.
fn without_device(error: Error, device: &DeviceNames) -> Error {
    let node = printable(&device.node).to_string();
    let replace = |text: &str, name: &str| {
        let mut replaced = text.to_owned();
        for at in whole_words(text, &node).collect::<Vec<_>>().into_iter().rev() {
            replaced.replace_range(at..at + node.len(), name);
        }
        replaced
    };
    if let Some(file) = &device.file {
        let name = shell_word(file).to_string();
        let path = |path: &Path| if path == device.node { file.clone() } else { path.to_owned() };
        return error.rewritten(|text| replace(text, &name), path);
    }
    let fix = error.finding().and_then(Finding::fix).unwrap_or_default().to_owned();
    if whole_words(&fix, &node).next().is_none() {
        return error;
    }
    let new = format!("attach the volume by hand as DEVICE; {}", replace(&fix, "DEVICE"));
    error.rewritten(|text| text.replace(&fix, &new), Path::to_owned)
}

fn staging_path(request: &Request, target: &Path) -> Result<PathBuf> {
    let Some(path) = request.staging_path.as_ref().filter(|path| !path.as_os_str().is_empty())
    else {
        let message = "staging_target_path is missing, and this plugin stages its volumes";
        return Err(Error::new(ErrorKind::Precondition, message));
    };
    let path = validated("staging_target_path", path)?;
    if path.starts_with(target) || target.starts_with(&path) {
        return Err(Error::invalid("one of target_path and staging_target_path holds the other"));
    }
    Ok(path)
}
