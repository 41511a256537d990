//! Carries out a config's mounts in a namespace that nothing else uses yet.
//!
//! Unlike `Mounts::apply`, it keeps no record for undoing them, and so needs few system calls.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;

use mountns::shared::{self, IfMissing, OpenPath};
use mountns::{DetachedMount, Filesystem, FlagChange, Flags};
use rustix::fs::{FileType, Mode, OFlags, PROC_SUPER_MAGIC, XattrFlags};
use rustix::io::Errno;

use super::copy_up::copy_up;
use super::settings::Settings;
use super::sources;
use super::tree::{Tree, filesystem_magic};
use crate::ErrorKind::{Conflict, PermissionDenied};
use crate::layout::clean;
use crate::mounts::{
    Defaults, Kind, MountOperation, NewFilesystem, is_in_initial_cgroup_namespace,
    require_own_cgroup_namespace,
};
use crate::{Error, Result};

/// A mount that stays writable until everything in it has been created, and its index in `mounts`.
pub(super) type ReadOnlyLater = (usize, OwnedFd);

/// Mounts every item of `mounts`. `runtime` is the socket on which to ask for sources.
pub(super) fn mount_all(
    settings: &Settings,
    tree: &mut Tree,
    runtime: Option<&UnixStream>,
    deadline: Instant,
) -> Result<Vec<ReadOnlyLater>> {
    let mut read_only_later = Vec::new();
    for (index, operation) in settings.mounts.iter().enumerate() {
        let mut step = Step { settings, tree, runtime, deadline, index, operation };
        let later = step.run().map_err(|error| error.in_mount(index, operation.destination()))?;
        read_only_later.extend(later.map(|mount| (index, mount)));
    }
    Ok(read_only_later)
}

/// One item of `mounts` that is being carried out.
struct Step<'a> {
    settings: &'a Settings,
    tree: &'a mut Tree,
    runtime: Option<&'a UnixStream>,
    deadline: Instant,
    index: usize,
    operation: &'a MountOperation,
}

impl Step<'_> {
    /// Returns the mount if it is still to be made read-only.
    fn run(&mut self) -> Result<Option<OwnedFd>> {
        match &self.operation.kind {
            Kind::Bind { .. } => self.bind().map(|()| None),
            Kind::Remount => self.remount().map(|()| None),
            Kind::Filesystem(new) => {
                if new.fs_type == "cgroup2" {
                    require_own_cgroup_namespace()?;
                }
                self.mount_new(new)
            }
            Kind::OuterCgroup(new) => {
                if self.settings.defaults == Defaults::Runc && !is_in_initial_cgroup_namespace()? {
                    match self.mount_new(new) {
                        // The container's user namespace does not own the cgroup namespace.
                        Err(error) if error.kind() == PermissionDenied => {}
                        result => return result,
                    }
                }
                self.bind().map(|()| None)
            }
        }
    }

    fn detach_source(&self) -> Result<DetachedMount> {
        let here = || self.operation.detach(&self.operation.bind()?);
        let Some(runtime) = self.runtime else { return here() };
        if !self.operation.is_id_mapped() {
            match here() {
                Err(error) if error.errno() == Some(Errno::ACCESS.raw_os_error()) => {}
                result => return result,
            }
        }
        sources::request(runtime, self.index, self.deadline)
    }

    fn bind(&mut self) -> Result<()> {
        let (mount, destination) = (self.detach_source()?, self.operation.destination());
        let point = match self.tree.find(destination)? {
            Some(point) => point,
            None => {
                let source = rustix::fs::fstat(&mount);
                let source = source.map_err(|errno| Error::os("examine its source", errno))?;
                let is_dir = FileType::from_raw_mode(source.st_mode) == FileType::Directory;
                let create =
                    if is_dir { IfMissing::CreateDirectory } else { IfMissing::CreateFile };
                self.tree.open(destination, create)?
            }
        };
        let is_proc =
            point.path == Path::new("/proc") && filesystem_magic(&mount)? == PROC_SUPER_MAGIC;
        self.tree.check_mount_point(&point, is_proc)?;
        self.attach(mount, &point).map(drop)
    }

    fn attach(&mut self, mount: DetachedMount, point: &OpenPath) -> Result<OwnedFd> {
        let mount = mount.attach_to_fd(&point.fd)?;
        self.tree.note_mount(&point.path, &mount)?;
        self.set_propagation(&mount)?;
        Ok(mount)
    }

    fn set_propagation(&self, mount: &OwnedFd) -> Result<()> {
        for option in self.operation.propagation_after_attaching() {
            shared::set_propagation(mount, option)?;
        }
        Ok(())
    }

    fn remount(&self) -> Result<()> {
        let mount = self.tree.open(self.operation.destination(), IfMissing::Fail)?;
        if !mount.is_mount_point {
            return Conflict.fail("it is to be remounted, but nothing is mounted there");
        }
        self.operation.with_top_flags(|flags| shared::set_flags(&mount.fd, flags, false))?;
        shared::set_flags(&mount.fd, self.operation.recursive_flags, true)?;
        self.set_propagation(&mount.fd)
    }

    fn describe(&self, new: &NewFilesystem, mode: Option<Mode>) -> Result<Filesystem> {
        // The kernel's own filesystems have their labels from the policy. mqueue has one
        // superblock for its namespace, which exists already.
        let is_labelled = !["proc", "sysfs", "cgroup2", "mqueue"].contains(&new.fs_type.as_str());
        new.describe(mode, if is_labelled { &self.settings.label } else { "" })
    }

    fn mount_new(&mut self, new: &NewFilesystem) -> Result<Option<OwnedFd>> {
        let (operation, destination) = (self.operation, self.operation.destination());
        let existing = self.tree.find(destination)?;
        let mode = existing.as_ref().map(|point| Mode::from_raw_mode(point.mode));
        let point = match existing {
            Some(point) => point,
            None => self.tree.open(destination, IfMissing::CreateDirectory)?,
        };
        operation.check_not_redirected(&point.path, &clean(destination))?;
        self.tree.check_mount_point(&point, new.fs_type == "proc")?;

        let is_filled = operation.is_tmpfs() || point.path == Path::new("/dev");
        let read_only_later = is_filled && operation.is_read_only();
        let filesystem = self.describe(new, mode)?.flags(operation.flags(read_only_later));
        let is_labelled_later = new.fs_type == "mqueue" && !self.settings.label.is_empty();
        let is_used_again = read_only_later
            || new.copy_up
            || is_labelled_later
            || operation.propagation_after_attaching().next().is_some();
        if !is_used_again && self.tree.try_mount(&filesystem, &point)? {
            return Ok(None);
        }

        let mount = filesystem.detach(self.deadline)?;
        if new.copy_up {
            copy_up(point.fd.as_fd(), mount.as_fd(), &point.path)?;
        }
        if is_labelled_later {
            set_label(&mount, &self.settings.label)?;
        }
        let mount = self.attach(mount, &point)?;
        Ok(read_only_later.then_some(mount))
    }
}

fn set_label(mount: &DetachedMount, label: &str) -> Result<()> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    rustix::fs::openat(mount, c".", flags, Mode::empty())
        .and_then(|root| {
            rustix::fs::fsetxattr(root, c"security.selinux", label.as_bytes(), XattrFlags::empty())
        })
        .map_err(|errno| Error::os("give it the label of linux.mountLabel", errno))
}

/// Makes read-only the mounts that [`mount_all`] left writable.
pub(super) fn make_read_only(settings: &Settings, mounts: Vec<ReadOnlyLater>) -> Result<()> {
    mounts.into_iter().try_for_each(|(index, mount)| {
        shared::set_flags(&mount, FlagChange::new().set(Flags::READ_ONLY), false).map_err(|error| {
            Error::from(error).in_mount(index, settings.mounts[index].destination())
        })
    })
}
