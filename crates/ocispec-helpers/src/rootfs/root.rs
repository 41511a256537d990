//! Making the rootfs a mount of its own, and then the root directory.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use mountns::shared::{self, PropagationOption};
use mountns::{Bind, MountTable, Propagation};
use nodekit_types::text::printable;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MountPropagationFlags as Type, MoveMountFlags, UnmountFlags, mount, mount_change,
    move_mount, unmount,
};
use rustix::process::{chdir, chroot, fchdir, pivot_root};

use super::settings::Settings;
use crate::ErrorKind::InvalidInput;
use crate::mounts::Defaults;
use crate::{Error, Result};

fn open_root() -> Result<OwnedFd> {
    rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .map_err(|errno| Error::os("open the root directory", errno))
}

/// Enters a new mount namespace, applies `rootfsPropagation`, and returns the rootfs as a mount.
pub(super) fn prepare(settings: &Settings) -> Result<OwnedFd> {
    let path = &settings.path;
    let path = path.canonicalize().map_err(|error| Error::from_io(path, error))?;
    if path == Path::new("/") {
        return InvalidInput.fail("it is the host's root directory: bind that somewhere first");
    }
    shared::unshare_mount_namespace()?;
    let first = settings.first_propagation();
    shared::set_propagation(&open_root()?, first)?;

    // The mount that holds the rootfs must not send the container's mounts to the host.
    // runc 1.4 cuts it off from the host even if the config asks for a slave.
    let is_slave = settings.defaults == Defaults::Nodekit
        && settings.propagation.is_some_and(|it| it.kind == Propagation::Slave);
    let to = if is_slave { Type::DOWNSTREAM } else { Type::PRIVATE };
    let attempts = path.ancestors().map(|directory| mount_change(directory, to));
    let changed = { attempts }.find(|result| *result != Err(Errno::INVAL));
    changed
        .unwrap_or(Err(Errno::INVAL))
        .map_err(|errno| Error::os("change the propagation of the mount that holds it", errno))?;

    Ok(shared::detach_keeping_propagation(&Bind::new(&path).recursive(true))?.attach(&path)?)
}

/// Makes `rootfs` the root with pivot_root(2), and unmounts the host's tree.
pub(super) fn pivot(rootfs: &OwnedFd) -> Result<()> {
    let old = open_root()?;
    fchdir(rootfs).map_err(|errno| Error::os("enter the rootfs", errno))?;
    // The old root lands on top of the new one, so the rootfs needs no directory for it.
    pivot_root(c".", c".").map_err(|errno| match errno {
        Errno::INVAL => Error::os("pivot_root, which an initramfs does not allow", errno),
        _ => Error::os("pivot_root", errno),
    })?;
    // Unmounting a shared mount would unmount its peers on the host.
    fchdir(&old)
        .and_then(|()| mount_change(c".", Type::DOWNSTREAM | Type::REC))
        .and_then(|()| unmount(c".", UnmountFlags::DETACH))
        .and_then(|()| chdir(c"/"))
        .map_err(|errno| Error::os("unmount the host's tree", errno))
}

/// Moves `rootfs` over the root, and enters it with chroot(2). The host's tree stays beneath it.
pub(super) fn move_over_root(rootfs: &OwnedFd) -> Result<()> {
    hide_kernel_filesystems(rootfs)?;
    // On a shared root, the host would get the container's root on top of its own.
    mount_change(c"/", Type::DOWNSTREAM)
        .and_then(|()| fchdir(rootfs))
        .and_then(|()| move_mount(rootfs, c"", CWD, c"/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH))
        .and_then(|()| chroot(c"."))
        .and_then(|()| chdir(c"/"))
        .map_err(|errno| Error::os("move the rootfs over the root", errno))
}

/// While a whole proc or sysfs is in the namespace, the kernel lets a user namespace in the
/// container mount a new one, which has no masks.
fn hide_kernel_filesystems(rootfs: &OwnedFd) -> Result<()> {
    let inside = shared::path_of(rootfs.as_fd())?;
    let table = MountTable::current()?;
    let exposed = table.iter().filter(|mount| {
        (mount.fs_type() == "proc" || mount.fs_type() == "sysfs")
            && mount.root() == Path::new("/")
            && !mount.mount_point().starts_with(&inside)
    });
    for host in exposed {
        let point = host.mount_point();
        // It is covered and not unmounted: an unmount would reach the host if its parent is shared,
        // and a user namespace may not unmount it at all.
        let hidden = mount_change(point, Type::DOWNSTREAM)
            .and_then(|()| mount(c"tmpfs", point, c"tmpfs", MountFlags::RDONLY, None));
        match hidden {
            // Another mount covers it already.
            Ok(()) | Err(Errno::NOENT | Errno::INVAL) => {}
            Err(errno) => {
                return Err(Error::os(format_args!("hide the host's {}", printable(point)), errno));
            }
        }
    }
    Ok(())
}

/// Applies the kinds of `rootfsPropagation` that would have prevented the change of root.
pub(super) fn set_final_propagation(rootfs: &OwnedFd, settings: &Settings) -> Result<()> {
    let is_applied = |option: &PropagationOption| match option.kind {
        Propagation::Private => false,
        // runc 1.4 applies it again, which undoes a `shared` option on a mount.
        Propagation::Slave => settings.defaults == Defaults::Runc,
        _ => true,
    };
    match settings.propagation.filter(is_applied) {
        Some(option) => Ok(shared::set_propagation(rootfs, option)?),
        None => Ok(()),
    }
}
