//! User namespaces for ID-mapped mounts.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::sys::{self, Child};
use crate::{Error, ErrorKind, Result, failure, fd, procfs};

/// A range of user or group IDs on disk, and the IDs that an ID-mapped mount shows in their place.
///
/// [`user_namespace`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IdRange {
    on_disk: u32,
    shown_as: u32,
    count: u32,
}

impl IdRange {
    /// Maps `count` IDs that start at `on_disk` to those that start at `shown_as`.
    ///
    /// These are the three numbers of a line of `uid_map`. The OCI runtime spec calls them
    /// `containerID`, `hostID` and `size`.
    pub fn new(on_disk: u32, shown_as: u32, count: u32) -> Self {
        Self { on_disk, shown_as, count }
    }
}

/// Creates an empty user namespace with these mappings, for [`Bind::id_map`](crate::Bind::id_map).
///
/// ```no_run
/// use mountns::{Bind, IdRange, user_namespace};
///
/// // A file that belongs to root on disk appears to belong to 100000.
/// let ranges = [IdRange::new(0, 100_000, 65_536)];
/// Bind::new("/srv/data").id_map(user_namespace(&ranges, &ranges)?).ensure("/mnt/data")?;
/// # Ok::<(), mountns::Error>(())
/// ```
///
/// # Errors
///
/// - [`InvalidInput`](crate::ErrorKind::InvalidInput) unless each list has 1 to 340 ranges that are
///   not empty and do not overlap.
/// - [`PermissionDenied`](crate::ErrorKind::PermissionDenied) without `CAP_SETUID` and `CAP_SETGID`
///   for the IDs that are shown.
/// - [`Conflict`](crate::ErrorKind::Conflict) after `unshare(CLONE_NEWPID)`, until the new PID
///   namespace has its first process. This call starts a short-lived child, whose exit would end
///   that namespace.
pub fn user_namespace(users: &[IdRange], groups: &[IdRange]) -> Result<OwnedFd> {
    let create = || {
        check_child_would_not_be_init()?;
        let (child, pidfd) = Child::in_new_user_namespace().map_err(Error::os)?;
        let namespace = pidfd
            .ok_or_else(|| failure::unsupported("ID mapping requires Linux 5.12"))
            .and_then(procfs::directory_of)
            .and_then(|process| {
                write_map(&process, "uid_map", users)?;
                write_map(&process, "gid_map", groups)?;
                fd::open_at(&process, "ns/user", OFlags::RDONLY).map_err(Error::os)
            });
        child.kill_and_reap();
        namespace
    };
    create().map_err(|error| error.during("create a user namespace"))
}

fn check_child_would_not_be_init() -> Result<()> {
    let name = "thread-self/ns/pid_for_children";
    let has_init = match procfs::open_with(name, OFlags::RDONLY) {
        Ok(namespace) => !sys::lacks_init(namespace.as_fd()),
        // Older kernels hide the file until the namespace has a process.
        Err(error) if error.is_absent() => procfs::read_link("thread-self/ns/pid").is_err(),
        Err(error) => return Err(error),
    };
    if has_init {
        return Ok(());
    }
    let message = "the next child of this thread will be process 1 of a new PID namespace, which \
                   would end with it";
    Err(Error::new(ErrorKind::Conflict, "pid-namespace-empty", message)
        .fix("create the user namespace before unshare(CLONE_NEWPID), or in the new process"))
}

fn write_map(process: &OwnedFd, name: &str, ranges: &[IdRange]) -> Result<()> {
    let line = |r: &IdRange| format!("{} {} {}\n", r.on_disk, r.shown_as, r.count);
    let text: String = ranges.iter().map(line).collect();
    let mut file = File::from(fd::open_at(process, name, OFlags::WRONLY).map_err(Error::os)?);
    match file.write(text.as_bytes()).map_err(Error::io) {
        Err(error) if error.is(Errno::INVAL) => {
            let message =
                "each ID mapping must have 1 to 340 ranges that are not empty and do not overlap";
            Err(error.because("invalid-id-map", message))
        }
        written => written.map(drop),
    }
}
