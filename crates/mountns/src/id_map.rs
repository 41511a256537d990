//! User namespaces for id-mapped mounts.

use std::io::Write;
use std::os::fd::OwnedFd;

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::sys::Child;
use crate::{Error, ErrorKind, Result, procfs};

/// A run of user or group ids, and what an id-mapped mount shows them as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IdRange {
    on_disk: u32,
    shown_as: u32,
    count: u32,
}

impl IdRange {
    /// `count` ids from `on_disk` are shown as those from `shown_as`. These are the three numbers
    /// of a line of `uid_map`, and OCI's `containerID`, `hostID` and `size`.
    pub fn new(on_disk: u32, shown_as: u32, count: u32) -> Self {
        Self { on_disk, shown_as, count }
    }
}

/// Makes a user namespace with these maps and no process in it, for [`Bind::id_map`](crate::Bind::id_map).
///
/// It takes `CAP_SETUID` and `CAP_SETGID` over the ids that are shown.
pub fn user_namespace(users: &[IdRange], groups: &[IdRange]) -> Result<OwnedFd> {
    let make = || {
        let child = Child::in_new_user_namespace().map_err(Error::os)?;
        let pid = child.pid();
        let namespace = write_map(&format!("{pid}/uid_map"), users)
            .and_then(|()| write_map(&format!("{pid}/gid_map"), groups))
            .and_then(|()| procfs::open_with(&format!("{pid}/ns/user"), OFlags::RDONLY));
        child.kill_and_reap();
        namespace
    };
    make().map_err(|error| error.during("make a user namespace"))
}

fn write_map(name: &str, ranges: &[IdRange]) -> Result<()> {
    let line = |r: &IdRange| format!("{} {} {}\n", r.on_disk, r.shown_as, r.count);
    let text: String = ranges.iter().map(line).collect();
    let mut file = std::fs::File::from(procfs::open_with(name, OFlags::WRONLY)?);
    match file.write(text.as_bytes()).map_err(Error::io) {
        Err(error) if error.is(Errno::INVAL) => {
            let message = "each map takes 1 to 340 ranges that are not empty and do not overlap";
            Err(Error::new(ErrorKind::InvalidInput, "invalid-id-map", message)
                .with_errno(Errno::INVAL))
        }
        written => written.map(drop),
    }
}
