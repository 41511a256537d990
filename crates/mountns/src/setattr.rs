//! Setting the flags and the propagation type of an open mount, with mount_setattr(2) or mount(2).

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, mount_change, mount_remount};

use crate::flags::Attributes;
use crate::status::table_row_of;
use crate::sys::{Call, Setattr};
use crate::{
    Api, Error, ErrorKind, FlagChange, Flags, Mount, MountStatus, MountTable, Propagation, Result,
    errno, failure, fd, procfs,
};

/// Calls mount_setattr(2).
pub(crate) fn apply(mount: &OwnedFd, change: Setattr<'_>) -> Result<()> {
    change.apply(mount.as_fd()).map_err(|errno| failure::of_call(Call::MountSetattr, errno))
}

pub(crate) fn set_propagation(
    mount: &OwnedFd,
    to: Propagation,
    recursive: bool,
    api: Api,
) -> Result<()> {
    api.choose(|api| {
        if api == Api::Descriptor {
            return apply(
                mount,
                Setattr { propagation: Some(to), recursive, ..Setattr::default() },
            );
        }
        let mut flags = to.mount_flags();
        flags.set(MountPropagationFlags::REC, recursive);
        procfs::with_path(mount, |path| mount_change(path, flags)).map_err(failure::of_mount)
    })
}

pub(crate) fn set_flags(
    mount: &OwnedFd,
    flags: FlagChange,
    recursive: bool,
    api: Api,
) -> Result<()> {
    if flags.is_empty() {
        return Ok(());
    }
    let change = Setattr { flags, recursive, ..Setattr::default() };
    api.choose(|api| match api {
        Api::Classic => remount_each(mount, flags, recursive),
        _ => apply(mount, change).map_err(explain_setattr),
    })
}

pub(crate) fn explain_setattr(error: Error) -> Error {
    let message = "mount_setattr does not support one of these flags";
    match error.is(Errno::INVAL) {
        true => failure::unsupported(message).with_errno(Errno::INVAL),
        false => explain_flags(error),
    }
}

fn explain_flags(error: Error) -> Error {
    if error.is(Errno::BUSY) {
        let message = "the mount cannot become read-only while a file on it is open for writing";
        let fix = "stop the writers first, or create a read-only bind mount of it";
        return error.because("open-for-writing", message).fix(fix);
    }
    if error.is(Errno::PERM) && error.finding().is_none() {
        let message = "the mount came from a more privileged namespace, so ro, nosuid, nodev and \
                       noexec cannot be cleared and the atime mode cannot change";
        return Error::new(ErrorKind::Locked, "flags-locked", message)
            .with_errno(Errno::PERM)
            .fix("keep those flags as they are, or change them outside the user namespace");
    }
    error
}

/// Opens a mount by its mount point, and fails if that path leads to another mount.
pub(crate) fn open_submount(mount: Mount<'_>) -> Result<OwnedFd> {
    match fd::open(mount.mount_point(), OFlags::PATH | OFlags::NOFOLLOW) {
        Ok(fd) if procfs::mount_id_of(&fd)? == mount.id() => Ok(fd),
        Err(errno) if !errno::is_absent(errno) => Err(Error::os(errno)),
        _ => Err(failure::unsupported(format!(
            "mount(2) cannot set the flags of the submount {mount}, because another mount covers it"
        ))),
    }
}

/// mount(2) changes one mount at a time, and replaces all of its flags.
fn remount_each(top: &OwnedFd, flags: FlagChange, recursive: bool) -> Result<()> {
    let table = MountTable::current()?;
    let top_row = table_row_of(&table, top.as_fd())?;
    let remount = |mount: Mount<'_>, to: Attributes| {
        let submount = (mount != top_row).then(|| open_submount(mount)).transpose()?;
        let bits = MountFlags::BIND | to.mount_flags();
        procfs::with_path(submount.as_ref().unwrap_or(top), |path| mount_remount(path, bits, c""))
            .map_err(|errno| explain_flags(failure::of_mount(errno)))
    };
    let mut changed = Vec::new();
    let mut change_all = || {
        for mount in top_row.subtree().take(if recursive { usize::MAX } else { 1 }) {
            if mount.attributes().after(flags) != mount.attributes() {
                remount(mount, mount.attributes().after(flags))?;
                changed.push(mount);
            }
        }
        // Before Linux 5.10 the kernel silently ignores this flag.
        if flags.apply_to(Flags::empty()).contains(Flags::NO_SYM_FOLLOW)
            && !MountStatus::of_fd(top, Api::Classic)?.flags().contains(Flags::NO_SYM_FOLLOW)
        {
            return Err(failure::unsupported("nosymfollow requires Linux 5.10"));
        }
        Ok(())
    };
    change_all().map_err(|error| {
        changed.retain(|mount| remount(*mount, mount.attributes()).is_err());
        error.leaving_all(changed.iter().map(|mount| format!("The new flags remain on {mount}")))
    })
}
