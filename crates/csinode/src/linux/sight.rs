//! Whether the host will see a mount, and only where it should.

use std::collections::{BTreeSet, HashMap};
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use csipath::{Directory, Orchestrator, Role};
use mountns::{MountId, MountStatus, MountTable, Namespace, NamespaceId, Target};
use nodekit_types::text::printable;
use nodekit_types::{Finding, Report, Severity, Verdict};
use rustix::thread::CapabilitySet;

use crate::machine::Place;
use crate::node::Sight;
use crate::{Error, ErrorKind, Host, Result};

/// Swarm never makes its staging directories.
pub(crate) fn is_swarm_staging(path: &Path) -> bool {
    path.parent() == Some(Path::new("/data/staged"))
        && csipath::parse(path)
            .iter()
            .any(|it| (it.orchestrator(), it.role()) == (Orchestrator::Swarm, Role::Staging))
}

enum Answer {
    Seen,
    Unknown(Finding),
    Unseen(Finding),
    /// It also appears where the orchestrator will delete it.
    Doomed(Finding),
}

/// For each of the plugin's mounts, the directory of a host that the tables showed it to feed.
///
/// A route only says where to look. Each use checks it against the kernel, which takes two questions
/// however many mounts there are.
#[derive(Default)]
pub(super) struct Routes(Mutex<HashMap<(NamespaceId, MountId), PathBuf>>);

/// `path` with the symlinks resolved in as much of it as exists, and how much that is.
fn resolved(path: &Path) -> (PathBuf, PathBuf) {
    let found = path.ancestors().find_map(|above| {
        let real = above.canonicalize().ok()?;
        Some((real.join(path.strip_prefix(above).ok()?).components().collect(), real))
    });
    found.unwrap_or_else(|| (path.to_owned(), "/".into()))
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
    pub(super) fn admit(
        &self,
        place: Place,
        path: &Path,
        sight: &Sight,
        caller: Option<u32>,
    ) -> Result<Option<Finding>> {
        if place == Place::Staging && is_swarm_staging(path) && !mountns::is_mount_point(path)? {
            let made = DirBuilder::new().recursive(true).mode(0o750).create(path);
            made.map_err(|error| Error::io("make", path, error))?;
        }
        // The path itself may be a dead mount, and it is the mount above that passes it on.
        let parent = path.parent().unwrap_or(path);
        let needed = match place {
            Place::Staging if !mountns::is_mount_point(path)? => path,
            _ => parent,
        };
        let is_there = needed.is_dir();
        let refuse = |finding| Err(Error::from_finding(ErrorKind::Precondition, finding));
        match (self.ask(parent, &sight.host, caller)?, place) {
            (Answer::Doomed(finding), _) => refuse(finding),
            // Swarm and others never see staging paths, so there it only explains a missing one.
            (Answer::Unseen(finding), _) if place == Place::Target || !is_there => {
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
            (Answer::Unknown(finding), Place::Target) if sight.refuse_unknown => refuse(finding),
            (Answer::Unknown(finding), Place::Target) => Ok(Some(finding)),
            _ => Ok(None),
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<(NamespaceId, MountId), PathBuf>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What becomes of a mount that is made in `directory`.
    fn ask(&self, directory: &Path, host: &Host, caller: Option<u32>) -> Result<Answer> {
        let pid = match host {
            Host::Here => return Ok(Answer::Seen),
            Host::Process(pid) => Some(*pid),
            Host::Caller => caller,
            Host::Table(_) => None,
        };
        let namespace = pid.and_then(|pid| NamespaceId::of_process(pid).ok());
        if namespace.is_some() && namespace == NamespaceId::current().ok() {
            return Ok(Answer::Seen);
        }
        let (directory, existing) = resolved(directory);
        let ours = MountStatus::of(&existing)?;
        let key = namespace.map(|namespace| (namespace, ours.id()));
        if pid.zip(key).and_then(|(pid, key)| self.confirm(pid, key, &ours, &directory))
            == Some(true)
        {
            return Ok(Answer::Seen);
        }
        let theirs = match (host, pid) {
            (Host::Table(file), _) => MountTable::from_file(file).map_err(|e| e.to_string()),
            (_, Some(pid)) => MountTable::of_process(pid).map_err(|error| error.to_string()),
            _ => Err("no process of the host is in sight".to_owned()),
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
            let mut routes = self.lock();
            if routes.len() >= 256 {
                routes.clear();
            }
            routes.insert(key, top.to_owned());
        }
        Ok(Answer::Seen)
    }

    /// Whether the host's mount on a known route shows `directory` and receives from ours.
    fn confirm(
        &self,
        pid: u32,
        key: (NamespaceId, MountId),
        ours: &MountStatus,
        directory: &Path,
    ) -> Option<bool> {
        let there = self.lock().get(&key)?.join(directory.strip_prefix(ours.mount_point()).ok()?);
        let theirs =
            MountStatus::of(Target::inside(&Namespace::of_process(pid).ok()?, &there)).ok()?;
        let (group, receives) = (Some(ours.propagation().peer_group()?), theirs.propagation());
        Some(
            (receives.peer_group() == group || receives.master() == group)
                && theirs.device() == ours.device()
                && spot(&theirs, &there)? == spot(ours, directory)?
                && doomed(directory, &there).is_none(),
        )
    }
}

pub(crate) fn check_start(sight: &Sight, directories: &[&Path]) -> Report {
    let mut report = Report::new();
    let rights = rustix::thread::capabilities(None);
    if rights.is_ok_and(|rights| !rights.effective.contains(CapabilitySet::SYS_ADMIN)) {
        let message = "the plugin lacks CAP_SYS_ADMIN, so it cannot mount";
        let finding = Finding::new(Severity::Error, "privilege-missing", message);
        report.push(finding.with_fix("run it as root in a privileged container"));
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
        match routes.ask(&directory, &sight.host, None) {
            Ok(Answer::Seen) => {}
            Ok(Answer::Unknown(it) | Answer::Unseen(it) | Answer::Doomed(it)) => report.push(it),
            Err(error) => report.push_unchecked(error.to_string()),
        }
    }
    report
}
