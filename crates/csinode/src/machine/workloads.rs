//! Finding and replacing the broken mounts of a volume that propagation does not reach in running
//! containers: those that are private, and those of a subdirectory.
//!
//! They are known by the device number of a broken mount at the target. The kernel gives that
//! number to no other filesystem while any mount of the broken one exists.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Instant;

use mountns::shared::{self, Diagnosis, Fault, MountFacts, directory_of};
use mountns::{
    Bind, Device, FlagChange, Mount, MountId, MountStatus, MountTable, Namespace, PeerGroup,
    ProcessInfo, Propagation, Remount, Target, Unmount,
};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Outcome, Severity};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::stack;
use crate::{Error, ErrorKind, Result, Success, wait};

/// A broken mount in another namespace.
pub(super) struct WorkloadMount {
    process: ProcessInfo,
    id: MountId,
    mount_point: PathBuf,
    /// The path of its root within the volume.
    directory: PathBuf,
    flags: FlagChange,
    is_stacked: bool,
    /// The device of the mount that it covers, if that is another filesystem's.
    beneath: Option<Device>,
    /// Why a bind mount of the volume cannot stand in for it.
    obstacle: Option<&'static str>,
}

/// Returns the containers' mounts of the broken mounts that are beneath the top mount at `target`,
/// and with `is_top_broken` of that one too. A mount that propagation will cover is left out.
pub(super) fn find(
    target: &Path,
    is_top_broken: bool,
    deadline: Instant,
) -> Result<Vec<WorkloadMount>> {
    let top = MountStatus::of(target)?;
    if !stack::is_remote(&top) || !(is_top_broken || stack::is_on_another(&top, target)?) {
        return Ok(Vec::new());
    }
    let table = MountTable::current()?;
    let layers = stack::layers(&table, &top);
    let leaving = layers.first().filter(|_| is_top_broken && layers.len() >= stack::MAX_HEIGHT);
    let group_of = |mount: Mount<'_>| mount.propagation().peer_group();
    let mut staying: HashSet<_> = table.iter().filter_map(group_of).collect();
    staying.retain(|group| Some(*group) != leaving.copied().and_then(group_of));
    let of_volume = layers.iter().take_while(|it| it.source() == layers[0].source());
    let broken: Vec<_> = of_volume.skip(usize::from(!is_top_broken)).collect();
    // A full stack has lost mounts, and with them the proof that their device was this volume's.
    let may_be_of_lost_layer = |mount: Mount<'_>| {
        layers.len() >= stack::MAX_HEIGHT
            && (mount.fs_type(), mount.source()) == (layers[0].fs_type(), layers[0].source())
            && table.on_device(mount.device()).next().is_none()
    };

    // Process 1 is the host's, and the host's mounts are the orchestrator's.
    let tables = shared::other_mount_tables()?;
    let (host, containers): (Vec<_>, Vec<_>) = tables.iter().partition(|it| it.0.pid() == 1);
    let host: Vec<_> = host.into_iter().map(|it| &it.1).chain([&table]).collect();
    let host_groups: HashSet<_> =
        host.iter().flat_map(|it| it.iter()).filter_map(group_of).collect();
    // A sidecar shares the host's directories, and a service with a namespace has shared copies.
    let is_of_host = |mount: Mount<'_>| {
        let mut originals = host.iter().flat_map(|it| it.on_device(mount.device()));
        let in_group =
            mount.parent().and_then(group_of).is_some_and(|it| host_groups.contains(&it));
        group_of(mount).is_some()
            && (in_group || originals.any(|it| it.mount_point() == mount.mount_point()))
    };

    let mut found = Vec::new();
    for (process, theirs) in containers {
        for mount in theirs.iter() {
            let directory = match broken.iter().find(|it| it.device() == mount.device()) {
                Some(layer) => match directory_of(mount).strip_prefix(directory_of(**layer)) {
                    Ok(directory) if !will_be_covered(mount, **layer, &staying) => Some(directory),
                    _ => continue,
                },
                None if may_be_of_lost_layer(mount) => None,
                None => continue,
            };
            if !is_of_host(mount)
                && mount.covered_by().is_none()
                && is_broken(process, mount, deadline)?
            {
                found.push(WorkloadMount::new(process, mount, directory));
            }
        }
    }
    Ok(found)
}

/// Whether `mount` gets a copy of the next mount on a target, and that copy can stand in for it.
/// The copy has the flags of the target, which `layer` shows, and hides the mounts inside `mount`.
fn will_be_covered(mount: Mount<'_>, layer: Mount<'_>, senders: &HashSet<PeerGroup>) -> bool {
    let groups = [mount.propagation().peer_group(), mount.propagation().master()];
    groups.iter().flatten().any(|group| senders.contains(group))
        && directory_of(mount) == directory_of(layer)
        && layer.flags().contains(mount.flags())
        && mount.children().next().is_none()
}

fn is_broken(process: &ProcessInfo, mount: Mount<'_>, deadline: Instant) -> Result<bool> {
    let mut path = std::ffi::OsString::from(format!("/proc/{}/root", process.pid()));
    path.push(mount.mount_point());
    let diagnosis =
        MountFacts::from_row(mount).diagnose(path.as_ref(), wait::at_most(10, deadline));
    Ok(matches!(diagnosis?, Diagnosis::Broken(Fault::StorageLost(_) | Fault::SourceDeleted)))
}

/// Replaces each mount with a bind mount from `volume`, which is a mount that works.
///
/// A mount that cannot be replaced gives a warning, unless a retry could succeed.
pub(super) fn replace_all(mounts: &[WorkloadMount], volume: &Path) -> Result<Success> {
    let mut done = Success::new(Outcome::Unchanged);
    for mount in mounts {
        match mount.replace(volume) {
            Ok(Outcome::Changed) => {
                done.outcome = Outcome::Changed;
                done.report.push(mount.finding(
                    Severity::Info,
                    "workload-mount-replaced",
                    "was replaced",
                ));
            }
            Ok(_) => {}
            Err(error) if is_worth_retrying(&error) => return Err(after_replacing(error, &done)),
            Err(error) => {
                done.report.push(mount.still_broken(Severity::Warning, &format!(": {error}")))
            }
        }
    }
    Ok(done)
}

/// Records in `error` what [`replace_all`] has changed.
pub(super) fn after_replacing(error: Error, done: &Success) -> Error {
    match done.outcome.is_changed() {
        true => error.leaving("Broken mounts in containers were replaced"),
        false => error,
    }
}

fn is_worth_retrying(error: &Error) -> bool {
    let errno = error.errno().map(Errno::from_raw_os_error);
    !error.not_undone().is_empty()
        || errno
            .is_some_and(|it| shared::is_transient(it) || matches!(it, Errno::IO | Errno::NOSPC))
}

impl WorkloadMount {
    /// `directory` is `None` if only the mount's source suggests that it is of the volume.
    fn new(process: &ProcessInfo, mount: Mount<'_>, directory: Option<&Path>) -> Self {
        let obstacle = match () {
            () if directory.is_none() => Some("only its source shows that it is of this volume"),
            () if mount.is_id_mapped() => Some("it is ID-mapped"),
            () if mount.children().next().is_some() => Some("other mounts are inside it"),
            () => None,
        };
        Self {
            process: process.clone(),
            id: mount.id(),
            mount_point: mount.mount_point().to_owned(),
            directory: directory.map(Path::to_owned).unwrap_or_default(),
            flags: FlagChange::new().set(mount.flags()).atime(mount.atime()),
            is_stacked: stack::beneath(mount).is_some(),
            beneath: stack::beneath(mount).map(Mount::device).filter(|it| *it != mount.device()),
            obstacle,
        }
    }

    fn finding(&self, severity: Severity, code: &'static str, text: &str) -> Finding {
        let (point, process) = (printable(&self.mount_point), &self.process);
        Finding::new(
            severity,
            code,
            format!("the broken mount at {point} in the container of {process} {text}"),
        )
    }

    /// `reason` is empty, or starts with a colon.
    pub(super) fn still_broken(&self, severity: Severity, reason: &str) -> Finding {
        let finding =
            self.finding(severity, "workload-mount-broken", &format!("is still there{reason}"));
        finding.with_fix("run `nodekit repair` on the node, or restart the container")
    }

    /// Opens the mount's root in `volume`. The workload controls those files, so no symlink is
    /// followed.
    fn open_source(&self, volume: &Path) -> Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let confined = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        let open = |root: OwnedFd| match self.directory.as_os_str().is_empty() {
            true => Ok(root),
            false => rustix::fs::openat2(root, &self.directory, flags, Mode::empty(), confined),
        };
        let opened =
            rustix::fs::open(volume, flags | OFlags::NOFOLLOW, Mode::empty()).and_then(open);
        opened.map_err(|errno| Error::io("open", volume.join(&self.directory), errno))
    }

    /// Returns `None` if the container has exited, or has another mount there by now.
    fn target(&self) -> Result<Option<Target>> {
        let namespace = match Namespace::of_process(self.process.pid()) {
            Err(error) if error.kind() == mountns::ErrorKind::NotFound => return Ok(None),
            namespace => namespace?,
        };
        let target = Target::inside(&namespace, &self.mount_point).follow_symlink(false);
        let is_same =
            namespace.id() == self.process.namespace() && MountStatus::of(&target)?.id() == self.id;
        Ok(is_same.then_some(target))
    }

    /// Stops the mount from receiving a copy of the next mount on the target, which may have fewer
    /// flags than this one, or hide the mounts inside it.
    pub(super) fn make_private(&self) -> Result<()> {
        let remount = Remount::new().propagation(Propagation::Private);
        match self
            .target()
            .and_then(|it| Ok(it.map(|target| remount.ensure(target)).transpose()?))
        {
            Err(error) if is_worth_retrying(&error) => Err(error),
            // A container that cannot be entered is reported when its mount cannot be replaced.
            _ => Ok(()),
        }
    }

    fn replace(&self, volume: &Path) -> Result<Outcome> {
        if let Some(obstacle) = self.obstacle {
            return Err(Error::new(ErrorKind::Unsupported, obstacle));
        }
        let Some(target) = self.target()? else { return Ok(Outcome::Unchanged) };
        let unmount = || Unmount::new().top_only(true).lazy(true).ensure(&target);
        // An interrupted call has already put the new mount beneath this one.
        if self.beneath == Some(MountStatus::of(volume)?.device()) {
            return Ok(unmount()?);
        }
        let bind = Bind::from_fd(self.open_source(volume)?).flags(self.flags);
        match bind.replace(&target) {
            // Before Linux 6.5, the container's own mount stays, and the one on top of it changes.
            Err(error) if error.kind() == mountns::ErrorKind::Unsupported => {
                if self.is_stacked {
                    unmount()?;
                }
                bind.mount(&target)?;
            }
            other => other?,
        }
        Ok(Outcome::Changed)
    }
}
