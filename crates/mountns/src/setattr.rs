//! Setting the flags and the propagation type of an open mount, with mount_setattr(2) or mount(2).

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags};

use crate::flags::Attributes;
use crate::status::listed_mount;
use crate::sys::{Call, Setattr};
use crate::{
    Api, Error, ErrorKind, FlagChange, Flags, Mount, MountStatus, MountTable, Propagation, Result,
    errno, failure, procfs,
};

pub(crate) fn set_propagation(
    mount: BorrowedFd<'_>,
    to: Propagation,
    recursive: bool,
    api: Api,
) -> Result<()> {
    api.choose(|api| {
        if api == Api::Descriptor {
            let change = Setattr { propagation: Some(to), recursive, ..Setattr::default() };
            return change
                .apply(mount)
                .map_err(|errno| failure::of_call(Call::MountSetattr, errno));
        }
        let mut flags = to.mount_flags();
        flags.set(MountPropagationFlags::REC, recursive);
        procfs::with_paths([mount], |[path]| rustix::mount::mount_change(path, flags))
            .map_err(failure::of_mount)
    })
}

pub(crate) fn set_flags(
    mount: BorrowedFd<'_>,
    flags: FlagChange,
    recursive: bool,
    api: Api,
) -> Result<()> {
    if flags.is_empty() {
        return Ok(());
    }
    api.choose(|api| match api {
        Api::Classic => remount_each(mount, flags, recursive),
        _ => Setattr { flags, recursive, ..Setattr::default() }
            .apply(mount)
            .map_err(|errno| explain_setattr(failure::of_call(Call::MountSetattr, errno))),
    })
}

pub(crate) fn explain_setattr(error: Error) -> Error {
    if error.is(Errno::INVAL) {
        return failure::unsupported("mount_setattr does not know one of these flags")
            .with_errno(Errno::INVAL);
    }
    explain_flags(error)
}

fn explain_flags(error: Error) -> Error {
    if error.is(Errno::BUSY) {
        let message = "a file on it is open for writing, so it cannot become read-only";
        return Error::new(ErrorKind::Busy, "open-for-writing", message)
            .with_errno(Errno::BUSY)
            .fix("stop the writers first, or make a read-only bind of it");
    }
    if error.is(Errno::PERM) && error.finding().is_none() { failure::locked_flags() } else { error }
}

pub(crate) fn open_submount(mount: Mount<'_>) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match rustix::fs::open(mount.mount_point(), flags, Mode::empty()) {
        Ok(fd) if procfs::mount_of(fd.as_fd())? == mount.id() => Ok(fd),
        Err(errno) if !errno::is_absent(errno) => Err(Error::os(errno)),
        _ => Err(failure::unsupported(format_args!(
            "mount(2) cannot reach the covered submount {mount} to set its flags"
        ))),
    }
}

/// mount(2) changes one mount at a time, and replaces all of its flags.
fn remount_each(top: BorrowedFd<'_>, flags: FlagChange, recursive: bool) -> Result<()> {
    let table = MountTable::current()?;
    let listed = listed_mount(&table, top)?;
    let remount = |mount: Mount<'_>, to: Attributes| {
        let below = (mount != listed).then(|| open_submount(mount)).transpose()?;
        let fd = below.as_ref().map_or(top, AsFd::as_fd);
        let bits = MountFlags::BIND | to.mount_flags();
        procfs::with_paths([fd], |[path]| rustix::mount::mount_remount(path, bits, c""))
            .map_err(|errno| explain_flags(failure::of_mount(errno)))
    };
    let tree = listed.subtree().take(if recursive { usize::MAX } else { 1 });
    let pending: Vec<_> = tree.filter(|m| m.attributes().after(flags) != m.attributes()).collect();
    let mut done = 0;
    let mut result = pending
        .iter()
        .try_for_each(|mount| remount(*mount, mount.attributes().after(flags)).map(|()| done += 1));
    // Before Linux 5.10 this flag is dropped without a word.
    let wants_nosymfollow = flags.apply_to(Flags::empty()).contains(Flags::NO_SYM_FOLLOW);
    if result.is_ok() && wants_nosymfollow {
        result = match MountStatus::of_fd(top, Api::Classic) {
            Ok(status) if status.flags().contains(Flags::NO_SYM_FOLLOW) => Ok(()),
            Ok(_) => Err(failure::unsupported("nosymfollow takes Linux 5.10")),
            Err(error) => Err(error),
        };
    }
    result.map_err(|error| {
        let stuck = pending[..done].iter().filter(|m| remount(**m, m.attributes()).is_err());
        match stuck.map(ToString::to_string).collect::<Vec<_>>() {
            stuck if stuck.is_empty() => error,
            stuck => error.leaving(format!("the new flags on {}", stuck.join(", "))),
        }
    })
}
