//! The kernel's rules that several operations can break, each with its fix.

use std::fmt::Display;
use std::path::Path;

use nodekit_types::text::{printable, shell_word};
use rustix::io::Errno;

use crate::sys::{self, Call};
use crate::{Error, ErrorKind, MountTable, procfs};

pub(crate) fn unbindable(source: &Path) -> Error {
    let message = format!("{} is on an unbindable mount", printable(source));
    Error::new(ErrorKind::InvalidInput, "source-unbindable", message)
        .fix("make that mount private first: mount --make-private")
        .at(source)
}

pub(crate) fn not_mounted(target: &Path) -> Error {
    let message = format!("{} is not a mount point", printable(target));
    Error::new(ErrorKind::NotMounted, "not-mounted", message).at(target)
}

pub(crate) fn foreign(path: &Path) -> Error {
    let message = format!(
        "{} is on a mount that is in another namespace, outside this process's root, or no longer attached",
        printable(path)
    );
    Error::new(ErrorKind::InvalidInput, "foreign-mount", message)
        .fix("work inside that namespace: Target::inside, or `nodekit bind --into PID`")
        .at(path)
}

pub(crate) fn symlink(target: &Path) -> Error {
    let message = format!("{} is a symbolic link, which is not followed", printable(target));
    Error::new(ErrorKind::InvalidInput, "target-is-symlink", message)
        .fix("remove the link, or name the path that it leads to")
        .at(target)
}

pub(crate) fn changed() -> Error {
    let message = "another process kept changing the target, or the mounts on it, during the call";
    Error::new(ErrorKind::Busy, "target-changed", message).fix("try again")
}

pub(crate) fn unsupported(what: impl Display) -> Error {
    Error::new(ErrorKind::Unsupported, "unsupported", what.to_string())
}

pub(crate) fn no_privilege() -> Error {
    let message = "mounting takes CAP_SYS_ADMIN over this mount namespace, and a seccomp or \
                   AppArmor profile that allows it";
    Error::new(ErrorKind::PermissionDenied, "privilege-missing", message)
        .with_errno(Errno::PERM)
        .fix(
            "run as root or in a privileged container, or in namespaces of your own: \
         unshare --user --map-root-user --mount",
        )
}

pub(crate) fn locked_flags() -> Error {
    let message = "the mount came from a more privileged namespace, so ro, nosuid, nodev and \
                   noexec cannot be cleared and the atime mode cannot change";
    Error::new(ErrorKind::Locked, "flags-locked", message)
        .with_errno(Errno::PERM)
        .fix("let those flags be inherited, or change them outside the user namespace")
}

pub(crate) fn conflict(target: &Path, difference: impl Display) -> Error {
    Error::new(ErrorKind::Conflict, "target-conflict", format!("the target {difference}"))
        .fix(format!("use another target, or `nodekit unmount {}` first", shell_word(target)))
        .at(target)
}

fn mount_max() -> Option<usize> {
    String::from_utf8(procfs::read("sys/fs/mount-max").ok()?).ok()?.trim().parse().ok()
}

fn no_space() -> Error {
    let message = "the filesystem could not be written, because the storage under it is full";
    Error::new(ErrorKind::Other, "storage-full", message)
        .with_errno(Errno::NOSPC)
        .fix("make room on the disk or the pool that holds it, then mount it again")
}

/// A detached mount has a mount namespace of its own.
fn namespace_limit() -> Error {
    let message = "a detached mount counts as a mount namespace, and user.max_mnt_namespaces has \
                   been reached";
    Error::new(ErrorKind::TooManyMounts, "mount-limit", message)
        .with_errno(Errno::NOSPC)
        .fix("end the containers that are not needed, or raise that limit")
}

/// Explains an error of mount(2) for a new filesystem on a private mount.
pub(crate) fn of_new_filesystem(errno: Errno) -> Error {
    if errno != Errno::NOSPC {
        return of_mount(errno);
    }
    // The kernel also counts the mounts above the root directory, which the table does not list.
    const UNLISTED: usize = 16;
    match (MountTable::current(), mount_max()) {
        (Ok(table), Some(limit)) if table.len() + UNLISTED < limit => no_space(),
        (Ok(_), Some(_)) => mount_limit(),
        _ => Error::os(errno),
    }
}

fn mount_limit() -> Error {
    let limit = mount_max().map_or(String::new(), |limit| format!(" ({limit})"));
    let message = format!(
        "this namespace, or one that the mount propagates to, would pass fs.mount-max{limit}; no \
         disk is full"
    );
    Error::new(ErrorKind::TooManyMounts, "mount-limit", message).with_errno(Errno::NOSPC).fix(
        "find stacked or multiplying mounts with `nodekit doctor` and remove them; raise \
         fs.mount-max only if all are wanted",
    )
}

/// Explains the errors that mean the same from any call that mounts.
pub(crate) fn of_mount(errno: Errno) -> Error {
    match errno {
        Errno::PERM if !sys::may_mount() => no_privilege(),
        Errno::NOSPC => mount_limit(),
        _ => Error::os(errno),
    }
}

/// As [`of_mount`], and tells a call that is missing or filtered from one that failed.
pub(crate) fn of_call(call: Call, errno: Errno) -> Error {
    if errno == Errno::NOSYS || (errno == Errno::PERM && sys::may_mount() && call.is_refused()) {
        let name = call.name();
        return unsupported(format_args!(
            "this kernel lacks {name}, or a seccomp filter refuses it"
        ))
        .with_errno(errno);
    }
    match (call, errno) {
        (Call::Fsconfig, Errno::NOSPC) => no_space(),
        (Call::OpenTree | Call::Fsmount, Errno::NOSPC) => namespace_limit(),
        _ => of_mount(errno),
    }
}
