//! Other mount namespaces.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::{fmt, thread};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Error, ErrorKind, MountTable, Result, procfs, sys, threads};

/// The number in `mnt:[4026531841]`, which is how it prints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct NamespaceId(u64);

impl NamespaceId {
    /// That of the calling thread.
    pub fn current() -> Result<Self> {
        Self::of("thread-self")
    }

    /// That of a process. It takes the same user, or `CAP_SYS_PTRACE`.
    pub fn of_process(pid: u32) -> Result<Self> {
        Self::of(pid).map_err(|error| procfs::of(pid, error))
    }

    /// The number.
    pub fn get(self) -> u64 {
        self.0
    }

    fn of(process: impl fmt::Display) -> Result<Self> {
        let link = procfs::read_link(&format!("{process}/ns/mnt"))?;
        let number =
            link.to_str().and_then(|l| l.strip_prefix("mnt:[")?.strip_suffix(']')?.parse().ok());
        number.map(Self).ok_or_else(|| Error::os(Errno::NOSYS))
    }
}

impl fmt::Display for NamespaceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mnt:[{}]", self.0)
    }
}

/// The mount namespace and the root directory of a process, held open.
///
/// It stays the same namespace if the process ends or its id is reused, and keeps its mounts alive
/// until the last clone is dropped.
///
/// ```no_run
/// use mountns::{Bind, Namespace, Target};
///
/// let container = Namespace::of_process(4242)?;
/// Bind::new("/srv/models").create_target(true).ensure(Target::inside(&container, "/models"))?;
/// let release = container.run(|| std::fs::read_to_string("/etc/os-release"))?;
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Namespace(Arc<Handles>);

#[derive(Debug)]
struct Handles {
    id: NamespaceId,
    namespace: OwnedFd,
    root: OwnedFd,
}

impl Namespace {
    /// Opens that of the calling thread.
    pub fn current() -> Result<Self> {
        Self::open("thread-self").map_err(|error| error.during("open this mount namespace"))
    }

    /// Opens that of a process or a thread. It takes the same user, or `CAP_SYS_PTRACE`.
    pub fn of_process(pid: u32) -> Result<Self> {
        Self::open(&pid.to_string()).map_err(|error| {
            procfs::of(pid, error).during(format_args!("open the mount namespace of process {pid}"))
        })
    }

    fn open(process: &str) -> Result<Self> {
        // Both through one directory, so that both are of one process.
        let process = procfs::open_with(process, OFlags::PATH)?;
        let open = |name, flags| {
            rustix::fs::openat(&process, name, flags | OFlags::CLOEXEC, Mode::empty())
                .map_err(Error::os)
        };
        let (namespace, root) = (open("ns/mnt", OFlags::RDONLY)?, open("root", OFlags::PATH)?);
        let id = NamespaceId(rustix::fs::fstat(&namespace).map_err(Error::os)?.st_ino);
        Ok(Self(Arc::new(Handles { id, namespace, root })))
    }

    /// Lists the mount namespaces that have a process in them, each once.
    ///
    /// It sees the processes of the caller's PID namespace. Those of other users take
    /// `CAP_SYS_PTRACE`, and are otherwise counted as unseen.
    pub fn list() -> Result<Namespaces> {
        let mut pids =
            procfs::numbers_in(".").map_err(|error| error.during("list the processes"))?;
        pids.sort_unstable();
        let (mut list, mut seen) = (Namespaces::default(), foldhash::HashSet::default());
        for pid in pids {
            match NamespaceId::of(pid) {
                Ok(id) if seen.insert(id) => list.members.push(Member::new(pid, id)),
                Ok(_) => {}
                Err(error) => match error.kind() {
                    ErrorKind::NotFound => {}
                    ErrorKind::PermissionDenied => list.unseen.push(pid),
                    _ => return Err(error.during("list the mount namespaces")),
                },
            }
        }
        Ok(list)
    }

    /// Its id.
    pub fn id(&self) -> NamespaceId {
        self.0.id
    }

    /// Runs `work` on a fresh thread inside it, with the process's root as root and working
    /// directory. No other thread is affected, and a panic is passed on.
    ///
    /// This crate's calls work there whatever is at `/proc`. Programs and libraries that `work`
    /// loads come from the container, so do not start or load any from one that you do not trust.
    /// It takes `CAP_SYS_ADMIN` and `CAP_SYS_CHROOT`.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        let proc = Arc::new(procfs::open_with(".", OFlags::PATH | OFlags::DIRECTORY)?);
        let inside = || {
            sys::unshare_fs()?;
            procfs::bring(proc);
            move_into_link_name_space(self.as_fd(), Some(LinkNameSpaceType::Mount))?;
            rustix::process::fchdir(&self.0.root)?;
            rustix::process::chroot(c".")?;
            Ok(work())
        };
        let result = thread::scope(|scope| {
            let thread = thread::Builder::new().name("mountns".into()).spawn_scoped(scope, inside);
            let no_thread = |cause| threads::no_thread(&cause, "no namespace can be entered");
            let joined = thread.map_err(no_thread)?.join();
            joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(explain_entry)
        });
        result.map_err(|error| error.during(format_args!("enter {}", self.id())))
    }

    /// Its table, with the privilege of [`run`](Self::run). [`MountTable::of_process`] needs none.
    pub fn table(&self) -> Result<MountTable> {
        self.run(MountTable::current)?
    }
}

/// The table of each mount namespace that the caller can see, apart from its own.
pub fn other_mount_tables() -> Result<Vec<(Member, MountTable)>> {
    let here = NamespaceId::current()?;
    let (mut tables, mut read) = (Vec::new(), foldhash::HashSet::from_iter([here]));
    // If the process that stands for a namespace ends meanwhile, another may still be in it.
    for _ in 0..10 {
        let mut is_whole = true;
        for member in Namespace::list()?.members {
            if read.contains(&member.namespace) {
                continue;
            }
            match MountTable::of_process(member.pid) {
                Ok(table) => {
                    read.insert(member.namespace);
                    tables.push((member, table));
                }
                Err(error) if error.kind() == ErrorKind::NotFound => is_whole = false,
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                Err(error) => return Err(error),
            }
        }
        if is_whole {
            break;
        }
    }
    Ok(tables)
}

fn explain_entry(errno: Errno) -> Error {
    if errno != Errno::PERM {
        return Error::os(errno);
    }
    let message = "entering a mount namespace takes CAP_SYS_ADMIN and CAP_SYS_CHROOT";
    Error::new(ErrorKind::PermissionDenied, "privilege-missing", message)
        .with_errno(errno)
        .fix("run as root on the host")
}

/// The namespace's own descriptor, for `setns`.
impl AsFd for Namespace {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.namespace.as_fd()
    }
}

/// A process, and the mount namespace that it was in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pid: u32,
    command: OsString,
    namespace: NamespaceId,
}

impl Member {
    pub(crate) fn new(pid: u32, namespace: NamespaceId) -> Self {
        let mut command = procfs::read(&format!("{pid}/comm")).unwrap_or_default();
        command.pop();
        Self { pid, command: OsString::from_vec(command), namespace }
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Its short name, as `ps` shows it.
    pub fn command(&self) -> &OsStr {
        &self.command
    }

    /// Its mount namespace.
    pub fn namespace(&self) -> NamespaceId {
        self.namespace
    }
}

/// As in `nginx (pid 4242)`.
impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", nodekit_types::text::printable(&self.command), self.pid)
    }
}

/// The mount namespaces on a node, from [`Namespace::list`].
#[derive(Clone, Debug, Default)]
pub struct Namespaces {
    members: Vec<Member>,
    unseen: Vec<u32>,
}

impl Namespaces {
    /// For each namespace, its process with the lowest id.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Member> {
        self.members.iter()
    }

    /// How many processes are in a namespace that the caller may not see.
    pub fn unseen(&self) -> usize {
        self.unseen.len()
    }

    /// The ids of the [`unseen`](Self::unseen) processes.
    pub fn unseen_pids(&self) -> &[u32] {
        &self.unseen
    }
}
