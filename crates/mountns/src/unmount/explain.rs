//! Explaining why an unmount failed.

use nodekit_types::text::printable;
use rustix::io::Errno;

use crate::target::DirEntry;
use crate::{Error, ErrorKind, HolderKind, Holders, MountTable, failure, wait};

pub(super) fn unmount_error(entry: &DirEntry, errno: Errno, forced: bool) -> Error {
    // Without the table, any more specific explanation would be a guess.
    let Ok(table) = MountTable::current() else { return failure::of_mount(errno) };
    let mount = match entry.listed_path(&table) {
        Ok(path) => table.mounted_at(path),
        Err(foreign) if errno == Errno::INVAL && foreign.finding().is_some() => {
            return foreign.with_errno(errno);
        }
        Err(_) => return failure::of_mount(errno),
    };
    match (errno, mount) {
        (Errno::INVAL, None) => failure::target_changed().with_errno(errno),
        (Errno::INVAL, Some(_)) => {
            let message = "the mount is locked, because it came from a more privileged namespace";
            Error::new(ErrorKind::Locked, "mount-locked", message)
                .with_errno(errno)
                .fix("unmount it in the namespace that created it")
        }
        (Errno::PERM, _) if forced && crate::sys::may_mount() => {
            let message = "a forced unmount requires CAP_SYS_ADMIN over the filesystem";
            Error::os(errno).because("privilege-missing", message)
        }
        (Errno::BUSY, Some(mount)) => match mount.children().next() {
            Some(child) => {
                let (first, count) = (printable(child.mount_point()), mount.subtree().count() - 1);
                Error::os(errno)
                    .because(
                        "has-submounts",
                        format!("it has {count} submount(s), such as {first}"),
                    )
                    .fix("unmount those first, or unmount the whole tree (`--recursive`)")
            }
            None => in_use(Holders::of_table_row(mount, wait::in_millis(2000)).ok(), forced),
        },
        _ => failure::of_mount(errno),
    }
}

fn in_use(holders: Option<Holders>, forced: bool) -> Error {
    let busy = |message| Error::os(Errno::BUSY).because("mount-busy", message);
    let caller = (std::process::id(), HolderKind::WorkingDirectory);
    let message = match holders {
        Some(holders) if holders.iter().any(|it| (it.process().pid(), it.hold()) == caller) => {
            let fix = "change to a directory outside the mount, as `cd /` does, stop any other \
                       users, and unmount it by its full path";
            let message = format!("it is in use, and your working directory is in it: {holders}");
            return busy(message).fix(fix);
        }
        Some(holders) => format!("it is in use: {holders}"),
        None => "it is in use".to_owned(),
    };
    busy(message).fix(if forced {
        "stop its users and unmount it again, because a forced unmount does not remove a mount \
         that is in use; a lazy unmount hides the mount, but leaves the device in use"
    } else {
        "stop its users; if they are stuck on a server that will not come back, force the unmount; \
         a lazy unmount hides the mount, but leaves the device in use"
    })
}

/// Extends the fix in `error` with how to recover a filesystem whose requests were aborted.
pub(super) fn after_abort(error: Error) -> Error {
    let Some(fix) = error.finding().and_then(|finding| finding.fix()) else { return error };
    let fix = format!(
        "{fix}. An aborted FUSE filesystem stays broken at each of its mounts: unmount those, \
         start its server again, and create the bind mounts again"
    );
    error.fix(fix)
}
