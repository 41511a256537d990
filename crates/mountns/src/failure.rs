//! The errors that several operations share, each with its cause and a fix.

use std::os::fd::AsFd;
use std::path::Path;

use nodekit_types::text::printable;
use rustix::io::Errno;

use crate::stat::FileStat;
use crate::sys::{self, Call};
use crate::{Error, ErrorKind, MountTable, procfs};

pub(crate) fn unbindable(source: &Path) -> Error {
    let message = format!("{} is on an unbindable mount", printable(source));
    Error::new(ErrorKind::InvalidInput, "source-unbindable", message)
        .fix("make that mount private first, with `mount --make-private`")
        .at(source)
}

pub(crate) fn not_mounted(target: &Path) -> Error {
    let message = format!("{} is not a mount point", printable(target));
    Error::new(ErrorKind::NotMounted, "not-mounted", message).at(target)
}

pub(crate) fn foreign(path: &Path) -> Error {
    let message = format!(
        "{} is on a mount that is in another mount namespace, is outside this process's root \
         directory, or is no longer attached",
        printable(path)
    );
    Error::new(ErrorKind::InvalidInput, "foreign-mount", message)
        .fix("run the operation inside that mount namespace, as `nodekit bind --into PID` does")
        .at(path)
}

pub(crate) fn symlink(target: &Path) -> Error {
    let message = format!("{} is a symbolic link, which is not followed", printable(target));
    Error::new(ErrorKind::InvalidInput, "target-is-symlink", message)
        .fix("remove the link, or use the path that it points to")
        .at(target)
}

pub(crate) fn check_target_type(source_is_dir: bool, target_is_dir: bool) -> Result<(), Error> {
    let (source, target, needed) = match (source_is_dir, target_is_dir) {
        (true, false) => ("a directory", "a file", "a directory"),
        (false, true) => ("a file or a device", "a directory", "an empty file"),
        _ => return Ok(()),
    };
    Err(Error::os(Errno::NOTDIR)
        .because("wrong-target-type", format!("{source} cannot be mounted on {target}"))
        .fix(format!("use {needed} as the target")))
}

pub(crate) fn target_changed() -> Error {
    let message = "another process kept changing the target, or the mounts on it, during the call";
    Error::new(ErrorKind::Busy, "target-changed", message).fix("try again")
}

pub(crate) fn unsupported(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, "unsupported", message)
}

pub(crate) fn no_privilege() -> Error {
    let message = "mounting requires CAP_SYS_ADMIN in the user namespace that owns this mount \
                   namespace, and a seccomp or AppArmor profile that allows it";
    Error::os(Errno::PERM).because("privilege-missing", message).fix(
        "run as root, in a privileged container, or under `unshare --user --map-root-user --mount`",
    )
}

fn mount_max() -> Option<usize> {
    String::from_utf8(procfs::read("sys/fs/mount-max").ok()?).ok()?.trim().parse().ok()
}

fn storage_full() -> Error {
    Error::os(Errno::NOSPC)
        .because("storage-full", "the storage under the filesystem is full")
        .fix("free some space on its disk or pool, then mount it again")
}

fn too_many_mounts(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::TooManyMounts, "mount-limit", message).with_errno(Errno::NOSPC)
}

/// Explains an error of mount(2) for a new filesystem on a private mount.
pub(crate) fn of_new_filesystem(errno: Errno) -> Error {
    // The kernel also counts the mounts above the root directory, which the table does not list.
    const UNLISTED: usize = 16;
    if errno != Errno::NOSPC {
        return of_mount(errno);
    }
    match (MountTable::current(), mount_max()) {
        (Ok(table), Some(limit)) if table.len() + UNLISTED < limit => storage_full(),
        (Ok(_), Some(_)) => of_mount(errno),
        _ => Error::os(errno),
    }
}

/// Explains the errors that have the same meaning for every system call that mounts.
pub(crate) fn of_mount(errno: Errno) -> Error {
    match errno {
        Errno::PERM if !sys::may_mount() => no_privilege(),
        Errno::NOSPC => {
            let limit = mount_max().map_or(String::new(), |limit| format!(" ({limit})"));
            too_many_mounts(format!(
                "this mount namespace, or one that the mount propagates to, would exceed \
                 fs.mount-max{limit}; this does not mean that a disk is full"
            ))
            .fix(
                "run `nodekit doctor` to find stacked or multiplying mounts, and remove them; \
                 raise fs.mount-max only if all of the mounts are needed",
            )
        }
        _ => Error::os(errno),
    }
}

/// Explains the ENOENT that the kernel gives for a mount of a deleted file.
pub(crate) fn if_source_deleted(error: Error, source: impl AsFd) -> Error {
    match error.is(Errno::NOENT) && FileStat::of(source).is_ok_and(|it| !it.has_links) {
        true => error
            .because("source-missing", "the source has been deleted since it was opened")
            .fix("create it, and open it again"),
        false => error,
    }
}

/// Like [`of_mount`], but also recognises a system call that is missing or blocked.
pub(crate) fn of_call(call: Call, errno: Errno) -> Error {
    if errno == Errno::NOSYS || (errno == Errno::PERM && sys::may_mount() && call.is_blocked()) {
        let message = format!("this kernel lacks {}, or a seccomp filter blocks it", call.name());
        return unsupported(message).with_errno(errno);
    }
    match (call, errno) {
        (Call::Fsconfig, Errno::NOSPC) => storage_full(),
        (Call::OpenTree | Call::Fsmount, Errno::NOSPC) => too_many_mounts(
            "user.max_mnt_namespaces has been reached, and a detached mount counts towards it",
        )
        .fix("stop the containers that are not needed, or raise that limit"),
        _ => of_mount(errno),
    }
}
