//! Whether the host will see a mount, and only where it should.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use csipath::Directory;
use mountns::shared::{MountIndex, is_member_or_slave, is_transient};
use mountns::{MountId, MountStatus, MountTable, Namespace, NamespaceId, Target};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Report, Severity, Verdict};
use rustix::io::Errno;
use rustix::thread::CapabilitySet;

use super::identify::no_follow;
use crate::types::error::unless_absent;
use crate::types::host::HostPolicy;
use crate::types::paths::{PathKind, is_swarm_staging};
use crate::{Error, ErrorKind, Host, Result};

enum Answer {
    Seen,
    Unknown(Finding),
    Unseen(Finding),
    /// It also appears where the orchestrator will delete it.
    Doomed(Finding),
}

/// What is remembered of the hosts. It only says where to look: each use asks the kernel again.
#[derive(Default)]
pub(super) struct Routes {
    /// For each of the plugin's mounts, the directory of a host that the tables showed it to feed.
    tops: Mutex<HashMap<(NamespaceId, MountId), PathBuf>>,
    indexes: Mutex<HashMap<NamespaceId, MountIndex>>,
}

/// Locks a map, and empties it if it has grown large.
fn cache<K, V>(map: &Mutex<HashMap<K, V>>) -> MutexGuard<'_, HashMap<K, V>> {
    let mut map = map.lock().unwrap_or_else(PoisonError::into_inner);
    if map.len() > 256 {
        map.clear();
    }
    map
}

/// `path` with the symlinks resolved in as much of it as exists, and how much that is.
fn resolved(path: &Path) -> Result<(PathBuf, PathBuf)> {
    for above in path.ancestors() {
        if let Some(real) = unless_absent("examine", above, above.canonicalize())? {
            let rest = path.strip_prefix(above).unwrap_or(path);
            return Ok((real.join(rest).components().collect(), real));
        }
    }
    Ok((path.to_owned(), "/".into()))
}

/// Whether a table could not be read this time, as opposed to being out of the plugin's sight.
fn may_pass(error: &mountns::Error) -> bool {
    let errno = error.errno().map(Errno::from_raw_os_error);
    errno.is_some_and(|errno| is_transient(errno) || errno == Errno::IO)
}

fn doomed(path: &Path, copy: &Path) -> Option<Finding> {
    let directory = Directory::deleted_above(copy).filter(Directory::deletion_crosses_mounts)?;
    let message = format!(
        "a volume mounted under {} would appear on the host under {}, inside {directory}; that is \
         deleted recursively when the plugin stops, and the volume's files with it",
        printable(path),
        printable(copy)
    );
    let fix = "start the plugin again with the volumes' directory bound rshared, after the binds \
               above it, and with rprivate on those";
    let finding = Finding::new(Severity::Error, "volume-would-be-deleted", message);
    Some(finding.with_fix(fix).with_path(copy))
}

fn unknown(path: &Path, why: &str) -> Answer {
    let message = format!(
        "{} is shared, but whether with the host cannot be told, because {why}",
        printable(path)
    );
    let fix = "run the plugin in the host's PID namespace, or name the host's mountinfo file";
    let finding = Finding::new(Severity::Warning, "reach-unknown", message);
    Answer::Unknown(finding.with_fix(fix).with_path(path))
}

/// The place in its filesystem that `path` names.
fn spot(status: &MountStatus, path: &Path) -> Option<PathBuf> {
    Some(status.root().join(path.strip_prefix(status.mount_point()).ok()?))
}

impl Routes {
    pub(super) fn check_path(
        &self,
        path_kind: PathKind,
        path: &Path,
        policy: &HostPolicy,
        caller: Option<u32>,
    ) -> Result<Option<Finding>> {
        // The path itself may be a dead mount, and it is the mount above that passes it on.
        let parent = path.parent().unwrap_or(path);
        let needed = match path_kind {
            PathKind::Staging if !mountns::is_mount_point(no_follow(path))? => path,
            _ => parent,
        };
        let is_there = match unless_absent("examine", needed, fs::metadata(needed))? {
            Some(metadata) => metadata.is_dir(),
            None => path_kind == PathKind::Staging && is_swarm_staging(path),
        };
        let refuse = |finding| Err(Error::from_finding(ErrorKind::Precondition, finding));
        match (self.ask(parent, &policy.host, caller)?, path_kind) {
            (Answer::Doomed(finding), _) => refuse(finding),
            // Swarm and others never see staging paths, so there it only explains a missing one.
            (Answer::Unseen(finding), _) if path_kind == PathKind::Target || !is_there => {
                let error = Error::from_finding(ErrorKind::Precondition, finding);
                Err(error.during(format_args!("make {} visible to the host", printable(path))))
            }
            _ if !is_there => {
                let fault = "is not a directory here, and the orchestrator should have made it";
                let fix = "give the plugin the orchestrator's directory at the path that requests \
                           name, with no later mount above it";
                Err(Error::refusal(
                    ErrorKind::Precondition,
                    "directory-missing",
                    needed,
                    fault,
                    fix,
                ))
            }
            (Answer::Unknown(finding), PathKind::Target) if policy.refuse_unknown => {
                refuse(finding)
            }
            (Answer::Unknown(finding), PathKind::Target) => Ok(Some(finding)),
            _ => Ok(None),
        }
    }

    /// What becomes of a mount that is made in `directory`.
    fn ask(&self, directory: &Path, host: &Host, caller: Option<u32>) -> Result<Answer> {
        let pid = match host {
            Host::Here => return Ok(Answer::Seen),
            Host::Process(pid) => Some(*pid),
            Host::Caller => caller,
            Host::Table(_) => None,
        };
        let namespace = match pid.map(NamespaceId::of_process) {
            Some(Err(error)) if may_pass(&error) => return Err(error.into()),
            namespace => namespace.and_then(Result::ok),
        };
        if namespace.is_some() && namespace == Some(NamespaceId::current()?) {
            return Ok(Answer::Seen);
        }
        let (directory, existing) = resolved(directory)?;
        let ours = MountStatus::of(&existing)?;
        let key = namespace.map(|namespace| (namespace, ours.id()));
        if pid.zip(key).and_then(|(pid, key)| self.confirm(pid, key, &ours, &directory))
            == Some(true)
        {
            return Ok(Answer::Seen);
        }
        let theirs = match host {
            Host::Table(file) => Some(MountTable::from_file(file)),
            _ => pid.map(MountTable::of_process),
        };
        let theirs = match theirs {
            Some(Err(error)) if may_pass(&error) => return Err(error.into()),
            Some(table) => table.map_err(|error| error.to_string()),
            None => Err("no process of the host is in sight".to_owned()),
        };
        let reach = match theirs {
            Ok(theirs) => MountTable::current()?.reach(&directory, &theirs),
            Err(why) if ours.propagation().is_shared() => {
                return Ok(unknown(ours.mount_point(), &why));
            }
            Err(_) => MountTable::current()?.reach_out(&directory),
        };
        if let Some(finding) = reach.appears_at().find_map(|copy| doomed(&directory, copy)) {
            return Ok(Answer::Doomed(finding));
        }
        if let Some(finding) = reach.finding().cloned() {
            let is_no = reach.verdict() == Verdict::No;
            return Ok(if is_no { Answer::Unseen(finding) } else { Answer::Unknown(finding) });
        }
        let below = directory.strip_prefix(ours.mount_point()).unwrap_or(&directory);
        let copy = reach.appears_at().find(|copy| copy.ends_with(below));
        if let Some((key, top)) =
            key.zip(copy.and_then(|it| it.ancestors().nth(below.iter().count())))
        {
            cache(&self.tops).insert(key, top.to_owned());
        }
        Ok(Answer::Seen)
    }

    /// Whether the host's mount on a known route shows `directory` and receives from ours, and no
    /// mount of the host's shows it where it would be deleted. On any other answer the tables decide.
    fn confirm(
        &self,
        pid: u32,
        key: (NamespaceId, MountId),
        ours: &MountStatus,
        directory: &Path,
    ) -> Option<bool> {
        let below = directory.strip_prefix(ours.mount_point()).ok()?;
        let there = cache(&self.tops).get(&key)?.join(below);
        let (host, in_filesystem) = (Namespace::of_process(pid).ok()?, spot(ours, directory)?);
        let ask = || {
            let theirs = MountStatus::of(Target::beneath("/", &there)).ok()?;
            let mut indexes = cache(&self.indexes);
            let copies = indexes.entry(key.0).or_default().paths_to(ours.device(), &in_filesystem);
            Some((theirs, copies.ok()?))
        };
        let (theirs, copies) = host.run(ask).ok()??;
        Some(
            is_member_or_slave(theirs.propagation(), ours.propagation().peer_group()?)
                && theirs.device() == ours.device()
                && spot(&theirs, &there)? == in_filesystem
                && copies.iter().chain([&there]).all(|copy| doomed(directory, copy).is_none()),
        )
    }
}

pub(crate) fn check_start(policy: &HostPolicy, directories: &[&Path]) -> Report {
    let mut report = Report::new();
    match rustix::thread::capabilities(None) {
        Ok(rights) if rights.effective.contains(CapabilitySet::SYS_ADMIN) => {}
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
    let routes = Routes::default();
    for directory in directories {
        match routes.ask(&directory, &policy.host, None) {
            Ok(Answer::Seen) => {}
            Ok(Answer::Unknown(it) | Answer::Unseen(it) | Answer::Doomed(it)) => report.push(it),
            Err(error) => report.push_unchecked(error.to_string()),
        }
    }
    report
}
