//! A mount namespace that is open for a repair, and proof that its mounts are the planned ones.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, iter};

use mountns::shared::{has_server, mount_id_of, other_mount_tables};
use mountns::{ErrorKind, Health, Mount, MountId, MountTable, Namespace, NamespaceId};
use nodekit_types::shared::until;
use nodekit_types::text::printable;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{CWD, FlockOperation, Mode, OFlags, ResolveFlags, flock, openat2};
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{Pid, PidfdFlags, fchdir, pidfd_open};
use rustix::thread::CapabilitySet;

use super::attempt::{Attempt, Step, Stop, refuse};
use crate::faults::{MountRow, Process};

/// A lookup or a child between fork and exec holds a mount for a moment.
const BUSY_WAIT: Duration = Duration::from_millis(200);

/// A process of the plan. Its pidfd tells it from a later process with the same ID.
#[derive(Clone)]
pub(super) struct Watched(Arc<(Process, Result<OwnedFd, Errno>)>);

impl Watched {
    pub(super) fn new(process: &Process) -> Self {
        let pid = i32::try_from(process.pid).ok().and_then(Pid::from_raw).ok_or(Errno::SRCH);
        Self(Arc::new((process.clone(), pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty())))))
    }

    pub(super) fn pid(&self) -> u32 {
        self.0.0.pid
    }

    fn has_exited(&self) -> Step<bool> {
        let exited = self.0.1.as_ref().map_err(|errno| *errno).and_then(|pidfd| {
            poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default()))
        });
        match exited {
            Ok(ready) => Ok(ready > 0),
            Err(Errno::SRCH) => Ok(true),
            Err(errno) => {
                Err(Stop::Failed(format!("cannot watch process {}: {errno}", self.pid())))
            }
        }
    }

    fn namespace(&self) -> Step<Namespace> {
        let (process, opened) = (&self.0.0, Namespace::of_process(self.pid()));
        // If the process is still there now, it is the one whose namespace was opened.
        if self.has_exited()? {
            return Err(Stop::Outdated(format!("{} has exited", process.name)));
        }
        let namespace = opened?;
        match process.namespace {
            Some(planned) if planned == namespace.id().get() => Ok(namespace),
            Some(_) => Err(Stop::Outdated(format!("{} has left its namespace", process.name))),
            None => refuse(format!("the mount namespace of {} could not be read", process.name)),
        }
    }

    /// Waits until no other repair of this orchestrator's mounts is acting. Two that both saw a
    /// duplicate would unmount the volume. The lock lasts as long as the result.
    pub(super) fn take_turn(&self, attempt: &Attempt) -> Step<Option<Namespace>> {
        if !attempt.acts {
            return Ok(None);
        }
        let namespace = self.namespace()?;
        let lock = || flock(&namespace, FlockOperation::NonBlockingLockExclusive);
        match until(attempt.probe_deadline(), || Some(lock()).filter(|it| *it != Err(Errno::AGAIN)))
        {
            Some(Ok(())) => Ok(Some(namespace)),
            Some(Err(errno)) => {
                Err(Stop::Failed(format!("cannot lock {}: {errno}", namespace.id())))
            }
            None => refuse("another repair is running; try again when it has finished"),
        }
    }

    pub(super) fn open(&self) -> Step<Site> {
        let namespace = self.namespace()?;
        Ok(Site { table: namespace.table()?, namespace, process: self.0.0.clone() })
    }
}

pub(super) struct Site {
    pub(super) process: Process,
    pub(super) namespace: Namespace,
    /// Read after the namespace was opened.
    pub(super) table: MountTable,
}

/// Opens `path` with `O_PATH`, which asks nothing of the filesystem that is mounted there.
pub(super) fn open_path(
    from: impl AsFd,
    path: &Path,
    more: ResolveFlags,
) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS | more)
}

impl Site {
    /// Returns the mount that the plan names. The kernel reuses IDs, so the rest must match too.
    pub(super) fn find(&self, planned: &MountRow) -> Step<Mount<'_>> {
        let found = self.table.get(planned.id).filter(|it| MountRow::from(*it) == *planned);
        found.ok_or_else(|| Stop::changed(&planned.mount_point))
    }

    /// Returns whether a set in the process's `status`, such as `CapEff`, has `CAP_SYS_ADMIN`.
    pub(super) fn has_sys_admin(&self, set: &str) -> Step<bool> {
        let path = PathBuf::from(format!("/proc/{}/status", self.process.pid));
        let status = fs::read(&path).map_err(|error| Stop::cannot("read", &path, error))?;
        let status = String::from_utf8_lossy(&status);
        let bits = status.lines().rev().find_map(|line| line.strip_prefix(set)?.strip_prefix(':'));
        match bits.and_then(|it| u64::from_str_radix(it.trim(), 16).ok()) {
            Some(bits) => Ok(bits & CapabilitySet::SYS_ADMIN.bits() != 0),
            None => Err(Stop::Failed(format!("{} has no {set}", printable(&path)))),
        }
    }

    pub(super) fn holding(&self, path: &Path) -> Step<Mount<'_>> {
        self.table.holding(path).map_or_else(
            || refuse(format!("{} is on no mount of {}", printable(path), self.process.name)),
            Ok,
        )
    }

    pub(super) fn probe(&self, attempt: &Attempt, path: &Path) -> Step<Health> {
        Ok(self.namespace.run(|| Health::probe(path, attempt.probe_deadline()))??)
    }

    /// Refuses a path whose lookup would wait for a server that does not answer. No signal ends
    /// such a wait, so a child process asks first.
    pub(super) fn require_way_to(&self, attempt: &Attempt, path: &Path) -> Step {
        let above = iter::successors(self.table.holding(path), |mount| mount.parent());
        let mut points: Vec<_> = above.map(Mount::mount_point).filter(|it| *it != path).collect();
        points.dedup();
        for point in points.into_iter().rev() {
            let top = self.table.mounted_at(point);
            if top.is_some_and(|it| has_server(it.fs_type().as_encoded_bytes())) {
                let health = self.probe(attempt, point)?;
                if health != Health::Healthy {
                    let (path, point) = (printable(path), printable(point));
                    return refuse(format!("{path} is inside {point}, which is {health}"));
                }
            }
        }
        Ok(())
    }

    /// Opens `path`, and makes sure that it is on the mount that the table gives for it. Returns
    /// `None` if it does not exist.
    pub(super) fn open(&self, path: &Path) -> Step<Option<OwnedFd>> {
        match self.namespace.run(|| open_path(CWD, path, ResolveFlags::empty()))? {
            Ok(file) if mount_id_of(&file)? == self.holding(path)?.id() => Ok(Some(file)),
            Ok(_) => Err(Stop::changed(path)),
            Err(Errno::NOENT) => Ok(None),
            Err(Errno::LOOP) => refuse(format!("{} leads through a symlink", printable(path))),
            Err(Errno::STALE) => refuse(format!(
                "{} is stale, and the kernel attaches nothing to it; restart {}",
                printable(path),
                self.process.name
            )),
            Err(errno) => Err(Stop::cannot("open", path, errno)),
        }
    }

    pub(super) fn open_existing(&self, path: &Path) -> Step<OwnedFd> {
        self.open(path)?.ok_or_else(|| Stop::changed(path))
    }

    /// Opens the directory that holds a mount point.
    pub(super) fn mount_point(&self, path: &Path) -> Step<MountPoint<'_>> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else {
            return refuse(format!("it is the root directory of {}", self.process.name));
        };
        let (parent, name) = (self.open_existing(parent)?, name.to_owned());
        Ok(MountPoint { site: self, parent, name, path: path.to_owned() })
    }

    pub(super) fn has_user_namespace_of(&self, other: &Self) -> Step<bool> {
        let [own, others] = [self, other].map(|site| {
            let path = PathBuf::from(format!("/proc/{}/ns/user", site.process.pid));
            fs::metadata(&path).map(|it| it.ino()).map_err(|it| Stop::cannot("examine", &path, it))
        });
        Ok(own? == others?)
    }

    /// Reads the table of every other mount namespace that has a process.
    pub(super) fn other_tables(&self) -> Step<Vec<MountTable>> {
        let others = other_mount_tables()?.into_iter();
        let others = others.filter(|(process, _)| process.namespace() != self.namespace.id());
        let mut tables: Vec<_> = others.map(|(_, table)| table).collect();
        if NamespaceId::current()? != self.namespace.id() {
            tables.push(MountTable::current()?);
        }
        // A process's table can be read even if its namespace cannot.
        for pid in Namespace::list()?.unseen_pids() {
            match MountTable::of_process(*pid) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                table => tables.push(table?),
            }
        }
        Ok(tables)
    }

    /// Returns the other tables if a change below one of `mounts` can reach them, and else none.
    pub(super) fn tables_reached_from<'t>(
        &self,
        mounts: impl IntoIterator<Item = Mount<'t>>,
    ) -> Step<Vec<MountTable>> {
        let is_shared = mounts.into_iter().any(|mount| mount.propagation().is_shared());
        if is_shared { self.other_tables() } else { Ok(Vec::new()) }
    }
}

/// A name in an open directory. It can be reached even after a mount has covered that directory.
pub(super) struct MountPoint<'s> {
    site: &'s Site,
    parent: OwnedFd,
    name: OsString,
    path: PathBuf,
}

impl MountPoint<'_> {
    /// Returns the ID of the mount that is on top now.
    pub(super) fn top(&self) -> Step<MountId> {
        match open_path(&self.parent, self.name.as_ref(), ResolveFlags::empty()) {
            Ok(top) => Ok(mount_id_of(top)?),
            // The root of a stale NFS mount cannot be opened, but it can be unmounted.
            Err(Errno::STALE) => {
                let table = self.site.namespace.table()?;
                table.mounted_at(&self.path).map(Mount::id).ok_or_else(|| Stop::changed(&self.path))
            }
            Err(Errno::NOENT | Errno::LOOP) => Err(Stop::changed(&self.path)),
            Err(errno) => Err(Stop::cannot("open", &self.path, errno)),
        }
    }

    /// Unmounts the top mount, if it is still `expected`.
    pub(super) fn unmount(
        &self,
        attempt: &Attempt,
        expected: MountId,
        flags: UnmountFlags,
    ) -> Step {
        let try_once = || {
            if self.top()? != expected {
                return Err(Stop::changed(&self.path));
            }
            attempt.commit()?;
            Ok(fchdir(&self.parent)
                .and_then(|()| unmount(&self.name, flags | UnmountFlags::NOFOLLOW)))
        };
        let unless_busy = || Some(try_once()).filter(|it| !matches!(it, Ok(Err(Errno::BUSY))));
        let result = self.site.namespace.run(|| until(Instant::now() + BUSY_WAIT, unless_busy))?;
        let (path, name) = (printable(&self.path), &self.site.process.name);
        match result.transpose()? {
            Some(Ok(())) => Ok(()),
            None => refuse(format!(
                "a process has a file or its working directory in {path}, or in a copy of it; \
                 try again when it has finished"
            )),
            Some(Err(Errno::INVAL)) if self.top()? == expected => {
                refuse(format!("the user namespace of {name} locks {path}; restart it"))
            }
            Some(Err(Errno::INVAL | Errno::NOENT)) => Err(Stop::changed(&self.path)),
            Some(Err(errno)) => Err(Stop::cannot("unmount", &self.path, errno)),
        }
    }
}
