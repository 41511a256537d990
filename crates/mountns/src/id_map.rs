//! User namespaces for ID-mapped mounts.

use std::io::Write;
use std::os::fd::OwnedFd;

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::sys::Child;
use crate::{Error, Result, procfs};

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
pub fn user_namespace(users: &[IdRange], groups: &[IdRange]) -> Result<OwnedFd> {
    let create = || {
        let child = Child::in_new_user_namespace().map_err(Error::os)?;
        let pid = child.pid();
        let namespace = write_map(&format!("{pid}/uid_map"), users)
            .and_then(|()| write_map(&format!("{pid}/gid_map"), groups))
            .and_then(|()| procfs::open_with(&format!("{pid}/ns/user"), OFlags::RDONLY));
        child.kill_and_reap();
        namespace
    };
    create().map_err(|error| error.during("create a user namespace"))
}

fn write_map(name: &str, ranges: &[IdRange]) -> Result<()> {
    let line = |r: &IdRange| format!("{} {} {}\n", r.on_disk, r.shown_as, r.count);
    let text: String = ranges.iter().map(line).collect();
    let mut file = std::fs::File::from(procfs::open_with(name, OFlags::WRONLY)?);
    match file.write(text.as_bytes()).map_err(Error::io) {
        Err(error) if error.is(Errno::INVAL) => {
            let message =
                "each ID mapping must have 1 to 340 ranges that are not empty and do not overlap";
            Err(error.because("invalid-id-map", message))
        }
        written => written.map(drop),
    }
}
