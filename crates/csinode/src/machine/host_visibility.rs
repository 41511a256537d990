//! Checks that a mount will propagate to the host, and not into a directory that gets deleted.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use csipath::{Directory, Orchestrator};
use mountns::shared::{MountIndex, is_member_or_slave, is_transient};
use mountns::{MountId, MountStatus, MountTable, Namespace, NamespaceId, Target};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Report, Severity, Verdict};
use rustix::io::Errno;
use rustix::thread::CapabilitySet;

use super::identify::no_follow;
use crate::types::advice;
use crate::types::error::unless_absent;
use crate::types::host::HostPolicy;
use crate::types::paths::{PathKind, is_swarm_staging, orchestrator_of};
use crate::{Error, ErrorKind, Host, Result};

/// Whether a new mount would appear on the host.
enum Visibility {
    Visible,
    Unknown(Finding),
    NotVisible(Finding),
    /// It would also appear in a directory that the orchestrator deletes recursively.
    WouldBeDeleted(Finding),
}

/// Earlier results, which save reading the mount tables for each volume. They only say where to
/// look, and each use asks the kernel again.
#[derive(Default)]
pub(super) struct VisibilityCache {
    /// For each host and each of the plugin's mounts, the host's directory that it propagates to.
    host_paths: Mutex<HashMap<(NamespaceId, MountId), PathBuf>>,
}

/// Locks a map, and empties it if it has grown large.
fn lock_cache<K, V>(map: &Mutex<HashMap<K, V>>) -> MutexGuard<'_, HashMap<K, V>> {
    let mut map = map.lock().unwrap_or_else(PoisonError::into_inner);
    if map.len() > 256 {
        map.clear();
    }
    map
}

/// Resolves the symlinks in the part of `path` that exists. Returns the whole path, and that part.
fn resolve_existing(path: &Path) -> Result<(PathBuf, PathBuf)> {
    for above in path.ancestors() {
        if let Some(real) = unless_absent("examine", above, above.canonicalize())? {
            let rest = path.strip_prefix(above).unwrap_or(path);
            return Ok((real.join(rest).components().collect(), real));
        }
    }
    Ok((path.to_owned(), "/".into()))
}

/// Returns true if a read failed only this time, and not because the plugin has no access.
fn is_worth_retrying(error: &mountns::Error) -> bool {
    let errno = error.errno().map(Errno::from_raw_os_error);
    errno.is_some_and(|errno| is_transient(errno) || errno == Errno::IO)
}

/// Returns a finding if `copy`, the host's path for `path`, is in a directory that gets deleted.
fn deletion_risk(path: &Path, copy: &Path) -> Option<Finding> {
    let directory = Directory::deleted_above(copy).filter(Directory::deletion_crosses_mounts)?;
    let message = format!(
        "a volume mounted under {} would appear on the host under {}, inside {directory}; that \
         directory is deleted recursively when the plugin stops, which deletes the volume's files",
        printable(path),
        printable(copy)
    );
    let fix = format!(
        "{}. For another task driver: start the plugin again with the volumes' directory bound \
         rshared, after the binds above it, and with rprivate on those",
        advice::give_directory(Orchestrator::Nomad, path, None)
    );
    let finding = Finding::new(Severity::Error, "volume-would-be-deleted", message);
    Some(finding.with_fix(fix).with_path(copy))
}

fn unknown(path: &Path, why: &str) -> Visibility {
    let message = format!(
        "{} is shared, but the plugin cannot tell whether it is shared with the host, because \
         {why}",
        printable(path)
    );
    let fix = "run the plugin in the host's PID namespace (`hostPID: true` in a pod, `pid_mode = \
               \"host\"` in a Nomad task, `\"pidhost\": true` in a Docker plugin), or give it the \
               host's mountinfo file";
    let finding = Finding::new(Severity::Warning, "reach-unknown", message);
    Visibility::Unknown(finding.with_fix(fix).with_path(path))
}

/// Gives the fix in the terms of the plugin's pod spec, job or manifest.
fn with_manifest_fix(
    finding: Finding,
    orchestrator: Option<Orchestrator>,
    directory: &Path,
    exists: bool,
) -> Result<Finding> {
    let Some(orchestrator) = orchestrator else { return Ok(finding) };
    let holder = MountStatus::of(&resolve_existing(directory)?.1)?;
    let bind = Some(holder.mount_point()).filter(|point| exists && *point != Path::new("/"));
    let mut fix = advice::give_directory(orchestrator, directory, bind);
    if bind.is_some() && holder.propagation().is_shared() {
        fix += ". If that is done already, run `nodekit doctor` on the node";
    }
    if let Some(general) = finding.fix().filter(|_| orchestrator == Orchestrator::Nomad) {
        fix += &format!(". For another task driver: {general}");
    }
    Ok(finding.with_fix(fix))
}

/// Returns `path` as a path from the root of the mount's filesystem.
fn path_in_filesystem(status: &MountStatus, path: &Path) -> Option<PathBuf> {
    Some(status.root().join(path.strip_prefix(status.mount_point()).ok()?))
}

impl VisibilityCache {
    /// Checks a staging or target path before it is mounted on. Returns a warning, if there is one.
    pub(super) fn check_path(
        &self,
        path_kind: PathKind,
        path: &Path,
        policy: &HostPolicy,
        caller: Option<u32>,
    ) -> Result<Option<Finding>> {
        // The path itself may be a dead mount. Its parent's mount is the one that propagates.
        let parent = path.parent().unwrap_or(path);
        let needed = match path_kind {
            PathKind::Staging if !mountns::is_mount_point(no_follow(path))? => path,
            _ => parent,
        };
        let exists = match unless_absent("examine", needed, fs::metadata(needed))? {
            Some(metadata) => metadata.is_dir(),
            None => path_kind == PathKind::Staging && is_swarm_staging(path),
        };
        // A mount that only the plugin has ends with the plugin. kubelet never stages again while it
        // believes that a volume is staged, and Nomad looks on the host to see whether it is. Swarm
        // keeps its staging directory private by design, and CSI itself asks for nothing more.
        let orchestrator = orchestrator_of(path);
        let must_be_visible = path_kind == PathKind::Target
            || matches!(orchestrator, Some(Orchestrator::Kubelet | Orchestrator::Nomad));
        let refuse = |finding| Err(Error::from_finding(ErrorKind::Precondition, finding));
        match self.visibility(parent, &policy.host, caller)? {
            Visibility::WouldBeDeleted(finding) => refuse(finding),
            // If the path need not be visible, the finding still explains why it is missing.
            Visibility::NotVisible(finding) if must_be_visible || !exists => {
                let finding = with_manifest_fix(finding, orchestrator, parent, exists)?;
                let error = Error::from_finding(ErrorKind::Precondition, finding);
                Err(error.during(format_args!("make {} visible to the host", printable(path))))
            }
            _ if !exists => {
                let fault = "is not a directory in the plugin's container, although the \
                             orchestrator should have created it";
                let general = "bind the orchestrator's directory into the plugin at the path that \
                               the requests use, and check that no later mount covers it";
                let fix = orchestrator
                    .map_or(general.to_owned(), |it| advice::give_directory(it, needed, None));
                Err(Error::refusal(
                    ErrorKind::Precondition,
                    "directory-missing",
                    needed,
                    fault,
                    fix,
                ))
            }
            Visibility::Unknown(finding) if must_be_visible && policy.refuse_unknown => {
                refuse(finding)
            }
            Visibility::Unknown(finding) if must_be_visible => Ok(Some(finding)),
            _ => Ok(None),
        }
    }

    /// Finds out whether a mount that is made in `directory` would appear on the host.
    fn visibility(&self, directory: &Path, host: &Host, caller: Option<u32>) -> Result<Visibility> {
        let pid = match host {
            Host::Here => return Ok(Visibility::Visible),
            Host::Process(pid) => Some(*pid),
            Host::Caller => caller,
            Host::Table(_) => None,
        };
        let namespace = match pid.map(NamespaceId::of_process) {
            Some(Err(error)) if is_worth_retrying(&error) => return Err(error.into()),
            namespace => namespace.and_then(Result::ok),
        };
        if namespace.is_some() && namespace == Some(NamespaceId::current()?) {
            return Ok(Visibility::Visible);
        }
        let (directory, existing) = resolve_existing(directory)?;
        let ours = MountStatus::of(&existing)?;
        let key = namespace.map(|namespace| (namespace, ours.id()));
        if let Some((pid, key)) = pid.zip(key)
            && self.confirm_cached(pid, key, &ours, &directory) == Some(true)
        {
            return Ok(Visibility::Visible);
        }
        let theirs = match host {
            Host::Table(file) => Some(MountTable::from_file(file)),
            _ => pid.map(MountTable::of_process),
        };
        let theirs = match theirs {
            Some(Err(error)) if is_worth_retrying(&error) => return Err(error.into()),
            Some(table) => table.map_err(|error| error.to_string()),
            None => Err("no process of the host is visible to the plugin".to_owned()),
        };
        let reach = match theirs {
            Ok(theirs) => MountTable::current()?.reach(&directory, &theirs),
            Err(why) if ours.propagation().is_shared() => {
                return Ok(unknown(ours.mount_point(), &why));
            }
            Err(_) => MountTable::current()?.reach_out(&directory),
        };
        if let Some(finding) = reach.appears_at().find_map(|copy| deletion_risk(&directory, copy)) {
            return Ok(Visibility::WouldBeDeleted(finding));
        }
        if let Some(finding) = reach.finding().cloned() {
            let is_no = reach.verdict() == Verdict::No;
            return Ok(if is_no {
                Visibility::NotVisible(finding)
            } else {
                Visibility::Unknown(finding)
            });
        }
        let below = directory.strip_prefix(ours.mount_point()).unwrap_or(&directory);
        let copy = reach.appears_at().find(|copy| copy.ends_with(below));
        let host_path = copy.and_then(|copy| copy.ancestors().nth(below.iter().count()));
        if let Some((key, host_path)) = key.zip(host_path) {
            lock_cache(&self.host_paths).insert(key, host_path.to_owned());
        }
        Ok(Visibility::Visible)
    }

    /// Returns `Some(true)` if the cached host path is still the same directory, its mount receives
    /// from ours, and no mount on the host shows it where it would be deleted. After any other
    /// answer the caller reads the mount tables.
    fn confirm_cached(
        &self,
        pid: u32,
        key: (NamespaceId, MountId),
        ours: &MountStatus,
        directory: &Path,
    ) -> Option<bool> {
        let below = directory.strip_prefix(ours.mount_point()).ok()?;
        let on_host = lock_cache(&self.host_paths).get(&key)?.join(below);
        let (host, in_filesystem) =
            (Namespace::of_process(pid).ok()?, path_in_filesystem(ours, directory)?);
        let ask = || {
            let theirs = MountStatus::of(Target::beneath("/", &on_host)).ok()?;
            let copies = MountIndex::of_current(|all| all.paths_to(ours.device(), &in_filesystem));
            Some((theirs, copies.ok()?))
        };
        let (theirs, copies) = host.run(ask).ok()??;
        Some(
            is_member_or_slave(theirs.propagation(), ours.propagation().peer_group()?)
                && theirs.device() == ours.device()
                && path_in_filesystem(&theirs, &on_host)? == in_filesystem
                && copies
                    .iter()
                    .chain([&on_host])
                    .all(|copy| deletion_risk(directory, copy).is_none()),
        )
    }
}

/// Checks the plugin's privilege, `directories`, and each mount that looks like a CSI directory.
pub(crate) fn check_start(policy: &HostPolicy, directories: &[&Path]) -> Report {
    let mut report = Report::new();
    match rustix::thread::capabilities(None) {
        Ok(capabilities) if capabilities.effective.contains(CapabilitySet::SYS_ADMIN) => {}
        Ok(_) => {
            let message = "the plugin lacks CAP_SYS_ADMIN, so it cannot mount";
            let finding = Finding::new(Severity::Error, "privilege-missing", message);
            report.push(finding.with_fix("run it as root in a privileged container"));
        }
        Err(errno) => report.push_unchecked(format!("the plugin's capabilities: {errno}")),
    }
    let mut directories: BTreeSet<PathBuf> = directories.iter().map(PathBuf::from).collect();
    match MountTable::current() {
        Ok(table) => directories.extend(table.iter().filter_map(|mount| {
            let point = mount.mount_point();
            let is_known =
                [mount.root(), point].iter().any(|it| Directory::given_to_plugin(it).is_some())
                    || point == Path::new("/local/csi")
                    || point == Path::new("/data/published");
            is_known.then(|| point.to_owned())
        })),
        Err(error) => report.push_unchecked(format!("the plugin's mounts: {error}")),
    }
    let cache = VisibilityCache::default();
    for directory in directories {
        let orchestrator = match directory.to_str() {
            Some("/local/csi") => Some(Orchestrator::Nomad),
            Some("/data/published") => Some(Orchestrator::Swarm),
            _ => Directory::given_to_plugin(&directory).map(|it| it.orchestrator()),
        };
        let visibility = match cache.visibility(&directory, &policy.host, None) {
            Ok(Visibility::NotVisible(it)) => {
                with_manifest_fix(it, orchestrator, &directory, true).map(Visibility::NotVisible)
            }
            other => other,
        };
        match visibility {
            Ok(Visibility::Visible) => {}
            Ok(Visibility::Unknown(_)) if policy.host == Host::Caller => {
                report.push_unchecked(format!(
                    "whether {} is shared with the orchestrator, which is checked when that calls",
                    printable(&directory)
                ));
            }
            Ok(
                Visibility::Unknown(it)
                | Visibility::NotVisible(it)
                | Visibility::WouldBeDeleted(it),
            ) => report.push(it),
            Err(error) => report.push_unchecked(error.to_string()),
        }
    }
    report
}
