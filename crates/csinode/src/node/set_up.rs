//! `NodeStageVolume` and `NodePublishVolume`.

use std::path::{Path, PathBuf};
use std::time::Instant;

use csipath::Role;
use nodekit_types::Finding;
use nodekit_types::text::{printable, shell_word};

use super::call::Subject;
use super::owner::Owner;
use super::service::Node;
use super::tear_down::removed_broken;
use crate::machine::interface::{Condition, DeviceNames, MountJob, OpenDevice, TopMount};
use crate::types::advice;
use crate::types::paths::{PathKind, STAGED_DEVICE, validated};
use crate::types::secrets::whole_words;
use crate::wait::UNDO_TIME_LIMIT;
use crate::{Driver, Error, ErrorKind, Location, Request, Result, Source, Success};

fn other_access_type(kind: ErrorKind, path: &Path, request: &Request) -> Error {
    let problem = match request.is_block() {
        true => "has a mount volume, not a block volume",
        false => "has a block volume, not a mount volume",
    };
    let fix = "request the same access type, or stop the workloads that use the volume first";
    Error::refusal(kind, "other-access-type", path, problem, fix)
}

/// What a publish finds at its staging path.
struct Staged {
    location: Location,
    /// The mount point, which for a block volume is a file in the staging directory.
    path: PathBuf,
    top: TopMount,
    condition: Condition,
}

impl<D: Driver> Node<D> {
    /// `NodeStageVolume`: attaches the volume and mounts it at `staging_path`. That directory must
    /// exist, except under Docker Swarm. See [`Node`] for an example.
    ///
    /// A device is formatted if it is provably blank. Otherwise its filesystem is checked, and
    /// grown if the device is larger. A block volume is bind-mounted on the file `device` in the
    /// staging directory. A write-protected source is staged read-only. A broken mount of the
    /// volume is replaced.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Conflict`]: the path has a mount with another source, access type or flags.
    /// - [`ErrorKind::Precondition`]: the directory is missing, kubelet or Nomad would not see the
    ///   mount, a tool is missing, or the device contains other data or a damaged filesystem.
    ///   [`Error::finding`] has the code and the fix.
    /// - [`ErrorKind::Busy`]: the device is in use in an incompatible way.
    /// - [`ErrorKind::Unimplemented`]: [`staging`](Self::staging) is turned off.
    /// - The [errors of every call](Node#errors-of-every-call).
    #[doc(alias("NodeStageVolume", "FormatAndMount"))]
    pub fn stage(
        &self,
        request: &Request,
        staging_path: impl AsRef<Path>,
        deadline: Instant,
    ) -> Result<Success> {
        let (request, staging) = (request.clone(), staging_path.as_ref().to_owned());
        let subject = Subject::new("stage", request.volume_id(), request.secrets_to_mask());
        self.call(subject.at(&staging), deadline, move |node, _| {
            node.require_staging()?;
            let staging = validated("staging_target_path", &staging)?;
            node.stage_at(request, &staging, deadline)
        })
    }

    fn job<'a>(
        &self,
        request: &'a Request,
        path: &'a Path,
        kind: PathKind,
        deadline: Instant,
    ) -> MountJob<'a> {
        let group_policy = self.driver.group_policy(request);
        MountJob { group_policy, ..MountJob::new(request, path, kind, deadline) }
    }

    fn stage_at(&self, mut request: Request, staging: &Path, deadline: Instant) -> Result<Success> {
        (request.staging_path, request.target_path) = (Some(staging.to_owned()), None);
        let job = self.job(&request, staging, PathKind::Staging, deadline);
        let warning = self.check_destination(&job)?;
        let broken = match self.mounted(staging)? {
            Some((_, top)) if top.is_block != request.is_block() => {
                return Err(other_access_type(ErrorKind::Conflict, staging, &request));
            }
            Some((path, _)) => self.broken_mount(&job, &path)?,
            None => None,
        };
        let device = staging.join(STAGED_DEVICE);
        let path = if request.is_block() { &device } else { staging };
        let job = MountJob { path, replaces: broken.is_some(), ..job };
        Ok(self.attach_and_mount(&job)?.with_findings(warning).with_findings(broken))
    }

    /// `NodePublishVolume`: creates `target_path`, whose parent must exist, and mounts the volume
    /// on it. See [`Node`] for an example.
    ///
    /// A read-only publish is read-only in every namespace. For a block volume, the target is then
    /// a read-only loop device over the volume.
    ///
    /// A broken mount of the volume is replaced. A network or FUSE volume is first staged again, if
    /// it needs that and [`Driver::restage`] agrees. Running containers then get it back too.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::Conflict`]: the target has a mount with another source, access type or flags.
    /// - [`ErrorKind::Precondition`]: the [`Host`](crate::Host) would not see the mount, the
    ///   staging path has no healthy mount of this volume, or the access mode forbids a second
    ///   target. [`Error::finding`] has the code and the fix.
    /// - Without staging, the errors that [`stage`](Self::stage) gives for a device.
    /// - The [errors of every call](Node#errors-of-every-call).
    #[doc(alias = "NodePublishVolume")]
    pub fn publish(
        &self,
        request: &Request,
        target_path: impl AsRef<Path>,
        deadline: Instant,
    ) -> Result<Success> {
        let (mut request, target) = (request.clone(), target_path.as_ref().to_owned());
        let mut subject = Subject::new("publish", request.volume_id(), request.secrets_to_mask());
        if let Some(staging) = request.staging_path.as_ref().filter(|_| self.staging) {
            subject = subject.at(staging);
        }
        self.call(subject.at(&target), deadline, move |node, _| {
            let target = validated("target_path", &target)?;
            request.options().and(request.group())?;
            let is_staged = node.staging && !(node.inline_volumes && request.is_inline());
            let staging = is_staged.then(|| staging_path(&request, &target)).transpose()?;
            (request.staging_path, request.target_path) = (staging.clone(), Some(target.clone()));
            let job = node.job(&request, &target, PathKind::Target, deadline);
            let warning = node.check_destination(&job)?;
            let broken = match node.machine.top_mount(&target)? {
                Some(top) if top.is_block != request.is_block() => {
                    return Err(other_access_type(ErrorKind::Conflict, &target, &request));
                }
                Some(_) => node.broken_mount(&job, &target)?,
                None => None,
            };
            let job = MountJob { replaces: broken.is_some(), ..job };
            let done = match staging {
                Some(staging) => node.publish_staged(&job, &staging)?,
                None => node.attach_and_mount(&job)?,
            };
            Ok(done.with_findings(warning).with_findings(broken))
        })
    }

    /// Fails if the job cannot work at its path. Returns a warning if the host may not see the
    /// mount.
    fn check_destination(&self, job: &MountJob<'_>) -> Result<Option<Finding>> {
        job.request.options().and(job.request.group())?;
        if self.machine.is_symlink(job.path)? {
            let (kind, problem) = (ErrorKind::InvalidInput, "is a symlink, which is not followed");
            let fix = "remove the link, or use the path that it points to";
            return Err(Error::refusal(kind, "target-is-symlink", job.path, problem, fix));
        }
        self.machine.check_path(job, &self.policy)
    }

    /// If `path` has a broken mount of this volume, returns the finding that reports its
    /// replacement.
    fn broken_mount(&self, job: &MountJob<'_>, path: &Path) -> Result<Option<Finding>> {
        match self.machine.condition(path, job.deadline)? {
            Condition::Hung => Condition::Hung.require_healthy(path).map(|()| None),
            Condition::Broken(why) => {
                let volume = self.volume(job.request.volume_id(), job.deadline)?;
                if matches!(self.owner(path, &volume)?, Owner::OtherVolume) {
                    let problem = "has a broken mount of another volume";
                    let fix = "stop the workloads that use that volume first";
                    return Err(Error::conflict("other-volume", path, problem, fix));
                }
                Ok(Some(removed_broken(path, &why)))
            }
            _ => Ok(None),
        }
    }

    fn attach_and_mount(&self, job: &MountJob<'_>) -> Result<Success> {
        let request = job.request;
        let source = match self.driver.attach(request, job.deadline) {
            Ok(source) => source,
            Err(error) => return Err(self.undo_attach(request, error, false, None)),
        };
        let mut held = None;
        let mut mount = || {
            if request.is_block() && !matches!(source, Source::Device(_)) {
                let message = "it is not a device, so it cannot be used as a block volume";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            held = self.hold(job, &source)?;
            if job.path_kind == PathKind::Target {
                self.refuse_second_target(job, &source, None)?;
            }
            self.machine.mount(job, &source)
        };
        mount().map_err(|error| {
            // Close the device now. It cannot be detached while it is open.
            let names = held.map(|OpenDevice { names, .. }| names);
            self.undo_attach(request, error, true, names)
        })
    }

    /// Opens the volume's device, and then checks that it still belongs to the volume. Something
    /// else may have detached it in the meantime, and its number may have been reused.
    fn hold(&self, job: &MountJob<'_>, source: &Source) -> Result<Option<OpenDevice>> {
        let Some(held) = self.machine.hold(source)? else { return Ok(None) };
        let location = self.driver.locate(job.request.volume_id(), job.deadline)?;
        let is_same_device = match location.source() {
            Some(Source::Device(disk)) => held.is_at(disk.path())?,
            _ => location == Location::Unknown,
        };
        if !is_same_device {
            let (kind, node) = (ErrorKind::Unavailable, &held.names.node);
            let problem = "is no longer the volume's device";
            let fix = "retry, and find out what else detaches this node's volumes";
            return Err(Error::refusal(kind, "device-changed", node, problem, fix));
        }
        Ok(Some(held))
    }

    /// Detaches the volume after a failed stage or publish, where that is safe.
    fn undo_attach(
        &self,
        request: &Request,
        error: Error,
        is_attached: bool,
        device: Option<DeviceNames>,
    ) -> Error {
        const ATTACHED: &str = "The volume is still attached";
        // The mount may still complete, and the orchestrator will retry.
        if error.kind() == ErrorKind::StillRunning {
            return if is_attached { error.leaving(ATTACHED) } else { error };
        }
        // Someone else has attached the volume, in a way that the driver cannot use.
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
        error.unless_undone(ATTACHED, released)
    }

    /// Publishes from the staging path, after staging again if that is broken.
    fn publish_staged(&self, job: &MountJob<'_>, staging: &Path) -> Result<Success> {
        let staged = self.staged(job, staging)?;
        let request = match staged.condition {
            Condition::Broken(_) => self.request_to_restage(job, &staged.top, &staged.condition)?,
            _ => None,
        };
        let Some(request) = request else { return self.bind_staged(job, staging, staged) };
        let secrets = request.secrets_to_mask();
        let done = self.stage_at(request, staging, job.deadline).map_err(|error| {
            let error = secrets.hide(error, job.request.volume_id(), &[staging.to_owned()]);
            error.during(format_args!("replace the broken mount at {}", printable(staging)))
        })?;
        match self.staged(job, staging).and_then(|it| self.bind_staged(job, staging, it)) {
            Ok(published) => Ok(done.and(published)),
            Err(error) => Err(error.leaving("The volume was staged again")),
        }
    }

    fn staged(&self, job: &MountJob<'_>, staging: &Path) -> Result<Staged> {
        let location = self.driver.locate(job.request.volume_id(), job.deadline)?;
        let Some((path, top)) = self.mounted(staging)? else {
            let problem = "is not a mount point, so the workload would write to the node's disk";
            return Err(Error::precondition(
                "not-staged",
                staging,
                problem,
                advice::mount_again(staging),
            ));
        };
        let condition = self.machine.condition(&path, job.deadline)?;
        Ok(Staged { location, path, top, condition })
    }

    fn bind_staged(&self, job: &MountJob<'_>, staging: &Path, staged: Staged) -> Result<Success> {
        let (request, Staged { location, path: staged, top, condition }) = (job.request, staged);
        let refuse = |code, problem, fix| Err(Error::precondition(code, staging, problem, fix));
        if !(condition == Condition::ReadOnly && request.is_read_only()) {
            condition.require_healthy(&staged)?;
        }
        if !self.is_volume(&staged, &location)? {
            let fix = "give each volume a staging path of its own";
            return refuse("other-volume", "has another volume mounted", fix);
        }
        if top.is_block != request.is_block() {
            return Err(other_access_type(ErrorKind::Precondition, staging, request));
        }
        if top.is_read_only && !request.is_read_only() {
            let fix =
                "give the workload the volume read-only, or stop its readers on this node first";
            return refuse("volume-read-only", "is staged read-only", fix);
        }
        let device = if top.is_block { self.machine.device_at(&staged)? } else { None };
        let source = device.unwrap_or_else(|| Source::Directory(staged.clone()));
        let _held = self.hold(job, &source)?;
        self.refuse_second_target(job, location.source().unwrap_or(&source), Some(&staged))?;
        // A share's name may not tell its mounts from those of other volumes, but its device does.
        if matches!(location.source(), Some(Source::Share(_))) {
            self.refuse_second_target(job, &source, Some(&staged))?;
        }
        self.machine.mount(&MountJob { from_staging: true, ..*job }, &source)
    }

    /// Refuses to publish at a second target if the access mode allows only one.
    fn refuse_second_target(
        &self,
        job: &MountJob<'_>,
        source: &Source,
        staged: Option<&Path>,
    ) -> Result<()> {
        let mode = job.request.capability().access_mode();
        if self.driver.allows_several_targets(mode)
            || (!job.replaces && self.machine.top_mount(job.path)?.is_some())
        {
            return Ok(());
        }
        let is_staging = |path: &Path| {
            csipath::parse(path).first().is_some_and(|reading| reading.role() == Role::Staging)
        };
        let except: Vec<_> = staged.into_iter().chain(job.replaces.then_some(job.path)).collect();
        let others = self.machine.other_mount_points(source, &except)?;
        let Some(other) = others.iter().find(|path| !is_staging(path)) else { return Ok(()) };
        let problem = format!("already has the volume mounted, and {mode} allows only one target");
        let fix = "stop the other workload, or use an access mode that allows several";
        Err(Error::precondition("second-target", other, &problem, fix))
    }
}

/// Removes the name of a detached device from `error`. By the time someone applies the fix, that
/// name may belong to another volume.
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
    let Some(path) = request.staging_target_path() else {
        let message = match request.is_inline() {
            true => "it is an inline volume, and this plugin does not serve those",
            false => "staging_target_path is missing, and this plugin stages its volumes",
        };
        return Err(Error::new(ErrorKind::Precondition, message));
    };
    let path = validated("staging_target_path", path)?;
    if path.starts_with(target) || target.starts_with(&path) {
        return Err(Error::invalid("target_path and staging_target_path must not be nested"));
    }
    Ok(path)
}
