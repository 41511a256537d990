//! Finding, opening and entering mount namespaces.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Error, ErrorKind, MountTable, Result, fd, procfs, sys, threads};

/// The inode number that identifies a mount namespace. It is displayed as `mnt:[4026531841]`.
///
/// ```
/// use mountns::{Namespace, NamespaceId};
///
/// assert_eq!(NamespaceId::current()?, Namespace::current()?.id());
/// # Ok::<(), mountns::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct NamespaceId(u64);

impl NamespaceId {
    /// Returns the ID of the calling thread's mount namespace.
    ///
    /// # Errors
    ///
    /// Fails if `/proc` cannot be read.
    pub fn current() -> Result<Self> {
        Self::of("thread-self")
    }

    /// Returns the ID of a process's mount namespace.
    ///
    /// # Errors
    ///
    /// Fails with [`ErrorKind::NotFound`] if the process does not exist, and with
    /// [`ErrorKind::PermissionDenied`] if it belongs to another user and the caller lacks
    /// `CAP_SYS_PTRACE`.
    pub fn of_process(pid: u32) -> Result<Self> {
        Self::of(pid).map_err(|error| procfs::explain(pid, error))
    }

    /// Returns the inode number.
    pub fn get(self) -> u64 {
        self.0
    }

    fn of(process: impl fmt::Display) -> Result<Self> {
        let link = procfs::read_link(&format!("{process}/ns/mnt"))?;
        let number = link
            .to_str()
            .and_then(|text| text.strip_prefix("mnt:[")?.strip_suffix(']')?.parse().ok());
        number.map(Self).ok_or_else(|| Error::os(Errno::NOSYS))
    }
}

impl fmt::Display for NamespaceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mnt:[{}]", self.0)
    }
}

/// An open handle to a mount namespace, and to the root directory of a process in it.
///
/// It refers to the same namespace even if the process exits or its ID is reused. It keeps the
/// namespace's mounts alive until the last clone is dropped.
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
    /// `None` stands for the namespace's own root, where setns(2) leaves a thread.
    root: Option<OwnedFd>,
}

impl Namespace {
    /// Opens the calling thread's mount namespace.
    ///
    /// # Errors
    ///
    /// Fails if `/proc` cannot be read.
    pub fn current() -> Result<Self> {
        Self::open("thread-self").map_err(|error| error.during("open this mount namespace"))
    }

    /// Opens the mount namespace of a process or a thread.
    ///
    /// # Errors
    ///
    /// Fails with [`ErrorKind::NotFound`] if the process does not exist, and with
    /// [`ErrorKind::PermissionDenied`] if it belongs to another user and the caller lacks
    /// `CAP_SYS_PTRACE`.
    pub fn of_process(pid: u32) -> Result<Self> {
        Self::open(&pid.to_string()).map_err(|error| {
            procfs::explain(pid, error)
                .during(format_args!("open the mount namespace of process {pid}"))
        })
    }

    fn open(process: &str) -> Result<Self> {
        // Both are opened through one directory, so they belong to the same process.
        let process = procfs::open_with(process, OFlags::PATH)?;
        let open = |name, flags| fd::open_at(&process, name, flags).map_err(Error::os);
        let (namespace, root) = (open("ns/mnt", OFlags::RDONLY)?, open("root", OFlags::PATH)?);
        Self::with_root(namespace, Some(root))
    }

    /// Opens the mount namespace that a file refers to: `/proc/PID/ns/mnt`, or a bind mount of one,
    /// as in the `path` of an OCI config's namespace. No process has to be in it.
    ///
    /// The handle's root directory is the root of the namespace, even if its processes have called
    /// chroot(2).
    ///
    /// ```
    /// use mountns::{Namespace, NamespaceId};
    ///
    /// assert_eq!(Namespace::from_file("/proc/self/ns/mnt")?.id(), NamespaceId::current()?);
    /// # Ok::<(), mountns::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be opened, and with [`ErrorKind::InvalidInput`] if it is not a
    /// mount namespace.
    #[doc(alias = "nsfs")]
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || {
            // Opening a device or a FIFO can block, or have an effect.
            if !std::fs::metadata(path).map_err(Error::io)?.is_file() {
                return Err(not_a_mount_namespace());
            }
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
            Self::from_fd(fd::open(path, flags).map_err(Error::os)?)
        };
        open().map_err(|error| error.doing("open the mount namespace", path))
    }

    /// Like [`from_file`](Self::from_file), for a file that is open for reading.
    ///
    /// # Errors
    ///
    /// Fails with [`ErrorKind::InvalidInput`] if the file is not a mount namespace, or was opened
    /// with `O_PATH`.
    pub fn from_fd(file: impl Into<OwnedFd>) -> Result<Self> {
        let file = file.into();
        let opened = match sys::is_mount_namespace(file.as_fd()) {
            Ok(true) => Self::with_root(file, None),
            Ok(false) => Err(not_a_mount_namespace()),
            Err(Errno::BADF) => Err(Error::invalid_input("the file was opened with O_PATH")
                .fix("open it for reading, as setns(2) requires")),
            Err(errno) => Err(Error::os(errno)),
        };
        opened.map_err(|error| error.during("open a mount namespace"))
    }

    fn with_root(namespace: OwnedFd, root: Option<OwnedFd>) -> Result<Self> {
        let id = NamespaceId(rustix::fs::fstat(&namespace).map_err(Error::os)?.st_ino);
        Ok(Self(Arc::new(Handles { id, namespace, root })))
    }

    /// Lists the mount namespaces that have a process in them, each once.
    ///
    /// It looks at the processes in the caller's PID namespace. Without `CAP_SYS_PTRACE`, the
    /// processes of other users are only counted, in [`Namespaces::unseen`].
    ///
    /// ```
    /// for process in mountns::Namespace::list()?.iter() {
    ///     println!("{} is used by {process}", process.namespace());
    /// }
    /// # Ok::<(), mountns::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if `/proc` cannot be read.
    #[doc(alias = "lsns")]
    pub fn list() -> Result<Namespaces> {
        let mut pids =
            procfs::numbers_in(".").map_err(|error| error.during("list the processes"))?;
        pids.sort_unstable();
        let (mut list, mut seen) = (Namespaces::default(), foldhash::HashSet::default());
        for pid in pids {
            match NamespaceId::of(pid) {
                Ok(id) if seen.insert(id) => list.members.push(ProcessInfo::new(pid, id)),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) if error.kind() == ErrorKind::PermissionDenied => list.unseen.push(pid),
                Err(error) => return Err(error.during("list the mount namespaces")),
            }
        }
        Ok(list)
    }

    /// Returns the ID of the namespace.
    pub fn id(&self) -> NamespaceId {
        self.0.id
    }

    /// Runs `work` on a new thread inside the namespace.
    ///
    /// The thread's root and working directory are the handle's root directory. No other thread is
    /// affected, and a panic is passed on to the caller.
    ///
    /// This crate's calls work there even if `/proc` is missing. Any program or library that `work`
    /// loads comes from the container, so do not load one from a container that you do not trust.
    ///
    /// # Errors
    ///
    /// Fails with [`ErrorKind::PermissionDenied`] without `CAP_SYS_ADMIN` and `CAP_SYS_CHROOT`. It
    /// also fails if no thread can be started.
    #[doc(alias("setns", "nsenter"))]
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        let proc = Arc::new(procfs::open_with(".", OFlags::PATH | OFlags::DIRECTORY)?);
        let inside = || {
            procfs::pin(proc)?;
            move_into_link_name_space(self.as_fd(), Some(LinkNameSpaceType::Mount))?;
            if let Some(root) = &self.0.root {
                rustix::process::fchdir(root)?;
                rustix::process::chroot(c".")?;
            }
            Ok(work())
        };
        let result = match threads::run_to_end(inside) {
            Ok(entered) => entered.map_err(explain_entry),
            Err(cause) => Err(threads::no_thread(&cause, "no namespace can be entered")),
        };
        result.map_err(|error| error.during(format_args!("enter {}", self.id())))
    }

    /// Reads the namespace's mount table. Unlike [`MountTable::of_process`], this requires
    /// privileges.
    ///
    /// # Errors
    ///
    /// Fails as [`run`](Self::run) or [`MountTable::current`] does.
    pub fn table(&self) -> Result<MountTable> {
        self.run(MountTable::current)?
    }
}

/// Reads the table of each mount namespace that the caller can see, except its own.
///
/// # Errors
///
/// Fails if `/proc` cannot be read. Processes that exit or may not be inspected are skipped.
pub fn other_mount_tables() -> Result<Vec<(ProcessInfo, MountTable)>> {
    other_mount_tables_if(|_| true)
}

/// Like [`other_mount_tables`], for only the namespaces of the processes that are wanted.
///
/// # Errors
///
/// Fails as that does.
pub fn other_mount_tables_if(
    is_wanted: impl Fn(u32) -> bool,
) -> Result<Vec<(ProcessInfo, MountTable)>> {
    let here = NamespaceId::current()?;
    let (mut tables, mut read) = (Vec::new(), foldhash::HashSet::from_iter([here]));
    // If the process that represents a namespace exits meanwhile, another may still be in it.
    for _ in 0..10 {
        let mut is_complete = true;
        for member in Namespace::list()?.members {
            if read.contains(&member.namespace) {
                continue;
            }
            if !is_wanted(member.pid) {
                read.insert(member.namespace);
                continue;
            }
            match MountTable::of_process(member.pid) {
                Ok(table) => {
                    read.insert(member.namespace);
                    tables.push((member, table));
                }
                Err(error) if error.kind() == ErrorKind::NotFound => is_complete = false,
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                Err(error) => return Err(error),
            }
        }
        if is_complete {
            break;
        }
    }
    Ok(tables)
}

fn not_a_mount_namespace() -> Error {
    Error::new(
        ErrorKind::InvalidInput,
        "not-a-mount-namespace",
        "the file is not a mount namespace",
    )
    .fix("use /proc/PID/ns/mnt, or a file on which that has been bind-mounted")
}

fn explain_entry(errno: Errno) -> Error {
    if errno != Errno::PERM {
        return Error::os(errno);
    }
    let message = "entering a mount namespace requires CAP_SYS_ADMIN and CAP_SYS_CHROOT";
    Error::os(errno).because("privilege-missing", message).fix("run as root on the host")
}

/// Borrows the namespace's descriptor, which can be passed to `setns`.
impl AsFd for Namespace {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.namespace.as_fd()
    }
}

/// A process, and the mount namespace that it was in when it was found.
///
/// [`Namespace::list`] has an example.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessInfo {
    pid: u32,
    command: OsString,
    namespace: NamespaceId,
}

impl ProcessInfo {
    pub(crate) fn new(pid: u32, namespace: NamespaceId) -> Self {
        let mut command = procfs::read(&format!("{pid}/comm")).unwrap_or_default();
        command.pop();
        Self { pid, command: OsString::from_vec(command), namespace }
    }

    /// Returns the process ID.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Returns the command name, from `/proc/PID/comm`.
    pub fn command(&self) -> &OsStr {
        &self.command
    }

    /// Returns the ID of the process's mount namespace.
    pub fn namespace(&self) -> NamespaceId {
        self.namespace
    }
}

/// Formats the process as `nginx (pid 4242)`.
impl fmt::Display for ProcessInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (pid {})", nodekit_types::text::printable(&self.command), self.pid)
    }
}

/// The mount namespaces on a node. [`Namespace::list`] returns it, and has an example.
#[derive(Clone, Debug, Default)]
pub struct Namespaces {
    members: Vec<ProcessInfo>,
    unseen: Vec<u32>,
}

impl Namespaces {
    /// Returns one process for each namespace: the one with the lowest ID.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &ProcessInfo> {
        self.members.iter()
    }

    /// Returns the number of processes that the caller may not inspect.
    pub fn unseen(&self) -> usize {
        self.unseen.len()
    }

    /// Returns the IDs of the [`unseen`](Self::unseen) processes.
    pub fn unseen_pids(&self) -> &[u32] {
        &self.unseen
    }
}
