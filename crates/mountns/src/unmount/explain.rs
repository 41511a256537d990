//! Why an unmount was refused.

use nodekit_types::text::printable;
use rustix::io::Errno;

use crate::target::DirEntry;
use crate::{Error, ErrorKind, Hold, Holder, Holders, MountTable, Result, failure, wait};

pub(super) fn unmount_error(entry: &DirEntry, errno: Errno, forced: bool) -> Error {
    // Without the table, nothing more can be said that is sure to be true.
    let Ok(table) = MountTable::current() else { return failure::of_mount(errno) };
    let mount = match entry.listed_path(&table) {
        Ok(path) => table.mounted_at(path),
        Err(foreign) if errno == Errno::INVAL && foreign.finding().is_some() => {
            return foreign.with_errno(errno);
        }
        Err(_) => return failure::of_mount(errno),
    };
    let explained = match (errno, mount) {
        (Errno::INVAL, None) => failure::changed(),
        (Errno::INVAL, Some(_)) => {
            let message =
                "the mount came from a more privileged namespace, and is locked to its parent";
            Error::new(ErrorKind::Locked, "mount-locked", message)
                .fix("unmount it in the namespace that made it")
        }
        (Errno::PERM, _) if forced && crate::sys::may_mount() => {
            let message = "a forced unmount takes CAP_SYS_ADMIN over the filesystem";
            Error::new(ErrorKind::PermissionDenied, "privilege-missing", message)
        }
        (Errno::BUSY, Some(mount)) => match mount.children().next() {
            Some(child) => {
                let (first, count) = (printable(child.mount_point()), mount.subtree().count() - 1);
                let message = format!("{count} mount(s) lie inside it, such as {first}");
                Error::new(ErrorKind::Busy, "has-submounts", message).fix(
                    "unmount those first, or the whole tree: Unmount::recursive, or --recursive",
                )
            }
            None => in_use(Holders::of_listed(mount, wait::in_millis(2000)), forced),
        },
        _ => return failure::of_mount(errno),
    };
    explained.with_errno(errno)
}

fn in_use(holders: Result<Holders>, forced: bool) -> Error {
    let busy = |message| Error::new(ErrorKind::Busy, "mount-busy", message);
    let is_our_directory = |holder: &Holder| {
        holder.hold() == Hold::WorkingDirectory && holder.process().pid() == std::process::id()
    };
    let message = match holders {
        Ok(holders) if holders.iter().any(is_our_directory) => {
            return busy(format!("it is in use, and your working directory is in it: {holders}"))
                .fix(
                    "change to a directory outside the mount, as `cd /` does, stop any other \
                     users, and unmount it by its full path",
                );
        }
        Ok(holders) => format!("it is in use: {holders}"),
        Err(_) => "it is in use".to_owned(),
    };
    busy(message).fix(if forced {
        "stop its users and unmount it again, since force does not remove a mount that is in use; \
         a lazy unmount hides the mount and leaves the device in use"
    } else {
        "stop its users; if they are stuck on a server that is gone for good, force the unmount; \
         a lazy one hides the mount and leaves the device in use"
    })
}

/// Adds to the fix of `error` what mends a filesystem whose requests were aborted.
pub(super) fn after_abort(error: Error) -> Error {
    let Some(fix) = error.finding().and_then(|finding| finding.fix()) else { return error };
    let fix = format!(
        "{fix}. An aborted FUSE filesystem stays broken at each of its mounts: unmount those, \
         start its server again, and bind it anew"
    );
    error.fix(fix)
}
